"""The scoring rules, on scenes small enough to work out by hand."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from passerby.errors import DamagedPicture, DataError
from passerby_models.data.readers.boxes import Box, labelled
from passerby_models.evaluation.miss_rate import evaluate, table
from passerby_models.evaluation.running import detect_all

LEFT, RIGHT, NOWHERE = (10, 10, 51, 110), (200, 10, 241, 110), (400, 10, 441, 110)


def picture(*boxes, path=Path("a.jpg")):
    return labelled(1, path, boxes)


def counts(boxes, detections, protocol="streets"):
    curve = evaluate([picture(*boxes)], [detections], protocol)["all"]
    return curve.true_positives, curve.false_positives


def test_the_average_is_geometric_over_nine_points():
    # One false positive in ten pictures: four points lie before it, five at or after it.
    pictures = [picture(Box(LEFT), Box(RIGHT)), picture(Box(LEFT), Box(RIGHT))] + [picture()] * 8
    detections = [[(*LEFT, 0.9), (*RIGHT, 0.7)], [(*NOWHERE, 0.8), (*LEFT, 0.6)]] + [[]] * 8
    curves = evaluate(pictures, detections)
    assert curves["all"].miss_rate == pytest.approx(100 * (0.75**4 * 0.25**5) ** (1 / 9))
    assert table(curves).splitlines()[1].split() == ["all", "40.74", "4", "3", "1"]


@pytest.mark.parametrize("protocol", ["streets", "citypersons", "caltech"])
def test_nothing_is_found_before_a_leading_false_positive(protocol):
    for detections in ([], [(*NOWHERE, 0.9), (*NOWHERE, 0.8), (*LEFT, 0.7)]):
        assert evaluate([picture(Box(LEFT))], [detections], protocol)["all"].miss_rate == 100


def test_a_second_detection_of_a_person_is_false():
    assert counts([Box(LEFT)], [(*LEFT, 0.8), (*LEFT, 0.9)]) == (1, 1)


def test_an_ignore_region_absorbs_many_detections_but_takes_none_from_a_person():
    boxes = [Box((0, 0, 300, 200), ignore=True), Box(LEFT)]
    assert counts(boxes, [(*LEFT, 0.9), (*LEFT, 0.8), (*RIGHT, 0.7), (*NOWHERE, 0.6)]) == (1, 1)


def test_width_matters_only_to_citypersons():
    wide = [(-30, 10, 91, 110, 0.9)]
    assert (counts([Box(LEFT)], wide), counts([Box(LEFT)], wide, "citypersons")) == ((1, 0), (0, 1))


def test_citypersons_looks_at_a_thousand_detections_a_picture():
    assert counts([Box(LEFT)], [(*LEFT, 0.1)] + [(*NOWHERE, 0.9)] * 1000, "citypersons") == (0, 1000)


def test_rounding_does_not_move_a_person_to_another_subset():
    top = 2.05
    assert (top + 30) - top < 30
    assert list(evaluate([picture(Box((0, top, 12, top + 30)))], [[]])) == ["all", "medium"]


def test_labels_in_which_nobody_counts_have_no_miss_rate():
    with pytest.raises(DataError, match="nobody in the labels counts"):
        evaluate([picture(Box(LEFT, visibility=0.3), Box((0, 0, 5, 12)))], [[]])


@pytest.mark.parametrize("detections", [[[(*LEFT, np.nan)]], [[LEFT]], []])
def test_malformed_detections_are_refused(detections):
    with pytest.raises(DataError, match="detections"):
        evaluate([picture(Box(LEFT))], detections)


def test_detect_all_gives_rows_per_picture_and_names_one_that_fails(tmp_path):
    def detect(data):
        if not data.isdigit():
            raise DamagedPicture("cut short")
        return SimpleNamespace(xyxy=np.tile(LEFT, (int(data), 1)), confidence=np.full(int(data), 0.5))

    for name in ("1", "0", "bad"):
        (tmp_path / name).write_text(name)
    results = detect_all(detect, [picture(path=tmp_path / "1"), picture(path=tmp_path / "0")])
    assert (results[0].tolist(), results[1].shape) == ([[*LEFT, 0.5]], (0, 5))
    with pytest.raises(DataError, match=r"bad.*cut short"):
        detect_all(detect, [picture(path=tmp_path / "bad")])
