"""The `CentreDecode` node's ONNX body against its PyTorch reference, and both against known answers."""

import math
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from passerby_export import bodies
from passerby_export.graph import DOMAIN, IR_VERSION, OPSET, Graph
from passerby_models.layers.centre_decode import CentreDecode

ANYONE = [0.1, 0, 1e9]


def decode(spec, maps, limits):
    """The body's outputs, once they are seen to equal the reference's."""
    g = Graph("test")
    names = g.plugin("CentreDecode", partial(bodies.centre_decode, spec), ["maps", "limits"])
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("maps", "limits")]
    graph = helper.make_graph(g.nodes, "test", inputs, [helper.make_empty_tensor_value_info(name) for name in names])
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, 1)]
    model = helper.make_model(graph, functions=g.functions, opset_imports=opsets, ir_version=IR_VERSION)
    feeds = {"maps": np.float32(maps), "limits": np.float32(limits)}
    outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, expected in zip(outputs, spec(*map(torch.tensor, feeds.values())), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-4)
    return outputs


def empty_maps(size=(8, 8)):
    return np.tile(np.array([-20, 30, 0, 0, 0, 0.0])[None, :, None, None], (1, 1, *size))


def test_a_peak_becomes_its_box():
    maps = empty_maps()
    maps[0, :, 3, 5] = [math.log(4), 0, math.log(2), math.log(6), 0.25, -0.5]
    maps[0, 0, 3, 4] = -1  # A weaker neighbour, which is no local maximum.
    boxes, scores, count, cut = decode(CentreDecode(0.5, relative=False), maps, [ANYONE])
    assert boxes[0, 0].tolist() == pytest.approx([19, 0, 27, 24], abs=1e-4)
    assert (scores[0, 0], count[0], cut[0]) == pytest.approx((0.8 * 0.5, 1, 0), abs=1e-6)


def test_nobody():
    boxes, scores, count, cut = decode(CentreDecode(0.5, relative=True), empty_maps(), [ANYONE])
    assert boxes.shape == (1, 1000, 4) and not (boxes.any() or scores.any() or count.any() or cut.any())


@pytest.mark.parametrize("caps", [{"candidates": 10}, {"slots": 10}])
def test_a_crowd_past_a_cap_reports_what_was_cut(caps):
    maps = empty_maps()
    maps[0, 0, ::2, ::2] = -np.arange(16).reshape(4, 4) / 10
    _, _, count, cut = decode(CentreDecode(0.5, relative=True, **caps), maps, [ANYONE])
    assert (count[0], cut[0]) == pytest.approx((10, 1 / (1 + math.e)), abs=1e-6)


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_random_maps_with_each_view_s_own_limits(seed, relative, peaks):
    maps = np.random.default_rng(seed).normal([0, 2, 1, 1.5, 0, 0], 0.5, (3, 12, 9, 6)).transpose(0, 3, 1, 2)
    spec = CentreDecode(0.45, relative, peaks, candidates=40, slots=20)
    boxes, scores, count, _ = decode(spec, maps, [ANYONE, [0.5, 12, 24], [1, 0, 1e9]])
    heights = (boxes[1, :, 3] - boxes[1, :, 1])[: count[1]]
    assert count[0] > 0 == count[2] and (scores[1, : count[1]] >= 0.5).all()
    assert ((heights > 11.99) & (heights < 24.01)).all()
