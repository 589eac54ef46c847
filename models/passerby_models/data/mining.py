"""Hard negatives: what an earlier model takes for people where the labels show nobody."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from passerby.vision.boxes import heights_of
from passerby.vision.geometry import DEFAULT_GEOMETRY, TALLEST, Geometry
from passerby.vision.picture import resize
from passerby.vision.plan import scaled
from passerby.vision.planned import detect_uncalibrated
from passerby.vision.views import RunViews
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.store import PictureStore

_SCALES = (0.7, 0.35, 0.18)
_LEAST_SCORE = 0.2
_MOST_PER_COPY = 3
_ALWAYS_LABELLED = 40
"""Labellers often skip people lower than this many pixels, so beside other people such a box may be true."""


def mine(
    run_views: RunViews,
    pictures: Sequence[LabelledPicture],
    unlabelled: NDArray[np.float64] | None = None,
    geometry: Geometry = DEFAULT_GEOMETRY,
) -> NDArray[np.float64]:
    """(N, 7) rows: the picture's index, a box in its pixels, the scale at which it misled, and its score.

    A picture with people is mined only if a teacher has looked, and has no `unlabelled` row for it.
    """
    doubtful = np.array([len(picture.xyxy) > 0 and unlabelled is None for picture in pictures])
    if unlabelled is not None:
        doubtful[unlabelled[:, 0].astype(int)] = True
    store, rows = PictureStore(pictures, 0), []
    for index in tqdm(np.flatnonzero(~doubtful).tolist(), desc="Mining hard negatives", leave=False, disable=None):
        picture, (pixels, size_wh) = pictures[index], store.get(index, 1.0)
        for scale in _SCALES:
            found = detect_uncalibrated(run_views, resize(pixels, scaled(size_wh, scale)), geometry)
            xyxy = found.xyxy / scale
            false = (found.confidence >= _LEAST_SCORE) & picture.lacks(xyxy)
            if len(picture.xyxy):
                false &= heights_of(xyxy) >= _ALWAYS_LABELLED
            for box, score in zip(xyxy[false][:_MOST_PER_COPY], found.confidence[false], strict=False):
                rows.append([index, *box, min(scale, TALLEST / (box[3] - box[1])), score])
    return np.array(rows).reshape(-1, 7)
