"""Weighted rows give each class an offset beside the temperature."""

import numpy as np
import pytest
from scipy import special

from ppl_shrinkage.predict.calibration.base import OutOfFold
from ppl_shrinkage.predict.calibration.temperature import TemperatureScaling


@pytest.mark.parametrize("class_weights", [[1, 1, 1], [1, 2, 6]])
def test_the_offsets_are_the_logs_of_the_class_weights(class_weights):
    """By Bayes' rule, weighting a class multiplies its odds."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (20_000, 3))
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    weights = np.array(class_weights, float)[y]
    rows = OutOfFold((2 * logits[:, None],), y[:, None], weights, 0 * logits)
    calibration = TemperatureScaling.fit(rows, None)
    assert (calibration.offsets is None) == (max(class_weights) == 1)
    exact = special.softmax(logits + np.log(class_weights), axis=1)
    np.testing.assert_allclose(calibration.around(rows.summary).mean, exact, atol=0.02)
