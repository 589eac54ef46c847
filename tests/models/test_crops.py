import multiprocessing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from passerby.errors import DataError
from passerby.vision.detections import Detections
from passerby.vision.views import ViewOutput
from passerby_models.data import appearance
from passerby_models.data.crops import Crops
from passerby_models.data.crowding import add_passer, occlude
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.mining import mine
from passerby_models.data.store import PictureStore
from passerby_models.data.teaching import find_unlabelled, with_unlabelled
from passerby_models.data.viewpoint import steepen
from passerby_models.specs import LITE_RECIPE
from tests.pictures import encode, ious, scene


def labelled(path, boxes, ignore=False):
    """A black picture with its boxes painted white."""
    pixels = np.zeros((300, 400, 3), np.uint8)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 255
    path.write_bytes(encode(pixels, "PNG"))
    return LabelledPicture(
        0, path, np.array(boxes, float).reshape(-1, 4), np.full(len(boxes), ignore), np.ones(len(boxes))
    )


@pytest.mark.parametrize("mosaic", [True, False])
def test_boxes_follow_their_pixels_and_nobody_becomes_background(tmp_path, monkeypatch, mosaic):
    for name in ("relight", "degrade", "rebrighten"):
        monkeypatch.setattr(appearance, name, lambda pixels, rng: pixels)
    monkeypatch.setattr("passerby_models.data.crops.add_passer", lambda canvas, rows, rng: rows)
    picture = labelled(tmp_path / "a.png", [(40, 50, 130, 200), (300, 100, 312, 118), (200, 220, 250, 300)])
    crops, rng, people = (
        Crops([picture], replace(LITE_RECIPE, mosaic=mosaic, steep=0, night=0, thermal=0, occlusion=0), 2**24),
        np.random.default_rng(0),
        0,
    )
    for _ in range(100):
        pixels, rows = crops.draw(rng)
        white = pixels[..., 0] > 200
        for left, top, right, bottom, ignored in rows.round().astype(int):
            assert ignored or bottom - top >= LITE_RECIPE.min_height - 1
            assert (pixels[top + 2 : max(bottom - 2, 0), left + 2 : max(right - 2, 0)] > 200).all()
            white[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = False
            people += not ignored
        assert not (white[1:, 1:] & white[:-1, :-1]).any()
    assert people > 50


def test_a_pasted_passer_is_labelled_where_it_lands():
    rng, added = np.random.default_rng(0), 0
    for _ in range(20):
        canvas = np.zeros((200, 200, 3), np.uint8)
        canvas[50:110, 80:104] = 255
        before = canvas.copy()
        rows = add_passer(canvas, np.array([[80.0, 50, 104, 110, 0]]), rng)
        left, top, right, bottom = rows[-1, :4].astype(int)
        assert canvas[(top + bottom) // 2, (left + right) // 2, 0] > 200
        canvas[top:bottom, left:right] = before[top:bottom, left:right]
        assert (canvas == before).all()
        added += len(rows) - 1
    assert added == 20


def test_a_steep_view_keeps_boxes_tight_round_their_figures():
    canvas, rng = np.zeros((256, 192, 3), np.uint8), np.random.default_rng(0)
    cv2.ellipse(canvas, (70, 150), (15, 50), 0, 0, 360, (255, 255, 255), -1)
    for _ in range(20):
        pixels, (box,) = steepen(canvas, np.array([[55.0, 100, 86, 201, 0]]), rng)
        rows, columns = (pixels[..., 0] > 150).nonzero()
        assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.5)


def test_a_teacher_adds_the_people_that_labels_leave_out(tmp_path, detector):
    pixels, people = scene((480, 240), [(40, 40, 120), (280, 50, 120)])
    (path := tmp_path / "a.png").write_bytes(encode(pixels, "PNG"))
    half, whole, empty = (
        LabelledPicture(0, path, np.array(people[:count], float).reshape(-1, 4), np.zeros(count, bool), np.ones(count))
        for count in (1, 2, 0)
    )

    def sure(pixels, **options):
        """The test figure's confidence is not the point here."""
        found = detector.detect(pixels, max_detections=2, **options)
        return replace(found, confidence=np.full(2, 0.9))

    rows = find_unlabelled(sure, [whole, half, empty])
    assert set(rows[:, 0]) == {1}
    taught = with_unlabelled([whole, half], np.vstack([rows, [1, 0, 0, 10, 30, 0.4]]))[1]
    assert taught.ignore[-1] and (~taught.ignore).sum() == 2
    assert ious(taught.xyxy[1], people[1]) > 0.5


def test_only_boxes_that_the_labels_show_to_be_false_are_mined(tmp_path):
    def fake_network(views):
        boxes = np.array([[7, 7, 14, 42], [35, 7, 42, 21]], np.float32)
        return [ViewOutput(boxes, np.array([0.6, 0.5], np.float32), 0.0)]

    labels = {"empty": [], "person at the box": [(10, 10, 20, 60)], "person elsewhere": [(300, 200, 320, 250)]}
    pictures = [labelled(tmp_path / f"{name}.png", boxes) for name, boxes in labels.items()]
    rows = mine(fake_network, pictures, np.empty((0, 6)))
    tall, small = [10, 10, 20, 60, 0.7, 0.6], [50, 10, 60, 30, 0.7, 0.5]
    assert rows[rows[:, 5] == 0.7] == pytest.approx(np.array([[0, *tall], [0, *small], [2, *tall]]))
    assert set(mine(fake_network, pictures)[:, 0]) == {0}, "no teacher has checked the labels"
    assert 2 not in mine(fake_network, pictures, np.array([[2, 100, 100, 120, 150, 0.9]]))[:, 0]


def test_doubtful_finds_count_only_in_a_folder_that_is_often_incomplete(tmp_path):
    folders = {"careless": [0.9, 0.4, 0.4], "careful": [0.9, *[0.4] * 9]}
    pictures, confidences = [], iter(np.concatenate(list(folders.values())))
    for name, own in folders.items():
        (tmp_path / name).mkdir()
        pictures += [labelled(tmp_path / name / "a.png", [(0, 0, 20, 50)])] * len(own)

    def detect(pixels, **options):
        box, confidence = np.array([[100.0, 100, 120, 150]]), np.array([next(confidences)])
        return Detections(box, confidence, np.ones(1, int), np.zeros((1, 3)), (400, 300), 20, False)

    assert find_unlabelled(detect, pictures)[:, 0].tolist() == [0, 1, 2, 3]


def test_the_store_keeps_to_its_budget(tmp_path):
    store = PictureStore([labelled(tmp_path / "a.png", [])] * 20, 1_000_000)
    for index in range(20):
        assert store.get(index, 0.4)[0].shape == (150, 200, 3)
        assert 0 < store.used_bytes <= 1_000_000


def test_labels_with_no_person_are_refused(tmp_path):
    with pytest.raises(DataError, match="no person"):
        Crops([labelled(tmp_path / "a.png", [(0, 0, 20, 50)], ignore=True)], LITE_RECIPE, 0)


def test_forked_loaders_share_one_cache(tmp_path):
    store = PictureStore([labelled(tmp_path / "a.png", [(40, 50, 130, 200)])], 2**22)
    wanted = PictureStore(store.pictures, 0).get(0, 1.0)[0]
    loader = multiprocessing.get_context("fork").Process(target=store.get, args=(0, 1.0))
    loader.start()
    loader.join()
    (tmp_path / "a.png").unlink()
    assert np.array_equal(store.get(0, 1.0)[0], wanted)


def test_night_crops_are_darker_and_thermal_ones_grey():
    rng = np.random.default_rng(0)
    pixels = rng.integers(60, 256, (64, 64, 3), np.uint8)
    for _ in range(20):
        assert 5 < appearance.night(pixels, rng).mean() < 0.75 * pixels.mean()
        warm = appearance.thermal(pixels, rng)
        assert (warm == warm[..., :1]).all() and warm.std() > 5


def test_a_recipe_that_brightens_trains_on_brightened_crops(tmp_path):
    (tmp_path / "a.png").write_bytes(encode(np.full((300, 400, 3), 30, np.uint8), "PNG"))
    dark = LabelledPicture(0, tmp_path / "a.png", np.array([[50.0, 50, 80, 130]]), np.zeros(1, bool), np.ones(1))
    means = {}
    for brighten in (False, True):
        crops = Crops([dark], replace(LITE_RECIPE, brighten=brighten), 0)
        means[brighten] = np.array([crops.draw(np.random.default_rng(seed))[0].mean() for seed in range(40)])
    assert (means[True] >= means[False]).all() and 10 < (means[True] > means[False] + 5).sum() < 40


def test_occlusion_covers_part_of_one_person_and_nobody_else():
    rng, rows, covered = np.random.default_rng(0), np.array([[100.0, 40, 140, 140, 0], [150, 40, 250, 140, 0]]), []
    for _ in range(60):
        canvas = np.zeros((256, 256, 3), np.uint8)
        canvas[40:140, 100:140], canvas[40:140, 150:250] = 100, 200
        occlude(canvas, rows, 1, rng)
        assert (canvas[40:140, 150:250] == 200).all() and (canvas == 200).sum() == 3 * 100 * 100
        covered.append((canvas[40:140, 100:140] != 100).mean())
    assert 0.2 < max(covered) <= 0.45
