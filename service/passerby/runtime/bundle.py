"""A trained model as a folder: `model.json`, the ONNX graphs and the weights."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from passerby.errors import BundleError
from passerby.files import write_atomically
from passerby.vision.calibration import Calibration

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "model.json"
GRAPHS = {"float32": "model.onnx", "int8": "model.int8.onnx"}
WEIGHTS = "weights.safetensors"

SHIPPED = ("ccfnet", "acsp", "shdn")
"""The models in the package, the default first."""
_SHIPPED_FOLDER = Path(__file__).parents[1] / "weights"


@dataclass(frozen=True)
class Bundle:
    name: str
    """What requests call this model: its folder's name."""
    folder: Path
    design: Mapping[str, Any]
    """`detector`, `preset` and the preset's `fields`."""
    calibration: Calibration
    training: list[dict[str, Any]]
    hashes: Mapping[str, str]

    @classmethod
    def open(cls, model: str | Path) -> "Bundle":
        """`model` is a shipped name or a folder."""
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
            bundle = cls(folder.name, folder, design, calibration, stored["training"], dict(stored["files"]))
        except (KeyError, TypeError, ValueError) as error:
            raise BundleError(f"{folder / MANIFEST} is damaged: {error!r}") from None
        for name in {GRAPHS["float32"], WEIGHTS, *bundle.hashes}:
            bundle.read(name)
        return bundle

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
        for name, data in files.items():
            write_atomically(folder / name, data)
        manifest = {
            "format_version": FORMAT_VERSION,
            **design,
            "calibration": asdict(calibration),
            "training": training,
            "files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
        }
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
        return cls.open(folder)

    @property
    def precisions(self) -> list[str]:
        return [precision for precision, name in GRAPHS.items() if name in self.hashes]

    def read(self, name: str) -> bytes:
        """A file's content, checked against the manifest."""
        path = self.folder / name
        if name not in self.hashes or not path.is_file():
            raise BundleError(f"the bundle {self.folder} lacks {name}")
        data = path.read_bytes()
        if hashlib.sha256(data).hexdigest() != self.hashes[name]:
            raise BundleError(f"{path} is damaged: its hash is not the one in {MANIFEST}")
        return data
