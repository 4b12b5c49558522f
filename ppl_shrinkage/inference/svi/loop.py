"""The training loop: compiled chunks of steps, with the host looking in between them."""

import time
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.svi.batches import Planner, batch_weights
from ppl_shrinkage.inference.svi.divergence import check_finite, check_no_blow_up
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.inference.svi.padding import for_minibatches
from ppl_shrinkage.inference.svi.steps import TeamSteps, TrainingState
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.devices import spread_over_devices, team_count
from ppl_shrinkage.runtime.parallel import Report, side_by_side
from ppl_shrinkage.runtime.progress import next_chunk, progress_bar

# Each call pays to wake XLA's threads, so chunks are long; their row indices stay a few MB.
_LONGEST_PLAN = 4096
_MOST_PLANNED_ROWS = 2**19


class Trained(NamedTuple):
    #: The parameters, with the members on the first axis.
    params: dict[str, np.ndarray]
    #: The members' mean `fit` and `kl`, and the `kl_weight`, each of shape (steps,).
    history: dict[str, np.ndarray]


class TrainingLoop:
    """Fits one member, or several at once under `vmap`, shared among devices or cores.

    Args:
        weights: One for each row, of shape (rows,) or (members, rows). None, on the full batch,
            also suits models whose likelihood does not split into rows.
        batch_size: None for the full batch, which the model sees unpadded and in order.
        identity: A description of the guide, the objective and the optimiser, as for `Compiled`.
        members: Their number, unless `weights` has a row for each.
        longest_plan: The most steps that one compiled call takes.
    """

    def __init__(
        self,
        guide: EMGuide,
        objective: Objective,
        optimizer: optax.GradientTransformation,
        inputs: Inputs,
        weights: np.ndarray | None = None,
        batch_size: int | None = None,
        identity: str | None = None,
        members: int = 1,
        longest_plan: int | None = None,
    ) -> None:
        self._guide, self._objective, self._inputs = guide, objective, inputs
        self._batch_size = batch_size = batch_size and int(batch_size)
        if weights is not None and weights.ndim == 1:
            weights = np.tile(weights, (members, 1))
        self._weights = np.ones((members, inputs.row_count)) if weights is None else weights
        self._members = len(self._weights)
        self._team_count = team_count(self._members)
        self._team = self._members // self._team_count
        rows_a_step = self._team * (batch_size or 1)
        self._plan_steps = max(
            1, min(longest_plan or _LONGEST_PLAN, _MOST_PLANNED_ROWS // rows_a_step)
        )
        if batch_size is not None:
            inputs, weights = for_minibatches(inputs, batch_weights(self._weights, batch_size))
        self._table = spread_over_devices(inputs, self._team, whole=True)
        self._table_weights = self._by_team(weights)
        identity = identity and f"{identity} {batch_size} {self._team} {self._plan_steps}"
        optimizer = optax.with_extra_args_support(optimizer)
        steps = TeamSteps(guide, objective, optimizer, batch_size, self._team, self._plan_steps)
        self._start = Compiled(steps.start, identity)
        self._start_optimizer = Compiled(steps.start_optimizers, identity)
        self._advance = Compiled(steps.advance, identity)

    def run(
        self,
        key_data: np.ndarray,
        steps: int,
        progress: bool | None = None,
        start: Arrays | None = None,
        learning_rate: float = 1.0,
    ) -> Trained:
        """Train from scratch, or from the parameters in `start`, as far as they reach.

        With `key_data` for each member, a member's random numbers do not depend on the others.
        `learning_rate` multiplies every update, so it is 1 for an optimiser that has its own.
        """
        key_data, steps = np.asarray(key_data), int(steps)
        if key_data.ndim == 1:
            shape = (self._members, 2)
            key_data = np.random.default_rng(key_data).integers(2**32, size=shape, dtype=np.uint32)
        teams = (np.split(array, self._team_count) for array in (key_data, self._weights))
        planners = [
            Planner(
                self._objective, keys, weights, self._batch_size, self._plan_steps, learning_rate
            )
            for keys, weights in zip(*teams, strict=True)
        ]
        if self._objective.has_own_guide:
            firsts = self._by_team(start)
        else:
            firsts = [self._start(planner.starting_keys, self._table) for planner in planners]
            if start is not None:
                firsts = self._by_team(_overlaid(_joined(firsts), start))
        states = [(params, self._start_optimizer(params)) for params in firsts]
        # No step is taken, but the model is traced, which threads must not do.
        weights = self._table_weights
        self._advance(states[0], self._table, weights[0], planners[0].covering(0), 0, 0, steps)
        jobs = [
            partial(self._run_team, *team, steps)
            for team in zip(states, weights, planners, strict=True)
        ]
        with progress_bar(steps * self._members, "Fitting", "step", progress) as bar:
            by_team, histories = zip(*side_by_side(jobs, bar), strict=True)

        params, history = _joined(by_team), np.concatenate(histories, axis=-1)
        finite = all(np.isfinite(value).all() for value in params.values())
        check_finite(np.array([finite]), steps - 1, self._inputs, self._guide)
        fit, kl = history[:, 0], history[:, 1]
        check_no_blow_up(fit + self._objective.kl_weight * kl, self._inputs.row_count)
        kl_weight = self._objective.kl_weight_at(np.arange(steps))
        return Trained(params, {"fit": fit.mean(1), "kl": kl.mean(1), "kl_weight": kl_weight})

    def _run_team(
        self,
        state: TrainingState,
        weights: jax.Array | None,
        planner: Planner,
        steps: int,
        report: Report,
    ) -> tuple[Arrays, np.ndarray]:
        history, done, chunk = np.empty((steps, 2, self._team)), 0, 4
        while done < steps:
            plan, offset = planner.covering(done), done % self._plan_steps
            count = min(chunk, steps - done, self._plan_steps - offset)
            began, stop = time.perf_counter(), done + count
            state, terms = self._advance(state, self._table, weights, plan, done, stop, steps)
            history[done:stop] = np.moveaxis(np.asarray(terms), 0, -1)[offset : offset + count]
            check_finite(np.isfinite(history[done:stop]), done, self._inputs, self._guide)
            report(count * self._team)
            done, chunk = stop, next_chunk(count, time.perf_counter() - began)
        return jax.device_get(state[0]), history

    def _by_team(self, tree: Any) -> list[Any]:
        """Cut each array along its first axis, the members', and put the parts on the devices."""

        def part(team: int) -> Any:
            share = jax.tree.map(lambda array: np.split(array, self._team_count)[team], tree)
            return spread_over_devices(share, self._team)

        return [part(team) for team in range(self._team_count)]


def _overlaid(params: Arrays, start: Arrays) -> Arrays:
    """Copy `start` over the parameters. Entries beyond its shape keep their initial values."""
    for name in params.keys() & start.keys():
        shared = tuple(map(slice, map(min, params[name].shape, start[name].shape)))
        params[name][shared] = start[name][shared]
    return params


def _joined(by_team: Any) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *jax.device_get(by_team))
