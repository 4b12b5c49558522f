"""What the evidence says of each column. It decides which are read, and how novel rows widen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.evidence import effects as of_heads
from ppl_shrinkage.evidence.member import Member
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.tables.columns import Role
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.features import Features, Shape
from ppl_shrinkage.tables.inputs import FLAG_HEIGHT
from ppl_shrinkage.tables.novelty import LAGS, Novelty, RandomEffect, Variograms

# Columns without support are ruled out if each could explain no more than the first share of the
# noise, and together they do explain no more than the second.
_MOST_EXPLAINED_BY_ONE, _MOST_EXPLAINED_BY_ALL = 0.01, 0.01
# The rows bound an effect at about this much over their number. First order overstates it.
_MOST_UNCERTAINTY = 2.0
_MOST_HINTS, _ROWS = 2, 2048


class ColumnEffects(NamedTuple):
    #: For each column, in units of the noise's variance: see `Contributions`.
    signal: np.ndarray
    uncertainty: np.ndarray
    #: Of the columns of numbers, in shape (columns, 2, LAGS, targets).
    variograms: np.ndarray
    #: The prior variance of each feature's effect, in shape (features, targets).
    variances: np.ndarray
    #: The posterior variance of what each column's levels contribute, in shape (columns, targets).
    posterior_variances: np.ndarray
    #: The number of rows that a member was fitted on.
    rows: float

    @classmethod
    def mean_of(cls, members: list[Self]) -> Self:
        return cls(*(np.mean(arrays, axis=0) for arrays in zip(*members, strict=True)))

    @property
    def feature_variances(self) -> np.ndarray:
        return self.variances.mean(axis=1)

    @property
    def is_supported(self) -> np.ndarray:
        return of_heads.is_supported(self.signal, self.uncertainty, self.rows)

    @property
    def is_plausible(self) -> np.ndarray:
        """A column that the rows cannot rule out stays, since it still adds uncertainty."""
        uncertainty = self.uncertainty.clip(max=_MOST_UNCERTAINTY / self.rows)
        is_kept = self.is_supported | (self.signal + uncertainty > _MOST_EXPLAINED_BY_ONE)
        order = np.argsort(self.signal)
        is_kept[order] |= np.cumsum((self.signal * ~is_kept)[order]) > _MOST_EXPLAINED_BY_ALL
        return is_kept

    @property
    def is_worth_training(self) -> np.ndarray:
        """Networks that start afresh can also do without what is slight beside the whole signal.

        Where there is hardly any noise, a slight effect may be most of the error that is left. So
        one that is above chance stays, unless so many are that most must be chance after all.
        """
        is_slight = self.signal + self.uncertainty < _MOST_EXPLAINED_BY_ONE * self.signal.sum()
        is_hinted = ~self.is_supported & (self.signal * self.rows > of_heads.CHANCE)
        is_slight &= ~is_hinted | (is_hinted.sum() > _MOST_HINTS)
        return self.is_supported | (self.is_plausible & ~is_slight)


@dataclass(frozen=True)
class ColumnGrid:
    """The columns of numbers, with evenly spaced values across the range of each."""

    encoder: Encoder
    features: Features
    numbers: np.ndarray
    lags: np.ndarray
    #: A lag in standard deviations of its column.
    standard_lags: np.ndarray
    #: Whether a row lies between each two neighbouring values, in shape (columns, 2, LAGS).
    has_rows: np.ndarray
    #: The features at those values, in shape (values, features).
    points: np.ndarray

    @classmethod
    def of(cls, problem: Problem, features: Features) -> Self:
        encoder = problem.encoder
        ranges = {
            at: number.inner_range
            for at in np.unique(encoder.feature_columns[encoder.input_roles == Role.VALUE])
            if (number := encoder.columns[at].number) and number.spread
        }
        numbers = np.array([at for at, ends in ranges.items() if np.isfinite(ends).all()], int)
        low, high = np.reshape([ranges[at] for at in numbers], (-1, 2)).T
        measures = problem.measures[:, :1].repeat(2 * LAGS + 1, axis=1)
        measures[numbers] = np.linspace(low, high, 2 * LAGS + 1, axis=1)
        lags = (high - low) / (2 * LAGS)
        places = (
            problem.measures[numbers, :: 1 + len(problem.rows) // _ROWS] - low[:, None]
        ).T / lags
        has_rows = np.zeros((len(numbers), 2 * LAGS), bool)
        for cell in range(2 * LAGS):
            has_rows[:, cell] = np.any((cell <= places) & (places <= cell + 1), axis=0)
        stds = np.ma.masked_invalid(places).std(axis=0).filled(0).clip(min=0.5)
        points = features.of(encoder.inputs_of(measures)).astype(float)
        return cls(
            encoder, features, numbers, lags, 1 / stds, has_rows.reshape(-1, 2, LAGS), points
        )

    def effects(
        self, member: Member, deviations: Mapping[int, np.ndarray], target: Target
    ) -> ColumnEffects:
        count, is_level = len(self.encoder.columns), self.encoder.are_levels(self.features)
        by_head = {
            output: of_heads.contributions(fitted, deviations[output], count)
            for output, fitted in (member.locations | member.noises).items()
        }
        is_moved = self.encoder.input_roles[self.features.sources] == Role.VALUE
        is_moved &= self.features.shapes != Shape.INDICATOR
        distances = self.standard_lags[:, None] * np.arange(1, LAGS + 1)
        variograms, variances, posterior_variances = [], [], []
        # Several targets have an output each. Several classes are summed up as one.
        outputs = target.likelihood.location_outputs(len(target.names))
        for output in outputs.ravel():
            head, unsure = member.locations[output].head, by_head[output].variance[self.numbers]
            fitted = of_heads.variograms(head, self.points, is_moved, self.numbers, self.has_rows)
            variograms.append(fitted + (unsure[:, None] * distances**2)[:, None])
            variances.append(of_heads.prior_variances(head))
            of_levels = np.zeros(count)
            if is_level.any():
                of_levels = of_heads.contributions(
                    member.locations[output], deviations[output], count, is_level
                ).variance
            posterior_variances.append(of_levels)
        by_target = (
            np.moveaxis(np.reshape(each, (*outputs.shape, *each[0].shape)).mean(axis=0), 0, -1)
            for each in (variograms, variances, posterior_variances)
        )
        signal, uncertainty, _ = np.sum(list(by_head.values()), axis=0)
        return ColumnEffects(signal, uncertainty, *by_target, len(head.to_output))  # type: ignore[call-arg]


@dataclass(frozen=True)
class NoveltyFinder:
    """It makes the `Novelty` of the training rows, or of those that one member saw."""

    measures: np.ndarray
    variograms: Variograms
    random_effects: dict[int, RandomEffect]

    @classmethod
    def of(cls, problem: Problem, features: Features, effects: ColumnEffects) -> Self:
        grid, encoder = ColumnGrid.of(problem, features), problem.encoder
        changes = np.sqrt(np.maximum.accumulate(effects.variograms, axis=2))
        is_indicator = features.shapes == Shape.INDICATOR
        is_level = encoder.are_levels(features)
        columns, random_effects = encoder.feature_columns[features.sources], {}
        for column in np.unique(columns[is_level]).tolist():
            if len(at := np.flatnonzero(is_level & (columns == column))) < 2:
                continue  # A lone dummy stands for two labels.
            levels = np.arange(len(at), dtype=float)
            if is_indicator[at[0]]:  # A missing number is no new id.
                has_level = (features.take(at).of(problem.rows.x) > 0).any(axis=1)
                levels = np.append(problem.measures[column, has_level], np.inf)
            variance = FLAG_HEIGHT**2 * effects.variances[at].max(axis=0)
            # What the other columns took from the known levels' effects may be chance too.
            variance += effects.posterior_variances[column]
            random_effects[column] = RandomEffect(levels, variance)
            # If half its range changes less than one id to the next, its distances mean nothing.
            if is_indicator[at[0]] and np.all(changes[grid.numbers == column] ** 2 < 2 * variance):
                changes[grid.numbers == column] = 0
        return cls(problem.measures, Variograms(grid.numbers, grid.lags, changes), random_effects)

    def without_distances(self, is_dropped: np.ndarray) -> Self:
        """Return a copy under which no value of the masked columns counts as far."""
        columns, _, changes = self.variograms
        changes = np.where(is_dropped[columns, None, None, None], 0, changes)
        return replace(self, variograms=self.variograms._replace(changes=changes))

    @cached_property
    def of_all_rows(self) -> Novelty:
        return self.of_rows(slice(None))

    def of_rows(self, rows: np.ndarray | slice) -> Novelty:
        return Novelty.of(self.measures[:, rows], self.variograms, self.random_effects)
