"""Targets that have a probability on a bound: counts, amounts, and censored numbers.

Their calibration speaks of a hidden number: a count's rate, the size that an amount has unless it
is 0, or the value before it is clipped.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ppl_shrinkage.model.likelihoods.clipping import onto_bounds
from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.model.likelihoods.hurdle import PROBABILITY, HurdleLikelihood
from ppl_shrinkage.predict.calibration.base import Calibration, FittedCalibration
from ppl_shrinkage.predict.calibration.hurdle import HurdleCalibration, MixtureOfHurdles
from ppl_shrinkage.predict.distributions import (
    LARGEST_COUNT,
    ClippedMixture,
    NegativeBinomialMixture,
    StudentTMixture,
    ordered_mean,
)
from ppl_shrinkage.predict.hurdle import at_exposure
from ppl_shrinkage.predict.network import Parameters, first_parameter
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.predict.targets.numbers import NumberTarget, scaling_of, with_noise_times
from ppl_shrinkage.tables.novelty import Excess
from ppl_shrinkage.tables.scaling import Standardiser

# A gamma of a larger squared coefficient of variation would have a lower 95% quantile.
_MOST_RELATIVE_NOVELTY = 4.0


@dataclass(frozen=True)
class _LogLinkedTarget(NumberTarget):
    """The network's output is the logarithm of a mean."""

    #: The standard deviation of the encoded training targets.
    std: float
    has_heavy_tails: ClassVar[bool] = False
    is_latent: ClassVar[bool] = True
    has_rounding: ClassVar[bool] = False
    is_multiplicative: ClassVar[bool] = True

    def novelty_of(self, parameters: Parameters, variance: np.ndarray) -> np.ndarray:
        mean = ordered_mean(np.concatenate(first_parameter(parameters)))
        return mean**2 * variance.clip(max=_MOST_RELATIVE_NOVELTY)

    def widened(self, calibration: Calibration, parameters: Parameters, excess: Excess) -> Any:
        """A random effect on the logarithm raises the mean, and the scale with it."""
        factor = np.exp(excess.of_levels.clip(max=_MOST_RELATIVE_NOVELTY) / 2)
        raised = {k: v if k == PROBABILITY else v * factor for k, v in parameters.items()}
        return super().widened(calibration, raised, excess)

    @property
    def encoded_std(self) -> float:
        return self.std or 1.0


@dataclass(frozen=True)
class CountTarget(_LogLinkedTarget):
    """The network sees a count as it is."""

    is_discrete: ClassVar[bool] = True

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        if (exposure := training.qualifiers.exposure) is not None:
            training = Observations(
                training.values / exposure[:, None], training.weights * exposure
            )
        moments = scaling_of(training)
        if likelihood == NegativeBinomialLikelihood(likelihood.noise) and moments.center.item() > 0:
            # They are rounded to powers of two, so that similar tables share compiled code.
            sizes = np.r_[moments.center, moments.center + moments.spread]
            typical, linear_from = (2 ** np.log2(sizes).round()).tolist()
            likelihood = replace(likelihood, typical=typical, linear_from=linear_from)
        unscaled = Standardiser(np.zeros(1), np.ones(1))
        return cls(names, likelihood, unscaled, moments.spread.item(), is_chosen=is_chosen)

    @classmethod
    def impossible(cls, likelihood: Any, values: np.ndarray) -> tuple[np.ndarray, str]:
        return values != _nearest_counts(values), (
            f"A count is a whole number from 0 to {LARGEST_COUNT:,}. Correct it, or use another "
            "likelihood."
        )

    def nearest_possible(self, values: np.ndarray) -> np.ndarray:
        return _nearest_counts(values)

    def outcome(self, latent: StudentTMixture) -> NegativeBinomialMixture:
        return NegativeBinomialMixture(latent)

    @property
    def users_likelihood(self) -> Any:
        return self.likelihood


