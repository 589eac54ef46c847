"""A run's first checkpoint, and what is mined for it."""

import hashlib
import logging
import math
import os
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from passerby.errors import InvalidOption
from passerby.runtime.bundle import MANIFEST, SHIPPED, Bundle
from passerby.vision.boxes import heights_of
from passerby.vision.geometry import SMALLEST, TALLEST, Geometry
from passerby.vision.views import RunViews
from passerby_models import weights
from passerby_models.data.crops import Crops
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.mining import mine
from passerby_models.data.store import PictureStore
from passerby_models.data.teaching import Detect, find_unlabelled
from passerby_models.layers.backbone import Backbone
from passerby_models.layers.network import Network
from passerby_models.presets import Design
from passerby_models.training.checkpoint import Checkpoint
from passerby_models.training.holdout import read_data
from passerby_models.training.pruning import prune
from passerby_models.training.run import Run

log = logging.getLogger(__name__)

FINE_TUNING_RATE = 0.15
"""Fine-tuning runs at this share of the preset's rates, so that the model keeps what it knows."""
_PRUNING_CROPS = 64
_LEAST_FALSE_CONFIDENCE = 0.05


def from_scratch(design: Design, run: Run) -> Checkpoint:
    """The backbone starts from timm's weights."""
    torch.manual_seed(run.seed)
    spec = design.preset.backbone
    backbone = Backbone(spec)
    if spec.pretrained:
        whole = Backbone(replace(spec, hidden=()), pretrained=True)
        _copy(_pruned(whole, design, run), backbone, spec.name)
    return _first(design, design.build(backbone), run, [])


def from_donor(source: str, design: Design, run: Run) -> Checkpoint:
    """Start from a bundle or checkpoint: from all of it if its neck and head are the same, or else its backbone."""
    torch.manual_seed(run.seed)
    network = design.build()
    own, donor, history = _trained(source)
    _pruned(donor.backbone, design, run)
    if own.detector == design.detector and _shapes(donor) == _shapes(network):
        _copy(donor, network, source)
    else:
        _copy(donor.backbone, network.backbone, source)
        log.info("Only the backbone comes from %s, whose other layers do not fit", source)
    return _first(design, network, run, history)


def from_trained(source: str, changes: list[str], run: Run) -> Checkpoint:
    """Fine-tune a bundle or a checkpoint."""
    design, donor, history = _trained(source)
    recipe = Design.named(design.detector, design.preset_name).preset.recipe
    gentler = replace(
        design.preset.recipe,
        rate=recipe.rate * FINE_TUNING_RATE,
        backbone_rate=recipe.backbone_rate * FINE_TUNING_RATE,
        batch=min(design.preset.recipe.batch, recipe.batch),  # A GPU's batch would leave a CPU too few steps.
        crop_wh=min(design.preset.recipe.crop_wh, recipe.crop_wh, key=math.prod),
        warmup_steps=50,
        decay=True,
        brighten=Bundle.describe(source).geometry.brighten if is_bundle(source) else design.geometry.brighten,
    )
    design = replace(design, preset=replace(design.preset, recipe=gentler)).changed(changes)
    network = design.build()
    _copy(donor, network, source)
    state = _first(design, network, run, history)
    state.tensors["source"] = network.state_dict()
    state.history[-1] |= _inherited(source, history)
    return state


def note_labels(state: Checkpoint, pictures: list[LabelledPicture]) -> None:
    """What was mined refers to pictures by their place and to their boxes, so it goes when either changes."""
    stage, digest = state.history[-1], hashlib.sha256()
    for picture in pictures:
        digest.update(os.fsencode(picture.path.name) + picture.xyxy.tobytes())
    now = {"pictures": len(pictures), "labels_sha256": digest.hexdigest()}
    if any(stage.get(name, value) != value for name, value in now.items()):
        log.warning("The labels have changed, and now hold %d pictures", len(pictures))
        if state.tensors.pop("data", None):
            log.warning("What --hard-negatives or --teacher found earlier is dropped")
    stage |= now


