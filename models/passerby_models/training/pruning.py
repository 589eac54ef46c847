"""Narrowing a backbone's hidden layers so that what follows them changes least.

Channels go one at a time, cheapest first, and the next convolution's other weights make up for each, as in the
Optimal Brain Surgeon (Hassibi and Stork, 1993).
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from passerby_models.layers.backbone import Backbone
from passerby_models.layers.hidden import Hidden

_DAMPING = 1e-4


@torch.no_grad()
def prune(backbone: Backbone, widths: Sequence[int], batches: Sequence[Tensor]) -> None:
    """`batches` are (B, H, W, 3) pixels like those that it will see."""
    backbone.eval()
    for hidden, width in zip(backbone.hidden(), widths, strict=False):
        if width < hidden.width:
            _narrow(hidden, width, *_moments(backbone, hidden, batches))


def _moments(backbone: Backbone, hidden: Hidden, batches: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and covariance of what the reader's kernel sees."""
    conv, seen = hidden.reader, []

    def note(_: object, inputs: tuple[Tensor]) -> None:
        windows = F.unfold(inputs[0], conv.kernel_size, conv.dilation, conv.padding, conv.stride)  # type: ignore[arg-type]
        windows = windows.transpose(0, 1).flatten(1)
        seen.append((windows.mean(1).double(), (windows @ windows.T).double() / windows.shape[1]))

    with conv.register_forward_pre_hook(note):
        for batch in batches:
            backbone(batch)
    mean, products = (torch.stack(part).mean(0) for part in zip(*seen, strict=True))
    return mean, products - mean[:, None] * mean


def _narrow(hidden: Hidden, width: int, mean: Tensor, covariance: Tensor) -> None:
    conv, norm = hidden.reader, hidden.reader_norm
    assert norm.running_mean is not None and norm.running_var is not None
    before = conv.weight.double().flatten(1)
    gain = (norm.weight / (norm.running_var + norm.eps).sqrt()).double()[:, None]
    inverse = torch.linalg.inv(covariance + (_DAMPING * covariance.diagonal().mean() + 1e-12) * torch.eye(len(mean)))
    columns = torch.arange(len(mean)).view(hidden.width, -1)
    weight, kept = before.clone(), list(range(hidden.width))
    while len(kept) > width:
        own = columns[kept]
        blocks = torch.linalg.inv(inverse[own[:, :, None], own[:, None]])
        scaled = (gain * weight)[:, own].transpose(0, 1)
        cheapest = int(((scaled @ blocks) * scaled).sum((1, 2)).argmin())
        gone = columns[kept.pop(cheapest)]
        spread = blocks[cheapest] @ inverse[gone]
        weight -= weight[:, gone] @ spread
        inverse -= inverse[:, gone] @ spread
    conv.weight.copy_(weight.view(conv.weight.shape))
    norm.running_mean += (weight - before) @ mean
    hidden.keep(torch.tensor(kept))
