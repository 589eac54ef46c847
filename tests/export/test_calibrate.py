import numpy as np
import pytest
from scipy.special import expit

from passerby.vision.calibration import Calibration, logit
from passerby_export.calibrate import _platt


def test_the_fit_recovers_a_known_map():
    rng = np.random.default_rng(0)
    scores = logit(rng.uniform(0.05, 0.95, 20_000))
    true = rng.random(len(scores)) < expit(2.5 * scores - 1)
    assert _platt(scores, true, np.array([1.0, 0.0])) == pytest.approx([2.5, -1], abs=0.1)


def test_the_map_rises_even_if_the_labels_say_otherwise():
    scores = np.linspace(-3, 3, 500)
    assert _platt(scores, scores < 0, np.array([1.0, 0.0]))[0] > 0


@pytest.mark.parametrize("threshold", [0.01, 0.3, 0.9, 1.0])
def test_the_floor_loses_nothing_above_the_threshold(threshold):
    calibration, scores = Calibration((3, 2, 1), (0.5, -1, 2)), np.linspace(0, 1, 10_001)
    best = np.max([calibration.confidence(scores, np.full(len(scores), band)).round(5) for band in range(3)], 0)
    assert scores[best >= threshold].min() - 0.02 < calibration.floor(threshold) <= scores[best >= threshold].min()
