"""JPEG decoding that accepts the flaws of real cameras, but never paints in missing data."""

import re
from collections.abc import Iterator

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

_LOST_DATA = re.compile("premature end|bad huffman|instead of rst", re.IGNORECASE)
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_START_OF_SCAN = 0xDA


def decode(data: bytes, header: Image.Image, scale: float) -> NDArray[np.uint8]:
    """RGB pixels, straight at a half, quarter or eighth where that is exact and no smaller than `scale`."""
    width, height = header.size
    factor = next(n for n in (8, 4, 2, 1) if n == 1 or (n * scale <= 1 and not (width % n or height % n)))
    space = "CMYK" if header.mode == "CMYK" else "RGB"
    # TurboJPEG reports only its first complaint, so stray bytes in the header would hide a cut further on.
    for tidied in (False, True):
        try:
            source = b"".join(segments(data)) if tidied else data
            pixels = simplejpeg.decode_jpeg(source, space, min_width=width // factor, min_height=height // factor)
            return pixels if space == "RGB" else np.asarray(header.convert("RGB"))
        except ValueError as error:
            if _LOST_DATA.search(complaint := str(error)):
                raise
    # Pillow reads padded scans and rare subsampling, but also paints missing data mid-grey without a word.
    pixels = np.asarray(header.convert("RGB"))
    if "before marker 0xd9" not in complaint and (pixels[-1, -8:] == 128).all():
        raise ValueError("its data ends before its last row")
    return pixels


def segments(data: bytes) -> Iterator[bytes]:
    """The header's segments without the bytes between them, then everything from the first scan on."""
    yield data[:2]
    at = 2
    while marker := _MARKER.search(data, at):
        start = marker.start()
        if data[start + 1] == _START_OF_SCAN:
            yield data[start:]
            return
        at = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield data[start:at]
