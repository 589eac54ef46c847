"""SHDN: proposals, pooled from every H level into one head, and fused by a gate on their height."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from passerby.errors import InvalidOption
from passerby.vision.plan import UNBOUNDED
from passerby_models.layers import boxes
from passerby_models.layers.backbone import Backbone
from passerby_models.layers.centre_decode import CentreDecode
from passerby_models.layers.network import Network, Truth
from passerby_models.shdn.cfam import CFAM
from passerby_models.shdn.preset import ShdnPreset
from passerby_models.shdn.proposals import AnchorProposer, CentreProposer
from passerby_models.shdn.regions import DELTA_UNITS, GATES, FuseBranches, PoolRegions, RegionHead
from passerby_models.shdn.sampling import match, sample, sample_negatives

PROPOSAL_GAIN = (0.0, 0.8, 1.25)
PROPOSAL_SHIFT = (0.01, 0.0, 0.0)
"""Proposals' limits are a view's times the gain plus the shift: a fixed floor, and room for refinement."""


class Shdn(Network):
    def __init__(self, preset: ShdnPreset, backbone: Backbone) -> None:
        super().__init__()
        if not preset.levels or list(preset.levels) != sorted(set(preset.levels) & set(GATES)):
            raise InvalidOption("SHDN's levels are some of 3, 4 and 5, in that order")
        if preset.backbone.dilated:
            raise InvalidOption("SHDN needs C5 at stride 32, so its backbone cannot be dilated")
        self.preset = preset
        self.backbone = backbone
        self.cfam = CFAM(backbone.channels, preset)
        self.anchored = preset.proposer == "anchors"
        self.proposer = AnchorProposer(backbone.channels[2]) if self.anchored else CentreProposer(preset)
        self.decoder = CentreDecode(
            preset.proposal_iou, relative=not self.anchored, peaks=not self.anchored, slots=preset.proposals
        )
        self.pool = PoolRegions(preset.levels, preset.pool_wh, preset.pool_samples)
        self.head = RegionHead(preset.width * preset.pool_wh[0] * preset.pool_wh[1], preset.hidden)
        self.fuse = FuseBranches(preset.levels, preset.gate == "softmax", preset.soft_labels, preset.nms_iou)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The proposal maps, then the H levels."""
        stages = self.backbone(pixels)
        levels = self.cfam(stages)
        return (self.proposer(stages[2] if self.anchored else levels[0]), *levels)

    def decode(self, maps: Sequence[Tensor], limits: Tensor) -> tuple[Tensor, ...]:
        widened = limits * limits.new_tensor(PROPOSAL_GAIN) + limits.new_tensor(PROPOSAL_SHIFT)
        proposals, objectness, _, cut = self.decoder(maps[0], widened)
        branches = self.head(self.pool(proposals, *maps[1:]))
        xyxy, scores, count, listed = self.fuse(proposals, objectness, branches, limits)
        return xyxy, scores, count, cut, listed

    def loss(self, maps: Sequence[Tensor], truth: Truth) -> dict[str, Tensor]:
        preset = self.preset
        with torch.no_grad():
            limits = maps[0].new_tensor([0, 4, UNBOUNDED]).expand(len(maps[0]), 3)
            proposals, objectness, _, _ = self.decoder(maps[0], limits)
            real = torch.cat([objectness > 0, truth.person], 1)
            sizes = boxes.centres_and_sizes(truth.xyxy)[1].repeat(1, 1, 2)
            shaken = truth.xyxy + 0.2 * sizes * (torch.rand_like(sizes) - 0.5)
            regions = torch.cat([proposals, shaken], 1)
            overlaps, owner, ignored = match(regions, truth)
            best = overlaps.amax(2)
            positive = sample(real & (best >= 0.5), preset.positives)
            negative = sample_negatives(
                real & (best < preset.negative_iou) & ~ignored,
                F.pad(objectness, (0, truth.xyxy.shape[1])),
                preset.zeta * preset.positives,
                preset.hard_share,
            )
            chosen = positive | negative
            wanted = boxes.take(truth.xyxy, owner)[chosen]
        pooled = self.pool.ragged([row[keep] for row, keep in zip(regions, chosen, strict=True)], maps[1:])
        score, box = self.region_losses(self.head(pooled), regions[chosen], wanted, positive[chosen])
        proposal = self.proposer.loss(maps[0], truth)
        return {"loss": proposal + score + box, "proposal": proposal, "score": score, "box": box}

    def region_losses(
        self, branches: Tensor, regions: Tensor, wanted: Tensor, positive: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each branch's losses weighted by the gate, with positives and negatives balanced as in equation 3."""
        weights, zeta = self.fuse.gate(regions), self.preset.zeta
        share = torch.where(positive, 1 / positive.sum().clamp(min=1), zeta / (~positive).sum().clamp(min=1))
        share = share[:, None] / (1 + zeta) * weights
        labels = positive[:, None].float().expand_as(weights)
        if self.preset.soft_labels:
            labels = labels * boxes.iou(boxes.apply(branches[..., 1:].detach(), regions[:, None]), wanted[:, None])
        score = F.binary_cross_entropy_with_logits(branches[..., 0], labels, share, reduction="sum")
        deltas = boxes.encode(wanted[positive], regions[positive])[:, None]
        error = (branches[positive][..., 1:] - deltas) / branches.new_tensor(DELTA_UNITS)
        box = (share[positive] * F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none").sum(2)).sum()
        return score, box
