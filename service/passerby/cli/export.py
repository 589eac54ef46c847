"""`passerby export`: a checkpoint to a bundle."""

import argparse
from pathlib import Path

from passerby.cli.arguments import needs_extra
from passerby.errors import InvalidOption


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="RUN", help="a run's folder or its checkpoint file")
    add("--out", type=Path, required=True, metavar="DIR", help="the bundle; its name is the model's name")
    add("--labels", type=Path, help="held-out labels to calibrate on (default: the run's)")
    add("--images", type=Path, metavar="DIR", help="where their pictures are, if not in the usual place")
    add("--int8", action=argparse.BooleanOptionalAction, default=True, help="also write an INT8 graph")
    add("--force", action="store_true", help="replace a bundle that is already in --out")


def run(args: argparse.Namespace) -> None:
    with needs_extra("train"):
        from passerby.runtime.bundle import MANIFEST
        from passerby_export.bundling import write_bundle
        from passerby_models.data.readers import read_labels, require_pictures
        from passerby_models.training.checkpoint import Checkpoint
        from passerby_models.training.run import Run
        from passerby_models.training.start import read_data

    if (args.out / MANIFEST).exists() and not args.force:
        raise InvalidOption(f"{args.out} holds a bundle already; add --force to replace it")
    checkpoint = Checkpoint.load(Path(args.source))
    if args.labels:
        pictures = read_labels(args.labels, args.images, split="val")
        require_pictures(pictures)
    else:
        trained_on, held_out = read_data(Run(**checkpoint.run))
        pictures = held_out or trained_on
    bundle = write_bundle(checkpoint, args.out, pictures, args.int8)
    print(f"Wrote {args.out} ({', '.join(bundle.precisions)}). To serve it: passerby serve --model {args.out}")
