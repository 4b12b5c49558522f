"""The protocol of Nalisnick, Hernández-Lobato and Smyth (2019), and its six methods."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import Messenger

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.harness.methods import TEST_DRAWS, Budget, Method
from ppl_shrinkage.benchmark.harness.splits import Scores, Split
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.inference.svi.optimizer import Adam
from ppl_shrinkage.inference.svi.training import train
from ppl_shrinkage.model.likelihoods.base import TARGET
from ppl_shrinkage.model.likelihoods.location_scale import (
    MEAN,
    NOISE_SCALE,
)
from ppl_shrinkage.storage.codec import encode

WIDTH, BATCH_SIZE, EPOCHS, DRAWS, LEARNING_RATE = 50, 32, 4500, 10, 1e-3
#: The dropout rate, and the likelihood's precision in the target's units.
_DROPOUT = {
    "boston": (0.05, 0.2),
    "concrete": (0.005, 0.075),
    "energy": (0.005, 0.75),
    "kin8nm": (0.01, 250.0),
    "power": (0.005, 0.1),
    "wine": (0.05, 3.5),
    "yacht": (0.005, 0.75),
}
_COMMONEST_RATE = 0.005
_HYPERPRIORS = {
    "inverse-gamma": ps.InverseGamma,
    "half-cauchy": ps.HalfCauchy,
    "log-uniform": ps.LogUniform,
}


def parse_hyperprior(text: str) -> ps.Hyperprior:
    name, _, numbers = text.partition(":")
    try:
        return _HYPERPRIORS[name](*map(float, filter(None, numbers.split(","))))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot read the hyperprior {text!r}. Write inverse-gamma:3,3, half-cauchy:0.5 or "
            "log-uniform, with positive numbers."
        ) from error


def protocol_steps(split: Split, budget: Budget) -> int:
    full = EPOCHS * -(-len(split.x) // BATCH_SIZE)
    return budget.steps or min(full, budget.step_cap or full)


class PaperMethod(Method):
    batches_splits: ClassVar[bool] = True
    obeys: ClassVar[tuple[str, ...]] = ("steps", "step_cap")
    objective: Objective

    @abstractmethod
    def network(self, split: Split, budget: Budget) -> ps.Network: ...

    def noise(self, split: Split) -> float | None:
        """The likelihood's scale in standardised units, unless it is learned."""
        return None

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {
            "network": encode(self.network(split, budget)),
            "noise": self.noise(split),
            "objective": encode(self.objective),
            "steps": protocol_steps(split, budget),
            "batch_size": BATCH_SIZE,
            "learning_rate": LEARNING_RATE,
        }

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        network = self.network(splits[0], budget)
        x, y, tests = zip(*(split.standardised() for split in splits), strict=True)
        # Each split is a member, which gives weight to its own part of one long table.
        noises = [self.noise(split) for split in splits]
        columns = [np.concatenate(x), np.concatenate(y)]
        inputs = Inputs.of(
            columns + ([np.repeat(np.array(noises), len(x[0]))] if noises[0] else [])
        )
        model = _WithNoiseByRow(network) if noises[0] else network
        weights = np.repeat(np.eye(len(splits)), len(x[0]), axis=1)
        key_data = np.array([[split.seed, 0] for split in splits], np.uint32)
        fits = train(
            model,
            inputs,
            key_data=key_data,
            steps=protocol_steps(splits[0], budget),
            objective=self.objective,
            optimizer=Adam(plain=True),
            learning_rate=LEARNING_RATE,
            batch_size=BATCH_SIZE,
            weights=weights,
            progress=False,
        )
        scores = []
        for index, (split, test) in enumerate(zip(splits, tests, strict=True)):
            draws = fits.member(index).predict(test, key=split.seed, draws=TEST_DRAWS)
            scores.append(split.score(draws[MEAN], (noises[index] or 1.0) * draws[NOISE_SCALE]))
        return scores


@dataclass(frozen=True)
class VariationalEM(PaperMethod):
    """Two hidden layers joined by a skip connection, with `structure` on the middle matrix."""

    obeys = (*PaperMethod.obeys, "hyperprior")
    structure: Any
    objective: Objective = ps.ShrinkageELBO(DRAWS, estimator=ps.Flipout())  # noqa: RUF009

    def network(self, split: Split, budget: Budget) -> ps.Network:
        prior = self.structure(parse_hyperprior(budget.hyperprior))
        return ps.Network(hidden=(WIDTH,), blocks=1, prior=prior)


@dataclass(frozen=True)
class UnderDropout(PaperMethod):
    """One hidden layer. The paper has no settings for Naval or Protein, whose noise is learned."""

    objective: Objective

    def network(self, split: Split, budget: Budget) -> ps.Network:
        rate, precision = _DROPOUT.get(split.dataset, (_COMMONEST_RATE, None))
        likelihood = (
            ps.GaussianLikelihood(ps.FixedNoise(1.0)) if precision else ps.GaussianLikelihood()
        )
        return ps.Network(
            hidden=(WIDTH,), prior=ps.Dropout(ps.BernoulliNoise(rate)), likelihood=likelihood
        )

    def noise(self, split: Split) -> float | None:
        _, precision = _DROPOUT.get(split.dataset, (None, None))
        return precision and precision**-0.5 / split.scale.scaling.unit.item()


class _WithNoiseByRow(Messenger):
    """A fixed precision is another standardised noise in each split, so it comes as data."""

    def __call__(self, x: Array, y: Array | None = None, noise: Array | None = None) -> None:
        self._noise = noise
        super().__call__(x, y)

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"] == TARGET and self._noise is not None:
            msg["fn"] = dist.Normal(msg["fn"].mean, self._noise)
