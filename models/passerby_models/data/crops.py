"""Training crops: whole rescaled pictures as in the papers, or mosaics built round chosen people."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from passerby.errors import DataError
from passerby.vision.geometry import LAST_PASS_HEIGHT
from passerby.vision.levels import brighten
from passerby.vision.picture import Pixels
from passerby.vision.plan import PADDING_GREY
from passerby_models.data import appearance
from passerby_models.data.crowding import add_passer, occlude
from passerby_models.data.labels import LabelledPicture
from passerby_models.data.store import PictureStore
from passerby_models.data.viewpoint import steepen
from passerby_models.specs import Recipe

Rows = NDArray[np.float64]
"""(N, 5) boxes, each followed by 1 if it is ignored."""
Region = tuple[int, int, int, int]
"""Left, top, width and height."""

_UPRIGHT = 0.55
"""People narrower than this share of their height look like pedestrians, and are drawn more often."""
_BACKGROUND_SHARE = 0.42
_SQUAT, _SQUAT_HEIGHT = 0.7, 36
"""A box wider than this share and lower than this is a head or a torso, too small to tell from a blob."""
_LEAST_VISIBLE = 0.3
_LEAST_PATCH = 24
_BRIGHTENED_SHARE = 0.7
"""The rest stand for the dark corners of bright pictures, which are served as they are."""


class Crops:
    def __init__(
        self,
        pictures: Sequence[LabelledPicture],
        recipe: Recipe,
        cache_bytes: int,
        hard: NDArray[np.float64] | None = None,
    ) -> None:
        """`hard` holds the rows of `mining.mine`."""
        self.hard = np.empty((0, 7)) if hard is None else hard
        self.hard_shares = (self.hard[:, 6] ** 2).cumsum()
        self.pictures = pictures
        self.recipe = recipe
        self.store = PictureStore(pictures, cache_bytes)
        people = [np.flatnonzero(~_ignored(picture)) for picture in pictures]
        counts = [len(indices) for indices in people]
        if not sum(counts):
            raise DataError("the training labels hold no person")
        self.owners = np.repeat(np.arange(len(pictures)), counts)
        self.people = np.concatenate([p.xyxy[indices] for p, indices in zip(pictures, people, strict=True)])
        width, height = (self.people[:, 2:] - self.people[:, :2]).T
        weights = np.where(width < _UPRIGHT * height, 4.0, 1.0) * np.clip((height - 12) / 48, 0.01, 1)
        weights /= np.repeat(counts, counts) ** 0.3  # A crowd comes along with each of its members.
        self.shares = weights.cumsum() / weights.sum()

    def draw(self, rng: np.random.Generator) -> tuple[Pixels, Rows]:
        width, height = self.recipe.crop_wh
        canvas = np.full((height, width, 3), PADDING_GREY, np.uint8)
        if self.recipe.mosaic:
            return self._mosaic(canvas, rng)
        index = int(rng.integers(len(self.pictures)))
        people = self.pictures[index].xyxy[~_ignored(self.pictures[index])]
        person = people[rng.integers(len(people))] if len(people) else None
        rows, _ = self._paste(canvas, (0, 0, width, height), index, rng.uniform(*self.recipe.rescale), person, rng)
        return appearance.rebrighten(canvas, rng), rows

    def _mosaic(self, canvas: Pixels, rng: np.random.Generator) -> tuple[Pixels, Rows]:
        height, width = canvas.shape[:2]
        if rng.random() < 0.15:  # Padding, as on a served frame.
            height -= int(rng.integers(height // 3))
            width -= int(rng.integers(width // 4))
        regions = [(0, 0, width, height)]
        for _ in range(rng.choice(4, p=(0.35, 0.25, 0.2, 0.2))):
            regions += _halves(regions.pop(0), rng)
        parts = [np.empty((0, 5))]
        while regions:
            left, top, width, height = region = regions.pop()
            if min(width, height) < _LEAST_PATCH:
                continue
            rows, (used_w, used_h) = self._paste(canvas, region, *self._choose(height, rng), rng)
            parts.append(rows)
            regions += [
                (left + used_w, top, width - used_w, used_h),
                (left, top + used_h, width, height - used_h),
            ]
        rows = np.concatenate(parts)
        for _ in range(rng.integers(3)):
            rows = add_passer(canvas, rows, rng)
        if self.recipe.occlusion:
            occlude(canvas, rows, self.recipe.occlusion, rng)
        if rng.random() < self.recipe.steep:
            canvas, xyxy = steepen(canvas, rows, rng)
            rows = self._cut(xyxy, rows[:, 4] == 1, (0, 0, *self.recipe.crop_wh))
        camera = rng.random()
        if camera < self.recipe.night:
            canvas = appearance.night(canvas, rng)
        elif camera < self.recipe.night + self.recipe.thermal:
            canvas = appearance.thermal(canvas, rng)
        canvas = appearance.degrade(canvas, rng)
        if self.recipe.brighten and rng.random() < _BRIGHTENED_SHARE:
            canvas = brighten(canvas)
        return canvas, rows

    def _choose(self, room: int, rng: np.random.Generator) -> tuple[int, float, NDArray[np.float64] | None]:
        """A picture, its scale and the person to show, for a patch `room` pixels high."""
        if rng.random() < _BACKGROUND_SHARE:
            if not len(self.hard) or rng.random() > self.recipe.hard:
                return int(rng.integers(len(self.pictures))), math.exp(rng.uniform(-1.6, 0.2)), None
            row = self.hard[self.hard_shares.searchsorted(rng.random() * self.hard_shares[-1])]
            return (
                int(row[0]),
                min(row[5] * math.exp(rng.uniform(-0.4, 0.2)), room / (row[4] - row[2])),
                row[1:5],
            )
        chosen = int(self.shares[:-1].searchsorted(rng.random()))
        left, top, right, bottom = person = self.people[chosen]
        height = bottom - top
        # Only upright people are worth seeing very small: shrunk portraits teach false alarms.
        low = max(19, height / 12) if right - left < _UPRIGHT * height else max(_SQUAT_HEIGHT, height / 6)
        high = min(LAST_PASS_HEIGHT, 1.5 * height, room)
        low = min(low, high)
        skew = 0.6 if room > 180 else 1.3  # Tall patches are the only chance to show tall people.
        return int(self.owners[chosen]), low * (high / low) ** (rng.random() ** skew) / height, person

    def _paste(
        self,
        canvas: Pixels,
        region: Region,
        index: int,
        scale: float,
        person: NDArray[np.float64] | None,
        rng: np.random.Generator,
    ) -> tuple[Rows, tuple[int, int]]:
        """Fill as much of the region as the scaled picture covers. Returns its boxes and the size used."""
        stretch = math.exp(rng.uniform(-0.15, 0.15)) if self.recipe.mosaic else 1.0
        source, size = self.store.get(index, scale)
        window, used, factors, origin = [], [], [], []
        for axis, zoom in enumerate((scale * stretch, scale)):
            length = source.shape[1 - axis]
            ratio = length / size[axis]
            shown = max(1, min(region[2 + axis], int(size[axis] * zoom)))
            span = max(1, min(length, round(shown / zoom * ratio)))
            if person is None:
                start = rng.uniform(0, length - span)
            else:  # Anywhere that shows the person, or nearly all of them.
                low, high = person[axis] * ratio, person[axis + 2] * ratio
                slack = 0.15 * (high - low)
                start = low + slack + rng.random() * (high - low - span - 2 * slack)
            first = min(max(round(start), 0), length - span)
            window.append(slice(first, first + span))
            used.append(shown)
            factors.append(shown / span * ratio)
            origin.append(first / ratio)
        width, height = used
        patch = cv2.resize(source[window[1], window[0]], (width, height))
        xyxy = (self.pictures[index].xyxy - origin * 2) * (factors * 2)
        if rng.random() < 0.5:
            patch = cv2.flip(patch, 1)
            xyxy[:, [0, 2]] = width - xyxy[:, [2, 0]]
        left, top = region[:2]
        canvas[top : top + height, left : left + width] = (
            appearance.relight(np.asarray(patch), rng) if self.recipe.mosaic else patch
        )
        return self._cut(xyxy, _ignored(self.pictures[index]), (left, top, width, height)), (width, height)

    def _cut(self, xyxy: NDArray[np.float64], ignored: NDArray[np.bool_], region: Region) -> Rows:
        """Clip boxes to a patch. People too small or mostly cut off are ignored, never background."""
        clipped = np.minimum(np.maximum(xyxy, 0), region[2:] * 2)
        sizes = clipped[:, 2:] - clipped[:, :2]
        mostly_out = 2 * sizes.prod(1) < (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
        ignored = ignored | mostly_out | (sizes[:, 1] < self.recipe.min_height)
        if self.recipe.mosaic:
            ignored |= (sizes[:, 0] > _SQUAT * sizes[:, 1]) & (sizes[:, 1] < _SQUAT_HEIGHT)
        return np.column_stack([clipped + region[:2] * 2, ignored])[sizes.min(1) >= 1]


def _ignored(picture: LabelledPicture) -> NDArray[np.bool_]:
    return picture.ignore | (picture.visibility < _LEAST_VISIBLE)


def _halves(region: Region, rng: np.random.Generator) -> list[Region]:
    left, top, width, height = region
    share = rng.uniform(0.3, 0.7)
    if rng.random() < width**2 / (width**2 + height**2):
        cut = int(width * share)
        return [(left, top, cut, height), (left + cut, top, width - cut, height)]
    cut = int(height * share)
    return [(left, top, width, cut), (left, top + cut, width, height - cut)]
