"""The gRPC contract, through the generated stubs and grpcurl."""

import base64
import json
import subprocess
import sys
import time
from pathlib import Path

import cv2
import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2

from passerby import wire
from passerby.v1 import detector_pb2 as pb
from tests.peers import OpenStream, outcomes, program, stub_for
from tests.pictures import astronaut, encode
from tests.servers import PASSERBY, wait_for

RGB = astronaut()[:256:2, 96:352:2].copy()
JPEG = encode(RGB)


@pytest.fixture(scope="module")
def stub(server):
    with stub_for(server) as opened:
        yield opened


def raw(data, layout, size_wh=(128, 128), **fields):
    return pb.RawPicture(width=size_wh[0], height=size_wh[1], format=layout, data=bytes(data), **fields)


def layouts():
    grey = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)
    planar = cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_I420)
    nv12 = planar[:128].tobytes() + planar[128:].reshape(2, -1).T.tobytes()
    return {
        "jpeg": ({"encoded": JPEG}, JPEG),
        "rgb": ({"raw": raw(RGB.tobytes(), pb.PIXEL_FORMAT_RGB)}, RGB),
        "bgr": ({"raw": raw(RGB[..., ::-1].tobytes(), pb.PIXEL_FORMAT_BGR)}, RGB),
        "grey": ({"raw": raw(grey.tobytes(), pb.PIXEL_FORMAT_GREY)}, np.dstack([grey] * 3)),
        "nv12": ({"raw": raw(nv12, pb.PIXEL_FORMAT_NV12)}, cv2.cvtColor(planar, cv2.COLOR_YUV2RGB_I420)),
    }


@pytest.mark.parametrize("layout", layouts())
def test_each_layout_gives_what_the_detector_does(stub, detector, layout):
    sent, picture = layouts()[layout]
    result = stub.Detect(pb.Frame(camera_id="door", frame_id=2**63, min_confidence=0.05, **sent))
    expected = detector.detect(picture, min_confidence=0.05)
    assert (result.camera_id, result.frame_id, result.detections.model) == ("door", 2**63, "ccfnet")
    assert len(expected) and wire.read_detections(result.detections).to_dict() == expected.to_dict()


