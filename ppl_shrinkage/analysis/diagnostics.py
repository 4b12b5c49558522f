"""Can this fit be trusted? Each check answers in a sentence, with what to change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ppl_shrinkage.analysis.arviz_versions import pareto_k
from ppl_shrinkage.analysis.forecasts import ClassForecast, Forecast
from ppl_shrinkage.analysis.mixing import FEWEST_DRAWS, Mixing
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.outcomes import NoForecastError
from ppl_shrinkage.inference.posterior import Posterior, row_densities
from ppl_shrinkage.inference.record import Departure, Record
from ppl_shrinkage.inference.source import Check
from ppl_shrinkage.inference.svi.collapse import Explained, remedies, units_on
from ppl_shrinkage.model.likelihoods.location_scale import GaussianLikelihood
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.hyperpriors import HalfCauchy
from ppl_shrinkage.model.priors.parametrizations import Hierarchical

_MOST_R_HAT, _FEWEST_EFFECTIVE_DRAWS = 1.05, 100
_MOST_MISCALIBRATION, _STANDARD_ERRORS = 0.04, 3.0
_MOST_PARETO_K, _MOST_SHARE_OVER_K = 0.7, 0.01
_MOST_ROWS, _DRAWS = 1024, 100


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


def run_checks(fit: Posterior, held_out: Forecast | None, key: Any, remedy: str = "") -> Diagnosis:
    """`remedy` is for a fit that explains too little, if its user did not call `fit_svi`."""
    record, structure, inputs, notes = fit.record, fit.structure, fit.inputs, list[str]()
    record.check_has_rows("diagnose")
    if structure.takes_any_rows:
        inputs = inputs.at_most(_MOST_ROWS)
    checks = list(fit.source.checks(record))
    by_row: list[Callable[..., Iterator[Check]]]
    by_row = [_mixing if fit.source.is_sampled else partial(_signal, remedy=remedy)]
    if departure := fit.explain_departure():
        notes.append(f"This fit is no posterior, as {departure}.")
    elif structure.has_row_densities and not structure.per_row_params:
        by_row.append(_influence)
    for check in by_row:
        try:
            checks += check(fit, inputs, key)
        except NoForecastError as error:
            notes.append(f"Its predictions were not checked. {error}")
    on, units = (0, 0) if fit.source.is_sampled else units_on(fit)
    if units:
        checks.append(Check("units_on", on / units, ""))
    if on < units / 2:
        notes.append(
            f"Most hidden units are off: {on:g} of {units} are on. That is a fault only if signal "
            "is called noise, and a wider network would not use more."
        )
    if held_out is None:
        notes.append("Calibration was not checked, as that needs held-out rows.")
    else:
        checks.append(_calibration(held_out, record))
    more = _remedies_in_the_model(fit)
    problems = {c.name: c.problem + more.get(c.name, "") for c in checks if c.problem}
    return Diagnosis(problems, {check.name: check.value for check in checks}, notes)


def _remedies_in_the_model(fit: Posterior) -> dict[str, str]:
    """By the name of the check that each would help."""
    priors, found = [layer.prior for layer in fit.structure.given.layers.values()], {}
    if any(isinstance(p.parametrization, Hierarchical) and p.scale_priors() for p in priors):
        found["divergences"] = " Or use the expanded parametrization."
    elif any(isinstance(h, HalfCauchy) for p in priors for h in p.scale_priors().values()):
        found["divergences"] = " Or use a lighter-tailed hyperprior, such as InverseGamma."
    if len(priors) > 1:
        found["r_hat"] = found["tree_depth"] = " Or use a narrower network."
    if isinstance(fit.model, Network) and isinstance(fit.model.likelihood, GaussianLikelihood):
        found["pareto_k"] = " If they are outliers, use StudentTLikelihood."
    return found


def _mixing(fit: Posterior, inputs: Inputs, key: Any) -> Iterator[Check]:
    if fit.record.history["lp"].shape[1] < FEWEST_DRAWS:
        yield Check("effective_draws", 0.0, "The chains are too short to judge. Draw hundreds.")
        return
    r_hat, effective = Mixing.of(fit, inputs)
    yield Check.of(
        "r_hat",
        r_hat,
        not r_hat <= _MOST_R_HAT,
        f"The chains disagree on the predictions or the noise (R-hat up to {r_hat:.2f}), so they "
        "have not converged. Run them for longer.",
    )
    yield Check.of(
        "effective_draws",
        effective,
        effective < _FEWEST_EFFECTIVE_DRAWS,
        f"Some predictions or the noise rest on only {effective:.0f} effective draws, so their "
        "intervals are rough. Run the chains for longer.",
    )


def _signal(fit: Posterior, inputs: Inputs, key: Any, remedy: str) -> Iterator[Check]:
    return Explained.of(fit, inputs, inputs.row_count, key).checks(remedy or remedies(fit))


def _influence(fit: Posterior, inputs: Inputs, key: Any) -> Iterator[Check]:
    positions = fit.source.by_chain(fit.stacked_params)
    log_likelihoods = fit.map_draws(row_densities, positions, key)(inputs)
    log_likelihoods = log_likelihoods[..., log_likelihoods.any(axis=(0, 1))]  # Masked rows have 0.
    if positions.size < _DRAWS or log_likelihoods.size == 0:
        return
    is_bad = ~(pareto_k(log_likelihoods) <= _MOST_PARETO_K)
    yield Check.of(
        "pareto_k",
        is_bad.mean(),
        is_bad.mean() > _MOST_SHARE_OVER_K,
        f"{is_bad.sum():,} of {len(is_bad):,} rows checked have a Pareto k above {_MOST_PARETO_K}: "
        "the fit leans on them, so az.loo is unreliable. Score on held-out rows.",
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
    if record.departure is not Departure.ENSEMBLE:
        remedy += " The default estimators calibrate themselves."
    return Check.of(
        "calibration",
        excess,
        # Half a row allows for counts being whole numbers.
        abs(excess) > max(_MOST_MISCALIBRATION, _STANDARD_ERRORS * error + 0.5 / len(claimed)),
        f"The fit is {'over' if excess < 0 else 'under'}confident. {found} of "
        f"{len(claimed):,} held-out rows. {remedy}",
    )
