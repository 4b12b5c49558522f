"""Which columns help an ensemble's members on the rows that they left out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from ppl_shrinkage.analysis.effects import COLUMNS, Effect, Swapper, draw_partners
from ppl_shrinkage.analysis.relevance import NEGLIGIBLE
from ppl_shrinkage.estimators.padding import padded_width, with_inputs, with_width
from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.association import association_p_values, group_sums
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.model.factors import at_centres
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.runtime.compilation import padded_size

# One swap would double the variance of the test; eight add an eighth.
_SWAPS = 8
_FEWEST_ROWS, _MOST_ROWS = 128, 512
_DRAWS_UNDER_DROPOUT = 4
_MOST_COLUMNS_SCREENED = 256
_CUTS_TRIED = 24
#: The chance that any useless column is selected.
_FALSE_SELECTION = 0.02
#: The expected share of useless columns among those that pass the screen by a test.
_FALSE_DISCOVERIES = 0.1


class ColumnTests(NamedTuple):
    #: Shape (members, columns).
    mean_squares: np.ndarray
    #: The mean rise in left-out loss when a column is swapped, over its standard error.
    evidence: np.ndarray
    #: Of independent rows, or groups of rows.
    rows: int

    @property
    def relevance(self) -> np.ndarray:
        return np.sqrt(self.mean_squares.mean(axis=0))

    @property
    def p_values(self) -> np.ndarray:
        p_values = stats.t.sf(self.evidence, max(1, self.rows - 1))
        return np.where(self.relevance > NEGLIGIBLE, p_values, 1.0)

    def selected(self) -> np.ndarray:
        return self.p_values < _FALSE_SELECTION / len(self.evidence)


class LeftOutProbe:
    """Each member at its mean weights, on its own left-out rows.

    Args:
        owners: The column behind each input.
    """

    def __init__(self, predictor: Predictor, owners: np.ndarray, columns: int) -> None:
        fit, rows = predictor.posterior, predictor.rows
        self._fit, self._target, self._rows, self._columns = fit, predictor.target, rows, columns
        self._x = with_width(rows.x, padded_width(fit.model, fit.members, rows.x.shape[1]))
        self._owners = with_width(owners[None] + 1, self._x.shape[1])[0] - 1
        draws = _DRAWS_UNDER_DROPOUT if fit.model.prior.drawn_noise() else 1
        at_means = replace(fit.member(0), source=MembersAtTheirMeans(fit.guide.family))
        self._swapper = Swapper(at_means, [TARGET], draws, predictor.key_data)
        rng = np.random.default_rng(predictor.key_data)
        self._own = [
            rng.permutation(np.flatnonzero(rows.folds == member))[:_MOST_ROWS]
            for member in range(fit.members)
        ]
        size = padded_size(max(map(len, self._own)), _FEWEST_ROWS)
        # Other rows fill each member's block, and only lend it their values.
        self._blocks = [
            np.r_[own, rng.integers(len(rows.x), size=size - len(own))] for own in self._own
        ]
        self._partners = draw_partners(size, _SWAPS, rng)
        self._weights = rows.weights[np.concatenate(self._own)]
        self._by_group = group_sums(rows.groups[np.concatenate(self._own)])

    def test(self, columns: np.ndarray) -> ColumnTests:
        """The other columns get 0."""
        mean_squares = np.zeros((len(self._own), self._columns))
        rises = np.zeros((self._columns, len(self._weights)))
        start = 0
        for member, own in enumerate(self._own):
            effects = self._effects(member, np.arange(self._columns), columns) if len(own) else []
            for column, effect in zip(columns, effects, strict=False):
                before, after = (self._target.row_loss(r, self._rows.y[own]) for r in effect[:2])
                mean_squares[member, column] = effect.mean_square / self._target.response_unit**2
                rises[column, start : start + len(own)] = after.mean(axis=0) - before
            start += len(own)
        mean, error = self._mean_and_error(rises)
        has_rows = [len(own) > 0 for own in self._own]
        return ColumnTests(mean_squares[has_rows], mean / error, self._by_group.shape[0])

    def screen(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the columns that may be worth keeping, and of those among them that surely are.

        Each member ranks the columns by their effect on its predictions, which reads no left-out
        target. So the left-out loss with only its top few is an honest guide to how many to keep.
        """
        present = np.unique(self._owners[self._owners >= 0])
        tests = self.test(self._likeliest(present))
        ranks = np.argsort(-tests.mean_squares, axis=1, kind="stable")
        tested = min(len(present), _MOST_COLUMNS_SCREENED)
        counts = np.unique([0, *np.geomspace(1, tested, _CUTS_TRIED).round(), self._columns])
        losses = np.array([self._losses(ranks[:, : int(count)]) for count in counts])
        mean, error = self._mean_and_error(losses - losses[np.argmin(losses @ self._weights)])
        count = int(counts[np.argmax(mean <= error)])
        is_top = np.argsort(np.argsort(-tests.relevance, kind="stable")) < count
        p_values = np.stack([tests.p_values, self._association()])
        passes = stats.false_discovery_control(p_values, axis=1) < _FALSE_DISCOVERIES
        is_sure = p_values.min(axis=0) < _FALSE_SELECTION / self._columns
        return is_top | passes.any(axis=0), is_sure

    def _association(self) -> np.ndarray:
        """Each column's p-value on its own.

        The network can do without a column that repeats others, but averaging over it still helps.
        """
        rows = self._rows
        by_input = association_p_values(rows.x, self._target.design(rows.y), rows.groups)
        owners, p_values = self._owners[: len(by_input)], np.ones(self._columns)
        np.minimum.at(p_values, owners, by_input * np.bincount(owners)[owners])
        return p_values

    def _likeliest(self, columns: np.ndarray) -> np.ndarray:
        """In a very wide table, only the columns with the largest weights are worth a test."""
        first = self._fit.stacked_params[f"{self._fit.model.layer_names[0]}_weight.mean"]
        squares = np.sum(first**2, axis=(0, 2))
        sizes = np.bincount(self._owners[: len(squares)], squares, self._columns)
        return columns[np.argsort(-sizes[columns], kind="stable")[:_MOST_COLUMNS_SCREENED]]

    def _losses(self, kept_by_member: np.ndarray) -> np.ndarray:
        members = [member for member, own in enumerate(self._own) if len(own)]
        losses = []
        for member, kept in zip(members, kept_by_member, strict=True):
            effect = next(self._effects(member, kept, np.array([self._columns])))
            losses.append(self._target.row_loss(effect.before, self._rows.y[self._own[member]]))
        return np.concatenate(losses)

    def _effects(self, member: int, kept: np.ndarray, swapped: np.ndarray) -> Iterator[Effect]:
        """With all but the `kept` columns at their means, swap each of `swapped` in turn."""
        x = self._x[self._blocks[member]] * np.isin(self._owners, kept)
        params = at_centres(with_inputs(self._fit.member(member).stacked_params, x.shape[1]))
        swaps = ({COLUMNS: self._owners == column} for column in swapped)
        own = len(self._own[member])
        for effect in self._swapper.effects(Inputs((x,)), swaps, self._partners, params):
            yield effect._replace(before=effect.before[:own], after=effect.after[:, :own])

    def _mean_and_error(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over the rows, which lie along the last axis."""
        shares = self._weights / self._weights.sum()
        mean = values @ shares
        by_group = self._by_group @ ((values - mean[:, None]) * shares).T
        return mean, np.sqrt(np.sum(by_group**2, axis=0)) + 1e-30
