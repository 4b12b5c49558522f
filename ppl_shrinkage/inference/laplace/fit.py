"""Fit a NumPyro model by the evidence."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from scipy import special

from ppl_shrinkage.evidence.threads import threads_for
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.laplace import starts
from ppl_shrinkage.inference.laplace.depth import without_idle_blocks
from ppl_shrinkage.inference.laplace.em import LONG, SHORT, Climb, Step, run_em, warm_up
from ppl_shrinkage.inference.laplace.linearised import LinearisedMembers
from ppl_shrinkage.inference.laplace.member import Member, member_at
from ppl_shrinkage.inference.laplace.program import Data, Program
from ppl_shrinkage.inference.laplace.refusals import check_layers, check_no_per_row_sites
from ppl_shrinkage.inference.laplace.survey import survey_of
from ppl_shrinkage.inference.laplace.weak_inputs import without_weak_inputs
from ppl_shrinkage.inference.posterior import (
    Posterior,
    check_init,
    check_layers_match,
    checked_members,
    inputs_of_a_fit,
)
from ppl_shrinkage.inference.record import Departure, Record
from ppl_shrinkage.inference.scores import Evidence, LeaveOneOut
from ppl_shrinkage.inference.source import Arrays, Key
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.divergence import DivergenceError, check_data
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.padding import capacity_for, with_spare_rows
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.runtime.compilation import pad_rows
from ppl_shrinkage.runtime.devices import is_on_cpu
from ppl_shrinkage.runtime.parallel import enable_x64
from ppl_shrinkage.runtime.progress import progress_bar
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.storage.codec import is_ours
from ppl_shrinkage.support.checks import check_count, checked_weights


def fit_laplace(
    model: Model,
    *data: Any,
    key: Key,
    steps: int = 60,
    weights: ArrayLike | None = None,
    members: int | None = None,
    init: Posterior | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Fit `model(*data, **model_kwargs)` by EM on the scales, with a correlated Gaussian.

        fit = fit_laplace(Network(hidden=(50,), activation="gelu"), x, y, key=0)
        print(fit.evidence(), fit.leave_one_out())

    The weights get the Gauss-Newton covariance at their mode (MacKay, 1992), and predictions go
    through the network linearised there. So the fit is unsure away from its data, where `fit_svi`
    is not. The scales and the noise maximise the evidence. It is exact for a linear Gaussian model.

    It takes every row at once. The weights or the observations must number at most 8,000, and the
    weights at most 200,000. The defaults suit standardised inputs and targets. A second fit of the
    same shapes compiles nothing, and with `init`, a `Network`'s table may also grow by 32 rows.

    Args:
        model: A NumPyro model whose observed sites have a Fisher information that we know. Any
            other is refused, as are `Dropout`, the per-weight priors, `numpyro.param` and latent
            sites with a value for each row.
        *data: As for `fit_svi`.
        key: A JAX key, or an integer seed.
        steps: The most updates of the scales. It stops sooner once the evidence is level. Each
            residual block that it tries to do without gets as many again.
        weights: Shape (rows,). A row's log-likelihood counts this many times.
        members: Separate fits to mix evenly, which predicts better; by default 1, or `init`'s.
        init: A fit of this model by `fit_laplace` or `fit_svi`. On the same rows, the fit goes on
            from it. On others it starts from its weights, with any that are off drawn afresh.
        model_kwargs: Keyword arguments that the model gets whole.
        progress: Whether to show a bar on standard error; by default, only on a terminal.

    Raises:
        DivergenceError: The evidence was not finite at the start.

    Notes:
        **The model.** It may have one or several observed sites, with masks, scales and row
        weights.

        - An observed site may have any of this package's likelihoods, or be a `Normal`,
          `LogNormal`, `StudentT`, `Bernoulli`, `Binomial`, `Categorical`, `OrderedLogistic`,
          `Poisson`, negative binomial, `Gamma` or `Exponential`. Subclasses of these are refused,
          as are a site inside a scan and degrees of freedom that depend on the weights.
        - A layer may not be under `handlers.scale`, or have a sampled hyperparameter or a joint
          hyperprior such as that of `R2D2`.
        - Your own latent sites must be continuous, and their priors may be correlated. A `Laplace`
          prior, and a prior that depends on a layer, are refused.
        - A `numpyro.factor` must be a scalar that depends only on your own sites.
        - A model may pool its rows, as a cumulative sum does. That is detected, and costs one pass
          over the table for each weight.

        A site of yours that moves a mean counts as a weight, on its unconstrained scale. Any other,
        such as a noise or the scale of group effects, maximises the evidence plus its log prior,
        and gets an independent Gaussian from the curvature there. That Gaussian is too narrow for
        the scale of effects that the data barely show.

        **The Gaussian.** The weights are N(w, Σ) at their mode w, with Σ⁻¹ = JᵀΛJ + V⁻¹. Here J is
        the derivative of the likelihood's parameters by the weights, Λ is their Fisher information,
        and V is the prior covariance. The fit factorises a square matrix over the weights or over
        the observations, whichever are fewer, in float64. At 8,000 that can take many minutes.

        The Jacobian may hold 100 million numbers. For each observation, a `dense` layer on a table
        needs its inputs plus its width, and any other weight needs one.

        The information is approximate in three cases. A mixture's assumes that each row's component
        is known. A negative binomial's, about its dispersion, is interpolated between two limits. A
        censored target's leaves out the coupling of its location and its noise.

        **The fit.** A short run of Adam trains the weights. Each step then makes the Gaussian, sets
        the scales by MacKay's form of their M-step, and moves the noise towards the evidence's
        maximum. A damped Gauss-Newton step and a few of L-BFGS return the weights to their mode.
        These updates ignore that J follows the weights, so the evidence can fall, and the fit keeps
        its best step.

        It then refits without each residual block that has a scale, and tries each layer without
        the inputs that have a small scale and that the data barely determine. It keeps any such
        change that raises the evidence. Each member after the first gets a longer run of Adam, from
        the noise that the first one found, so that the members differ more.

        **Predictions.** Links are applied after the linearisation, so probabilities stay between 0
        and 1, and scales stay positive. If the model ends in a narrow `dense` layer, its own code
        is the link. Otherwise the observed sites' parameters, and any deterministic sites that are
        positive or are probabilities, are linearised as logarithms or logits.

        **The stored draws.** With more weights than observations, Σ would reveal the training
        inputs, so the fit keeps only 256 draws. Otherwise it keeps up to 4,096, with more for a
        smaller model. A predictive standard deviation has a Monte Carlo error of about 4% with 256,
        and 1% with 4,096. The draws still show where the fit is sure, and for a model of a few
        hundred weights they estimate Σ.
    """
    began = time.perf_counter()
    check_count("steps", steps)
    check_init(init, model)
    members = checked_members(members, init)
    inputs, frames = inputs_of_a_fit(model, data, model_kwargs, init)
    row_weights = None if weights is None else checked_weights("weights", weights, inputs.row_count)
    layers, structure = _checked_layers(model, inputs, is_weighted=weights is not None)
    if init is not None:
        check_layers_match(init, layers)

    rngs = np.random.default_rng(np.asarray(as_key_data(key))).spawn(members)
    keys = np.array([rng.integers(2**32, size=2, dtype=np.uint32) for rng in rngs])
    table = Data(inputs, row_weights)
    if init is not None and structure is None:
        table = _with_spare_rows(table, init.record.row_capacity)
    values = starts.random_values(model, table.inputs, keys)
    survey = survey_of(model, layers, values[0], table.inputs)
    program = Program(model, layers, survey, table)

    fitted, climbs = [], list[Climb]()
    # On an accelerator the algebra runs on JAX's arrays, and it needs float64. The model keeps the
    # caller's precision.
    is_double = jax.config.read("jax_enable_x64") or not is_on_cpu()
    with (
        enable_x64(is_double),
        threads_for(min(survey.weights.size, survey.observations)),
        progress_bar(None, "Fitting", "step", progress) as bar,
    ):
        climb_from = partial(run_em, program, most_steps=steps, report=bar.update)
        for index, rng in enumerate(rngs):
            earlier = {} if init is None else init.moments("init", index)
            if init is not None and init.was_fitted_on(inputs):
                start = starts.continued(program, earlier)
            else:
                start = starts.fresh_start(program, values[index], earlier, rng)
                if climbs:
                    start = starts.with_noise_of(program, climbs[0].best.point, start)
                start = warm_up(program, start, LONG if climbs else SHORT)
            if (climb := climb_from(start)) is None:
                raise _could_not_start(model, inputs)
            climb = without_idle_blocks(program, layers, climb, climb_from)
            climbs.append(without_weak_inputs(program, layers, climb))
            fitted.append(member_at(program, climbs[-1].best, start, rng))

    record = Record(
        _mean_history([climb.steps for climb in climbs]),
        seconds=0.0,
        row_count=inputs.row_count,
        row_capacity=table.inputs.row_count,
        stopped_early=all(climb.is_level for climb in climbs),
    )
    if row_weights is not None and not np.allclose(row_weights, 1):
        record = replace(record, departure=Departure.WEIGHTED_ROWS)
    elif not (structure and structure.is_tempered):
        left_out = _leave_one_out(fitted, inputs.row_count)
        record = replace(record, evidence=_evidence(fitted), leave_one_out=left_out)
    outcomes = list(dict.fromkeys(site for site, _ in survey.parameters.shapes))
    source = LinearisedMembers(outcomes, survey.ends_in_links, survey.links)
    params = jax.tree.map(lambda *arrays: np.stack(arrays), *(member.params for member in fitted))
    return Posterior(model, source, params, inputs, record.completed(began, frames), structure)


