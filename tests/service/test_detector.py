"""The shipped weights, in process."""

import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import passerby
from passerby.errors import BackendError, BundleError, InvalidOption
from passerby.runtime import selfcheck
from passerby.runtime.bundle import SHIPPED, Bundle
from tests.pictures import astronaut, camera, encode, ious, nobody, scene
from tests.shipped import LITE


@pytest.fixture(scope="module", params=SHIPPED)
def shipped(request):
    return passerby.Detector(request.param)


@pytest.fixture(scope="module", params=LITE)
def lite(request):
    return passerby.Detector(request.param)


def test_finds_the_astronaut_and_nobody_in_the_coffee(shipped):
    assert ious(shipped.detect(astronaut()).xyxy[0], (20, 15, 365, 512)) > 0.5
    assert len(shipped.detect(nobody())) == 0


@pytest.mark.parametrize("size", [(640, 480), (1, 1), (8000, 20), (20, 8000), (3775, 1571)])
@pytest.mark.parametrize("tone", [0, 114, 255])
def test_a_blank_picture_of_any_shape_holds_nobody(lite, size, tone):
    found = lite.detect(np.full((*size[::-1], 3), tone, np.uint8))
    assert (len(found), found.truncated, found.size_wh) == (0, False, size)


@pytest.mark.parametrize("tone", [0, 114, 255])
def test_no_model_finds_anyone_in_a_small_blank_picture(shipped, tone):
    assert len(shipped.detect(np.full((120, 200, 3), tone, np.uint8))) == 0


@pytest.mark.parametrize("height", [50, 90, 150, 190, 260, 420])
def test_one_box_for_one_person(detector, height):
    pixels, people = scene((640, 480), [(100, 480 - height, height)])
    overlaps = ious(detector.detect(pixels).xyxy, people)
    assert overlaps[0] > 0.5 and (overlaps > 0.1).sum() == 1  # His tripod may get a box of its own.


@pytest.mark.parametrize("side", [240, 320, 400, 512])
def test_a_close_up_gets_exactly_one_box(detector, side):
    found = detector.detect(Image.fromarray(astronaut()).resize((side, side)))
    assert len(found) == 1 and ious(found.xyxy[0] * 512 / side, (20, 15, 365, 512)) > 0.5


def test_people_from_20_px_to_the_full_frame(detector, shared_data):
    """The same pedestrians, scaled to each height and placed at varied phases of the network's grid."""
    folder = shared_data / "inria-test"
    labels = json.loads((folder / "labels.json").read_text())
    names = {image["id"]: image["file_name"] for image in labels["images"]}
    people = [entry for entry in labels["annotations"] if not entry["ignore"] and entry["height"] > 200][::3]
    for height in (20, 28, 60, 140, 200, 320, 480):
        found = 0
        for number, person in enumerate(people):
            x, y = 304 + 7 * number % 32, 232 + 11 * number % 16
            image = Image.open(folder / "images" / names[person["image_id"]])
            scale = height / person["height"]
            left, top, width, _ = np.array(person["bbox"]) * scale
            frame = Image.new("RGB", (640, 480), (120, 120, 120))
            top_left = (round(x - width / 2 - left), round(y - height / 2 - top))
            frame.paste(image.resize((round(image.width * scale), round(image.height * scale))), top_left)
            wanted = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            found += (ious(detector.detect(frame, min_confidence=0.3).xyxy, wanted) > 0.5).any()
        assert found / len(people) >= (0.55 if height == 20 else 0.8), height


def test_tiles_find_people_on_their_seams(detector):
    pixels, people = scene((3840, 2160), [(890 + 928 * n, 970 + 30 * n, 120) for n in range(3)] + [(2900, 1250, 900)])
    found = detector.detect(pixels, min_height=20, min_confidence=0.4)
    assert ((ious(found.xyxy, people) > 0.4).sum(0) == 1).all()


