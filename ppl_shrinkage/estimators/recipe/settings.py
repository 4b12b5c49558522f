"""From an estimator's arguments to a recipe. Strings become objects here."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ppl_shrinkage.estimators.recipe.base import Recipe, SampledRecipe
from ppl_shrinkage.estimators.recipe.effort import Effort, effort_at_once, effort_in_rounds
from ppl_shrinkage.estimators.recipe.ensemble import FOLDS, EnsembleRecipe
from ppl_shrinkage.estimators.recipe.members import MemberRecipe
from ppl_shrinkage.estimators.recipe.split import RowsByMember
from ppl_shrinkage.estimators.targets.base import Candidate, Target
from ppl_shrinkage.inference.mcmc.gibbs_hmc import GibbsHMC
from ppl_shrinkage.inference.mcmc.nuts import NUTS
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.base import BLOCK, check_prior
from ppl_shrinkage.model.priors.horseshoe import Horseshoe
from ppl_shrinkage.model.priors.hyperpriors import InverseGamma
from ppl_shrinkage.model.priors.per_weight import SparseVD, WeightARD
from ppl_shrinkage.model.priors.structures import ADD, ARD, ARDADD
from ppl_shrinkage.support.checks import check_choice, check_count, check_instance, check_positive
from ppl_shrinkage.tables.encoder import Encoder

MOST_DRAWS = 100_000
_PRIORS = {
    "ard": ARD,
    "add": ADD,
    "ard-add": ARDADD,
    "horseshoe": Horseshoe,
    "weight-ard": WeightARD,
    "sparse-vd": SparseVD,
}
_SAMPLERS = {"mcmc": GibbsHMC(), "nuts": NUTS()}
# The screen has dropped the useless columns, and among the rest a gentler prior predicts better.
_ENSEMBLE_PRIOR = ARD(InverseGamma(3.0, 0.3))
_Subject = tuple[Network, Encoder, Target]


class Problem(NamedTuple):
    encoder: Encoder
    candidates: list[Candidate]
    #: Given the number of folds, it makes the user's split, if they asked for one.
    split: Callable[[int], RowsByMember] | None
    group_columns: list[int]

    @property
    def rows(self) -> int:
        return len(self.candidates[0].y)


def build_recipe(settings: Any, problem: Problem) -> Recipe:
    """`settings` is an estimator, read for its arguments."""
    check_choice("inference", settings.inference, ("svi", *_SAMPLERS))
    for name in ("members", "steps", "batch_size", "draws"):
        if getattr(settings, name) is not None:
            check_count(name, getattr(settings, name))
    if (settings.draws or 0) > MOST_DRAWS:
        raise ValueError(f"draws is {settings.draws:,}, over the limit of {MOST_DRAWS:,}.")
    if settings.screen not in (None, True, False):
        raise ValueError(f"screen must be True, False or None, but it is {settings.screen!r}.")
    if (n_jobs := settings.n_jobs) is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ValueError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    if problem.split and not _is_ensemble(settings):
        raise ValueError(
            "cv and groups (--group, --time) say which rows an ensemble's members leave out, but "
            "one network sees them all. Leave those out, or use several members and svi."
        )
    target = problem.candidates[0].target
    network = _network(settings, target, _effort(settings, problem.rows))
    build = _sampled if settings.inference in _SAMPLERS else _variational
    return build(settings, (network, problem.encoder, target), problem)


def _is_ensemble(settings: Any) -> bool:
    return settings.inference == "svi" and settings.members != 1


def _effort(settings: Any, rows: int) -> Effort:
    has_rounds = _is_ensemble(settings) and settings.objective is None
    return effort_in_rounds(rows) if has_rounds else effort_at_once(rows)


def _network(settings: Any, target: Target, effort: Effort) -> Network:
    prior, blocks = settings.prior, settings.blocks
    hidden = (effort.width,) if settings.hidden is None else settings.hidden
    if prior is None:
        prior = _ENSEMBLE_PRIOR if _is_ensemble(settings) else ARD()
    if isinstance(prior, str):
        check_choice("prior, if it is no prior object,", prior, _PRIORS)
        prior = _PRIORS[prior]()
    check_prior("prior", prior)
    if blocks is None:
        # A block has five times the weights of the rest, which a sampler pays at every gradient.
        # With no hidden layer, the user means a linear model.
        is_cheap = settings.inference == "svi" and np.size(hidden) > 0
        blocks = int(is_cheap or BLOCK in prior.scale_priors())
    return Network(
        hidden=hidden,
        blocks=blocks,
        prior=prior,
        activation=settings.activation,
        likelihood=target.likelihood,
        targets=len(target.names),
    )


def _sampled(settings: Any, subject: _Subject, problem: Problem) -> Recipe:
    reasons = {
        "batch_size": "needs every row at every step",
        "objective": "samples the exact posterior",
        "learning_rate": "adapts its own step size",
        "members": "samples one network",
        "screen": "samples one network on all the columns",
    }
    harmless = {"members": 1, "screen": False}
    sampler = _SAMPLERS[settings.inference]
    for name, reason in reasons.items():
        if getattr(settings, name) not in (None, harmless.get(name)):
            raise ValueError(
                f"{sampler.name} {reason}, so it takes no {name}. Leave that out, or use svi."
            )
    if settings.steps is not None:
        check_count(f"With {sampler.name}, steps", settings.steps, minimum=8)
    return SampledRecipe(*subject, settings.draws, settings.verbose, sampler, settings.steps)


def _variational(settings: Any, subject: _Subject, problem: Problem) -> Recipe:
    objective, members, rows = settings.objective, settings.members or FOLDS, problem.rows
    effort, learning_rate = _effort(settings, rows), settings.learning_rate
    steps = settings.steps or effort.steps
    batch_size: int | None = settings.batch_size or effort.batch_size
    learning_rate = effort.learning_rate if learning_rate is None else learning_rate
    check_positive("learning_rate", learning_rate)
    if settings.screen and members == 1:
        raise ValueError(
            "Screening columns needs left-out rows, and one network sees them all. "
            "Leave out screen, or use several members."
        )
    if objective is not None:
        check_instance("objective", objective, Objective, "such as ShrinkageELBO()")
        objective.check_steps(steps)
        if objective.needs_full_batch:
            objective.check_batches((settings.batch_size or rows) < rows)
            batch_size = None
    training = objective, steps, batch_size, learning_rate
    shared = *subject, settings.draws, settings.verbose, *training
    if members == 1:
        return MemberRecipe(*shared)
    brief = steps if objective is None else max(1, min(steps // 2, 4000), objective.warmup_steps)
    screen_steps = brief if settings.screen in (None, True) else None
    split = problem.split(max(members, FOLDS)) if problem.split else None
    choices = problem.candidates, split, problem.group_columns
    return EnsembleRecipe(*shared, members, screen_steps, settings.steps is None, *choices)
