"""Members that start as straight lines, for tables on which gradient steps do not find one.

With few rows and many correlated columns, as in spectra, the signal lies in directions of little
variance. No single column then passes the screen, and Adam's steps are too coarse.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import RidgeCV

from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.model.factors import mean_name
from ppl_shrinkage.model.likelihoods.location_scale import LocationScale
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.predict.calibration.base import OutOfFold
from ppl_shrinkage.predict.weights import Arrays

_PENALTIES = np.logspace(-3, 5, 25)
_FEWEST_ROWS, _MOST_ROWS = 7, 2048
_LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class Lines:
    """A ridge regression for each member, on the rows that it sees."""

    #: Shape (members, inputs, targets).
    slopes: np.ndarray
    #: Shape (members, targets).
    intercepts: np.ndarray
    #: The mean squared error of each target on the out-of-fold rows.
    squared_error: np.ndarray

    @staticmethod
    def suit(network: Network, rows: Rows, seen: np.ndarray) -> bool:
        has_room = len(network.hidden) == 1 and network.hidden[0] >= 2 * network.targets
        is_small = (
            seen.sum(axis=1).min() >= _FEWEST_ROWS and len(rows.x) < _MOST_ROWS and rows.x.size > 0
        )
        return has_room and is_small and isinstance(network.likelihood, LocationScale)

    @classmethod
    def of(cls, rows: Rows, seen: np.ndarray) -> Self:
        x, y = rows.x.astype(float), rows.y.astype(float)
        fits = [RidgeCV(_PENALTIES).fit(x[mask], y[mask], rows.weights[mask]) for mask in seen]
        slopes = np.stack([np.atleast_2d(fit.coef_).T for fit in fits])
        intercepts = np.stack([np.atleast_1d(fit.intercept_) for fit in fits])
        unseen = np.flatnonzero(rows.folds < len(seen))
        members = rows.folds[unseen]
        errors = (x @ slopes + intercepts[:, None] - y)[members, unseen]
        return cls(slopes, intercepts, np.average(errors**2, axis=0, weights=rows.weights[unseen]))

    def beat(self, rows: OutOfFold) -> bool:
        squared_error = rows.mean((rows.y - rows.summary[0]) ** 2 - rows.between_member_variance)
        return bool(self.squared_error.sum() < squared_error.sum())

    def as_start(self, network: Network) -> Arrays:
        """f(z) - f(-z) = z for GELU, ReLU and SiLU, so two units carry each target's line."""
        (members, _, targets), (width,) = self.slopes.shape, network.hidden
        outputs = network.likelihood.outputs(targets)
        weight, bias = np.zeros((members, width, outputs)), np.zeros((members, outputs))
        weight[:, : 2 * targets, :targets] = np.vstack([np.eye(targets), -np.eye(targets)])
        bias[:, :targets] = self.intercepts
        if outputs > targets:
            noise = np.maximum(np.sqrt(self.squared_error), _LEAST_NOISE)
            bias[:, targets:] = noise + np.log(-np.expm1(-noise))  # The inverse of softplus.
        start = {
            "hidden0_weight": np.concatenate([self.slopes, -self.slopes], axis=-1),
            "hidden0_bias": np.zeros((members, 2 * targets)),
            "output_weight": weight,
            "output_bias": bias,
        }
        for block in network.block_names:
            start[f"{block}_weight"] = np.zeros((members, width, width))
            start[f"{block}_bias"] = np.zeros((members, width))
        return {mean_name(site): values for site, values in start.items()}
