"""`passerby adapt`: from a camera's unlabelled frames to a model that is tuned to it."""

import argparse
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from passerby.cli import train
from passerby.cli.arguments import at_least
from passerby.detector import Detector
from passerby.errors import InvalidOption, PasserbyError
from passerby.runtime.bundle import CPU_DEFAULT, GPU_DEFAULT, RESULT
from passerby.video.sources import parse_source

if TYPE_CHECKING:
    from passerby_models.adaptation.sampling import Moment

log = logging.getLogger(__name__)

LABELLED = "labelled"
"""The folder in --out that holds the model-labelled frames."""
LABELLING_SHARE, TRAINING_SHARE = 0.35, 0.55
"""Of --minutes. The rest is for the export and the verdict."""
_MOST_FRAMES = 1000
"""The contact sheet must fit in one JPEG picture."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, span = parser.add_argument, at_least(float, 0.001)
    add("source", metavar="SOURCE", help="a video, a folder of pictures or videos, a camera's address or a webcam")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder; its name is the model's name")
    add("--model", default=CPU_DEFAULT, help="the model to adapt (default: %(default)s)")
    add("--teacher", default=GPU_DEFAULT, metavar="MODEL", help="the model that labels (default: %(default)s)")
    add("--minutes", type=span, default=15, help="about how long to label and train for (default: %(default)s)")
    add("--frames", type=at_least(int, 5), default=300, metavar="N", help="the most to label (default: %(default)s)")
    add("--steps", type=at_least(int, 1), help="train for this many steps, however long they take")
    add("--seed", type=at_least(int, 0), default=0, help="default: %(default)s")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="where to train")

    add = parser.add_argument_group("live cameras").add_argument
    add("--watch", type=span, metavar="MINUTES", help="how long to collect frames for first (default: 10)")
    add(
        "--source-cert", type=Path, metavar="FILE", help="trust only this PEM certificate, the camera's or its issuer's"
    )
    add("--no-verify", action="store_true", help="accept any certificate from the camera")


def run(args: argparse.Namespace) -> int:
    if args.frames > _MOST_FRAMES:
        raise InvalidOption(f"--frames must be at most {_MOST_FRAMES}")
    with train.reserve(args.out, args.device):
        moments = _open(args)
        if any(args.out.glob("[!.]*")):
            raise InvalidOption(f"{args.out} is not empty; choose another --out")
        _label(args, moments)
        status = train.train(_training_arguments(args))
    if not status and not (args.out / RESULT).is_dir():
        raise PasserbyError("training was stopped before the model was finished")
    return status


def _open(args: argparse.Namespace) -> Iterator["Moment"]:
    """Nothing is read until the result is iterated."""
    from passerby_models.adaptation import sampling

    if "://" in args.source or not Path(args.source).is_dir():
        source = parse_source(args.source, ca_cert=args.source_cert, verify=not args.no_verify)
        if source.live:
            return sampling.from_camera(source, 60 * (args.watch or 10))
    if args.watch:
        raise InvalidOption("--watch applies only to a live camera")
    return sampling.from_files(Path(args.source), args.out)


def _label(args: argparse.Namespace, moments: Iterator["Moment"]) -> None:
    from passerby_models.adaptation.dataset import CONTACT_SHEET, label_frames, write_dataset
    from passerby_models.adaptation.picking import pick
    from passerby_models.adaptation.sampling import sample

    student, teacher = Detector(args.model, backend="onnxruntime"), Detector(args.teacher)
    with TemporaryDirectory(".partial", ".", args.out) as scratch:
        log.info("Collecting frames")
        samples = sample(moments, Path(scratch))
        log.info("Labelling the most varied of %d frames with %s", len(samples), teacher.model.name)
        started, seconds = time.monotonic(), 60 * args.minutes * LABELLING_SHARE
        splits = label_frames(pick(samples, student.detect), teacher.detect, args.frames, seconds)
        write_dataset(args.out / LABELLED, splits, teacher.model.name)
    sheet = args.out / LABELLED / CONTACT_SHEET
    log.info("Labelling took %.0f seconds. To check the labels, open %s", time.monotonic() - started, sheet)


def _training_arguments(args: argparse.Namespace) -> argparse.Namespace:
    """The rest is ordinary fine-tuning, so it can be resumed, or repeated on corrected labels."""
    budget = f"--steps={args.steps}" if args.steps else f"--minutes={max(0.001, args.minutes * TRAINING_SHARE)}"
    data = [f"--from={args.model}", f"--labels={args.out / LABELLED}", "--complete-labels", f"--out={args.out}"]
    train.add_arguments(parser := argparse.ArgumentParser())
    return parser.parse_args([*data, budget, f"--seed={args.seed}", f"--device={args.device}"])
