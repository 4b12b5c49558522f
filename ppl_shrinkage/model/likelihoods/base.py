"""What every likelihood provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import numpyro.distributions as dist
from jax import Array

#: The name of a network's observed site.
TARGET = "y"


class Likelihood(ABC):
    """Base class of the likelihoods that a `Network` ends in.

    A subclass is a frozen dataclass that gives `outputs` and `predictive`, and `divergence` if its
    networks are to be pruned. `predictive` may declare NumPyro sites of its own.
    """

    #: The deterministic sites that fix a row's predictive distribution, for the estimators.
    parameter_sites: ClassVar[tuple[str, ...]] = ()
    #: Those that `divergence` needs too, where a location and a scale do not fix the shape.
    shape_sites: ClassVar[tuple[str, ...]] = ()
    #: What the axis after the rows is called in an export.
    output_axis: ClassVar[str] = "target"

    @abstractmethod
    def outputs(self, targets: int) -> int:
        """The width of the network's last layer."""

    @abstractmethod
    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        """The distribution of the targets: batch shape (rows,), with an event axis if several."""

    def axes_of(self, site: str) -> list[str]:
        """The names of a recorded site's axes after the rows."""
        return [self.output_axis]

    @property
    def predicts_noise(self) -> bool:
        """Whether the network sets each row's `noise_scale`."""
        return False

    def divergence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each row's KL between two fits' predictives, from shapes (draws, rows, numbers).

        The numbers are the class probabilities; or the locations, then the scales; or the means.
        The values of `shape_sites` follow.
        """
        raise ValueError(
            f"{type(self).__name__} does not say how far apart two predictions are, so prune "
            "cannot tell what is harmless. Give it a divergence method."
        )


class WithSpread(dist.Distribution):
    """A distribution whose mean and variance stand for it where two predictions are compared."""
