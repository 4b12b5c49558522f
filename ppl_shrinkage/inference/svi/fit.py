"""Fit a NumPyro model by variational EM."""

import math
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import optax
from jax.typing import ArrayLike

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.new_data import frame_columns
from ppl_shrinkage.inference.posterior import Posterior, check_init
from ppl_shrinkage.inference.source import Key
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.objectives import Objective, ShrinkageELBO
from ppl_shrinkage.inference.svi.optimizer import checked_optimizer
from ppl_shrinkage.inference.svi.training import train
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import fitted, mean_name
from ppl_shrinkage.model.layers.layer import WEIGHT, Layer
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.support.checks import check_count, check_instance, checked_weights


class _Defaults(NamedTuple):
    steps: int = 4000
    learning_rate: float = 0.01
    init_std: float = 0.01
    share_warming_up: float = 0.0

    @classmethod
    def for_the_true_bound(cls, layers: Collection[Layer]) -> Self:
        """These were chosen on left-out rows. docs/benchmarks.md gives their gain and cost."""
        # Wide layers have small weights, which long steps would scramble.
        fan_in = max([1, *(layer.fan_in for layer in layers)])
        rate = min(max(0.2 / math.sqrt(fan_in), 0.01), 0.04)
        # Without a warm-up, hidden units are switched off before they have learned anything.
        return cls(8000, rate, 1.25 * rate, 0.7) if len(layers) > 1 else cls(learning_rate=rate)


def fit_svi(
    model: Model,
    *data: Any,
    key: Key,
    steps: int | None = None,
    batch_size: int | None = None,
    objective: Objective | None = None,
    optimizer: optax.GradientTransformation | optax.MultiSteps | None = None,
    guide: EMGuide | None = None,
    weights: ArrayLike | None = None,
    members: int | None = None,
    init: Posterior | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Fit `model(*data, **model_kwargs)` by stochastic variational inference.

        fit = fit_svi(Network(hidden=(50,)), x, y, key=0, batch_size=64)

    The defaults suit standardised inputs and targets. A fit that has collapsed gets a warning.

    A second fit of the same computation compiles nothing. On minibatches, tables share code up to
    2,048 rows, and then within each power of two. A full batch has at least 32 spare rows of weight
    0, unless the model pools or counts its rows.

    Args:
        model: A NumPyro model, such as a `Network` or a function that calls `dense`.
        *data: Arrays, or pytrees of arrays, with one entry for each row along the first axis.
        key: A JAX key, or an integer seed.
        steps: The number of gradient steps; by default 4,000.
        batch_size: Rows a step. None, or at least the number of rows, is the full batch.
        objective: The loss; by default `ShrinkageELBO`, the true bound. Leaving it out also
            allows a rate of up to 0.04, and gives a model of several layers 8,000 steps, of which
            a new fit spends 70% on raising the KL's weight to 1.
        optimizer: Any Optax optimiser but `lookahead`; by default Adam at 0.01 with cosine decay,
            with spikes in the gradient clipped.
        guide: By default an `EMGuide` with the options that the objective needs.
        weights: Shape (rows,). A row's log-likelihood counts this many times.
        members: Separate fits to mix evenly, which predicts better; by default 1, or `init`'s.
        init: A variational fit of this model to go on from, on the same rows or on others. It
            lends its `model_kwargs`, but not its objective.
        model_kwargs: Keyword arguments that the model gets whole.
        progress: Whether to show a bar on standard error; by default, only on a terminal.

    Raises:
        DivergenceError: The loss stopped being finite, or blew up.
    """
    began = time.perf_counter()
    members = _checked_members(members, init, model)
    frames = frame_columns(data, model_kwargs)
    if init is None:
        inputs = Inputs.of(data, model_kwargs)
    else:
        inputs, frames = init.new_inputs(data, model_kwargs), frames | init.record.frame_columns
    row_weights = None if weights is None else checked_weights("weights", weights, inputs.row_count)
    if batch_size is not None:
        check_count("batch_size", batch_size)
        batch_size = batch_size if batch_size < inputs.row_count else None
    is_default, objective = objective is None, ShrinkageELBO() if objective is None else objective
    check_instance("objective", objective, Objective, "one of ours, such as ShrinkageELBO()")
    objective.check_batches(batch_size is not None)
    given_guide, guide = guide, objective.default_guide(model) if guide is None else guide
    objective.check_guide(guide)
    if guide.model != model:
        raise ValueError("The guide was built for another model. Pass EMGuide(model).")
    structure = ModelStructure.of(model, inputs)
    if batch_size is not None or weights is not None:
        structure.check_rows_are_separable()
    if init is not None:
        _check_layers_match(init, structure)

    layers = structure.given.layers.values()
    defaults = _Defaults.for_the_true_bound(layers) if is_default else _Defaults()
    check_count("steps", steps := defaults.steps if steps is None else steps)
    if is_default and init is None:
        objective = ShrinkageELBO(warmup_steps=int(defaults.share_warming_up * steps))
    objective.check_steps(steps)
    if is_default and given_guide is None:
        guide = EMGuide(model, init_std=defaults.init_std)

    fit = train(
        model,
        inputs,
        key_data=np.asarray(as_key_data(key)),
        steps=steps,
        objective=objective,
        guide=guide,
        optimizer=None if optimizer is None else checked_optimizer(optimizer),
        learning_rate=defaults.learning_rate,
        batch_size=batch_size,
        weights=row_weights,
        members=members,
        start=init.stacked_params if init else None,
        progress=progress,
        reserved_rows=init.record.row_capacity if init else 0,
        structure=structure,
        warns_of_collapse=True,
    )
    fit.record = fit.record.completed(began, frames)
    return fit


def _checked_members(members: int | None, init: Posterior | None, model: Model) -> int:
    if members is not None:
        check_count("members", members)
    if init is None:
        return int(members or 1)
    check_init(init, model).moments("init")
    if members not in (None, init.members):
        raise ValueError(f"init has {init.members} member(s), not {members}. Leave out members.")
    return init.members


def _check_layers_match(init: Posterior, structure: ModelStructure) -> None:
    means = {mean_name(site): factor.mean for site, factor in init.moments("init").items()}
    for name, layer in structure.given.layers.items():
        fitted(means, mean_name(f"{name}_{WEIGHT}"), layer.weight_shape)
