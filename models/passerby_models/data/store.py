"""Decoded pictures, under a fixed memory budget."""

import math
from collections import OrderedDict
from collections.abc import Sequence

from passerby.errors import DataError, InvalidRequest
from passerby.vision.picture import EncodedPicture, Pixels, resize
from passerby_models.data.labels import LabelledPicture


class PictureStore:
    """Keeps the most recently used pictures, each at the halvings that were asked for."""

    def __init__(self, pictures: Sequence[LabelledPicture], budget_bytes: int) -> None:
        self.pictures = pictures
        self.free = budget_bytes
        self._kept: OrderedDict[tuple[int, int], tuple[Pixels, tuple[int, int]]] = OrderedDict()

    def get(self, index: int, scale: float) -> tuple[Pixels, tuple[int, int]]:
        """The smallest halving of a picture that is at least `scale` of it, and its full size."""
        key = (index, max(0, int(-math.log2(scale))))
        if key not in self._kept:
            self._kept[key] = self._load(*key)
            self.free -= self._kept[key][0].nbytes
        self._kept.move_to_end(key)
        found = self._kept[key]
        while self.free < 0:
            self.free += self._kept.popitem(last=False)[1][0].nbytes
        return found

    def _load(self, index: int, halvings: int) -> tuple[Pixels, tuple[int, int]]:
        if halvings:
            pixels, size = self.get(index, 1.0)
            return resize(pixels, (max(1, size[0] >> halvings), max(1, size[1] >> halvings))), size
        try:
            picture = EncodedPicture(self.pictures[index].read())
            return picture.pixels(), picture.size_wh
        except InvalidRequest as error:
            raise DataError(f"{self.pictures[index].path}: {error}") from None
