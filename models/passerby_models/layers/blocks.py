"""Convolution blocks."""

from collections.abc import Callable

from torch import nn

Norm = Callable[[int], nn.Module]


def conv_block(
    channels_in: int,
    channels_out: int,
    kernel: int,
    stride: int = 1,
    norm: Norm = nn.BatchNorm2d,
    relu: bool = True,
) -> nn.Sequential:
    conv = nn.Conv2d(channels_in, channels_out, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, norm(channels_out), nn.ReLU(inplace=True) if relu else nn.Identity())


def subpixel_block(channels_in: int, channels_out: int, factor: int) -> nn.Sequential:
    """A deconvolution whose kernel equals its stride, as a 1x1 convolution and a shuffle."""
    return nn.Sequential(conv_block(channels_in, channels_out * factor**2, 1), nn.PixelShuffle(factor))
