"""A detector run over labelled pictures."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from passerby.errors import DataError, InvalidOption, InvalidRequest
from passerby_models.data.labels import LabelledPicture


class Detections(Protocol):
    @property
    def xyxy(self) -> NDArray[np.floating[Any]]: ...

    @property
    def confidence(self) -> NDArray[np.floating[Any]]: ...


def detect_all(detect: Callable[[bytes], Detections], pictures: Sequence[LabelledPicture]) -> list[NDArray[np.float64]]:
    """One (N, 5) array of x1, y1, x2, y2, score per picture. A terminal shows progress on stderr."""
    results = []
    for picture in tqdm(pictures, desc="Detecting", unit="picture", leave=False, disable=None):
        try:
            found = detect(picture.read())
        except InvalidOption:
            raise
        except InvalidRequest as error:
            raise DataError(f"{picture.path} (picture {picture.id}): {error}") from error
        results.append(np.column_stack([found.xyxy, found.confidence]).astype(np.float64))
    return results
