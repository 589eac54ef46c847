"""Where the frames lie in a NorPix .seq video, the container that Caltech's pictures come in."""

import struct
from pathlib import Path

from passerby.errors import DataError

_HEADER_BYTES = 1024
_MAGIC = b"\xed\xfe\x00\x00"
_CODEC_AT = 568
_JPEG_AND_PNG = {102, 201, 1, 2}
_LENGTH_BYTES = 4
_STAMP_BYTES = 8


def frame_spans(path: Path) -> list[tuple[int, int]]:
    """The offset and length of each whole frame.

    A record is its own length, the picture, and a time stamp that some recorders pad with eight zero bytes.
    """
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        header = file.read(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES or not header.startswith(_MAGIC):
            raise DataError(f"{path}: not a NorPix .seq video")
        (codec,) = struct.unpack_from("<I", header, _CODEC_AT)
        if codec not in _JPEG_AND_PNG:
            raise DataError(f"{path}: only JPEG and PNG frames can be read, not image format {codec}")
        spans, offset = [], _HEADER_BYTES
        while offset + _LENGTH_BYTES <= size:
            file.seek(offset)
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            if length > _LENGTH_BYTES and offset + length <= size:
                spans.append((offset + _LENGTH_BYTES, length - _LENGTH_BYTES))
            elif length:  # A length of zero is the padding.
                break
            offset += length + _STAMP_BYTES
    return spans
