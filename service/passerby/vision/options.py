"""What a caller may ask for, the same on every interface."""

from dataclasses import dataclass
from numbers import Integral
from typing import TypedDict

from passerby.errors import InvalidOption

MIN_HEIGHT_RANGE = (4.0, 100_000.0)
MOST_DETECTIONS = 10_000


class OptionKeywords(TypedDict, total=False):
    """`Options` as keyword arguments."""

    min_confidence: float | None
    min_confidence_far: float | None
    min_confidence_medium: float | None
    min_confidence_near: float | None
    min_height: float | None
    max_detections: int


@dataclass(frozen=True, slots=True)
class Options:
    min_confidence: float | None = None
    """Replaces the bundle's default threshold in every band."""
    min_confidence_far: float | None = None
    min_confidence_medium: float | None = None
    min_confidence_near: float | None = None
    min_height: float | None = None
    """The smallest person to find, in the picture's pixels. It sets the working scale and filters nothing."""
    max_detections: int = 1000

    def __post_init__(self) -> None:
        for name in ("min_confidence", "min_confidence_far", "min_confidence_medium", "min_confidence_near"):
            self._check(name, 0, 1)
        self._check("min_height", *MIN_HEIGHT_RANGE)
        if not isinstance(self.max_detections, Integral):
            raise InvalidOption(f"max_detections must be a whole number, not {self.max_detections!r}")
        self._check("max_detections", 1, MOST_DETECTIONS)

    def _check(self, name: str, low: float, high: float) -> None:
        value = getattr(self, name)
        if value is not None and not low <= value <= high:
            raise InvalidOption(f"{name} must be from {low:g} to {high:g}, not {value}")

    def thresholds(self, default: float) -> list[float]:
        """The least confidence to report in the far, medium and near bands."""
        shared = default if self.min_confidence is None else self.min_confidence
        own = (self.min_confidence_far, self.min_confidence_medium, self.min_confidence_near)
        return [shared if value is None else value for value in own]
