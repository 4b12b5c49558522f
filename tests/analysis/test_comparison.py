"""The ranking of `compare`, against densities that are known exactly."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.comparison import rank

Y = np.random.default_rng(0).normal(size=200)
X = np.zeros(200), np.zeros((200, 2))


def model(x, y=None):
    level = numpyro.sample("level", dist.Normal())
    numpyro.sample("y", dist.Normal(level + x[0]), obs=y)


def at(level):
    return ps.Posterior.from_draws(model, {"level": [[level]]}, X, Y)


def test_fits_are_ranked_with_the_standard_error_of_the_paired_difference():
    levels = {"far": 1.0, "near": Y.mean() + 0.05, "best": Y.mean()}
    comparison = ps.compare({name: at(level) for name, level in levels.items()}, X, Y)
    ranking = comparison.ranking
    assert list(ranking.index) == ["best", "near", "far"]
    assert list(comparison.scores.index) == list(levels)
    for name in ("near", "far"):
        gaps = stats.norm.logpdf(Y, levels[name]) - stats.norm.logpdf(Y, levels["best"])
        assert ranking.difference[name] == pytest.approx(gaps.mean(), abs=1e-5)
        assert ranking.standard_error[name] == pytest.approx(stats.sem(gaps), rel=1e-3)
    assert ranking.within_chance.tolist() == [True, True, False]
    order, near, far, *_ = str(comparison).splitlines()
    assert order == "Ranked by held-out log density: best, near, far."
    assert near.endswith("within chance.")
    assert far.endswith("more than chance.")


@pytest.mark.parametrize("x", [list(X), dict(enumerate(X))])
def test_an_input_may_be_any_pytree_of_arrays(x):
    fits = [ps.Posterior.from_draws(model, {"level": [[level]]}, x, Y) for level in (1.0, 0.0)]
    comparison = ps.compare(*fits, x, Y)
    assert comparison.ranking.index[0] == "second" and comparison.relevance_agreement is None


def test_chance_is_that_of_a_paired_t_test():
    for one, other in np.random.default_rng(0).normal(size=(100, 2, 4)) + np.array([[1], [0]]):
        is_chance = stats.ttest_rel(one, other).pvalue >= 0.05
        assert rank({"one": one, "other": other}).within_chance.iloc[1] == is_chance


def test_one_row_decides_nothing_and_a_density_of_zero_comes_last():
    assert rank({"one": np.array([0.0]), "other": np.array([-9.0])}).within_chance.all()
    ranking = rank({"ruled out": np.array([0.0, -np.inf]), "other": np.array([-9.0, -8.0])})
    assert ranking.within_chance.to_dict() == {"other": True, "ruled out": False}


def test_too_few_fits_and_too_many_in_a_row_are_refused():
    fit = at(0.0)
    with pytest.raises(ValueError, match="at least two fits"):
        ps.compare([fit], X, Y)
    with pytest.raises(TypeError, match="one dictionary or list"):
        ps.compare(fit, fit, fit, X, Y)