def test_a_crowd_is_all_found_or_truncated(lite):
    pixels, people = scene((1280, 1280), [(51 * x, 8 + 63 * y, 44) for x in range(25) for y in range(20)])
    found = lite.detect(pixels, min_confidence=0.05)
    assert found.truncated or (ious(found.xyxy, people).max(0) > 0.4).all()


def test_a_threshold_only_filters(shipped):
    pixels, _ = scene((640, 480), [(20 + 90 * n, 100, 30 + 8 * n) for n in range(6)])
    everything, confident = (shipped.detect(pixels, min_confidence=value) for value in (0, 0.2))
    assert len(confident) and np.array_equal(confident.xyxy, everything.xyxy[everything.confidence >= 0.2])


def test_every_kind_of_input_and_many_threads_agree(detector, tmp_path):
    data = encode(camera(), "PNG")
    (path := tmp_path / "a.png").write_bytes(data)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(detector.detect, [data, path, str(path), Image.open(path), camera(), bytearray(data)]))
    assert len(results[0]) and all(result.to_dict() == results[0].to_dict() for result in results)


def test_passes_that_run_side_by_side_give_the_result_of_one_core():
    pixels, _ = scene((1280, 720), [(100, 100, 90), (500, 50, 300), (800, 20, 650)])
    one, two = (passerby.Detector("ccfnet", threads=count).detect(pixels, min_confidence=0.05) for count in (1, 2))
    assert len(one) >= 3 and one.to_dict() == two.to_dict()


def test_a_detector_works_in_a_forked_process():
    code = "import os, numpy, passerby, signal; detector = passerby.Detector(threads=2)\n"
    code += "if not os.fork(): signal.alarm(60); os._exit(len(detector.detect(numpy.zeros((480, 640, 3), 'u1'))))\n"
    code += "assert os.wait()[1] == 0"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_detect_all_leaves_no_thread_behind(detector):
    before = set(threading.enumerate())
    results = detector.detect_all([camera()] * 20)
    assert len(next(results).detections)
    results.close()
    assert set(threading.enumerate()) <= before


def test_detection_imports_no_torch():
    code = "import passerby, sys, os; passerby.Detector(); assert 'torch' not in sys.modules"
    code += "; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    assert subprocess.run([sys.executable, "-c", code], env={}).returncode == 0


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.int8.onnx", lambda data: data[:-1], "hash"),
        ("weights.safetensors", lambda data: b"", "hash"),
        ("model.onnx", None, "lacks model.onnx"),
        ("model.json", None, "neither a shipped model"),
        ("model.json", lambda data: data[:200], "damaged"),
        ("model.json", lambda data: b"[]", "damaged"),
        ("model.json", lambda data: data.replace(b'"slope": [\n      ', b'"slope": [-'), "positive slopes"),
        ("model.json", lambda data: data.replace(b'"format_version": 1', b'"format_version": 2'), "upgrade"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(tmp_path, name, change, cause):
    path = shutil.copytree(Bundle.open("ccfnet").folder, tmp_path / "copy") / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(BundleError, match=cause):
        passerby.Detector(path.parent)


def test_an_unknown_back_end_is_refused():
    with pytest.raises(InvalidOption, match="onnxruntime"):
        passerby.Detector(backend="abacus")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda output: output._replace(scores=output.scores * np.nan),
        lambda output: output._replace(xyxy=output.xyxy[:0], scores=output.scores[:0]),
        lambda output: output._replace(xyxy=output.xyxy + 60),
    ],
    ids=["nan", "nothing", "misplaced"],
)
def test_the_self_check_catches_a_broken_graph(shipped, spoil):
    expected = shipped.model.backend.run(selfcheck.sample_views())
    selfcheck.check(shipped.model.backend.run, expected)
    with pytest.raises(BackendError, match="self-check"):
        selfcheck.check(lambda views: [spoil(output) for output in expected], expected)
