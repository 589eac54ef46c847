"""Detection in the caller's own process."""

from pathlib import Path
from typing import Unpack

from passerby.runtime.bundle import SHIPPED
from passerby.runtime.model import Model
from passerby.vision.detections import Detections
from passerby.vision.options import OptionKeywords, Options
from passerby.vision.picture import PictureLike, open_picture
from passerby.vision.search import Search


class Detector:
    """A loaded model. Threads may share one.

    `model` is a shipped name or a bundle's folder. `threads` defaults to the cores that the process may use.
    """

    def __init__(
        self,
        model: str | Path = SHIPPED[0],
        *,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.model = Model.load(model, backend, precision, threads)

    def detect(self, picture: PictureLike, **options: Unpack[OptionKeywords]) -> Detections:
        """Find the people in a file's bytes, a path, a Pillow image or an (H, W, 3) uint8 RGB array."""
        search = Search(open_picture(picture), Options(**options), self.model.bundle.calibration)
        return self.model.detect(search)
