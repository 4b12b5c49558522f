"""The checks of `diagnose` that read a `Posterior`: its history, mixing, signal and influence."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl_shrinkage.analysis.arviz_versions import pareto_k, r_hat_and_effective_draws
from ppl_shrinkage.analysis.diagnostics import NO_POSTERIOR, Diagnosis
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.log import Check
from ppl_shrinkage.inference.mcmc.modes import (
    MOST_PARETO_K,
    MOST_ROWS,
    ROUNDING,
    Settling,
    responses,
)
from ppl_shrinkage.inference.outcomes import NoForecastError
from ppl_shrinkage.inference.posterior import Posterior, row_densities
from ppl_shrinkage.inference.source import Key
from ppl_shrinkage.inference.svi.collapse import ExplainedVariance, remedies, units_on
from ppl_shrinkage.model.likelihoods.location_scale import GaussianLikelihood
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.hyperpriors import HalfCauchy
from ppl_shrinkage.model.priors.parametrizations import Hierarchical

_MOST_R_HAT, _FEWEST_EFFECTIVE_DRAWS, _FEWEST_DRAWS = 1.05, 100, 4
_MOST_SHARE_OVER_K = 0.01
_DRAWS = 100
#: A range within this share of a value is creep, if a step covers under that share of the range.
_CREEPING_SPAN, _CREEPING_STEP = 1e-3, 0.1


def run_checks(
    fit: Posterior, data: tuple[Any, ...] = (), key: Key = 0, remedy: str = ""
) -> Diagnosis:
    """Run every check but that of calibration.

    Args:
        data: Rows with their targets. They are used only if the fit has no rows of its own.
        remedy: What to tell a user who did not call `fit_svi`, if the fit explains too little.
    """
    are_training_rows = fit.record.has_rows
    checks, notes = list(fit.log.checks()), list(fit.log.notes())
    if data and not fit.record.has_rows:
        given = fit.on_rows(data, "diagnose")
        fit, are_training_rows = given, fit.was_fitted_on(given.inputs)
        if are_training_rows:
            notes.append("These are the training rows, so their calibration can flatter the fit.")
    if departure := fit.explain_departure():
        notes.append(f"{NO_POSTERIOR}, as {departure}.")

    if fit.record.has_rows:
        checks += _checks_on_rows(fit, are_training_rows, key, remedy, notes)
    else:
        notes.append(
            "Its predictions were not checked, as it keeps no rows. Pass rows and their targets."
        )
    checks += _frozen_chains(fit)  # Last, so that it overrules the count of effective draws.

    on, units = units_on(fit) if fit.has_moments and not fit.is_linearised else (0, 0)
    if units:
        checks.append(Check("units_on", on / units, ""))
    if on < units / 2:
        notes.append(
            f"Most hidden units are off: {on / units:.0%} are on. That is a fault only if signal "
            "is called noise, and a wider network would not use more."
        )
    more = _remedies_in_the_model(fit)
    checks = [c._replace(problem=c.problem and c.problem + more.get(c.name, "")) for c in checks]
    return Diagnosis.of(checks, notes)


def _checks_on_rows(
    fit: Posterior, are_training_rows: bool, key: Key, remedy: str, notes: list[str]
) -> list[Check]:
    """Check the predictions on the fit's rows, and add to `notes` what could not be checked."""
    structure = fit.structure
    inputs = fit.inputs.at_most(MOST_ROWS) if structure.takes_any_rows else fit.inputs
    wanted: list[Callable[..., Iterator[Check]]]
    wanted = [_mixing if fit.log.chain_length else partial(_signal, remedy=remedy)]
    # A linearised fit leaves rows out in closed form, and needs no importance weights for that.
    has_other_scores = fit.explain_departure() or structure.per_row_params or fit.is_linearised
    if structure.has_row_densities and not has_other_scores:
        if are_training_rows:
            wanted.append(_influence)
        else:
            notes.append("The Pareto k were not checked, as they need the training rows.")
    checks: list[Check] = []
    for check in wanted:
        try:
            checks += check(fit, inputs, key)
        except NoForecastError as error:
            notes.append(f"Its predictions were not checked. {error}")
    return checks


class Mixing(NamedTuple):
    """How well chains agree on their predictions, since a network's weights are not identified.

    Each figure is the worst over the rows' means and noise scales, or class probabilities.
    """

    r_hat: float
    effective_draws: float

    @classmethod
    def of(cls, fit: Posterior, inputs: Inputs) -> "Mixing":
        return cls.of_draws(responses(fit, inputs))

    @classmethod
    def of_draws(cls, draws: np.ndarray) -> "Mixing":
        """Judge draws of shape (chains, draws, numbers)."""
        draws = np.unique(draws[..., np.ptp(draws, axis=(0, 1)) > 0].astype(float), axis=-1)
        if draws.size == 0:
            return cls(np.inf, 0.0)  # no chain ever moved
        # ArviZ gives one chain no R-hat, though its halves can disagree.
        half = draws.shape[1] // 2
        halves = np.concatenate([draws[:, :half], draws[:, -half:]])
        r_hat, effective = r_hat_and_effective_draws(draws if len(draws) > 1 else halves)
        return cls(float(r_hat.max()), float(np.nan_to_num(effective).min()))


