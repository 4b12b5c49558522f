"""Can this fit be trusted? Each check answers in a sentence, with what to change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_shrinkage.analysis.arviz_versions import pareto_k
from ppl_shrinkage.analysis.effects import NoForecastError, response
from ppl_shrinkage.analysis.forecasts import ClassForecast, Forecast, forecast, row_sites
from ppl_shrinkage.analysis.mixing import FEWEST_DRAWS, Mixing
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import base_distribution, row_log_likelihood
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.trace import Run
from ppl_shrinkage.support.checks import not_a_fit

_MOST_SATURATED, _MOST_R_HAT, _FEWEST_EFFECTIVE_DRAWS = 0.1, 1.05, 100
_MOST_GAIN_A_ROW, _STEPS_OF_A_SHORT_RUN = 0.07, 400
_LEAST_SIGNAL = 0.05
_MOST_MISCALIBRATION, _STANDARD_ERRORS = 0.04, 3.0
_MOST_PARETO_K, _MOST_SHARE_OVER_K = 0.7, 0.01
_MOST_ROWS, _DRAWS, _LOO_DRAWS = 1024, 100, 1000
_FEWEST_STEPS = 12


class Check(NamedTuple):
    name: str
    value: float
    #: What is wrong and what to change; empty if the check passed.
    problem: str

    @classmethod
    def of(cls, name: str, value: Any, fails: Any, problem: str) -> "Check":
        return cls(name, float(value), problem if fails else "")


@dataclass(frozen=True)
class Diagnosis:
    """The result of `diagnose`. Printing it gives the verdict.

    Attributes:
        problems: For each check that failed, what is wrong and what to change.
        measures: For each check that ran, the number that it judged.
        notes: What the verdict does not cover.
    """

    problems: dict[str, str]
    measures: dict[str, float]
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether every check that ran passed."""
        return not self.problems

    def __str__(self) -> str:
        checked = ", ".join(self.measures)
        verdict = f"{len(self.problems)} problem(s)" if self.problems else "No problem"
        lines = [f"{verdict} found. Checked: {checked}."]
        lines += [f"- {problem}" for problem in self.problems.values()]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])

    __repr__ = __str__


@singledispatch
def diagnose(fit: Any, *data: Any, key: Any = 0) -> Diagnosis:
    """Say what is wrong with a fit, and what to change.

    NUTS is checked for divergences, saturated trees, and the R-hat and effective sample size of its
    predictions and noise. A variational fit is checked for a bound that is still rising and a
    network shrunk to nothing. Where leave-one-out applies, the Pareto k are checked too.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: Held-out rows with their targets, which add a check of calibration.
        key: A JAX key or an integer, for the draws.

    Returns:
        An object with `ok`, `problems`, `measures` and `notes`, which prints as sentences.
    """
    raise not_a_fit("diagnose", fit)


@diagnose.register
def _(fit: Posterior, *data: Any, key: Any = 0) -> Diagnosis:
    return run_checks(fit, forecast(fit, *data, key=key) if data else None, key)


def run_checks(fit: Posterior, held_out: Forecast | None, key: Any) -> Diagnosis:
    record, checks, notes = fit._record, list[Check](), list[str]()
    record.check_has_rows("diagnose")
    inputs = fit._inputs.at_most(_MOST_ROWS, np.random.default_rng(0))
    if fit._survey.per_row_params or isinstance(fit._survey.one_more, Exception):
        inputs = fit._inputs
    by_row: list[Callable[[Posterior, Inputs, Any], Iterator[Check]]]
    if record.is_sampled:
        checks += _sampler(record)
        by_row = [_mixing]
    else:
        checks += _convergence(record)
        by_row = [_signal]
    if record.departure:
        notes.append(f"This fit is no posterior, as {record.departure}.")
    elif fit._survey.has_row_densities(fit._inputs.row_count) and not fit._survey.per_row_params:
        by_row.append(_influence)
    for check in by_row:
        try:
            checks += check(fit, inputs, key)
        except NoForecastError as error:
            notes.append(f"Its predictions were not checked. {error}")
    if held_out is None:
        notes.append("Calibration was not checked, as that needs held-out rows.")
    else:
        checks.append(_calibration(held_out, record))
    problems = {check.name: check.problem for check in checks if check.problem}
    return Diagnosis(problems, {check.name: check.value for check in checks}, notes)


def _sampler(record: Record) -> Iterator[Check]:
    diverging, depth = record.history["diverging"], record.max_tree_depth or 0
    yield Check.of(
        "divergences",
        diverging.sum(),
        diverging.any(),
        f"{diverging.sum():,} of {diverging.size:,} draws diverged, so NUTS may have missed part "
        "of the posterior. Use the expanded parametrization or a lighter-tailed hyperprior such "
        "as InverseGamma, or raise target_accept in fit_nuts.",
    )
    share = np.mean(record.history["n_steps"] >= 2**depth - 1)
    yield Check.of(
        "tree_depth",
        share,
        share > _MOST_SATURATED,
        f"{share:.0%} of the draws hit the tree depth of {depth}, so the chains move slowly. That "
        "biases nothing. Raise max_tree_depth in fit_nuts, or use a narrower network.",
    )


