"""The `CentreDecode` node: GSMap, local maxima, the best candidates, their boxes and NMS. One program per view."""

import triton
import triton.language as tl

from passerby_export.kernels.launch import Launch, Output, Shape
from passerby_export.kernels.selection import select, size_from, within_limits

STRIDE = tl.constexpr(4.0)
BLOCK = tl.constexpr(2048)
_ONE = tl.constexpr(0x3F800000)
"""The bits of the greatest score."""


def plan(maps: Shape, iou: float, relative: int, peaks: int, candidates: int, slots: int) -> Launch:
    """Outputs: boxes, scores, count, cut and scratch. `cut` is NaN where any cell's score or height is."""
    batch, height, width = maps[0], maps[2], maps[3]
    lanes = triton.next_power_of_2(max(candidates, slots))
    outputs = (
        Output((batch, slots, 4)),
        Output((batch, slots)),
        Output((batch,), "int32"),
        Output((batch,)),
        Output((batch, height * width * 3 + 6 * lanes)),
    )
    constants = {"IOU": iou, "RELATIVE": bool(relative), "PEAKS": bool(peaks), "CANDIDATES": candidates}
    return Launch(centre_decode, (batch,), (height, width), outputs, {**constants, "SLOTS": slots, "LANES": lanes}, 8)


