"""`fit_laplace` against exact answers, NUTS and `fit_svi`, and at the limit of its size."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.harness.splits import Split
from ppl_shrinkage.benchmark.uci import load_dataset

Rows = Iterator[dict[str, Any]]
_TABLES, _SPLITS, _SEEDS = ("boston", "concrete", "energy", "yacht"), 5, 5
_NOISE, _DRAWS = 0.5, 1000
_MEMORY_CAP = 8 * 2**30


def exact(folder: Path | None) -> Rows:
    for form, shape in {"weights": (200, 10), "observations": (20, 100)}.items():
        yield {"form": form} | {k: f"{v:.1g}" for k, v in errors_on_a_line(*shape).items()}


def errors_on_a_line(rows: int, columns: int) -> dict[str, float]:
    """Give the largest errors: in posterior standard deviations, or for the scores in nats."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns)).astype(np.float32)
    y = (x[:, 0] + _NOISE * rng.normal(size=rows)).astype(np.float32)
    likelihood = ps.GaussianLikelihood(ps.FixedNoise(_NOISE))
    network = ps.Network(hidden=(), prior=ps.FixedScale(), likelihood=likelihood)
    fit = ps.fit_laplace(network, x, y, key=0, progress=False)

    design = np.c_[x, np.ones(rows)]
    covariance = np.linalg.inv(design.T @ design / _NOISE**2 + np.eye(columns + 1))
    mean, std = covariance @ design.T @ y / _NOISE**2, np.sqrt(covariance.diagonal())
    marginal = design @ design.T + _NOISE**2 * np.eye(rows)
    evidence = stats.multivariate_normal(cov=marginal).logpdf(y)
    # A row's left-out density is the evidence of all the rows over that of the others.
    left_out = [
        evidence - stats.multivariate_normal(cov=marginal[np.ix_(kept, kept)]).logpdf(y[kept])
        for kept in ~np.eye(rows, dtype=bool)
    ]
    draws = np.c_[
        fit.params["output_weight.deviations"][..., 0], fit.params["output_bias.deviations"]
    ]
    errors = {
        "mean": (flat(fit.params, "output", "mean") - mean) / std,
        "standard deviation": np.exp(flat(fit.params, "output", "log_std")) / std - 1,
        "covariance of the draws": (draws.T @ draws / len(draws) - covariance) / np.outer(std, std),
        "evidence": fit.evidence().value - evidence,
        "leave-one-out": np.subtract(np.asarray(fit.leave_one_out().by_row), left_out),
    }
    return {name: float(np.abs(error).max()) for name, error in errors.items()}


def flat(params: Mapping[str, np.ndarray], layer: str, kind: str) -> np.ndarray:
    """Give one kind of parameter of a layer's weights, and then of its bias."""
    return np.r_[params[f"{layer}_weight.{kind}"].ravel(), params[f"{layer}_bias.{kind}"]]


def nuts(folder: Path | None) -> Rows:
    for kind in ("logistic", "Poisson"):
        yield {"regression": kind} | against_nuts(kind)


def against_nuts(kind: str) -> dict[str, float]:
    """The weights' shifts and widths are in units of NUTS's standard deviations."""
    import arviz

    def model(x: Array, y: Array | None = None) -> None:
        link = ps.dense("line", x, 1, prior=ps.FixedScale())[:, 0]
        targets = dist.Bernoulli(logits=link) if kind == "logistic" else dist.Poisson(np.e**link)
        numpyro.sample("y", targets, obs=y)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4))
    link = x @ [0.8, -0.5, 0.2, 0.0] + 0.3
    y = (
        (link > rng.logistic(size=300)).astype(int)
        if kind == "logistic"
        else rng.poisson(np.exp(link))
    )
    fit = ps.fit_laplace(model, x, y, key=0, progress=False)
    sampled = ps.fit_nuts(model, x, y, key=0, chains=2, draws=2000, progress=False)
    sites = sampled.sample(key=0, draws=4000)
    draws = np.c_[sites["line_weight"][..., 0], sites["line_bias"]]
    shifts = (flat(fit.params, "line", "mean") - draws.mean(axis=0)) / draws.std(axis=0)
    widths = np.exp(flat(fit.params, "line", "log_std")) / draws.std(axis=0)
    psis = arviz.loo(ps.to_arviz(sampled))
    return {
        "largest shift": float(np.abs(shifts).max()),
        "least width": float(widths.min()),
        "most width": float(widths.max()),
        "leave-one-out": fit.leave_one_out().log_likelihood,
        "PSIS-LOO of NUTS": float(psis.elpd if hasattr(psis, "elpd") else psis.elpd_loo) / len(y),
    }


def gap(folder: Path | None) -> Rows:
    for activation in ("relu", "gelu", "tanh"):
        in_the_gap, at_the_data = np.transpose([gap_widths(activation, s) for s in range(_SEEDS)])
        yield {
            "activation": activation,
            "in the gap": in_the_gap.mean(),
            "at the data": at_the_data.mean(),
            "median ratio": np.median(in_the_gap / at_the_data),
            "least ratio": np.min(in_the_gap / at_the_data),
        }


