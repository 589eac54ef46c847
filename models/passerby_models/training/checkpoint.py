"""A training run's whole state in one safetensors file. Nothing is pickled."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from passerby.errors import DataError
from passerby.files import write_atomically
from passerby.vision.calibration import Calibration
from passerby.vision.geometry import Geometry
from passerby_models.layers.network import Network
from passerby_models.presets import Design

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.safetensors"


@dataclass
class Checkpoint:
    design: Design
    run: dict[str, Any]
    """The options that the run was started with."""
    history: list[dict[str, Any]]
    """The data and steps of each earlier run that these weights went through, then this run's."""
    step: int = 0
    seconds: float = 0.0
    tensors: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """The `model`, its moving average `ema`, the `optimizer`, any mined `data`, and any fine-tuned `source`."""

    @property
    def source_calibration(self) -> Calibration | None:
        """That of the bundle which this run fine-tunes, directly or through other runs."""
        stored = self.history[-1].get("source_calibration") if self.history else None
        return Calibration(**stored) if stored else None

    @property
    def geometry(self) -> Geometry:
        """How the model is to be served. A fine-tuned one keeps its source's, but for what `--set` can change."""
        own, stored = self.design.geometry, self.history[-1].get("source_geometry") if self.history else None
        return Geometry(**stored | {"brighten": own.brighten, "merge_iou": own.merge_iou}) if stored else own

    def save(self, path: Path) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            **self.design.to_dict(),
            **{name: getattr(self, name) for name in ("run", "history", "step", "seconds")},
        }
        flat = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, tensors in self.tensors.items()
            for name, tensor in tensors.items()
        }
        write_atomically(path, save(flat, {"passerby": json.dumps(header)}))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """`path` is the file or its run's folder."""
        path = path / FILE_NAME if path.is_dir() else path
        if not path.exists():
            raise DataError(f"there is no checkpoint at {path}")
        tensors: dict[str, dict[str, Tensor]] = {"optimizer": {}}
        try:
            with safe_open(path, "pt") as file:
                header = json.loads(file.metadata()["passerby"])
                if header["format_version"] > FORMAT_VERSION:
                    raise DataError(
                        f"{path} has format version {header['format_version']} and this release reads up to "
                        f"{FORMAT_VERSION}; upgrade Passerby"
                    )
                for key in file.keys():  # noqa: SIM118
                    group, name = key.split("/", 1)
                    tensors.setdefault(group, {})[name] = file.get_tensor(key)
            state = (header[name] for name in ("run", "history", "step", "seconds"))
            return cls(Design.from_dict(header), *state, tensors=tensors)  # type: ignore[misc]
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"{path} is damaged or is not a Passerby checkpoint: {error}") from None

    def network(self) -> Network:
        """The averaged weights, ready to detect.

        Fine-tuned weights go halfway back to their source's, or a few frames would be learnt by heart.
        """
        network, weights = self.design.build(), dict(self.tensors["ema"])
        for name, start in self.tensors.get("source", {}).items():
            if start.is_floating_point():
                weights[name] = (weights[name].cpu() + start) / 2
        network.load_state_dict(weights)
        return network.eval()
