"""L2 normalisation and Switchable Normalization."""

from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn


class L2Norm(nn.Module):
    """Scales each cell's feature vector to unit length, then each channel by a learned factor."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels,), 10.0))

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        # The small term goes under the root, which keeps the gradient finite where a cell is all zeros.
        return x * ((x * x).sum(1, keepdim=True) + 1e-10).rsqrt() * self.scale[:, None, None]


class SwitchableNorm(nn.Module):
    """Normalises by a learned mix of instance, layer and batch statistics, in that order.

    Only the batch part has running values: the other two come from the input in inference too.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.eps = eps
        self.momentum = momentum
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.mean_mix = nn.Parameter(torch.ones(3))
        self.var_mix = nn.Parameter(torch.ones(3))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    @classmethod
    def from_batch_norm(cls, source: nn.BatchNorm2d) -> "SwitchableNorm":
        """Starts with nearly all of the mix on the batch part, so that pretrained features survive."""
        norm = cls(source.num_features, source.eps)
        mix = torch.tensor([0.0, 0.0, 6.0])
        state = {name: getattr(source, name) for name in ("weight", "bias", "running_mean", "running_var")}
        norm.load_state_dict({**state, "mean_mix": mix, "var_mix": mix})
        return norm.requires_grad_(source.weight.requires_grad)

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        mean = x.mean((2, 3), keepdim=True)
        centred = x - mean
        cells = x.shape[2] * x.shape[3]
        var: Any = (centred * centred).sum((2, 3), keepdim=True) / torch.sym_max(cells - 1, 1)
        layer_mean, layer_var = _pooled(mean, var, 1)
        if self.training:
            batch_mean, batch_var = _pooled(mean, var, 0)
            self.running_mean.lerp_(batch_mean.detach().flatten(), self.momentum)
            self.running_var.lerp_(batch_var.detach().flatten(), self.momentum)
        else:
            batch_mean, batch_var = self.running_mean[:, None, None], self.running_var[:, None, None]
        a, b = self.mean_mix.softmax(0), self.var_mix.softmax(0)
        mixed_mean = a[0] * mean + a[1] * layer_mean + a[2] * batch_mean
        mixed_var = b[0] * var + b[1] * layer_var + b[2] * batch_var
        gain = self.weight[:, None, None] * (mixed_var + self.eps).rsqrt()
        return x * gain + (self.bias[:, None, None] - mixed_mean * gain)


def _pooled(mean: Tensor, var: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The mean and variance of several instances together."""
    pooled = mean.mean(axis, keepdim=True)
    spread = mean - pooled
    return pooled, (var + spread * spread).mean(axis, keepdim=True)


def make_switchable(module: nn.Module) -> None:
    """Replace every BatchNorm below `module`, keeping its weights and statistics."""
    for name, child in module.named_children():
        if isinstance(child, BatchNormAct2d):
            module.add_module(name, nn.Sequential(SwitchableNorm.from_batch_norm(child), child.act))
        elif isinstance(child, nn.BatchNorm2d):
            module.add_module(name, SwitchableNorm.from_batch_norm(child))
        else:
            make_switchable(child)
