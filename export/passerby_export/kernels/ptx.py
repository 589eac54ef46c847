"""A kernel compiled ahead of time, for a caller that is not Triton's own launcher. It needs no GPU."""

from typing import NamedTuple

import triton
from triton.backends.compiler import GPUTarget

from passerby_export.kernels.launch import Launch

_POINTERS = {"float32": "*fp32", "int32": "*i32"}


class Compiled(NamedTuple):
    name: str
    ptx: str
    threads: int
    shared_bytes: int


def compile_for(launch: Launch, capability: int) -> Compiled:
    """`capability` is 90 for sm_90. The PTX has two more pointer parameters than the kernel, which may be null."""
    names = [name for name in launch.kernel.arg_names if name not in launch.constants]
    types = ["i32"] * len(launch.scalars) + [_POINTERS[output.dtype] for output in launch.outputs]
    signature = dict(zip(names, ["*fp32"] * (len(names) - len(types)) + types, strict=True))
    source = triton.compiler.ASTSource(
        launch.kernel, signature | dict.fromkeys(launch.constants, "constexpr"), launch.constants
    )
    options = {"num_warps": launch.warps, "ptx_version": _ptx_version(capability)}
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    facts = kernel.metadata
    if facts.global_scratch_size or facts.profile_scratch_size:
        raise RuntimeError(f"{facts.name} needs scratch memory from Triton's launcher, which TensorRT cannot give")
    return Compiled(facts.name, kernel.asm["ptx"], 32 * facts.num_warps, facts.shared)


def _ptx_version(capability: int) -> int:
    """Left to itself, Triton may write a newer PTX than an r580 driver reads, which is 9.0.

    Only sm_110 needs 9.0. Triton 3.6's assemblers read up to 8.8 for Blackwell, and up to 8.7 for earlier GPUs.
    """
    return 90 if capability == 110 else 88 if capability >= 100 else 87
