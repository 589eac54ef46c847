"""What holds for every text format, on one small scene written in each."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from passerby.errors import DataError
from passerby_models.data.readers import read_labels, require_pictures

# Two 200x100 pictures. The first has a person, a region to ignore and a car; the second has nobody.
PERSON, REGION = [10, 20, 30, 80], [100, 10, 150, 60]


def voc_object(name, box, difficult=0):
    edges = "".join(f"<{t}>{v}</{t}>\n" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    head = f"<name>{name}</name><difficult>{difficult}</difficult>"
    return f"<object>\n{head}\n<bndbox>\n{edges}</bndbox></object>\n"


COCO = {
    "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "Person"}],
    "images": [{"id": 7, "file_name": "000001.jpg"}, {"id": 8, "file_name": "000002.jpg"}],
    "annotations": [
        {"image_id": 7, "category_id": 2, "bbox": [10, 20, 20, 60]},
        {"image_id": 7, "category_id": 2, "bbox": [100, 10, 50, 50], "iscrowd": 1},
        {"image_id": 7, "category_id": 1, "bbox": [0, 0, 40, 20]},
    ],
}
SCENES = {
    "coco": ("images", {"labels.json": json.dumps(COCO, indent=1)}),
    "yolo": (
        "images",
        {
            "classes.txt": "car\nperson\ncrowd\n",
            "labels/000001.txt": "1 0.1 0.5 0.1 0.6\n2 0.625 0.35 0.25 0.5\n0 0.1 0.1 0.2 0.2\n",
        },
    ),
    "voc": (
        "JPEGImages",
        {
            "Annotations/000001.xml": '<?xml version="1.0"?>\n<annotation>\n'
            + voc_object("person", [11, 21, 30, 80])
            + voc_object("person", [101, 11, 150, 60], difficult=1)
            + voc_object("car", [1, 1, 40, 20])
            + "</annotation>\n",
            "Annotations/000002.xml": "<annotation><filename>renamed.jpg</filename></annotation>\n",
        },
    ),
    "mot": (
        "img1",
        {
            "seqinfo.ini": "[Sequence]\nimDir=img1\nseqLength=2\nimExt=.jpg\n",
            "gt/gt.txt": "1,1,11,21,20,60,1,1,1\n1,2,101,11,50,50,0,8,1\n1,3,1,1,40,20,0,3,1\n",
        },
    ),
}
every_format = pytest.mark.parametrize("format", SCENES)


def write_scene(root, format, edit=lambda text: text, case=str.lower):
    folder, texts = SCENES[format]
    (root / folder).mkdir(parents=True)
    for frame in (1, 2):
        Image.new("RGB", (200, 100)).save(root / folder / f"{frame:06}{case('.jpg')}")
    for name, text in texts.items():
        file = root / name
        file.parent.mkdir(exist_ok=True)
        file.with_suffix(case(file.suffix)).write_bytes(edit(text).encode())
    return root / folder


def assert_is_scene(pictures):
    require_pictures(pictures)
    assert [picture.path.stem for picture in pictures] == ["000001", "000002"]
    np.testing.assert_allclose(pictures[0].xyxy, [PERSON, REGION])
    assert pictures[0].ignore.tolist() == [False, True]
    assert pictures[0].visibility.tolist() == [1, 1]
    assert pictures[1].xyxy.shape == (0, 4)


@every_format
def test_the_format_is_recognised_and_read(tmp_path, format):
    write_scene(tmp_path, format)
    assert_is_scene(read_labels(tmp_path))


@every_format
def test_bom_crlf_blank_lines_and_upper_case_extensions_change_nothing(tmp_path, format):
    write_scene(tmp_path, format, lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n\r\n"), str.upper)
    assert_is_scene(read_labels(tmp_path))


@every_format
def test_pictures_can_be_elsewhere(tmp_path, format):
    elsewhere = write_scene(tmp_path / "set", format).rename(tmp_path / "elsewhere")
    assert_is_scene(read_labels(tmp_path / "set", elsewhere))


@every_format
def test_a_missing_picture_is_named(tmp_path, format):
    (write_scene(tmp_path, format) / "000001.jpg").unlink()
    with pytest.raises(DataError, match=r"000001.*--images"):
        require_pictures(read_labels(tmp_path))


@pytest.mark.parametrize(
    ("format", "old", "new", "message"),
    [
        ("coco", "60\n", "-60\n", "labels.json, annotations[0]: the box has a negative size"),
        ("coco", "60\n", "NaN\n", "labels.json, annotations[0]: nan is not a finite number"),
        ("coco", '"bbox"', '"box"', "labels.json, annotations[0]: 'bbox' is missing"),
        ("coco", '"image_id": 7', '"image_id": 9', "annotations[0]: no picture has the id 9"),
        ("coco", '"id": 8', '"id": 7', "images[1]: two pictures have the id 7"),
        ("coco", '"category_id": 1', '"category_id": 5', "annotations[2]: class '5' is not among"),
        ("coco", '"car"', "car", "not valid JSON: Expecting value: line 5"),
        ("coco", '"images"', '"pictures"', "not COCO labels"),
        ("coco", "Person", "walker", "among 'car', 'walker'. Rename that class to 'person'"),
        ("yolo", "0.625", "125", "000001.txt, line 2: 125 is not between 0 and 1"),
        ("yolo", "0.625", "0,625", "000001.txt, line 2: '2 0' is not a number"),
        ("yolo", "0.25 0.5", "0.25 0.5 0.9", "000001.txt, line 2: a row is a class"),
        ("yolo", "\n2 ", "\n\n3 ", "000001.txt, line 3: class 3 is not among"),
        (
            "yolo",
            "car\nperson\ncrowd",
            "",
            "unnamed classes 0, 1, 2 is people. List their names in classes.txt",
        ),
        ("voc", ">21<", ">top<", "000001.xml, line 7: 'top' is not a number"),
        ("voc", "<ymax>60</ymax>", "", "000001.xml, line 11: the object has no <bndbox/ymax>"),
        ("voc", "80</ymax>", "80</ymin>", "000001.xml, line 9: not valid XML: mismatched tag"),
        ("voc", "annotation>", "annotations>", "start with <annotation>"),
        ("mot", "1,2,101", "3,2,101", "gt.txt, line 2: frame 3 is outside the sequence"),
        ("mot", "1,2,101", "0,2,101", "gt.txt, line 2: frame 0 is outside the sequence"),
        ("mot", ",50,0,8,1", "", "gt.txt, line 2: a row is frame"),
        ("mot", "seqLength=2", "seqLength=two", "seqinfo.ini: "),
    ],
)
def test_a_broken_label_names_its_place(tmp_path, format, old, new, message):
    write_scene(tmp_path, format, lambda text: text.replace(old, new))
    with pytest.raises(DataError, match=re.escape(message)):
        read_labels(tmp_path)


def test_a_folder_with_two_formats_needs_a_choice(tmp_path):
    write_scene(tmp_path, "yolo")
    write_scene(tmp_path, "voc")
    with pytest.raises(DataError, match="voc and yolo labels; choose one with --format"):
        read_labels(tmp_path)
    assert_is_scene(read_labels(tmp_path, format="voc"))
    assert_is_scene(read_labels(tmp_path, format="yolo"))


def test_a_path_without_labels_is_refused(tmp_path):
    with pytest.raises(DataError, match="no such label file"):
        read_labels(tmp_path / "absent.json")
    with pytest.raises(DataError, match="cannot tell the label format"):
        read_labels(tmp_path)
    with pytest.raises(DataError, match="holds no pictures with voc labels"):
        read_labels(tmp_path, format="voc")


@pytest.mark.parametrize(
    ("names", "ignore"),
    [
        (["car", "people"], [False]),
        (["people", "pedestrian"], [True, False]),
        (["Rider", "person"], [True, False]),
    ],
)
def test_class_names_decide_who_counts(tmp_path, names, ignore):
    document = {
        "categories": [{"id": id, "name": name} for id, name in enumerate(names)],
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "category_id": id, "bbox": [0, 0, 5, 9]} for id in range(2)],
    }
    (tmp_path / "labels.json").write_text(json.dumps(document))
    assert read_labels(tmp_path / "labels.json")[0].ignore.tolist() == ignore


def test_coco_finds_pictures_in_its_own_layout_and_reads_visibility(tmp_path):
    write_scene(tmp_path, "coco", lambda text: text.replace('"iscrowd": 1', '"vis_ratio": 0.4'))
    (tmp_path / "images").rename(tmp_path / "val2017")
    (tmp_path / "annotations").mkdir()
    pictures = read_labels((tmp_path / "labels.json").rename(tmp_path / "annotations/instances_val2017.json"))
    assert pictures[0].path == tmp_path / "val2017/000001.jpg"
    assert pictures[0].visibility.tolist() == [1, 0.4]


def test_a_voc_image_set_picks_pictures(tmp_path):
    write_scene(tmp_path, "voc")
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/val.txt").write_text("000001\n")
    assert [picture.id for picture in read_labels(tmp_path / "ImageSets/Main/val.txt")] == ["000001"]


@pytest.mark.parametrize(
    ("tail", "ignore", "visibility"),
    [
        ("", False, 1),
        (",1,-1,-1,-1", False, 1),
        (",1,8,0.3,0", False, 1),
        (",0,-1,-1,-1", True, 1),
        (",1,1,0.3", False, 0.3),
        (",1,7,0.3", True, 0.3),
    ],
)
def test_mot_columns_of_each_year(tmp_path, tail, ignore, visibility):
    (tmp_path / "street/gt").mkdir(parents=True)
    (tmp_path / "street/gt/gt.txt").write_text(f"2,1,11,21,20,60{tail}\n")
    first, second = read_labels(tmp_path / "street/gt/gt.txt")
    assert (first.id, len(first.xyxy)) == ("street/1", 0)
    assert (second.xyxy.tolist(), second.ignore[0], second.visibility[0]) == ([PERSON], ignore, visibility)


def test_mot_takes_class_names_from_labels_txt(tmp_path):
    write_scene(tmp_path, "mot", lambda text: text.replace(",0,8,1", ",1,2,1"))
    (tmp_path / "gt/labels.txt").write_text("car\nperson\nbus\n")
    picture = read_labels(tmp_path)[0]
    assert (picture.xyxy.tolist(), picture.ignore.tolist()) == ([REGION], [False])
