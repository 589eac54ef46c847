"""The plugin nodes' ONNX function bodies. Each mirrors the PyTorch reference that it is given."""

import math

import numpy as np
from onnx import TensorProto

from passerby_export.graph import Graph
from passerby_models.layers.boxes import MAX_LOG_SIZE
from passerby_models.layers.centre_decode import STRIDE, CentreDecode
from passerby_models.shdn.regions import GATES, FuseBranches, PoolRegions


def centre_decode(spec: CentreDecode, g: Graph, maps: str, limits: str) -> list[str]:
    flat = g.Reshape(maps, [0, 0, -1])
    centre, gsmap, log_height = (_part(g, flat, 1, channel) for channel in (0, 1, 3))
    scores = g.Mul(g.Sigmoid(centre), g.Sigmoid(gsmap))
    if spec.peaks:
        scores = g.Reshape(scores, g.Concat([0, 1], g.Shape(maps, start=2), axis=0))
        scores = _only(g, scores, g.Equal(scores, g.MaxPool(scores, kernel_shape=[3, 3], pads=[1, 1, 1, 1])))
    heights = g.Mul(g.Exp(g.Clip(log_height, "", MAX_LOG_SIZE)), float(STRIDE))
    scores = _within_limits(g, g.Flatten(scores), g.Flatten(heights), limits)
    scores, cells, cut = _best(g, scores, spec.candidates)

    channels = _part(g, flat, 1, 2, 6)
    geometry = g.GatherElements(channels, g.Tile(g.Unsqueeze(cells, [1]), [1, 4, 1]), axis=2)
    log_sizes, offsets = g.Split(g.Transpose(geometry, perm=[0, 2, 1]), axis=2, num_outputs=2, outputs=2)
    sizes = g.Exp(g.Clip(log_sizes, "", MAX_LOG_SIZE))
    cells, width = g.Unsqueeze(cells, [2]), g.Shape(maps, start=3)
    middles = g.Add(g.Cast(g.Concat(g.Mod(cells, width), g.Div(cells, width), axis=2), to=TensorProto.FLOAT), 0.5)
    centres = g.Add(middles, g.Mul(offsets, sizes) if spec.relative else offsets)
    xyxy = g.Mul(_corners(g, centres, sizes), float(STRIDE))
    xyxy, scores, count, unplaced = _select(g, xyxy, scores, xyxy, spec.iou, spec.slots)
    return [xyxy, scores, count, g.Max(cut, unplaced)]


def pool_regions(spec: PoolRegions, g: Graph, xyxy: str, *maps: str) -> list[str]:
    slots = g.Shape(xyxy, end=2)
    pictures = g.Unsqueeze(g.Range(0, g.Squeeze(g.Shape(xyxy, end=1)), 1), [1])
    regions, owners = g.Reshape(xyxy, [-1, 4]), g.Reshape(g.Expand(pictures, slots), [-1])
    width, height = spec.pool_wh
    pooled = [
        g.RoiAlign(
            features,
            regions,
            owners,
            output_width=width,
            output_height=height,
            sampling_ratio=spec.samples,
            spatial_scale=0.5**level,
        )
        for level, features in zip(spec.levels, maps, strict=True)
    ]
    return [g.Reshape(g.Concat(*pooled, axis=1), g.Concat(slots, [len(maps), -1], axis=0))]