def _checked_layers(
    model: Model, inputs: Inputs, is_weighted: bool
) -> tuple[dict[str, Layer], ModelStructure | None]:
    """Give the layers, and the structure if the model had to be traced for them."""
    arrays = jax.tree.leaves(inputs.rows)
    if isinstance(model, Network) and is_ours(model) and len(arrays) == arrays[0].ndim == 2:
        # What the structure would tell is known of our own networks.
        columns = arrays[0].shape[1] if model.columns is None else len(model.columns)
        layers, structure = model.layers(columns), None
    else:
        structure = ModelStructure.of(model, inputs)
        layers = structure.given.layers
        check_no_per_row_sites(structure)
        if is_weighted:
            structure.check_rows_are_separable()
    check_layers(layers, inputs.row_count)
    return layers, structure


def _with_spare_rows(table: Data, earlier_capacity: int) -> Data:
    """Add rows of weight 0, so that a loop that adds a row at a time seldom compiles."""
    rows = table.inputs.row_count
    capacity = capacity_for(rows, earlier_capacity)
    weights = np.ones(rows) if table.row_weights is None else table.row_weights
    return Data(with_spare_rows(table.inputs, capacity), pad_rows(weights, capacity))


def _could_not_start(model: Model, inputs: Inputs) -> DivergenceError:
    check_data(inputs, EMGuide(model))
    return DivergenceError(
        "The evidence is not finite at the start. Check that the targets lie in the likelihood's "
        "support and any codes in their embedding, and standardise the data."
    )


def _mean_history(histories: list[list[Step]]) -> Arrays:
    """Average over the members. One that has stopped keeps its last values."""
    longest = max(map(len, histories))
    padded = [steps + steps[-1:] * (longest - len(steps)) for steps in histories]
    log_likelihood, log_evidence, log_hyperprior = np.mean(padded, axis=0).T
    kl = log_likelihood - log_evidence - log_hyperprior
    return {"fit": -log_likelihood, "kl": kl, "kl_weight": np.ones(longest)}


def _evidence(members: list[Member]) -> Evidence:
    return Evidence(
        float(np.mean([member.evidence.value for member in members])),
        float(np.mean([member.evidence.log_hyperprior for member in members])),
    )


def _leave_one_out(members: list[Member], rows: int) -> LeaveOneOut | None:
    """Score the even mixture of the members."""
    densities = [member.left_out for member in members if member.left_out is not None]
    if len(densities) < len(members) or not np.isfinite(densities).all():
        return None
    mixed = special.logsumexp(densities, axis=0) - math.log(len(members))
    return LeaveOneOut.of(mixed[:rows], members[0].has_targets[:rows])
