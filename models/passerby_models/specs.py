"""The fields that every detector's presets share."""

from dataclasses import dataclass
from typing import Literal

from passerby.errors import InvalidOption


@dataclass(frozen=True)
class BackboneSpec:
    name: str
    """A timm model name. Its tag picks the pretrained weights."""
    pretrained: bool = True
    taps: tuple[str, ...] = ()
    """The modules whose outputs are C2 to C5; whatever follows is dropped. Empty takes timm's own."""
    dilated: bool = False
    """Keep C5 at stride 16 by dilating its stage."""
    frozen: tuple[str, ...] = ()
    """Modules that keep their starting weights and statistics."""
    frozen_norms: bool = False
    """Every BatchNorm keeps its starting weights and statistics, which preserves what a strong backbone knows."""
    hidden: tuple[int, ...] = ()
    """The channels in each hidden layer of a MobileNet-like backbone, in running order. Empty takes timm's own."""


@dataclass(frozen=True)
class Recipe:
    crop_wh: tuple[int, int]
    batch: int
    """Crops per step in each process."""
    steps: int
    rate: float
    backbone_rate: float
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    backbone_muon: bool = True
    """Off leaves the backbone to AdamW when the optimizer is Muon."""
    weight_decay: float = 0.0
    decay: bool = False
    """Lower the rate linearly to nothing over the budget, instead of holding it."""
    warmup_steps: int = 500
    ema: float = 0.999
    mosaic: bool = False
    """Build crops from patches scaled round chosen people, instead of from one rescaled picture."""
    steep: float = 0.0
    """The share of mosaics that are turned and squashed, as by a high camera."""
    night: float = 0.0
    """The share of mosaics that are darkened and lit by coloured lamps."""
    thermal: float = 0.0
    """The share of mosaics that are made to look like a thermal camera's."""
    brighten: bool = False
    """Dark crops are brightened, and so are dark pictures when the exported model is served."""
    occlusion: float = 0.0
    """The share of upright people who are partly covered, and keep their whole box."""
    hard: float = 0.85
    """The share of background patches that show a hard negative, where some were mined."""
    rescale: tuple[float, float] = (0.4, 1.5)
    """The range of scales for a whole picture."""
    min_height: float = 16.0
    """People drawn lower than this are ignored."""

    def __post_init__(self) -> None:
        if any(side < 64 or side % 32 for side in self.crop_wh):
            raise InvalidOption(f"recipe.crop_wh must be multiples of 32 from 64, not {self.crop_wh}")
        if min(self.batch, self.steps) < 1 or min(self.rate, self.backbone_rate) < 0 or not 0 <= self.ema < 1:
            raise InvalidOption("a recipe needs a positive batch and steps, rates from 0, and an ema from 0 to 1")


@dataclass(frozen=True, kw_only=True)
class Preset:
    backbone: BackboneSpec
    recipe: Recipe
    width: int
    """Channels in the neck."""
    levels: tuple[int, ...]
    """The backbone stages that the neck reads."""
    nms_iou: float = 0.5


@dataclass(frozen=True, kw_only=True)
class CentrePreset(Preset):
    """A detector that marks each person's centre on a stride-4 map."""

    packed: bool = False
    """Hold the stride-4 maps as 2x2 groups in the channels of stride-8 maps."""
    separable: bool = False
    """Split each 3x3 convolution of CCFNet's packed neck into a depthwise and a 1x1 one."""
    gsmap: bool = False
    scale: Literal["height", "width", "both"] = "height"
    aspect: float = 0.41
    """Width over height, where only one of them is predicted."""
    dense: bool = False
    """Train every cell near a centre with quality focal loss and GIoU, instead of the papers' losses."""
    scale_loss: Literal["smooth_l1", "l1"] = "smooth_l1"
    scale_weight: float = 1.0


LITE_BACKBONE = BackboneSpec(
    "mobilenetv4_conv_small.e2400_r224_in1k",
    taps=("blocks.0", "blocks.1", "blocks.2", "blocks.3.1"),
    hidden=(16, 32, 64, 96, 96, 64, 96, 96, 160, 192, 160),
)
LITE_RECIPE = Recipe(
    crop_wh=(192, 256),
    batch=12,
    steps=60_000,
    rate=3e-3,
    backbone_rate=1.5e-3,
    optimizer="muon",
    weight_decay=0.03,
    decay=True,
    warmup_steps=200,
    mosaic=True,
    steep=0.1,
    night=0.1,
    thermal=0.07,
    brighten=True,
    occlusion=0.12,
    hard=0.55,
)
RESNET50 = BackboneSpec("resnet50.a1_in1k", dilated=True, frozen=("conv1", "bn1", "layer1"))
CITYPERSONS_RECIPE = Recipe(crop_wh=(1280, 640), batch=2, steps=37_500, rate=2e-4, backbone_rate=2e-4)
