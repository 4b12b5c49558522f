"""Fit a NumPyro model by variational EM, or with any NumPyro guide."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax
from jax.typing import ArrayLike
from numpyro.infer import ELBO, Trace_ELBO

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import (
    Posterior,
    check_init,
    checked_members,
    inputs_of_a_fit,
)
from ppl_shrinkage.inference.source import Arrays, Key
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.divergence import check_data
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guide_draws import GuideDraws, TrainedGuide
from ppl_shrinkage.inference.svi.marginalised_refusals import check_can_be_marginalised
from ppl_shrinkage.inference.svi.members import MarginalisedMembers
from ppl_shrinkage.inference.svi.numpyro_guide import (
    Guide,
    NumPyroELBO,
    PreparedGuide,
    check_can_be_fitted,
)
from ppl_shrinkage.inference.svi.objectives import Objective, ShrinkageELBO
from ppl_shrinkage.inference.svi.optimizer import checked_optimizer
from ppl_shrinkage.inference.svi.training import train
from ppl_shrinkage.inference.svi.warm_start import warm_start
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data
from ppl_shrinkage.support.checks import check_count, check_instance, checked_weights

# Chosen by the bound and on left-out rows. Anything from 0.1 to 0.4 did about as well.
_KL_WEIGHT_BEFORE_COLLAPSE = 0.2


class _Defaults(NamedTuple):
    steps: int = 4000
    learning_rate: float = 0.01
    init_std: float = 0.01
    share_warming_up: float = 0.0

    @classmethod
    def for_the_true_bound(cls, layers: Collection[Layer]) -> Self:
        """These were chosen on left-out rows. benchmarks/README.md gives their gain and cost."""
        # Wide layers have small weights, which long steps would scramble.
        fan_in = max([1, *(layer.fan_in for layer in layers)])
        rate = min(max(0.2 / math.sqrt(fan_in), 0.01), 0.04)
        # Without a warm-up, hidden units are switched off before they have learned anything.
        if len(layers) > 1:
            return cls(8000, rate, 1.25 * rate, 0.7)
        # So are a lone layer's inputs, but a long one would let them fit the noise.
        shrinks = any(layer.prior.learned_groups() for layer in layers)
        return cls(learning_rate=rate, share_warming_up=0.05 * shrinks)


class _Setup(NamedTuple):
    """The trainer's arguments that depend on the kind of guide."""

    objective: Objective
    guide: EMGuide | None
    steps: int
    learning_rate: float
    start: Arrays | None
    #: The objective and the guide of a first stage, whose result is then the start.
    first_stage: tuple[Objective, EMGuide] | None = None


