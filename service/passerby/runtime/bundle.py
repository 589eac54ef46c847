"""A trained model as a folder: `model.json`, the ONNX graphs and the weights."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from passerby.errors import BundleError, InvalidOption
from passerby.files import write_together
from passerby.vision.calibration import Calibration
from passerby.vision.geometry import DEFAULT_GEOMETRY, Geometry, merge_iou_for

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "model.json"
GRAPHS = {"float32": "model.onnx", "int8": "model.int8.onnx"}
WEIGHTS = "weights.safetensors"
RESULT = "bundle"
"""The folder in which a fine-tuning run leaves its model."""

MAX_BATCH_PIXELS = 16 * 640 * 480
"""For a bundle that names no `max_batch_pixels`."""

_SHIPPED_FOLDER = Path(__file__).parents[1] / "weights"
CPU_DEFAULT, GPU_DEFAULT = "ccfnet", "ccfnet-large"
SHIPPED = tuple(
    name for name in (CPU_DEFAULT, "acsp", "shdn", GPU_DEFAULT) if (_SHIPPED_FOLDER / name / MANIFEST).is_file()
)
"""The models in the package."""


@dataclass(frozen=True)
class Bundle:
    name: str
    """What requests call this model: its folder's name or, for a run's `RESULT` folder, the run's."""
    folder: Path
    design: Mapping[str, Any]
    """`detector`, `preset` and the preset's `fields`."""
    calibration: Calibration
    training: list[dict[str, Any]]
    hashes: Mapping[str, str]
    geometry: Geometry = DEFAULT_GEOMETRY
    max_batch_pixels: int = MAX_BATCH_PIXELS
    """The most input pixels of one shape in a batch on a GPU."""

    @classmethod
    def open(cls, model: str | Path) -> "Bundle":
        """`model` is a shipped name or a folder. Every file is checked against the manifest."""
        bundle = cls.describe(model)
        bundle.verify()
        return bundle

    @classmethod
    def describe(cls, model: str | Path) -> "Bundle":
        """Like `open`, but only the manifest is read."""
        folder = _SHIPPED_FOLDER / model if model in SHIPPED else Path(model).absolute()
        if model in SHIPPED and Path(model, MANIFEST).is_file() and not folder.samefile(model):
            log.warning("%s is the shipped model; for the folder of that name, say ./%s", model, model)
        if not (folder / MANIFEST).is_file():
            raise BundleError(
                f"{model} is neither a shipped model ({', '.join(SHIPPED)}) nor a folder with a {MANIFEST}"
            )
        try:
            stored = json.loads((folder / MANIFEST).read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise BundleError(
                    f"{folder} has format version {stored['format_version']} and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade Passerby"
                )
            design = {key: stored[key] for key in ("detector", "preset", "fields")}
            calibration = Calibration(**stored["calibration"])
            merge_iou = merge_iou_for(stored["fields"]["nms_iou"])
            geometry = Geometry(**{"merge_iou": merge_iou, **stored.get("geometry", {})})
            batch_pixels = int(stored.get("max_batch_pixels", MAX_BATCH_PIXELS))
            hashes = dict(stored["files"])
            name = str(stored.get("run_name", RESULT)) if folder.name == RESULT else folder.name
            return cls(name, folder, design, calibration, stored["training"], hashes, geometry, batch_pixels)
        except (KeyError, TypeError, ValueError) as error:
            raise BundleError(f"{folder / MANIFEST} is damaged: {error!r}") from None

    @classmethod
    def write(
        cls,
        folder: Path,
        design: Mapping[str, Any],
        calibration: Calibration,
        training: list[dict[str, Any]],
        files: Mapping[str, bytes],
    ) -> "Bundle":
        folder.mkdir(parents=True, exist_ok=True)
        manifest = {
            "format_version": FORMAT_VERSION,
            **design,
            "calibration": asdict(calibration),
            "training": training,
            "files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        files = {**files, MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n"}
        write_together(folder, files, remove=(own_files(folder) & set(GRAPHS.values())) - set(files))
        return cls.open(folder)

    @property
    def precisions(self) -> list[str]:
        return [precision for precision, name in GRAPHS.items() if name in self.hashes]

    def verify(self) -> None:
        """Raise `BundleError` if a file is absent or damaged."""
        for name in {GRAPHS["float32"], WEIGHTS, *self.hashes}:
            self.read(name)

    def external_data(self, graph: bytes) -> dict[str, bytes]:
        """The files that a graph takes its weights from, by name. Most graphs hold their own."""
        return {WEIGHTS: self.read(WEIGHTS)} if WEIGHTS.encode() in graph else {}

    def read(self, name: str) -> bytes:
        """A file's content, checked against the manifest."""
        path = self.folder / name
        if name not in self.hashes or not path.is_file():
            raise BundleError(f"the bundle {self.folder} lacks {name}")
        data = path.read_bytes()
        if hashlib.sha256(data).hexdigest() != self.hashes[name]:
            raise BundleError(f"{path} is damaged: its hash is not the one in {MANIFEST}")
        return data


def own_files(folder: Path) -> set[str]:
    """The names of the files of the bundle in this folder, whole or not. Empty if it holds no bundle."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        return {MANIFEST, *stored["files"]} if "format_version" in stored and "detector" in stored else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def require_no_foreign_files(folder: Path) -> None:
    """Other tools use a bundle's file names too, and their files are never replaced."""
    for name in sorted({MANIFEST, WEIGHTS, *GRAPHS.values()} - own_files(folder)):
        if (folder / name).exists():
            raise InvalidOption(f"--out would overwrite {folder / name}, which is no part of a bundle; move it first")