def _mixing(fit: Posterior, inputs: Inputs, key: Any) -> Iterator[Check]:
    if fit._record.history["lp"].shape[1] < FEWEST_DRAWS:
        yield Check("effective_draws", 0.0, "The chains are too short to judge. Draw hundreds.")
        return
    r_hat, effective = Mixing.of(fit, inputs)
    yield Check.of(
        "r_hat",
        r_hat,
        not r_hat <= _MOST_R_HAT,
        f"The chains disagree on the predictions or the noise (R-hat up to {r_hat:.2f}), so they "
        "have not converged. Run them for longer, or use a narrower network.",
    )
    yield Check.of(
        "effective_draws",
        effective,
        effective < _FEWEST_EFFECTIVE_DRAWS,
        f"Some predictions or the noise rest on only {effective:.0f} effective draws, so their "
        "intervals are rough. Run the chains for longer.",
    )


def _convergence(record: Record) -> Iterator[Check]:
    history = record.history
    # At the final KL weight throughout, or a warm-up would hide the gain.
    loss = (history["fit"] + history["kl_weight"][-1] * history["kl"]) / record.row_count
    if len(loss) < _FEWEST_STEPS:
        yield Check("bound", np.inf, f"{len(loss)} steps are too few to converge. Take thousands.")
        return
    *_, earlier, _, last = np.array_split(loss, 6)
    gain = np.median(earlier) - np.median(last)
    # Differences between neighbours measure the noise without the trend.
    error = np.median(np.abs(np.diff(last))) * np.sqrt(4 / len(last))
    # A decaying learning rate alone yields some gain, the more so in a long run on clean data.
    allowed = _MOST_GAIN_A_ROW * max(1, len(loss) / _STEPS_OF_A_SHORT_RUN)
    yield Check.of(
        "bound",
        gain,
        gain > max(allowed, _STANDARD_ERRORS * error),
        f"The bound was still rising: it gained {gain:.2f} nats a row over the last third of the "
        f"{len(loss):,} steps. Train for more steps.",
    )


def _signal(fit: Posterior, inputs: Inputs, key: Any) -> Iterator[Check]:
    outcomes = fit._survey.outcomes

    def read(run: Run) -> dict[str, Any]:
        return {"response": response(run, outcomes), "spread": _spread(run, inputs.row_count)}

    draws = fit._stack(read, fit._shared_params(), inputs, key, _DRAWS)
    responses = draws["response"].astype(float)
    # The covariance of two independent halves is free of the draws' own noise.
    halves = [half.mean(axis=0) - half.mean(axis=(0, 1)) for half in np.array_split(responses, 2)]
    variance = max(0.0, np.mean(halves[0] * halves[1], axis=0).sum())
    signal = np.sqrt(variance / max(float(draws["spread"][0]), 1e-30))
    yield Check.of(
        "signal",
        signal,
        signal < _LEAST_SIGNAL,
        "The network has shrunk to nothing: it predicts about the same for every row. Either the "
        "inputs say nothing about the target, or the prior won too early. For your own model, "
        "standardise the data, and give the objective warmup_steps or a kl_weight below 1.",
    )


def _spread(run: Run, rows: int) -> Array:
    """The variance of the targets; for classes, that of their dummies."""
    total = jnp.zeros(())
    for site in row_sites(run, rows).values():
        base = base_distribution(site["fn"])
        is_class = isinstance(base, dist.CategoricalLogits | dist.CategoricalProbs)
        values = jax.nn.one_hot(site["value"], base.probs.shape[-1]) if is_class else site["value"]
        total += jnp.var(values, axis=0).sum()
    return total


def _influence(fit: Posterior, inputs: Inputs, key: Any) -> Iterator[Check]:
    def read(run: Run) -> Array:
        return row_log_likelihood(run.sites, inputs.row_count)

    log_likelihoods = fit._by_chain(read, inputs, key, _LOO_DRAWS)
    if log_likelihoods[..., 0].size < _DRAWS:
        return
    is_bad = ~(pareto_k(log_likelihoods) <= _MOST_PARETO_K)
    yield Check.of(
        "pareto_k",
        is_bad.mean(),
        is_bad.mean() > _MOST_SHARE_OVER_K,
        f"{is_bad.sum():,} of {len(is_bad):,} rows checked have a Pareto k above {_MOST_PARETO_K}: "
        "the fit leans on them, so az.loo is unreliable. Score on held-out rows; if they are "
        "outliers, use StudentTLikelihood.",
    )


def _calibration(held_out: Forecast, record: Record) -> Check:
    claimed, came_true = held_out.claim()
    excess = came_true.mean() - claimed.mean()
    error = np.sqrt(np.sum(claimed * (1 - claimed))) / len(claimed)
    if isinstance(held_out, ClassForecast):
        found = f"It is {claimed.mean():.0%} sure on average, and right on {came_true.mean():.0%}"
    else:
        found = f"Its 90% intervals cover {came_true.mean():.0%}"
    remedy = "Check that those rows resemble the training rows."
    if "ensemble" not in (record.departure or ""):
        remedy += " The default estimators calibrate themselves."
    return Check.of(
        "calibration",
        excess,
        # Half a row allows for counts being whole numbers.
        abs(excess) > max(_MOST_MISCALIBRATION, _STANDARD_ERRORS * error + 0.5 / len(claimed)),
        f"The fit is {'over' if excess < 0 else 'under'}confident. {found} of "
        f"{len(claimed):,} held-out rows. {remedy}",
    )
