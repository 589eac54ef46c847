"""Frames from video files. FFmpeg's own log stays off, as PyAV leaves it, because it quotes addresses."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from passerby.errors import DamagedPicture, UnsupportedFormat
from passerby.vision.picture import MAX_PIXELS, Pixels

VIDEO_SUFFIXES = (
    ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mjpg",
    ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv",
)  # fmt: skip
_MISSING_SECONDS = 1.0
"""A file that ends this long before its stated end has been cut short."""


@dataclass(frozen=True, slots=True)
class VideoFrame:
    index: int
    """Its position in the source, counting the frames that a rate cap left out."""
    time: float
    """Seconds from a file's first frame, or a camera's Unix time of arrival."""
    decoded: av.VideoFrame

    def pixels(self) -> Pixels:
        """Upright (H, W, 3) RGB."""
        rgb = self.decoded.to_ndarray(format="rgb24")
        return np.ascontiguousarray(np.rot90(rgb, round(self.decoded.rotation / 90)), np.uint8)


class RateCap:
    """Lets through the first frame in each 1/`fps` of a second."""

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._slot: int | None = None

    def allows(self, time: float) -> bool:
        if self._fps is None:
            return True
        previous, self._slot = self._slot, int(time * self._fps + 1e-6)
        return self._slot != previous


def video_stream(container: av.container.InputContainer) -> av.VideoStream:
    if not container.streams.video or container.format.name == "tty":  # FFmpeg would play a text file.
        raise UnsupportedFormat("it holds no video")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise UnsupportedFormat("its video is in a format with no decoder")
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
    return stream


class VideoFile:
    def __init__(self, path: Path, fps: float | None = None) -> None:
        self.path = path
        self.fps = fps
        self.seconds: float | None = None
        """The length, once reading has begun and if the file states it."""

    def __iter__(self) -> Iterator[VideoFrame]:
        """Every frame that the cap allows. A damaged file raises after the frames that could be read."""
        try:
            with av.open(f"file:{self.path}") as container:
                yield from self._decode(container)
        except av.FFmpegError as error:
            raise DamagedPicture(f"the video cannot be read: {error.strerror}") from None

    def _decode(self, container: av.container.InputContainer) -> Iterator[VideoFrame]:
        stream = video_stream(container)
        stream.codec_context.thread_type = "AUTO"
        if stream.duration and stream.time_base:
            self.seconds = float(stream.duration * stream.time_base)
        elif container.duration:
            self.seconds = container.duration / av.time_base
        rate, cap = float(stream.guessed_rate or 25), RateCap(self.fps)
        index, first, end = 0, None, 0.0
        for packet in container.demux():  # Every stream, since the stated length may be the sound's.
            if packet.pts is not None and packet.time_base:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not stream:
                continue
            for decoded in stream.decode(packet):
                time = index / rate if decoded.time is None else decoded.time
                first = time if first is None else first
                if cap.allows(time - first):
                    yield VideoFrame(index, round(time - first, 4), decoded)
                index += 1
        if not index:
            raise DamagedPicture("the video holds no frame that can be decoded")
        if end and self.seconds and end < self.seconds - _MISSING_SECONDS:
            raise DamagedPicture(f"the video is cut short: it ends at {end:.1f} of {self.seconds:.1f} seconds")
