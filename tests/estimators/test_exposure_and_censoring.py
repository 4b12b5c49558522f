"""Fits with an exposure or with censored rows, against the truth that made the rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import cross_val_score

import ppl_shrinkage as ps
from tests import handmade

slow = pytest.mark.slow
METHODS = ["laplace", pytest.param("svi", marks=slow)]


def claims(rows=300, seed=0):
    """Return the table, the counts, the amounts, and the counts' true means."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["risk", "junk"])
    # Long policies are the safer ones, so a fit that ignored the exposure would miss the risk.
    x["years"] = np.exp(rng.uniform(-1, 2, rows) - 0.6 * x.risk)
    counts = rng.poisson(means := (x.years * np.exp(0.6 * x.risk)).to_numpy())
    return x, counts, rng.gamma(2 * counts, 50), means


def lifetimes(rows=300, seed=0):
    """Return the table, the times seen, the mask, and the true times."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["quality", "junk"])
    true = np.exp(5 + 0.5 * x.quality.to_numpy() + 0.7 * rng.normal(size=rows))
    watched = rng.uniform(20, 400, rows)
    return x, np.minimum(true, watched), true > watched, true


@cache
def of_claims(kind, inference="laplace"):
    x, counts, amounts, _ = claims()
    model = ps.ShrinkageRegressor(exposure="years", inference=inference, random_state=0)
    return model.fit(x, counts if kind == "counts" else amounts)


@cache
def of_lifetimes(inference="laplace"):
    x, seen, is_censored, _ = lifetimes()
    model = ps.ShrinkageRegressor(inference=inference, random_state=0)
    return model.fit(x, seen, censored=is_censored)


@pytest.mark.parametrize("inference", METHODS)
@pytest.mark.parametrize("kind", ["counts", "amounts"])
def test_the_rate_is_learned(kind, inference):
    model, (x, counts, amounts, means) = of_claims(kind, inference), claims(2000, seed=1)
    y, true = (counts, means) if kind == "counts" else (amounts, 100 * means)
    assert np.sqrt(np.mean(np.log(model.predict(x) / true) ** 2)) < 0.2
    chances_of_none = model.predict_cdf(x, 0)[:, 0], np.exp(-x.years * means.sum() / x.years.sum())
    ours, at_the_mean_rate = np.abs(chances_of_none - np.exp(-means)).mean(axis=1)
    assert ours < at_the_mean_rate / 2
    assert model.predict(claims()[0]).sum() == pytest.approx(
        claims()[1 if kind == "counts" else 2].sum(), rel=0.02
    )
    assert abs(ps.diagnose(model, x, y).measures["calibration"]) < 0.04
    assert ps.diagnose(model).ok
    assert model.relevance()["selected"].tolist() == [True, False, False]


@pytest.mark.parametrize("kind", ["counts", "amounts"])
def test_every_answer_follows_the_exposure(kind):
    model, factors = of_claims(kind), np.array([1, 0, 1e-3, 2, 300])
    x = pd.DataFrame({"risk": 0.5, "junk": 0.0, "years": 0.7 * factors})
    stds = model.predict_uncertainty(x)
    for by_row in (
        model.predict(x)[:, None],
        model.explain(x).to_numpy(),
        model.sample_functions(x, 8).T,
        stds[["epistemic_std"]].to_numpy(),
    ):
        np.testing.assert_allclose(by_row, factors[:, None] * by_row[0], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(model.explain(x).sum(axis=1), model.predict(x), rtol=1e-6)
    lower, upper = model.predict_interval(x).T
    assert lower[1] == upper[1] == model.predict(x)[1] == 0
    assert 0 < lower[4] < model.predict(x)[4] < upper[4]
    assert model.predict_cdf(x, 0)[1] == pytest.approx(1)
    assert model.log_predictive_density(x, np.zeros(5))[1] == pytest.approx(0, abs=1e-9)


def test_a_rate_that_no_column_moves_shows_no_skill():
    x, counts, *_ = claims()
    x = x.assign(years=x.years * np.exp(0.6 * x.risk))
    model = ps.ShrinkageRegressor(exposure=2, members=4, random_state=0).fit(x.to_numpy(), counts)
    assert "the mean rate" in ps.diagnose(model).problems["skill"]


def test_rows_are_kept_by_their_exposure_and_their_censoring():
    x, counts, *_ = claims()
    rows = len(x)

    def kept(x, y, exposure="years", **keywords):
        return len(ps.ShrinkageRegressor(exposure=exposure).prepare(x, y, **keywords).rows)

    assert kept(pd.concat([x, x]), np.tile(counts, 2)) == rows
    assert kept(pd.concat([x, x.assign(years=2 * x.years)]), np.tile(counts, 2)) == 2 * rows
    twice = pd.concat([x, x]), np.tile(x.years, 2)
    assert kept(*twice, None, censored=np.arange(2 * rows) < rows) == 2 * rows
    assert kept(x.assign(years=x.years * (counts > 0)), counts) == np.sum(counts > 0)
    # The first row's count is large because its exposure is. The second's is a typing error.
    x.loc[0, "years"], counts[0] = 5000 * x.years[0], 5000
    x["other"] = x.years[::-1].to_numpy()
    assert kept(x, counts) == rows
    counts[:2] = 1, 100_000
    with pytest.warns(UserWarning, match="far from all the rest"):
        assert kept(x.drop(columns="other"), counts) == rows - 1


@pytest.mark.parametrize("inference", METHODS)
def test_the_true_times_are_learned(inference):
    model, (x, seen, is_censored, true) = of_lifetimes(inference), lifetimes(2000, seed=1)
    levels = [0.25, 0.5, 0.75]
    np.testing.assert_allclose(
        model.predict_cdf(x, np.quantile(true, levels)).mean(0), levels, 0, 0.06
    )
    lower, upper = model.predict_interval(x).T
    covered = np.mean((lower < true) & (true < upper))
    assert covered == pytest.approx(0.9, abs=0.05)
    diagnosis = ps.diagnose(model, x, seen, is_censored)
    assert diagnosis.measures["calibration"] == pytest.approx(covered - 0.9, abs=0.03)
    assert diagnosis.measures["skill"] == model.score(x, seen, censored=is_censored) > 0.65
    assert ps.diagnose(model).ok and "totals" not in diagnosis.measures
    assert model.relevance()["selected"].tolist() == [True, False]


def test_censored_rows_are_scored_by_their_survival():
    model, (x, seen, is_censored, _) = of_lifetimes(), lifetimes(200, seed=1)
    survival = np.log1p(-np.diag(model.predict_cdf(x, seen)))
    expected = np.where(is_censored, survival, model.log_predictive_density(x, seen))
    np.testing.assert_allclose(model.log_predictive_density(x, seen, is_censored), expected)
    shuffled = ps.diagnose(model, x[::-1], seen, is_censored)
    assert "which rows last longer" in shuffled.problems["skill"]
    for judge in (model.score, lambda *data: ps.diagnose(model, *data)):
        with pytest.raises(ValueError, match="fitted on censored rows"):
            judge(x, seen)


def test_a_column_that_marks_the_censoring_is_left_out():
    x, seen, is_censored, _ = lifetimes()
    with pytest.warns(UserWarning, match="'status' is left out: it is the mark"):
        problem = ps.ShrinkageRegressor().prepare(
            x.assign(status=1 - is_censored), seen, censored=is_censored
        )
    assert problem.encoder.feature_names == ["quality", "junk"]


@pytest.mark.parametrize("compact", [True, False])
def test_a_saved_model_answers_alike(compact, tmp_path):
    for model, x in ((of_claims("amounts"), claims(5)[0]), (of_lifetimes(), lifetimes(5)[0])):
        model.save(tmp_path / "model", compact=compact)
        loaded = ps.load(tmp_path / "model")
        np.testing.assert_array_equal(loaded.predict_cdf(x, [90]), model.predict_cdf(x, [90]))
        assert str(ps.diagnose(loaded)) == str(ps.diagnose(model))
        assert (loaded.table_fit_.rows is None) == compact
        for analysis, name in ((ps.prune, "prune"), (ps.to_arviz, "to_arviz")):
            with pytest.raises(ValueError, match=f"{name} does not support a fit with (exp|cens)"):
                analysis(loaded)


@slow
def test_scikit_learn_routes_the_mask():
    x, seen, is_censored, _ = lifetimes()
    with sklearn.config_context(enable_metadata_routing=True):
        model = ps.ShrinkageRegressor(members=2, random_state=0)
        model.set_fit_request(censored=True).set_score_request(censored=True)
        scores = cross_val_score(model, x, seen, cv=2, params={"censored": is_censored})
    assert scores.min() > 0.62


X, COUNTS, *_ = claims(40)
MASK = np.arange(40) % 3 == 0


def with_first(value):
    return X.assign(years=[value, *X.years[1:]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": with_first(-1.0)}, r"'years' of X has -1.0 in row 0. It is the exposure"),
        ({"X": with_first(np.nan)}, "a missing value in row 0. It is the exposure"),
        ({"X": with_first(np.inf)}, "'years'.*inf"),
        ({"X": with_first("a year")}, "'a year'.*An exposure is a number"),
        ({"X": X.assign(years="long")}, "'long'.*An exposure is a number"),
        ({"X": X.assign(years=pd.Timedelta(days=9))}, "holds durations"),
        ({"X": with_first(1e20)}, "over the limit of a factor"),
        ({"X": with_first(0.0), "y": COUNTS + 1}, "exposure 'years' is 0"),
        ({"X": X.assign(years=0), "y": 0 * COUNTS}, "2 rows whose exposure"),
        ({"y": COUNTS - 1}, "cannot be negative"),
        ({"y": np.column_stack([COUNTS] * 2)}, "With exposure the regressor takes one target"),
        ({"exposure": "days"}, "name or the position.*'days'"),
        ({"exposure": 3}, "name or the position"),
        ({"exposure": X.years}, "but it is a Series"),
        ({"likelihood": "mixture"}, 'exposure cannot be combined with likelihood="mixture"'),
        ({"likelihood": ps.GaussianLikelihood()}, "combined with GaussianLikelihood"),
        ({"positive": True}, "combined with positive=True"),
        ({"inference": "nuts"}, 'exposure cannot be combined with inference="nuts"'),
        ({"censored": MASK}, "exposure and censored cannot be combined"),
        *(
            ({"exposure": None, "y": COUNTS + 1.5, "censored": MASK} | changes, message)
            for changes, message in [
                ({"censored": MASK | True}, "Every row is censored"),
                ({"sample_weight": 1.0 * MASK}, "Every row is censored"),
                ({"censored": MASK[1:]}, r"censored must have shape \(40,\)"),
                ({"censored": 2 * MASK}, "has 2 in row 0"),
                ({"censored": np.where(MASK, np.nan, 0)}, "a missing value"),
                ({"censored": "years"}, "not a name"),
                ({"y": np.ones(40)}, "the same time"),
                ({"y": np.ones((40, 2))}, "With censored the regressor takes one target"),
                ({"likelihood": "hurdle"}, 'censored cannot be combined with likelihood="hurdle"'),
                ({"inference": "mcmc"}, 'censored cannot be combined with inference="mcmc"'),
            ]
        ),
    ],
)
def test_bad_input_is_refused_before_any_training(changes, message):
    settings = {"X": X, "y": COUNTS, "exposure": "years"} | changes
    data = {name: settings.pop(name, None) for name in ("X", "y", "sample_weight", "censored")}
    with pytest.raises(ValueError, match=message):
        ps.ShrinkageRegressor(**settings).prepare(**data)


@pytest.mark.parametrize("method", ["predict", "explain", "sample_functions"])
def test_a_bad_exposure_is_refused_at_prediction(method):
    predict = getattr(handmade.regressor(X, COUNTS, exposure="years"), method)
    for x in (*map(with_first, (-1.0, np.nan, "x", 1e300)), X.drop(columns="years")):
        with pytest.raises(ValueError, match="years"):
            predict(x)


def test_the_check_of_new_rows_covers_the_exposure(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"risk": rng.normal(size=400), "years": rng.uniform(0.1, 3, 400)})
    claims, new = rng.poisson(table.years * np.exp(table.risk / 2)), table[200:]
    model = ps.ShrinkageRegressor(exposure="years", members=2, random_state=0)
    model.fit(table[:200], claims[:200]).save(tmp_path / "model.zip")
    model = ps.load(tmp_path / "model.zip")
    assert ps.diagnose(model, new).ok
    assert "changed unit" in ps.diagnose(model, new.assign(years=100 * new.years)).problems["years"]
    assert "0 or more" in ps.diagnose(model, new.assign(years=new.years - 0.2)).problems["years"]
