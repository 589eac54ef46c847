import numpy as np
import pytest
from PIL import ExifTags, Image

from passerby.errors import DataError
from passerby_models.data.readers import read_labels

NAMES = "names: {0: car, 1: person}\n"


def add(picture, labels, row="1 0.1 0.5 0.1 0.6", **options):
    for file in (picture, labels):
        file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100)).save(picture, **options)
    labels.write_text(row)


@pytest.mark.parametrize(
    ("folder", "settings"),
    [
        ("{kind}/{split}", "train: images/train\nval: [images/val]\n"),
        ("{kind}/{split}", "path: /another/machine\ntrain: images/train\nval: images/val\n"),
        ("{kind}/{split}", "train: train.txt\nval: val.txt\n"),
        ("{kind}/{split}", ""),
        ("{split}/{kind}", "train: ../train/images\nval: ../val/images\n"),
        ("{split}/{kind}", ""),
        ("{split}", "train: train\nval: val\n"),
    ],
)
def test_splits_are_kept_apart(tmp_path, folder, settings):
    (tmp_path / "data.yaml").write_text(settings + NAMES)
    for split in ("train", "val"):
        images, labels = (folder.format(kind=kind, split=split) for kind in ("images", "labels"))
        add(tmp_path / images / f"{split}-1.jpg", tmp_path / labels / f"{split}-1.txt")
        (tmp_path / f"{split}.txt").write_text(f"./{images}/{split}-1.jpg\n")

    for path in (tmp_path, tmp_path / "data.yaml"):
        assert [(p.id, len(p.xyxy)) for p in read_labels(path)] == [("train-1", 1)]
        assert [(p.id, len(p.xyxy)) for p in read_labels(path, split="val")] == [("val-1", 1)]
    for path in (tmp_path / images, tmp_path / labels):
        assert [(p.id, len(p.xyxy)) for p in read_labels(path)] == [("val-1", 1)]
    with pytest.raises(DataError, match="has no 'test' part"):
        read_labels(tmp_path, split="test")


@pytest.mark.parametrize(
    ("row", "settings"),
    [
        ("1 0.1 0.5 0.1 0.6", None),
        ("1 0.05 0.5 0.1 0.2 0.15 0.8", NAMES),
        ("1 0.1 0.5 0.1 0.6 0.1 0.3 0.1 0.7", NAMES + "kpt_shape: [2, 2]\n"),
    ],
    ids=["lone unnamed class", "polygon", "keypoints"],
)
def test_kinds_of_row(tmp_path, row, settings):
    add(tmp_path / "a.jpg", tmp_path / "a.txt", row)
    if settings:
        (tmp_path / "data.yaml").write_text(settings)
    np.testing.assert_allclose(read_labels(tmp_path)[0].xyxy, [[10, 20, 30, 80]])


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".tif"])
def test_boxes_are_of_the_upright_picture(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    add(tmp_path / f"a{suffix}", tmp_path / "a.txt", exif=exif)
    np.testing.assert_allclose(read_labels(tmp_path)[0].xyxy, [[5, 40, 15, 160]])


def test_a_damaged_picture_is_named(tmp_path):
    add(tmp_path / "a.jpg", tmp_path / "a.txt")
    (tmp_path / "a.jpg").write_bytes(b"")
    with pytest.raises(DataError, match=r"a\.jpg: cannot read"):
        read_labels(tmp_path)


def test_pictures_with_no_labels_at_all_are_not_taken_for_background(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    with pytest.raises(DataError, match="no picture has a YOLO label file"):
        read_labels(tmp_path, format="yolo")
