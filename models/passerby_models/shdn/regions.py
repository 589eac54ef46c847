"""The RoI stage: the references for the `PoolRegions` and `FuseBranches` nodes, and the head between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.ops import roi_align

from passerby_models.layers import boxes

GATES = {3: (5.8, 1.25), 4: (6.8, 2.0), 5: (7.8, 1.25)}
"""Each level's Gaussian over log2 of the height: centre and spread."""
DELTA_UNITS = (0.1, 0.1, 0.2, 0.2)


@dataclass(frozen=True)
class PoolRegions:
    levels: tuple[int, ...]
    pool_wh: tuple[int, ...]
    samples: int

    def __call__(self, xyxy: Tensor, *maps: Tensor) -> Tensor:
        """RoIAlign of (B, R, 4) boxes from every level: (B, R, levels, channels x bins)."""
        return self.ragged(list(xyxy), maps).unflatten(0, xyxy.shape[:2])

    def ragged(self, xyxy: list[Tensor], maps: Sequence[Tensor]) -> Tensor:
        """The same for one (N, 4) tensor of boxes per picture: (all N, levels, channels x bins)."""
        pooled = [
            roi_align(features, xyxy, self.pool_wh[::-1], 0.5**level, self.samples, aligned=True).flatten(1)
            for level, features in zip(self.levels, maps, strict=True)
        ]
        return torch.stack(pooled, 1)


class RegionHead(nn.Module):
    """Shared by the levels. From pooled features to a person logit and four box deltas."""

    units: Tensor

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        last = nn.Linear(hidden, 5)
        nn.init.normal_(last.weight, std=0.01)
        self.layers = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), last)
        self.register_buffer("units", torch.tensor([1.0, *DELTA_UNITS]), persistent=False)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.layers(pooled) * self.units


@dataclass(frozen=True)
class FuseBranches:
    levels: tuple[int, ...]
    softmax: bool
    blend: bool
    """Take the geometric mean of the fused score and the proposal's."""
    iou: float

    def gate(self, xyxy: Tensor) -> Tensor:
        """(..., levels) weights that sum to 1, from each box's height."""
        centres, spreads = xyxy.new_tensor([GATES[level] for level in self.levels]).T
        log_height = (xyxy[..., 3:] - xyxy[..., 1:2]).clamp(min=1).log2()
        exponent = -((log_height - centres) / spreads).square() / 2
        return (exponent.exp() if self.softmax else exponent).softmax(-1)

    def __call__(
        self, proposals: Tensor, proposal_scores: Tensor, branches: Tensor, limits: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From the head's (B, R, levels, 5): boxes, scores, count, and (B, R, 3) scores of H3, H4 and H5.

        A level that the model lacks scores -1.
        """
        weights, own = self.gate(proposals), branches[..., 0].sigmoid()
        xyxy = boxes.apply((weights[..., None] * branches[..., 1:]).sum(2), proposals)
        scores = (weights * own).sum(2)
        scores = (scores * proposal_scores).sqrt() if self.blend else scores * (proposal_scores > 0)
        scores = boxes.within_limits(scores, xyxy[..., 3] - xyxy[..., 1], limits)
        xyxy, scores, source, _ = boxes.select(xyxy, scores, self.iou, scores.shape[1])
        listed = own.new_full((*own.shape[:2], len(GATES)), -1.0)
        listed[..., [level - 3 for level in self.levels]] = own
        return xyxy, scores, boxes.filled(scores), boxes.take(listed, source) * (scores > 0)[..., None]
