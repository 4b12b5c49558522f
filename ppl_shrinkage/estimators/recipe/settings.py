"""From an estimator's arguments to checked settings. Strings become objects here."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl_shrinkage.estimators.candidates import is_open
from ppl_shrinkage.model.likelihoods.location_scale import (
    FixedNoise,
    InputDependentNoise,
    LearnedNoise,
)
from ppl_shrinkage.model.likelihoods.mixture import MixtureLikelihood
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.base import BLOCK, Prior, check_prior
from ppl_shrinkage.model.priors.horseshoe import Horseshoe
from ppl_shrinkage.model.priors.hyperpriors import InverseGamma
from ppl_shrinkage.model.priors.per_weight import SparseVD, WeightARD
from ppl_shrinkage.model.priors.structures import ADD, ARD, ARDADD
from ppl_shrinkage.predict.network import MOST_DRAWS
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.support.checks import check_choice, check_count, check_instance, check_positive

if TYPE_CHECKING:
    from ppl_shrinkage.evidence.pooled_scales import MStep
    from ppl_shrinkage.inference.svi.objectives import Objective

LAPLACE, SVI = "laplace", "svi"
_SAMPLER_NAMES = {"mcmc": "GibbsHMC", "nuts": "NUTS"}
#: Under the evidence each class or target has a small network of its own, so they must be few.
MOST_HEADS = 16
#: The default prior of an ensemble's gradient steps. The evidence has dropped the useless columns,
#: and among the rest a gentler prior than the half-Cauchy predicts better.
ENSEMBLE_PRIOR = ARD(InverseGamma(3.0, 0.3))
#: The default prior of a single network, variational or sampled.
SINGLE_PRIOR = ARD()
#: The default number of members, and the least number of folds.
MEMBERS = 8
_PRIORS = {
    "ard": ARD,
    "add": ADD,
    "ard-add": ARDADD,
    "horseshoe": Horseshoe,
    "weight-ard": WeightARD,
    "sparse-vd": SparseVD,
}


class Sizes(NamedTuple):
    """How large a network a table gets, and how it is trained, unless the user says."""

    width: int
    batch_size: int
    #: The steps of the first round, if there are several.
    steps: int
    learning_rate: float
    #: There are at most this many ramps for each input, and this many features in all.
    ramps: int = 0
    features: int = 0


# By the fewest rows that get them.
_SIZES_IN_ROUNDS = {
    0: Sizes(50, 64, 250, 0.03, ramps=8, features=128),
    1024: Sizes(50, 64, 250, 0.03, ramps=8, features=256),
    2048: Sizes(50, 128, 500, 0.025, ramps=16, features=512),
    16_384: Sizes(64, 256, 400, 0.02, ramps=32, features=512),
    131_072: Sizes(96, 512, 500, 0.015, ramps=32, features=512),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    #: Each candidate target puts its own likelihood in the place of this network's.
    network: Network
    #: A value of `inference`. None leaves the choice between the first two to the recipe.
    method: str | None
    members: int = 1
    #: Whether an ensemble can start by the evidence, and whether that may drop columns.
    has_evidence: bool = False
    screens: bool = False
    #: Whether an ensemble's predictions are shifted to add up, as the user named no likelihood.
    adds_up: bool = False
    #: Whether the user set the width, and the M-step of any prior that they set.
    keeps_width: bool = False
    users_m_step: MStep | None = None
    #: None leaves the objective and its KL weight to the recipe.
    objective: Objective | None = None
    #: The steps of the first round, or the length of a chain. None is the sampler's default.
    steps: Any = None
    #: Whether later rounds take more and smaller steps than the first.
    lengthens_rounds: bool = False
    batch_size: int | None = None
    learning_rate: float = 0.01
    most_ramps: int = 0
    most_features: int = 0
    #: The draws behind a prediction. None leaves them to the recipe.
    draws: int | None = None
    progress: bool | None = None


def is_ensemble(estimator: Any) -> bool:
    return estimator.inference not in _SAMPLER_NAMES and estimator.members != 1


def settings_of(estimator: Any, target: Target, rows: int, has_split: bool) -> Settings:
    """Fill in the defaults of checked arguments, for a table of this many rows."""
    if has_split and not is_ensemble(estimator):
        raise ValueError(
            "cv and groups (--group, --time) say which rows an ensemble's members leave out, but "
            "one network sees them all. Leave those out, or use several members."
        )
    has_rounds = is_ensemble(estimator) and estimator.objective is None
    sizes = _sizes_in_rounds(rows) if has_rounds else _sizes_at_once(rows)
    network = _network(estimator, target, sizes.width)
    settings = Settings(
        network=network,
        method=estimator.inference,
        draws=estimator.draws,
        progress=estimator.verbose,
    )
    if estimator.inference in _SAMPLER_NAMES:
        _check_sampler_arguments(estimator, _SAMPLER_NAMES[estimator.inference])
        return replace(settings, steps=estimator.steps)
    return _with_evidence(_variational(settings, estimator, sizes, rows), estimator, target)


def heads_of(target: Target) -> int:
    """Count the network's outputs that set no noise."""
    likelihood, targets = target.likelihood, len(target.names)
    if isinstance(likelihood, MixtureLikelihood):  # The evidence fits a Gaussian in its place.
        return targets
    noise = getattr(likelihood, "noise", None)
    return likelihood.outputs(targets) - targets * (noise.outputs_per_target - 1 if noise else 0)


