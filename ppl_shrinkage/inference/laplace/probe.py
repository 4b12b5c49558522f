"""Trying a model at a random point, to see what each of its latent sites does."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro.distributions import constraints

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.laplace.jacobians import map_rows, matrix_of_inputs
from ppl_shrinkage.inference.laplace.links import LINKS, REAL
from ppl_shrinkage.inference.laplace.observed import Observed, Parameter, parameters_of
from ppl_shrinkage.inference.laplace.point_run import Named, PointRun
from ppl_shrinkage.inference.laplace.refusals import check_sites
from ppl_shrinkage.inference.observations import base_distribution
from ppl_shrinkage.inference.trace import Model

# So far from the start, a value that has no bounds takes both signs.
_FAR = (-100.0, -10.0, 10.0, 100.0)
_ROUNDING = 1e-3


class Effects(NamedTuple):
    """The largest change in each of these, along each of the directions that were tried."""

    parameters: dict[Parameter, Array]
    #: The `loc` of each of the user's latent sites that has one.
    prior_locations: dict[str, Array]
    #: The log density of each of `PointRun.prior_sites`.
    log_priors: dict[str, Array]


class Probe(NamedTuple):
    effects: Effects
    parameters: dict[Parameter, Array]
    #: Whether a parameter comes out the same when the model is given one row at a time.
    is_by_row: dict[Parameter, Array]
    #: Whether a layer reads one vector for each row.
    reads_vectors: dict[str, bool]
    #: With all the layers' outputs held: whether a latent site still moves a parameter.
    is_read: dict[str, Array]
    #: Likewise, the size of each layer's output if that moves one, and otherwise 0.
    outputs_read: dict[str, Array]
    #: For each deterministic site, whether each of `LINKS` holds.
    links: dict[str, Array]
    #: Whether a user's site can take any real value.
    is_real: dict[str, bool]


def probe(model: Model, point: Named, directions: Named, inputs: Inputs) -> Probe:
    """`directions` has a leading axis, and their sum moves every entry of the point."""

    def run_at(point: Named, inputs: Inputs = inputs, outputs: Named | None = None) -> PointRun:
        return PointRun(point, outputs=outputs).through(inputs.bind(model))

    def parameters_at(*arguments: Any) -> dict[Parameter, Array]:
        return parameters_of(Observed.among(run_at(*arguments).sites))

    run = run_at(point)
    check_sites(run, inputs.row_count)
    direction = jax.tree.map(lambda array: array.sum(axis=0), directions)
    by_site, by_output = jax.grad(
        lambda point, outputs: _mixed(parameters_at(point, inputs, outputs)), (0, 1)
    )(point, run.layer_outputs)
    return Probe(
        lax.map(partial(_effects, run_at, point), directions),
        parameters_of(Observed.among(run.sites)),
        _is_by_row(parameters_at, point, direction, inputs),
        {
            name: matrix_of_inputs(run, name).shape[:-1] == (inputs.row_count,)
            for name, read in run.layer_inputs.items()
            if len(run.layers[name].weight_shape) == 2
        },
        jax.tree.map(jnp.any, by_site),
        jax.tree.map(lambda slopes: slopes.size * jnp.any(slopes), by_output),
        _links(run_at, point, direction, run),
        {name: _is_real(run.sites[name]["fn"].support) for name in run.user_sites},
    )


def _effects(run_at: Callable[[Named], PointRun], point: Named, direction: Named) -> Effects:
    def read(point: Named) -> Effects:
        run = run_at(point)
        priors = {name: base_distribution(run.sites[name]["fn"]) for name in run.user_sites}
        return Effects(
            parameters_of(Observed.among(run.sites)),
            {
                k: jnp.asarray(prior.loc, float)
                for k, prior in priors.items()
                if hasattr(prior, "loc")
            },
            {name: run.log_prior(name) for name in run.prior_sites},
        )

    changes = jax.jvp(read, (point,), (direction,))[1]
    return jax.tree.map(lambda change: jnp.nanmax(jnp.abs(change)), changes)


def _is_by_row(
    parameters_at: Callable[[Named, Inputs], Any], point: Named, direction: Named, inputs: Inputs
) -> dict[Parameter, Array]:
    def with_changes(inputs: Inputs) -> Any:
        return jax.jvp(lambda point: parameters_at(point, inputs), (point,), (direction,))

    def agree(whole: Array, apart: Array) -> Array:
        if apart.shape != (inputs.row_count, 1, *whole.shape[1:]) or apart.size != whole.size:
            return jnp.array(False)
        whole, apart = whole.ravel(), apart.ravel()
        return jnp.linalg.norm(whole - apart) <= _ROUNDING * jnp.linalg.norm(whole)

    whole = with_changes(inputs)
    try:
        values, changes = jax.tree.map(agree, whole, map_rows(with_changes, inputs))
    except Exception:  # whatever a model with a built-in row count may raise
        return dict.fromkeys(whole[0], jnp.array(False))
    return jax.tree.map(jnp.logical_and, values, changes)


def _links(
    run_at: Callable[[Named], PointRun], point: Named, direction: Named, run: PointRun
) -> dict[str, Array]:
    def holding(distance: Array) -> dict[str, Array]:
        far = jax.tree.map(lambda start, step: start + distance * step, point, direction)
        return {
            name: jnp.stack([link.holds(values) for link in LINKS.values()])
            for name, values in run_at(far).recorded.items()
        }

    holds, values = lax.map(holding, jnp.array(_FAR)), run.recorded
    # No link gives an exact 0 at an ordinary point, as a ReLU does.
    is_real = jnp.array([name == REAL for name in LINKS])
    return {name: (holds[name].all(axis=0) & jnp.all(values[name])) | is_real for name in holds}


def _mixed(arrays: Any) -> Array:
    """Add up all the entries with irregular factors, so that no changes cancel."""
    flat = jnp.concatenate([array.ravel() for array in jax.tree.leaves(arrays)])
    return flat @ jnp.cos(jnp.arange(flat.size))


def _is_real(support: constraints.Constraint) -> bool:
    return getattr(support, "base_constraint", support) == constraints.real
