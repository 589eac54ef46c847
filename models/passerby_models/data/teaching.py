"""People whom the labels leave out, found by an earlier model so that they are not learnt as background."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from passerby.vision.detections import Detections
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.store import PictureStore

Detect = Callable[..., Detections]
"""A `Detector`'s `detect`."""

_SURE, _POSSIBLE = 0.85, 0.15
"""Calibrated confidences."""
_CARELESS_SHARE = 0.2


def find_unlabelled(detect: Detect, pictures: Sequence[LabelledPicture]) -> NDArray[np.float64]:
    """(N, 6) rows: the picture's index, a box and its confidence.

    A picture with labels is taken to be incomplete if it has a sure find beside them, or many in its folder do.
    Elsewhere most finds are false, and must stay background.
    """
    store, folders = PictureStore(pictures, 0), defaultdict(list)
    labelled = [index for index, picture in enumerate(pictures) if len(picture.xyxy)]
    for index in tqdm(labelled, desc="Finding unlabelled people", leave=False, disable=None):
        found = detect(store.get(index, 1.0)[0], min_confidence=_POSSIBLE)
        rows = np.column_stack([np.full(len(found), index), found.xyxy, found.confidence])
        folders[pictures[index].path.parent].append(rows[pictures[index].lacks(found.xyxy)])
    incomplete = [np.empty((0, 6))]
    for finds in folders.values():
        sure = [rows for rows in finds if (rows[:, 5] >= _SURE).any()]
        incomplete += finds if len(sure) / len(finds) >= _CARELESS_SHARE else sure
    return np.concatenate(incomplete)


def with_unlabelled(pictures: Sequence[LabelledPicture], rows: NDArray[np.float64]) -> list[LabelledPicture]:
    """Sure finds become people, and the rest ignored regions."""
    pictures = list(pictures)
    for index in np.unique(rows[:, 0]).astype(int):
        old, own = pictures[index], rows[rows[:, 0] == index]
        pictures[index] = replace(
            old,
            xyxy=np.concatenate([old.xyxy, own[:, 1:5]]),
            ignore=np.concatenate([old.ignore, own[:, 5] < _SURE]),
            visibility=np.concatenate([old.visibility, np.ones(len(own))]),
        )
    return pictures
