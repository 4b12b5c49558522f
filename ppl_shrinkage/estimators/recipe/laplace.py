"""Fitting an ensemble's members by the evidence, in NumPy. `evidence/member.py` fits each one."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import joblib
import numpy as np

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.recipe import features as recipe_features
from ppl_shrinkage.estimators.recipe.column_effects import ColumnEffects, ColumnGrid
from ppl_shrinkage.estimators.recipe.laplace_network import linearised_network
from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.recipe.settings import heads_of
from ppl_shrinkage.estimators.table_fit import TableFit
from ppl_shrinkage.evidence.head import Design
from ppl_shrinkage.evidence.layers import Layers, layers_of
from ppl_shrinkage.evidence.member import Task, fit_member, most_rows
from ppl_shrinkage.evidence.threads import one_thread
from ppl_shrinkage.inference.record import Departure, Record
from ppl_shrinkage.model.activations import with_derivative
from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.model.likelihoods.location_scale import (
    FixedNoise,
    GaussianLikelihood,
    InputDependentNoise,
)
from ppl_shrinkage.model.likelihoods.numbers import NOISE_SCALE
from ppl_shrinkage.predict.calibration.variance import MixtureOfDraws
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.qualifiers import Qualifiers
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.predict.targets.positive import PositiveTarget
from ppl_shrinkage.runtime.progress import progress_bar
from ppl_shrinkage.tables.features import Features, Shape

#: The draws of the weights that an ensemble keeps, and the most that one member does.
_STORED_DRAWS, _MOST_DRAWS_A_MEMBER = 64, 64
# The Student-t that fits Gaussian errors best has this share of their standard deviation as scale.
_ROBUST_DF, _ROBUST_SCALE = 5.0, 0.86
_SHARE_SPARED = 0.2


class Variant(NamedTuple):
    """Members differ in what no evidence can settle, so that their errors differ too."""

    hidden_variance: float
    hidden_reads_ramps: bool
    weights_by_noise: bool


_VARIANTS = (
    Variant(1.0, True, False),
    Variant(0.5, False, True),
    Variant(3.0, True, True),
    Variant(2.0, False, False),
)


class _Fitted(NamedTuple):
    layers: Layers
    effects: ColumnEffects
    #: Of the user's targets, in nats a row.
    log_evidence: float
    hidden_gain: float
    rows: int
    history: np.ndarray


class Learned(NamedTuple):
    """All that the evidence found."""

    candidate: Candidate
    #: Uncalibrated, with no rows. It reads every feature.
    fit: TableFit
    effects: ColumnEffects
    #: See `Member`.
    hidden_gain: float
    #: The share of its training rows that a member had room for.
    share_of_rows: float


def learn_by_evidence(problem: Problem, seen: np.ndarray, rng: np.random.Generator) -> Learned:
    """Fit a member to each row of `seen`, which masks the rows. The first chooses the candidate."""
    members = _Members(problem, recipe_features.for_evidence(problem), seen)
    seeds, key_data = rng.integers(2**32, size=len(seen)), rng.integers(2**32, size=2, dtype="u4")
    candidates, settings = problem.candidates, problem.settings
    total = len(candidates) + len(seen) - 1
    with progress_bar(total, "Fitting by the evidence", "network", settings.progress) as bar:
        firsts = _side_by_side(
            [partial(members.fit, each, 0, seeds[0]) for each in candidates], bar
        )
        best = _best_candidate(candidates, firsts)
        jobs = [partial(members.fit, candidates[best], i, seeds[i]) for i in range(1, len(seen))]
        fits = [firsts[best], *_side_by_side(jobs, bar)]

    target = candidates[best].target
    effects = ColumnEffects.mean_of([fit.effects for fit in fits])
    network = linearised_network(settings, target, [fit.layers for fit in fits], effects, key_data)
    encoder = replace(problem.encoder, features=members.features)
    log_likelihood, log_evidence = fits[0].history.T
    history = {"fit": -log_likelihood, "kl": log_likelihood - log_evidence}
    record = Record(
        history | {"kl_weight": np.ones(len(log_evidence))},
        seconds=0.0,
        row_count=len(problem.rows),
        departure=Departure.ENSEMBLE if len(seen) > 1 else None,
        stopped_early=True,
    )
    return Learned(
        candidates[best],
        TableFit(FittedModel(encoder, network, target.uncalibrated(), target), record),
        effects,
        hidden_gain=float(np.mean([fit.hidden_gain for fit in fits])),
        share_of_rows=min(fit.rows / mask.sum() for fit, mask in zip(fits, seen, strict=True)),
    )


def _best_candidate(candidates: list[Candidate], fits: list[_Fitted]) -> int:
    """Choose by the evidence.

    A logarithm may win merely by making a product additive, which spares a small hidden layer some
    work. So it must win by a share of what that layer gained on the target itself.
    """
    spared = _SHARE_SPARED * max(0.0, fits[0].hidden_gain) / fits[0].rows
    is_logarithm = np.array([isinstance(each.target, PositiveTarget) for each in candidates])
    return int(np.argmax([fit.log_evidence for fit in fits] - spared * is_logarithm))


@dataclass(frozen=True)
class _Members:
    problem: Problem
    features: Features
    seen: np.ndarray

    def fit(self, candidate: Candidate, number: int, seed: int) -> _Fitted:
        rng, problem = np.random.default_rng(seed), self.problem
        rows = rng.permutation(np.flatnonzero(self.seen[number]))[: self._most_rows]
        target, y, weights = candidate.target, candidate.y[rows], problem.rows.weights[rows]
        qualifiers = problem.rows.qualifiers[rows]
        x = self.features.of(problem.rows.x[rows]).astype(float)
        task = self._task(target, x, y, weights, _VARIANTS[number % len(_VARIANTS)], qualifiers)
        member = fit_member(task, rng)

        count = -(-(problem.settings.draws or _STORED_DRAWS) // len(self.seen))
        deviations = {
            output: head.deviations(rng, int(np.clip(count, 2, _MOST_DRAWS_A_MEMBER)))
            for output, head in (member.locations | member.noises).items()
        }
        log_jacobian = target.log_jacobian(y) if isinstance(target, NumberTarget) else 0 * weights
        return _Fitted(
            layers_of(member, deviations, len(self.features)),
            self._grid.effects(member, deviations, target),
            member.log_evidence - np.mean(weights * log_jacobian * qualifiers.has_density),
            member.hidden_gain,
            len(rows),
            member.history,
        )

    def _task(
        self,
        target: Target,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        variant: Variant,
        qualifiers: Qualifiers,
    ) -> Task:
        settings, shapes, targets = self.problem.settings, self.features.shapes, len(target.names)
        likelihood, noise = target.likelihood, getattr(target.likelihood, "noise", None)
        has_noise = not (noise is None or isinstance(noise, FixedNoise))
        if has_noise:  # A constant noise is fitted as an output that reads nothing.
            likelihood = replace(likelihood, noise=InputDependentNoise())  # type: ignore[type-var]
        hidden_shapes = [Shape.PLAIN, *[Shape.RAMP] * variant.hidden_reads_ramps]
        network = settings.network
        activation = "gelu" if callable(network.activation) else network.activation
        is_free = ~self.problem.is_constrained[self.features.sources]
        design = Design(
            columns=self.problem.encoder.feature_columns[self.features.sources],
            kinds=shapes,
            linear=self._on_the_linear_path,
            hidden=np.flatnonzero(np.isin(shapes, hidden_shapes) & is_free),
            width=network.hidden[0] if network.hidden else 0,
            activation=partial(with_derivative, activation),
            hidden_variance=variant.hidden_variance,
            users_m_step=settings.users_m_step,
        )
        offset = self._offset(x, target.likelihood, likelihood.outputs(targets))
        fitted = replace(target, likelihood=likelihood)
        log_likelihood = _LogLikelihood(fitted, y, weights, offset, qualifiers)
        return Task(
            x=x,
            log_likelihood=log_likelihood,
            robust_log_likelihood=replace(log_likelihood, is_robust=True),
            outputs=likelihood.outputs(targets),
            noises=list(range(targets, 2 * targets)) if has_noise else [],
            noise_varies=isinstance(noise, InputDependentNoise),
            design=design,
            stays_if_doubtful=np.isin(shapes, [*hidden_shapes, Shape.UNCLIPPED]),
            keeps_width=settings.keeps_width,
            weights_by_noise=variant.weights_by_noise,
        )

    def _offset(self, x: np.ndarray, likelihood: Likelihood, outputs: int) -> np.ndarray:
        """Return what is added to a member's outputs, among which even a constant noise has one."""
        offset = replace(self.problem.settings.network, likelihood=likelihood).offset(x)
        noises = outputs - offset.shape[1]
        return np.insert(offset, [noises] * noises, 0, axis=1)

    @cached_property
    def _on_the_linear_path(self) -> np.ndarray:
        """Where an input's unclipped copy equals it on every row, the copy alone carries a line."""
        features, x = self.features, self.problem.rows.x
        copied = features.sources[features.shapes == Shape.UNCLIPPED]
        covers = (features.lower <= x.min(axis=0)[features.sources]) & (
            x.max(axis=0)[features.sources] <= features.upper
        )
        is_twin = (features.shapes == Shape.PLAIN) & np.isin(features.sources, copied) & covers
        is_offset = np.arange(len(features)) < len(self.problem.settings.network.offsets)
        return np.flatnonzero(~is_twin & ~is_offset)

    @cached_property
    def _most_rows(self) -> int:
        heads = max(heads_of(each.target) for each in self.problem.candidates)
        return most_rows(len(self.features), heads)

    @cached_property
    def _grid(self) -> ColumnGrid:
        return ColumnGrid.of(self.problem, self.features)


