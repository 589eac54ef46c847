"""The views through which the network looks at a picture.

The network finds people from `SMALLEST` to about `TALLEST` pixels high. The first pass scales the picture so
that the caller's `min_height` becomes `SMALLEST`; each further pass is `STEP` times smaller and answers for
taller people. A pass too large for one input is cut into overlapping tiles.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from passerby.errors import LimitExceeded
from passerby.vision.picture import Picture, Pixels, resize

SMALLEST = 20
TALLEST = 190
COARSE_SMALLEST = 55
STEP = 2.5
LAST_PASS_HEIGHT = 230
"""A pass lower than this shows even a full-frame person at a size that the network knows."""
UNBOUNDED = 1e9
MAX_VIEWS = 128
PADDING_GREY = 114

_TILE = 1280
_MARGIN = 112
"""Context on each side of the part that a tile answers for: over half of `TALLEST`."""
_SEAM = 16
"""Both tiles answer for centres this close to their border, so that no one falls between them."""

_LANDSCAPE = (
    (128, 96), (128, 128), (224, 128), (256, 160), (256, 192), (256, 256), (320, 256), (320, 320),
    (512, 288), (512, 384), (512, 512), (640, 224), (640, 384), (640, 480), (640, 640), (800, 608),
    (960, 544), (1024, 768), (1088, 1088), (1280, 384), (1280, 736), (1280, 960), (1280, 1280),
)  # fmt: skip
SHAPES_WH = sorted({*_LANDSCAPE, *(shape[::-1] for shape in _LANDSCAPE)}, key=lambda s: (s[0] * s[1], s))
"""Every input size that a back end can be given, smallest first."""


@dataclass(frozen=True, slots=True)
class View:
    pass_wh: tuple[int, int]
    """The size of the whole picture in this view's pass."""
    window: tuple[int, int, int, int]
    """Left, top, right and bottom of the view in that pass."""
    shape_wh: tuple[int, int]
    """The network input. The window lies at its top left and the rest is grey."""
    heights: tuple[float, float]
    """The heights that it answers for, in its own pixels."""
    core: tuple[float, float, float, float]
    """Where a box's centre must lie, in its own pixels, for this view to answer for it."""


@dataclass(frozen=True, slots=True)
class Plan:
    size_wh: tuple[int, int]
    min_height: float
    views: tuple[View, ...]

    @property
    def scale(self) -> float:
        """Working pixels per pixel of the picture."""
        return SMALLEST / self.min_height

    def render(self, picture: Picture) -> list[Pixels]:
        """Each view's window, unpadded."""
        pixels = picture.pixels(self.scale)
        windows = []
        for view in self.views:
            pixels = resize(pixels, view.pass_wh)
            left, top, right, bottom = view.window
            windows.append(pixels[top:bottom, left:right])
        return windows

    def to_picture(self, view: View, xyxy: NDArray[np.floating]) -> NDArray[np.float64]:
        """(N, 4) boxes in a view's pixels, in the picture's pixels."""
        factors = (self.size_wh[0] / view.pass_wh[0], self.size_wh[1] / view.pass_wh[1])
        return (xyxy + np.array(view.window[:2] * 2, np.float64)) * (factors * 2)


def default_min_height(size_wh: tuple[int, int]) -> float:
    return max(SMALLEST, max(size_wh) / 64)


def scaled(size_wh: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(size_wh[0] * scale)), max(1, round(size_wh[1] * scale))


@lru_cache(maxsize=256)
def make_plan(size_wh: tuple[int, int], min_height: float | None = None, max_views: int = MAX_VIEWS) -> Plan:
    if min_height is None:
        min_height = default_min_height(size_wh)
    scale = SMALLEST / min_height
    views: list[View] = []
    last = False
    while not last:
        width, height = scaled(size_wh, scale)
        last = height < LAST_PASS_HEIGHT
        heights = (COARSE_SMALLEST if views else 0, UNBOUNDED if last else TALLEST)
        if len(views) + _tile_count(width) * _tile_count(height) > max_views:
            raise LimitExceeded(
                f"a {size_wh[0]}x{size_wh[1]} picture with min_height={min_height:g} is over the limit of "
                f"{max_views} tiles; raise min_height"
            )
        for (top, bottom, y1, y2), (left, right, x1, x2) in product(_tiles(height), _tiles(width)):
            shape = next(s for s in SHAPES_WH if s[0] >= right - left and s[1] >= bottom - top)
            views.append(View((width, height), (left, top, right, bottom), shape, heights, (x1, y1, x2, y2)))
        scale /= STEP
    return Plan(size_wh, min_height, tuple(views))


def pad_into(target: Pixels, window: Pixels) -> None:
    """Fill a network input with a view's window."""
    height, width = window.shape[:2]
    target[:height, :width] = window
    target[height:] = PADDING_GREY
    target[:height, width:] = PADDING_GREY


def _tile_count(length: int) -> int:
    return max(1, math.ceil((length - 2 * _MARGIN) / (_TILE - 2 * _MARGIN)))


def _tiles(length: int) -> list[tuple[int, int, float, float]]:
    """Along one axis: each tile's start and end, and its core measured from its start."""
    count = _tile_count(length)
    stride = math.ceil((length - 2 * _MARGIN) / count / 32) * 32  # Tiles share the network's grid.
    tiles: list[tuple[int, int, float, float]] = []
    for index in range(count):
        start, last = index * stride, index == count - 1
        end = length if last else start + stride + 2 * _MARGIN
        core_end = end - start if last else stride + _MARGIN + _SEAM
        tiles.append((start, end, _MARGIN - _SEAM if index else -UNBOUNDED, core_end))
    return tiles
