"""The verdict, and what `passerby train --from` offers for serving."""

import json
import logging
import shutil

import pytest

from passerby.cli.main import main
from passerby.cli.train import WORSE
from passerby.pipeline import Pipeline
from passerby.runtime.bundle import Bundle
from passerby_models.evaluation.verdict import Score, Verdict
from passerby_models.training.checkpoint import Checkpoint
from tests.datasets import write_coco

QUICK = ["--steps", "2", "--set", "recipe.batch=2", "--set", "recipe.crop_wh=[96,128]"]


@pytest.mark.parametrize(
    ("miss_rate", "found", "false", "word"),
    [
        (10, 190, 5, "better"),
        (25, 195, 2, "better"),
        (20.5, 159, 5, "about the same"),
        (20, 160, 40, "worse"),
        (15, 100, 0, "worse"),
        (30, 160, 5, "worse"),
        (100, 0, 0, "of no use"),
    ],
)
def test_the_verdict_follows_the_mistakes_and_then_the_miss_rate(miss_rate, found, false, word):
    verdict = Verdict(Score(20, 200, 160, 5, 0.6), Score(miss_rate, 200, found, false, 0.6))
    assert f"The new model is {word}:" in verdict.report(40, False) and "recall 80.0%" in verdict.report(40, False)
    assert verdict.is_worse == (word in ("worse", "of no use"))
    assert "agreement" in verdict.report(40, True) and "agreement" not in verdict.report(40, False)


def test_fewer_mistakes_do_not_excuse_losing_people():
    noisy = Score(20, 200, 160, 150, 0.6)
    assert Verdict(noisy, Score(45, 200, 100, 0, 0.6)).is_worse
    assert not Verdict(noisy, Score(15, 200, 150, 0, 0.6)).is_worse
    misplaced_labels = Verdict(Score(100, 200, 0, 190, 0.6), Score(97, 200, 5, 3, 0.6))
    assert misplaced_labels.is_worse and "of no use" in misplaced_labels.report(40, False)


def test_a_result_keeps_its_sources_threshold_and_geometry_and_takes_its_runs_name(tmp_path, caplog):
    labels, run = write_coco(tmp_path / "data"), tmp_path / "door"
    with caplog.at_level(logging.INFO):
        assert main(["train", "--from", "ccfnet", "--labels", str(labels), "--out", str(run), *QUICK]) == 0
    assert "Training on 6 pictures (1 with nobody), 10 people" in caplog.text and "as before" in caplog.text
    assert Bundle.open(run / "bundle").calibration.min_confidence == Bundle.open("ccfnet").calibration.min_confidence
    assert Bundle.open(run / "bundle").geometry == Bundle.open("ccfnet").geometry

    other = tmp_path / "yard"
    shutil.copytree(run, other, ignore=shutil.ignore_patterns("bundle"))
    assert main(["export", str(other), "--out", str(other / "bundle"), "--no-int8"]) == 0
    with Pipeline([run / "bundle", other / "bundle"]) as pipeline:
        assert list(pipeline.models) == ["door", "yard"]
    assert Bundle.open((run / "bundle").rename(tmp_path / "renamed")).name == "renamed"


def test_a_run_keeps_the_geometry_and_the_place_of_its_source(tmp_path, monkeypatch):
    manifest = shutil.copytree(Bundle.open("acsp").folder, tmp_path / "own") / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"geometry": {"brighten": True, "smallest": 16}}))
    monkeypatch.chdir(tmp_path)
    words = ["train", "--labels", str(write_coco(tmp_path / "data")), "--pause-after", "0.001", *QUICK, "--steps=9999"]
    for more in ("--from own --out one", "--from own --out one --resume", "--from one --out two"):
        assert main([*words, *more.split()]) == 0
    one, two = (Checkpoint.load(tmp_path / name) for name in ("one", "two"))
    assert one.geometry == two.geometry == Bundle.open("own").geometry and two.design.preset.recipe.brighten
    assert one.run["source"] == str(tmp_path / "own")


def test_a_worse_model_is_not_offered(tmp_path, capsys):
    labels = write_coco(tmp_path / "data")
    ruinous = ["--set", "recipe.rate=1", "--set", "recipe.backbone_rate=1", "--set", "recipe.warmup_steps=1"]
    words = ["train", "--from", "ccfnet", "--labels", str(labels), "--out", str(tmp_path / "run"), *QUICK, *ruinous]
    assert main(words) == WORSE
    printed = capsys.readouterr().out
    assert "No bundle was written" in printed and "To serve it" not in printed
    assert not list((tmp_path / "run").rglob("model.json"))


def test_labels_for_another_size_stop_the_run_before_it_starts(tmp_path, capsys):
    labels = write_coco(tmp_path / "data")
    stored = json.loads(labels.read_text())
    stored["images"] = [image | {"width": 640, "height": 480} for image in stored["images"]]
    labels.write_text(json.dumps(stored))
    assert main(["train", "--from", "ccfnet", "--labels", str(labels), "--out", str(tmp_path / "run")]) == 1
    assert "is 224x160, not 640x480" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_fine_tuning_replaces_no_model_that_it_did_not_write(tmp_path, capsys):
    words = ["train", "--from", "ccfnet", "--labels", str(write_coco(tmp_path / "data", 3)), "--out", str(tmp_path)]
    shutil.copytree(Bundle.open("acsp").folder, tmp_path / "bundle")
    assert main(words) == 1 and "holds a bundle already" in capsys.readouterr().err
    (tmp_path / "bundle/model.json").unlink()
    assert main(words) == 1 and "would overwrite" in capsys.readouterr().err


def test_a_paper_bundle_has_whole_picture_geometry(tmp_path):
    small = ["backbone.name=resnet10t", "backbone.pretrained=false", "width=16"]
    words = ["train", "--preset", "paper", "--labels", str(write_coco(tmp_path / "data", 2)), *QUICK]
    assert main([*words, *(f"--set={change}" for change in small), "--out", str(tmp_path / "run")]) == 0
    assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / "paper"), "--no-int8"]) == 0
    assert Bundle.open(tmp_path / "paper").geometry.whole_picture
