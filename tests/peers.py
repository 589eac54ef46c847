"""What the gRPC, camera and page tests talk to: outside programs, and a service whose workers can be held."""

import os
import queue
import shutil
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
import trustme

from passerby.v1 import detector_pb2_grpc
from tests.servers import serving, wait_for

_GATED = """
import os, pathlib, sys, time
from passerby.cli.main import main
from passerby.runtime.onnx_cpu import OnnxCpu

gate, run = pathlib.Path(os.environ["GATE"]), OnnxCpu.run

def gated(*args, **keywords):
    while gate.exists():
        gate.with_name("reached").touch()
        if gate.with_name("fatal").exists():
            raise SystemExit
        time.sleep(0.01)
    return run(*args, **keywords)

OnnxCpu.run = gated
sys.exit(main())
"""


def program(name):
    """Its path, from PATH or the checkout's .tools."""
    path = shutil.which(name) or shutil.which(name, path=Path(__file__).parents[1] / ".tools" / "bin")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def certificates(folder):
    """The flags that turn TLS on, and the certificate to trust."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    return ["--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"], folder / "ca.pem"


class Gate:
    """Inside `with`, no inference finishes; with a file named `fatal` in the folder, its worker dies."""

    def __init__(self, folder):
        self.path, self.reached = folder / "gate", folder / "reached"

    def __enter__(self):
        self.reached.unlink(missing_ok=True)
        self.path.touch()
        return self

    def __exit__(self, *_):
        self.path.unlink()

    def wait_for_worker(self):
        wait_for(self.reached.exists)


@contextmanager
def gated_serving(folder, *flags):
    gate = Gate(folder)
    command = [sys.executable, "-c", _GATED]
    with serving("--backend", "onnxruntime", *flags, env={"GATE": str(gate.path)}, command=command) as server:
        server.gate = gate
        yield server


@contextmanager
def stub_for(server, options=()):
    with grpc.insecure_channel(server.addresses["grpc"], [("grpc.enable_http_proxy", 0), *options]) as channel:
        stub = detector_pb2_grpc.DetectorStub(channel)
        stub.channel = channel
        yield stub


class OpenStream:
    """A stream that is fed by hand."""

    def __init__(self, stub):
        self._frames = queue.SimpleQueue()
        self.call = stub.Stream(iter(self._frames.get, None), timeout=120)
        self.call.initial_metadata()

    def send(self, *frames):
        for frame in frames:
            self._frames.put(frame)

    def take(self, count):
        return [next(self.call) for _ in range(count)]

    def rest(self):
        self._frames.put(None)
        return list(self.call)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._frames.put(None)
        self.call.cancel()


def outcomes(results):
    """(camera, frame, kind) for each result, with an error's code as its kind."""
    return [(r.camera_id, r.frame_id, r.error.code or r.WhichOneof("outcome")) for r in results]
