"""The API key and TLS, in the service, the client and the camera command."""

import json
import os
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import passerby
from passerby.errors import Unauthorized, Unavailable
from passerby.v1 import detector_pb2 as pb
from passerby.v1 import detector_pb2_grpc
from tests.peers import certificates
from tests.pictures import astronaut, encode
from tests.servers import PASSERBY, serving
from tests.videos import write_video

KEY = "open-sesame"
JPEG = encode(astronaut()[::4, ::4])


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    flags, authority = certificates(tmp_path_factory.mktemp("tls"))
    with serving("--api-key", KEY, *flags) as server:
        yield server.addresses["grpc"], authority
        assert KEY not in server.log


def test_the_right_key_and_certificate_get_in(secure):
    with passerby.Client(secure[0], api_key=KEY, ca_cert=secure[1]) as client:
        assert client.detect(JPEG).size_wh == (128, 128)
        assert [result.detections.size_wh for result in client.stream([JPEG])] == [(128, 128)]


@pytest.mark.parametrize(("key", "cause"), [(None, "needs an API key"), ("guess", "is wrong")])
def test_a_missing_or_wrong_key_is_refused_and_not_retried(secure, key, cause):
    with passerby.Client(secure[0], api_key=key, ca_cert=secure[1], timeout=float("inf")) as client:
        with pytest.raises(Unauthorized, match=cause):
            client.detect(JPEG)
        with pytest.raises(Unauthorized, match=cause):
            list(client.stream([JPEG]))


@pytest.mark.parametrize("tls", [False, True])
def test_plain_text_and_an_untrusted_certificate_do_not_connect(secure, tls):
    with passerby.Client(secure[0], api_key=KEY, tls=tls, timeout=0.5) as client, pytest.raises(Unavailable):
        list(client.stream([JPEG]))


def test_health_needs_no_key_and_the_key_has_a_second_header(secure):
    with grpc.secure_channel(secure[0], grpc.ssl_channel_credentials(secure[1].read_bytes())) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        detect = detector_pb2_grpc.DetectorStub(channel).Detect
        assert detect.future(pb.Frame(encoded=JPEG)).code() == grpc.StatusCode.UNAUTHENTICATED
        assert detect(pb.Frame(encoded=JPEG), metadata=[("x-api-key", KEY)]).HasField("detections")


@pytest.mark.parametrize("key", [KEY, "guess"])
def test_the_camera_command(secure, tmp_path, key):
    video = write_video(tmp_path / "a.mp4", 3)
    command = [*PASSERBY, "camera", video, "--server", secure[0], "--ca-cert", secure[1], "--send", "jpeg"]
    environment = os.environ | {"PASSERBY_API_KEY": key}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    examined = ["predictions" in json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, examined) == ((0, [True] * 3) if key == KEY else (1, []))
    assert ("the API key is wrong" in done.stderr) == (key != KEY)