@dataclass(frozen=True)
class _LogLikelihood:
    """The density that the target's own predictive gives, so that a new kind needs no more."""

    target: Target
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    qualifiers: Qualifiers
    is_robust: bool = False

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        target, calibration = self.target, self.target.uncalibrated()
        with np.errstate(all="ignore"):  # A step that overflows is simply not taken.
            as_draw = (outputs + self.offset).reshape(1, 1, -1, outputs.shape[-1])
            parameters = target.likelihood.parameters(as_draw, len(target.names), {})
            if self.is_robust and isinstance(target.likelihood, GaussianLikelihood):
                calibration = MixtureOfDraws(_ROBUST_DF)
                parameters[NOISE_SCALE] = _ROBUST_SCALE * parameters[NOISE_SCALE]
            predictive = calibration.distribution(parameters)
            if isinstance(target, NumberTarget) and target.is_latent:
                predictive = target.outcome(predictive)
            rows = np.tile(np.arange(len(self.y)), len(outputs))
            qualifiers = self.qualifiers[rows]
            log_densities = qualifiers.log_density(qualifiers.exposed(predictive), self.y[rows])
        return self.weights * log_densities.reshape(len(outputs), -1)


def _side_by_side(jobs: list[Any], bar: Any) -> list[_Fitted]:
    """One job runs at a time, unless `n_jobs` or joblib's configuration asks for more."""
    fits = []
    parallel = joblib.Parallel(prefer="threads", return_as="list" if bar.disable else "generator")
    with one_thread():
        for fit in parallel(joblib.delayed(job)() for job in jobs):
            fits.append(fit)
            bar.update()
    return fits
