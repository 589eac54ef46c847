"""The table of detectors, and presets as stored in checkpoints and bundles."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, asdict, dataclass, fields, is_dataclass, replace
from typing import Any, Literal, get_args, get_origin, get_type_hints

from passerby.errors import InvalidOption
from passerby.vision.geometry import Geometry, merge_iou_for
from passerby_models.ccfnet import network as ccfnet
from passerby_models.csp import network as csp
from passerby_models.layers.backbone import Backbone
from passerby_models.layers.network import Network
from passerby_models.shdn.network import Shdn
from passerby_models.shdn.preset import PRESETS as SHDN_PRESETS
from passerby_models.specs import Preset

DETECTORS: dict[str, tuple[Callable[[Any, Backbone], Network], Mapping[str, Preset]]] = {
    "ccfnet": (ccfnet.build, ccfnet.PRESETS),
    "csp": (csp.build, csp.CSP_PRESETS),
    "acsp": (csp.build, csp.ACSP_PRESETS),
    "shdn": (Shdn, SHDN_PRESETS),
}


@dataclass(frozen=True)
class Design:
    """A detector with every field of its preset spelled out, so that later defaults cannot change it."""

    detector: str
    preset_name: str
    preset: Preset

    @classmethod
    def named(cls, detector: str, preset_name: str | None = None) -> "Design":
        """The default preset is `lite` where the detector has one."""
        if detector not in DETECTORS:
            raise InvalidOption(f"no detector is named {detector!r}; choose from {', '.join(DETECTORS)}")
        presets = DETECTORS[detector][1]
        preset_name = preset_name or ("lite" if "lite" in presets else "paper")
        if preset_name not in presets:
            raise InvalidOption(f"{detector} has no preset {preset_name!r}; choose from {', '.join(presets)}")
        return cls(detector, preset_name, presets[preset_name])

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Design":
        design = cls.named(stored["detector"], stored["preset"])
        return replace(design, preset=_updated(_plain(design.preset), stored["fields"]))

    @property
    def geometry(self) -> Geometry:
        """The papers train on people of every height, and test on whole pictures."""
        return Geometry(
            merge_iou=merge_iou_for(self.preset.nms_iou),
            whole_picture=self.preset_name == "paper",
            brighten=self.preset.recipe.brighten,
        )

    def to_dict(self) -> dict[str, Any]:
        return {"detector": self.detector, "preset": self.preset_name, "fields": asdict(self.preset)}

    def changed(self, assignments: Iterable[str]) -> "Design":
        """Apply changes such as `gsmap=false`, `recipe.batch=8` or `levels=[3,4]`."""
        preset = self.preset
        for assignment in assignments:
            path, _, text = assignment.partition("=")
            try:
                value = json.loads(text)
            except ValueError:
                value = text
            for name in reversed(path.split(".")):
                value = {name: value}
            preset = _updated(preset, value)
        return replace(self, preset=preset)

    def build(self, backbone: Backbone | None = None) -> Network:
        """With random weights, but for a `backbone` that is given."""
        return DETECTORS[self.detector][0](self.preset, backbone or Backbone(self.preset.backbone))


def _plain(spec: Any) -> Any:
    """Every field at its class's default, which is what a design stored before that field existed means."""
    values = {field.name: field.default for field in fields(spec) if field.default is not MISSING}
    return replace(spec, **values, **{name: _plain(part) for name, part in vars(spec).items() if is_dataclass(part)})


def _updated(spec: Any, changes: Mapping[str, Any]) -> Any:
    types = get_type_hints(type(spec))
    values = {}
    for name, value in changes.items():
        if name not in types:
            raise InvalidOption(f"the preset has no field {name!r}; choose from {', '.join(types)}")
        if is_dataclass(types[name]) and isinstance(value, Mapping):
            values[name] = _updated(getattr(spec, name), value)
        elif _fits(value, types[name]):
            values[name] = tuple(value) if isinstance(value, list) else value
        else:
            raise InvalidOption(f"{value!r} does not fit the preset field {name}: {types[name]}")
    return replace(spec, **values)


def _fits(value: Any, kind: Any) -> bool:
    members = get_args(kind)
    if get_origin(kind) is Literal:
        return value in members
    if get_origin(kind) is tuple:
        if not isinstance(value, list | tuple) or (members[-1] is not ... and len(value) != len(members)):
            return False
        return all(_fits(item, members[0]) for item in value)
    return type(value) is kind or (kind is float and type(value) is int)
