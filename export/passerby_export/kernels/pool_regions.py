"""The `PoolRegions` node: RoIAlign from every H level. One program per region and block of features."""

import triton
import triton.language as tl

from passerby_export.kernels.launch import Launch, Output, Shape, levels_in

MOST_LEVELS = 3
"""The kernel always takes this many maps, and reads only as many as there are levels."""
_BLOCK = 256


def plan(xyxy: Shape, finest: Shape, levels: int, pool_width: int, pool_height: int, samples: int) -> Launch:
    """Output: (B, R, levels, channels x bins)."""
    if samples < 1:
        raise ValueError("the GPU needs a fixed number of samples in a bin: pool_samples must be at least 1")
    numbers = levels_in(levels)
    features = finest[1] * (pool_width * pool_height)
    constants = {
        "LEVELS": levels,
        "FINEST": numbers[0],
        "COUNT": len(numbers),
        "COLUMNS": pool_width,
        "ROWS": pool_height,
        "SAMPLES": samples,
        "BLOCK": _BLOCK,
    }
    grid = (xyxy[0] * xyxy[1], (features + (_BLOCK - 1)) // _BLOCK)
    scalars = (xyxy[1], finest[1], finest[2], finest[3])
    return Launch(pool_regions, grid, scalars, (Output((xyxy[0], xyxy[1], len(numbers), features)),), constants, 4)


@triton.jit(do_not_specialize=["regions", "channels", "height", "width"])
def pool_regions(
    xyxy: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    regions: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    pooled: tl.tensor,
    LEVELS: tl.constexpr,
    FINEST: tl.constexpr,
    COUNT: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    SAMPLES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    region = tl.program_id(0).to(tl.int64)
    features = channels * (ROWS * COLUMNS)
    feature = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    real = feature < features
    plane = region // regions * channels + feature // (ROWS * COLUMNS)
    row, column = feature // COLUMNS % ROWS, feature % COLUMNS
    left, top = tl.load(xyxy + 4 * region), tl.load(xyxy + 4 * region + 1)
    bin_width = (tl.load(xyxy + 4 * region + 2) - left) / COLUMNS
    bin_height = (tl.load(xyxy + 4 * region + 3) - top) / ROWS

    for level in tl.static_range(FINEST, 6):
        if LEVELS >> level & 1:
            rows, columns = height >> (level - FINEST), width >> (level - FINEST)
            if level == FINEST:
                place, maps = 0, first
            elif level == 5 and COUNT == 3:
                place, maps = 2, third
            else:
                place, maps = 1, second
            total = tl.zeros([BLOCK], tl.float32)
            for sample in tl.static_range(SAMPLES * SAMPLES):
                x = (left + (column + (sample % SAMPLES + 0.5) / SAMPLES) * bin_width) / (1 << level) - 0.5
                y = (top + (row + (sample // SAMPLES + 0.5) / SAMPLES) * bin_height) / (1 << level) - 0.5
                total += _bilinear(maps + plane * rows * columns, x, y, rows, columns, real)
            tl.store(pooled + (region * COUNT + place) * features + feature, total / (SAMPLES * SAMPLES), real)


@triton.jit
def _bilinear(
    planes: tl.tensor, x: tl.tensor, y: tl.tensor, rows: tl.tensor, columns: tl.tensor, real: tl.tensor
) -> tl.tensor:
    """Points up to one cell outside take the edge's value. Those further out, and NaNs, read nothing and give 0."""
    inside = real & (x >= -1) & (x <= columns) & (y >= -1) & (y <= rows)
    x = tl.where(inside, tl.minimum(tl.maximum(x, 0.0), columns - 1.0), 0.0)
    y = tl.where(inside, tl.minimum(tl.maximum(y, 0.0), rows - 1.0), 0.0)
    x1, y1 = x.to(tl.int32), y.to(tl.int32)
    x2, y2 = tl.minimum(x1 + 1, columns - 1), tl.minimum(y1 + 1, rows - 1)
    across, down = x - x1, y - y1
    upper, lower = planes + y1 * columns, planes + y2 * columns
    above = (1 - across) * tl.load(upper + x1, inside, 0.0) + across * tl.load(upper + x2, inside, 0.0)
    below = (1 - across) * tl.load(lower + x1, inside, 0.0) + across * tl.load(lower + x2, inside, 0.0)
    return (1 - down) * above + down * below
