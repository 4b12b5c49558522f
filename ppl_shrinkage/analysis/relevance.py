"""Which inputs, hidden units and residual blocks matter to a fit's predictions."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ppl_shrinkage.analysis.effects import COLUMNS, Swapper, Swaps, output_of
from ppl_shrinkage.analysis.swaps import NEGLIGIBLE, draw_partners
from ppl_shrinkage.analysis.view import Fit, view_of
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Draw, Key
from ppl_shrinkage.model.layers.layer import WEIGHT
from ppl_shrinkage.model.network import SKIP, Network
from ppl_shrinkage.model.priors.base import BLOCK, GLOBAL, UNIT
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.support.checks import check_choice

KINDS = ("inputs", "units", "blocks")
_MOST_ROWS, _DRAWS, _SWAPS = 512, 48, 2
# A useless part's squared evidence is at most a χ² over its degrees of freedom, which nears 1 as
# they grow. Beyond 1 + this / √degrees lies 1% to 2% of that.
_MARGIN = 1.5


class Part(NamedTuple):
    label: Any
    swaps: Swaps
    scale: float | None


def relevance(
    fit: Fit, *data: Any, of: str = "inputs", layer: str | None = None, key: Key = 0
) -> pd.DataFrame:
    """How much each input, hidden unit or residual block does to the predictions.

    A part is given the value it has on another row. Its relevance is the root mean square change
    in the predicted mean and noise scale, or in the class probabilities, over √2. For a part whose
    contribution simply adds, that is the contribution's standard deviation.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: The rows to measure on, as for `predict`; by default up to 512 training rows,
            if the fit has kept them.
        of: "inputs", the last axis of the model's first argument; "units", the inputs or channels
            that each layer after the first reads; or "blocks", which needs a `Network`. The units
            of `embed`, `weights` and `shrink` are not swapped: their weights are set to 0.
        layer: With "units", the name of the one layer to measure. Each unit costs 144 passes.
        key: A JAX key or an integer, for the draws and the choice of rows.

    Returns:
        One row for each part, in the model's order. `relevance` is in the target's units for a
        `Posterior`, and in its standard deviations for a regressor. `evidence` is the effect over
        its uncertainty, and `selected` says that it is enough. `scale` is the fitted prior scale
        of the part's weights, or their root mean square where the prior learns none: it is there
        to be seen, and takes no part in the rest. An effect below a thousandth of the target's
        spread is never selected.
    """
    view = view_of(fit)
    check_choice("of", of, KINDS)
    if layer is not None and of != "units":
        raise ValueError('layer chooses among units. Add of="units", or leave it out.')
    if of == "inputs":
        return view.input_relevance(data, key)
    members, data = range(view.posterior.members), view.arguments(*data)
    frames = [relevance_of(view.posterior.member(index), data, of, key, layer) for index in members]
    return pd.concat(frames, keys=members, names=["member"]) if frames[1:] else frames[0]


def relevance_of(
    fit: Posterior, data: tuple[Any, ...], of: str, key: Key, layer: str | None = None
) -> pd.DataFrame:
    inputs = fit.given_or_training_rows(data, "relevance")
    kinds: dict[str, Callable[[Posterior, Inputs], Iterator[Part]]]
    kinds = {"inputs": _columns, "units": partial(_units, only=layer), "blocks": _blocks}
    parts = list(kinds[of](fit, inputs))
    frame = measure(fit, inputs, parts, key)
    frame.index.names = {"inputs": ["input"], "units": ["layer", "unit"], "blocks": ["block"]}[of]
    return frame


def measure(fit: Posterior, inputs: Inputs, parts: list[Part], key: Key) -> pd.DataFrame:
    """Make the table of `relevance`, with the posterior's variance as the uncertainty."""
    if inputs.row_count < 2:
        raise ValueError("Relevance compares rows, so it needs at least 2 of them.")
    rng = np.random.default_rng(np.asarray(as_key_data(key)))
    inputs = inputs.at_most(_MOST_ROWS, rng)
    swapper = Swapper(fit, fit.structure.outcomes, _DRAWS, key)
    partners = draw_partners(inputs.row_count, _SWAPS, rng)
    records = []
    for effect in swapper.effects(inputs, (part.swaps for part in parts), partners):
        size = effect.mean_square**0.5
        # Rounding sets a floor under the variance, which point estimates would put at 0.
        evidence = size / max(effect.variance**0.5, 1e-6 * size, 1e-30)
        enough = 1 + _MARGIN / effect.degrees_of_freedom**0.5
        spread = np.sqrt(effect.before.var(axis=0).sum())
        records.append((size, evidence > enough and size > NEGLIGIBLE * spread, evidence))
    index = pd.Index([part.label for part in parts])
    frame = pd.DataFrame(records, index, ["relevance", "selected", "evidence"])
    scales = [part.scale for part in parts]
    return frame if None in scales else frame.assign(scale=scales)


