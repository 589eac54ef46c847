"""From the network's raw scores to the chance that a box is a person."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PerBand = tuple[float, float, float]
_EDGE = 1e-7


@dataclass(frozen=True)
class Calibration:
    """confidence = sigmoid(slope * logit(score) + intercept), for each band of working height."""

    slope: PerBand = (1.0, 1.0, 1.0)
    intercept: PerBand = (0.0, 0.0, 0.0)
    height_error: PerBand = (0.05, 0.05, 0.05)
    """The logistic scale of the error in log height."""
    min_confidence: float = 0.3
    """The default threshold."""

    def __post_init__(self) -> None:
        bands = np.array([self.slope, self.height_error, self.intercept], np.float64)
        sound = bands.shape == (3, 3) and np.isfinite(bands).all() and (bands[:2] > 0).all()
        if not sound or not 0 <= self.min_confidence <= 1:
            raise ValueError("a calibration needs three positive slopes and errors, and a threshold from 0 to 1")

    def confidence(self, scores: NDArray[np.float64], bands: NDArray[np.intp]) -> NDArray[np.float64]:
        mapped = np.array(self.slope)[bands] * logit(scores) + np.array(self.intercept)[bands]
        return 0.5 + 0.5 * np.tanh(mapped / 2)

    def floor(self, confidence: float) -> float:
        """A raw score below which no band reaches `confidence`, even after rounding."""
        confidence -= 1e-5
        if confidence <= 0:
            return 0.0
        wanted = math.log(confidence / (1 - confidence))
        lowest = min((wanted - b) / a for a, b in zip(self.slope, self.intercept, strict=True))
        return 0.5 + 0.5 * math.tanh(lowest / 2)


def logit(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.log((scores + _EDGE) / (1 - scores + _EDGE))