def fuse_branches(
    spec: FuseBranches, slots: int, g: Graph, proposals: str, objectness: str, branches: str, limits: str
) -> list[str]:
    start, end = g.Split(proposals, axis=2, num_outputs=2, outputs=2)
    units = g.Sub(end, start)
    centres, spreads = np.array([GATES[level] for level in spec.levels]).T
    log_height = g.Div(g.Log(g.Max(_part(g, units, 2, 1), 1.0)), math.log(2))
    distance = g.Div(g.Sub(log_height, centres), spreads)
    exponent = g.Mul(g.Mul(distance, distance), -0.5)
    weights = g.Softmax(g.Exp(exponent) if spec.softmax else exponent, axis=2)

    own = g.Sigmoid(g.Gather(branches, 0, axis=3))
    deltas = g.ReduceSum(g.Mul(g.Unsqueeze(weights, [3]), _part(g, branches, 3, 1, 5)), [2], keepdims=0)
    shifts, log_ratios = g.Split(deltas, axis=2, num_outputs=2, outputs=2)
    sizes = g.Mul(units, g.Exp(g.Clip(log_ratios, "", MAX_LOG_SIZE)))
    xyxy = _corners(g, g.Add(g.Mul(g.Add(start, end), 0.5), g.Mul(shifts, units)), sizes)
    scores = g.ReduceSum(g.Mul(weights, own), [2], keepdims=0)
    scores = g.Sqrt(g.Mul(scores, objectness)) if spec.blend else _only(g, scores, g.Greater(objectness, 0.0))
    scores = _within_limits(g, scores, g.Gather(sizes, 1, axis=2), limits)

    places = [spec.levels.index(level) if level in spec.levels else len(spec.levels) for level in GATES]
    listed = g.Gather(g.Pad(own, [0, 1], -1.0, [2]), places, axis=2)
    rows, scores, count, _ = _select(g, xyxy, scores, g.Concat(xyxy, listed, axis=2), spec.iou, slots)
    return [_part(g, rows, 2, 0, 4), scores, count, _part(g, rows, 2, 4, 7)]


def _part(g: Graph, values: str, axis: int, start: int, end: int | None = None) -> str:
    return g.Slice(values, [start], [end or start + 1], [axis])


def _only(g: Graph, values: str, keep: str) -> str:
    return g.Mul(values, g.Cast(keep, to=TensorProto.FLOAT))


def _count(g: Graph, scores: str) -> str:
    return g.ReduceSum(g.Cast(g.Greater(scores, 0.0), to=TensorProto.INT32), [1], keepdims=0)


def _corners(g: Graph, centres: str, sizes: str) -> str:
    half = g.Mul(sizes, 0.5)
    return g.Concat(g.Sub(centres, half), g.Add(centres, half), axis=2)


def _within_limits(g: Graph, scores: str, heights: str, limits: str) -> str:
    floor, low, high = g.Split(limits, axis=1, num_outputs=3, outputs=3)
    fits = g.And(g.GreaterOrEqual(heights, low), g.LessOrEqual(heights, high))
    return _only(g, scores, g.And(g.GreaterOrEqual(scores, floor), fits))


def _best(g: Graph, scores: str, count: int) -> tuple[str, str, str]:
    """Up to `count` scores with their cells, but no more than some view of the batch needs, and the next best."""
    needed = g.Cast(g.ReduceMax(_count(g, scores), keepdims=1), to=TensorProto.INT64)
    values, indices = g.TopK(g.Pad(scores, [0, 1], "", [1]), g.Add(g.Clip(needed, 1, count), 1), axis=1, outputs=2)
    # On CUDA the padding can win a tie.
    indices = g.Min(_part(g, indices, 1, 0, -1), g.Sub(g.Shape(scores, start=1), 1))
    return _part(g, values, 1, 0, -1), indices, g.Gather(values, -1, axis=1)


def _select(g: Graph, xyxy: str, scores: str, rows: str, iou: float, slots: int) -> tuple[str, str, str, str]:
    """NMS into `slots` places: the survivors' `rows` and scores, their count, and the best one left out."""
    chosen = g.NonMaxSuppression(xyxy, g.Unsqueeze(scores, [1]), [slots + 1], [iou], [0.0])
    chosen = g.Gather(chosen, [0, 2], axis=1)
    kept = g.ScatterND(g.Mul(scores, 0.0), chosen, g.GatherND(scores, chosen))
    scores, source = g.TopK(kept, g.Shape(kept, start=1), axis=1, outputs=2)
    rows = _only(g, g.GatherND(rows, g.Unsqueeze(source, [2]), batch_dims=1), g.Unsqueeze(g.Greater(scores, 0.0), [2]))
    rows, scores = (g.Pad(values, [0, slots + 1], "", [1]) for values in (rows, scores))
    placed = _part(g, scores, 1, 0, slots)
    return _part(g, rows, 1, 0, slots), placed, _count(g, placed), g.Gather(scores, slots, axis=1)
