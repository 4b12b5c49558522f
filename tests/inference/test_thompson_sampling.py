import numpy as np
import pytest

import ppl_shrinkage as ps


def curve(x):
    """It has a local maximum of 0.23 at -1.5, and the global one, of 1.28, at 0.58."""
    return np.sin(3 * x[:, 0]) + 0.5 * x[:, 0]


def last_choices(seed):
    """The manual's loop, from points around the local maximum."""
    rng, grid = np.random.default_rng(seed), np.linspace(-2, 1.5, 141)[:, None]
    likelihood = ps.GaussianLikelihood(ps.FixedNoise(0.05))
    network = ps.Network(
        hidden=(20,), activation="tanh", prior=ps.FixedScale(4), likelihood=likelihood
    )
    x, fit = rng.uniform(-2, -0.7, size=(8, 1)), None
    y = curve(x) + 0.05 * rng.normal(size=len(x))
    for round_ in range(15):
        fit = ps.fit_laplace(network, x, y, key=round_, init=fit)
        best = grid[fit.predict(grid, key=100 * seed + round_, draws=1)["mean"].argmax(axis=1)]
        x, y = np.vstack([x, best]), np.append(y, curve(best) + 0.05 * rng.normal())
    return x[-5:]


@pytest.mark.slow
def test_thompson_sampling_escapes_a_local_maximum():
    best = [curve(last_choices(seed)).max() for seed in range(10, 20)]
    assert np.sum(np.array(best) > 1.2) >= 7, best
