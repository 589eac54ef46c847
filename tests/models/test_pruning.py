import copy
from dataclasses import replace

import torch

from passerby.runtime import selfcheck
from passerby.runtime.bundle import Bundle
from passerby_models import weights
from passerby_models.layers.backbone import Backbone
from passerby_models.specs import LITE_BACKBONE
from passerby_models.training.pruning import prune

PIXELS = torch.tensor(selfcheck.sample_views()[0].window)[None]


def error(backbone, reference):
    with torch.no_grad():
        return float((backbone(PIXELS)[2] - reference(PIXELS)[2]).norm() / reference(PIXELS)[2].norm())


def test_channels_that_repeat_others_go_for_free():
    reference = weights.from_bundle(Bundle.open("ccfnet")).backbone
    widths = [layer.width for layer in reference.hidden()]
    for layer in reference.hidden()[2].layers:
        for tensor in layer.state_dict().values():
            if tensor.ndim:
                tensor[:8] = tensor[-8:]
    widths[2] -= 8
    pruned, cut = copy.deepcopy(reference), copy.deepcopy(reference)
    prune(pruned, widths, [PIXELS])
    cut.hidden()[2].keep(torch.arange(widths[2]))
    assert error(pruned, reference) < 0.02 < 0.1 < error(cut, reference)

    rebuilt = Backbone(replace(LITE_BACKBONE, hidden=tuple(widths))).eval()
    rebuilt.load_state_dict(pruned.state_dict())
    assert error(rebuilt, pruned) < 1e-5
