"""From members that were fitted by the evidence to the arrays of a `Network`."""

from dataclasses import replace
from typing import cast

import numpy as np

from ppl_shrinkage.estimators.recipe.column_effects import ColumnEffects
from ppl_shrinkage.estimators.recipe.settings import Settings
from ppl_shrinkage.evidence.layers import Layers
from ppl_shrinkage.model.factors import Correlated, variance_name
from ppl_shrinkage.model.likelihoods.location_scale import NOISE, InputDependentNoise
from ppl_shrinkage.model.network import SKIP
from ppl_shrinkage.predict.linearised import MARGINALS, LinearisedNetwork
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.predict.targets.numbers import has_known_noise
from ppl_shrinkage.predict.weights import Arrays, FactorWeights

_DRAWS, _LEAST_VARIANCE = 128, 1e-24


def linearised_network(
    settings: Settings,
    target: Target,
    members: list[Layers],
    effects: ColumnEffects,
    key_data: np.ndarray,
) -> LinearisedNetwork:
    width = max(len(member.unit_variances) for member in members)
    network = replace(
        settings.network,
        hidden=(width,) if width else (),
        skip=width > 0,
        blocks=0,
        prior=settings.network.prior.outside_blocks(),
        likelihood=target.likelihood,
    )
    each = [_params(member, width, target, effects.feature_variances) for member in members]
    params = {name: np.stack([member[name] for member in each]) for name in each[0]}
    return LinearisedNetwork(
        network,
        FactorWeights(params, MARGINALS),
        len(effects.feature_variances),
        key_data,
        draws_per_member=max(2, -(-(settings.draws or _DRAWS) // len(members))),
        # Only a calibrated predictive reads no more than two moments of each member.
        propagates=len(members) > 1 and not has_known_noise(target.likelihood),
    )


def reading_only(model: FittedModel, is_kept: np.ndarray) -> FittedModel:
    """Drop the features of the other columns, and those that no member reads."""
    params = cast(FactorWeights, model.network.weights).params
    readers = ("hidden0", SKIP) if model.network.network.hidden else ("output",)
    is_read = np.any([params[f"{name}_weight.mean"].any(axis=(0, 2)) for name in readers], axis=0)
    is_offset = np.arange(len(is_read)) < len(model.network.network.offsets)
    kept = np.flatnonzero(is_offset | (is_read & is_kept[model.encoder.feature_columns]))
    params = params | {
        name: values.take(kept, axis=-1 if "_unit" in name else -2)
        for name, values in params.items()
        if name.startswith(readers) and "_bias" not in name
    }
    network = replace(
        model.network, weights=replace(model.network.weights, params=params), inputs=len(kept)
    )
    encoder = replace(model.encoder, features=model.encoder.features.take(kept))
    return replace(model, encoder=encoder, network=network)


def _params(layers: Layers, width: int, target: Target, feature_variances: np.ndarray) -> Arrays:
    """Name a member's arrays as a `Posterior` does, with idle units to make up the width."""

    def widened(values: np.ndarray, axis: int = -1) -> np.ndarray:
        padding = np.zeros((values.ndim, 2), int)
        padding[axis, 1] = width - values.shape[axis]
        return np.pad(values, padding)

    targets, bias, sites = len(target.names), layers.output_bias, {}
    outputs = np.arange(bias.shape[1])
    if target.likelihood.latent_shapes(targets):  # A constant noise is a site of its own.
        noises = outputs[targets : 2 * targets]
        log_noise = np.log(InputDependentNoise().scale_for(bias[:1, noises], targets, {}))
        sites[NOISE], outputs = (
            np.pad(log_noise, [(0, len(bias) - 1), (0, 0)]),
            np.delete(outputs, noises),
        )
    sites |= {"output_weight": layers.linear_weight[..., outputs], "output_bias": bias[:, outputs]}
    variances = {"output": feature_variances}
    if width:
        sites |= {
            "hidden0_weight": widened(layers.hidden_weight),
            "hidden0_bias": widened(layers.hidden_bias),
            f"{SKIP}_weight": sites["output_weight"],
            f"{SKIP}_bias": 0 * sites["output_bias"],
            "output_weight": widened(layers.output_weight[..., outputs], axis=-2),
        }
        variances = dict.fromkeys(["hidden0", SKIP], feature_variances)
        variances["output"] = widened(layers.unit_variances)

    params = {
        variance_name(f"{layer}_unit"): values.clip(min=_LEAST_VARIANCE).astype(np.float32)
        for layer, values in variances.items()
    }
    for site, values in sites.items():
        log_std = np.log(np.mean(values[1:] ** 2, axis=0) + np.float32(_LEAST_VARIANCE)) / 2
        params |= Correlated(values[0], log_std, values[1:]).params(site)
    return params
