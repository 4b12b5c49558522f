import gc
import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import ppl_shrinkage as ps
from tests.helpers import line, regressor


def named(x):
    return pd.DataFrame(x, columns=["signal", "junk"])


def covered(interval, y):
    return np.mean((interval[..., 0] <= y) & (y <= interval[..., 1]), axis=0)


pytestmark = pytest.mark.filterwarnings("error:The fit predicts")
X, Y = (values.astype(float) for values in line(500, noise=1))
X_NEW, Y_NEW = line(3000, noise=1, seed=1)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_include_the_noise_and_cover_what_they_say(model, coverage):
    interval = model.predict_interval(X_NEW, coverage=coverage)
    assert interval.shape == (3000, 2)
    assert covered(interval, Y_NEW) == pytest.approx(coverage, abs=0.04)


def assert_describes_one_distribution(model):
    """The density, by quadrature, gives the mean, the std and the interval."""
    row = X_NEW[:1]
    (mean,), (std,) = model.predict(row, return_std=True)
    grid = mean + std * np.sinh(np.linspace(-7, 7, 2001))
    density = np.exp(model.log_predictive_density(np.repeat(row, len(grid), axis=0), grid))
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    assert integrate.trapezoid(density * grid, grid) == pytest.approx(mean, abs=1e-3)
    variance = integrate.trapezoid(density * (grid - mean) ** 2, grid)
    assert variance == pytest.approx(std**2, rel=0.01)
    below = integrate.cumulative_trapezoid(density, grid, initial=0)
    ends = np.interp(model.predict_interval(row, 0.8)[0], grid, below)
    np.testing.assert_allclose(ends, [0.1, 0.9], atol=1e-3)


def test_density_mean_std_and_interval_describe_one_distribution(model):
    assert_describes_one_distribution(model)


def test_epistemic_uncertainty_shrinks_with_data_and_grows_away_from_it(model):
    many = model.predict_uncertainty(X_NEW)
    few = regressor().fit(X[:20], Y[:20]).predict_uncertainty(X_NEW)
    assert list(many) == ["epistemic_std", "aleatoric_std", "total_std"]
    np.testing.assert_allclose(many.epistemic_std**2 + many.aleatoric_std**2, many.total_std**2)
    np.testing.assert_allclose(many.total_std, model.predict(X_NEW, return_std=True)[1])
    assert many.aleatoric_std.median() == pytest.approx(1, abs=0.1)
    assert many.epistemic_std.median() < 0.6 * few.epistemic_std.median()
    with pytest.warns(UserWarning, match="far outside"):
        far = model.predict_uncertainty([[30.0, 0.0]]).epistemic_std[0]
    assert far > 5 * many.epistemic_std.median()


def test_interval_widths_follow_noise_that_grows_with_x():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(1000, 2))
    model = regressor().fit(x, x[:, 0] + (0.1 + x[:, 0]) * rng.normal(size=1000))
    widths = np.diff(model.predict_interval([[0.1, 0.5], [0.5, 0.5], [0.9, 0.5]]))[:, 0]
    np.testing.assert_allclose(widths, 3.29 * np.array([0.2, 0.6, 1.0]), rtol=0.25)


@pytest.mark.parametrize(
    ("x_shift", "y_shift", "y_unit"), [(0, 1e6, 1), (0, 0, 1e-6), (1e8, 0, 1), (0, 0, 1e200)]
)
def test_shifts_and_units_do_not_change_the_fit(model, x_shift, y_shift, y_unit):
    moved = regressor().fit(X + x_shift, Y * y_unit + y_shift)
    x, y = X[:50] + x_shift, Y[:50] * y_unit + y_shift
    interval = (moved.predict_interval(x) - y_shift) / y_unit
    np.testing.assert_allclose(interval, model.predict_interval(X[:50]), atol=0.01)
    density = moved.log_predictive_density(x, y) + np.log(y_unit)
    np.testing.assert_allclose(density, model.log_predictive_density(X[:50], Y[:50]), atol=0.01)


def test_a_column_of_targets_is_the_same_fit(model):
    np.testing.assert_array_equal(regressor().fit(X, Y[:, None]).predict(X), model.predict(X))


def test_a_constant_target_is_predicted_with_finite_uncertainty():
    model = regressor().fit(X, np.full(500, 0.1))
    mean, std = model.predict(X_NEW, return_std=True)
    np.testing.assert_allclose(mean, 0.1, rtol=1e-8)
    assert np.all((std > 0) & (std < 1e-6))
    assert np.isfinite(model.log_predictive_density(X[:2], [0.1, 5.0])).all()


