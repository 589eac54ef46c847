"""The gate, Switchable Normalization and the losses, against values worked out from the papers' formulas."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from passerby_models.csp.norms import L2Norm, SwitchableNorm
from passerby_models.layers.dense_loss import dense_loss
from passerby_models.layers.network import Truth
from passerby_models.layers.paper_loss import paper_loss
from passerby_models.presets import Design
from passerby_models.shdn.regions import FuseBranches
from passerby_models.shdn.sampling import sample_negatives

CCFNET = Design.named("ccfnet", "paper").preset


def labels(people=(), ignored=()):
    person = torch.tensor([[True] * len(people) + [False] * len(ignored)])
    return Truth(torch.tensor([[*people, *ignored]], dtype=torch.float32), person, ~person)


def uniform_maps(*channels, size=(12, 10)):
    return torch.tensor(channels, dtype=torch.float32)[None, :, None, None].repeat(1, 1, *size)


@pytest.mark.parametrize(
    ("height", "printed", "plain"),
    [
        (30, (0.423, 0.369, 0.209), (0.523, 0.431, 0.046)),
        (56, (0.421, 0.375, 0.205), (0.462, 0.408, 0.130)),
        (111, (0.302, 0.397, 0.301), (0.297, 0.408, 0.295)),
        (223, (0.205, 0.374, 0.421), (0.129, 0.408, 0.463)),
    ],
)
def test_gate(height, printed, plain):
    box = torch.tensor([5.0, 7, 20, 7 + height])
    for softmax, expected in ((True, printed), (False, plain)):
        assert FuseBranches((3, 4, 5), softmax, False, 0.5).gate(box).tolist() == pytest.approx(expected, abs=1e-3)


def test_fusion_weights_scores_and_boxes_by_the_gate():
    branches = torch.zeros(1, 1, 3, 5)
    branches[..., 0] = torch.tensor([0.9, 0.5, 0.2]).logit()
    branches[0, 0, 0, 1] = 0.5
    fuse = FuseBranches((3, 4, 5), True, False, 0.5)
    xyxy, score, _, own = fuse(
        torch.tensor([[[0.0, 0, 10, 30]]]), torch.ones(1, 1), branches, torch.tensor([[0, 0, 99]])
    )
    assert score.item() == pytest.approx(0.423 * 0.9 + 0.369 * 0.5 + 0.209 * 0.2, abs=1e-3)
    assert xyxy[0, 0, 0].item() == pytest.approx(0.423 * 0.5 * 10, abs=1e-2)
    assert own.flatten().tolist() == pytest.approx([0.9, 0.5, 0.2])


def test_equation_3_balances_positives_and_negatives():
    network = Design.named("shdn").changed(["soft_labels=false"]).build()
    regions = torch.tensor([[0.0, 0, 10, 30]] * 3)
    branches = torch.zeros(3, 3, 5)
    branches[..., 0] = torch.tensor([[0.9, 0.5, 0.2], [0.1] * 3, [0.4] * 3]).logit()
    branches[0, :, 1] = 0.05  # Half a delta unit.
    score, box = network.region_losses(branches, regions, regions, torch.tensor([True, False, False]))
    positive = -(0.423 * math.log(0.9) + 0.369 * math.log(0.5) + 0.209 * math.log(0.2))
    assert score.item() == pytest.approx(positive / 4 - 3 / 4 * (math.log(0.9) + math.log(0.6)) / 2, abs=1e-3)
    assert box.item() == pytest.approx(0.5 * 0.5**2 / 4)


def test_negatives_are_half_hard_and_half_random():
    torch.manual_seed(0)
    eligible = torch.arange(100)[None] < 90
    draws = torch.cat([sample_negatives(eligible, torch.arange(100.0)[None], 8, 0.5) for _ in range(20)])
    assert (draws.sum(1) == 8).all() and draws[:, 86:90].all() and not draws[:, 90:].any()
    assert draws[:, :86].any(0).sum() > 30


@pytest.mark.parametrize("training", [True, False])
def test_switchable_norm(training):
    x = np.random.default_rng(0).normal(1, 2, (3, 4, 5, 6))
    norm = SwitchableNorm(4).train(training)
    norm.mean_mix.data, norm.var_mix.data = torch.tensor([0.2, 0.3, 0.5]).log(), torch.tensor([0.6, 0.3, 0.1]).log()
    mean, var = x.mean((2, 3), keepdims=True), x.var((2, 3), ddof=1, keepdims=True)
    layer_mean, batch_mean = mean.mean(1, keepdims=True), mean.mean(0, keepdims=True)
    layer_var = (var + mean**2).mean(1, keepdims=True) - layer_mean**2
    batch_var = (var + mean**2).mean(0, keepdims=True) - batch_mean**2
    used_mean, used_var = (batch_mean, batch_var) if training else (0, 1)
    expected = (x - 0.2 * mean - 0.3 * layer_mean - 0.5 * used_mean) / np.sqrt(
        0.6 * var + 0.3 * layer_var + 0.1 * used_var + 1e-5
    )
    np.testing.assert_allclose(norm(torch.tensor(x)).detach(), expected, atol=1e-5)
    np.testing.assert_allclose(norm.running_mean, 0.1 * batch_mean.ravel() * training, atol=1e-6)


def test_switchable_norm_starts_as_its_batch_norm():
    torch.manual_seed(0)
    source, x = nn.BatchNorm2d(4), 3 * torch.randn(8, 4, 6, 6) + 2
    nn.init.uniform_(source.weight)
    for _ in range(20):
        source(x)
    torch.testing.assert_close(SwitchableNorm.from_batch_norm(source).eval()(x), source.eval()(x), atol=0.02, rtol=0)


def test_l2_norm():
    assert L2Norm(2)(torch.tensor([3.0, 4.0]).view(1, 2, 1, 1)).flatten().tolist() == pytest.approx([6, 8])


def test_paper_losses():
    """A box of 4x8 cells from cell (2, 2), whose centre is the corner of cell (4, 6)."""
    p, gate = 0.2 * 0.5, 0.5
    maps = uniform_maps(math.log(0.25), 0, math.log(4) * 1.5, math.log(8) * 3, 0, 1)
    mask = np.zeros((12, 10))
    bells = [np.exp(-((np.arange(k) - k // 2) ** 2) / (2 * (0.15 * k + 0.35) ** 2)) for k in (8, 4)]
    mask[2:10, 2:6] = np.outer(*bells)
    centre = -gate * (1 - p) ** 2 * math.log(p) - ((1 - mask) ** 4).sum() * p**2 * math.log(1 - p)
    scale, offset = (0.5 * 0.5**2 + (2 - 0.5)) / 2, 0.5 * 0.5**2 + (1.5 - 0.5)

    values = {name: value.item() for name, value in paper_loss(maps, labels([(8, 8, 24, 40)]), CCFNET).items()}
    loss = 0.01 * centre + scale + 0.1 * offset
    assert values == pytest.approx(
        {"loss": loss, "centre": centre, "scale": scale, "offset": offset, "gsmap": gate}, 1e-4
    )
    vanilla = paper_loss(maps, labels([(8, 8, 24, 40)]), replace(CCFNET, scale="height", scale_loss="l1"))
    assert vanilla["scale"].item() == pytest.approx(2)


@pytest.mark.parametrize("loss", [paper_loss, dense_loss])
def test_ignore_regions_get_no_gradient(loss):
    maps = uniform_maps(0, 3, 1, 2, 0, 0).requires_grad_()
    loss(maps, labels(ignored=[(1, 1, 15, 47)]), CCFNET)["loss"].backward()
    assert not maps.grad[0, 0, :, :4].any() and maps.grad[0, 0, :, 4:].all()


def test_a_one_cell_person_in_the_corner_has_a_finite_scale_target():
    maps = uniform_maps(0, 3, 1, 2, 0, 0).requires_grad_()
    paper_loss(maps, labels([(0, 0, 4, 6)]), CCFNET)["loss"].backward()
    assert maps.grad.isfinite().all() and maps.grad[0, 3, :3, :3].all()
