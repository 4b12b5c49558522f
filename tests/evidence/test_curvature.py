"""The algebra against a linear Gaussian model that is solved directly."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ppl_shrinkage.evidence import jacobian
from ppl_shrinkage.evidence.curvature import ObservationForm, WeightForm, curvature_of
from ppl_shrinkage.evidence.jacobian import Block, Jacobian
from ppl_shrinkage.evidence.leave_one_out import leave_one_out
from ppl_shrinkage.runtime.parallel import enable_x64

RNG = np.random.default_rng(0)
INPUTS, SLOPES, NARROW, COLUMNS = (RNG.normal(size=(12, width)) for width in (3, 4, 1, 2))
DESIGN = np.hstack(
    [[np.kron(a, b) for a, b in zip(INPUTS, SLOPES, strict=True)], INPUTS * NARROW, COLUMNS]
)
VARIANCES = np.r_[np.repeat([0.5, 1e-6, 2.0], 4), RNG.uniform(0.1, 3, 5)]
Y = RNG.normal(size=12)
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.diag(1 / VARIANCES))
MEAN = COVARIANCE @ DESIGN.T @ Y
MARGINAL = DESIGN * VARIANCES @ DESIGN.T + np.eye(12)


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-11)


@pytest.fixture(params=[np, jnp], ids=["numpy", "jax"])
def xp(request):
    with enable_x64(True):
        yield request.param


@pytest.fixture(params=[WeightForm, ObservationForm])
def curvature(request, xp, monkeypatch):
    monkeypatch.setattr(jacobian, "_ENTRIES_AT_A_TIME", 102)  # so that there are several chunks
    pairs = (INPUTS, SLOPES), (INPUTS, NARROW)
    blocks = [Block(*map(xp.asarray, pair)) for pair in pairs]
    return request.param(Jacobian([*blocks, Block.of_columns(xp.asarray(COLUMNS))]), VARIANCES)


def test_the_mean_the_covariance_and_the_evidence_are_exact(curvature, xp):
    mean = curvature.solve(curvature.jacobian.transposed_times(xp.asarray(Y)))
    assert isinstance(mean, xp.ndarray)
    close(mean, MEAN)
    close(curvature.solve(xp.eye(17)), COVARIANCE)
    close(curvature.marginal_variances(), COVARIANCE.diagonal())
    log_likelihood = stats.norm.logpdf(Y, DESIGN @ MEAN).sum()
    evidence = stats.multivariate_normal(cov=MARGINAL).logpdf(Y)
    close(curvature.log_evidence(log_likelihood, mean), evidence)


def test_a_damped_step_and_the_determined_weights(curvature, xp):
    for damping in (7.0, 3.0):
        step = np.linalg.solve(DESIGN.T @ DESIGN + np.diag(damping / VARIANCES), MEAN)
        close(curvature.solve(xp.asarray(MEAN), damping), step)
    groups = [0, 4, 8, 12, 13, 14, 15, 16]
    found = np.add.reduceat(np.asarray(curvature.determined()), groups)
    close(found, np.add.reduceat(1 - COVARIANCE.diagonal() / VARIANCES, groups))


def test_draws_have_the_covariance(curvature):
    # Given the columns of an identity for its random numbers, it returns a root of the covariance.
    remaining = list(np.eye(29))
    root = curvature.draws(lambda shape: np.array([remaining.pop() for _ in range(shape[0])]), 29)
    close(root @ root.T, COVARIANCE)


@pytest.mark.parametrize("size", [1, 3])
def test_leaving_out_agrees_with_refitting(curvature, xp, size):
    residuals = (Y - DESIGN @ MEAN).reshape(-1, size)
    found = leave_one_out(curvature.leverages(size), xp.asarray(residuals))
    for group, rows in enumerate(np.arange(12).reshape(-1, size)):
        design, y = np.delete(DESIGN, rows, axis=0), np.delete(Y, rows)
        covariance = np.linalg.inv(design.T @ design + np.diag(1 / VARIANCES))
        mean = DESIGN[rows] @ covariance @ design.T @ y
        spread = DESIGN[rows] @ covariance @ DESIGN[rows].T
        close(DESIGN[rows] @ MEAN + np.asarray(found.shift)[group], mean)
        close(np.asarray(found.covariance)[group], spread)
        density = stats.multivariate_normal(mean, spread + np.eye(size)).logpdf(Y[rows])
        change = np.asarray(found.log_density_change)[group]
        close(stats.norm.logpdf(residuals[group]).sum() + change, density)


def test_the_smaller_form_is_chosen():
    for design, form in ((DESIGN, ObservationForm), (DESIGN.T, WeightForm)):
        found = curvature_of(Jacobian([Block.of_columns(design)]), np.ones(design.shape[1]))
        assert type(found) is form


def test_numpy_s_arrays_need_no_jax():
    program = """
import sys; sys.modules["jax"] = None
import numpy as np
from ppl_shrinkage.evidence.curvature import curvature_of
from ppl_shrinkage.evidence.jacobian import Block, Jacobian
from ppl_shrinkage.evidence.leave_one_out import leave_one_out
for design in np.eye(2, 3), np.eye(3, 2):
    curvature = curvature_of(Jacobian([Block.of_columns(design)]), np.ones(design.shape[1]))
    assert np.isclose(curvature.determined().sum(), 1)
    assert np.isclose(leave_one_out(curvature.leverages(), design[:, :1]).shift[0, 0], -1)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
