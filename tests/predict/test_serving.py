"""A saved estimator is served without JAX, in a fresh process and in a forked one."""

import multiprocessing
import pickle
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from tests import handmade
from tests.storage.answers import ROWS, SAVED

X, Y = handmade.mixed_table()
ANSWERS = """
def answers(model, x):
    names = ["predict", "predict_proba", "predict_interval", "predict_uncertainty", "explain"]
    found = {name: getattr(model, name)(x) for name in names if hasattr(model, name)}
    if hasattr(model, "sample_functions"):
        found["functions"] = model.sample_functions(x, 3)
        found["cdf"] = model.predict_cdf(x, [0, 1.5])
    y = found["predict"] if "predict_proba" in found else found["predict_interval"][..., 1]
    found["density"] = model.log_predictive_density(x, y)
    return found | {"settings": repr(model)}
"""


def without(modules, code, *arguments):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
    result = subprocess.run([sys.executable, "-c", blocked + code, *arguments], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def models():
    yield handmade.regressor(X, Y, propagates=True, positive=True)
    yield handmade.regressor(X, Y.round(), likelihood="negative-binomial")
    yield handmade.regressor(X, Y.clip(1), likelihood=ps.CensoredLikelihood(1))
    yield handmade.regressor(
        X, Y, likelihood="mixture", objective=ps.ShrinkageELBO(estimator=ps.Flipout())
    )
    yield handmade.regressor(
        X, Y, prior=ps.Dropout(ps.InverseNakagamiNoise()), objective=ps.TailAdaptive()
    )
    yield handmade.classifier(X, X.town, prior=ps.Horseshoe())


@pytest.mark.filterwarnings("ignore:Column")
def test_every_answer_is_the_same_with_jax_blocked(tmp_path):
    new = X[:3].assign(town=["Bern", "Graz", "Oslo"])
    cases = [(path, ROWS) for path in SAVED.glob("*.zip") if "posterior" not in path.name]
    for number, model in enumerate(models()):
        model.save(tmp_path / str(number))
        cases.append((tmp_path / str(number), new))
    handmade.regressor(X.assign(years=Y), Y.round(1), exposure="years").save(tmp_path / "exposed")
    cases.append((tmp_path / "exposed", new.assign(years=[0, 0.5, 9])))
    handmade.regressor(np.eye(60, 2), Y).save(tmp_path / "of an array")
    cases.append((tmp_path / "of an array", np.eye(2)))
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    code = f"""
import pickle, ppl_shrinkage as ps
{ANSWERS}
cases = pickle.load(open(sys.argv[1], "rb"))
sys.stdout.buffer.write(pickle.dumps([answers(ps.load(path), x) for path, x in cases]))
"""
    served = pickle.loads(without(["jax", "numpyro", "optax"], code, tmp_path / "cases"))
    exec(ANSWERS, here := {})
    for (path, x), theirs in zip(cases, served, strict=True):
        for name, ours in here["answers"](ps.load(path), x).items():
            np.testing.assert_array_equal(theirs[name], ours, err_msg=f"{name} of {path.name}")


def test_what_the_fit_worked_out_is_answered_with_jax_blocked(tmp_path):
    handmade.regressor(X, Y).save(tmp_path / "model")
    code = (
        "import ppl_shrinkage as ps; m = ps.load(sys.argv[1]); print(m.relevance(), ps.diagnose(m))"
    )
    assert b"town" in without(["jax"], code, tmp_path / "model")


def test_the_predict_command_needs_neither_jax_nor_scikit_learn(tmp_path):
    (model := handmade.regressor(X, Y, propagates=True)).save(tmp_path / "model")
    X.to_csv(tmp_path / "rows.csv", index=False)
    code = "from ppl_shrinkage.cli.main import main; main(sys.argv[1:])"
    files = [tmp_path / "model", tmp_path / "rows.csv", "--out", tmp_path / "out.csv"]
    without(["jax", "sklearn", "scipy.stats"], code, "predict", *files, "--explain")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, model.predict(X))


def served_from(path):
    return ps.load(path).predict_interval(X)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_that_is_forked_after_jax_has_run_predicts(tmp_path):
    jnp.ones(3).sum().block_until_ready()
    (model := handmade.regressor(X, Y)).save(tmp_path / "model")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        loaded = pool.apply_async(served_from, [tmp_path / "model"]).get(60)
        unpickled = pool.apply_async(model.predict_interval, [X]).get(60)
    np.testing.assert_array_equal([loaded, unpickled], [model.predict_interval(X)] * 2)


@pytest.mark.parametrize(
    "model", list(models()), ids=lambda model: type(model.likelihood_).__name__
)
def test_a_row_s_answer_has_the_same_bits_alone(model):
    methods = (
        ["predict_proba"]
        if hasattr(model, "classes_")
        else ["predict", "predict_interval", "predict_uncertainty"]
    )
    for method in map(model.__getattribute__, methods):
        np.testing.assert_array_equal(method(X[7:8]), np.asarray(method(X))[7:8])
