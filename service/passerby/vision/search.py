"""One picture's way through a detector: its views out, their boxes merged back into one result."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from passerby.errors import BackendError
from passerby.vision import bands
from passerby.vision.boxes import areas, intersections
from passerby.vision.calibration import Calibration
from passerby.vision.detections import Detections
from passerby.vision.options import MOST_DETECTIONS, Options
from passerby.vision.picture import Picture, PictureLike, Pixels, open_picture
from passerby.vision.plan import MAX_VIEWS, TALLEST, make_plan
from passerby.vision.views import ViewInput, ViewOutput

RunViews = Callable[[Sequence[ViewInput]], list[ViewOutput]]
"""Runs the network on views of one shape."""

MERGE_IOU = 0.5
_PART_INSIDE, _PART_WIDTH = 0.8, 0.5
_MOST_WHOLES = 64


class Search:
    """Depends on one picture and its options alone, so a result never depends on the rest of a batch."""

    def __init__(
        self, picture: Picture, options: Options, calibration: Calibration, max_views: int = MAX_VIEWS
    ) -> None:
        self.picture = picture
        self.options = options
        self.calibration = calibration
        self.plan = make_plan(picture.size_wh, options.min_height, max_views)
        self.thresholds = options.thresholds(calibration.min_confidence)
        self.floor = calibration.floor(min(self.thresholds))

    def inputs(self, windows: Sequence[Pixels] | None = None) -> list[ViewInput]:
        """Decode the picture and cut its views, unless a back end has made their `windows` by itself."""
        return [
            ViewInput(window, view.shape_wh, (self.floor, *view.heights))
            for view, window in zip(self.plan.views, windows or self.plan.render(self.picture), strict=True)
        ]

    def run(self, run_views: RunViews) -> Detections:
        return self.merge([run_views([view])[0] for view in self.inputs()])

    def merge(self, outputs: Sequence[ViewOutput]) -> Detections:
        """The result, from the outputs for `inputs()` in their order."""
        rows = self._gather(outputs)
        cut = max(output.cut for output in outputs)
        if len(rows) > MOST_DETECTIONS:  # Bounds the merge, whose cost is quadratic.
            rows = rows[np.argsort(-rows[:, 4], kind="stable")]
            rows, cut = rows[:MOST_DETECTIONS], max(cut, rows[MOST_DETECTIONS, 4])
        if sum(len(output.scores) > 0 for output in outputs) > 1:
            rows = rows[_suppress(rows[:, :4], rows[:, 4])]
        rows = rows[~_parts(rows[:, :4], TALLEST / self.plan.scale)]

        width, height = self.plan.size_wh
        rows[:, :4] = np.minimum(np.maximum(rows[:, :4], 0), (width, height, width, height)).round(2)
        rows = rows[(rows[:, 2] > rows[:, 0]) & (rows[:, 3] > rows[:, 1])]
        heights = rows[:, 3] - rows[:, 1]
        working_band = bands.band_of(heights * self.plan.scale)
        confidence = self.calibration.confidence(rows[:, 4], working_band).round(5)
        limits = bands.LIMITS * (height / bands.FRAME_HEIGHT)
        band = bands.band_of(heights.round(2), limits)

        order = np.argsort(-confidence, kind="stable")
        order = order[(confidence >= np.array(self.thresholds)[band])[order]]
        truncated = len(order) > self.options.max_detections or (cut > 0 and cut >= self.floor)
        order = order[: self.options.max_detections]
        errors = np.array(self.calibration.height_error)[working_band[order]]
        chances = bands.band_chances(heights[order], errors, limits)
        return Detections(
            xyxy=rows[order, :4],
            confidence=confidence[order],
            band=band[order],
            scale_confidence=_split(confidence[order], chances),
            size_wh=self.plan.size_wh,
            min_height=self.plan.min_height,
            truncated=bool(truncated),
            branch_confidence=rows[order, 5:].round(5) if rows.shape[1] > 5 else None,
        )

    def _gather(self, outputs: Sequence[ViewOutput]) -> NDArray[np.float64]:
        """Rows of box in the picture's pixels, raw score and any branch scores."""
        parts = []
        for view, output in zip(self.plan.views, outputs, strict=True):
            columns: list[NDArray[np.floating]] = [self.plan.to_picture(view, output.xyxy), output.scores[:, None]]
            if not np.isfinite(columns[0].sum() + output.scores.sum()):
                raise BackendError("the network's output is not finite")
            centres = (output.xyxy[:, :2] + output.xyxy[:, 2:]) / 2
            owned = ((centres >= view.core[:2]) & (centres <= view.core[2:])).all(1)
            if output.branches is not None:
                columns.append(np.where(output.branches < 0, np.nan, output.branches))
            parts.append(np.concatenate(columns, 1)[owned])
        return np.concatenate(parts)


def detect_uncalibrated(run_views: RunViews, picture: PictureLike) -> Detections:
    """Every box worth ranking, with its raw score as its confidence: for validation and calibration."""
    return Search(open_picture(picture), Options(min_confidence=0.02), Calibration()).run(run_views)


def _suppress(xyxy: NDArray[np.float64], scores: NDArray[np.float64]) -> NDArray[np.intp]:
    xywh = np.concatenate([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]], 1)
    return np.asarray(cv2.dnn.NMSBoxes(xywh.tolist(), scores.tolist(), 0, MERGE_IOU), np.intp)


def _parts(xyxy: NDArray[np.float64], tallest: float) -> NDArray[np.bool_]:
    """Of boxes in falling order, those that show the head and shoulders of a better one too tall for the first pass."""
    sizes = xyxy[:, 2:] - xyxy[:, :2]
    wholes = np.flatnonzero(sizes[:, 1] > tallest)[:_MOST_WHOLES]
    if not len(wholes):
        return np.zeros(len(xyxy), bool)
    inside = intersections(xyxy, xyxy[wholes]) > _PART_INSIDE * areas(xyxy)[:, None]
    as_wide = sizes[:, :1] > _PART_WIDTH * sizes[wholes, 0]
    # Someone who stands or sits in front of a taller person is narrower, or starts lower down.
    squat = sizes[:, :1] > 0.6 * sizes[:, 1:]
    at_head = xyxy[:, 1:2] < xyxy[wholes, 1] + sizes[wholes, 1] / 6
    return (inside & as_wide & squat & at_head & (np.arange(len(xyxy))[:, None] > wholes)).any(1)


def _split(confidence: NDArray[np.float64], chances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shares of each confidence, rounded so that they still add up to it."""
    running = (confidence[:, None] * chances.cumsum(1)).round(5)
    running[:, 1:] = running[:, 1:] - running[:, :-1]
    return running.round(5)
