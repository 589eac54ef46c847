"""Choosing the anchors and regions that a step learns from."""

import torch
from torch import Tensor

from passerby_models.layers import boxes
from passerby_models.layers.network import Truth


def match(xyxy: Tensor, truth: Truth) -> tuple[Tensor, Tensor, Tensor]:
    """For (B, N, 4) boxes: IoU with each person (B, N, M), the best one, and whether it is in an ignore region."""
    pairs = (xyxy[:, :, None], truth.xyxy[:, None])
    overlaps = boxes.iou(*pairs) * truth.person[:, None]
    inside = (boxes.intersection(*pairs) * truth.ignore[:, None]).amax(2)
    return overlaps, overlaps.argmax(2), inside > 0.5 * boxes.area(xyxy)


def sample(eligible: Tensor, count: Tensor | int, priority: Tensor | None = None) -> Tensor:
    """Up to `count` of each row's eligible entries: those of highest priority, or random ones."""
    if priority is None:
        priority = torch.rand(eligible.shape, device=eligible.device)
    rank = torch.where(eligible, priority, -1).argsort(1, descending=True).argsort(1)
    return eligible & (rank < count)


def sample_negatives(eligible: Tensor, scores: Tensor, count: int, hard_share: float) -> Tensor:
    """The best-scoring negatives (bootstrapping), filled up with random ones."""
    hard = sample(eligible, round(count * hard_share), scores)
    return hard | sample(eligible & ~hard, count - hard.sum(1, keepdim=True))
