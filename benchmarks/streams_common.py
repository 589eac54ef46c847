"""What the streaming benchmarks share: a picture, and a service of their own on loopback."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat, takewhile
from pathlib import Path

import psutil

import passerby
from passerby.client.frames import Sendable


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", type=Path, help="a JPEG file, which every frame repeats")
    parser.add_argument("--model", default="ccfnet")
    return parser


@contextmanager
def service(model: str) -> Iterator[tuple[str, psutil.Process]]:
    """The gRPC address and the process of a service with default settings."""
    flags = ["--port", "0", "--grpc-port", "0", "--log-format", "json", "--model", model]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PASSERBY_")}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([sys.executable, "-m", "passerby", "serve", *flags], stderr=log, env=environment)
        try:
            while not (ready := [line for line in Path(log.name).read_text().splitlines() if '"Ready"' in line]):
                if process.poll() is not None:
                    sys.exit(Path(log.name).read_text())
                time.sleep(0.1)
            yield json.loads(ready[0])["grpc"], psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()


def stream_for(client: passerby.Client, picture: Sendable, seconds: float) -> int:
    """Keep one lossless stream full for this long, and count its results."""
    end = time.perf_counter() + seconds
    frames = takewhile(lambda _: time.perf_counter() < end, repeat(picture))
    return sum(result.detections is not None for result in client.stream(frames, lossless=True))
