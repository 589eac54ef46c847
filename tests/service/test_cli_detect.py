"""`passerby detect` on pictures, folders and video."""

import json
import struct

import numpy as np
import pytest
from PIL import Image

from passerby.cli.main import main
from tests.pictures import astronaut, encode
from tests.videos import FPS, SIZE_WH, moving, read_video, write_video


@pytest.fixture
def detect(capsysbinary):
    def run(*words):
        status = main(["detect", *map(str, words)])
        out, err = capsysbinary.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], err.decode()

    return run


def test_a_folder_keeps_its_order_and_a_bad_file_fails_alone(detect, detector, tmp_path):
    (folder := tmp_path / "in" / "deeper").mkdir(parents=True)
    files = [folder / f"{n:02}.jpg" for n in range(12)]
    for n, file in enumerate(files):
        file.write_bytes(b"text" if n == 4 else encode(moving(n) if n else astronaut()))  # The first is the slowest.
    (folder / "notes.txt").write_text("passed over")
    status, lines, _ = detect(folder.parent, "--min-confidence", 0.05, "--draw", tmp_path / "out")
    assert status == 1 and [line["path"] for line in lines] == list(map(str, files))
    assert lines.pop(4)["error"]["code"] == "unsupported_format"
    for line in lines:
        expected = detector.detect(line["path"], min_confidence=0.05).to_dict()
        assert line == {"path": line["path"], "model": "ccfnet"} | expected
    assert len(list((tmp_path / "out").iterdir())) == 11
    change = np.asarray(Image.open(tmp_path / "out" / "00.jpg")).astype(int) - np.asarray(Image.open(files[0]))
    assert (np.abs(change).max(2) > 80).sum() > 200


def test_every_frame_of_a_video_is_examined_and_drawn(detect, detector, tmp_path):
    video = write_video(tmp_path / "a.mkv", 12)
    status, lines, _ = detect(video, "--min-confidence", 0.05, "--draw", tmp_path / "out")
    assert status == 0 and [(line["frame_id"], line["time"]) for line in lines] == [(n, n / FPS) for n in range(12)]
    for line, (_, pixels) in zip(lines, read_video(video), strict=True):
        assert line["predictions"] == detector.detect(pixels, min_confidence=0.05).to_dict()["predictions"]
    drawn = read_video(tmp_path / "out" / "a.mkv.mp4")
    assert [time for time, _ in drawn] == pytest.approx([n / FPS for n in range(12)])
    assert drawn[0][1].shape[1::-1] == SIZE_WH


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.avi"])
def test_the_rate_cap_follows_the_videos_clock(detect, tmp_path, name):
    _, lines, _ = detect(write_video(tmp_path / name, 20), "--fps", 2)
    assert [line["frame_id"] for line in lines] == [0, 5, 10, 15]


def test_a_title_that_is_not_utf_8_does_no_harm(detect, tmp_path):
    video = write_video(tmp_path / "a.avi", 2)
    video.write_bytes(video.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    status, lines, _ = detect(video)
    assert (status, len(lines)) == (0, 2)


def test_a_phones_video_is_turned_upright(detect, detector, tmp_path):
    video = write_video(tmp_path / "a.mp4", 1)
    clockwise = np.rot90(read_video(video)[0][1], -1)
    data = bytearray(video.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 65536, 0, -65536, 0)  # The track's display matrix.
    video.write_bytes(data)
    (line,) = detect(video, "--min-confidence", 0.01)[1]
    assert line.items() >= detector.detect(clockwise, min_confidence=0.01).to_dict().items()


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mp4", {}), ("a.mkv", {})])
def test_a_video_that_is_cut_short_ends_in_an_error(detect, tmp_path, name, options):
    video = write_video(tmp_path / name, 40, **options)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    status, lines, _ = detect(video, write_video(tmp_path / "b.mp4", 1))
    assert status == 1 and lines[-2]["error"]["code"] == "damaged_picture" and "predictions" in lines[-1]


def test_mistakes_are_named(detect, tmp_path):
    assert "holds no pictures or video" in detect(tmp_path)[2]
    assert "no such file" in detect(tmp_path / "absent.jpg")[2]
    video = write_video(tmp_path / "a.mp4", 1)
    assert "would overwrite" in detect(video, "--draw", tmp_path)[2]
    assert "folder of inputs" in detect(tmp_path, "--draw", tmp_path)[2]


def test_a_real_clip(detect, shared_data):
    status, lines, _ = detect(shared_data / "video", "--fps", 0.1, "--min-confidence", 0.1)
    assert status == 0 and lines[0]["image"] == {"width": 768, "height": 432}
    assert any(line["predictions"] for line in lines)
