"""The `lite` presets' loss: every cell near a centre learns, which gets more from few steps."""

import torch
from torch import Tensor
from torch.nn import functional as F

from passerby_models.layers import boxes, grid
from passerby_models.layers.centre_decode import STRIDE, cell_boxes
from passerby_models.layers.network import Truth
from passerby_models.specs import CentrePreset

_SIGMA_XY = (0.14, 0.09)
"""The spread of a person's Gaussian, as shares of the box's width and height."""
_LEAST_SIGMA = 2.5
_POSITIVE_FROM = 0.25


def dense_loss(maps: Tensor, truth: Truth, preset: CentrePreset) -> dict[str, Tensor]:
    """Quality focal loss towards sqrt(Gaussian) x IoU, plus GIoU loss on the positive cells."""
    centres, sizes = boxes.centres_and_sizes(truth.xyxy)
    closeness, owner = _gaussians(centres, sizes, truth.person, maps).max(1)
    positive = closeness > _POSITIVE_FROM
    crop, cell = positive.nonzero(as_tuple=True)
    person, closeness = owner[crop, cell], closeness[crop, cell]
    cells_each = torch.zeros_like(sizes[..., 0]).index_put_((crop, person), closeness, accumulate=True)
    weight = (3 / cells_each[crop, person]).clamp(max=1) ** 0.6  # Large people must not drown small ones.

    if preset.scale == "height":
        sizes = sizes[..., 1:] * sizes.new_tensor([preset.aspect, 1])
    elif preset.scale == "width":
        sizes = sizes[..., :1] * sizes.new_tensor([1, 1 / preset.aspect])
    wanted = boxes.corners(centres, sizes)[crop, person]
    flat = maps.flatten(2)
    predicted = cell_boxes(flat[crop, 2:, cell], cell, maps.shape[3], relative=True)
    overlap = boxes.iou(predicted, wanted)
    hull = boxes.area(torch.cat([predicted[:, :2].minimum(wanted[:, :2]), predicted[:, 2:].maximum(wanted[:, 2:])], 1))
    union = (boxes.area(predicted) + boxes.area(wanted)) / (1 + overlap)
    total = (weight * closeness).sum().clamp(min=1)
    box = ((2 - overlap - union / hull) * weight * closeness).sum() / total

    target = torch.zeros_like(flat[:, 0]).index_put_((crop, cell), closeness.sqrt() * overlap.detach())
    counts = (~grid.covered(truth.xyxy / STRIDE, truth.ignore, maps)).float().index_put_((crop, cell), weight)
    log_score = F.logsigmoid(flat[:, :2]).sum(1)
    score = log_score.exp()
    entropy = -target * log_score - (1 - target) * torch.log1p(1e-6 - score)
    centre = (counts * (score - target).square() * entropy).sum() / total
    return {"loss": 2 * centre + 1.5 * box, "centre": centre, "box": box}


def _gaussians(centres: Tensor, sizes: Tensor, person: Tensor, maps: Tensor) -> Tensor:
    """(B, M, h * w), each scaled to reach 1 at its nearest cell, so that no score depends on grid phase."""
    profiles = []
    for i, axis in enumerate(grid.axes(maps)):
        sigma = (sizes[..., i, None] * _SIGMA_XY[i]).clamp(min=_LEAST_SIGMA)
        distance = ((STRIDE * (axis + 0.5) - centres[..., i, None]) / sigma).square()
        # The clamp keeps products out of the denormal range, where CPUs are slow.
        profiles.append((-(distance - distance.amin(-1, keepdim=True)).clamp(max=40) / 2).exp())
    return grid.outer(profiles[0] * person[..., None], profiles[1])
