"""`passerby adapt`: its frames, its labels and its result."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import passerby
from passerby.cli.main import main
from passerby.video.sources import parse_source
from passerby_models.adaptation import sampling
from passerby_models.adaptation.labelling import label
from passerby_models.adaptation.perspective import without_tiny_boxes
from passerby_models.adaptation.picking import pick
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.readers import read_labels, require_pictures
from tests.peers import free_port
from tests.pictures import encode, ious, scene
from tests.videos import mjpeg_camera, moving, walking, write_frames

BOX = np.array([20.0, 10, 40, 60])


def adapt(source, out, *flags):
    return main(["adapt", str(source), "--out", str(out), "--teacher", "acsp", *map(str, flags)])


def test_a_video_becomes_labelled_frames_and_a_model(tmp_path, capsys):
    video = write_frames(tmp_path / "door.mp4", [walking(index) for index in range(20)])
    assert adapt(video, tmp_path / "door", "--frames", 6, "--steps", 1) == 0
    printed = capsys.readouterr().out
    assert "measures agreement" in printed and "The new model is" in printed
    detector = passerby.Detector(printed.split("--model ")[1].strip())
    assert detector.model.name == "door" and len(detector.detect(walking(25))) == 1

    folder = tmp_path / "door/labelled"
    train, val = (read_labels(folder, split=split) for split in ("train", "val"))
    require_pictures(train + val)
    assert (len(train), len(val)) == (4, 2) and max(p.path.name for p in train) < min(p.path.name for p in val)
    for picture in train + val:
        truth = scene((320, 160), [(40 + 7 * int(picture.path.stem), 30, 110)])[1]
        assert picture.model_labelled and ious(picture.xyxy[~picture.ignore], truth).max() > 0.4
    with Image.open(folder / "contact-sheet.jpg") as sheet:
        assert sheet.size == (2880, 240)
    assert "model-labelled by acsp" in json.dumps(json.loads((folder / "annotations/instances_val.json").read_text()))
    assert adapt(video, tmp_path / "door") == 1 and "not empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("looks", "ignore"),
    [
        ([0.95, 0.95], [False]),
        ([0.95, 0], [True]),
        ([0.2, 0.2], []),
        ([0.95, 0.95, 0, 0], [False]),
        ([0.7, 0.7, 0, 0.7], [False]),
        ([0.7, 0.7, 0, 0], [True]),
        ([0.4, 0.4, 0.9, 0.9], [False]),
        ([0.4, 0.4, 0.9, 0], [True]),
        ([0.2, 0, 0.9, 0], [True]),
        ([0, 0, 0, 0], []),
    ],
)
def test_the_looks_decide_between_person_ignored_and_background(looks, ignore):
    """The confidences are those in the enlarged frame, the mirrored one, and any neighbours."""
    places = [BOX, [60, 10, 80, 60], BOX - (9, 0, 9, 0), np.add(BOX, (9, 0, 9, 0))]
    answers = iter(zip(places, looks, strict=False))

    def detect(pixels, **options):
        box, confidence = next(answers)
        count = int(confidence > 0)
        return SimpleNamespace(xyxy=np.array([box], float)[:count], confidence=np.array([confidence])[:count])

    frame = np.zeros((80, 100, 3), np.uint8)
    xyxy, ignored = label(detect, frame, [frame] * (len(looks) - 2))
    assert ignored.tolist() == ignore and np.allclose(xyxy, BOX)


def street(heights, box):
    """A frame for each height, with one person who stands lower each time, and `box`."""
    frames = [[(100, 200 + 4 * index - h, 130, 200 + 4 * index), box] for index, h in enumerate(heights)]
    return [
        LabelledPicture(0, None, np.array(xyxy, float), np.array([False, index > 3]), np.ones(2), stated_wh=(640, 480))
        for index, xyxy in enumerate(frames)
    ]


@pytest.mark.parametrize(
    ("box", "stays"),
    [
        ((400, 375, 415, 400), False),
        ((400, 320, 430, 400), True),
        ((400, 375, 590, 400), True),
        ((400, 55, 410, 80), True),
        ((400, 455, 420, 480), True),
    ],
    ids=["bird", "child", "lying down", "far away", "head at the edge"],
)
def test_a_box_far_too_small_for_its_place_becomes_background(box, stays):
    level_ground = np.arange(100, 180, 2)
    assert {len(picture.xyxy) for picture in without_tiny_boxes(street(level_ground, box))} == {1 + stays}


def test_no_box_is_judged_by_its_place_with_few_people_or_no_ground_plane():
    for heights in (np.arange(100, 120, 2), np.random.default_rng(0).uniform(60, 190, 40)):
        assert all(len(picture.xyxy) == 2 for picture in without_tiny_boxes(street(heights, (400, 390, 405, 400))))


def test_a_long_video_is_sampled_evenly_in_bounded_space(tmp_path):
    video, kept = write_frames(tmp_path / "a.mp4", [moving(index) for index in range(50)]), tmp_path / "kept"
    kept.mkdir()
    samples = sampling.sample(sampling.from_files(video, kept), kept, most=10)
    assert [int(sample.file.stem) for sample in samples] == list(range(0, 50, 8))
    assert [len(sample.neighbours) for sample in samples] == [1, 2, 2, 2, 2, 2, 1]
    assert len(list(kept.iterdir())) == 19


def test_repeated_pictures_are_picked_once_and_a_damaged_one_is_named(tmp_path, caplog):
    (tmp_path / "in").mkdir()
    for number, step in enumerate([0] * 6 + [5, 10, 15, 15]):
        (tmp_path / f"in/{number}.jpg").write_bytes(encode(walking(step)))
    (tmp_path / "in/broken.jpg").write_bytes(b"not a picture")
    samples = sampling.sample(sampling.from_files(tmp_path / "in", tmp_path), tmp_path)
    picked = [(split, int(sample.file.stem)) for split, sample in pick(samples, lambda pixels, **options: [])]
    assert sorted(picked) == [("train", 0), ("train", 6), ("train", 7), ("val", 8)]
    assert "broken.jpg is left out" in caplog.text


def test_a_live_camera_is_watched_for_a_set_time(tmp_path):
    with mjpeg_camera() as camera:
        source = parse_source(f"http://127.0.0.1:{camera.server_port}/")
        samples = sampling.sample(sampling.from_camera(source, 3), tmp_path)
    assert len(samples) >= 2 and any(sample.neighbours for sample in samples)


def test_a_source_that_cannot_teach_is_refused_and_leaves_nothing(tmp_path, capsys, monkeypatch):
    def refused(source, *flags):
        assert adapt(source, tmp_path / "out", *flags) == 1 and not (tmp_path / "out").exists()
        return capsys.readouterr().err

    assert "no such file" in refused(tmp_path / "absent.mp4")
    assert "at least 5" in refused(write_frames(tmp_path / "short.mp4", [walking(0)] * 2))
    empty = write_frames(tmp_path / "empty.mp4", [scene((160, 128), [])[0]] * 10)
    assert "sure of nobody" in refused(empty)
    assert "only to a live camera" in refused(empty, "--watch", 1)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "no usable GPU" in refused(empty, "--device", "cuda")
    message = refused(f"http://user:secret@127.0.0.1:{free_port()}/", "--watch", 0.01)
    assert "no frame arrived" in message and "secret" not in message
