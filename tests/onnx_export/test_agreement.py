"""ONNX Runtime gives what `predict` does, for every kind of model."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.loading import load_model
from ppl_shrinkage.model.activations import ACTIVATIONS
from ppl_shrinkage.predict.calibration.hurdle import HurdleCalibration
from ppl_shrinkage.predict.calibration.mixture import ComponentCalibration
from ppl_shrinkage.predict.calibration.temperature import TemperatureScaling
from ppl_shrinkage.predict.calibration.variance import VarianceCalibration
from ppl_shrinkage.predict.linearised import LinearisedNetwork
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.onnx.model import onnx_model
from ppl_shrinkage.predict.onnx.targets import TARGETS
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.features import Features
from ppl_shrinkage.tables.novelty import LAGS, Novelty, RandomEffect, Variograms
from tests import handmade
from tests.onnx_export.runtime import (
    assert_agrees,
    assert_same,
    predicted,
    run,
    session_of,
    with_trouble,
)
from tests.storage.answers import ROWS, SAVED

X, Y = handmade.mixed_table()
NEW = with_trouble(X[:6])


def variances(df, targets=1):
    return VarianceCalibration(*np.outer([df, 0.8, 1.7, 0.01], 1 + np.arange(targets)))


def with_novelty(model, table):
    """The first column gets a variogram, and the second a random effect."""
    rng, targets = np.random.default_rng(0), len(model.target.names)
    changes = rng.uniform(0, 0.2, (1, 2, LAGS, targets)).cumsum(axis=2)
    novelty = Novelty.of(
        model.encoder.measures(table),
        Variograms(np.array([0]), np.array([0.1]), changes),
        {1: RandomEffect(np.array([0.0, 1.0]), rng.uniform(0.2, 0.5, targets))},
    )
    return replace(model, encoder=model.encoder.with_novelty(novelty))


# Each kind's targets, its settings, a calibration, and the limits that the default would set.
KINDS = {
    "gaussian": (Y, {}, variances(5), {"limits": np.array([[0.0], [3.0]])}),
    "student-t": (Y, {"likelihood": ps.StudentTLikelihood(df=1.5)}, variances(3), {}),
    "two targets": (np.c_[Y, -(Y**2)], {}, variances(4, targets=2), {}),
    "fixed noise": (Y, {"likelihood": ps.GaussianLikelihood(ps.FixedNoise(2))}, variances(9), {}),
    "positive": (
        Y,
        {"positive": True},
        VarianceCalibration(*np.array([[np.inf], [2.5], [1], [0]])),
        {"highest_location": 1.0, "limited_variance": 0.5},
    ),
    "counts": ((9 * Y).round(), {"likelihood": "negative-binomial"}, variances(np.inf), {}),
    "amounts": (
        Y * (Y > 0.7),
        {"likelihood": "hurdle"},
        HurdleCalibration(variances(np.inf)),
        {"highest_size": 1.0},
    ),
    "censored": (
        Y.clip(1, 3),
        {"likelihood": ps.CensoredLikelihood(1, 3)},
        variances(np.inf),
        {},
    ),
    "mixture": (Y, {"likelihood": "mixture"}, ComponentCalibration(4.0, 0.8, 1.7, 0.4), {}),
    "two classes": (Y > 1, None, TemperatureScaling(1.4), {}),
    "ordered": (
        X.town.astype(pd.CategoricalDtype(["Oslo", "Bern", "Linz"], ordered=True)),
        None,
        TemperatureScaling(0.7),
        {},
    ),
    "three classes": (X.town, None, TemperatureScaling(0.7), {}),
}


def model_of(y, settings, propagates, table=X):
    make = handmade.classifier if settings is None else handmade.regressor
    return make(table, y, propagates, **settings or {}).table_fit_.model


@pytest.mark.parametrize("kind", KINDS)
def test_a_calibrated_ensemble(kind):
    y, settings, calibration, limits = KINDS[kind]
    model = with_novelty(model_of(y, settings, propagates=True), X)
    model = replace(model, calibration=calibration, target=replace(model.target, **limits))
    assert_agrees(model, NEW.assign(day=NEW.day.mask(NEW.index % 4 == 0)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture_of_draws(kind):
    model = model_of(*KINDS[kind][:2], propagates=False)
    assert_agrees(with_novelty(model, X), NEW[:12], coverage=0.5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_with_residual_blocks(activation):
    assert_agrees(model_of(Y, {"activation": activation, "blocks": 2}, propagates=True), NEW)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("propagates", [True, False])
def test_each_activation_linearised(activation, propagates):
    model = load_model(SAVED / "format3-evidence.zip")
    assert model.network.inference == "laplace" and model.network.network.hidden
    network = replace(model.network.network, activation=activation)
    model = replace(model, network=replace(model.network, network=network, propagates=propagates))
    assert_agrees(model, with_trouble(ROWS))


def test_a_linearised_network_without_a_hidden_layer_or_with_idle_layers():
    model = load_model(SAVED / "format3-evidence.zip")
    fitted, params = model.network, model.network.weights.params
    linear = {k: v for k, v in params.items() if not k.startswith(("hidden0", "output"))}
    linear = {k.replace("skip", "output"): v for k, v in linear.items()}
    idle = {k: 0 * v if k.startswith("hidden0_weight") else v for k, v in params.items()}
    cases = (replace(fitted.network, hidden=(), skip=False), linear), (fitted.network, idle)
    for network, arrays in cases:
        changed = replace(fitted, network=network, weights=replace(fitted.weights, params=arrays))
        assert_agrees(replace(model, network=changed), with_trouble(ROWS))


@pytest.mark.parametrize("kind", ["counts", "amounts"])
@pytest.mark.parametrize("is_calibrated", [True, False])
def test_an_exposure(kind, is_calibrated):
    y, settings, calibration, _ = KINDS[kind]
    table = X.assign(years=np.linspace(0.5, 9, len(X)))[["size", "years", "town", "day"]]
    model = model_of(y, settings | {"exposure": "years"}, propagates=True, table=table)
    model = replace(model, calibration=calibration) if is_calibrated else model
    assert_agrees(model, NEW.assign(years=np.resize([0, 0.01, 1, 50], len(NEW))))
    for years in (-1, np.nan):
        with pytest.raises(Exception, match="years is the exposure"):
            run(session_of(onnx_model(model, 0.9)), NEW.assign(years=years))


def test_offsets():
    cases = (model_of(Y, {}, True), NEW), (model_of(Y, {}, False), NEW)
    for model, table in (*cases, (load_model(SAVED / "format3-evidence.zip"), with_trouble(ROWS))):
        network = replace(model.network.network, offsets=[0, 0])
        assert_agrees(replace(model, network=replace(model.network, network=network)), table)


RELEASED = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.name < "format3"))
    for path in sorted(SAVED.glob("*.zip"))
    if "posterior" not in path.name
]


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_file(path):
    model = load_model(path)
    assert_agrees(model, with_trouble(ROWS.astype({"sold": float})[model.encoder.names]))


def varied_table(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    seconds = pd.to_timedelta(rng.integers(10**8, size=rows), "s")
    table = pd.DataFrame(
        {
            "income": rng.lognormal(10, 2, rows),
            "dose": rng.choice([0, 10], rows) + rng.uniform(size=rows),
            "store": rng.integers(12, size=rows).astype(float),
            "town": [f"town {n}" for n in rng.zipf(1.5, rows).clip(max=400)],
            "kind": rng.choice(["a", "b", None], rows),
            "when": pd.Timestamp("2020-01-01", tz="Europe/Zurich") + seconds,
            "wait": seconds / 1000,
            "junk": rng.normal(size=rows),
        }
    )
    signal = np.log(table.income) / 2 + np.sin(table.dose) + 2 * np.sin(table.store**2)
    signal += (table.town == "town 1") + (table.kind == "a") + np.sin(table.when.dt.hour / 4)
    return table, signal - signal.mean() + 0.3 * rng.normal(size=rows)


def test_every_kind_of_column():
    table, y = varied_table()
    model = model_of(y, {}, propagates=True, table=table)
    assert model.encoder.columns[0].core_spread and model.encoder.columns[3].rare_count
    assert model.encoder.columns[5].cycles == ["day", "week", "year"]
    assert_agrees(model, with_trouble(table[:20]))


def test_a_time_of_day_goes_in_as_seconds_since_midnight():
    seconds = np.r_[np.arange(0, 86_400, 1500.0), np.nan, np.nan]
    table = pd.DataFrame({"at": pd.to_datetime(seconds, unit="s").strftime("%H:%M:%S")})
    model = model_of(Y, {}, propagates=True, table=table)
    assert model.encoder.columns[0].description.startswith("time of day")
    found = run(session_of(onnx_model(model, 0.9)), table.assign(at=seconds))
    assert_same(found, predicted(model, table))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["number", "count", "classes"])
def test_a_default_fit(kind):
    table, y = varied_table()
    if kind == "classes":
        estimator = ps.ShrinkageClassifier(inference="laplace", random_state=0)
        y = np.digitize(y, [-1, 1])
    else:
        estimator = ps.ShrinkageRegressor(inference="laplace", random_state=0)
        y = y if kind == "number" else np.random.default_rng(0).poisson(np.exp(y / 2))
    assert_agrees(estimator.fit(table, y).table_fit_.model, with_trouble(varied_table(seed=1)[0]))


@pytest.mark.parametrize("rows", [0, 1, 1100])
def test_any_number_of_rows(rows):
    model = replace(model_of(Y, {}, propagates=True), calibration=variances(5))
    positions = np.random.default_rng(0).integers(len(NEW), size=rows)
    found = run(session_of(onnx_model(model, 0.9)), NEW.iloc[positions])
    np.testing.assert_allclose(found, predicted(model, NEW).iloc[positions], 1e-4, 1e-6)


def test_a_field_that_is_added_to_a_model_reaches_the_graph():
    """The graph mirrors these classes, so it would ignore a new field without a word."""
    known = {
        FittedModel: "encoder network calibration target background mean_shares",
        Encoder: "names is_named columns features imputations missing_words styles novelty",
        Features: "sources lower upper center unit shapes",
        ps.Network: "hidden blocks skip prior activation likelihood targets columns offsets",
        LinearisedNetwork: "network weights inputs key_data draws_per_member propagates",
    }
    for kind, names in known.items():
        assert [field.name for field in fields(kind)] == names.split()
    of_targets = "names likelihood classes order scaling is_chosen limits low high std highest_size"
    of_targets += " highest_location limited_variance"
    assert {field.name for kind in TARGETS for field in fields(kind)} == set(of_targets.split())