def check_arguments(estimator: Any) -> None:
    if estimator.inference is not None:
        check_choice("inference", estimator.inference, (LAPLACE, SVI, *_SAMPLER_NAMES))
    for name in ("members", "steps", "batch_size", "draws"):
        if getattr(estimator, name) is not None:
            check_count(name, getattr(estimator, name))
    if (estimator.draws or 0) > MOST_DRAWS:
        raise ValueError(f"draws is {estimator.draws:,}, over the limit of {MOST_DRAWS:,}.")
    if estimator.screen not in (None, True, False):
        raise ValueError(f"screen must be True, False or None, but it is {estimator.screen!r}.")
    if (n_jobs := estimator.n_jobs) is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ValueError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")


def _sizes_in_rounds(rows: int) -> Sizes:
    sizes = _SIZES_IN_ROUNDS[max(fewest for fewest in _SIZES_IN_ROUNDS if fewest <= rows)]
    return sizes._replace(ramps=min(sizes.ramps, rows // 24))


def _sizes_at_once(rows: int) -> Sizes:
    """These suit a single network, or an objective that the user gave."""
    steps = int(np.clip(20 * rows, 1000, 4000)) if rows < 4096 else 8000
    return Sizes(50, 64, steps if rows < 32_768 else 16_000, 0.01)


def _network(estimator: Any, target: Target, width: int) -> Network:
    prior, blocks = estimator.prior, estimator.blocks
    hidden = (width,) if estimator.hidden is None else estimator.hidden
    if prior is None:
        prior = ENSEMBLE_PRIOR if is_ensemble(estimator) else SINGLE_PRIOR
    if isinstance(prior, str):
        check_choice("prior, if it is no prior object,", prior, _PRIORS)
        prior = _PRIORS[prior]()
    check_prior("prior", prior)
    if blocks is None:
        # A block has five times the weights of the rest, which a sampler pays at every gradient.
        # With no hidden layer, the user means a linear model.
        is_cheap = estimator.inference not in _SAMPLER_NAMES and np.size(hidden) > 0
        blocks = int(is_cheap or BLOCK in prior.scale_priors())
    return Network(
        hidden=hidden,
        blocks=blocks,
        prior=prior,
        activation=estimator.activation,
        likelihood=target.likelihood,
        targets=len(target.names),
    )


def _check_sampler_arguments(estimator: Any, sampler: str) -> None:
    reasons = {
        "batch_size": "needs every row at every step",
        "objective": "samples the exact posterior",
        "learning_rate": "adapts its own step size",
        "members": "samples one network",
        "screen": "samples one network on all the columns",
    }
    harmless = {"members": 1, "screen": False}
    for name, reason in reasons.items():
        if getattr(estimator, name) not in (None, harmless.get(name)):
            raise ValueError(
                f"{sampler} {reason}, so it takes no {name}. Leave that out, or use svi."
            )
    if estimator.steps is not None:
        check_count(f"With {sampler}, steps", estimator.steps, minimum=8)


def _variational(settings: Settings, estimator: Any, sizes: Sizes, rows: int) -> Settings:
    objective, members = estimator.objective, estimator.members or MEMBERS
    steps, learning_rate = estimator.steps or sizes.steps, estimator.learning_rate
    batch_size: int | None = estimator.batch_size or sizes.batch_size
    learning_rate = sizes.learning_rate if learning_rate is None else learning_rate
    check_positive("learning_rate", learning_rate)
    if estimator.screen and members == 1:
        raise ValueError(
            "Screening columns needs left-out rows, and one network sees them all. "
            "Leave out screen, or use several members."
        )
    if objective is not None:
        from ppl_shrinkage.inference.svi.objectives import Objective

        check_instance("objective", objective, Objective, "such as ShrinkageELBO()")
        objective.check_steps(steps)
        if objective.needs_full_batch:
            objective.check_batches((estimator.batch_size or rows) < rows)
            batch_size = None
    return replace(
        settings,
        members=members,
        objective=objective,
        steps=steps,
        lengthens_rounds=estimator.steps is None,
        batch_size=batch_size,
        learning_rate=learning_rate,
        most_ramps=sizes.ramps,
        most_features=sizes.features,
    )


def _with_evidence(settings: Settings, estimator: Any, target: Target) -> Settings:
    """Choose gradient steps if an argument needs them, or refuse it if the user chose otherwise."""
    need, prior = (
        _need_of_gradient_steps(estimator, settings.network, target),
        settings.network.prior,
    )
    if need and settings.method == LAPLACE:
        raise ValueError(
            f'{need} needs gradient steps, but inference is "laplace". Leave one of them out, or '
            "give a Network to fit_laplace."
        )
    is_single = settings.members == 1 and settings.method is None
    has_users_prior = estimator.prior is not None and not need
    return replace(
        settings,
        method=SVI if need or is_single else settings.method,
        has_evidence=heads_of(target) <= MOST_HEADS,
        adds_up=isinstance(target, NumberTarget) and is_open(estimator.likelihood),
        screens=estimator.screen in (None, True),
        keeps_width=estimator.hidden is not None and not need,
        users_m_step=partial(_m_step, prior) if has_users_prior else None,
    )


def _need_of_gradient_steps(estimator: Any, network: Network, target: Target) -> str | None:
    """Name the first argument that the evidence cannot follow."""
    names = ("steps", "objective", "batch_size", "learning_rate")
    noise = getattr(target.likelihood, "noise", FixedNoise(1.0))
    needs = {name: getattr(estimator, name) is not None for name in names} | {
        "A residual block": bool(estimator.blocks),
        "More than one hidden layer": len(network.hidden) > 1,
        "An activation of your own": callable(network.activation),
        "A prior other than plain ARD": not _is_plain_ard(network.prior),
        "A mixture": isinstance(target.likelihood, MixtureLikelihood),
        "A noise of your own": type(noise) not in (FixedNoise, LearnedNoise, InputDependentNoise),
        f"Having over {MOST_HEADS} classes or targets": heads_of(target) > MOST_HEADS,
    }
    return next((need for need, holds in needs.items() if holds), None)


def _is_plain_ard(prior: Prior) -> bool:
    return type(prior) is ARD and prior.allows_point_scales and not prior.fan_in


def _m_step(prior: Any, squares: np.ndarray, determined: np.ndarray) -> np.ndarray:
    unit = prior.base_std**2
    return unit * np.asarray(prior.hyperprior.m_step(squares / unit, determined))
