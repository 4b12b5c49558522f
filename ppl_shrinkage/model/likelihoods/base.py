"""What every likelihood provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from ppl_shrinkage.support.lazy import Array, dist

#: The name of a network's observed site.
TARGET = "y"
Latent = Mapping[str, Array]


class Likelihood(ABC):
    """Base class of the likelihoods that a `Network` ends in.

    A subclass is a frozen dataclass that gives `outputs` and `predictive`, and `divergence` if its
    networks are to be pruned. `predictive` may declare NumPyro sites of its own.
    """

    #: The deterministic sites that `divergence` needs beyond a location and a scale.
    shape_sites: ClassVar[tuple[str, ...]] = ()
    #: What the axis after the rows is called in an export.
    output_axis: ClassVar[str] = "target"

    @abstractmethod
    def outputs(self, targets: int) -> int:
        """The width of the network's last layer."""

    @abstractmethod
    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        """The distribution of the targets: batch shape (rows,), with an event axis if several."""

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        """For the estimators: what fixes each row's distribution, by name, on NumPy or JAX arrays.

        `outputs` may have leading axes, and every result has the targets or the classes on its last
        axis. The location comes first. `latent` holds the value of each site in `latent_shapes`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not name its parameters.")

    def latent_shapes(self, targets: int) -> dict[str, tuple[int, ...]]:
        """For the estimators: the shape of each sample site that the likelihood declares."""
        return {}

    def location_outputs(self, targets: int) -> np.ndarray:
        """For the estimators: the outputs that locate each target, in shape (any, targets)."""
        return np.arange(targets)[None]

    def response(self, parameters: Mapping[str, Array]) -> list[Array]:
        """For the estimators: the class probabilities, or the mean and then the scale."""
        raise NotImplementedError(f"{type(self).__name__} does not name its parameters.")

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
