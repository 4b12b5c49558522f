"""The one trainer, which `fit_svi`, the estimators and the benchmarks all call."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np
import optax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Departure, Record
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi import padding
from ppl_shrinkage.inference.svi.beta_nll import WeightRowsByNoise
from ppl_shrinkage.inference.svi.collapse import warn_if_collapsed
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guide_draws import TrainedGuide, draws_of
from ppl_shrinkage.inference.svi.importance import importance_resampled
from ppl_shrinkage.inference.svi.loop import TrainingLoop
from ppl_shrinkage.inference.svi.marginalised_draws import with_marginalised_draws
from ppl_shrinkage.inference.svi.members import VariationalMembers
from ppl_shrinkage.inference.svi.numpyro_guide import NumPyroELBO
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.inference.svi.optimizer import Adam
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.runtime.devices import is_on_cpu
from ppl_shrinkage.storage.codec import description, is_ours


def train(
    model: Model,
    inputs: Inputs,
    *,
    key_data: np.ndarray,
    steps: int,
    objective: Objective,
    guide: EMGuide | None = None,
    optimizer: Adam | optax.GradientTransformation | None = None,
    learning_rate: float = 0.01,
    kl_weight: float | None = None,
    batch_size: int | None = None,
    weights: np.ndarray | None = None,
    members: int = 1,
    start: Arrays | None = None,
    progress: bool | None = None,
    beta_nll: bool = False,
    features: Callable[[np.ndarray], np.ndarray] | None = None,
    pads_columns: bool = False,
    reserved_rows: int = 0,
    structure: ModelStructure | None = None,
    warns_of_collapse: bool = False,
) -> Posterior:
    """Train one or several members variationally. The caller has checked the arguments.

    The learning rate, the KL weight, the number of steps and the rows' weights are run-time values,
    so new ones compile nothing. If the model and the optimiser are ours, they trace nothing either.
    Tables are padded so that they share compiled code, but the result shows none of the padding.

    Args:
        key_data: Of shape (2,), or (members, 2) to make each member independent of the others.
        objective: A `NumPyroELBO` brings its own guide, and needs every parameter in `start`.
        guide: By default the objective's.
        optimizer: By default `Adam()`. An Optax optimiser brings its own learning rate.
        learning_rate: That of `Adam`.
        kl_weight: It replaces the objective's.
        batch_size: None for the full batch.
        weights: Of shape (rows,), or (members, rows) for an ensemble. A member never sees the rows
            to which it gives weight 0.
        members: Their number, unless `weights` has a row for each.
        start: Stacked parameters to start from, as far as they reach.
        beta_nll: Whether to weight the rows by a `Network`'s predicted noise, in training only.
        features: Maps rows of the first argument to the model's inputs. It is applied a block at a
            time, straight into the padded table, so that a large table is held only once.
        pads_columns: Whether an ensemble of `Network`s gets columns of zeros, to share its code.
        reserved_rows: The `row_capacity` of an earlier fit, whose compiled code may serve again.
        structure: The model's, if the caller knows it already.
        warns_of_collapse: Whether to warn if the prior has won over the data.
    """
    began = time.perf_counter()
    if kl_weight is not None:
        objective = replace(objective, kl_weight=float(kl_weight))
    guide = objective.default_guide(model) if guide is None else guide
    optimizer = Adam() if optimizer is None else optimizer
    if weights is not None:
        weights = np.tile(weights, (members, 1)) if weights.ndim == 1 else weights
        members = len(weights)

    inputs, wide_inputs = padding.with_columns(model, inputs, members, features, pads_columns)
    # What the structure would tell is known of our own networks, so they are not traced for it.
    if structure is None and not is_ours(model):
        structure = ModelStructure.of(model, inputs)
    departure = _departure(objective, guide, weights, beta_nll, structure)
    identity = _identity(model, guide, objective, optimizer, beta_nll)
    transformation = optimizer.at_unit_rate() if isinstance(optimizer, Adam) else optimizer
    rate = learning_rate if isinstance(optimizer, Adam) else 1.0
    loop_guide = EMGuide(WeightRowsByNoise(model), **asdict(guide.family)) if beta_nll else guide

    def train_on(table: Inputs, row_weights: np.ndarray | None) -> Posterior:
        loop = TrainingLoop(
            loop_guide,
            objective,
            transformation,
            table,
            row_weights,
            batch_size,
            identity=identity,
            members=members,
            longest_plan=_longest_plan(structure),
        )
        params, history = loop.run(key_data, steps, progress, start, rate)
        record = Record(
            history,
            seconds=time.perf_counter() - began,
            row_count=inputs.row_count,
            departure=departure,
            kl_weight=objective.kl_weight,
            row_capacity=table.row_count,
        )
        if isinstance(objective, NumPyroELBO):
            trained = TrainedGuide(objective, params)
            shapes = (structure or ModelStructure.of(model, inputs)).given
            source, draws = draws_of(trained, model, table, row_weights, shapes, key_data)
            record = replace(record, history={"loss": history["fit"]})
            return Posterior(model, source, draws, inputs, record, structure)
        if wide_inputs is not inputs:
            params = padding.without_added_columns(params, inputs.rows[0].shape[1])
        fit = Posterior(model, VariationalMembers(guide.family), params, inputs, record, structure)
        if guide.family.collapse is None:
            return fit
        rows = padding.with_spare_rows(inputs, table.row_count)
        return with_marginalised_draws(fit, members, objective, rows, row_weights, key_data)

    fit, table_weights = None, weights
    # β-NLL averages the noise over the batch, so it would notice spare rows. So may a user's guide.
    may_notice = beta_nll or objective.has_own_guide
    if batch_size is None and not may_notice and padding.may_have_spare_rows(structure):
        capacity = padding.capacity_for(inputs.row_count, reserved_rows)
        real_weights = np.ones((members, inputs.row_count)) if weights is None else weights
        table_weights = padding.pad_weights(real_weights, capacity)
        fit = train_on(padding.with_spare_rows(wide_inputs, capacity), table_weights)
    # Only the fitted values can show that a user's model pools or counts its rows.
    if fit is None or not padding.ignores_spare_rows(fit):
        fit, table_weights = train_on(wide_inputs, weights), weights

    table = padding.with_spare_rows(inputs, fit.record.row_capacity)
    fit = importance_resampled(fit, objective, table, table_weights, key_data)
    if warns_of_collapse and fit.has_moments:
        warn_if_collapsed(fit, table)
    return fit


def _departure(
    objective: Objective,
    guide: EMGuide,
    weights: np.ndarray | None,
    beta_nll: bool,
    structure: ModelStructure | None,
) -> Departure | None:
    """The first reason why the draws will not target the posterior given the rows."""
    if weights is not None and (weights != weights[0]).any():
        return Departure.ENSEMBLE
    if beta_nll or (weights is not None and not np.allclose(weights, 1)):
        return Departure.WEIGHTED_ROWS
    is_redrawn = structure and structure.given.reuses_weights and objective.draws_each_use
    return objective.departure(guide) or (Departure.REDRAWN_WEIGHTS if is_redrawn else None)


def _identity(
    model: Model,
    guide: EMGuide,
    objective: Objective,
    optimizer: Adam | optax.GradientTransformation,
    beta_nll: bool,
) -> str | None:
    """Describe all that the training step closes over, or give None if it runs a user's code."""
    if not (is_ours(model) and is_ours(objective) and type(guide) is EMGuide):
        return None
    if not isinstance(optimizer, Adam):
        return None
    without_schedule = replace(objective, kl_weight=1.0, warmup_steps=0)
    return description((model, guide.family, without_schedule, asdict(optimizer), beta_nll))


def _longest_plan(structure: ModelStructure | None) -> int | None:
    """On a CPU, XLA compiles a convolution's gradient well only outside a loop."""
    layers = structure.given.layers.values() if structure else ()
    may_convolve = any(len(layer.weight_shape) > 2 and not layer.linear_map for layer in layers)
    return 1 if may_convolve and is_on_cpu() else None
