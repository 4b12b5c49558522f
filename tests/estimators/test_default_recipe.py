from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error

import ppl_shrinkage as ps


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] + 0.3 * rng.normal(size=300)


@pytest.fixture(scope="module")
def model(table):
    return ps.ShrinkageRegressor(random_state=0).fit(*table)


@pytest.fixture(scope="module")
def by_adam(table):
    return ps.ShrinkageRegressor(inference="svi", random_state=0).fit(*table)


@pytest.fixture(params=["model", "by_adam"])
def either(request):
    return request.getfixturevalue(request.param)


def propagated_and_drawn(model):
    """Two members' means at some rows, of shape (members, points or draws, rows, 1)."""
    network, x = model.table_fit_.model.network, model.table_fit_.rows.x[:100]
    first_two = {name: values[:2] for name, values in network.weights.params.items()}
    network = replace(network, weights=replace(network.weights, params=first_two))
    drawn = replace(network, propagates=False, draws_per_member=2000)
    return (each.parameters(x)["mean"] for each in (network, drawn))


@pytest.mark.slow
def test_propagation_is_exact_for_one_layer_of_linear_units(table):
    settings = {"hidden": (4,), "blocks": 0, "activation": lambda z: z, "screen": False}
    model = ps.ShrinkageRegressor(**settings, members=2, steps=300, random_state=0).fit(*table)
    points, draws = propagated_and_drawn(model)
    np.testing.assert_allclose(points.std(axis=1), draws.std(axis=1), rtol=0.08)


def test_propagated_moments_are_near_those_of_many_draws(by_adam):
    points, draws = propagated_and_drawn(by_adam)
    assert points.shape[1] == 2
    errors = (points.mean(axis=1) - draws.mean(axis=1)) / draws.std(axis=1)
    assert np.sqrt(np.mean(errors**2)) < 0.08
    # It leaves out how a block's units move together.
    ratios = points.std(axis=1) / draws.std(axis=1)
    assert 2**-0.5 < np.quantile(ratios, 0.05) < np.quantile(ratios, 0.95) < 2**0.5


def test_only_steps_that_the_user_chose_can_be_too_few(model, by_adam, table):
    assert not any("steps" in str(ps.diagnose(each)) for each in (model, by_adam))
    assert "too few" in str(ps.diagnose(ps.ShrinkageRegressor(steps=5, random_state=0).fit(*table)))


def test_a_u_shaped_effect_is_found_in_a_table_too_wide_for_every_column_s_ramps():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1250, 200))
    mean = 4 * x[:, 0] ** 2 + x[:, 1]
    model = ps.ShrinkageRegressor(inference="laplace", members=2, random_state=0)
    model.fit(x[:250], mean[:250] + 0.3 * rng.normal(size=250))
    assert root_mean_squared_error(model.predict(x[250:]), mean[250:]) < 0.3


def test_given_draws_are_drawn(table):
    model = ps.ShrinkageRegressor(draws=40, steps=30, random_state=0).fit(*table)
    mean = model.table_fit_.model.network.parameters(model.table_fit_.rows.x)["mean"]
    assert mean.shape[:2] == (8, 5)


def test_a_row_s_answer_is_the_same_in_any_company(either, table):
    crowd = np.tile(table[0], (15, 1))
    together, alone = either.predict_interval(crowd)[-1:], either.predict_interval(crowd[-1:])
    np.testing.assert_array_equal(together, alone)


def test_a_wild_cell_is_read_as_one_at_the_limit(model, table):
    low, high = table[0][:, 1].min(), table[0][:, 1].max()
    rows = np.zeros((3, 3))
    rows[:, 1] = [
        high + 0.5 * (high - low),
        high + 1.3 * (high - low),
        1e4,
    ]  # The range is rounded outwards.
    with pytest.warns(UserWarning, match="far outside"):
        within, at, beyond = model.predict(rows)
    assert within < at == pytest.approx(beyond, rel=1e-4)


def test_a_few_spectra_are_fitted_as_well_as_by_ridge():
    rng = np.random.default_rng(0)
    bands = np.exp(-(((np.linspace(0, 1, 120) - rng.uniform(size=(8, 1))) / 0.15) ** 2))
    amounts = rng.normal(size=(400, 8))
    x = amounts @ bands + 2 * rng.normal(size=(400, 1)) + 0.02 * rng.normal(size=(400, 120))
    y = amounts[:, 0] + 0.1 * rng.normal(size=400)
    ours, ridge = (
        root_mean_squared_error(y[50:], model.fit(x[:50], y[:50]).predict(x[50:]))
        for model in (ps.ShrinkageRegressor(random_state=0), RidgeCV(np.logspace(-3, 4, 15)))
    )
    assert ours < 1.15 * ridge
