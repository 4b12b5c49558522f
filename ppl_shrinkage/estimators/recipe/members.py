"""Training an estimator's networks by Adam, or sampling one."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.posterior import SAMPLERS, fitted_network
from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.recipe.qualified_network import CensoredNetwork, ExposedNetwork
from ppl_shrinkage.estimators.recipe.rounds import Round
from ppl_shrinkage.estimators.splits import Folds
from ppl_shrinkage.estimators.table_fit import TableFit
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.fit import fit_mcmc
from ppl_shrinkage.inference.mcmc.sampler import chain_lengths
from ppl_shrinkage.inference.record import Departure
from ppl_shrinkage.inference.svi.noise_objectives import MonteCarloBound
from ppl_shrinkage.inference.svi.objectives import Objective, ShrinkageELBO
from ppl_shrinkage.inference.svi.optimizer import Adam
from ppl_shrinkage.inference.svi.output_estimators import LocalReparametrization
from ppl_shrinkage.inference.svi.training import train
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.qualifiers import Qualifiers
from ppl_shrinkage.predict.targets.numbers import has_known_noise
from ppl_shrinkage.tables.features import Features

_VARIATIONAL_DRAWS, _SAMPLED_DRAWS = 128, 512


def train_round(
    problem: Problem,
    rng: np.random.Generator,
    candidate: Candidate,
    features: Features,
    folds: Folds,
    round_: Round,
) -> TableFit:
    settings = problem.settings
    round_ = round_ if settings.lengthens_rounds else Round(round_.kl_weight)
    fit = _train(
        problem,
        rng,
        candidate=candidate,
        features=features,
        weights=problem.rows.weights * folds.seen[: settings.members],
        objective=settings.objective or _default_objective(settings.network),
        round_=round_,
    )
    stopped_early = settings.lengthens_rounds and settings.objective is None
    return replace(fit, record=replace(fit.record, stopped_early=stopped_early))


def train_network(problem: Problem, rng: np.random.Generator) -> TableFit:
    settings = problem.settings
    # A warm-up ends on the true bound, but saves units from being shrunk away before they learn.
    objective = settings.objective or _default_objective(settings.network, settings.steps // 4)
    return _train(
        problem,
        rng,
        candidate=problem.candidates[0],
        features=problem.encoder.features,
        weights=problem.rows.weights[None],
        objective=objective,
        round_=Round(None),
    )


def _default_objective(network: Network, warmup_steps: int = 0) -> Objective:
    if network.prior.drawn_noise():
        return MonteCarloBound()
    return ShrinkageELBO(estimator=LocalReparametrization(), warmup_steps=warmup_steps)


def _train(
    problem: Problem,
    rng: np.random.Generator,
    *,
    candidate: Candidate,
    features: Features,
    weights: np.ndarray,
    objective: Objective,
    round_: Round,
) -> TableFit:
    """Train one member for each row of `weights`. The fit is uncalibrated, and holds no rows."""
    settings, target, members = problem.settings, candidate.target, len(weights)
    network = replace(settings.network, likelihood=target.likelihood)
    is_elbo_ensemble = members > 1 and isinstance(objective, ShrinkageELBO)
    training_key, key_data = _two_keys(rng)
    posterior = train(
        _qualified(network, problem.rows.qualifiers),
        Inputs((problem.rows.x, candidate.y, *problem.rows.qualifiers.arrays)),
        key_data=training_key,
        steps=settings.steps * round_.steps_factor,
        objective=objective,
        optimizer=Adam(flat=True),
        learning_rate=settings.learning_rate * round_.rate_factor,
        kl_weight=round_.kl_weight,
        batch_size=settings.batch_size,
        weights=weights,
        progress=settings.progress,
        beta_nll=is_elbo_ensemble and network.likelihood.predicts_noise,
        features=features.of,
        pads_columns=True,
    )
    # Only a calibrated predictive reads no more than two moments of each member.
    can_propagate = is_elbo_ensemble and bool(network.hidden) and not network.prior.drawn_noise()
    propagates = can_propagate and settings.draws is None and not has_known_noise(target.likelihood)
    draws_per_member = max(2, -(-(settings.draws or _VARIATIONAL_DRAWS) // members))
    model = FittedModel(
        replace(problem.encoder, features=features),
        replace(fitted_network(posterior, key_data, draws_per_member, propagates), network=network),
        target.uncalibrated(),
        target,
    )
    departure = Departure.ENSEMBLE if members > 1 else posterior.record.departure
    return TableFit(model, replace(posterior.record, departure=departure))


def _qualified(network: Network, qualifiers: Qualifiers) -> Network:
    """Return the network that takes those as a third argument, if there are any."""
    if not qualifiers:
        return network
    return (CensoredNetwork if qualifiers.exposure is None else ExposedNetwork)(**vars(network))


def sample_network(problem: Problem, rng: np.random.Generator) -> TableFit:
    settings, rows, target = problem.settings, problem.rows, problem.candidates[0].target
    sampler = SAMPLERS[cast(str, settings.method)]
    if np.ptp(rows.weights) > 0:
        raise ValueError(
            f"{sampler.name} samples the exact posterior, in which every row counts once. "
            "Leave out sample_weight, or leave out inference."
        )
    key, key_data = _two_keys(rng)
    options: Any = {**chain_lengths(sampler, settings.steps), "progress": settings.progress}
    posterior = fit_mcmc(settings.network, rows.x, rows.y, key=key, sampler=sampler, **options)
    draws = min(settings.draws or _SAMPLED_DRAWS, len(posterior.history))
    network = fitted_network(posterior, key_data, draws)
    model = FittedModel(problem.encoder, network, target.uncalibrated(), target)
    return TableFit(model, posterior.record)


def _two_keys(rng: np.random.Generator) -> np.ndarray:
    """Return the key of the fit, and that of its predictions."""
    return rng.integers(2**32, size=(2, 2), dtype=np.uint32)
