"""Training or sampling an estimator's networks once."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.posterior import fitted_network
from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.table_fit import MOST_ROWS_KEPT, Rows, TableFit
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.fit import fit_mcmc
from ppl_shrinkage.inference.mcmc.sampler import Sampler, chain_lengths
from ppl_shrinkage.inference.record import Departure
from ppl_shrinkage.inference.svi.noise_objectives import MonteCarloBound
from ppl_shrinkage.inference.svi.objectives import Objective, ShrinkageELBO
from ppl_shrinkage.inference.svi.optimizer import Adam
from ppl_shrinkage.inference.svi.output_estimators import LocalReparametrization
from ppl_shrinkage.inference.svi.training import train
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.targets.numbers import has_known_noise
from ppl_shrinkage.predict.weights import Arrays
from ppl_shrinkage.tables.features import Features

_VARIATIONAL_DRAWS, _SAMPLED_DRAWS = 128, 512


def default_objective(network: Network, warmup_steps: int = 0) -> Objective:
    if network.prior.drawn_noise():
        return MonteCarloBound()
    return ShrinkageELBO(estimator=LocalReparametrization(), warmup_steps=warmup_steps)


def train_members(
    problem: Problem,
    rng: np.random.Generator,
    *,
    candidate: Candidate,
    features: Features,
    weights: np.ndarray,
    objective: Objective,
    steps: int,
    learning_rate: float,
    kl_weight: float | None = None,
    start: Arrays | None = None,
    reserved_columns: int = 0,
) -> TableFit:
    """Train one member for each row of `weights`. The fit is uncalibrated, and holds no rows."""
    settings, target, members = problem.settings, candidate.target, len(weights)
    network = replace(settings.network, likelihood=target.likelihood)
    is_elbo_ensemble = members > 1 and isinstance(objective, ShrinkageELBO)
    training_key, key_data = _two_keys(rng)
    posterior = train(
        network,
        Inputs((problem.rows.x, candidate.y)),
        key_data=training_key,
        steps=steps,
        objective=objective,
        optimizer=Adam(flat=True),
        learning_rate=learning_rate,
        kl_weight=kl_weight,
        batch_size=settings.batch_size,
        weights=weights,
        start=start,
        progress=settings.progress,
        beta_nll=is_elbo_ensemble and network.likelihood.predicts_noise,
        features=features.of,
        reserved_columns=reserved_columns,
    )
    # Only a calibrated predictive reads no more than two moments of each member.
    can_propagate = is_elbo_ensemble and bool(network.hidden) and not network.prior.drawn_noise()
    propagates = can_propagate and settings.draws is None and not has_known_noise(target.likelihood)
    draws_per_member = max(2, -(-(settings.draws or _VARIATIONAL_DRAWS) // members))
    model = FittedModel(
        replace(problem.encoder, features=features),
        fitted_network(posterior, key_data, draws_per_member, propagates),
        target.uncalibrated(),
        target,
    )
    departure = Departure.ENSEMBLE if members > 1 else posterior.record.departure
    return TableFit(model, replace(posterior.record, departure=departure))


def sample_network(problem: Problem, rng: np.random.Generator) -> TableFit:
    settings, rows, target = problem.settings, problem.rows, problem.candidates[0].target
    sampler = cast(Sampler, settings.sampler)
    if np.ptp(rows.weights) > 0:
        raise ValueError(
            f"{sampler.name} samples the exact posterior, in which every row counts once. "
            "Leave out sample_weight, or use variational EM."
        )
    key, key_data = _two_keys(rng)
    options: Any = {**chain_lengths(sampler, settings.steps), "progress": settings.progress}
    posterior = fit_mcmc(settings.network, rows.x, rows.y, key=key, sampler=sampler, **options)
    draws = min(settings.draws or _SAMPLED_DRAWS, len(posterior.history))
    network = fitted_network(posterior, key_data, draws)
    model = FittedModel(problem.encoder, network, target.uncalibrated(), target)
    return TableFit(model, posterior.record, rows.at_most(MOST_ROWS_KEPT, rng))


def with_features(rows: Rows, features: Features) -> Rows:
    return replace(rows, x=features.of(rows.x))


def _two_keys(rng: np.random.Generator) -> np.ndarray:
    """Return the key of the fit, and that of its predictions."""
    return rng.integers(2**32, size=(2, 2), dtype=np.uint32)
