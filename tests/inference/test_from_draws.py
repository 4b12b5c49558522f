"""`Posterior.from_draws`, and how a key chooses among draws and members."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.svi.guide_draws import GuideDraws
from ppl_shrinkage.inference.svi.members import VariationalMembers
from tests.handmade import MEAN_FIELD
from tests.helpers import exact_posterior, line, linear_model, plain_linear_model

X, Y = line(40, noise=0.5)
NEW = line(300, noise=0.5, seed=1)
MEAN, COVARIANCE = exact_posterior(X, Y)
EXACT = np.random.default_rng(0).multivariate_normal(MEAN, COVARIANCE, (4, 500))
DRAWS = {"linear_weight": EXACT[..., :2, None], "linear_bias": EXACT[..., 2:]}


def test_exact_draws_give_the_exact_density_and_survive_saving(tmp_path):
    ps.Posterior.from_draws(plain_linear_model, DRAWS, X, Y).save(tmp_path / "fit.zip")
    fit = ps.load(tmp_path / "fit.zip", plain_linear_model)
    design = np.column_stack([NEW[0], np.ones(300)])
    std = np.sqrt(0.25 + np.sum(design @ COVARIANCE * design, axis=1))
    found = fit.log_predictive_density(*NEW, key=0, draws=2000)
    np.testing.assert_allclose(found, stats.norm(design @ MEAN, std).logpdf(NEW[1]), atol=0.08)
    assert (fit.inference, fit.log.attributes()["approximate"]) == ("imported", "unknown")


@pytest.mark.slow
def test_numpyro_s_own_samples_get_every_analysis():
    mcmc = MCMC(NUTS(linear_model), num_warmup=200, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(0), X, Y)
    samples = mcmc.get_samples(group_by_chain=True)
    fit = ps.Posterior.from_draws(linear_model, samples, X, Y)
    export = ps.to_arviz(fit)["posterior"]
    for name in ("mean", "linear_weight"):
        np.testing.assert_allclose(export[name], samples[name], atol=1e-5)
    assert export.attrs["approximate"] == "unknown"
    assert ps.relevance(fit).selected.tolist() == [True, False]
    diagnosis = ps.diagnose(fit)
    assert list(diagnosis.measures) == ["r_hat", "effective_draws", "pareto_k"]
    assert "made elsewhere" in str(diagnosis)


def bounded_model(y):
    top = numpyro.sample("top", dist.HalfNormal())
    numpyro.sample("y", dist.Normal(numpyro.sample("part", dist.Uniform(0.0, top))), obs=y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"part": None}, r"lack \['part'\]"),
        ({"other": [[1, 1]]}, r"hold \['other'\]"),
        ({"part": [0.5, 0.5]}, "group_by_chain=True"),
        ({"part": [[0.5]]}, "same numbers of chains and draws"),
        ({"part": [["a", "b"]]}, "must be numbers"),
        ({"top": [[1, 1e300]]}, "Draw 1 of chain 0 of 'top' is not finite"),
        ({"part": [[0.5, 2.5]]}, "Draw 1 of chain 0 of 'part' lies outside"),
    ],
)
def test_draws_that_do_not_suit_the_model_are_refused(changes, message):
    draws = {k: v for k, v in ({"top": [[1, 2]], "part": [[0.5, 1.5]]} | changes).items() if v}
    with pytest.raises((ValueError, TypeError), match=message):
        ps.Posterior.from_draws(bounded_model, draws, Y)


def test_a_param_that_draws_cannot_set_is_refused():
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.param("centre", 0.0)), obs=y)

    with pytest.raises(ValueError, match="'centre' would stay at its first value"):
        ps.Posterior.from_draws(model, {}, Y)


def level_model(x, y=None):
    level = numpyro.sample("level", dist.Normal())
    mean = numpyro.deterministic("mean", level + 0 * x)
    numpyro.sample("y", dist.Normal(mean), obs=y)


#: Each value names its member or chain by its tens, and its draw by its units.
LEVELS = 10.0 * np.arange(3, dtype="f4")[:, None] + np.arange(4, dtype="f4")


def labelled_fit(kind):
    if kind == "chains":
        return ps.Posterior.from_draws(level_model, {"level": LEVELS}, Y, Y)
    source, params = GuideDraws(4), {"level": LEVELS}
    if kind == "members":
        source = VariationalMembers(MEAN_FIELD)
        params = {"level.mean": LEVELS[:, 0] + 5, "level.log_std": np.full(3, -2, "f4")}
    return ps.Posterior(level_model, source, params, Inputs.of((Y, Y)), Record({}, 0.0, len(Y)))


@pytest.mark.parametrize("kind", ["chains", "members", "guide"])
def test_the_key_chooses_evenly_and_without_replacement(kind):
    fit = labelled_fit(kind)
    keys = np.random.default_rng(0).integers(2**32, size=(1200, 2), dtype=np.uint32)
    firsts = [fit.source.choose(fit.stacked_params, 1, key)[0] for key in keys]
    counts = np.bincount(firsts, minlength=3 if kind == "members" else 12)
    assert stats.chisquare(counts).pvalue > 0.001

    levels = fit.sample(key=1, draws=12)["level"]
    assert len(set(levels)) == 12
    assert (np.sort((levels // 10).reshape(4, 3)) == [0, 1, 2]).all()
    assert {fit.sample(key=key, draws=1)["level"][0] // 10 for key in range(20)} == {0, 1, 2}


@pytest.mark.parametrize("kind", ["chains", pytest.param("members", marks=pytest.mark.slow)])
def test_a_draw_is_the_same_function_in_every_method(kind):
    fit, row = labelled_fit(kind), np.zeros(1)
    key = next(key for key in range(10) if fit.sample(key=key, draws=1)["level"][0] >= 10)
    levels = fit.sample(key=key, draws=5)["level"]
    np.testing.assert_allclose(fit.predict(row, key=key, draws=2)["mean"][:, 0], levels[:2])
    np.testing.assert_allclose(fit.as_function(key=key, draws=4)(row)["y"][:, 0], levels[:4])
    density = fit.log_predictive_density(row, row, key=key, draws=1)
    np.testing.assert_allclose(density, stats.norm.logpdf(levels[:1]), rtol=1e-5)