@triton.jit(do_not_specialize=["height", "width"])
def centre_decode(
    maps: tl.tensor,
    limits: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    boxes: tl.tensor,
    scores: tl.tensor,
    counts: tl.tensor,
    cuts: tl.tensor,
    scratch: tl.tensor,
    IOU: tl.constexpr,
    RELATIVE: tl.constexpr,
    PEAKS: tl.constexpr,
    CANDIDATES: tl.constexpr,
    SLOTS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    view, cells = tl.program_id(0), height * width
    maps += view * 6 * cells
    dense = scratch + view * (3 * cells + 6 * LANES)
    listed = dense + cells  # Scores, then their cells. Float32 holds any cell's number exactly.
    chosen = listed + 2 * cells  # The same, for the best CANDIDATES.
    corners = chosen + 2 * LANES

    broken = _score_cells(maps, dense, cells)
    tl.debug_barrier()
    total = _list_cells(maps, limits + 3 * view, dense, listed, height, width, PEAKS)
    tl.debug_barrier()
    cut = _choose(listed, chosen, total, cells, CANDIDATES, LANES)
    tl.debug_barrier()

    lane = tl.arange(0, LANES)
    used = lane < tl.minimum(total, CANDIDATES)
    score = tl.load(chosen + lane, used, 0.0)
    cell = tl.load(chosen + LANES + lane, used, 0.0).to(tl.int32)
    wide, high = size_from(tl.load(maps + 2 * cells + cell)), size_from(tl.load(maps + 3 * cells + cell))
    dx, dy = tl.load(maps + 4 * cells + cell), tl.load(maps + 5 * cells + cell)
    if RELATIVE:
        dx, dy = dx * wide, dy * high
    x, y = (cell % width + 0.5 + dx) * STRIDE, (cell // width + 0.5 + dy) * STRIDE
    boxes += view * SLOTS * 4
    scores += view * SLOTS
    _, count, unplaced = select(score, x, y, wide * STRIDE, high * STRIDE, corners, boxes, scores, IOU, SLOTS, LANES)
    tl.store(counts + view, count)
    tl.store(cuts + view, tl.where(broken, float("nan"), tl.maximum(cut, unplaced)))


@triton.jit
def _score_cells(maps: tl.tensor, dense: tl.tensor, cells: tl.tensor) -> tl.tensor:
    """Returns whether there was a NaN, which every later comparison would turn into "nobody"."""
    broken = tl.zeros([BLOCK], tl.int32)
    start = tl.full([], 0, tl.int32)
    while start < cells:
        cell = start + tl.arange(0, BLOCK)
        real = cell < cells
        score = tl.sigmoid(tl.load(maps + cell, real, 0.0)) * tl.sigmoid(tl.load(maps + cells + cell, real, 0.0))
        log_height = tl.load(maps + 3 * cells + cell, real, 0.0)
        tl.store(dense + cell, score, real)
        broken |= ((score != score) | (log_height != log_height)).to(tl.int32)
        start += BLOCK
    return tl.max(broken, 0) > 0


@triton.jit
def _list_cells(
    maps: tl.tensor,
    limits: tl.tensor,
    dense: tl.tensor,
    listed: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PEAKS: tl.constexpr,
) -> tl.tensor:
    """List the cells that may be a person's centre, in their order, and count them."""
    cells = height * width
    total = tl.full([], 0, tl.int32)
    start = tl.full([], 0, tl.int32)
    while start < cells:
        cell = start + tl.arange(0, BLOCK)
        score = tl.load(dense + cell, cell < cells, 0.0)
        wanted = within_limits(score, size_from(tl.load(maps + 3 * cells + cell, cell < cells, 0.0)) * STRIDE, limits)
        if PEAKS:
            highest = score
            for neighbour in tl.static_range(9):
                row, column = cell // width + (neighbour // 3 - 1), cell % width + (neighbour % 3 - 1)
                inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
                highest = tl.maximum(highest, tl.load(dense + row * width + column, wanted & inside, 0.0))
            wanted = wanted & (score == highest)
        total = _append(listed, cells, total, wanted, score, cell.to(tl.float32))
        start += BLOCK
    return total


@triton.jit
def _choose(
    listed: tl.tensor,
    chosen: tl.tensor,
    total: tl.tensor,
    cells: tl.tensor,
    CANDIDATES: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tensor:
    """Copy the best CANDIDATES, the first of any ties, and return the best score left out, or 0."""
    # Bisect on the scores' bits for the least value that at most CANDIDATES exceed. Few views need a step.
    low = tl.full([], 0, tl.int32)
    high = tl.where(total > CANDIDATES, low + _ONE, low)
    above = tl.where(total > CANDIDATES, low, total)
    while low < high:
        middle = low + (high - low) // 2
        more = _count_above(listed, total, middle)
        fits = more <= CANDIDATES
        above = tl.where(fits, more, above)
        high = tl.where(fits, middle, high)
        low = tl.where(fits, low, middle + 1)

    room = CANDIDATES - above
    taken = tl.full([], 0, tl.int32)
    start = tl.full([], 0, tl.int32)
    while start < total:
        index = start + tl.arange(0, BLOCK)
        score = tl.load(listed + index, index < total, 0.0)
        bits = score.to(tl.int32, bitcast=True)
        tied = ((bits == high) & (index < total)).to(tl.int32)
        wanted = (bits > high) | ((tied > 0) & (tl.cumsum(tied, 0) <= room))
        taken = _append(chosen, LANES, taken, wanted, score, tl.load(listed + cells + index, wanted, 0.0))
        room -= tl.sum(tied, 0)
        start += BLOCK
    return high.to(tl.float32, bitcast=True)


@triton.jit
def _count_above(listed: tl.tensor, total: tl.tensor, bits: tl.tensor) -> tl.tensor:
    counts = tl.zeros([BLOCK], tl.int32)
    start = tl.full([], 0, tl.int32)
    while start < total:
        index = start + tl.arange(0, BLOCK)
        counts += (tl.load(listed + index, index < total, 0.0).to(tl.int32, bitcast=True) > bits).to(tl.int32)
        start += BLOCK
    return tl.sum(counts, 0)


@triton.jit
def _append(
    target: tl.tensor, pitch: tl.tensor, length: tl.tensor, wanted: tl.tensor, score: tl.tensor, cell: tl.tensor
) -> tl.tensor:
    """Add the wanted lanes to a list of scores whose cells lie `pitch` further on. Returns its new length."""
    place = length + tl.cumsum(wanted.to(tl.int32), 0) - 1
    tl.store(target + place, score, wanted)
    tl.store(target + pitch + place, cell, wanted)
    return length + tl.sum(wanted.to(tl.int32), 0)
