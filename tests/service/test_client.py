"""`passerby.Client` and `AsyncClient` against real services."""

import asyncio
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import grpc
import numpy as np
import pytest
from PIL import Image

import passerby
from passerby import wire
from passerby.client.frames import serialize
from passerby.client.ledger import Entry, Ledger
from passerby.errors import InvalidOption, InvalidRequest, Unavailable, UnknownModel, UnsupportedFormat
from passerby.runtime.bundle import SHIPPED
from passerby.v1 import detector_pb2 as pb
from tests.peers import free_port
from tests.pictures import astronaut, encode, ious
from tests.servers import serving, wait_for

RGB = astronaut()[::3, ::2]
JPEG = encode(RGB)


@pytest.fixture(scope="module")
def client(server):
    with passerby.Client(server.addresses["grpc"], timeout=120) as opened:
        yield opened


def test_it_takes_what_the_detector_takes_and_returns_the_same(client, detector, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(JPEG)
    options = {"min_confidence": 0, "min_confidence_far": 0.5, "min_height": 25, "max_detections": 3}
    for picture in (JPEG, path, str(path), RGB, Image.fromarray(RGB)):
        found = client.detect(picture, **options)
        assert isinstance(found, passerby.Detections) and len(found)
        assert found.to_dict() == detector.detect(picture, **options).to_dict()
    assert client.detect(RGB, min_confidence=1).xyxy.shape == (0, 4)
    bgr = passerby.RawPicture(RGB[..., ::-1].tobytes(), RGB.shape[1::-1], "bgr")
    assert client.detect(bgr, **options).to_dict() == detector.detect(RGB, **options).to_dict()


@pytest.mark.parametrize("model", SHIPPED)
def test_every_model_answers_as_over_http(client, server, model):
    found = client.detect(JPEG, model=model, min_confidence=0.01)
    assert len(found) and found.to_dict() == server.detect(JPEG, model=model, min_confidence=0.01)
    assert (found.branch_confidence is not None) == (model == "shdn")


@pytest.mark.parametrize(("size_wh", "min_height"), [((3840, 2160), None), ((1001, 1333), 47.5)])
def test_large_pixels_are_shrunk_for_the_wire_and_give_the_same_result(client, detector, size_wh, min_height):
    pixels, options = (
        np.asarray(Image.fromarray(RGB).resize(size_wh)),
        {"min_height": min_height, "min_confidence": 0.05},
    )
    assert len(serialize(pb.Frame(min_height=min_height), pixels, None)) < pixels.nbytes / 4
    expected = detector.detect(pixels, **options).to_dict()
    assert expected["predictions"] and client.detect(pixels, **options).to_dict() == expected
    (result,) = client.stream([passerby.RawPicture(pixels[..., ::-1].tobytes(), size_wh, "bgr")], **options)
    assert result.detections.to_dict() == expected


def test_pixels_can_travel_as_jpeg(server, detector):
    assert pb.Frame.FromString(serialize(pb.Frame(), RGB, 95)).encoded.startswith(b"\xff\xd8")
    with passerby.Client(server.addresses["grpc"], jpeg_quality=95) as client:
        found = client.detect(RGB, min_confidence=0.01)
    assert ious(detector.detect(RGB, min_confidence=0.01).xyxy[0], found.xyxy).max() > 0.7


def test_errors_keep_their_class(client):
    with pytest.raises(UnsupportedFormat):
        client.detect(b"some text")
    with pytest.raises(UnknownModel, match="ccfnet"):
        client.detect(JPEG, model="absent")
    with pytest.raises(InvalidOption):
        client.detect(JPEG, min_confidence=2)
    with pytest.raises(InvalidOption, match="HOST:PORT"):
        passerby.Client("http://127.0.0.1:8000")


def test_a_lossless_stream_keeps_order_past_bad_frames(client, tmp_path):
    pictures = [JPEG, b"text", RGB, np.zeros(3), tmp_path / "absent.jpg"] * 15
    results = list(client.stream(pictures, lossless=True))
    assert [result.frame_id for result in results] == list(range(75))
    assert [result.detections is not None for result in results] == [True, False, True, False, False] * 15
    assert all(isinstance(result.error, InvalidRequest) for result in results if result.detections is None)


def test_a_live_stream_answers_each_frame_once_even_with_repeated_ids(client):
    results = list(client.stream(passerby.Frame(JPEG, f"camera{n % 3}", 5, context=n) for n in range(300)))
    assert sorted(result.frame.context for result in results) == list(range(300))
    assert all(result.frame_id == 5 and not result.error for result in results)
    assert {297, 298, 299} <= {result.frame.context for result in results if not result.dropped}


def test_an_error_in_the_frames_follows_their_results(client):
    def frames():
        yield JPEG
        raise KeyError("unplugged")

    results = client.stream(frames())
    assert next(results).detections is not None
    with pytest.raises(KeyError, match="unplugged"):
        next(results)


def test_an_unread_stream_takes_few_frames_and_ends_when_left(client, server):
    taken = itertools.count()
    results = client.stream((JPEG for _ in taken), lossless=True)
    next(results)
    wait_for(lambda: server.metric("passerby_queued_pictures") == 0)
    results.close()
    assert next(taken) < 50
    wait_for(lambda: server.metric("passerby_streams") == 0)


def test_on_a_slow_link_live_frames_are_dropped_before_they_are_sent():
    ledger = Ledger(lossless=False)
    messages = ledger.messages()
    for serial in range(10):
        ledger.add(Entry(serial, passerby.Frame(b""), b"%d" % serial))
        if serial < 3:
            next(messages)
    assert [ledger.collect().frame_id for _ in range(6)] == list(range(3, 9))
    ledger.answer(0, None)
    assert next(messages) == b"9"


def test_async_calls_and_streams(server, detector):
    async def frames():
        for _ in range(10):
            yield JPEG

    async def use():
        async with passerby.AsyncClient(server.addresses["grpc"], timeout=120) as client:
            found = await asyncio.gather(*(client.detect(RGB, min_confidence=0.01) for _ in range(4)))
            with pytest.raises(UnsupportedFormat):
                await client.detect(b"text")
            for source in (frames(), [JPEG] * 10):
                assert [result.frame_id async for result in client.stream(source, lossless=True)] == list(range(10))
            async with aclosing(client.stream(itertools.repeat(JPEG), lossless=True)) as endless:
                assert (await anext(endless)).detections is not None
            return found

    assert [found.to_dict() for found in asyncio.run(use())] == [
        detector.detect(RGB, min_confidence=0.01).to_dict()
    ] * 4
    wait_for(lambda: server.metric("passerby_streams") == 0)


def test_no_frame_is_lost_or_repeated_when_the_service_is_killed_and_restarted():
    port = free_port()
    with passerby.Client(f"127.0.0.1:{port}", timeout=120) as client:
        results = client.stream([JPEG] * 100, lossless=True)
        with serving("--grpc-port", port) as first:
            before = [next(results) for _ in range(5)]
            first.process.kill()
        with serving("--grpc-port", port):
            after = list(results)
            assert client.detect(JPEG).size_wh == RGB.shape[1::-1]
    assert [result.frame_id for result in before + after if result.detections is not None] == list(range(100))


def test_a_call_that_a_stopping_server_cancels_is_sent_again():
    calls = []

    def cancel_once(_, context):
        calls.append(context)
        if len(calls) == 1:
            context.abort(grpc.StatusCode.CANCELLED, "stopping")
        return pb.Result(detections=pb.Detections(width=7, height=5)).SerializeToString()

    methods = {"Detect": grpc.unary_unary_rpc_method_handler(cancel_once)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(wire.SERVICE, methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with passerby.Client(f"127.0.0.1:{port}") as client:
            assert client.detect(JPEG).size_wh == (7, 5) and len(calls) == 2
    finally:
        server.stop(0)


def test_with_no_service_it_gives_up_and_names_the_address():
    address = f"127.0.0.1:{free_port()}"
    with passerby.Client(address, timeout=0.3) as client:
        with pytest.raises(Unavailable, match=address):
            client.detect(JPEG)
        with pytest.raises(Unavailable, match=address):
            list(client.stream([JPEG]))


def test_the_client_loads_no_model_runtime_or_web_framework():
    code = "import passerby, sys; passerby.Client; print({'onnxruntime', 'fastapi', 'pydantic', 'av'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