def add_hard_negatives(
    state: Checkpoint, run_views: RunViews, geometry: Geometry, pictures: list[LabelledPicture], complete: bool
) -> None:
    """`complete` vouches that the labels leave nobody out."""
    data = state.tensors.setdefault("data", {})
    unlabelled = data["unlabelled"].numpy() if "unlabelled" in data else np.empty((0, 6)) if complete else None
    data["hard_negatives"] = torch.from_numpy(mine(run_views, pictures, unlabelled, geometry))


def add_own_false_boxes(state: Checkpoint, detect: Detect, pictures: list[LabelledPicture]) -> None:
    """As hard negatives: what the model being fine-tuned finds beside the labels, at its working scale."""
    store, rows = PictureStore(pictures, 0), [np.empty((0, 7))]
    for index, picture in enumerate(pictures):
        found = detect(store.get(index, 1.0)[0], min_confidence=_LEAST_FALSE_CONFIDENCE)
        false = found[picture.lacks(found.xyxy)]
        scales = np.minimum(SMALLEST / found.min_height, TALLEST / heights_of(false.xyxy))
        rows.append(np.column_stack([np.full(len(false), index), false.xyxy, scales, false.confidence]))
    state.tensors.setdefault("data", {})["hard_negatives"] = torch.from_numpy(np.concatenate(rows))


def add_unlabelled(state: Checkpoint, detect: Detect, pictures: list[LabelledPicture]) -> None:
    state.tensors.setdefault("data", {})["unlabelled"] = torch.from_numpy(find_unlabelled(detect, pictures))


def load_teacher(source: str, student: Design) -> Network:
    """The network to distil from."""
    design, network, _ = _trained(source)
    if not getattr(design.preset, "dense", False):
        raise InvalidOption(f"--distil needs a `lite` or `large` ccfnet or acsp, and {source} is not one")
    if not getattr(student.preset, "dense", False) and getattr(student.preset, "proposer", None) != "centres":
        raise InvalidOption("--distil needs a `lite` or `large` preset, since the papers' losses have no teacher")
    return network.requires_grad_(False)


def is_bundle(source: str) -> bool:
    return source in SHIPPED or Path(source, MANIFEST).is_file()


def _trained(source: str) -> tuple[Design, Network, list[dict]]:
    if is_bundle(source):
        bundle = Bundle.open(source)
        return Design.from_dict(bundle.design), weights.from_bundle(bundle), bundle.training
    checkpoint = Checkpoint.load(Path(source))
    return checkpoint.design, checkpoint.network(), checkpoint.history


def _inherited(source: str, history: list[dict]) -> dict[str, dict]:
    """What a fine-tuned model keeps of the bundle that it comes from, directly or through other runs."""
    if is_bundle(source):
        bundle = Bundle.describe(source)
        return {"source_calibration": asdict(bundle.calibration), "source_geometry": asdict(bundle.geometry)}
    return {name: value for stage in history[-1:] for name, value in stage.items() if name.startswith("source_")}


def _pruned(backbone: Backbone, design: Design, run: Run) -> Backbone:
    """Narrowed in place to the design's widths."""
    widths = design.preset.backbone.hidden
    if any(width < layer.width for width, layer in zip(widths, backbone.hidden(), strict=False)):
        crops, rng = Crops(read_data(run)[0], design.preset.recipe, 0), np.random.default_rng(run.seed)
        prune(backbone, widths, [torch.from_numpy(crops.draw(rng)[0][None]) for _ in range(_PRUNING_CROPS)])
    return backbone


def _shapes(network: Network) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in network.state_dict().items()}


def _copy(donor: torch.nn.Module, target: torch.nn.Module, source: str) -> None:
    try:
        target.load_state_dict(donor.state_dict())
    except RuntimeError:
        raise InvalidOption(f"the weights of {source} do not fit this preset's layers") from None


def _first(design: Design, network: Network, run: Run, history: list[dict]) -> Checkpoint:
    stage = {"detector": design.detector, "labels": Path(run.labels).name, "seed": run.seed}
    state = network.state_dict()
    tensors = {"model": state, "ema": state, "optimizer": {}}
    return Checkpoint(design, asdict(run), [*history, stage], tensors=tensors)