def gap_widths(activation: str, seed: int) -> tuple[float, float]:
    """The mean's standard deviation between two clusters, and in them (Foong et al., 2019)."""
    rng = np.random.default_rng(seed)
    x = np.r_[rng.uniform(-1, -0.7, 50), rng.uniform(0.5, 1, 50)]
    y = np.cos(4 * x + 0.8) + 0.1 * rng.normal(size=len(x))
    fit = ps.fit_laplace(ps.Network(activation=activation), x[:, None], y, key=seed, progress=False)
    stds = fit.predict(np.r_[x, -0.1][:, None], key=0, draws=_DRAWS)["mean"].std(axis=0)
    return float(stds[-1]), float(stds[:-1].mean())


def uci(folder: Path | None) -> Rows:
    network = ps.Network(hidden=(50,), activation="gelu")
    for table in _TABLES:
        for method in (ps.fit_laplace, ps.fit_svi):
            yield {"table": table, "method": method.__name__} | _scores(
                table, folder, method, network
            )


def members(folder: Path | None) -> Rows:
    for noise in (ps.LearnedNoise(), ps.InputDependentNoise()):
        likelihood = ps.GaussianLikelihood(noise)
        network = ps.Network(hidden=(16, 12), activation="gelu", likelihood=likelihood)
        for table in _TABLES:
            scores = _scores(table, folder, ps.fit_laplace, network, members=4)
            yield {"table": table, "noise": type(noise).__name__} | scores


def _scores(
    table: str, folder: Path | None, method: Callable[..., Any], network: ps.Network, **options: int
) -> dict[str, Any]:
    """Average over the splits. The first one's fit compiles, so its time is given apart."""
    data, records, seconds = load_dataset(table, folder), [], []
    for number in range(_SPLITS):
        split = Split.of(data, number, number)
        x, y, x_test = split.standardised()
        began = time.process_time()
        fit = method(network, x, y, key=split.seed, progress=False, **options)
        seconds.append(time.process_time() - began)
        draws = fit.predict(x_test, key=0, draws=_DRAWS)
        records.append(split.score(draws["mean"], draws["noise_scale"]))
    scores = pd.DataFrame(records)
    return scores[["rmse", "log_likelihood", "coverage_90"]].mean().to_dict() | {
        "standard error": scores["log_likelihood"].sem(),
        "CPU-s, first": seconds[0],
        "CPU-s, later": np.mean(seconds[1:]),
    }


def depth(folder: Path | None) -> Rows:
    for target in ("linear", "abs(x0) - abs(x1)"):
        for seed in range(3):
            yield {"target": target, "seed": seed} | blocks_kept(simulated(target, seed), "relu")
    yield {"target": "kin8nm", "seed": 0} | blocks_kept(
        Split.of(load_dataset("kin8nm", folder), 0, 0), "relu"
    )


def simulated(target: str, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(1500, 5)), rng.normal(size=1500)
    if target == "linear":
        y = x @ rng.normal(size=5) + 0.5 * noise
    else:
        y = np.abs(x[:, 0]) - np.abs(x[:, 1]) + 0.1 * noise
    return Split(target, x[:500], y[:500], x[500:], y[500:], seed)


def blocks_kept(split: Split, activation: str) -> dict[str, Any]:
    x, y, x_test = split.standardised()
    network = ps.Network(hidden=(16,), blocks=3, prior=ps.ADD(), activation=activation)
    fit = ps.fit_laplace(network, x, y, key=split.seed, progress=False)
    blocks, draws = ps.relevance(fit, of="blocks"), fit.predict(x_test, key=0, draws=200)
    return {
        "scales": ", ".join(f"{scale:.1g}" for scale in blocks["scale"]),
        "blocks selected": int(blocks["selected"].sum()),
        "blocks after prune": ps.prune(fit).model.blocks,
        "rmse": split.score(draws["mean"], draws["noise_scale"])["rmse"],
    }


_AT_THE_LIMIT = """
import json, resource, sys, time
cap, rows, columns, steps = map(int, sys.argv[1:])
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
import numpy as np, ppl_shrinkage as ps
x, fit_laplace = np.random.default_rng(0).normal(size=(rows, columns)), ps.fit_laplace
began, outcome = time.process_time(), "fitted"
try:
    fit_laplace(ps.Network(), x, np.sin(x[:, 0]), key=0, steps=steps, progress=False)
except ValueError as error:
    outcome = "refused" if "at most" in str(error) else str(error)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(json.dumps({"outcome": outcome, "CPU-s": time.process_time() - began, "peak GB": peak}))
"""


def limit(folder: Path | None) -> Rows:
    """Take two steps at each limit, and try one size beyond, with the address space capped."""
    for rows, columns in ((8000, 160), (300, 3990), (8001, 160)):
        command = [sys.executable, "-c", _AT_THE_LIMIT, *map(str, (_MEMORY_CAP, rows, columns, 2))]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        found = json.loads(result.stdout or "null") or {"outcome": result.stderr[-200:]}
        yield {"rows": rows, "weights": 50 * columns + 101} | found


PARTS = {part.__name__: part for part in (exact, nuts, gap, uci, members, depth, limit)}
