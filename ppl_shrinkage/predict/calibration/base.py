"""What every calibration provides, and the rows that one is fitted to."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.predict.qualifiers import UNQUALIFIED, Qualifiers

#: All that a calibration reads of the parameters: arrays with the rows on the first axis.
Summary = tuple[np.ndarray, ...]
# Averaging is trusted to remove no more than this share of a member's variance.
_MOST_AVERAGED_AWAY = 0.6
_MOST_AVERAGED_AWAY_IN_A_ROW = 3.0
_LEAST_SHARE_KEPT = 0.25


class OutOfFold(NamedTuple):
    """Rows, each predicted by the one member of an ensemble that did not train on it."""

    summary: Summary
    y: np.ndarray
    weights: np.ndarray
    #: The variance that averaging the members removes from the likelihood's first parameter.
    between_member_variance: np.ndarray
    qualifiers: Qualifiers = UNQUALIFIED

    def mean(self, by_row: np.ndarray) -> Any:
        return np.average(by_row, axis=0, weights=self.weights)


class Calibration(ABC):
    """It turns a network's parameters into a distribution, which a `Target` then reads."""

    @abstractmethod
    def distribution(self, parameters: Parameters, novelty: Any = 0.0) -> Any:
        """Return each row's distribution, over all the members and draws.

        `novelty` is a further variance of the first parameter, of shape (rows, targets).
        """

    @abstractmethod
    def by_draw(self, draws: Parameters, usual: Parameters) -> Any:
        """Return each draw's own distribution, with the members and the draws before the rows.

        `usual` holds the parameters behind predictions, whose adjustment the draws must share.
        """


class FittedCalibration(Calibration):
    """A calibration that out-of-fold rows have set. `target` is always the model's `Target`."""

    @staticmethod
    @abstractmethod
    def summarise(parameters: Parameters, novelty: Any = 0.0) -> Summary: ...

    @classmethod
    @abstractmethod
    def fit(cls, rows: OutOfFold, target: Any) -> Self:
        """Maximise the weighted density that single members give the rows."""

    @abstractmethod
    def around(self, summary: Summary) -> Any:
        """Return each row's distribution."""

    @abstractmethod
    def cost(self, rows: OutOfFold, target: Any) -> float:
        """Estimate how badly the whole ensemble would predict such rows, in nats a row.

        Scored alone, varied members would lose even where their mean is the best.
        """

    def for_ensemble(self, rows: OutOfFold, target: Any) -> Self:
        """Adjust a calibration of single members to suit their mean."""
        return self

    def distribution(self, parameters: Parameters, novelty: Any = 0.0) -> Any:
        return self.around(self.summarise(parameters, novelty))


def share_kept_by_averaging(rows: OutOfFold, variance: np.ndarray) -> np.ndarray:
    """Return the factor from a single member's `variance` to that around the members' mean.

    The share that lies between the members is taken out twice: averaging removes it, and their
    disagreement puts it back row by row. A row's share is capped lower than in the cost, since one
    that every member would miss has a large one, and would narrow all the others.
    """
    share = rows.mean((rows.between_member_variance / variance).clip(max=1))
    return np.maximum(1 - 2 * share, _LEAST_SHARE_KEPT)


def cost_for_numbers(single: Any, rows: OutOfFold, averaged_away: np.ndarray) -> float:
    """Return the log RMSE less the log-likelihood, both corrected for what averaging removes.

    `single` is the distribution of single members, and `averaged_away` a variance of its mean.
    """
    qualifiers = rows.qualifiers
    single, averaged_away = qualifiers.exposed(single), qualifiers.mean_factor**2 * averaged_away
    variance = single.aleatoric_variance + single.epistemic_variance
    # Censoring hides the errors, so the variance that was fitted to the rows stands for them.
    squares = (rows.y - single.mean) ** 2 if qualifiers.is_censored is None else variance
    squared_error, shares = rows.mean(squares) + 1e-30, averaged_away / (variance + 1e-30)
    removed = [
        rows.mean(averaged_away) / squared_error,
        rows.mean(shares.clip(max=_MOST_AVERAGED_AWAY_IN_A_ROW)),
    ]
    averaging = np.log1p(-np.minimum(removed, _MOST_AVERAGED_AWAY)).sum()
    log_likelihood = rows.mean(qualifiers.log_density(single, rows.y))
    return 0.5 * (np.log(squared_error).sum() + averaging) - log_likelihood
