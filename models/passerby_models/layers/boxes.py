"""Box arithmetic and fixed-size selection. Boxes are (..., 4) left, top, right, bottom."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms

MAX_LOG_SIZE = 10.0
"""Predicted log sizes are clamped here, so that no box is infinite."""


def corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def centres_and_sizes(xyxy: Tensor) -> tuple[Tensor, Tensor]:
    return (xyxy[..., :2] + xyxy[..., 2:]) / 2, xyxy[..., 2:] - xyxy[..., :2]


def area(xyxy: Tensor) -> Tensor:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    sides = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared + 1e-9)


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Rows `indices` (B, K) of `values` (B, N, ...)."""
    return values[torch.arange(len(values), device=values.device)[:, None], indices]


def within_limits(scores: Tensor, heights: Tensor, limits: Tensor) -> Tensor:
    """(B, N) scores, zeroed where they are under the view's floor or outside its heights."""
    floor, low, high = limits[:, :, None].unbind(1)
    return scores * ((scores >= floor) & (heights >= low) & (heights <= high))


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best `count` of (B, N) scores, their indices, and the best score left out. Ties go to the first."""
    values, indices = F.pad(scores, (0, count + 1)).sort(dim=1, descending=True, stable=True)
    return values[:, :count], indices[:, :count].clamp(max=scores.shape[1] - 1), values[:, count]


def suppress(xyxy: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """(B, N) scores, zeroed where greedy NMS drops the box. A zero score marks an empty slot."""
    kept = torch.zeros_like(scores)
    for row, (boxes, values) in enumerate(zip(xyxy, scores, strict=True)):
        live = values.nonzero()[:, 0]
        survivors = live[nms(boxes[live], values[live], threshold)]
        kept[row, survivors] = values[survivors]
    return kept


def select(xyxy: Tensor, scores: Tensor, threshold: float, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """NMS with `count` slots, survivors first and zeros after: boxes, scores, source indices, best cut."""
    values, indices, cut = best(suppress(xyxy, scores, threshold), count)
    return take(xyxy, indices) * (values > 0)[..., None], values, indices, cut


def filled(scores: Tensor) -> Tensor:
    """How many slots of each row hold a box."""
    return (scores > 0).sum(1, dtype=torch.int32)


def encode(xyxy: Tensor, reference: Tensor) -> Tensor:
    """Deltas from `reference`: the centre's shift in units of its size, then the log size ratios."""
    (centres, sizes), (origins, units) = centres_and_sizes(xyxy), centres_and_sizes(reference)
    return torch.cat([(centres - origins) / units, (sizes / units).log()], -1)


def apply(deltas: Tensor, reference: Tensor) -> Tensor:
    """The inverse of `encode`."""
    origins, units = centres_and_sizes(reference)
    return corners(origins + deltas[..., :2] * units, units * deltas[..., 2:].clamp(max=MAX_LOG_SIZE).exp())