def test_a_constant_column_has_no_effect_even_when_it_later_changes():
    model = regressor().fit(np.column_stack([X[:, 0], np.full(500, 0.1 + 0.2)]), Y)
    same, changed = model.predict([[1.0, 0.3], [1.0, 1e9]])
    assert same == changed == pytest.approx(3, abs=0.25)


def test_with_every_feature_irrelevant_it_predicts_the_mean():
    y = np.random.default_rng(5).normal(7, 2, 500)
    mean, std = regressor().fit(X, y).predict(X_NEW, return_std=True)
    assert np.sqrt(np.mean((mean - y.mean()) ** 2)) < 0.2
    assert np.median(std) == pytest.approx(2, rel=0.1)


def test_one_wild_input_does_not_spoil_the_fit():
    x = X.copy()
    x[0, 0] = -9999
    assert np.sqrt(np.mean((regressor().fit(x, Y).predict(X_NEW) - Y_NEW) ** 2)) < 1.1


def test_one_wild_target_is_named_and_left_out():
    with pytest.warns(UserWarning, match="y0 = 9999 in row 499"):
        model = regressor().fit(X, np.append(Y[:-1], 9999))
    assert np.sqrt(np.mean((model.predict(X_NEW) - Y_NEW) ** 2)) < 1.1


@pytest.mark.parametrize("rows", [2, 3])
def test_very_few_rows_are_enough(rows):
    model = regressor().fit(X[:rows], Y[:rows])
    with pytest.warns(UserWarning, match="far outside"):
        assert np.isfinite(model.predict_interval(X_NEW)).all()


@pytest.mark.slow
def test_the_kl_weight_is_lower_for_a_clean_table_than_for_a_noisy_one():
    x, noise = np.split(np.random.default_rng(0).normal(size=(400, 9)), [8], axis=1)
    model = regressor(inference="svi", members=4, steps=None, screen=False)
    noisy, clean = (clone(model).fit(x, y) for y in (x[:, 0] + 2 * noise[:, 0], x[:, 0] * x[:, 1]))
    assert clean.kl_weight_ < noisy.kl_weight_


def test_a_row_s_answer_does_not_depend_on_its_company(model):
    x, order = X_NEW[:23], np.random.default_rng(0).permutation(23)
    together = model.predict_interval(x)
    alone = np.vstack([model.predict_interval(row[None]) for row in x])
    np.testing.assert_allclose(alone, together, atol=1e-6)
    np.testing.assert_allclose(model.predict_interval(x[order]), together[order], atol=1e-6)


