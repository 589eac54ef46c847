"""The heights of people that a network finds, from which its views of a picture are planned."""

import math
from dataclasses import dataclass

SMALLEST = 20
"""Clients shrink raw frames until `min_height` is this many pixels, so no model may need more."""
TALLEST = 190
LAST_PASS_HEIGHT = 230


@dataclass(frozen=True, slots=True)
class Geometry:
    """Heights are in pixels of the network's input. The defaults are those of a bundle that names none."""

    smallest: float = SMALLEST
    """The first pass scales the picture so that the caller's `min_height` becomes this."""
    tallest: float = TALLEST
    """The tallest person that any pass but the last answers for."""
    coarse_smallest: float = 55
    """The smallest person that any pass but the first answers for."""
    step: float = 2.5
    """How many times smaller each pass is than the one before."""
    last_pass_height: float = LAST_PASS_HEIGHT
    """A pass lower than this shows even a full-frame person at a size that the network knows."""
    merge_iou: float = 0.5
    """Boxes from different views are one person if they overlap by more than this."""
    whole_picture: bool = False
    """One view of the whole picture answers for every height, as in the papers. Only `smallest` then applies."""
    brighten: bool = False
    """Dark pictures are brightened before they are cut into views."""

    def __post_init__(self) -> None:
        heights_are_sound = 4 <= self.smallest <= SMALLEST < self.tallest <= 960 and self.last_pass_height >= 32
        passes_meet = self.step >= 1.25 and 0 <= self.coarse_smallest * self.step <= self.tallest
        if not (heights_are_sound and passes_meet and 0 < self.merge_iou <= 1):
            raise ValueError(
                f"a geometry needs smallest from 4 to {SMALLEST}, tallest up to 960, last_pass_height from 32, step "
                "from 1.25, coarse_smallest times step no greater than tallest, and merge_iou above 0 and up to 1"
            )

    @property
    def tile_margin(self) -> int:
        """The context on each side of the part that a tile answers for: over half of `tallest`."""
        return 16 * math.ceil(self.tallest / 32) + 16


DEFAULT_GEOMETRY = Geometry()


def merge_iou_for(nms_iou: float) -> float:
    """The merge must not suppress a pair of boxes that the graph's own NMS has kept."""
    return max(DEFAULT_GEOMETRY.merge_iou, nms_iou)
