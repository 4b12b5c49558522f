"""What qualifies a row's target: the exposure that it accrued over, or that it is censored."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ppl_shrinkage.predict.distributions import StudentTMixture


@dataclass(frozen=True, eq=False)
class Qualifiers:
    """Each array has shape (rows,), or is None. It is false if both are, and indexed as an array.

    The network and its calibration speak of an uncensored target at one unit of exposure. So these
    act only on the distribution that comes of them, and every step of a fit stays as it is.
    """

    #: In the units of the encoder's `Exposure`.
    exposure: np.ndarray | None = None
    #: Whether the true target is known only to lie above the one that is given.
    is_censored: np.ndarray | None = None

    @property
    def arrays(self) -> list[np.ndarray]:
        return [array for array in (self.exposure, self.is_censored) if array is not None]

    @property
    def mean_factor(self) -> Any:
        """What the exposure multiplies a mean by. It broadcasts to (rows, 1)."""
        return 1.0 if self.exposure is None else self.exposure[:, None]

    @property
    def has_density(self) -> Any:
        """Whether a row's target is exact, so that a change of units changes its score."""
        return True if self.is_censored is None else ~self.is_censored

    def __bool__(self) -> bool:
        return bool(self.arrays)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(None if each is None else each[rows] for each in vars(self).values()))

    def exposed(self, distribution: Any) -> Any:
        """Turn a distribution at one unit of exposure into that at each row's own."""
        return distribution if self.exposure is None else distribution.exposed(self.mean_factor)

    def log_density(self, exposed: Any, y: np.ndarray) -> np.ndarray:
        """Score each row under its `exposed` distribution. A censored row gets log P(Y > y)."""
        log_density = exposed.log_density(y)
        if self.is_censored is None:
            return log_density
        if isinstance(exposed, StudentTMixture):
            log_above = exposed.log_above(y)
        else:  # No such fit learns from censored rows, but it may be scored on them.
            log_above = np.log(np.maximum(1 - exposed.at_most(y)[:, 0], np.finfo(float).eps))
        return np.where(self.is_censored, log_above, log_density)


UNQUALIFIED = Qualifiers()
