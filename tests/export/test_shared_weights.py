"""A graph that reads its weights from the bundle's safetensors file."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from passerby.engine.gpu_backends import whole_graph
from passerby.runtime import selfcheck
from passerby.runtime.bundle import GRAPHS, WEIGHTS, Bundle
from passerby.vision.views import stack
from passerby_export.shared_weights import share_weights


def test_it_is_small_and_gives_the_same_boxes_in_plain_onnx_runtime(tmp_path):
    bundle = Bundle.open("ccfnet")
    whole = bundle.read(GRAPHS["float32"])
    shared = share_weights(whole, bundle.read(WEIGHTS))
    assert len(shared) < len(whole) / 3
    (tmp_path / "model.onnx").write_bytes(shared)
    (tmp_path / WEIGHTS).write_bytes(bundle.read(WEIGHTS))
    feeds = dict(zip(("pixels", "limits"), stack(selfcheck.sample_views()[:1]), strict=True))
    wanted, got = (onnxruntime.InferenceSession(graph).run(None, feeds) for graph in (whole, tmp_path / "model.onnx"))
    assert wanted[1][0, 0] > 0.3
    np.testing.assert_allclose(got[0][0, :2], wanted[0][0, :2], atol=0.01)
    np.testing.assert_allclose(got[1][0, :2], wanted[1][0, :2], atol=1e-4)


def test_a_bundle_of_linked_files_gives_the_gpu_back_ends_plain_weights(tmp_path):
    bundle = Bundle.open("ccfnet")
    whole, packed = bundle.read(GRAPHS["float32"]), bundle.read(WEIGHTS)
    files = {GRAPHS["float32"]: share_weights(whole, packed), WEIGHTS: packed}
    shared = Bundle.write(tmp_path / "shared", bundle.design, bundle.calibration, [], files)
    (tmp_path / "link").hardlink_to(shared.folder / WEIGHTS)
    wanted, got = (onnx.load_from_string(graph).graph for graph in (whole, whole_graph(shared)))
    assert [node.op_type for node in got.node] == [node.op_type for node in wanted.node]
    for own, original in zip(got.initializer, wanted.initializer, strict=True):
        assert own.name == original.name and own.data_type == original.data_type
        np.testing.assert_allclose(numpy_helper.to_array(own), numpy_helper.to_array(original), 1e-4, 1e-10)