def _remedies_in_the_model(fit: Posterior) -> dict[str, str]:
    """Give changes to the model, each by the name of the check that it would help."""
    priors, advice = [layer.prior for layer in fit.structure.given.layers.values()], {}
    if any(isinstance(p.parametrization, Hierarchical) and p.scale_priors() for p in priors):
        advice["divergences"] = advice["retries"] = " Or use the expanded parametrization."
    elif any(isinstance(h, HalfCauchy) for p in priors for h in p.scale_priors().values()):
        advice["divergences"] = " Or use a lighter-tailed hyperprior, such as InverseGamma."
    if len(priors) > 1:
        advice["r_hat"] = advice["tree_depth"] = " Or use a narrower network."
    if isinstance(fit.model, Network) and isinstance(fit.model.likelihood, GaussianLikelihood):
        advice["pareto_k"] = " If they are outliers, use StudentTLikelihood."
    return advice


def _frozen_chains(fit: Posterior) -> Iterator[Check]:
    """Find a site that stands still. The predictions may mix all the same, as others move them.

    A layer is judged by the weights that it applies too, since its scales can move without those.
    """
    if (fit.log.chain_length or 0) < _FEWEST_DRAWS:
        return
    positions = fit.source.by_chain(fit.stacked_params, _DRAWS)
    for name, draws in fit.latent_values(positions, key=0).items():
        if draws.dtype.kind == "f" and draws.size and (is_frozen := _is_frozen(draws)).any():
            yield Check(
                "effective_draws",
                0.0,
                f"Chain {is_frozen.argmax()} is frozen: {name!r} does not move, so its draws are "
                "no posterior. Rounding may swamp the density: standardise the data, or use "
                "jax.config.update('jax_enable_x64', True). Or give it a longer warmup.",
            )
            return


def _is_frozen(draws: np.ndarray) -> np.ndarray:
    """Say of each chain whether all its numbers only jitter by rounding, or only creep."""
    draws = draws.reshape(*draws.shape[:2], -1)
    span, size = np.ptp(draws, axis=1), np.abs(draws).max(axis=1)
    # Ranks have no scale, so R-hat would take this for perfect mixing.
    jitters = span <= ROUNDING * np.finfo(draws.dtype).eps * size
    is_slow = np.abs(np.diff(draws, axis=1)).mean(axis=1) < _CREEPING_STEP * span
    return np.all(jitters | (is_slow & (span < _CREEPING_SPAN * size)), axis=-1)


def _mixing(fit: Posterior, inputs: Inputs, key: Key) -> Iterator[Check]:
    if (fit.log.chain_length or 0) < _FEWEST_DRAWS:
        yield Check("effective_draws", 0.0, "The chains are too short to judge. Draw hundreds.")
        return
    r_hat, effective = Mixing.of(fit, inputs)
    settling = None if r_hat <= _MOST_R_HAT else Settling.of(fit, inputs)
    yield Check.of("r_hat", r_hat, not r_hat <= _MOST_R_HAT, _disagreement(r_hat, settling))
    has_separate_modes = settling is not None and settling.has_separate_modes
    yield Check.of(
        "effective_draws",
        effective,
        # Between modes the count is about that of the chains, however long they run.
        effective < _FEWEST_EFFECTIVE_DRAWS and not has_separate_modes,
        f"Some predictions or the noise rest on only {effective:.0f} effective draws, so their "
        "intervals are rough. Run the chains for longer.",
    )


def _disagreement(r_hat: float, settling: Settling | None) -> str:
    finding = f"The chains disagree on the predictions or the noise (R-hat up to {r_hat:.2f})"
    if settling and settling.has_separate_modes:
        return (
            f"{finding}. Each has settled, but in different modes, so the draws are not the exact "
            "posterior, and longer chains may not help. Run more chains, and score on "
            "held-out rows."
        )
    if settling and settling.unsettled:
        chains = ", ".join(map(str, settling.unsettled))
        finding += f", and chain(s) {chains} still drift or stick"
    return f"{finding}, so they have not converged. Run them for longer."


def _signal(fit: Posterior, inputs: Inputs, key: Key, remedy: str) -> Iterator[Check]:
    return ExplainedVariance.of(fit, inputs, inputs.row_count, key).checks(remedy or remedies(fit))


def _influence(fit: Posterior, inputs: Inputs, key: Key) -> Iterator[Check]:
    positions = fit.source.by_chain(fit.stacked_params)
    log_likelihoods = fit.map_draws(row_densities, positions, key)(inputs)
    log_likelihoods = log_likelihoods[..., log_likelihoods.any(axis=(0, 1))]  # Masked rows have 0.
    if positions.size < _DRAWS or log_likelihoods.size == 0:
        return
    is_bad = ~(pareto_k(log_likelihoods) <= MOST_PARETO_K)
    yield Check.of(
        "pareto_k",
        is_bad.mean(),
        is_bad.mean() > _MOST_SHARE_OVER_K,
        f"{is_bad.sum():,} of {len(is_bad):,} rows checked have a Pareto k above {MOST_PARETO_K}: "
        "the fit leans on them, so az.loo is unreliable. Even exact draws do that, given outliers "
        "or many weights for so few rows. Score on held-out rows.",
    )
