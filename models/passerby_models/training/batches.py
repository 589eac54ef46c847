"""Batches as a pure function of the seed, the step and the process, so that a resumed run repeats nothing."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from passerby_models.data.crops import Crops
from passerby_models.layers.network import Truth


class Batches(Dataset[tuple[Tensor, Truth]]):
    def __init__(self, crops: Crops, seed: int, rank: int) -> None:
        self.crops = crops
        self.seed = seed
        self.rank = rank

    def __getitem__(self, step: int) -> tuple[Tensor, Truth]:
        rng = np.random.default_rng([self.seed, step, self.rank])
        pixels, rows = zip(*(self.crops.draw(rng) for _ in range(self.crops.recipe.batch)), strict=True)
        padded = np.full((len(rows), max(1, *map(len, rows)), 5), (0, 0, 1, 1, -1), np.float32)
        for target, boxes in zip(padded, rows, strict=True):
            target[: len(boxes)] = boxes
        table = torch.from_numpy(padded)
        return torch.from_numpy(np.stack(pixels)), Truth(table[..., :4], table[..., 4] == 0, table[..., 4] == 1)
