"""What a back end is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from passerby.vision.search import Search
from passerby.vision.views import ViewInput, ViewOutput


@dataclass(frozen=True)
class BackendOptions:
    threads: int
    """The cores that it may use."""
    precision: str = "auto"


class Backend(Protocol):
    """Runs one model's graph: network, decoding and NMS."""

    name: str
    precision: str
    lanes: int
    """How many calls to `run` are worth having under way at once. Any number is safe."""
    batch_pixels: int
    """The input pixels up to which a larger batch pays."""

    def run(self, views: Sequence[ViewInput], alone: bool = True) -> list[ViewOutput]:
        """Run views of one shape. `alone` says that no other work waits, so the call may take every core."""


@runtime_checkable
class Pipeline(Backend, Protocol):
    """A back end that does more: its `run` takes views of any shapes, and overlaps them."""

    def is_ready(self, shape_wh: tuple[int, int]) -> bool: ...

    def prepare(self, shapes: Iterable[tuple[int, int]]) -> None:
        """Do now the slow work that the first view of each shape would wait for."""

    def inputs(self, search: Search) -> list[ViewInput]:
        """`search.inputs()`, perhaps with windows that lie on the device and that only this back end can read."""
