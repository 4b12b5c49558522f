"""The interface of a benchmark method, and our own regressor and samplers as methods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.arviz_versions import r_hat_and_effective_draws
from ppl_shrinkage.analysis.checks import Mixing
from ppl_shrinkage.analysis.forecasts import forecast
from ppl_shrinkage.analysis.view import view_of
from ppl_shrinkage.benchmark.harness.splits import Scores, Split
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.sampler import chain_lengths
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.model.likelihoods.numbers import MEAN
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.storage.codec import encode

TEST_DRAWS = 500
_SAMPLED_NETWORK = ps.Network(hidden=(50,))
_SAMPLED_TEST_DRAWS = 2000


@dataclass(frozen=True)
class Budget:
    """Holds the settings of the methods that the user can change on the command line."""

    #: Replaces each method's own number of steps.
    steps: int | None = None
    #: The most steps of the paper's protocol; None for all its epochs.
    step_cap: int | None = 40_000
    hyperprior: str = "inverse-gamma:3,3"


class Method(ABC):
    """Fits a model to a split's training rows, and scores it on the test rows."""

    #: Whether several splits train at once, under `vmap`.
    batches_splits: ClassVar[bool] = False
    #: The fields of `Budget` that it reads.
    obeys: ClassVar[tuple[str, ...]] = ("steps",)

    @abstractmethod
    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        """Return, as JSON values, everything but the data and seed that decides the result."""

    @abstractmethod
    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        """Fit and score each split. There is only one unless `batches_splits` is set."""

    def refusal(self, split: Split) -> str | None:
        """Return the reason why the method cannot run on this split, or None if it can."""
        return None

    def prepare(self) -> None:
        """Do the work that should not be timed, such as importing a library."""
        return


@dataclass(frozen=True)
class Regressor(Method):
    """Fits `ShrinkageRegressor` with the given arguments."""

    arguments: Mapping[str, Any] = field(default_factory=dict)

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {name: encode(v) for name, v in self._regressor(0, budget).get_params(False).items()}

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        (split,) = splits
        model = self._regressor(split.seed, budget).fit(split.x, split.y)
        predictive = forecast(model, split.x_test, split.y_test)
        # If many targets share a value, a very narrow density there would inflate the
        # log-likelihood. The smallest standard deviation is recorded to expose that.
        scores: Scores = {**predictive.scores(), "least_std": _narrowest_component(model, split)}
        view, network = view_of(model), model.table_fit_.model.network
        posterior, draws = view.posterior, network.members * network.draws_per_member
        scores["draw_mae"] = split.draw_mae(model.sample_functions(split.x_test, draws))
        if posterior.log.chain_length:
            scores |= mixing_scores(posterior, Inputs.of(view.arguments(split.x_test)))
        return [scores]

    def _regressor(self, seed: int, budget: Budget) -> ps.ShrinkageRegressor:
        return ps.ShrinkageRegressor(
            steps=budget.steps, random_state=seed, verbose=False, **self.arguments
        )


def _narrowest_component(model: ps.ShrinkageRegressor, split: Split) -> float:
    """Return the smallest predictive standard deviation, or mixture scale, of any test row."""
    if not isinstance(model.likelihood_, ps.MixtureLikelihood):
        return float(model.predict(split.x_test, return_std=True)[1].min())
    fitted = model.table_fit_.model
    scales = fitted.over_rows(pd.DataFrame(split.x_test), lambda block: block.encoded.scale.min(0))
    return float(scales.min() * cast(NumberTarget, fitted.target).scaling.unit.item())


@dataclass(frozen=True)
class SampledNetwork(Method):
    """Samples the network of the published Hamiltonian Monte Carlo results."""

    sampler: ps.Sampler

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        lengths = chain_lengths(self.sampler, budget.steps)
        return {"network": encode(_SAMPLED_NETWORK), "sampler": encode(self.sampler), **lengths}

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        (split,) = splits
        x, y, test = split.standardised()
        lengths: Any = chain_lengths(self.sampler, budget.steps)
        fit = ps.fit_mcmc(
            _SAMPLED_NETWORK, x, y, key=split.seed, sampler=self.sampler, progress=False, **lengths
        )
        draws = fit.predict(test, key=0, draws=_SAMPLED_TEST_DRAWS)
        scores = split.score(draws["mean"], draws["noise_scale"])
        return [scores | mixing_scores(fit, Inputs.of((test,)))]


def mixing_scores(fit: Posterior, test: Inputs, site: str = MEAN) -> Scores:
    """Measure how well a sampler's chains agree on the test rows.

    `r_hat` and `effective_draws_per_second` are the worst over everything that the fit predicts.
    The medians and the 95th percentile are over the test rows' values of `site`.
    """
    worst, positions = Mixing.of(fit, test), fit.source.by_chain(fit.stacked_params)
    means = fit.map_draws(lambda draw: draw.run().sites[site]["value"], positions)(test)
    r_hat, effective = r_hat_and_effective_draws(means.astype(float))
    return {
        "divergences": float(fit.history["diverging"].sum()),
        "r_hat": worst.r_hat,
        "effective_draws_per_second": worst.effective_draws / fit.record.seconds,
        "median_r_hat": float(np.median(r_hat)),
        "r_hat_95": float(np.quantile(r_hat, 0.95)),
        "median_effective_draws_per_second": float(np.median(effective)) / fit.record.seconds,
    }
