"""Which inputs, hidden units and residual blocks matter to a fit's predictions."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ppl_shrinkage.analysis.effects import COLUMNS, Effect, Swapper, Swaps, output_of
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
# Idle units partly cancel each other, so the largest can exceed the scatter of their sum.
_ENOUGH_FOR_A_RANK = 2.0


class Part(NamedTuple):
    label: Any
    swaps: Swaps
    scale: float | None


class _Verdict(NamedTuple):
    relevance: float
    selected: bool
    evidence: float


def relevance(
    fit: Fit, *data: Any, of: str = "inputs", layer: str | None = None, key: Key = 0
) -> pd.DataFrame:
    """How much each input, hidden unit or residual block does to the predictions.

    A part is given the value it has on another row. Its relevance is the root mean square change
    in the predicted mean and noise scale, or in the class probabilities, over √2. For a part whose
    contribution simply adds, that is the contribution's standard deviation.

    In a sampled fit, units and blocks swap roles between draws. So a layer's units, or the blocks,
    are sorted within each draw, and labelled "rank 1", "rank 2" and so on. A rank's relevance is
    its median, and its uncertainty is that of the whole prediction. A `Network`'s hidden units are
    always ranked. Other parts keep their names, unless ranking selects more of them. A rank
    is selected if its median effect is over twice the scatter of the predictions.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: The rows to measure on, as for `predict`; by default up to 512 training rows,
            if the fit has kept them.
        of: "inputs", the last axis of the model's first argument; "units", the inputs or channels
            that each layer after the first reads; or "blocks", which needs a `Network`. The units
            of `embed`, `weights` and `shrink` are not swapped: their weights are set to 0.
        layer: With "units", the name of the one layer to measure. Each unit costs 144 passes,
            so on a large network pass only a few rows.
        key: A JAX key or an integer, for the draws and the choice of rows.

    Returns:
        One row for each part, in the model's order. `relevance` is in the target's units for a
        `Posterior`, and in its standard deviations for a regressor. `evidence` is the effect over
        its uncertainty. For a `Posterior`, `selected` says that it exceeds what chance gives a
        useless part: 2.5 for a straight line, and nearer 1 for an effect with many degrees of
        freedom. That is a guide, and holds only if the likelihood is right. `scale` is the fitted
        prior scale of the part's weights, or their root mean square where the prior learns none:
        it is there to be seen, and takes no part in the rest. An effect below a thousandth of the
        target's spread is never selected.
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
    if of == "inputs" or not fit.log.chain_length or not parts:
        frame = measure(fit, inputs, parts, key)
    else:
        frame = _measure_in_chains(fit, inputs, parts, key, of)
    frame.index.names = {"inputs": ["input"], "units": ["layer", "unit"], "blocks": ["block"]}[of]
    return frame


def measure(fit: Posterior, inputs: Inputs, parts: list[Part], key: Key) -> pd.DataFrame:
    """Make the table of `relevance`, with the posterior's variance as the uncertainty."""
    return _table(parts, [_by_name(effect) for effect in _effects(fit, inputs, parts, key)])


def _measure_in_chains(
    fit: Posterior, inputs: Inputs, parts: list[Part], key: Key, of: str
) -> pd.DataFrame:
    """Parts that swap roles have no steady effect, so they go by their rank within each draw."""
    is_units, effects = of == "units", _effects(fit, inputs, parts, key)
    scales = _scales_by_draw(fit, UNIT if is_units else BLOCK)
    hidden_layers = fit.model.layer_names[1:] if isinstance(fit.model, Network) else []
    tables = []
    for layer, group in groupby(parts, lambda part: part.label[0] if is_units else None):
        peers, named, sizes = list(group), [], []
        for effect in islice(effects, len(peers)):
            named.append(_by_name(effect))
            sizes.append(effect.size_by_draw)
        order = np.argsort(-np.array(sizes), axis=0, kind="stable")
        ranked = _by_rank(np.take_along_axis(np.array(sizes), order, 0), effect.before_by_draw)
        # Elsewhere the parts may be categories or columns, whose names are worth keeping.
        finds_more = sum(v.selected for v in ranked) > sum(v.selected for v in named)
        is_ranked = layer in hidden_layers or finds_more
        if is_ranked and len(peers) > 1:
            by_draw = (
                scales[str(layer)].T if is_units else np.array([scales[p.label] for p in peers])
            )
            labels = [f"rank {rank + 1}" for rank in range(len(peers))]
            peers = [
                Part((layer, label) if is_units else label, {}, float(np.median(values)))
                for label, values in zip(labels, np.take_along_axis(by_draw, order, 0), strict=True)
            ]
        tables.append(_table(peers, ranked if is_ranked else named))
    return pd.concat(tables)


def _effects(fit: Posterior, inputs: Inputs, parts: list[Part], key: Key) -> Iterator[Effect]:
    if inputs.row_count < 2:
        raise ValueError("Relevance compares rows, so it needs at least 2 of them.")
    rng = np.random.default_rng(np.asarray(as_key_data(key)))
    inputs = inputs.at_most(_MOST_ROWS, rng)
    swapper = Swapper(fit, fit.structure.outcomes, _DRAWS, key)
    partners = draw_partners(inputs.row_count, _SWAPS, rng)
    return swapper.effects(inputs, (part.swaps for part in parts), partners)


def _by_name(effect: Effect) -> _Verdict:
    enough = 1 + _MARGIN / effect.degrees_of_freedom**0.5
    return _verdict(effect.mean_square**0.5, effect.variance, enough, effect.before)


def _by_rank(sizes: np.ndarray, responses: np.ndarray) -> list[_Verdict]:
    """Judge sizes of shape (ranks, draws), given responses of shape (draws, rows, numbers).

    An idle part only adds to the scatter of the predictions, so a real one must stand out of that.
    """
    mean = responses.mean(axis=0, dtype=float)
    scatter = responses - mean
    scatter -= scatter.mean(axis=1, keepdims=True)  # No swap of rows sees a constant.
    variance = np.mean(np.sum(scatter**2, axis=-1))
    return [_verdict(size, variance, _ENOUGH_FOR_A_RANK, mean) for size in np.median(sizes, axis=1)]


def _verdict(size: float, variance: float, enough: float, responses: np.ndarray) -> _Verdict:
    # Rounding sets a floor under the variance, which point estimates would put at 0.
    evidence = size / max(variance**0.5, 1e-6 * size, 1e-30)
    spread = np.sqrt(responses.var(axis=0).sum())
    return _Verdict(size, evidence > enough and size > NEGLIGIBLE * spread, evidence)


def _table(parts: list[Part], verdicts: list[_Verdict]) -> pd.DataFrame:
    frame = pd.DataFrame(verdicts, pd.Index([part.label for part in parts]), list(_Verdict._fields))
    scales = [part.scale for part in parts]
    return frame if None in scales else frame.assign(scale=scales)


def fitted_scales(fit: Posterior, group: str) -> dict[str, np.ndarray]:
    """Give each layer's scale for each of its inputs (`UNIT`), or for all its weights."""
    return {k: np.sqrt(np.mean(v**2, axis=0)) for k, v in _scales_by_draw(fit, group).items()}


def _scales_by_draw(fit: Posterior, group: str) -> dict[str, np.ndarray]:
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
    return {name: np.sqrt(variances[name]) for name in fit.structure.given.layers}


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
