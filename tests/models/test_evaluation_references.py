"""The evaluator against the benchmarks' own tools, from the label and result files on."""

import json
import tarfile

import pytest

from passerby_models.data.readers import read_labels
from passerby_models.evaluation.miss_rate import evaluate
from passerby_models.evaluation.results import read_results


def assert_agrees(curves, expected, field):
    assert len(expected) == 7
    for subset, reference in expected.items():
        curve = curves[subset.lower()]
        assert curve.miss_rate == pytest.approx(reference[field], abs=0.01), subset
        counts = curve.people, curve.true_positives, curve.false_positives
        assert counts == (reference["n_gt"], reference["tp"], reference["fp"]), subset


@pytest.mark.parametrize("labels", ["val_gt.json", "anno_val.mat"])
@pytest.mark.parametrize("detector", ["dt_acsp_l1", "dt_mbdn_c"])
def test_citypersons(shared_data, labels, detector):
    folder = shared_data / "oracle/citypersons"
    pictures = read_labels(folder / labels)
    curves = evaluate(pictures, read_results(folder / f"{detector}.json", pictures), "citypersons")
    assert_agrees(curves, json.loads((folder / "expected.json").read_text())[detector], "mr_percent")


@pytest.fixture(scope="module")
def caltech(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("caltech")
    with tarfile.open(shared_data / "oracle/caltech/annotations-and-results.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "res", read_labels(folder / "annotations")


@pytest.mark.parametrize(("detector", "height_scale"), [("CCF", 1), ("HOG", 100 / 128)])
def test_caltech(shared_data, caltech, detector, height_scale):
    results, pictures = caltech
    detections = read_results(results / detector, pictures)
    for found in detections:  # The toolbox trims the padding from HOG's boxes.
        trim = (found[:, 3] - found[:, 1]) * (1 - height_scale) / 2
        found[:, 1] += trim
        found[:, 3] -= trim
    curves = evaluate(pictures, detections, "caltech")
    expected = json.loads((shared_data / "oracle/caltech/expected.json").read_text())
    assert_agrees(curves, expected[detector], "mr2_percent")
    assert (len(pictures), curves["scale=large"].people, curves["occ=none"].people) == (4024, 176, 911)


PEERS = ("yolo11n", "yolo26n", "yolox-nano", "intel-adas-0002")
PEER_MISS_RATES = {
    "streets": {
        "all": (24.97, 25.94, 48.41, 49.17),
        "far": (39.19, 43.56, 86.07, 74.88),
        "medium": (20.61, 23.03, 47.25, 42.92),
        "near": (0.51, 0.87, 5.07, 8.10),
    },
    "inria-test": {"all": (1.91, 2.70, 3.64, 11.12)},
    "streets-hd": {"all": (30.23, 33.25, 45.90, 48.90)},
}


@pytest.mark.parametrize("name", PEER_MISS_RATES)
def test_peers_under_the_streets_protocol(shared_data, name):
    pictures = read_labels(shared_data / name / "labels.json")
    scored = [evaluate(pictures, read_results(shared_data / name / f"peers/{peer}.json", pictures)) for peer in PEERS]
    for subset, expected in PEER_MISS_RATES[name].items():
        assert [curves[subset].miss_rate for curves in scored] == pytest.approx(expected, abs=0.01), subset
