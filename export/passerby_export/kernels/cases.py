"""Hard inputs for the kernels, for the tests on any machine and for the proof on a GPU."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from passerby_export.kernels import centre_decode, fuse_branches, ops, pool_regions
from passerby_export.kernels.launch import Launch, levels_in

_OPEN = (0.05, 0.0, 1e9)


class Case(NamedTuple):
    node: str
    inputs: list[Tensor]
    attributes: dict[str, Any]

    def run(self, device: str) -> list[Tensor]:
        """Through the PyTorch operator."""
        operator, arguments = self.call(device)
        outputs = operator(*arguments, **self.attributes)
        return [outputs] if isinstance(outputs, Tensor) else list(outputs)

    def call(self, device: str) -> tuple[Any, tuple[Any, ...]]:
        first, *rest = (tensor.to(device) for tensor in self.inputs)
        if self.node == "PoolRegions":
            return ops.pool_regions, (first, rest)
        return (ops.centre_decode if self.node == "CentreDecode" else ops.fuse_branches), (first, *rest)

    def launch(self) -> Launch:
        shape = self.inputs[0].shape
        if self.node == "PoolRegions":
            return pool_regions.plan(shape, self.inputs[1].shape, **self.attributes)
        if self.node == "CentreDecode":
            return centre_decode.plan(shape, **self.attributes)
        return fuse_branches.plan(shape, shape[1], **self.attributes)


def cases() -> dict[str, Case]:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        nobody, ties, edges = (_maps(16, 24, -20.0) for _ in range(3))
        ties[:, :2], ties[:, 2:4] = 30.0, 0.6
        edges[:, 0, ::15, ::23], edges[:, 2:4] = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), 1.5
        edges[1, 2:4, 0, 0] = 50.0
        plateau = _maps(48, 56, -20.0)
        plateau[:, 1], plateau[:, 0, 35:39], plateau[:, 0, 44, ::8] = 30.0, 0.0, 3.0
        return {
            "nobody": _centres(nobody),
            "street": _centres(_maps(40, 56, -7.0), (0.1, 10.0, 30.0), candidates=1000, slots=1000),
            "ties": _centres(ties),
            "ties across blocks": _centres(plateau, candidates=128, slots=128),
            "edges": _centres(edges),
            "crowd past the candidates": _centres(_maps(48, 56, 0.0), candidates=50),
            "crowd past the slots": _centres(_maps(16, 24, 0.0), candidates=300, slots=20, relative=False, peaks=False),
            "three levels": _pooling(0b111000, 20, (3, 5), 1),
            "H3 and H5": _pooling(0b101000, 3, (7, 7), 2),
            "H4 alone": _pooling(0b010000, 2, (2, 3), 1),
            "fused": _fusing(0b111000, softmax=True, blend=True),
            "fused by sums": _fusing(0b101000, softmax=False, blend=False),
            "fused ties": _fusing(0b010000, softmax=True, blend=False, spread=0.0),
            "fused nobody": _fusing(0b110000, softmax=True, blend=True, proposed=0),
        }


def _maps(height: int, width: int, logit: float) -> Tensor:
    spread, mean = torch.tensor([[2.0, 1.0, 0.4, 0.4, 0.2, 0.2], [logit, 2.0, 0.8, 1.5, 0.0, 0.0]])[..., None, None]
    return torch.randn(2, 6, height, width) * spread + mean


def _centres(maps: Tensor, limits: tuple[float, ...] = _OPEN, **changes: Any) -> Case:
    attributes = {"iou": 0.5, "relative": True, "peaks": True, "candidates": 64, "slots": 64} | changes
    return Case("CentreDecode", [maps, torch.tensor([_OPEN, limits])], attributes)


def _boxes(count: int) -> Tensor:
    """Round a 96x64 view, some partly or wholly outside it."""
    corner = torch.rand(2, count, 2) * 150 - 40
    return torch.cat([corner, corner + 2 ** (2 + 6 * torch.rand(2, count, 1)) * torch.tensor([0.6, 1.0])], 2)


def _pooling(levels: int, channels: int, pool_wh: tuple[int, int], samples: int) -> Case:
    xyxy = _boxes(6)
    xyxy[0, 0], xyxy[1, 0] = 0.0, torch.tensor([0.0, 0.0, 96.0, 64.0])
    maps = [torch.randn(2, channels, 64 >> level, 96 >> level) for level in levels_in(levels)]
    attributes = {"levels": levels, "pool_width": pool_wh[0], "pool_height": pool_wh[1], "samples": samples}
    return Case("PoolRegions", [xyxy, *maps], attributes)


def _fusing(levels: int, softmax: bool, blend: bool, spread: float = 0.5, proposed: int = 45) -> Case:
    xyxy, objectness = _boxes(50), torch.rand(2, 50)
    xyxy[:, proposed:], objectness[:, proposed:] = 0.0, 0.0
    branches = spread * torch.randn(2, 50, len(levels_in(levels)), 5)
    inputs = [xyxy, objectness, branches, torch.tensor([_OPEN, (0.4, 20.0, 150.0)])]
    return Case("FuseBranches", inputs, {"levels": levels, "softmax": softmax, "blend": blend, "iou": 0.5})
