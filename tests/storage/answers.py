"""What a saved fit answers, through public names alone, so that any release can be asked."""

import re
import warnings
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import ppl_shrinkage as ps
from tests.helpers import linear_model

SAVED = Path(__file__).parents[1] / "saved"
ROWS = pd.DataFrame(
    {
        "signal": [0.5, -2.0],
        "junk": [-1.0, 0.25],
        "colour": ["red", "blue"],
        "day": pd.to_datetime(["2020-01-01", "2020-01-12"]),
        "sold": [True, False],
        "code": ["01234", "7"],
    }
)

_NO_ROWS = "needs rows, and a pruned or compactly saved fit keeps none"


def shifted_model(x, y=None, shift=0.0):
    hidden = ps.dense("hidden", x, 2, prior=ps.ARD(ps.InverseGamma()))
    mean = numpyro.deterministic("mean", hidden.sum(axis=1) + shift)
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)


def load(path):
    kind = path.stem.partition("-")[2]
    samples = dict.fromkeys(["nuts-posterior", "mcmc-posterior"], shifted_model)
    return ps.load(path, {"posterior": linear_model, **samples}.get(kind))


def predictions(fit, draws=lambda fit, count, key: count):
    """`draws` gives what to pass a `Posterior` that is asked for `count` draws under a key."""
    if isinstance(fit, ps.Posterior):
        x = ROWS[["signal", "junk"]]
        found = fit.predict(x, key=0, draws=draws(fit, 3, 0))
        found["density"] = fit.log_predictive_density(x, np.ones(2), key=1, draws=draws(fit, 70, 1))
        sample = fit.sample(key=2, draws=draws(fit, 2, 2))
        found |= {f"sample {name}": value for name, value in sample.items()}
        params = _or_refusal(lambda: fit.params, "params needs the guide")
        found |= {} if params == "refused" else {f"params {k}": v for k, v in params.items()}
        return {name: _digest(v) for name, v in found.items()} | {
            "inference": fit.inference,
            "pruned": str(fit.pruned),
            "history": _or_refusal(lambda: _frame(fit.history), "This fit has no history"),
        }
    x = ROWS[fit.feature_names_in_]
    settings = re.sub(r"ppl_shrinkage[a-z_.]*\.", "", repr(fit.get_params()))
    # Newer than the files, which must leave it at its default.
    settings = re.sub(r"'(n_jobs|cv|monotonic_cst|order|exposure)': None, ", "", settings)
    found = {"settings": settings, "kl_weight": float(fit.kl_weight_)}
    found |= {"pruned": str(fit.pruned_), "relevance": _frame(fit.relevance())}
    if isinstance(fit, ps.ShrinkageClassifier):
        return found | {"classes": str(fit.classes_), "proba": _digest(fit.predict_proba(x))}
    y = np.ones((2, len(fit.target_names_)))
    return found | {
        "targets": str(fit.target_names_),
        "mean": _digest(fit.predict(x)),
        "interval": _digest(fit.predict_interval(x)),
        "uncertainty": _frame(fit.predict_uncertainty(x)),
        "density": _digest(fit.log_predictive_density(x, y)),
        "functions": _digest(fit.sample_functions(x, 3)),
    }


def analyses(fit):
    return {
        "inputs": _or_refusal(lambda: _frame(ps.relevance(fit)), f"relevance {_NO_ROWS}"),
        "units": _or_refusal(
            lambda: _frame(ps.relevance(fit, of="units")),
            f"relevance {_NO_ROWS}",
            "The model has no hidden layer",
        ),
        "export": _or_refusal(lambda: _export(fit), f"to_arviz {_NO_ROWS}"),
    }


def _export(fit):
    with warnings.catch_warnings(action="ignore"):
        data = ps.to_arviz(fit, draws=4)
    groups = "posterior prior posterior_predictive log_likelihood observed_data constant_data"
    return {
        f"{group} {name} {values.dims}": _digest(values)
        for group in [*groups.split(), "out_of_fold"]
        if group in data
        for name, values in data[group].data_vars.items()
    }


def _or_refusal(answer, *reasons):
    """Only an error that starts with one of the reasons is a refusal. Any other is a fault."""
    try:
        return answer()
    except ValueError as error:
        if not str(error).startswith(reasons):
            raise
        return "refused"


def _frame(frame):
    return {"index": str(list(frame.index[:4]))} | {str(k): _digest(v) for k, v in frame.items()}


def _digest(values):
    """The size, and up to six values spread over the array."""
    flat = np.asarray(values, float).ravel()
    chosen = flat[np.unique(np.linspace(0, len(flat) - 1, 6).astype(int))]
    return [len(flat), *(float(f"{value:.7g}") for value in chosen)]
