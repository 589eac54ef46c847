"""`passerby train`: labelled pictures to a checkpoint or, when fine-tuning, on to a bundle."""

import argparse
import logging
import shlex
from contextlib import AbstractContextManager
from dataclasses import fields
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from passerby.cli.arguments import at_least, needs_extra
from passerby.detector import Detector
from passerby.errors import InvalidOption
from passerby.files import write_together
from passerby.runtime.bundle import RESULT, SHIPPED, own_files, require_no_foreign_files

if TYPE_CHECKING:
    from passerby_models.data.labels import LabelledPicture
    from passerby_models.evaluation.verdict import Score
    from passerby_models.training.checkpoint import Checkpoint

log = logging.getLogger(__name__)

WORSE = 3
"""The exit status when fine-tuning gave a model that should not be served."""
_FINE_TUNING = {"minutes": 10.0, "hold_out": 0.2}
_PATHS = ("labels", "images", "val", "val_images")
_MODELS = ("source", "distil")
"""Each is a shipped model's name, or a path."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from passerby_models.data.readers import FORMATS

    count, span = at_least(int, 1), at_least(float, 0.001)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the run's folder")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in --out")

    add = parser.add_argument_group("data").add_argument
    add("--labels", help="a label file or folder")
    add("--images", metavar="DIR", help="where the pictures are, if not in the usual place")
    add("--format", choices=FORMATS, help="the label format (default: recognised from the path)")
    add("--val", metavar="LABELS", help="labels to validate and calibrate on (default: the set's own val split)")
    add("--val-images", metavar="DIR", help="their pictures (default: --images)")
    add("--hard-negatives", metavar="MODEL", help="show more of what this bundle wrongly takes for people")
    add("--teacher", metavar="MODEL", help="add the people that this bundle finds and the labels leave out")
    add(
        "--complete-labels",
        action="store_true",
        help="the labels leave nobody out: mine beside people too, and with --from, what that model gets wrong",
    )

    add = parser.add_argument_group("model").add_argument
    add("--detector", help="ccfnet (the default), csp, acsp or shdn")
    add("--preset", help="lite (the default), paper or, for ccfnet, large")
    add("--set", action="append", default=[], metavar="FIELD=VALUE", help="change a preset field; repeatable")
    add("--from", dest="source", metavar="MODEL", help="fine-tune this bundle or run, and export DIR/bundle")
    add("--start-from", metavar="MODEL", help="start from a bundle or run (another detector's: its backbone)")
    add("--distil", metavar="MODEL", help="also learn from what this bundle or run sees in every crop")

    add = parser.add_argument_group("budget").add_argument
    add("--steps", type=count, help="default: the preset's")
    add("--minutes", type=span, help="end after this much training time (default with --from: 10)")
    add("--pause-after", type=span, metavar="MINUTES", help="save and exit early, for a later --resume")

    add = parser.add_argument_group("running").add_argument
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--seed", type=at_least(int, 0), help="default: 0")
    add("--val-every", type=count, metavar="STEPS", help="default: 2000")
    add("--save-every", type=count, metavar="STEPS", help="default: 250")
    add("--workers", type=at_least(int, 0), help="loader processes (default: none on the CPU)")
    add("--cache-mb", type=at_least(int, 0), help="memory for decoded pictures (default: 1024)")
    add(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="bfloat16 where the hardware has it (default: on)",
    )
    add("--compile", action=argparse.BooleanOptionalAction, help="torch.compile the network, for long runs on a GPU")


def run(args: argparse.Namespace) -> int:
    with reserve(args.out, args.device):
        return train(args)


def reserve(folder: Path, device: str) -> AbstractContextManager[None]:
    """Hold a run's folder. A missing package or GPU is reported first, before any time is spent."""
    with needs_extra("train"):
        import_module("passerby_models.training.trainer")
        from passerby_models.training.folder import reserved
        from passerby_models.training.processes import require_device

    require_device(device)
    return reserved(folder)


