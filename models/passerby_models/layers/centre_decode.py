"""From centre maps to boxes: the reference for the `CentreDecode` node.

Maps are (B, 6, h, w) at stride 4. Their channels are the centre logit, the GSMap logit, the log width and log
height in cells, and the x and y offsets from the cell's middle.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from passerby_models.layers import boxes

STRIDE = 4
CHANNELS = 6


@dataclass(frozen=True)
class CentreDecode:
    iou: float
    relative: bool
    """Offsets are in units of the box's size, not of cells."""
    peaks: bool = True
    """Keep only 3x3 local maxima, so that the cells of near people do not crowd out far ones."""
    candidates: int = 1000
    slots: int = 1000

    def __call__(self, maps: Tensor, limits: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Boxes (B, slots, 4), scores (B, slots), count (B,) and the best score that the cap cut (B,)."""
        scores = maps[:, 0].sigmoid() * maps[:, 1].sigmoid()
        if self.peaks:
            scores = scores * (scores == F.max_pool2d(scores, 3, 1, 1))
        heights = STRIDE * maps[:, 3].flatten(1).clamp(max=boxes.MAX_LOG_SIZE).exp()
        values, cells, cut = boxes.best(boxes.within_limits(scores.flatten(1), heights, limits), self.candidates)
        geometry = boxes.take(maps[:, 2:].flatten(2).transpose(1, 2), cells)
        candidates = cell_boxes(geometry, cells, maps.shape[3], self.relative)
        xyxy, values, _, unplaced = boxes.select(candidates, values, self.iou, self.slots)
        return xyxy, values, boxes.filled(values), cut.maximum(unplaced)


def cell_boxes(geometry: Tensor, cells: Tensor, map_width: int, relative: bool) -> Tensor:
    """Boxes in pixels, from the last four channels (..., 4) at flat cell indices (...)."""
    sizes = geometry[..., :2].clamp(max=boxes.MAX_LOG_SIZE).exp()
    offsets = geometry[..., 2:] * sizes if relative else geometry[..., 2:]
    middles = torch.stack([cells % map_width, cells // map_width], -1) + 0.5
    return STRIDE * boxes.corners(middles + offsets, sizes)
