"""One launch of a kernel, described once for PyTorch, TensorRT and the compiler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Size = Any
"""An int, or PyTorch's or TensorRT's symbol for one. TensorRT's must stand on the left of an operator."""
Shape = Sequence[Size]


class Output(NamedTuple):
    shape: tuple[Size, ...]
    dtype: Literal["float32", "int32"] = "float32"


@dataclass(frozen=True)
class Launch:
    """The kernel's parameters are in TensorRT's order: float32 inputs, int32 scalars, outputs, then constants."""

    kernel: Any
    grid: tuple[Size, ...]
    scalars: tuple[Size, ...]
    outputs: tuple[Output, ...]
    constants: dict[str, Any]
    warps: int


def levels_in(mask: int) -> list[int]:
    """Bit n of a node's `levels` stands for H level n."""
    return [level for level in range(mask.bit_length()) if mask >> level & 1]
