"""What goes into a stream and what comes out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from passerby import wire
from passerby.errors import PasserbyError
from passerby.v1 import detector_pb2 as pb
from passerby.vision.detections import Detections
from passerby.vision.picture import PictureLike, open_picture
from passerby.vision.raw import RawPicture

Sendable = PictureLike | RawPicture


@dataclass(frozen=True, eq=False)
class Frame:
    picture: Sendable = field(repr=False)
    camera_id: str = ""
    frame_id: int | None = None
    """The default is the frame's position in the stream."""
    context: Any = None
    """Anything that should come back with the result, such as a time. It is not sent."""


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's outcome: `detections`, `error` or `dropped`."""

    frame: Frame
    frame_id: int
    detections: Detections | None = None
    error: PasserbyError | None = None

    @property
    def camera_id(self) -> str:
        return self.frame.camera_id

    @property
    def dropped(self) -> bool:
        """Whether a newer frame from the same camera took this one's place."""
        return self.detections is None and self.error is None


def serialize(head: pb.Frame, picture: Sendable, jpeg_quality: int | None) -> bytes:
    """A `Frame` message of `head` and a picture. Files go as they are, and pixels raw or as a JPEG."""
    if isinstance(picture, str | Path):
        picture = Path(picture).read_bytes()
    if isinstance(picture, bytes | bytearray | memoryview):
        return _with_encoded(head, bytes(picture))
    if isinstance(picture, RawPicture) and not jpeg_quality:
        return _with_raw(head, memoryview(picture.data), picture.size_wh, picture.format)
    opened = picture if isinstance(picture, RawPicture) else open_picture(picture)
    pixels = np.ascontiguousarray(opened.pixels())
    if jpeg_quality:
        return _with_encoded(head, simplejpeg.encode_jpeg(pixels, jpeg_quality, colorsubsampling="420"))
    return _with_raw(head, pixels.data, opened.size_wh, "rgb")


# Protobuf would copy the pixels three times. Messages laid end to end merge, so they are appended instead.


def _with_encoded(head: pb.Frame, data: bytes) -> bytes:
    return b"".join([head.SerializeToString(), _prefix(pb.Frame.ENCODED_FIELD_NUMBER, len(data)), data])


def _with_raw(head: pb.Frame, data: memoryview, size_wh: tuple[int, int], layout: str) -> bytes:
    raw = pb.RawPicture(width=size_wh[0], height=size_wh[1], format=wire.PIXEL_FORMATS[layout]).SerializeToString()
    raw += _prefix(pb.RawPicture.DATA_FIELD_NUMBER, data.nbytes)
    return b"".join([head.SerializeToString(), _prefix(pb.Frame.RAW_FIELD_NUMBER, len(raw) + data.nbytes), raw, data])


def _prefix(field_number: int, length: int) -> bytes:
    """A length-delimited field's tag, and its length as a varint."""
    prefix = bytearray([field_number << 3 | 2])
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length])
