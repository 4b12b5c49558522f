"""Training several networks at once, each with its own weights on the rows."""

from dataclasses import dataclass, field, replace

import numpy as np
import optax

from ppl_shrinkage.estimators.padding import padded_features, padded_width, with_inputs
from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.base import MOST_ROWS_KEPT, Recipe, two_keys
from ppl_shrinkage.estimators.recipe.reweighting import WeightRowsByNoise
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Departure, Record
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.svi.importance import importance_resampled
from ppl_shrinkage.inference.svi.members import VariationalMembers
from ppl_shrinkage.inference.svi.noise_objectives import MonteCarloBound
from ppl_shrinkage.inference.svi.objectives import Objective, ShrinkageELBO
from ppl_shrinkage.inference.svi.optimizer import cosine_adam
from ppl_shrinkage.inference.svi.output_estimators import LocalReparametrization
from ppl_shrinkage.inference.svi.training import TrainingLoop
from ppl_shrinkage.storage.codec import description

_DRAWS = 128


@dataclass(frozen=True)
class MemberRecipe(Recipe):
    """On its own: one network on all the rows. With no `objective`, the recipe chooses one."""

    objective: Objective | None
    steps: int
    batch_size: int | None
    learning_rate: float
    #: It is padded as if it had at least this many inputs.
    reserved_inputs: int = field(default=0, kw_only=True)
    #: Parameters to start from, as far as they reach.
    start: Arrays | None = field(default=None, kw_only=True)
    #: A factor on the learning rate.
    pace: float = field(default=1.0, kw_only=True)

    def _fit(self, rows: Rows, rng: np.random.Generator) -> Predictor:
        # Warming up ends on the true bound, but saves units from being shrunk away unused.
        recipe = replace(self, objective=self.chosen_objective(warmup_steps=self.steps // 4))
        return recipe.train(rows, rows.weights[None], rng).with_rows(
            rows.at_most(MOST_ROWS_KEPT, rng)
        )

    def chosen_objective(self, warmup_steps: int = 0) -> Objective:
        if self.objective is not None:
            return self.objective
        if self.network.prior.drawn_noise():
            return MonteCarloBound()
        return ShrinkageELBO(estimator=LocalReparametrization(), warmup_steps=warmup_steps)

    def train(self, rows: Rows, weights: np.ndarray, rng: np.random.Generator) -> Predictor:
        """One member for each row of `weights`. It reads the encoder's features of `rows`."""
        network, objective, members = self.network, self.chosen_objective(), len(weights)
        is_ensemble = members > 1
        reweight = network.likelihood.predicts_noise and isinstance(objective, ShrinkageELBO)
        model = WeightRowsByNoise(network) if is_ensemble and reweight else network
        # One vector of all the parameters compiles to far fewer kernels.
        optimizer = optax.flatten(cosine_adam(self.learning_rate))
        guide = objective.default_guide(model)
        count = len((features := self.encoder.features).sources)
        width = padded_width(network, members, count, self.reserved_inputs)
        inputs = Inputs((padded_features(rows.x, features, width), rows.y))
        identity = description((network, objective, self.learning_rate, is_ensemble))
        loop = TrainingLoop(guide, objective, optimizer, inputs, weights, self.batch_size, identity)
        training_key, key_data = two_keys(rng)
        params, history = loop.run(training_key, self.steps, self.progress, self.start, self.pace)

        departure = Departure.WEIGHTED_ROWS if np.ptp(weights) > 0 else objective.departure(guide)
        departure = Departure.ENSEMBLE if is_ensemble else departure
        record = Record(history, 0.0, len(rows.x), None, departure, objective.kl_weight)
        params = with_inputs(params, count)
        fit = Posterior(network, VariationalMembers(guide.family), params, inputs, record)
        rows = rows._replace(x=inputs.rows[0][:, :count])
        table = Inputs((rows.x, rows.y))
        fit = importance_resampled(fit, objective, table, weights, training_key)
        draws_per_member = max(2, -(-(self.draws or _DRAWS) // members))
        predictor = self.predictor(fit, rows, key_data, draws_per_member)
        propagates = is_ensemble and self._can_propagate()
        return replace(predictor, propagates=propagates, reserved_inputs=self.reserved_inputs)

    def _can_propagate(self) -> bool:
        """Only a calibrated predictive reads no more than two moments of each member."""
        is_gaussian = isinstance(self.chosen_objective(), ShrinkageELBO)
        is_gaussian = is_gaussian and not self.network.prior.drawn_noise()
        is_calibrated = self.target.can_be_calibrated
        return self.draws is None and is_gaussian and is_calibrated and bool(self.network.hidden)
