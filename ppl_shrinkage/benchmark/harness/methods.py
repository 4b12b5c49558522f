"""What the benchmark can fit to a split."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import pandas as pd

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.forecasts import forecast
from ppl_shrinkage.analysis.view import view_of
from ppl_shrinkage.benchmark.harness.mixing import mixing_scores
from ppl_shrinkage.benchmark.harness.splits import Scores, Split
from ppl_shrinkage.estimators.targets.numbers import NumberTarget
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.storage.codec import encode

TEST_DRAWS = 500


@dataclass(frozen=True)
class Budget:
    """What the user may change of the methods."""

    #: Replaces each method's own number of steps.
    steps: int | None = None
    #: The most steps of the paper's protocol; None for all its epochs.
    step_cap: int | None = 40_000
    hyperprior: str = "inverse-gamma:3,3"


class Method(ABC):
    #: Whether several splits train at once, under `vmap`.
    batches_splits: ClassVar[bool] = False
    #: The fields of `Budget` that it reads.
    obeys: ClassVar[tuple[str, ...]] = ("steps",)

    @abstractmethod
    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        """As JSON, all that decides the result besides the data and the seed."""

    @abstractmethod
    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]: ...

    def refusal(self, split: Split) -> str | None:
        """Why it cannot run on such a split, if it cannot."""
        return None

    def prepare(self) -> None:
        """Do what should not be timed."""
        return


@dataclass(frozen=True)
class Regressor(Method):
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {name: encode(v) for name, v in self._regressor(0, budget).get_params(False).items()}

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        (split,) = splits
        model = self._regressor(split.seed, budget).fit(split.x, split.y)
        found = forecast(model, split.x_test, split.y_test)
        # On a target of whole numbers, spikes at each could buy any log-likelihood.
        scores: Scores = {**found.scores(), "least_std": _narrowest_component(model, split)}
        posterior, view = model.predictor_.posterior, view_of(model)
        # As many as are behind its predictions, so that nothing more is compiled.
        draws = posterior.members * model.predictor_.draws_per_member
        scores["draw_mae"] = split.draw_mae(model.sample_functions(split.x_test, draws))
        if posterior.log.chain_length:
            scores |= mixing_scores(posterior, Inputs.of(view.arguments(split.x_test)))
        return [scores]

    def _regressor(self, seed: int, budget: Budget) -> ps.ShrinkageRegressor:
        return ps.ShrinkageRegressor(
            steps=budget.steps, random_state=seed, verbose=False, **self.arguments
        )


def _narrowest_component(model: ps.ShrinkageRegressor, split: Split) -> float:
    """Its standard deviation, or a mixture's least scale, over the test rows."""
    if not isinstance(model.likelihood_, ps.MixtureLikelihood):
        return float(model.predict(split.x_test, return_std=True)[1].min())
    scales = model.predictor_.over_rows(pd.DataFrame(split.x_test), lambda own: own.scale.min(0))
    return float(scales.min() * cast(NumberTarget, model.predictor_.target).scaling.unit.item())
