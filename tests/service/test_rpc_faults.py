"""gRPC under overload, at its limits and at the end of the service's life."""

import queue

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import passerby
from passerby.errors import LimitExceeded, Overloaded
from passerby.v1 import detector_pb2 as pb
from tests.peers import OpenStream, gated_serving, outcomes, stub_for
from tests.pictures import astronaut, encode
from tests.servers import wait_for

JPEG = encode(astronaut()[::4, ::4])
QUEUE, MAX_BYTES = 8, 200_000
Status = health_pb2.HealthCheckResponse


def frame(camera, number, **fields):
    return pb.Frame(camera_id=camera, frame_id=number, encoded=JPEG, **fields)


def queued(server, count):
    wait_for(lambda: server.metric("passerby_queued_pictures") == count)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    flags = ("--threads", 1, "--max-queue", QUEUE, "--max-streams", 2, "--max-cameras", 3, "--max-bytes", MAX_BYTES)
    with gated_serving(tmp_path_factory.mktemp("gate"), *flags, "--upload-seconds", 3) as server:
        yield server


@pytest.fixture
def stub(limited):
    with stub_for(limited) as opened:
        yield opened
    queued(limited, 0)
    wait_for(lambda: limited.metric("passerby_streams") == 0)
    assert "Traceback" not in limited.log


def test_the_newest_frame_wins_and_drops_are_reported_and_counted(limited, stub):
    before = limited.metric("passerby_dropped_total", reason="replaced")
    with OpenStream(stub) as stream:
        with limited.gate:
            stream.send(frame("slow", 0), *(frame("fast", n) for n in range(50)))
            assert outcomes(stream.take(48)) == [("fast", n, "dropped") for n in range(1, 49)]
            queued(limited, 3)
        assert [result[:2] for result in outcomes(stream.rest())] == [("slow", 0), ("fast", 0), ("fast", 49)]
    assert limited.metric("passerby_dropped_total", reason="replaced") == before + 48


