"""`passerby detect`: pictures and folders to JSON lines, with no server."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import orjson
from PIL import Image
from tqdm import tqdm

from passerby.cli.arguments import add_detection_options, detection_options
from passerby.errors import InvalidOption, InvalidRequest
from passerby.files import files_under
from passerby.runtime.bundle import SHIPPED
from passerby.runtime.detector import Detector
from passerby.vision.drawing import draw
from passerby.vision.picture import PICTURE_SUFFIXES, open_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="a picture, or a folder to search")
    add("--draw", type=Path, metavar="DIR", help="also write each picture there with its boxes")
    add("--model", default=SHIPPED[0], help="a shipped name or a bundle folder (default: %(default)s)")
    add("--backend", default="auto", help="default: %(default)s")
    add_detection_options(parser)


def run(args: argparse.Namespace) -> int:
    options = detection_options(args)
    files = list(_files(args.paths, args.draw))
    targets = _targets(files, args.draw) if args.draw else {}
    detector = Detector(args.model, backend=args.backend)
    failed = False
    for file in tqdm(files, unit="picture", delay=1, disable=None):
        line: dict = {"path": os.fsencode(file).decode(errors="replace"), "model": detector.model.bundle.name}
        try:
            data = file.read_bytes()
            found = detector.detect(data, **options)
        except (InvalidRequest, OSError) as error:
            failure = error if isinstance(error, InvalidRequest) else InvalidRequest(error.strerror)
            line["error"], failed = failure.to_dict(), True
        else:
            line |= found.to_dict()
            if args.draw:
                targets[file].parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(draw(open_picture(data).pixels(), found)).save(targets[file], quality=92)
        sys.stdout.buffer.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
        sys.stdout.buffer.flush()
    return int(failed)


def _files(paths: list[Path], drawn: Path | None) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise InvalidOption(f"{path}: no such file or folder")
        found = files_under(path, PICTURE_SUFFIXES)
        if drawn and path.is_dir():
            if drawn.resolve() == path.resolve():
                raise InvalidOption(f"--draw {drawn} is a folder of inputs; choose another")
            if drawn.resolve().is_relative_to(path.resolve()):  # Earlier drawings are not inputs.
                found = [file for file in found if not file.resolve().is_relative_to(drawn.resolve())]
        if not found:
            raise InvalidOption(f"{path}: holds no pictures")
        yield from found


def _targets(files: list[Path], folder: Path) -> dict[Path, Path]:
    """Each drawing's path: the inputs' own layout under `folder`, never on top of an input."""
    absolute = {file: Path(os.path.normpath(file.absolute())) for file in files}
    root = os.path.commonpath([path.parent for path in absolute.values()])
    targets = {}
    for file, path in absolute.items():
        plain = path.suffix.lower() in (".jpg", ".jpeg", ".png")
        targets[file] = folder / (path if plain else path.with_name(path.name + ".jpg")).relative_to(root)
    if clashes := {target.resolve() for target in targets.values()} & {file.resolve() for file in files}:
        raise InvalidOption(f"--draw {folder} would overwrite the input {min(clashes)}; choose another folder")
    return targets
