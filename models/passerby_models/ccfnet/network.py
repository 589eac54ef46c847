"""CCFNet and its presets."""

from passerby_models.ccfnet.neck import CCF
from passerby_models.layers.backbone import Backbone
from passerby_models.layers.centre_network import CentreNetwork
from passerby_models.specs import CITYPERSONS_RECIPE, LITE_BACKBONE, LITE_RECIPE, RESNET50, CentrePreset

PRESETS = {
    "paper": CentrePreset(
        backbone=RESNET50, recipe=CITYPERSONS_RECIPE, width=256, levels=(2, 3, 4, 5), gsmap=True, scale="both"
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
}


def build(preset: CentrePreset, backbone: Backbone) -> CentreNetwork:
    return CentreNetwork(preset, backbone, CCF(backbone.channels, preset))
