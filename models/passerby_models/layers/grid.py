"""Drawing boxes on a map, one axis at a time."""

import torch
from torch import Tensor


def axes(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Column and row numbers of (..., h, w) maps."""
    height, width = maps.shape[-2:]
    return torch.arange(width, device=maps.device), torch.arange(height, device=maps.device)


def outer(columns: Tensor, rows: Tensor) -> Tensor:
    """(B, M, w) and (B, M, h) profiles to (B, M, h * w) maps."""
    return (rows[..., None] * columns[..., None, :]).flatten(2)


def covered(cells_xyxy: Tensor, chosen: Tensor, maps: Tensor) -> Tensor:
    """(B, h * w) true where a cell touches any chosen box. Boxes are (B, M, 4), in cells."""
    columns, rows = (
        (axis >= cells_xyxy[..., i, None].floor()) & (axis < cells_xyxy[..., i + 2, None].ceil())
        for i, axis in enumerate(axes(maps))
    )
    return ((rows & chosen[..., None]).float().transpose(1, 2) @ columns.float()).flatten(1) > 0
