"""Fit a NumPyro model by variational EM."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import optax
from jax.typing import ArrayLike

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.new_data import frame_columns
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Departure, Record
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.members import VariationalMembers
from ppl_shrinkage.inference.svi.objectives import Objective, ShrinkageELBO
from ppl_shrinkage.inference.svi.optimizer import checked_optimizer, cosine_adam
from ppl_shrinkage.inference.svi.training import TrainingLoop
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.support.checks import check_count, check_instance, checked_weights
from ppl_shrinkage.support.randomness import as_key_data

_LEARNING_RATE = 1e-2


def fit_svi(
    model: Model,
    *data: Any,
    key: Any,
    steps: int = 4000,
    batch_size: int | None = None,
    objective: Objective | None = None,
    optimizer: optax.GradientTransformation | optax.MultiSteps | None = None,
    guide: EMGuide | None = None,
    weights: ArrayLike | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Fit `model(*data, **model_kwargs)` by stochastic variational inference.

    The defaults suit standardised inputs and targets.

    Args:
        model: A NumPyro model, such as a `Network` or a function that calls `dense`.
        *data: Arrays, or pytrees of arrays, with one entry for each row along the first axis.
        key: A JAX key, or an integer seed.
        steps: The number of gradient steps.
        batch_size: Rows a step. None, or at least the number of rows, is the full batch.
        objective: The loss; by default `ShrinkageELBO()`, the true bound.
        optimizer: Any Optax optimiser; by default Adam at 0.01 with cosine decay, with
            spikes in the gradient clipped.
        guide: By default an `EMGuide` with the options that the objective needs.
        weights: Shape (rows,). A row's log-likelihood counts this many times.
        model_kwargs: Keyword arguments that the model gets whole.
        progress: Whether to show a bar on standard error; by default, only on a terminal.

    Raises:
        DivergenceError: The loss stopped being finite, or blew up.
    """
    began = time.perf_counter()
    check_count("steps", steps)
    objective = ShrinkageELBO() if objective is None else objective
    check_instance("objective", objective, Objective, "one of ours, such as ShrinkageELBO()")
    optimizer = cosine_adam(_LEARNING_RATE) if optimizer is None else checked_optimizer(optimizer)
    guide = objective.default_guide(model) if guide is None else guide
    objective.check_guide(guide)
    if guide.model != model:
        raise ValueError("The guide was built for another model. Pass EMGuide(model).")
    objective.check_steps(steps)

    inputs = Inputs.of(data, model_kwargs)
    row_weights = None if weights is None else checked_weights("weights", weights, inputs.row_count)
    if batch_size is not None:
        check_count("batch_size", batch_size)
        batch_size = batch_size if batch_size < inputs.row_count else None
    objective.check_batches(batch_size is not None)
    structure = ModelStructure.of(guide, inputs)
    if batch_size is not None or weights is not None:
        structure.check_rows_are_separable()

    loop = TrainingLoop(guide, objective, optimizer, inputs, row_weights, batch_size)
    params, history = loop.run(np.asarray(as_key_data(key)), steps, progress)
    departure = objective.departure(guide) if weights is None else Departure.WEIGHTED_ROWS
    record = Record.of(history, began, inputs, frame_columns(data, model_kwargs))
    record = replace(record, departure=departure, kl_weight=objective.kl_weight)
    return Posterior(model, VariationalMembers(guide.family), params, inputs, record, structure)