def fit_svi(
    model: Model,
    *data: Any,
    key: Key,
    steps: int | None = None,
    batch_size: int | None = None,
    objective: Objective | ELBO | None = None,
    optimizer: optax.GradientTransformation | optax.MultiSteps | None = None,
    guide: Guide | None = None,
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

    Any other NumPyro guide takes one of NumPyro's ELBOs, by default `Trace_ELBO()`:

        fit = fit_svi(model, x, y, key=0, guide=AutoLowRankMultivariateNormal(model))

    The guide is called with the whole table, even on minibatches. An autoguide is copied first, and
    starts afresh for each member. The fit keeps 4,000 draws, or as many as fit in 256 MB, but at
    least 100. Under `RenyiELBO`, each is one of `num_particles`, chosen by its importance weight.

    Args:
        model: A NumPyro model, such as a `Network` or a function that calls `dense`.
        *data: Arrays, or pytrees of arrays, with one entry for each row along the first axis.
        key: A JAX key, or an integer seed.
        steps: The number of gradient steps; by default 4,000.
        batch_size: Rows a step. None, or at least the number of rows, is the full batch.
        objective: The loss; by default `ShrinkageELBO`, the true bound. Leaving it out also
            allows a rate of up to 0.04, and gives a model of several layers 8,000 steps, of which
            a new fit spends 70% on raising the KL's weight to 1. One layer with learned scales
            spends 5% on that.
        optimizer: Any Optax optimiser but `lookahead`; by default Adam at 0.01 with cosine decay,
            with spikes in the gradient clipped.
        guide: By default an `EMGuide` with the options that the objective needs, or else `init`'s.
            `EMGuide(model, collapse="output")` integrates that layer out, for a tighter bound.
            If you leave out `objective` and `init`, a model of several layers then takes `steps`
            twice: under the default guide at a KL weight of 0.2, and from there under yours at 1.
            The history holds the second stage.
        weights: Shape (rows,). A row's log-likelihood counts this many times.
        members: Separate fits to mix evenly, which predicts better; by default 1, or `init`'s.
        init: A variational fit of this model to go on from, on the same rows or on others. It
            lends its `model_kwargs`, and any NumPyro guide or `collapse`, but not its objective.
            Or one whose layers have other priors, such as a dense network that is to be made
            sparse. That lends its means and `model_kwargs`, and the spreads start afresh.
        model_kwargs: Keyword arguments that the model gets whole.
        progress: Whether to show a bar on standard error; by default, only on a terminal.

    Raises:
        DivergenceError: The loss stopped being finite, or blew up.

    Notes:
        The default rate decays to 0, so 4,000 steps at 0.01 can move a parameter only about 20 from
        its start. The default training of several layers stops short of the bound's optimum, which
        underfits.

        Handlers on your own sites have their NumPyro meaning, but a layer's sites take only `scope`
        and `scale`. Masked rows are predicted but not scored, and a masked prior is flat. If an
        array masks a latent site, the reported bound leaves out the entropy of the masked entries.
        On minibatches, such an entry is overconfident if few rows read it.

        With a NumPyro guide, `batch_size` and `weights` apply to the model alone, and `RenyiELBO`
        needs the full batch. The fit's `guide` is the copy that was trained, and `params` holds its
        parameters. A file keeps only the draws, so a loaded fit has neither, and cannot be this
        function's `init`. `AutoLaplaceApproximation` is refused, because as a guide it draws only
        the mode. Give its draws to `Posterior.from_draws` instead.

        An `init` with other priors must have the same layers and the same sites of your own, in the
        same shapes, and needs an `EMGuide`. Its weights are rescaled by the mean of any `Dropout`
        noise, and its `collapse` does not carry over.
    """
    began = time.perf_counter()
    # Only an EMGuide's parameters keep their meaning under another prior.
    has_em_guide = guide is None or isinstance(guide, EMGuide)
    check_init(init, None if has_em_guide else model)
    members = checked_members(members, init)
    inputs, frames = inputs_of_a_fit(model, data, model_kwargs, init)
    row_weights = None if weights is None else checked_weights("weights", weights, inputs.row_count)
    if batch_size is not None:
        check_count("batch_size", batch_size)
        batch_size = batch_size if batch_size < inputs.row_count else None
    if steps is not None:
        check_count("steps", steps)
    structure, key_data = ModelStructure.of(model, inputs), np.asarray(as_key_data(key))
    if batch_size is not None or weights is not None:
        structure.check_rows_are_separable()
    if guide is None and (earlier := _trained_guide(init)):
        check_init(init, model)
        guide = earlier.objective.prepared.given

    if guide is None or isinstance(guide, EMGuide):
        setup = _for_em(model, guide, objective, steps, init, structure)
        setup.objective.check_batches(batch_size is not None)
        if setup.guide and setup.guide.family.collapse is not None:
            layers = structure.given.layers
            check_can_be_marginalised(setup.guide, layers, inputs, batch_size is not None)
    else:
        elbo = Trace_ELBO() if objective is None else objective
        check_can_be_fitted(guide, elbo, model, structure.given, batch_size is not None)
        starts = _prepared(guide, model, inputs, structure, key_data, 1 if init else members)
        setup = _for_a_numpyro_guide(starts, elbo, steps, init)

    run_stage = partial(
        train,
        model,
        inputs,
        key_data=key_data,
        steps=setup.steps,
        optimizer=None if optimizer is None else checked_optimizer(optimizer),
        learning_rate=setup.learning_rate,
        batch_size=batch_size,
        weights=row_weights,
        members=members,
        progress=progress,
        reserved_rows=init.record.row_capacity if init else 0,
        structure=structure,
    )
    start = setup.start
    if setup.first_stage:
        first_objective, first_guide = setup.first_stage
        start = run_stage(objective=first_objective, guide=first_guide).stacked_params
    fit = run_stage(
        objective=setup.objective, guide=setup.guide, start=start, warns_of_collapse=True
    )
    fit.record = fit.record.completed(began, frames)
    return fit


def _for_em(
    model: Model,
    given_guide: EMGuide | None,
    objective: Objective | ELBO | None,
    steps: int | None,
    init: Posterior | None,
    structure: ModelStructure,
) -> _Setup:
    if isinstance(objective, ELBO):
        raise TypeError(
            f"{type(objective).__name__} needs a guide other than EMGuide. Pass one, such as "
            "guide=AutoNormal(model), or use an objective of ours, such as ShrinkageELBO()."
        )
    is_default, objective = objective is None, ShrinkageELBO() if objective is None else objective
    check_instance("objective", objective, Objective, "one of ours, such as ShrinkageELBO()")
    layers = structure.given.layers.values()
    defaults = _Defaults.for_the_true_bound(layers) if is_default else _Defaults()
    guide = given_guide
    if guide is None:
        options = asdict(objective.default_guide(model).family)
        if is_default:
            options["init_std"] = defaults.init_std
        if init and init.model == model and isinstance(init.source, MarginalisedMembers):
            options["collapse"] = init.source.family.collapse
        guide = EMGuide(model, **options)
    objective.check_guide(guide)
    if guide.model != model:
        raise ValueError("The guide was built for another model. Pass EMGuide(model).")
    start = None if init is None else warm_start(init, model, structure.given)

    steps, first_stage = steps or defaults.steps, None
    if is_default and init is None:
        warmup_steps = int(defaults.share_warming_up * steps)
        if guide.family.collapse is not None and len(layers) > 1:
            # A mean field finds units that cost less KL than those that collapse finds by itself.
            # At the full weight it would switch off many that collapse can afford to keep.
            tempered = ShrinkageELBO(
                kl_weight=_KL_WEIGHT_BEFORE_COLLAPSE, warmup_steps=warmup_steps
            )
            first_stage = tempered, EMGuide(model, init_std=defaults.init_std)
        else:
            objective = ShrinkageELBO(warmup_steps=warmup_steps)
    objective.check_steps(steps)
    return _Setup(objective, guide, steps, defaults.learning_rate, start, first_stage)


def _prepared(
    guide: Guide,
    model: Model,
    inputs: Inputs,
    structure: ModelStructure,
    key_data: np.ndarray,
    members: int,
) -> list[PreparedGuide]:
    """Call the guide once for each member, so that each has a start of its own."""
    streams = (RandomStream(as_key_data(key_data), member)["start"] for member in range(members))
    try:
        return [PreparedGuide.of(guide, model, inputs, structure.given, s) for s in streams]
    except (RuntimeError, ValueError):
        # NumPyro finds no valid start if the data are to blame, but does not say so.
        check_data(inputs, EMGuide(model))
        raise


def _for_a_numpyro_guide(
    starts: list[PreparedGuide], elbo: ELBO, steps: int | None, init: Posterior | None
) -> _Setup:
    start = jax.tree.map(lambda *arrays: np.stack(arrays), *(one.start() for one in starts))
    if init is not None:
        earlier = _trained_guide(init)
        if earlier is None or _shapes(earlier.params) != _shapes(start):
            raise ValueError(
                "init does not have this guide's parameters, in these shapes. Pass a fit by the "
                "same kind of guide, or leave out init and give the guide its own start, as with "
                "init_loc_fn=init_to_value(values=...)."
            )
        start = earlier.params
    objective, defaults = NumPyroELBO(elbo=elbo, prepared=starts[0]), _Defaults()
    return _Setup(objective, None, steps or defaults.steps, defaults.learning_rate, start)


def _trained_guide(init: Posterior | None) -> TrainedGuide | None:
    if init is not None and isinstance(init.source, GuideDraws):
        return init.source.trained_guide("init")
    return None


def _shapes(stacked_params: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: values.shape[1:] for name, values in stacked_params.items()}
