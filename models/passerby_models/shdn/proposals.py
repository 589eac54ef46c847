"""The proposal networks. Both give centre maps, so the detectors' one decoder selects their boxes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from passerby_models.layers import boxes
from passerby_models.layers.blocks import conv_block
from passerby_models.layers.centre_decode import STRIDE, cell_boxes
from passerby_models.layers.centre_network import OPEN_GATE, CentreHead
from passerby_models.layers.dense_loss import dense_loss
from passerby_models.layers.network import Truth
from passerby_models.shdn.preset import ShdnPreset
from passerby_models.shdn.sampling import match, sample
from passerby_models.specs import CentrePreset

_SIDE = 4
"""A stride-16 cell's 16 anchors are laid out as its 4x4 stride-4 cells."""
_ANCHORS_PER_CROP = 256


class AnchorProposer(nn.Module):
    """A region proposal network on C4, with anchors of ratio 0.41 from 20 px high in steps of 1.25."""

    gain: Tensor
    anchors: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(channels, 512, 3, padding=1)
        self.weight = nn.Parameter(0.001 * torch.randn(6, _SIDE**2, 512))
        self.bias = nn.Parameter(torch.zeros(6, _SIDE**2))
        slot = torch.arange(_SIDE**2)
        height = 20 * 1.25**slot / STRIDE
        width, one, middle = 0.41 * height, torch.ones(_SIDE**2), (_SIDE - 1) / 2
        # The usual anchor coding is affine in the outputs, so it folds into the last convolution.
        anchors = [
            0 * one,
            OPEN_GATE * one,
            width.log(),
            height.log(),
            middle - slot % _SIDE,
            middle - slot // _SIDE,
        ]
        self.register_buffer("anchors", torch.stack(anchors), persistent=False)
        self.register_buffer("gain", torch.stack([one, 0 * one, one, one, width, height]), persistent=False)

    def forward(self, c4: Tensor) -> Tensor:
        features = self.hidden(c4).relu()
        with torch.autocast(c4.device.type, enabled=False):
            weight = (self.gain[..., None] * self.weight).view(6 * _SIDE**2, -1, 1, 1)
            maps = F.conv2d(features.float(), weight, (self.gain * self.bias + self.anchors).flatten())
        return F.pixel_shuffle(maps, _SIDE)

    def loss(self, maps: Tensor, truth: Truth) -> Tensor:
        height, width = maps.shape[2:]
        tiles = (1, height // _SIDE, width // _SIDE)
        geometry = self.anchors[2:].view(4, _SIDE, _SIDE).repeat(tiles).flatten(1).T
        cells = torch.arange(height * width, device=maps.device)
        anchors = cell_boxes(geometry, cells, width, relative=False)
        overlaps, owner, ignored = match(anchors.expand(len(maps), -1, -1), truth)
        best = overlaps.amax(2)
        nearest = ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(2)
        positive = sample((best >= 0.5) | nearest, _ANCHORS_PER_CROP // 2)
        negative = sample((best < 0.3) & ~nearest & ~ignored, _ANCHORS_PER_CROP - positive.sum(1, keepdim=True))
        flat, chosen = maps.flatten(2), positive | negative
        found = F.binary_cross_entropy_with_logits(flat[:, 0][chosen], positive[chosen].float(), reduction="sum")

        crop, cell = positive.nonzero(as_tuple=True)
        predicted = cell_boxes(flat[crop, 2:, cell], cell, width, relative=False)
        wanted = truth.xyxy[crop, owner[crop, cell]]
        error = boxes.encode(predicted, anchors[cell]) - boxes.encode(wanted, anchors[cell])
        placed = F.smooth_l1_loss(error, torch.zeros_like(error), beta=1 / 9, reduction="sum")
        return (found + placed) / chosen.sum().clamp(min=1)


class CentreProposer(nn.Module):
    """Dense centre maps from H3, trained like the other `lite` detectors."""

    def __init__(self, preset: ShdnPreset) -> None:
        super().__init__()
        self.preset = CentrePreset(
            backbone=preset.backbone,
            recipe=preset.recipe,
            width=preset.width,
            levels=(3,),
            packed=True,
            scale="both",
        )
        self.layers = nn.Sequential(
            nn.Upsample(scale_factor=2.0 ** (min(preset.levels) - 3)) if 3 not in preset.levels else nn.Identity(),
            conv_block(preset.width, preset.width, 3),
            conv_block(preset.width, preset.width, 3),
            CentreHead(self.preset),
        )

    def forward(self, finest: Tensor) -> Tensor:
        return self.layers(finest)

    def loss(self, maps: Tensor, truth: Truth) -> Tensor:
        return dense_loss(maps, truth, self.preset)["loss"]
