"""The kernels as PyTorch operators: `torch.ops.passerby.*`. They take the ONNX nodes' inputs and attributes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from passerby_export.kernels import centre_decode as centres
from passerby_export.kernels import fuse_branches as fusing
from passerby_export.kernels import pool_regions as pooling
from passerby_export.kernels.launch import Launch

Four = tuple[Tensor, Tensor, Tensor, Tensor]


def allocate(launch: Launch, like: Tensor) -> list[Tensor]:
    return [like.new_empty(output.shape, dtype=getattr(torch, output.dtype)) for output in launch.outputs]


def run(launch: Launch, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Launch on the current stream, and return every output."""
    dense = [tensor.to(torch.float32, memory_format=torch.contiguous_format).contiguous() for tensor in inputs]
    outputs = allocate(launch, inputs[0])
    launch.kernel[launch.grid](*dense, *launch.scalars, *outputs, **launch.constants, num_warps=launch.warps)
    return outputs


def _four(outputs: Sequence[Tensor]) -> Four:
    return outputs[0], outputs[1], outputs[2], outputs[3]


@torch.library.custom_op("passerby::centre_decode", mutates_args=())
def centre_decode(
    maps: Tensor, limits: Tensor, iou: float, relative: bool, peaks: bool, candidates: int, slots: int
) -> Four:
    return _four(run(centres.plan(maps.shape, iou, relative, peaks, candidates, slots), [maps, limits]))


@centre_decode.register_fake
def _centre_decode_shapes(
    maps: Tensor, limits: Tensor, iou: float, relative: bool, peaks: bool, candidates: int, slots: int
) -> Four:
    return _four(allocate(centres.plan(maps.shape, iou, relative, peaks, candidates, slots), maps))


@torch.library.custom_op("passerby::pool_regions", mutates_args=())
def pool_regions(
    xyxy: Tensor, maps: list[Tensor], levels: int, pool_width: int, pool_height: int, samples: int
) -> Tensor:
    launch = pooling.plan(xyxy.shape, maps[0].shape, levels, pool_width, pool_height, samples)
    return run(launch, [xyxy, *maps, *[xyxy] * (pooling.MOST_LEVELS - len(maps))])[0]


@pool_regions.register_fake
def _pool_regions_shapes(
    xyxy: Tensor, maps: list[Tensor], levels: int, pool_width: int, pool_height: int, samples: int
) -> Tensor:
    return allocate(pooling.plan(xyxy.shape, maps[0].shape, levels, pool_width, pool_height, samples), xyxy)[0]


@torch.library.custom_op("passerby::fuse_branches", mutates_args=())
def fuse_branches(
    proposals: Tensor,
    objectness: Tensor,
    branches: Tensor,
    limits: Tensor,
    levels: int,
    softmax: bool,
    blend: bool,
    iou: float,
) -> Four:
    launch = fusing.plan(proposals.shape, proposals.shape[1], levels, softmax, blend, iou)
    return _four(run(launch, [proposals, objectness, branches, limits]))


@fuse_branches.register_fake
def _fuse_branches_shapes(
    proposals: Tensor,
    objectness: Tensor,
    branches: Tensor,
    limits: Tensor,
    levels: int,
    softmax: bool,
    blend: bool,
    iou: float,
) -> Four:
    return _four(
        allocate(fusing.plan(proposals.shape, int(proposals.shape[1]), levels, softmax, blend, iou), proposals)
    )
