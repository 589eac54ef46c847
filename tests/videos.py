"""Small videos, and cameras on loopback that play them."""

import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import cv2
import numpy as np
import yaml

from tests.peers import free_port, program
from tests.pictures import astronaut, encode

FPS = 10
SIZE_WH = (160, 128)
_STILL = cv2.resize(astronaut(), SIZE_WH, interpolation=cv2.INTER_AREA)


def moving(index):
    return np.roll(_STILL, 3 * index, axis=1)


def _add_stream(container):
    stream = container.add_stream("h264", rate=FPS, options={"preset": "ultrafast", "tune": "zerolatency", "g": "5"})
    stream.codec_context.width, stream.codec_context.height = SIZE_WH
    return stream


def _encode(container, stream, index):
    frame = av.VideoFrame.from_ndarray(moving(index), format="rgb24")
    frame.pts, frame.time_base = index, Fraction(1, FPS)
    container.mux(stream.encode(frame))


def write_video(path, count, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = _add_stream(container)
        for index in range(count):
            _encode(container, stream, index)
        container.mux(stream.encode(None))
    return path


def read_video(path):
    """Each frame's time and RGB pixels."""
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


class RtspCamera:
    """MediaMTX with one path, `/live`, that only `viewer` with the password may read."""

    def __init__(self, folder, password):
        self.port, self._config = free_port(), folder / "mediamtx.yml"
        off = ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")
        users = [
            {"user": "any", "ips": ["127.0.0.1"], "permissions": [{"action": "publish"}]},
            {"user": "viewer", "pass": password, "permissions": [{"action": "read"}]},
        ]
        settings = {"rtspAddress": f"127.0.0.1:{self.port}", "rtspTransports": ["tcp"], "logLevel": "error"}
        settings |= {"authInternalUsers": users, "paths": {"live": {}}} | dict.fromkeys(off, False)
        self._config.write_text(yaml.safe_dump(settings))
        self._command = [program("mediamtx"), self._config]
        self._ended = threading.Event()

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self._config.parent)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        self._publisher = threading.Thread(target=self._publish, daemon=True)
        self._publisher.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self.kill()
        self._publisher.join(10)

    def _publish(self):
        address = f"rtsp://127.0.0.1:{self.port}/live"
        while not self._ended.wait(0.1):
            with suppress(av.FFmpegError), av.open(address, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
                stream, index = _add_stream(container), 0
                while not self._ended.wait(1 / FPS):
                    _encode(container, stream, index)
                    index += 1


@contextmanager
def mjpeg_camera():
    """An HTTP server. While its `frozen` is set, it holds its connections open and sends nothing."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            jpeg = encode(_STILL)
            part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
            with suppress(ConnectionError):
                while not ended.is_set():
                    if not server.frozen:
                        self.wfile.write(part)
                    time.sleep(1 / FPS)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.frozen = False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            ended.set()
            server.shutdown()
