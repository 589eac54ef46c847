"""A PyTorch network made fit for CUDA graphs: folded, in float16, and decoded by the Triton kernels."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from passerby.runtime.bundle import Bundle
from passerby_export.kernels import ops
from passerby_models import weights
from passerby_models.layers.backbone import PixelStem
from passerby_models.layers.centre_decode import CentreDecode
from passerby_models.layers.centre_network import CentreNetwork
from passerby_models.layers.network import Network
from passerby_models.shdn.network import PROPOSAL_GAIN, PROPOSAL_SHIFT, Shdn

_CONVOLUTIONS = (nn.Conv2d, nn.ConvTranspose2d)


class FrozenNetwork:
    """Does what the ONNX graph does, and never waits for the GPU or copies from the host."""

    def __init__(self, network: Network, precision: str, device: torch.device) -> None:
        self.half = precision == "float16"
        self.network = folded(network).requires_grad_(False).to(device)
        for module in self.network.modules():
            if isinstance(module, _CONVOLUTIONS):
                module.to(torch.float16 if self.half else torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.gain, self.shift = torch.tensor([PROPOSAL_GAIN, PROPOSAL_SHIFT], device=device)

    @classmethod
    def from_bundle(cls, bundle: Bundle, precision: str, device: torch.device) -> "FrozenNetwork":
        return cls(weights.from_bundle(bundle), precision, device)

    def load(self, shape_wh: tuple[int, int], buckets: Sequence[int]) -> Callable[..., Callable[[], Sequence[Tensor]]]:
        """For the CUDA runner. One network serves every shape and stream."""
        return lambda stream, pixels, limits: partial(self, pixels, limits)

    def trunk(self, pixels: Tensor) -> Sequence[Tensor]:
        with torch.autocast(pixels.device.type, torch.float16, self.half, cache_enabled=False):
            return self.network(pixels)

    def __call__(self, pixels: Tensor, limits: Tensor) -> Sequence[Tensor]:
        network, maps = self.network, self.trunk(pixels)
        if isinstance(network, CentreNetwork):
            return _centres(network.decoder, maps[0], limits)
        assert isinstance(network, Shdn)
        pool, fuse, levels = network.pool, network.fuse, sum(1 << level for level in network.pool.levels)
        proposals, objectness, _, cut = _centres(network.decoder, maps[0], limits * self.gain + self.shift)
        branches = network.head(ops.pool_regions(proposals, list(maps[1:]), levels, *pool.pool_wh, pool.samples))
        xyxy, scores, count, listed = ops.fuse_branches(
            proposals, objectness, branches, limits, levels, fuse.softmax, fuse.blend, fuse.iou
        )
        return xyxy, scores, count, cut, listed


def _centres(spec: CentreDecode, maps: Tensor, limits: Tensor) -> Sequence[Tensor]:
    return ops.centre_decode(maps, limits, spec.iou, spec.relative, spec.peaks, spec.candidates, spec.slots)


@torch.no_grad()
def folded(network: Network) -> Network:
    """A copy with the input's and every batch normalisation inside the convolution before it."""
    result = copy.deepcopy(network).eval()
    for name, module in list(result.named_modules()):
        if isinstance(module, PixelStem):
            weight = module.conv.weight / module.std
            bias = module(torch.zeros(1, 3, 32, 32))[0, :, 0, 0]
            module.conv.weight, module.conv.bias = nn.Parameter(weight), nn.Parameter(bias.clone())
            result.set_submodule(name, module.conv)
    unfolded = copy.deepcopy(result)
    pixels = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for conv_name, norm_name in _pairs(result, pixels):
        conv, norm = result.get_submodule(conv_name), result.get_submodule(norm_name)
        assert isinstance(conv, _CONVOLUTIONS) and isinstance(norm, nn.BatchNorm2d)
        result.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm, isinstance(conv, nn.ConvTranspose2d)))
        result.set_submodule(norm_name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())
    # In some backbones a convolution's output is also read before its normalisation. Those stay as they are.
    pairs = zip(result(pixels), unfolded(pixels), strict=True)
    return result if all((got - wanted).norm() <= 1e-3 * wanted.norm() for got, wanted in pairs) else unfolded


def _pairs(network: Network, pixels: Tensor) -> list[tuple[str, str]]:
    """Each convolution whose output a BatchNorm reads, found by watching one run."""
    outputs: list[tuple[Tensor, str]] = []
    pairs: list[tuple[str, str]] = []

    def watch(name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, _CONVOLUTIONS):
            outputs.append((output, name))
        else:
            pairs.extend((maker, name) for made, maker in outputs if made is inputs[0])

    kinds = (*_CONVOLUTIONS, nn.BatchNorm2d, BatchNormAct2d)
    modules = [(name, module) for name, module in network.named_modules() if type(module) in kinds]
    hooks = [module.register_forward_hook(partial(watch, name)) for name, module in modules]
    network(pixels)
    for hook in hooks:
        hook.remove()
    return list(dict.fromkeys(pairs))
