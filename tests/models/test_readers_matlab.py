"""CityPersons and Caltech. Their real label files are read in test_evaluation_references.py."""

import struct

import numpy as np
import pytest
from scipy.io import savemat

from passerby.errors import DataError
from passerby_models.data.readers import read_labels, require_pictures


def cells(items):
    array = np.empty((1, len(items)), object)
    for index, item in enumerate(items):
        array[0, index] = item
    return array


def write_vbb(path, frames):
    fields = [("id", object), ("pos", object), ("posv", object)]
    box, half, none = np.uint8([10, 20, 30, 200]), np.uint8([10, 20, 30, 100]), np.zeros(4)
    tracks = np.array([(1, box, none), (1, box, half), (2, box, none), (3, box, none)], fields)
    lists = cells([tracks if frame == 30 else np.zeros((0, 0)) for frame in range(1, frames + 1)])
    path.parent.mkdir(parents=True)
    savemat(path, {"A": {"objLists": lists, "objLbl": cells(["person", "people", "person-fa"])}}, appendmat=False)


def write_seq(path, frames, padding=0, codec=102):
    header = bytearray(1024)
    struct.pack_into("<I", header, 0, 0xFEED)
    struct.pack_into("<I", header, 568, codec)
    pictures = [f"frame {frame}".encode() for frame in range(1, frames + 1)]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        header + b"".join(struct.pack("<I", len(p) + 4) + p + b"the time" + bytes(padding) for p in pictures)
    )


@pytest.mark.parametrize("padding", [0, 8])
def test_caltech_takes_every_thirtieth_frame_from_its_video(tmp_path, padding):
    write_vbb(tmp_path / "annotations/set06/V000.vbb", 61)
    write_seq(tmp_path / "set06/V000.seq", 61, padding)
    first, second = read_labels(tmp_path)
    assert [(p.id, p.read()) for p in (first, second)] == [
        ("set06/V000/30", b"frame 30"),
        ("set06/V000/60", b"frame 60"),
    ]
    assert first.xyxy.tolist() == [[10, 20, 40, 220]] * 3
    assert first.ignore.tolist() == [False, False, True]
    assert first.visibility.tolist() == [np.inf, 0.5, np.inf]
    assert len(second.xyxy) == 0


@pytest.mark.parametrize(
    ("video", "message"),
    [
        (None, "1 labelled picture file"),
        ({"frames": 45}, "ends after 45"),
        ({"frames": 60, "codec": 100}, "JPEG"),
    ],
)
def test_caltech_reports_an_unusable_video(tmp_path, video, message):
    write_vbb(tmp_path / "annotations/set06/V000.vbb", 60)
    if video:
        write_seq(tmp_path / "set06/V000.seq", **video)
    with pytest.raises(DataError, match=message):
        require_pictures(read_labels(tmp_path))


def test_citypersons_finds_pictures_in_a_cityscapes_tree(tmp_path):
    rows = np.uint8([[1, 10, 20, 30, 200, 1, 10, 20, 30, 50], [2, 0, 0, 9, 9, 2, 0, 0, 9, 9]])
    record = {"cityname": "ulm", "im_name": "ulm_1.png", "bbs": rows}
    savemat(tmp_path / "anno_train.mat", {"anno": cells([record, record | {"bbs": np.zeros((0, 0))}])})
    file = tmp_path / "leftImg8bit/train/ulm/ulm_1.png"
    file.parent.mkdir(parents=True)
    file.touch()
    first, second = read_labels(tmp_path / "anno_train.mat")
    assert (first.id, first.path, first.xyxy[0].tolist()) == (1, file, [10, 20, 40, 220])
    assert (first.ignore.tolist(), first.visibility.tolist()) == ([False, True], [0.25, 1])
    assert len(second.xyxy) == 0


@pytest.mark.parametrize("name", ["labels.mat", "labels.vbb"])
def test_other_files_are_refused_by_name(tmp_path, name):
    (tmp_path / name).write_text("an error page")
    with pytest.raises(DataError, match=f"{name}: not a readable MATLAB file"):
        read_labels(tmp_path / name)
    savemat(tmp_path / name, {"x": np.eye(3)}, appendmat=False)
    with pytest.raises(DataError, match=name):
        read_labels(tmp_path / name)