def test_a_lossless_backlog_leaves_room_and_turns_for_a_camera(limited, stub):
    with OpenStream(stub) as backlog, OpenStream(stub) as live:
        with limited.gate:
            backlog.send(*(frame("file", n, lossless=True) for n in range(30)))
            queued(limited, QUEUE // 2)
            live.send(frame("door", 0))
            queued(limited, QUEUE // 2 + 1)
        assert outcomes(live.rest()) == [("door", 0, "detections")]
        assert outcomes(backlog.rest()) == [("file", n, "detections") for n in range(30)]


def test_a_full_queue_refuses_calls_and_live_frames_but_holds_lossless_ones(limited, stub):
    with OpenStream(stub) as stream, passerby.Client(limited.addresses["grpc"]) as client:
        with limited.gate:
            calls = [stub.Detect.future(frame("", n)) for n in range(QUEUE)]
            queued(limited, QUEUE)
            assert stub.Detect.future(frame("", 0)).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            with pytest.raises(Overloaded, match="max_queue"):
                client.detect(JPEG)
            stream.send(frame("a", 0), frame("a", 1, lossless=True))
            assert outcomes(stream.take(1)) == [("a", 0, "overloaded")]
        assert outcomes(stream.rest()) == [("a", 1, "detections")]
    assert [call.result().frame_id for call in calls] == list(range(QUEUE))


def test_the_work_of_callers_who_time_out_or_leave_is_dropped(limited, stub):
    examined = limited.metric("passerby_pictures_total")
    with limited.gate:
        first = stub.Detect.future(frame("", 0))
        limited.gate.wait_for_worker()
        with OpenStream(stub) as stream:
            stream.send(frame("a", 0), frame("a", 1))
            queued(limited, 3)
        calls = [stub.Detect.future(frame("", n), timeout=0.5) for n in range(4)]
        assert {call.code() for call in calls} == {grpc.StatusCode.DEADLINE_EXCEEDED}
        queued(limited, 1)
    assert first.result().HasField("detections") and stub.Detect(frame("", 0)).HasField("detections")
    assert limited.metric("passerby_pictures_total") == examined + 2


def test_a_call_whose_frame_never_comes_gives_its_place_back(stub):
    frames = queue.SimpleQueue()
    call = stub.channel.stream_unary("/passerby.v1.Detector/Detect").future(iter(frames.get, None))
    assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED and "upload_seconds" in call.details()
    frames.put(None)


def test_streams_and_cameras_are_bounded(limited, stub):
    with OpenStream(stub) as stream, OpenStream(stub), OpenStream(stub) as third:
        assert third.call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and "max_streams" in third.call.details()
        with limited.gate:
            stream.send(*(frame(name, 0) for name in "abcd"))
            (refused,) = stream.take(1)
            assert refused.camera_id == "d" and "max_cameras" in refused.error.message
        stream.take(3)
        stream.send(frame("d", 1))
        assert outcomes(stream.rest()) == [("d", 1, "detections")]


@pytest.mark.parametrize("lossless", [False, True])
def test_one_size_limit_holds_for_both_transports_and_in_the_client(limited, stub, lossless):
    large = bytes(MAX_BYTES + 1)
    assert limited.http.post("/detect", content=large).status_code == 413
    with passerby.Client(limited.addresses["grpc"]) as client:
        with pytest.raises(LimitExceeded, match="max_bytes"):
            client.detect(large)
        frames = [passerby.Frame(picture, name) for name, picture in zip("abc", (JPEG, large, JPEG), strict=True)]
        errors = {result.camera_id: type(result.error) for result in client.stream(frames, lossless=lossless)}
    assert errors == {"a": type(None), "b": LimitExceeded, "c": type(None)}


def test_a_client_that_stops_reading_is_held_back_and_others_are_served(limited, stub):
    sent, total = [0], 200_000

    def endless():
        for sent[0] in range(total):
            yield pb.Frame(camera_id="x" * 256, encoded=bytes(2000), model="y" * 80)

    def stalled():
        before = sent[0]
        served = [stub.Detect(frame("", n)).HasField("detections") for n in range(20)]
        return all(served) and sent[0] == before > 0

    with stub_for(limited, [("grpc.http2.bdp_probe", 0)]) as other:
        call = other.Stream(endless())
        wait_for(stalled)
        assert sent[0] < total - 1 and limited.metric("passerby_queued_pictures") == 0
        assert next(call).error.code == "unknown_model"
        call.cancel()


def test_sigterm_answers_accepted_frames_then_ends_streams_retryably(tmp_path):
    with gated_serving(tmp_path) as server, stub_for(server) as stub, OpenStream(stub) as stream:
        health = health_pb2_grpc.HealthStub(stub.channel).Watch(health_pb2.HealthCheckRequest(), timeout=60)
        assert next(health).status == Status.SERVING
        with server.gate, OpenStream(stub) as idle:
            stream.send(frame("a", 0), frame("a", 1))
            call = stub.Detect.future(frame("", 7))
            queued(server, 3)
            server.process.terminate()
            assert next(health).status == Status.NOT_SERVING
            assert idle.call.code() == stub.Detect.future(frame("", 0)).code() == grpc.StatusCode.UNAVAILABLE
        assert outcomes(stream.take(2)) == [("a", 0, "detections"), ("a", 1, "detections")]
        assert call.result().HasField("detections")
        assert stream.call.code() == grpc.StatusCode.UNAVAILABLE
        assert server.process.wait(60) == 0 and "Traceback" not in server.log


@pytest.mark.parametrize(("fault", "stall_seconds"), [("hung", 1), ("died", 300)])
def test_a_failed_worker_fails_health_and_the_waiting_callers(tmp_path, fault, stall_seconds):
    if fault == "died":
        (tmp_path / "fatal").touch()
    with gated_serving(tmp_path, "--stall-seconds", stall_seconds) as server, stub_for(server) as stub, server.gate:
        with OpenStream(stub) as stream:
            stream.send(frame("a", 0))
            call = stub.Detect.future(frame("", 0))
            assert call.code() == stream.call.code() == grpc.StatusCode.UNAVAILABLE
            assert fault in call.details() and fault in stream.call.details()
        request = health_pb2.HealthCheckRequest(service="passerby.v1.Detector")
        assert health_pb2_grpc.HealthStub(stub.channel).Check(request).status == Status.NOT_SERVING