BAD = [
    ({}, "empty_picture", "INVALID_ARGUMENT"),
    ({"encoded": b""}, "empty_picture", "INVALID_ARGUMENT"),
    ({"encoded": b"some text"}, "unsupported_format", "INVALID_ARGUMENT"),
    ({"encoded": JPEG[: len(JPEG) // 2]}, "damaged_picture", "INVALID_ARGUMENT"),
    ({"raw": raw(b"short", pb.PIXEL_FORMAT_RGB)}, "damaged_picture", "INVALID_ARGUMENT"),
    ({"raw": raw(bytes(13), pb.PIXEL_FORMAT_NV12, (3, 3))}, "damaged_picture", "INVALID_ARGUMENT"),
    ({"raw": raw(b"", pb.PIXEL_FORMAT_RGB, (0, 0))}, "empty_picture", "INVALID_ARGUMENT"),
    ({"raw": raw(RGB.tobytes(), pb.PIXEL_FORMAT_UNSPECIFIED)}, "unsupported_format", "INVALID_ARGUMENT"),
    ({"raw": raw(RGB, pb.PIXEL_FORMAT_RGB, original_width=256)}, "damaged_picture", "INVALID_ARGUMENT"),
    (
        {"raw": raw(RGB, pb.PIXEL_FORMAT_RGB, original_width=256, original_height=256)},
        "invalid_option",
        "INVALID_ARGUMENT",
    ),
    (
        {"raw": raw(RGB, pb.PIXEL_FORMAT_RGB, original_width=128, original_height=256)},
        "damaged_picture",
        "INVALID_ARGUMENT",
    ),
    (
        {"raw": raw(RGB, pb.PIXEL_FORMAT_RGB, original_width=2**31, original_height=2**31)},
        "limit_exceeded",
        "RESOURCE_EXHAUSTED",
    ),
    ({"encoded": JPEG, "min_confidence": float("nan")}, "invalid_option", "INVALID_ARGUMENT"),
    ({"encoded": JPEG, "max_detections": 0}, "invalid_option", "INVALID_ARGUMENT"),
    ({"encoded": JPEG, "model": "absent"}, "unknown_model", "NOT_FOUND"),
    ({"encoded": encode(np.zeros((3000, 3000), np.uint8)), "min_height": 4}, "limit_exceeded", "RESOURCE_EXHAUSTED"),
]


@pytest.mark.parametrize(("fields", "code", "status"), BAD)
def test_a_bad_frame_fails_a_call_with_its_cause(stub, fields, code, status):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Detect(pb.Frame(**fields))
    assert caught.value.code().name == status
    assert dict(caught.value.trailing_metadata())["passerby-error"] == code


def test_bad_frames_fail_alone_and_lossless_frames_keep_their_order(stub):
    cases = [case for fields, code, _ in BAD for case in (({"encoded": JPEG}, "detections"), (fields, code))] * 3
    frames = (pb.Frame(frame_id=n, lossless=True, **fields) for n, (fields, _) in enumerate(cases))
    assert outcomes(stub.Stream(frames)) == [("", n, kind) for n, (_, kind) in enumerate(cases)]


def test_a_message_that_is_no_frame_and_a_long_id_fail_alone(stub):
    call = stub.channel.stream_stream("/passerby.v1.Detector/Stream", None, pb.Result.FromString)
    frames = [pb.Frame(camera_id=name, encoded=JPEG).SerializeToString() for name in ("x" * 999, "a")]
    assert outcomes(call(iter([b"\xff\xff", *frames]))) == [
        ("", 0, "invalid_request"),
        ("x" * 256, 0, "invalid_request"),
        ("a", 0, "detections"),
    ]


def test_raw_1080p_is_over_grpcs_default_cap_and_works(stub):
    picture = raw(bytes(1920 * 1080 * 3), pb.PIXEL_FORMAT_RGB, (1920, 1080))
    assert stub.Detect(pb.Frame(raw=picture, min_height=200)).detections.width == 1920


def test_every_frame_of_a_flood_gets_exactly_one_result(stub):
    sent = [(f"camera{n % 16}", n) for n in range(800)]
    results = outcomes(stub.Stream(pb.Frame(camera_id=name, frame_id=n, encoded=JPEG) for name, n in sent))
    assert sorted(result[:2] for result in results) == sorted(sent)
    assert {kind for *_, kind in results} <= {"detections", "dropped"}
    assert {(name, n, "detections") for name, n in sent[-16:]} <= set(results)


def test_thousands_of_camera_ids_add_no_metric_series(server, stub):
    def series_after(names):
        frames = (pb.Frame(camera_id=f"{n}", encoded=JPEG if n % 50 == 0 else b"?", lossless=True) for n in names)
        assert len(list(stub.Stream(frames))) == len(names)
        return server.http.get("/metrics").text.count("\n")

    series_after(range(2))  # A scrape adds series of its own.
    assert series_after(range(2)) == series_after(range(2000))
    assert server.metric("passerby_queued_pictures") == 0


def test_an_idle_stream_survives_keepalive_pings(server):
    """gRPC's defaults hang up at the third or fourth ping, at any interval under five minutes."""
    options = [("grpc.keepalive_time_ms", 1000), ("grpc.http2.max_pings_without_data", 0)]
    with stub_for(server, options) as stub, OpenStream(stub) as stream:
        time.sleep(6)
        stream.send(pb.Frame(encoded=JPEG))
        assert outcomes(stream.rest()) == [("", 0, "detections")]


def test_the_request_id_is_logged_and_returned(server, stub):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Detect(pb.Frame(), metadata=[("x-request-id", "call-17")])
    assert dict(caught.value.trailing_metadata())["x-request-id"] == "call-17"
    (event,) = wait_for(lambda: [event for event in server.events if event.get("request_id") == "call-17"])
    assert (event["route"], event["code"]) == ("/passerby.v1.Detector/Detect", "empty_picture")


def test_grpcurl_works_from_reflection_alone(server, detector):
    def grpcurl(*words, body=None):
        flags = ["-plaintext", *(["-d", "@"] if body is not None else [])]
        command = [program("grpcurl"), *flags, server.addresses["grpc"], *words]
        return subprocess.run(command, input=body, capture_output=True, text=True, check=True, timeout=60).stdout

    assert {"passerby.v1.Detector", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    frame = json.dumps({"encoded": base64.b64encode(JPEG).decode(), "min_confidence": 0.05, "lossless": True})
    people = json.loads(grpcurl("passerby.v1.Detector/Detect", body=frame))["detections"]["predictions"]
    assert [p["confidence"] for p in people] == detector.detect(JPEG, min_confidence=0.05).confidence.tolist()
    assert grpcurl("passerby.v1.Detector/Stream", body=frame * 3).count('"detections"') == 3


def test_a_taken_port_is_an_error(server):
    port = server.addresses["grpc"].rpartition(":")[2]
    command = [*PASSERBY, "serve", "--port", "0", "--grpc-port", port]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1 and f"cannot listen on 127.0.0.1 port {port}" in second.stderr


def test_the_generated_code_is_current(tmp_path):
    root = Path(__file__).parents[2] / "proto"
    flags = [f"-I{root}", f"--descriptor_set_out={tmp_path / 'set'}", root / pb.DESCRIPTOR.name]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], check=True)
    (compiled,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    messages = list(compiled.message_type)
    for message in messages:
        messages.extend(message.nested_type)
        for field in message.field:
            field.ClearField("json_name")
    assert compiled == descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb), "run `make proto`"
