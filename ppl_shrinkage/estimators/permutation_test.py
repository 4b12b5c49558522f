"""Which columns help an ensemble's members on the rows that they left out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy import linalg, sparse, special, stats

from ppl_shrinkage.analysis.effects import draw_partners
from ppl_shrinkage.analysis.relevance import NEGLIGIBLE
from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.model.layers.layer import WEIGHT
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.network import FittedNetwork
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.predict.weights import FactorWeights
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
    #: The number of independent rows, or of groups of rows.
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


class PermutationTest:
    """Swaps a column among the rows that each member left out, with the member at its means."""

    def __init__(self, model: FittedModel, rows: Rows, column_count: int) -> None:
        self._model, self._rows, self._column_count = model, rows, column_count
        self._feature_columns, network = model.encoder.feature_columns, model.network
        self._members = [_at_its_means(network, member) for member in range(network.members)]
        rng = np.random.default_rng(network.key_data)
        self._left_out = [
            rng.permutation(np.flatnonzero(rows.folds == member))[:_MOST_ROWS]
            for member in range(network.members)
        ]
        size = padded_size(max(map(len, self._left_out)), _FEWEST_ROWS)
        # Other rows fill each member's block, and only lend it their values.
        self._blocks = [
            np.r_[some, rng.integers(len(rows), size=size - len(some))] for some in self._left_out
        ]
        self._partners = draw_partners(size, _SWAPS, rng)
        self._weights = rows.weights[np.concatenate(self._left_out)]
        self._by_group = group_sums(rows.groups[np.concatenate(self._left_out)])

    def test(self, columns: np.ndarray) -> ColumnTests:
        """Test these columns. The others get 0."""
        mean_squares = np.zeros((len(self._left_out), self._column_count))
        rises, start = np.zeros((self._column_count, len(self._weights))), 0
        for member, rows in self._members_with_rows():
            x, y = self._rows.x[self._blocks[member]], self._rows.y[rows]
            before = self._response(member, x[: len(rows)])
            loss_before = self._loss(before, y)
            for column in columns:
                after = self._swapped_response(member, x, len(rows), column)
                squares = [(a - b) ** 2 for a, b in zip(after, before, strict=True)]
                # Halved, it is the variance of the column's contribution, where that adds.
                mean_squares[member, column] = np.sum(squares, axis=(0, -1)).mean() / 2
                rises[column, start : start + len(rows)] = (
                    self._loss(after, y).mean(0) - loss_before
                )
            start += len(rows)
        mean_squares /= self._model.target.encoded_std**2
        mean, error = self._mean_and_error(rises)
        has_rows = [len(rows) > 0 for rows in self._left_out]
        return ColumnTests(mean_squares[has_rows], mean / error, self._by_group.shape[0])

    def screen(self) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the columns that may be worth keeping, and of those that surely are.

        Each member ranks the columns by their effect on its predictions, which reads no left-out
        target. So the left-out loss with only its top few is an honest guide to how many to keep.
        """
        present = np.unique(self._feature_columns)
        tests = self.test(self._likeliest(present))
        ranks = np.argsort(-tests.mean_squares, axis=1, kind="stable")
        tested = min(len(present), _MOST_COLUMNS_SCREENED)
        counts = np.unique([0, *np.geomspace(1, tested, _CUTS_TRIED).round(), self._column_count])
        losses = np.array([self._losses(ranks[:, : int(count)]) for count in counts])
        mean, error = self._mean_and_error(losses - losses[np.argmin(losses @ self._weights)])
        count = int(counts[np.argmax(mean <= error)])
        is_top = np.argsort(np.argsort(-tests.relevance, kind="stable")) < count
        p_values = np.stack([tests.p_values, self._association()])
        passes = stats.false_discovery_control(p_values, axis=1) < _FALSE_DISCOVERIES
        is_sure = p_values.min(axis=0) < _FALSE_SELECTION / self._column_count
        return is_top | passes.any(axis=0), is_sure

    def _association(self) -> np.ndarray:
        """Return each column's p-value on its own.

        The network can do without a column that repeats others, but averaging over it still helps.
        """
        rows, is_classes = self._rows, isinstance(self._model.target, ClassTarget)
        design = (
            1.0 * (rows.y == np.unique(rows.y)) if is_classes else stats.rankdata(rows.y, axis=0)
        )
        by_input = association_p_values(rows.x, design, rows.groups)
        columns, p_values = self._feature_columns, np.ones(self._column_count)
        np.minimum.at(p_values, columns, by_input * np.bincount(columns)[columns])
        return p_values

    def _likeliest(self, columns: np.ndarray) -> np.ndarray:
        """In a very wide table, only the columns with the largest weights are worth a test."""
        network = self._model.network
        name, layer = next(iter(network.sites.layers.items()))
        first = cast(FactorWeights, network.weights).factor(f"{name}_{WEIGHT}", layer.weight_shape)
        sizes = np.bincount(
            self._feature_columns, np.sum(first.mean**2, axis=(0, 2)), self._column_count
        )
        return columns[np.argsort(-sizes[columns], kind="stable")[:_MOST_COLUMNS_SCREENED]]

    def _losses(self, kept_by_member: np.ndarray) -> np.ndarray:
        """Return each row's loss, with all but its member's kept columns at their means."""
        losses = []
        for (member, rows), kept in zip(self._members_with_rows(), kept_by_member, strict=True):
            x = self._rows.x[rows] * np.isin(self._feature_columns, kept)
            losses.append(self._loss(self._response(member, x), self._rows.y[rows]))
        return np.concatenate(losses)

    def _members_with_rows(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((member, rows) for member, rows in enumerate(self._left_out) if len(rows))

    def _swapped_response(
        self, member: int, x: np.ndarray, rows: int, column: int
    ) -> list[np.ndarray]:
        """Give the first `rows` their partners' values. The results have a first axis of swaps."""
        swapped, features = np.tile(x[:rows], (_SWAPS, 1)), self._feature_columns == column
        swapped[:, features] = x[:, features][self._partners[:, :rows].ravel()]
        return [part.reshape(_SWAPS, rows, -1) for part in self._response(member, swapped)]

    def _response(self, member: int, x: np.ndarray) -> list[np.ndarray]:
        """Return the class probabilities, or the means and the scales."""
        parts = self._model.target.likelihood.response(self._members[member].parameters(x))
        if not all(np.isfinite(part).all() for part in parts):
            raise ValueError("The predictions on these rows are not finite: the model overflows.")
        return [part[0].mean(axis=0) for part in parts]

    def _loss(self, response: list[np.ndarray], y: np.ndarray) -> np.ndarray:
        """Return a proper score that no single row can dominate."""
        if isinstance(self._model.target, ClassTarget):
            return _brier_score(y, *response)
        return _gaussian_crps(y, *response)

    def _mean_and_error(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Average over the rows, which lie along the last axis, and give the standard error."""
        shares = self._weights / self._weights.sum()
        mean = values @ shares
        by_group = self._by_group @ ((values - mean[:, None]) * shares).T
        return mean, np.sqrt(np.sum(by_group**2, axis=0)) + 1e-30


def _at_its_means(network: FittedNetwork, member: int) -> FittedNetwork:
    """Return one member with its weights at their means. Dropout's noise is still drawn."""
    weights = cast(FactorWeights, network.weights)
    points = replace(weights.family, point_estimates=True, refine_scales=False)
    means = FactorWeights({name: v[member, None] for name, v in weights.params.items()}, points)
    draws = _DRAWS_UNDER_DROPOUT if network.network.prior.drawn_noise() else 1
    return replace(network, weights=means, draws_per_member=draws, propagates=False)


def _gaussian_crps(y: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
    z = (y - location) / scale
    terms = z * special.erf(z / 2**0.5) + (2 / np.pi) ** 0.5 * np.exp(-(z**2) / 2) - np.pi**-0.5
    return np.sum(scale * terms, axis=-1)


def _brier_score(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """With two classes, only the second's probability is given."""
    classes = np.arange(probabilities.shape[-1]) if probabilities.shape[-1] > 1 else 1
    return np.sum((probabilities - (y == classes)) ** 2, axis=-1)


def association_p_values(x: np.ndarray, design: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Test each column of `x`, by ranks, for a trend or a U against the target's `design`."""
    x = stats.rankdata(x, axis=0)
    x, design = x - x.mean(axis=0), linalg.orth(design - design.mean(axis=0))
    by_group = group_sums(groups)

    def p_value(shape: np.ndarray) -> np.ndarray:
        explained, total = (np.sum(part**2, axis=0) for part in (design.T @ shape, shape))
        statistic = (len(x) - 1) * explained / np.maximum(total, 1e-9)
        if by_group.shape[0] < len(x):
            statistic /= _design_effect(design, shape, by_group)
        return stats.chi2.sf(statistic, max(1, design.shape[1]))

    return 2 * np.minimum(p_value(x), p_value(np.abs(x) - np.abs(x).mean(axis=0)))


def group_sums(groups: np.ndarray) -> sparse.csr_array:
    """Return the matrix that adds up each group's rows."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(groups)), (numbers, np.arange(len(groups)))))


def _design_effect(design: np.ndarray, x: np.ndarray, by_group: sparse.csr_array) -> np.ndarray:
    """Return, for each column, how many rows of a group say as much of the target as one alone."""
    together, apart = np.zeros((2, x.shape[1]))
    for column in design.T:
        products = column[:, None] * x
        products -= products.mean(axis=0)
        together += np.sum((by_group @ products) ** 2, axis=0)
        apart += np.sum(products**2, axis=0)
    return np.maximum(together / (apart + 1e-30), 1)
