"""What the training loop compiles. It holds no data, so a table goes as soon as its loop does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.svi.batches import Plan
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.objectives import Objective, Step, Terms
from ppl_shrinkage.inference.svi.optimizer import check_state
from ppl_shrinkage.model.factors import Params
from ppl_shrinkage.runtime.randomness import RandomStream

TrainingState = tuple[Params, optax.OptState]


@dataclass(frozen=True)
class TeamSteps:
    guide: EMGuide
    objective: Objective
    optimizer: optax.GradientTransformationExtraArgs
    batch_size: int | None
    #: The number of members that train as one batch.
    team: int
    plan_steps: int

    def start(self, key_data: Array, table: Inputs) -> Params:
        if self.batch_size is not None:
            first_rows = np.arange(self.batch_size) % table.row_count
            table = table.map_rows(lambda array: array[first_rows])

        def start(key_data: Array) -> Params:
            run = self.guide.run(table.bind(self.guide.model), None, RandomStream(key_data))
            # Weak types would change after one step, and compile the loop a second time.
            return jax.tree.map(lambda value: jnp.asarray(value, float), run.params)

        return self._over_members(start)(key_data)

    def start_optimizers(self, params: Params) -> optax.OptState:
        check_state(state := self._over_members(self.optimizer.init)(params))
        return state

    def advance(
        self,
        state: TrainingState,
        table: Inputs,
        weights: Array | None,
        plan: Plan,
        first: Array,
        stop: Array,
        steps: Array,
    ) -> tuple[TrainingState, Array]:
        """Take steps `first` to `stop`. They are run-time values, so one program serves all."""

        # The loop is inside: a lone member's axis in its state would have XLA copy that each step.
        def advance(
            state: TrainingState, weights: Array | None, plan: Plan
        ) -> tuple[TrainingState, Array]:
            def step(
                number: Array, carry: tuple[TrainingState, Array]
            ) -> tuple[TrainingState, Array]:
                slot = number % self.plan_steps
                planned = jax.tree.map(lambda array: array[slot], plan)
                state, terms = self._update(table, number, steps, carry[0], weights, planned)
                return state, carry[1].at[slot].set(jnp.stack(terms))

            carry = state, jnp.zeros((self.plan_steps, 2))
            return (
                step(first, carry)
                if self.plan_steps == 1
                else lax.fori_loop(first, stop, step, carry)
            )

        return self._over_members(advance)(state, weights, plan)

    def _update(
        self,
        table: Inputs,
        number: Array,
        steps: Array,
        state: TrainingState,
        weights: Array | None,
        plan: Plan,
    ) -> tuple[TrainingState, Terms]:
        params, optimizer_state = state
        batch = table
        if plan.rows is not None and weights is not None:
            batch = table.map_rows(lambda array: array.at[plan.rows].get(mode="promise_in_bounds"))
            weights = weights.at[plan.rows].get(mode="promise_in_bounds")

        def loss(params: Params) -> tuple[Array, Terms]:
            call_model = batch.bind(self.guide.model)
            step = Step(self.guide, call_model, params, plan.key_data, plan.kl_weight, weights)
            terms = self.objective.terms(step)
            return terms.fit + plan.kl_weight * terms.kl, terms

        (value, terms), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        # Line searches and schedules read these; other optimisers ignore them.
        extras = {"value": value, "grad": gradient, "value_fn": lambda p, done=0: loss(p)[0]}
        updates, optimizer_state = self.optimizer.update(
            gradient, optimizer_state, params, done=number / steps, **extras
        )
        params = optax.apply_updates(params, optax.tree.scale(plan.learning_rate, updates))
        return (params, optimizer_state), terms

    def _over_members(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.team > 1:
            return jax.vmap(function, axis_size=self.team)  # A linear model may have no parameters.

        # XLA's products are much slower with a batch axis of 1 than with none.
        def only_member(*arguments: Any) -> Any:
            results = function(*jax.tree.map(lambda array: array[0], arguments))
            return jax.tree.map(lambda array: array[None], results)

        return only_member