@dataclass(frozen=True)
class AmountTarget(_LogLinkedTarget):
    """The network sees an amount in units of about the mean of those above 0."""

    #: Where the default chose the hurdle, the largest size that it predicts, encoded.
    highest_size: float | None = None
    calibration: ClassVar[type[FittedCalibration]] = HurdleCalibration

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        if not (is_above := training.values[:, 0] > 0).any():
            raise ValueError("Every target is 0, so a hurdle has no size to learn. Use another.")
        if training.qualifiers:
            _, factors = at_exposure(is_above.mean(), training.qualifiers.mean_factor)
            training = replace(training, values=training.values / factors)
        sizes = scaling_of(training.take(is_above))
        # A power of two gives no row away, and lets similar tables share compiled code.
        unit = (
            2
            ** np.log2(np.average(training.values[is_above], 0, training.weights[is_above])).round()
        )
        if likelihood == HurdleLikelihood(likelihood.noise):
            bend = 2 ** np.log2(1 + sizes.spread / unit).round().item()
            likelihood = replace(likelihood, linear_from=bend)
        else:
            likelihood = _in_units(likelihood, 1 / unit.item())
        std = (scaling_of(training).spread / unit).item()
        # Under an exposure, the sizes are known only roughly until the chances are fitted.
        is_limited = is_chosen and not training.qualifiers
        highest = 2 ** np.ceil(np.log2(training.values.max() / unit.item())) if is_limited else None
        scaling = Standardiser(np.zeros(1), unit)
        return cls(names, likelihood, scaling, std, highest, is_chosen=is_chosen)

    @classmethod
    def impossible(cls, likelihood: Any, values: np.ndarray) -> tuple[np.ndarray, str]:
        return values < 0, "An amount cannot be negative. Correct it, or use another likelihood."

    def nearest_possible(self, values: np.ndarray) -> np.ndarray:
        return values.clip(min=0)

    def log_jacobian(self, y: np.ndarray) -> np.ndarray:
        return super().log_jacobian(y) * (y[:, 0] > 0)

    def uncalibrated(self) -> MixtureOfHurdles:
        return MixtureOfHurdles()

    def outcome(self, hurdle: Any) -> Any:
        """Limit the size, or one extreme input would make a wild prediction."""
        if self.highest_size is None or hurdle.sizes.location.max() <= self.highest_size:
            return hurdle
        sizes = hurdle.sizes
        kept = np.minimum(1, self.highest_size / sizes.location)
        limited = replace(
            sizes,
            location=kept * sizes.location,
            scale=kept * sizes.scale,
            epistemic_variance=ordered_mean(kept) ** 2 * sizes.epistemic_variance,
        )
        return replace(hurdle, sizes=limited)

    @property
    def users_likelihood(self) -> Any:
        return _in_units(self.likelihood, self.scaling.unit.item())


@dataclass(frozen=True)
class CensoredTarget(NumberTarget):
    """The likelihood's bounds are rounded to float32, so that the training rows meet them."""

    #: The bounds in the user's units.
    low: float | None
    high: float | None
    is_latent: ClassVar[bool] = True

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        scaling = scaling_of(training)
        if not scaling.spread.item():
            raise ValueError("The target is constant, so nothing tells its noise from a bound.")
        bounds = likelihood.low, likelihood.high
        low, high = (None if b is None else scaling.apply(np.array([b])).item() for b in bounds)
        encoded = replace(with_noise_times(likelihood, 1 / scaling.unit), low=low, high=high)
        return cls(names, encoded, scaling, *bounds, is_chosen=is_chosen)

    @classmethod
    def impossible(cls, likelihood: Any, values: np.ndarray) -> tuple[np.ndarray, str]:
        low, high = likelihood.bounds
        values = onto_bounds(values, low, high)
        remedy = f"The likelihood allows {low:g} to {high:g}. Correct it, or move the bound."
        return (values < low) | (values > high), remedy

    def nearest_possible(self, values: np.ndarray) -> np.ndarray:
        # One that is a bound but for rounding to float32 is possible as it is.
        is_inside = (settled := onto_bounds(values, *self._users_bounds)) == settled.clip(
            *self._users_bounds
        )
        return np.where(is_inside, values, values.clip(*self._users_bounds))

    def encode(self, observations: Observations) -> np.ndarray:
        (low, high), (first, last) = self.likelihood.bounds, self._users_bounds
        values = onto_bounds(observations.values, first, last)
        inside = super().encode(observations)
        return np.where(values <= first, low, np.where(values >= last, high, inside))

    def decode(self, y: np.ndarray) -> np.ndarray:
        (low, high), (first, last) = self.likelihood.bounds, self._users_bounds
        inside = super().decode(y).clip(first, last)
        return np.where(y <= low, first, np.where(y >= high, last, inside))

    def log_jacobian(self, y: np.ndarray) -> np.ndarray:
        low, high = self.likelihood.bounds
        return super().log_jacobian(y) * ((low < y) & (y < high))[:, 0]

    def outcome(self, latent: StudentTMixture) -> ClippedMixture:
        gaussians = latent.without_tails().with_tails_of(latent.df)
        return ClippedMixture(gaussians, *self.likelihood.bounds)

    @property
    def users_likelihood(self) -> Any:
        return replace(super().users_likelihood, low=self.low, high=self.high)

    @property
    def _users_bounds(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high


def _in_units(likelihood: HurdleLikelihood, factor: float) -> HurdleLikelihood:
    bend = likelihood.linear_from and likelihood.linear_from * factor
    return replace(likelihood, typical=likelihood.typical * factor, linear_from=bend)


def _nearest_counts(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, LARGEST_COUNT)
