"""Greedy matching of detections to labelled boxes, for every protocol."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from passerby.vision.boxes import areas, intersections
from passerby_models.data.labels import LabelledPicture

MIN_OVERLAP = 0.5


class Matcher:
    """Measures a data set's overlaps once, so that each subset only picks among the overlapping pairs.

    Boxes and detections are numbered through the whole set, picture after picture. Each picture's
    detections come best first. `aspect` is the width over height given to detections and counted boxes.
    """

    def __init__(
        self,
        pictures: Sequence[LabelledPicture],
        detections: Sequence[NDArray[np.float64]],
        aspect: float | None,
    ) -> None:
        matches, covers = [np.empty((0, 2), np.intp)], [np.empty((0, 2), np.intp)]
        ious = [np.empty(0)]
        first = np.zeros(2, np.intp)
        for picture, found in zip(pictures, detections, strict=True):
            if len(found) and len(picture.xyxy):
                xyxy, people = _reshaped(found[:, :4], aspect), _reshaped(picture.xyxy, aspect)
                area = areas(xyxy)[:, None]
                shared = intersections(xyxy, people)
                iou = shared / (area + areas(people) - shared).clip(min=np.finfo(float).tiny)
                matches.append(np.argwhere(iou >= MIN_OVERLAP) + first)
                ious.append(iou[iou >= MIN_OVERLAP])
                inside = intersections(xyxy, picture.xyxy)
                covers.append(np.argwhere((inside > 0) & (inside >= MIN_OVERLAP * area)) + first)
            first += len(found), len(picture.xyxy)
        pairs = np.concatenate(matches)
        # A detection's choices in order: the highest IoU, and the later box on a tie.
        self._matches = pairs[np.lexsort((-pairs[:, 1], -np.concatenate(ious), pairs[:, 0]))]
        self._covers = np.concatenate(covers)

    def owners(self, counted: NDArray[np.bool_], kept: NDArray[np.bool_]) -> NDArray[np.intp]:
        """The `counted` box that each `kept` detection takes, or -1."""
        owners, taken = np.full(len(kept), -1), np.zeros_like(counted)
        for detection, box in self._matches[kept[self._matches[:, 0]] & counted[self._matches[:, 1]]].tolist():
            if owners[detection] < 0 and not taken[box]:
                owners[detection], taken[box] = box, True
        return owners

    def match(self, counted: NDArray[np.bool_], kept: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which `kept` detections are true and which false, when every box not `counted` is ignored.

        An unmatched detection that lies mostly inside an ignored box is neither.
        """
        true = self.owners(counted, kept) >= 0
        false = kept & ~true
        false[self._covers[~counted[self._covers[:, 1]], 0]] = False
        return true, false


def _reshaped(xyxy: NDArray[np.float64], aspect: float | None) -> NDArray[np.float64]:
    if aspect is None:
        return xyxy
    left, top, right, bottom = xyxy.T
    centre, half = (left + right) / 2, aspect * (bottom - top) / 2
    return np.column_stack([centre - half, top, centre + half, bottom])
