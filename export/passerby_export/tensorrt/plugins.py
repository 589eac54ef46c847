"""The kernels as ahead-of-time TensorRT plugins. An engine holds their PTX, and needs no Python to run them.

TensorRT reads these functions' annotations and parameter names, and passes every attribute by position.
"""

from functools import cache
from typing import Any

import tensorrt as trt
import tensorrt.plugin as trtp
from tensorrt.plugin import TensorDesc as Desc

from passerby_export.graph import DOMAIN
from passerby_export.kernels import centre_decode, fuse_branches, pool_regions
from passerby_export.kernels.launch import Launch
from passerby_export.kernels.ptx import compile_for

Five = tuple[Desc, Desc, Desc, Desc, Desc]
Kernel = tuple[str | bytes, str | bytes, trtp.KernelLaunchParams, trtp.SymExprs]


@cache
def register(capability: int) -> None:
    """Register the plugins, for GPUs of one compute capability. TensorRT allows that once in a process."""

    def kernel(launch: Launch) -> Kernel:
        compiled = compile_for(launch, capability)
        parameters = trtp.KernelLaunchParams(*launch.grid, block_x=compiled.threads, shared_mem=compiled.shared_bytes)
        scalars = trtp.SymIntExprs.from_tuple(tuple(map(trtp.SymInt32, launch.scalars)))
        return compiled.name, compiled.ptx, parameters, scalars

    @trtp.register(f"{DOMAIN}::CentreDecode")
    def centre_outputs(
        maps: Desc, limits: Desc, iou: float, relative: int, peaks: int, candidates: int, slots: int
    ) -> Five:
        return _outputs(centre_decode.plan(maps.shape_expr, iou, relative, peaks, candidates, slots))

    @trtp.aot_impl(f"{DOMAIN}::CentreDecode")
    def centre_kernel(
        maps: Desc,
        limits: Desc,
        iou: float,
        relative: int,
        peaks: int,
        candidates: int,
        slots: int,
        outputs: Five,
        tactic: int,
    ) -> Kernel:
        return kernel(centre_decode.plan(maps.shape_expr, iou, relative, peaks, candidates, slots))

    @trtp.register(f"{DOMAIN}::PoolRegions")
    def pool_outputs(
        xyxy: Desc, first: Desc, second: Desc, third: Desc, levels: int, pool_width: int, pool_height: int, samples: int
    ) -> tuple[Desc]:
        return _outputs(pool_regions.plan(xyxy.shape_expr, first.shape_expr, levels, pool_width, pool_height, samples))

    @trtp.aot_impl(f"{DOMAIN}::PoolRegions")
    def pool_kernel(
        xyxy: Desc,
        first: Desc,
        second: Desc,
        third: Desc,
        levels: int,
        pool_width: int,
        pool_height: int,
        samples: int,
        outputs: tuple[Desc],
        tactic: int,
    ) -> Kernel:
        return kernel(pool_regions.plan(xyxy.shape_expr, first.shape_expr, levels, pool_width, pool_height, samples))

    @trtp.register(f"{DOMAIN}::FuseBranches")
    def fuse_outputs(
        proposals: Desc,
        objectness: Desc,
        branches: Desc,
        limits: Desc,
        slots: int,
        levels: int,
        softmax: int,
        blend: int,
        iou: float,
    ) -> Five:
        return _outputs(fuse_branches.plan(proposals.shape_expr, slots, levels, softmax, blend, iou))

    @trtp.aot_impl(f"{DOMAIN}::FuseBranches")
    def fuse_kernel(
        proposals: Desc,
        objectness: Desc,
        branches: Desc,
        limits: Desc,
        slots: int,
        levels: int,
        softmax: int,
        blend: int,
        iou: float,
        outputs: Five,
        tactic: int,
    ) -> Kernel:
        return kernel(fuse_branches.plan(proposals.shape_expr, slots, levels, softmax, blend, iou))


def _outputs(launch: Launch) -> Any:
    return tuple(trtp.from_shape_expr(output.shape, getattr(trt, output.dtype)) for output in launch.outputs)
