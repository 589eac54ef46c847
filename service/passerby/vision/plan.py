"""The views through which the network looks at a picture.

The first pass scales the picture so that the caller's `min_height` becomes the smallest height that the network
finds. Each further pass is smaller and answers for taller people. A pass too large for one input is cut into
overlapping tiles.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

from passerby.errors import LimitExceeded
from passerby.vision.geometry import DEFAULT_GEOMETRY, SMALLEST, Geometry
from passerby.vision.levels import brighten
from passerby.vision.picture import Picture, Pixels, resize

UNBOUNDED = 1e9
MAX_VIEWS = 128
MAX_WHOLE_PIXELS = 2048 * 2048
PADDING_GREY = 114

_LARGE_SHAPE_STEP = 128
_TILE = 1280
_SEAM = 16
"""Both tiles answer for centres this close to their border, so that no one falls between them."""

_LANDSCAPE = (
    (128, 96), (128, 128), (224, 128), (256, 160), (256, 192), (256, 256), (320, 256), (320, 320),
    (512, 288), (512, 384), (512, 512), (640, 224), (640, 384), (640, 480), (640, 640), (800, 608),
    (960, 544), (1024, 768), (1088, 1088), (1280, 384), (1280, 736), (1280, 960), (1280, 1280),
)  # fmt: skip
SHAPES_WH = sorted({*_LANDSCAPE, *(shape[::-1] for shape in _LANDSCAPE)}, key=lambda s: (s[0] * s[1], s))
"""Every input size that a back end can be given, smallest first, but for whole pictures that fit none."""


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


@dataclass(frozen=True, eq=False)
class Plan:
    """All the views of a picture of one size, the first pass first."""

    size_wh: tuple[int, int]
    min_height: float
    views: tuple[View, ...]
    geometry: Geometry

    @cached_property
    def scale(self) -> float:
        """Working pixels per pixel of the picture."""
        return self.geometry.smallest / self.min_height

    @cached_property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """The different network inputs that the views need."""
        return tuple(dict.fromkeys(view.shape_wh for view in self.views))

    @cached_property
    def groups(self) -> tuple[slice, ...]:
        """The views that run in one call: each tile by itself, and all the passes that need no tiles together."""
        tiles = sum(view.window[2:] != view.pass_wh or view.window[:2] != (0, 0) for view in self.views)
        untiled = [slice(tiles, len(self.views))] if tiles < len(self.views) else []
        return (*(slice(index, index + 1) for index in range(tiles)), *untiled)

    def render(self, picture: Picture) -> list[Pixels]:
        """Each view's window, unpadded."""
        pixels = resize(picture.pixels(self.scale), self.views[0].pass_wh)
        if self.geometry.brighten:
            pixels = brighten(pixels)
        windows = []
        for view in self.views:
            pixels = resize(pixels, view.pass_wh)
            left, top, right, bottom = view.window
            windows.append(pixels[top:bottom, left:right])
        return windows


def default_min_height(size_wh: tuple[int, int]) -> float:
    """The same for every model, because clients shrink frames by it."""
    return max(SMALLEST, max(size_wh) / 64)


def scaled(size_wh: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(size_wh[0] * scale)), max(1, round(size_wh[1] * scale))


@lru_cache(maxsize=256)
def make_plan(
    size_wh: tuple[int, int],
    min_height: float | None = None,
    max_views: int = MAX_VIEWS,
    geometry: Geometry = DEFAULT_GEOMETRY,
) -> Plan:
    """Raises `LimitExceeded` if the picture needs more than `max_views` views."""
    if min_height is None:
        min_height = default_min_height(size_wh)
    scale, margin = geometry.smallest / min_height, geometry.tile_margin
    if geometry.whole_picture:
        return Plan(size_wh, min_height, (_whole_view(scaled(size_wh, scale)),), geometry)
    views: list[View] = []
    last = False
    while not last:
        width, height = scaled(size_wh, scale)
        last = height < geometry.last_pass_height
        heights = (geometry.coarse_smallest if views else 0, UNBOUNDED if last else geometry.tallest)
        if len(views) + _tile_count(width, margin) * _tile_count(height, margin) > max_views:
            raise LimitExceeded(
                f"a {size_wh[0]}x{size_wh[1]} picture with min_height={min_height:g} is over the limit of "
                f"{max_views} tiles; raise min_height"
            )
        for (top, bottom, y1, y2), (left, right, x1, x2) in product(_tiles(height, margin), _tiles(width, margin)):
            shape = next(s for s in SHAPES_WH if s[0] >= right - left and s[1] >= bottom - top)
            views.append(View((width, height), (left, top, right, bottom), shape, heights, (x1, y1, x2, y2)))
        scale /= geometry.step
    return Plan(size_wh, min_height, tuple(views), geometry)


def pad_into(target: Pixels, window: Pixels) -> None:
    """Fill a network input with a view's window."""
    height, width = window.shape[:2]
    target[:height, :width] = window
    target[height:] = PADDING_GREY
    target[:height, width:] = PADDING_GREY


def _whole_view(pass_wh: tuple[int, int]) -> View:
    width, height = pass_wh
    rounded_up = (width + -width % _LARGE_SHAPE_STEP, height + -height % _LARGE_SHAPE_STEP)
    shape = next((s for s in SHAPES_WH if s[0] >= width and s[1] >= height), rounded_up)
    if math.prod(shape) > MAX_WHOLE_PIXELS:
        raise LimitExceeded(
            f"this model takes a picture whole, and {width}x{height} at the working scale is over its limit of "
            f"{MAX_WHOLE_PIXELS:,} pixels with padding; raise min_height"
        )
    return View(pass_wh, (0, 0, width, height), shape, (0, UNBOUNDED), (-UNBOUNDED, -UNBOUNDED, UNBOUNDED, UNBOUNDED))


def _tile_count(length: int, margin: int) -> int:
    return max(1, math.ceil((length - 2 * margin) / (_TILE - 2 * margin)))


def _tiles(length: int, margin: int) -> list[tuple[int, int, float, float]]:
    """Along one axis: each tile's start and end, and its core measured from its start."""
    count = _tile_count(length, margin)
    stride = math.ceil((length - 2 * margin) / count / 32) * 32  # Tiles share the network's grid.
    tiles: list[tuple[int, int, float, float]] = []
    for index in range(count):
        start, last = index * stride, index == count - 1
        end = length if last else start + stride + 2 * margin
        core_end = end - start if last else stride + margin + _SEAM
        tiles.append((start, end, margin - _SEAM if index else -UNBOUNDED, core_end))
    return tiles
