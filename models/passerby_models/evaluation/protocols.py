"""The rules by which each benchmark scores a detector."""

from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from passerby.vision.boxes import heights_of

_REFERENCES = tuple(10 ** (step / 4) for step in range(-8, 1))


@dataclass(frozen=True)
class Subset:
    """The people who count. Both visibility bounds are inclusive."""

    height: tuple[float, float]
    visibility: tuple[float, float]


@dataclass(frozen=True)
class Protocol:
    subsets: dict[str, Subset]
    aspect: float | None = None
    """Width over height that counted boxes and detections are given before matching."""
    border_xyxy: tuple[float, float, float, float] = (-inf, -inf, inf, inf)
    """People who reach outside this do not count."""
    top_height_counts: bool = False
    """Whether a subset's upper height bound is inclusive."""
    max_detections: int | None = None
    """How many of a picture's best detections are looked at."""
    references: tuple[float, ...] = _REFERENCES
    """The false positives per image at which the miss rate is read."""
    floor: float = 0.0
    """The least miss rate that enters the average."""

    def counts(self, subset: Subset, xyxy: NDArray[np.float64], visibility: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of these (N, 4) people belong to the subset."""
        height, (low, high) = heights_of(xyxy), subset.height
        return (
            (height >= low)
            & (height <= high if self.top_height_counts else height < high)
            & (visibility >= subset.visibility[0])
            & (visibility <= subset.visibility[1])
            & (xyxy[:, :2] >= self.border_xyxy[:2]).all(axis=1)
            & (xyxy[:, 2:] <= self.border_xyxy[2:]).all(axis=1)
        )


_MOSTLY_VISIBLE = (0.65, inf)
_UNOCCLUDED = (inf, inf)

PROTOCOLS = {
    "streets": Protocol(
        {
            "all": Subset((20, inf), _MOSTLY_VISIBLE),
            "far": Subset((20, 30), _MOSTLY_VISIBLE),
            "medium": Subset((30, 80), _MOSTLY_VISIBLE),
            "near": Subset((80, inf), _MOSTLY_VISIBLE),
        },
        aspect=0.41,
        floor=1e-10,
    ),
    "citypersons": Protocol(
        {
            "reasonable": Subset((50, inf), _MOSTLY_VISIBLE),
            "reasonable_small": Subset((50, 75), _MOSTLY_VISIBLE),
            "reasonable_occ=heavy": Subset((50, inf), (0.2, 0.65)),
            "all": Subset((20, inf), (0.2, inf)),
            "bare": Subset((50, inf), (0.9, inf)),
            "partial": Subset((50, inf), (0.65, 0.9)),
            "heavy": Subset((50, inf), (0, 0.65)),
        },
        top_height_counts=True,
        max_detections=1000,
        references=tuple(round(reference, 4) for reference in _REFERENCES),
    ),
    "caltech": Protocol(
        {
            "reasonable": Subset((50, inf), _MOSTLY_VISIBLE),
            "all": Subset((20, inf), (0.2, inf)),
            "scale=large": Subset((100, inf), _UNOCCLUDED),
            "scale=near": Subset((80, inf), _UNOCCLUDED),
            "scale=medium": Subset((30, 80), _UNOCCLUDED),
            "scale=far": Subset((20, 30), _UNOCCLUDED),
            "occ=none": Subset((50, inf), _UNOCCLUDED),
            "occ=partial": Subset((50, inf), (0.65, 1)),
            "occ=heavy": Subset((50, inf), (0.2, 0.65)),
        },
        aspect=0.41,
        border_xyxy=(5, 5, 635, 475),
    ),
}
