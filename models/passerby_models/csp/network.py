"""CSP and ACSP, and their presets."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from passerby.errors import InvalidOption
from passerby_models.csp.norms import L2Norm, SwitchableNorm, make_switchable
from passerby_models.layers.backbone import Backbone
from passerby_models.layers.blocks import conv_block, subpixel_block
from passerby_models.layers.centre_network import CentreNetwork
from passerby_models.specs import (
    CITYPERSONS_RECIPE,
    LITE_BACKBONE,
    LITE_RECIPE,
    RESNET50,
    BackboneSpec,
    CentrePreset,
)


@dataclass(frozen=True, kw_only=True)
class CspPreset(CentrePreset):
    norm: Literal["batch", "switchable"] = "batch"
    """The normalisation after the concatenation."""
    backbone_norm: Literal["batch", "switchable"] = "batch"


CSP_PRESETS = {"paper": CspPreset(backbone=RESNET50, recipe=CITYPERSONS_RECIPE, width=256, levels=(3, 4, 5))}
ACSP_PRESETS = {
    "paper": CspPreset(
        backbone=BackboneSpec("resnetv2_101.a1h_in1k", taps=("stages.0", "stages.1", "stages.2", "stages.3")),
        recipe=replace(CITYPERSONS_RECIPE, crop_wh=(2048, 1024), steps=111_600),
        width=256,
        levels=(3, 4, 5),
        norm="switchable",
        backbone_norm="switchable",
        aspect=0.36,
        scale_loss="l1",
        scale_weight=0.05,
    ),
    "lite": CspPreset(
        backbone=LITE_BACKBONE,
        recipe=LITE_RECIPE,
        width=48,
        levels=(3, 4, 5),
        norm="switchable",
        aspect=0.40,
        packed=True,
        dense=True,
    ),
}


class ConcatNeck(nn.Module):
    """Each level is deconvolved to the output's stride and L2-normalised; a 3x3 convolution fuses them."""

    def __init__(self, channels: list[int], preset: CspPreset) -> None:
        super().__init__()
        if not preset.levels or not set(preset.levels) <= {2, 3, 4, 5}:
            raise InvalidOption("CSP's levels are from 2 to 5")
        self.levels = preset.levels
        width = 2 * preset.width // 3 if preset.packed else preset.width
        self.branches = nn.ModuleList()
        for level in preset.levels:
            stride = min(2**level, 16) if preset.backbone.dilated else 2**level
            resample = (_to_packed if preset.packed else _to_stride_4)(channels[level - 2], width, stride)
            self.branches.append(nn.Sequential(resample, L2Norm(width)))
        norm = SwitchableNorm if preset.norm == "switchable" else nn.BatchNorm2d
        self.fuse = conv_block(width * len(preset.levels), preset.width, 3, norm=norm)

    def forward(self, levels: list[Tensor]) -> Tensor:
        pairs = zip(self.branches, self.levels, strict=True)
        return self.fuse(torch.cat([branch(levels[level - 2]) for branch, level in pairs], 1))


def _to_stride_4(channels: int, width: int, stride: int) -> nn.Module:
    factor = stride // 4
    kernel = max(4, factor) if factor > 1 else 1
    layer = nn.ConvTranspose2d(channels, width, kernel, factor, (kernel - factor) // 2)
    nn.init.xavier_normal_(layer.weight)
    return layer


def _to_packed(channels: int, width: int, stride: int) -> nn.Module:
    if stride > 8:
        return subpixel_block(channels, width, stride // 8)
    return conv_block(channels, width, 3) if stride == 8 else conv_block(channels, width, 2, stride=2)


def build(preset: CspPreset, backbone: Backbone) -> CentreNetwork:
    if preset.backbone_norm == "switchable":
        make_switchable(backbone)
        backbone.train()  # The new layers of frozen stages must keep their statistics too.
    return CentreNetwork(preset, backbone, ConcatNeck(backbone.channels, preset))
