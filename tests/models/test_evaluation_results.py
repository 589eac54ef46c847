import json
import re
from pathlib import Path

import numpy as np
import pytest

from passerby.errors import DataError
from passerby_models.data.readers.boxes import labelled
from passerby_models.data.readers.classes import Role
from passerby_models.evaluation.results import read_results, write_results

CAR_THEN_PERSON = {"1": Role.BACKGROUND, "2": Role.PERSON}


def pictures(*ids):
    return [labelled(id, Path("a.jpg"), []) for id in ids]


def results_file(folder, *changes):
    entry = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}
    (folder / "results.json").write_text(json.dumps([entry | change for change in changes]))
    return folder / "results.json"


def test_saved_results_read_back(tmp_path):
    named, detections = pictures("a/1", "b"), [np.empty((0, 5)), np.array([[1.5, 2, 4, 6.25, 0.123456789]])]
    write_results(tmp_path / "results.json", named, detections, CAR_THEN_PERSON)
    again = read_results(tmp_path / "results.json", named, CAR_THEN_PERSON)
    assert [found.tolist() for found in again] == [found.tolist() for found in detections]


@pytest.mark.parametrize("id", [1, 1.0, "1", "000001"])
def test_a_numbered_file_name_matches_its_number(tmp_path, id):
    found = read_results(results_file(tmp_path, {"image_id": id, "category_id": 1.0}), pictures("000002", "000001"))
    assert [rows.tolist() for rows in found] == [[], [[1, 2, 4, 6, 0.5]]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 9}, "image_id 9 is not in the labels"),
        ({"score": float("nan")}, "nan is not a finite number"),
        ({"score": None}, "None is not a number"),
        ({"bbox": [1, 2, 3]}, "a box is four numbers"),
        ({"bbox": [1, 2, -3, 4]}, "the box has a negative size"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, change, message):
    with pytest.raises(DataError, match=re.escape(f"results.json, entry 1: {message}")):
        read_results(results_file(tmp_path, {}, change), pictures(1))


@pytest.mark.parametrize(
    ("ids", "categories", "category", "kept"),
    [
        ([], None, None, []),
        ([1, 2], CAR_THEN_PERSON, None, [2]),
        ([0], CAR_THEN_PERSON, None, [0]),
        ([0, 1, 2], CAR_THEN_PERSON, 0, [0]),
        ([0, 1, 2], CAR_THEN_PERSON, None, None),
        ([1], CAR_THEN_PERSON, None, None),
        ([0, 1], None, None, None),
        ([3], None, None, None),
        ([1], None, 2, None),
    ],
)
def test_other_classes_are_dropped_or_asked_about(tmp_path, ids, categories, category, kept):
    path = results_file(tmp_path, *({"category_id": id, "score": id} for id in ids))
    if kept is None:
        with pytest.raises(DataError, match="--category"):
            read_results(path, pictures(1), categories, category)
    else:
        assert read_results(path, pictures(1), categories, category)[0][:, 4].tolist() == kept


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("V001.txt", "", "V000.txt is missing"),
        ("V000.txt", "29 1 2 3 4 0.5", "count frames from 1"),
        ("V000.txt", "30 1 2 3 4 0.5\n30 1 2 3 4", "V000.txt, line 2: a row is"),
    ],
)
def test_caltech_results_that_would_score_wrongly_are_refused(tmp_path, name, text, message):
    (tmp_path / "set06").mkdir()
    (tmp_path / "set06" / name).write_text(text)
    with pytest.raises(DataError, match=message):
        read_results(tmp_path, pictures("set06/V000/30"))
