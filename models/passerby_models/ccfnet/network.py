"""CCFNet and its presets."""

from dataclasses import replace

from passerby_models.ccfnet.neck import CCF
from passerby_models.layers.backbone import Backbone
from passerby_models.layers.centre_network import CentreNetwork
from passerby_models.specs import CITYPERSONS_RECIPE, LITE_BACKBONE, LITE_RECIPE, RESNET50, BackboneSpec, CentrePreset

PRESETS = {
    "paper": CentrePreset(
        backbone=RESNET50,
        recipe=replace(CITYPERSONS_RECIPE, batch=4, steps=111_600),  # 150 epochs.
        width=256,
        levels=(2, 3, 4, 5),
        gsmap=True,
        scale="both",
    ),
    "lite": CentrePreset(
        backbone=LITE_BACKBONE,
        recipe=LITE_RECIPE,
        width=48,
        levels=(2, 3, 4, 5),
        gsmap=True,
        scale="both",
        packed=True,
        dense=True,
    ),
    "large": CentrePreset(
        backbone=BackboneSpec(
            "resnet50.a1_in1k",
            taps=("layer1", "layer2", "layer3", "layer4.0"),
            frozen=("conv1", "bn1", "layer1"),
            frozen_norms=True,
        ),
        recipe=replace(LITE_RECIPE, rate=1.5e-3, backbone_rate=7e-5, backbone_muon=False, brighten=False),
        width=192,
        levels=(2, 3, 4, 5),
        gsmap=True,
        scale="both",
        packed=True,
        dense=True,
    ),
}


def build(preset: CentrePreset, backbone: Backbone) -> CentreNetwork:
    return CentreNetwork(preset, backbone, CCF(backbone.channels, preset))
