"""What the kernels share: a view's limits, and greedy NMS over one box per lane."""

import triton
import triton.language as tl

MAX_LOG_SIZE = tl.constexpr(10.0)


@triton.jit
def size_from(log_size: tl.tensor) -> tl.tensor:
    return tl.exp(tl.where(log_size > MAX_LOG_SIZE, MAX_LOG_SIZE, log_size))  # Unlike a minimum, this keeps a NaN.


@triton.jit
def within_limits(score: tl.tensor, height: tl.tensor, limits: tl.tensor) -> tl.tensor:
    return (score > 0) & (score >= tl.load(limits)) & (height >= tl.load(limits + 1)) & (height <= tl.load(limits + 2))


@triton.jit
def select(
    score: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    corners: tl.tensor,
    boxes: tl.tensor,
    scores: tl.tensor,
    IOU: tl.constexpr,
    SLOTS: tl.constexpr,
    LANES: tl.constexpr,
) -> tuple:
    """Fill one view's `boxes` and `scores`, best first and zeros after. A zero score marks an empty lane.

    `corners` is scratch for 4 x LANES values. Stores made before the call can be read after it. Returns each
    slot's source lane, the count, and the best survivor that found no slot.
    """
    lane = tl.arange(0, LANES)
    left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    area = (right - left) * (bottom - top)
    tl.store(corners + lane, left)
    tl.store(corners + LANES + lane, top)
    tl.store(corners + 2 * LANES + lane, right)
    tl.store(corners + 3 * LANES + lane, bottom)
    tl.debug_barrier()

    # Positive floats are ordered as their bits are, so one maximum gives the best score and, of ties, the first lane.
    key = (score.to(tl.int32, bitcast=True).to(tl.int64) << 32) + (LANES - 1 - lane)
    key = tl.where(score > 0, key, 0)
    best = tl.max(key, 0)
    source = tl.zeros([LANES], tl.int32)
    placed = tl.zeros([LANES], tl.float32)
    count = tl.full([], 0, tl.int32)
    while (best > 0) & (count < SLOTS):
        winner = LANES - 1 - (best & (LANES - 1)).to(tl.int32)
        source = tl.where(lane == count, winner, source)
        placed = tl.where(lane == count, _score_in(best), placed)
        x1, y1 = tl.load(corners + winner), tl.load(corners + LANES + winner)
        x2, y2 = tl.load(corners + 2 * LANES + winner), tl.load(corners + 3 * LANES + winner)
        across = tl.maximum(tl.minimum(right, x2) - tl.maximum(left, x1), 0.0)
        shared = across * tl.maximum(tl.minimum(bottom, y2) - tl.maximum(top, y1), 0.0)
        overlaps = shared > IOU * (area + (x2 - x1) * (y2 - y1) - shared)
        key = tl.where(overlaps | (lane == winner), 0, key)
        best = tl.max(key, 0)
        count += 1

    for side in tl.static_range(4):
        value = tl.load(corners + side * LANES + source, lane < count, 0.0)
        tl.store(boxes + 4 * lane + side, value, lane < SLOTS)
    tl.store(scores + lane, placed, lane < SLOTS)
    return source, count, _score_in(best)


@triton.jit
def _score_in(key: tl.tensor) -> tl.tensor:
    return (key >> 32).to(tl.int32).to(tl.float32, bitcast=True)
