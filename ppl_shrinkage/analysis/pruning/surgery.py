"""Editing a `Network`'s variational parameters: switching parts off, and cutting them out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np

from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.model.factors import Factor, Gaussian, factor_of, mean_name, site_of
from ppl_shrinkage.model.layers.layer import BIAS, WEIGHT
from ppl_shrinkage.model.network import SKIP, Network
from ppl_shrinkage.model.priors.base import BLOCK, UNIT
from ppl_shrinkage.model.priors.parametrizations import Expanded
from ppl_shrinkage.model.priors.per_weight import PRUNING_LOG_ALPHA, PerWeight


class Signal(NamedTuple):
    """The inputs, or one hidden layer's units: the layers that write them, and that read them."""

    writers: list[str]
    readers: list[str]


def signals(network: Network) -> list[Signal]:
    """List the signals in order of depth. Residual blocks both read and write the last."""
    names = pairwise([None, *network.hidden_names, "output"])
    by_depth = [Signal([writer] if writer else [], [reader or ""]) for writer, reader in names]
    blocks = network.block_names
    by_depth[-1] = Signal(by_depth[-1].writers + blocks, [*blocks, "output"])
    by_depth[0].readers.extend([SKIP] * network.skip)
    return by_depth


@dataclass(frozen=True)
class Member:
    """One fitted network. A weight that is off has a mean of exactly 0 and no spread."""

    network: Network
    params: Arrays

    @classmethod
    def each_of(cls, fit: Posterior) -> list["Member"]:
        """Take the members of a network's fit, as factors with its moments."""
        network, params = fit.model, fit.as_factors("prune").stacked_params
        if isinstance(network.prior, PerWeight):
            network = replace(network, prior=replace(network.prior, multiplicative=False))
        return [cls(network, {k: v[i] for k, v in params.items()}) for i in range(fit.members)]

    def weights(self, layer: str) -> np.ndarray:
        return self.params[mean_name(f"{layer}_weight")]

    @property
    def weight_count(self) -> int:
        return sum(int(np.count_nonzero(self.weights(name))) for name in self.network.layer_names)

    def without_noisy_weights(self) -> "Member":
        """Under a per-weight prior, switch off the weights with a large α."""
        member = self
        for name in self.network.layer_names if isinstance(self.network.prior, PerWeight) else ():
            site = f"{name}_weight"
            log_alpha = cast(Gaussian, factor_of(self.params, site)).log_alpha
            member = member.switched_off(site, np.asarray(log_alpha >= PRUNING_LOG_ALPHA))
        return member

    def without_units(self, reader: str, units: np.ndarray, means: np.ndarray) -> "Member":
        """`reader` takes the masked `units` to be at their `means`, through its bias."""
        return self.shifted(reader, units * means).switched_off(f"{reader}_weight", units[:, None])

    def without_block(self, block: str, mean_output: np.ndarray) -> "Member":
        """The layers after `block` take it to add its mean, through their biases."""
        member = self.switched_off(f"{block}_weight", True).switched_off(f"{block}_bias", True)
        names = signals(self.network)[-1].readers
        for reader in names[names.index(block) + 1 :]:
            member = member.shifted(reader, mean_output)
        return member

    def live_blocks(self) -> list[str]:
        def is_live(name: str) -> bool:
            return bool(self.weights(name).any() or self.params[mean_name(f"{name}_bias")].any())

        return list(filter(is_live, self.network.block_names))

    def live_units(self) -> list[np.ndarray]:
        """Give, for each signal, a mask of the units that reach the output."""
        masks: list[np.ndarray] = []
        for signal in reversed(signals(self.network)):
            *blocks, last = (name for name in signal.readers if name != SKIP)
            live = (self.weights(last)[:, masks[0]] if masks else self.weights(last)).any(axis=1)
            for block in reversed(blocks):
                live = live | self.weights(block)[:, live].any(axis=1)
            if SKIP in signal.readers:
                live = live | self.weights(SKIP).any(axis=1)
            masks.insert(0, np.asarray(live))
        return masks

    def switched_off(self, site: str, where: np.ndarray | bool) -> "Member":
        return self._with(site, factor_of(self.params, site).switched_off(where))

    def shifted(self, reader: str, shift: np.ndarray) -> "Member":
        """Add to the bias what the weights would make of `shift`, in mean and in variance."""
        if not self.weights(reader).any():
            return self  # it is off, and stays so
        prior = self.network.prior
        prior = prior if reader in self.network.block_names else prior.outside_blocks()
        scales, noise = prior.scale_priors(), prior.drawn_noise()
        # Noise on the inputs alone misses the bias, which must make up for its mean.
        if noise and isinstance(prior.parametrization, Expanded) and BLOCK not in scales:
            shift = shift * noise.mean
        weights, bias = (factor_of(self.params, f"{reader}_{part}") for part in ("weight", "bias"))
        return self._with(f"{reader}_bias", bias.plus_product(shift, weights))

    def _with(self, site: str, factor: Factor) -> "Member":
        return replace(self, params=self.params | factor.params(site))