def train(args: argparse.Namespace) -> int:
    """Train in a folder that the caller has reserved. Returns the exit status."""
    from passerby_models.data.readers import describe
    from passerby_models.training import processes, start
    from passerby_models.training.holdout import read_data
    from passerby_models.training.run import Run
    from passerby_models.training.trainer import Trainer

    given = {field.name: value for field in fields(Run) if (value := getattr(args, field.name, None)) is not None}
    given |= {name: str(Path(given[name]).absolute()) for name in _PATHS if name in given}
    given |= {
        name: str(Path(given[name]).absolute()) for name in _MODELS if name in given and given[name] not in SHIPPED
    }
    state = _resumed(args, given) if args.resume else _started(args, given)
    options = Run(**state.run)
    if options.distil:
        start.load_teacher(options.distil, state.design)  # To refuse a wrong one before the mining.
    if options.source:
        require_no_foreign_files(args.out / RESULT)
        if own_files(args.out / RESULT) and not args.resume:
            raise InvalidOption(f"{args.out / RESULT} holds a bundle already; move it, or choose another --out")
    pictures, val = read_data(options)
    log.info("Training on %s", describe(pictures))
    if val:
        log.info("Held out: %s", describe(val))
    start.note_labels(state, pictures)
    miner, teacher = (name and Detector(name, backend="onnxruntime") for name in (args.hard_negatives, args.teacher))
    if teacher:  # First, so that the people whom it finds are not mined as false.
        start.add_unlabelled(state, teacher.detect, pictures)
    if miner:
        run_views = partial(miner.model.loaded_backend.run, alone=False)
        start.add_hard_negatives(state, run_views, miner.model.bundle.geometry, pictures, args.complete_labels)
    elif args.complete_labels and options.source and start.is_bundle(options.source):
        start.add_own_false_boxes(state, Detector(options.source, backend="onnxruntime").detect, pictures)
    with processes.join(args.device) as place:
        finished = Trainer(state, args.out, place).train(pictures, val, args.pause_after)
    if not place.leads:
        return 0
    if not finished:
        log.info("Paused at step %d. To go on: passerby train --resume --out %s", state.step, args.out)
    elif options.source:
        return _finish_fine_tuning(state, options.source, args.out, val)
    else:
        log.info("Trained for %d steps. Next: passerby export %s --out BUNDLE", state.step, args.out)
    return 0


def _resumed(args: argparse.Namespace, given: dict[str, Any]) -> "Checkpoint":
    """The stored run, with the options given now. Its model cannot change."""
    from passerby_models.training.checkpoint import Checkpoint

    state = Checkpoint.load(args.out)
    stored = state.design
    same = args.detector in (None, stored.detector) and args.preset in (None, stored.preset_name)
    if not same or stored.changed(args.set) != stored:
        raise InvalidOption(f"{args.out} trains {stored.detector} {stored.preset_name}; --resume cannot change that")
    if "source" in given and not state.run.get("source"):
        raise InvalidOption(f"{args.out} does not fine-tune a model; --resume cannot change that")
    if "steps" in given or "minutes" in given:
        given = {"steps": None, "minutes": None, **given}
    state.run |= given
    return state


def _started(args: argparse.Namespace, given: dict[str, Any]) -> "Checkpoint":
    from passerby_models.presets import Design
    from passerby_models.training import start
    from passerby_models.training.checkpoint import FILE_NAME
    from passerby_models.training.run import Run

    if (args.out / FILE_NAME).exists():
        raise InvalidOption(f"{args.out} holds a run already; add --resume, or choose another --out")
    if not args.labels:
        raise InvalidOption("--labels is needed to start a run")
    if not args.source:
        design = Design.named(args.detector or "ccfnet", args.preset).changed(args.set)
        if args.start_from:
            return start.from_donor(args.start_from, design, Run(**given))
        return start.from_scratch(design, Run(**given))
    if args.detector or args.preset or args.start_from:
        raise InvalidOption("--from takes its detector, preset and backbone from the model that it names")
    defaults: dict[str, Any] = _FINE_TUNING | ({"minutes": None} if args.steps else {})
    return start.from_trained(args.source, args.set, Run(**defaults | given))


def _finish_fine_tuning(state: "Checkpoint", source: str, out: Path, val: list["LabelledPicture"]) -> int:
    """Export and judge the model. It reaches its folder only if it is no worse than its source."""
    from passerby_export.bundling import write_bundle
    from passerby_models.evaluation.verdict import Verdict

    folder = (out / RESULT).absolute()
    with TemporaryDirectory(".partial", ".new-model-", out) as staging:
        candidate = write_bundle(state, Path(staging), val).folder
        verdict = Verdict(_score(source, val), _score(str(candidate), val))
        print(verdict.report(len(val), val[0].model_labelled))
        if verdict.is_worse:
            print(f"No bundle was written: keep serving {source}. Check the labels, or train on more varied pictures.")
            return WORSE
        files = {name: (candidate / name).read_bytes() for name in own_files(candidate)}
    folder.mkdir(exist_ok=True)
    write_together(folder, files, remove=own_files(folder) - set(files))
    print(f"To serve it: passerby serve --model {shlex.quote(str(folder))}")
    return 0


def _score(model: str, val: list["LabelledPicture"]) -> "Score":
    from passerby_export.bundling import write_bundle
    from passerby_models.evaluation.running import detect_all
    from passerby_models.evaluation.verdict import Score
    from passerby_models.training.checkpoint import Checkpoint
    from passerby_models.training.start import is_bundle

    if not is_bundle(model):  # A run has no threshold until it is exported.
        with TemporaryDirectory() as folder:
            return _score(str(write_bundle(Checkpoint.load(Path(model)), Path(folder), val).folder), val)
    detector = Detector(model, backend="onnxruntime")
    detections = detect_all(partial(detector.detect, min_confidence=0.0), val)
    return Score.of(val, detections, detector.model.bundle.calibration.min_confidence)
