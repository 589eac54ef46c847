"""The published losses of CSP, ACSP and CCFNet."""

import torch
from torch import Tensor
from torch.nn import functional as F

from passerby_models.layers import boxes, grid
from passerby_models.layers.centre_decode import STRIDE
from passerby_models.layers.network import Truth
from passerby_models.specs import CentrePreset

CENTRE_WEIGHT = 0.01
OFFSET_WEIGHT = 0.1
_SCALE_RADIUS = 2
_SCALE_CHANNELS = {"width": [0], "height": [1], "both": [0, 1]}


def paper_loss(maps: Tensor, truth: Truth, preset: CentrePreset) -> dict[str, Tensor]:
    flat = maps.flatten(2)
    xyxy = truth.xyxy / STRIDE
    centres, sizes = boxes.centres_and_sizes(xyxy)
    home = centres.floor().clamp(min=0).minimum(centres.new_tensor(maps.shape[:1:-1]) - 1)
    crop, person = truth.person.nonzero(as_tuple=True)
    cell = (home[..., 1] * maps.shape[3] + home[..., 0]).long()[crop, person]
    count = max(len(cell), 1)

    positive = torch.zeros_like(flat[:, 0], dtype=torch.bool)
    positive[crop, cell] = True
    valid = ~grid.covered(xyxy, truth.ignore, maps) | grid.covered(xyxy, truth.person, maps)
    gate = flat[:, 1].sigmoid()
    log_score = F.logsigmoid(flat[:, :2]).sum(1)
    score = log_score.exp()
    found = -gate.detach() * (1 - score).square() * log_score
    false = -((1 - _mask(xyxy, truth.person, maps)) ** 4) * score.square() * torch.log1p(1e-7 - score)
    centre = torch.where(positive, found, false * valid).sum() / count

    wanted_offsets = (centres - home - 0.5)[crop, person]
    offset = F.smooth_l1_loss(flat[crop, 4:, cell], wanted_offsets, reduction="sum") / count
    scale = _scale_loss(maps, home, sizes, truth.person, preset)
    return {
        "loss": CENTRE_WEIGHT * centre + preset.scale_weight * scale + OFFSET_WEIGHT * offset,
        "centre": centre,
        "scale": scale,
        "offset": offset,
        "gsmap": gate[crop, cell].sum() / count,
    }


def _mask(xyxy: Tensor, person: Tensor, maps: Tensor) -> Tensor:
    """The Gaussian that softens negatives: over the k whole cells of a box, sigma is 0.15 k + 0.35."""
    profiles = []
    for i, axis in enumerate(grid.axes(maps)):
        start, end = xyxy[..., i, None].ceil(), xyxy[..., i + 2, None].floor()
        cells = (end - start).clamp(min=0)
        bell = (-((axis - start - cells // 2) / (0.15 * cells + 0.35)).square() / 2).exp()
        profiles.append(bell * ((axis >= start) & (axis < end) & person[..., None]))
    return grid.outer(*profiles).amax(1)


def _scale_loss(maps: Tensor, home: Tensor, sizes: Tensor, person: Tensor, preset: CentrePreset) -> Tensor:
    """The relative error of the log size, on the 5x5 cells round each centre. The nearest centre owns a cell."""
    profiles = []
    for i, axis in enumerate(grid.axes(maps)):
        distance = (axis - home[..., i, None]).abs()
        profiles.append((distance <= _SCALE_RADIUS) * person[..., None] / (1 + distance))
    nearness, owner = grid.outer(*profiles).max(1)
    crop, cell = nearness.nonzero(as_tuple=True)
    channels = _SCALE_CHANNELS[preset.scale]
    wanted = sizes[crop, owner[crop, cell]].log()[:, channels]
    # A size of one cell has a log of 0, so the divisor is held at 1 or more.
    error = (maps.flatten(2)[crop, 2:4, cell][:, channels] - wanted) / wanted.clamp(min=1)
    measure = F.l1_loss if preset.scale_loss == "l1" else F.smooth_l1_loss
    return measure(error, torch.zeros_like(error), reduction="sum") / max(error.numel(), 1)
