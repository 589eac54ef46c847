"""Uncompressed frames in the layouts that cameras and decoders give."""

from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np

from passerby.errors import DamagedPicture, EmptyPicture, InvalidOption, UnsupportedFormat
from passerby.vision.picture import Pixels
from passerby.vision.plan import scaled

PixelFormat = Literal["rgb", "bgr", "grey", "nv12"]

# Samples for two pixels, channels, and the conversion to RGB.
_LAYOUTS = {
    "rgb": (6, 3, None),
    "bgr": (6, 3, cv2.COLOR_BGR2RGB),
    "grey": (2, 1, cv2.COLOR_GRAY2RGB),
    "nv12": (3, 1, cv2.COLOR_YUV2RGB_NV12),
}
_SLACK = 2
"""Pixels by which a sender's rounding may differ."""


@dataclass(frozen=True)
class RawPicture:
    """8-bit samples with no padding between rows. Nothing is converted until `pixels` is called."""

    data: bytes = field(repr=False)
    size_wh: tuple[int, int]
    format: PixelFormat

    def __post_init__(self) -> None:
        width, height = self.size_wh
        if self.format not in _LAYOUTS:
            raise UnsupportedFormat(f"a raw picture's format must be one of {', '.join(_LAYOUTS)}")
        if width < 1 or height < 1:
            raise EmptyPicture(f"the raw picture is empty: its size is {width}x{height}")
        if self.format == "nv12" and (width % 2 or height % 2):
            raise DamagedPicture(f"an nv12 picture's sides must be even, not {width}x{height}")
        expected = width * height * _LAYOUTS[self.format][0] // 2
        if len(self.data) != expected:
            raise DamagedPicture(
                f"a {width}x{height} {self.format} picture has {expected:,} bytes, not {len(self.data):,}"
            )

    def pixels(self, scale: float = 1.0) -> Pixels:
        _, channels, conversion = _LAYOUTS[self.format]
        samples = np.frombuffer(self.data, np.uint8).reshape(-1, self.size_wh[0], channels)
        return samples if conversion is None else np.asarray(cv2.cvtColor(samples, conversion))


@dataclass(frozen=True)
class ShrunkPicture:
    """A frame of `size_wh` whose sender kept only the pixels that the search needs."""

    sent: RawPicture
    size_wh: tuple[int, int]

    def __post_init__(self) -> None:
        (width, height), (sent_width, sent_height) = self.size_wh, self.sent.size_wh
        stretched = abs(width * sent_height - height * sent_width) > _SLACK * (width + height)
        if stretched or width < sent_width or height < sent_height:
            raise DamagedPicture(f"{sent_width}x{sent_height} pixels are not a shrunk copy of {width}x{height}")

    def pixels(self, scale: float = 1.0) -> Pixels:
        needed = scaled(self.size_wh, min(scale, 1))
        if any(sent + _SLACK < side for sent, side in zip(self.sent.size_wh, needed, strict=True)):
            raise InvalidOption(f"the frame was shrunk too far for its min_height: send {needed[0]}x{needed[1]} pixels")
        return self.sent.pixels()
