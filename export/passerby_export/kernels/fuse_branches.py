"""The `FuseBranches` node: the gate on height, the fused boxes and scores, and NMS. One program per view."""

import triton
import triton.language as tl

from passerby_export.kernels.launch import Launch, Output, Shape, levels_in
from passerby_export.kernels.selection import select, size_from, within_limits

_MOST_REGIONS = 2048


def plan(proposals: Shape, slots: int, levels: int, softmax: int, blend: int, iou: float) -> Launch:
    """Outputs: boxes, scores, count, the scores of H3, H4 and H5, and scratch. `slots` is the proposals' number."""
    if slots > _MOST_REGIONS:
        raise ValueError(f"the GPU takes at most {_MOST_REGIONS} proposals, not {slots}")
    batch, lanes = proposals[0], triton.next_power_of_2(slots)
    outputs = (
        Output((batch, slots, 4)),
        Output((batch, slots)),
        Output((batch,), "int32"),
        Output((batch, slots, 3)),
        Output((batch, 4 * lanes)),
    )
    constants = {"LEVELS": levels, "COUNT": len(levels_in(levels)), "SOFTMAX": bool(softmax), "BLEND": bool(blend)}
    return Launch(fuse_branches, (batch,), (), outputs, {**constants, "IOU": iou, "SLOTS": slots, "LANES": lanes}, 4)


@triton.jit
def fuse_branches(
    proposals: tl.tensor,
    objectness: tl.tensor,
    branches: tl.tensor,
    limits: tl.tensor,
    boxes: tl.tensor,
    scores: tl.tensor,
    counts: tl.tensor,
    listed: tl.tensor,
    scratch: tl.tensor,
    LEVELS: tl.constexpr,
    COUNT: tl.constexpr,
    SOFTMAX: tl.constexpr,
    BLEND: tl.constexpr,
    IOU: tl.constexpr,
    SLOTS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    view, lane = tl.program_id(0), tl.arange(0, LANES)
    real, region = lane < SLOTS, view * SLOTS + lane
    left, top = tl.load(proposals + 4 * region, real, 0.0), tl.load(proposals + 4 * region + 1, real, 0.0)
    right, bottom = tl.load(proposals + 4 * region + 2, real, 0.0), tl.load(proposals + 4 * region + 3, real, 0.0)
    width, height = right - left, bottom - top

    # A column for each of H3, H4 and H5. `place` is where the head put that level, if the model has it.
    level = tl.arange(0, 4)[None, :] + 3
    has = (LEVELS >> level) & 1
    place = tl.where(level > 3, (LEVELS >> 3) & 1, 0) + tl.where(level > 4, (LEVELS >> 4) & 1, 0)
    weights = _gate(height, level, has > 0, SOFTMAX)
    heads, present = branches + (region[:, None] * COUNT + place) * 5, real[:, None] & (has > 0)

    score = tl.sum(weights * tl.sigmoid(tl.load(heads, present, 0.0)), 1)
    prior = tl.load(objectness + region, real, 0.0)
    score = tl.sqrt(score * prior) if BLEND else tl.where(prior > 0, score, 0.0)
    x = (left + right) / 2 + width * tl.sum(weights * tl.load(heads + 1, present, 0.0), 1)
    y = (top + bottom) / 2 + height * tl.sum(weights * tl.load(heads + 2, present, 0.0), 1)
    width *= size_from(tl.sum(weights * tl.load(heads + 3, present, 0.0), 1))
    height *= size_from(tl.sum(weights * tl.load(heads + 4, present, 0.0), 1))
    score = tl.where(within_limits(score, height, limits + 3 * view), score, 0.0)

    boxes += view * SLOTS * 4
    scores += view * SLOTS
    source, count, _ = select(score, x, y, width, height, scratch + view * 4 * LANES, boxes, scores, IOU, SLOTS, LANES)
    tl.store(counts + view, count)
    filled = (lane < count)[:, None]
    logits = tl.load(branches + ((view * SLOTS + source)[:, None] * COUNT + place) * 5, filled & (has > 0), 0.0)
    own = tl.where(filled, tl.where(has > 0, tl.sigmoid(logits), -1.0), 0.0)
    tl.store(listed + 3 * region[:, None] + level - 3, own, real[:, None] & (level < 6))


@triton.jit
def _gate(height: tl.tensor, level: tl.tensor, has: tl.tensor, SOFTMAX: tl.constexpr) -> tl.tensor:
    """Weights that sum to 1, from Gaussians over log2 of the height: at 5.8, 6.8 and 7.8, the middle one wider."""
    distance = (tl.log2(tl.maximum(height, 1.0))[:, None] - (level + 2.8)) / tl.where(level == 4, 2.0, 1.25)
    exponent = -distance * distance / 2
    if SOFTMAX:
        exponent = tl.exp(exponent)
    exponent = tl.where(has, exponent, float("-inf"))
    weights = tl.exp(exponent - tl.max(exponent, 1)[:, None])
    return weights / tl.sum(weights, 1)[:, None]