def fitted_scales(fit: Posterior, group: str) -> dict[str, np.ndarray]:
    """Give each layer's scale for each of its inputs (`UNIT`), or for all its weights."""

    def read(draw: Draw) -> dict[str, Array]:
        run, variances = draw.run(), {}
        for name, layer in run.layers.items():
            if group in layer.prior.learned_groups():
                priors = layer.prior.scale_priors()
                groups = [group, *priors.keys() & {GLOBAL}]
                values = (
                    priors[g].to_scale(run.sites[name + layer.site_suffix(g)]["value"])
                    for g in groups
                )
                scale: Any = layer.prior.regularised(math.prod(values))
                variances[name] = (scale[: layer.inputs] if group == UNIT else scale) ** 2
            else:
                weights = run.sites[f"{name}_{WEIGHT}"]["value"]
                variances[name] = jnp.mean(
                    weights**2, layer.axes_within_a_unit if group == UNIT else None
                )
        return variances

    variances = fit.map_draws(read, _DRAWS)()
    return {name: np.sqrt(variances[name].mean(axis=0)) for name in fit.structure.given.layers}


def _column_scales(fit: Posterior, columns: int) -> np.ndarray | None:
    """Give the first layer's scales if its inputs are the columns. A pruned column has 0."""
    first = next(iter(fitted_scales(fit, UNIT).values()), np.zeros(0))
    if isinstance(fit.model, Network) and fit.model.columns is not None:
        scales = np.zeros(columns)
        scales[list(fit.model.columns)] = first
        return scales
    return first if len(first) == columns else None


def _columns(fit: Posterior, inputs: Inputs) -> Iterator[Part]:
    x = inputs.rows[0]
    if not isinstance(x, np.ndarray) or x.ndim < 2:
        raise ValueError(
            "The relevance of inputs needs a model whose first argument has shape "
            '(rows, ..., columns). Ask for of="units" instead.'
        )
    count = x.shape[-1]
    scales = _column_scales(fit, count)
    for index, label in enumerate(fit.record.column_names or range(count)):
        scale = None if scales is None else scales[index]
        yield Part(label, {COLUMNS: np.arange(count) == index}, scale)


def _units(fit: Posterior, inputs: Inputs, only: str | None) -> Iterator[Part]:
    """Skip the first layer, which reads the inputs, unless it embeds or is applied by hand."""
    scales, x = fitted_scales(fit, UNIT), inputs.rows[0]
    if only is not None:
        check_choice("layer", only, scales)
        scales = {only: scales[only]}
    elif scales:
        name, first = next(iter(fit.structure.given.layers.items()))
        has_columns = isinstance(x, np.ndarray) and x.ndim > 1 and x.dtype.kind == "f"
        if first.linear_map and (has_columns or first.has_bias or isinstance(fit.model, Network)):
            del scales[name]
        if isinstance(fit.model, Network):
            scales.pop(SKIP, None)
    if not scales:
        raise ValueError("The model has no hidden layer, so it has no units. Ask for its inputs.")
    nothing = jax.tree.map(lambda values: np.zeros(len(values), bool), scales)
    for name, values in scales.items():
        for unit, scale in enumerate(values):
            yield Part((name, unit), {**nothing, name: np.arange(len(values)) == unit}, scale)


def _blocks(fit: Posterior, inputs: Inputs) -> Iterator[Part]:
    network = check_is_network(fit, "The relevance of blocks")
    scales = fitted_scales(fit, BLOCK)
    for name in network.block_names:
        swaps = {output_of(other): np.array(other == name) for other in network.block_names}
        yield Part(name, swaps, float(scales[name]))


def check_is_network(fit: Posterior, need: str) -> Network:
    if not isinstance(fit.model, Network):
        raise ValueError(
            f"{need} needs a Network, since dense cannot see your program's skip connections and "
            "activations. Fit a Network, or ask for the relevance of inputs or units."
        )
    return fit.model
