"""Brightening dark frames, for networks that were trained mostly by day."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_MEANS, _GAMMAS = (30, 50, 70), (0.5, 0.65, 1.0)
"""The gamma for each mean level. It changes smoothly, so that boxes do not flicker at dusk."""
_SAMPLES = 24
"""Along each side."""


def brightening(pixels: Any) -> NDArray[np.uint8] | None:
    """A table of new levels for a dark (H, W, 3) array or tensor, or None if it is bright enough. It clips nothing."""
    height, width = pixels.shape[:2]
    sample = pixels[:: max(1, height // _SAMPLES), :: max(1, width // _SAMPLES)]
    mean = int(sample.sum()) / (3 * sample.shape[0] * sample.shape[1])
    if mean >= _MEANS[-1]:
        return None
    return (255 * np.linspace(0, 1, 256) ** np.interp(mean, _MEANS, _GAMMAS)).round().astype(np.uint8)


def brighten(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    levels = brightening(pixels)
    return pixels if levels is None else np.asarray(cv2.LUT(pixels, levels))