def test_prediction_s_working_memory_does_not_grow_with_the_rows(model):
    def peak_bytes(rows):
        x = np.zeros((rows, 2))
        tracemalloc.start()
        model.predict_interval(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(1)
    # Keeping every draw would take 2,048 bytes a row; inputs and outputs take under 100.
    assert (peak_bytes(40_000) - peak_bytes(2000)) / 38_000 < 100


@pytest.mark.slow
def test_refits_and_new_row_counts_compile_nothing_and_keep_no_arrays(compilations):
    def live_arrays():
        gc.collect()
        return len(jax.live_arrays())

    regressor(steps=50).fit(X, Y).predict(X)
    before = live_arrays()
    with compilations() as made:
        for rows in (100, 100, 333):
            regressor(steps=50).fit(*line(rows, seed=rows)).predict(X_NEW[:rows])
    assert not made
    assert live_arrays() <= before


def test_it_clones_and_pickles(model):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


def test_columns_follow_scikit_learn_s_convention():
    model = regressor().fit(named(X), pd.Series(Y, name="price"))
    assert model.target_names_ == ["price"]
    assert model.predict_uncertainty(named(X)[5:7]).index.tolist() == [5, 6]
    for table in (named(X)[["junk", "signal"]], named(X).assign(more="x")):
        np.testing.assert_array_equal(model.predict(table), model.predict(named(X)))
    with pytest.raises(ValueError, match="missing:\n- signal"):
        model.predict(named(X)[["junk"]])


def test_a_diverging_fit_raises_and_leaves_the_earlier_one(model):
    other = pickle.loads(pickle.dumps(model)).set_params(steps=400, learning_rate=100.0)
    with pytest.raises(ps.DivergenceError, match=r"step \d+.*Lower the learning rate"):
        other.fit(named(X), Y)
    assert not hasattr(other, "feature_names_in_")
    np.testing.assert_array_equal(other.predict(X), model.predict(X))


@pytest.mark.slow
def test_two_targets_each_get_their_own_noise():
    def table(rows, seed):
        x, clean = line(rows, noise=0, seed=seed)
        noise = [0.1, 5] * np.random.default_rng(seed + 9).normal(size=(rows, 2))
        return x, pd.DataFrame(clean[:, None] + noise, columns=["fine", "rough"])

    model, (x, y) = regressor().fit(*table(500, 0)), table(2000, 1)
    noise = model.predict_uncertainty(x)["aleatoric_std"].median()
    np.testing.assert_allclose(noise[["fine", "rough"]], [0.1, 5], rtol=0.2)
    np.testing.assert_allclose(covered(model.predict_interval(x), y.to_numpy()), 0.9, atol=0.05)
    ideal = -np.log(2 * np.pi * np.e * 0.1 * 5)
    assert model.log_predictive_density(x, y).mean() == pytest.approx(ideal, abs=0.15)
    with pytest.raises(ValueError, match="in order"):
        model.log_predictive_density(x, y[["rough", "fine"]])


def test_one_member_is_the_untempered_uncalibrated_fit_with_noise_in_original_units():
    likelihood = ps.StudentTLikelihood(ps.FixedNoise(0.7), df=6)
    model = regressor(members=1, likelihood=likelihood, prior="ard-add", draws=40).fit(X, Y)
    assert model.kl_weight_ == 1
    noise = model.predict_uncertainty(X[:3]).aleatoric_std
    np.testing.assert_allclose(noise, 0.7 * np.sqrt(6 / 4), rtol=1e-5)
    assert_describes_one_distribution(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"prior": ps.Dropout(ps.BernoulliNoise(0.05))},
        {"objective": ps.ImportanceWeightedELBO(3), "members": 1, "blocks": 0},
    ],
    ids=["dropout ensemble", "importance-weighted ELBO"],
)
def test_other_priors_and_objectives_fit_save_and_load(settings, tmp_path):
    regressor(**settings).fit(X[:200], Y[:200]).save(tmp_path / "model")
    model = ps.load(tmp_path / "model")
    assert model.get_params() == regressor(**settings).get_params()
    assert np.sqrt(np.mean((model.predict(X_NEW) - Y_NEW) ** 2)) < 1.1
    assert covered(model.predict_interval(X_NEW), Y_NEW) == pytest.approx(0.9, abs=0.05)


def test_a_fit_worse_than_the_mean_gets_a_warning():
    with pytest.warns(UserWarning, match="worse than their mean"):
        regressor(members=1, steps=1, hidden=(), blocks=0, random_state=1).fit(X, -Y)


def changed(row, value):
    table = named(X).astype(object)
    table.loc[row, "junk"] = value
    return table


@pytest.mark.parametrize(
    ("settings", "x", "y", "message"),
    [
        ({}, changed(5, np.inf), Y, "'junk' of X has an infinite value in row 5"),
        ({}, changed(6, "tall"), Y, "'tall', which is no number, in row 6"),
        ({}, X, np.append(Y[1:], np.nan), "of y has a missing value .* row 499"),
        ({}, X, np.ma.masked_greater(Y, 3), "missing value"),
        ({}, X, np.where(Y > 0, "yes", "no"), "ShrinkageClassifier"),
        ({"inference": "nuts", "batch_size": 8}, X, Y, "needs every row"),
        ({"inference": "mcmc", "members": 4}, X, Y, "GibbsHMC samples one network"),
        ({}, X, Y[:9], "500 rows, but y has 9"),
        ({}, X[:, 0], Y, "Reshape your data"),
        ({}, X[:0], Y[:0], "0 rows"),
        ({}, X[:1], Y[:1], "at least 2 rows"),
        ({"prior": "lasso"}, X, Y, "one of ard, add, ard-add"),
        ({"prior": "add", "blocks": 0}, X, Y, "has none"),
        ({"likelihood": "student"}, X, Y, "student-t"),
        ({"objective": ps.TailAdaptive()}, X, Y, "Give it the prior Dropout"),
        ({"objective": ps.ImportanceWeightedELBO(), "batch_size": 8}, X, Y, "full batch"),
        ({"members": 0}, X, Y, "members must be"),
    ],
)
def test_mistakes_are_refused_with_the_reason(settings, x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regressor(**settings).fit(x, y)


def test_a_percentage_is_no_coverage(model):
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_interval(X, coverage=90)