def cut_out(members: Sequence[Member]) -> list[Member]:
    """Remove what is off. All get one architecture: the smallest that holds each of them."""
    network = members[0].network
    masks = [member.live_units() for member in members]
    columns = np.flatnonzero(np.any([mask[0] for mask in masks], axis=0))
    widths = [max(1, *(int(m[i].sum()) for m in masks)) for i in range(1, len(masks[0]))]
    blocks = max(len(member.live_blocks()) for member in members)
    if not network.hidden and len(columns) == 0:
        columns = np.arange(1)  # the inputs are the blocks' width too
    if callable(network.activation) and np.any(network.activate(jnp.zeros((1, 1)))):
        blocks = network.blocks  # a block of zeros would still add a constant
    smaller = replace(
        network,
        hidden=widths,
        blocks=blocks,
        prior=network.prior if blocks else network.prior.outside_blocks(),
        columns=[network.columns[i] if network.columns else i for i in columns.tolist()],
    )
    cut = []
    for member, mask in zip(members, masks, strict=True):
        units = [columns, *map(_first_live, mask[1:], widths)]
        is_live = np.isin(network.block_names, member.live_blocks())
        kept_blocks = [network.block_names[index] for index in _first_live(is_live, blocks)]
        cut.append(Member(smaller, _take(member, units, kept_blocks, smaller)))
    return cut


def _first_live(is_live: np.ndarray, count: int) -> np.ndarray:
    """Give the positions of the live entries, made up to `count` with dead ones."""
    return np.sort(np.argsort(~is_live, kind="stable")[:count])


def _take(member: Member, units: list[np.ndarray], blocks: list[str], smaller: Network) -> Arrays:
    old = member.network
    rows: Arrays = {}
    columns = dict.fromkeys(["output", SKIP], np.arange(member.weights("output").shape[1]))
    for signal, kept in zip(signals(old), units, strict=True):
        rows |= dict.fromkeys(signal.readers, kept)
        columns |= dict.fromkeys(signal.writers, kept)
    kept_layers = [n for n in old.layer_names if n in blocks or n not in old.block_names]
    names = dict(zip(kept_layers, smaller.layer_names, strict=True))
    params = {}
    for name, value in member.params.items():
        layer, _, rest = name.partition("_")
        if layer in names:
            role, inputs = site_of(rest), len(member.weights(layer))
            if role == WEIGHT:
                value = value[..., rows[layer], :]
            if role in (WEIGHT, BIAS):
                value = value[..., columns[layer]]
            elif role == UNIT:  # After the inputs' scales, a block has one for its bias.
                value = np.r_[value[rows[layer]], value[inputs:]]
            params[f"{names[layer]}_{rest}"] = value
        elif layer not in old.block_names:
            params[name] = value
    return params
