"""A live source, read without pause so that its newest frame is always the one on offer."""

import logging
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator

import av

from passerby.client.sources import Source
from passerby.errors import PasserbyError, Unavailable
from passerby.vision.video import RateCap, VideoFrame, video_stream

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_OPTIONS = {
    "rtsp_transport": "tcp",  # UDP smears frames when packets are lost.
    "allowed_media_types": "video",
    "analyzeduration": "500000",  # Microseconds. What is read while probing is late by as much.
}
_MAC_WEBCAM = {"framerate": "30"}  # FFmpeg's default of 29.97 is refused.


class Camera:
    """Reconnects, with back-off, until it is closed."""

    def __init__(self, source: Source, fps: float | None, timeout: float) -> None:
        self.skipped: deque[tuple[int, float]] = deque(maxlen=100_000)
        """The index and time of each frame that was replaced before it was taken."""
        self._source, self._cap, self._timeout = source, RateCap(fps), timeout
        self._changed = threading.Condition()
        self._newest: VideoFrame | None = None
        self._closed = threading.Event()
        self._count = 0
        self._trouble: str | None = None
        self._pause = _FIRST_PAUSE
        threading.Thread(target=self._run, name="passerby-camera", daemon=True).start()

    def __iter__(self) -> Iterator[VideoFrame]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._closed.is_set())
                frame, self._newest = self._newest, None
            if frame is None:
                return
            yield frame

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._read()
                trouble = "the stream ended"
            except Exception as error:
                trouble = self._describe(error)
            if trouble != self._trouble and not self._closed.is_set():
                log.warning("%s: %s; reconnecting", self._source.name, trouble)
            self._trouble = trouble
            self._closed.wait(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _read(self) -> None:
        source = self._source
        options = _OPTIONS | (_MAC_WEBCAM if source.format and sys.platform == "darwin" else {})
        with av.open(source.location, "r", source.format, options, timeout=self._timeout) as container:
            stream = video_stream(container)
            stream.codec_context.thread_type = "SLICE"  # Frame threads would hold back one frame each.
            last = time.monotonic()
            for packet in container.demux(stream):
                if self._closed.is_set():
                    return
                try:
                    for decoded in stream.decode(packet):
                        last = time.monotonic()
                        self._offer(decoded, last)
                except av.InvalidDataError:
                    pass  # The next key frame mends it, or the check below gives up.
                if time.monotonic() - last > 3 * self._timeout:
                    raise Unavailable("data arrives, but no frame can be decoded")

    def _offer(self, decoded: av.VideoFrame, arrived: float) -> None:
        if self._trouble is not None or not self._count:
            log.info("%s: receiving %dx%d", self._source.name, decoded.width, decoded.height)
        self._trouble, self._pause = None, _FIRST_PAUSE
        if self._cap.allows(arrived):
            with self._changed:
                if self._newest:
                    self.skipped.append((self._newest.index, self._newest.time))
                self._newest = VideoFrame(self._count, round(time.time(), 3), decoded)
                self._changed.notify()
        self._count += 1

    def _describe(self, error: Exception) -> str:
        """Never a library error's own text, which quotes the address."""
        if isinstance(error, av.ExitError):
            return f"no data for {self._timeout:g} seconds"
        if isinstance(error, av.FFmpegError):
            return str(error.strerror)
        return str(error) if isinstance(error, PasserbyError) else type(error).__name__
