"""Measures of boxes: rows that start with left, top, right and bottom."""

import numpy as np
from numpy.typing import NDArray


def heights_of(xyxy: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rounded, because (y + 30) - y can fall just short of 30 and so into another band."""
    return (xyxy[:, 3] - xyxy[:, 1]).round(9)


def areas(xyxy: NDArray[np.float64]) -> NDArray[np.float64]:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])


def intersections(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """(N, M) shared areas."""
    width = np.minimum(a[:, None, 2], b[:, 2]) - np.maximum(a[:, None, 0], b[:, 0])
    height = np.minimum(a[:, None, 3], b[:, 3]) - np.maximum(a[:, None, 1], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)
