"""What a fit by `fit_laplace` says of itself, with no held-out rows."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Evidence:
    """The log evidence at the fitted scales and noise, in nats for all the rows.

    It is exact for a linear Gaussian model, and otherwise an estimate, not a bound. It charges for
    the weights but not for the scales, so it favours a prior that has more of those.

    Attributes:
        value: The log evidence, without `log_hyperprior`.
        log_hyperprior: The log density of the scales and the noise. The fit maximises the sum.
    """

    value: float
    log_hyperprior: float


@dataclass(frozen=True)
class LeaveOneOut:
    """Each training row's log density under the fit to the other rows, in closed form.

    The scales and the noise have seen every row, which flatters the more, the more they are.

    Attributes:
        log_likelihood: The mean, in nats a row, like a held-out score.
        standard_error: That of the mean.
        by_row: Each row's, and 0 for one that is masked. A file without the rows leaves it out.
    """

    log_likelihood: float
    standard_error: float
    by_row: np.ndarray | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, by_row: np.ndarray, has_targets: np.ndarray) -> Self:
        counted = by_row[has_targets]
        error = counted.std(ddof=1) / math.sqrt(len(counted)) if len(counted) > 1 else math.inf
        return cls(float(counted.mean()), float(error), np.where(has_targets, by_row, 0.0))
