"""Deciding what a fitted `Network` can do without."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_shrinkage.analysis.effects import output_of
from ppl_shrinkage.analysis.pruning.surgery import Member, signals
from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.inference.outcomes import Outcomes
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Arrays, Draw, Key
from ppl_shrinkage.inference.trace import LayerWatcher, Model
from ppl_shrinkage.model.factors import at_centres
from ppl_shrinkage.model.layers.layer import LAYER_OUTPUT
from ppl_shrinkage.model.likelihoods.base import TARGET

# Blocks and inputs have the first claim on the tolerance, but must leave some for idle units.
_SHARE_BEFORE_UNITS = 0.75
_DRAWS, _DRAWS_TO_RANK_UNDER_DROPOUT = 64, 8
Members = list[Member]
#: A signal's depth, and a position in it.
Unit = tuple[int, int]


class Trimmer:
    """It compares edited members by their predictions on a fit's rows, with the same draws.

    An ensemble is judged as a whole, since much of what one member loses averages out.
    """

    def __init__(self, fit: Posterior, key: Key) -> None:
        def respond(draw: Draw) -> tuple[Array, dict[str, Array]]:
            watcher = _RecordMeans(draw.model)
            run = draw.run(watcher)
            predicted = Outcomes(run, [TARGET]).response()
            shapes = (run.sites[name]["value"] for name in self._network.likelihood.shape_sites)
            parts = [predicted, *(values.reshape(len(predicted), -1) for values in shapes)]
            return jnp.hstack(parts), watcher.means

        def over_draws(draws: int) -> Callable[[Arrays], Any]:
            function = fit.member(0).map_draws(respond, draws, key)
            return lambda params: function(inputs, params={k: v[None] for k, v in params.items()})

        self._network, inputs = fit.model, jax.device_put(fit.inputs)
        self._is_linearised = fit.is_linearised
        self._carefully = over_draws(_DRAWS)
        is_dropout = self._network.prior.drawn_noise()
        self._quickly = over_draws(_DRAWS_TO_RANK_UNDER_DROPOUT if is_dropout else 1)

    def trim(self, members: Members, tolerance: float) -> Members:
        reference = self._pooled(members)
        if not np.isfinite(reference).all():
            raise ValueError("The predictions on these rows are not finite. Check their values.")

        def within(share: float) -> Callable[[Members], bool]:
            return lambda edited: (
                self._divergence(reference, self._pooled(edited)) <= share * tolerance
            )

        while any(member.live_blocks() for member in members):
            shallower = [self._without_a_block(member) for member in members]
            if not within(_SHARE_BEFORE_UNITS)(shallower):
                break
            members = shallower
        inputs, *hidden = range(len(signals(self._network)))
        members = self._without_most(members, [inputs], within(_SHARE_BEFORE_UNITS), together=True)
        return self._without_most(members, hidden, within(1), together=False)

    def _without_a_block(self, member: Member) -> Member:
        means, harm = self._means(member), self._harm_to(member)
        edits = [member.without_block(b, means[output_of(b)]) for b in member.live_blocks()]
        return min(edits, key=harm, default=member)

    def _without_most(
        self,
        members: Members,
        depths: list[int],
        is_close: Callable[[Members], bool],
        together: bool,
    ) -> Members:
        """Remove as many units as can go. With `together`, all the members lose the same ones."""
        means = [self._means(member) for member in members]
        harms = [self._harms(*pair, depths) for pair in zip(members, means, strict=True)]
        if together:
            total = Counter[Unit]()
            for member_harms in harms:
                total.update(member_harms)
            harms = [dict(total)] * len(members)
        orders = [sorted(member_harms, key=member_harms.__getitem__) for member_harms in harms]
        longest = max(map(len, orders))

        def edited(count: int) -> Members:
            # The widest member sets the width, so the others need not go below it.
            lost = [order[: max(0, len(order) - longest + count)] for order in orders]
            return list(map(self._without, members, lost, means))

        return edited(
            bisect_left(range(1, longest + 1), True, key=lambda n: not is_close(edited(n)))
        )

    def _harms(self, member: Member, means: Arrays, depths: list[int]) -> dict[Unit, float]:
        live, harm = member.live_units(), self._harm_to(member)
        units = [(depth, unit) for depth in depths for unit in np.flatnonzero(live[depth]).tolist()]
        return {unit: harm(self._without(member, [unit], means)) for unit in units}

    def _harm_to(self, member: Member) -> Callable[[Member], float]:
        reference = self._responses(member, quickly=True)
        return lambda edited: self._divergence(reference, self._responses(edited, quickly=True))

    def _without(self, member: Member, units: list[Unit], means: Arrays) -> Member:
        for depth, signal in enumerate(signals(self._network)):
            chosen = [unit for unit_depth, unit in units if unit_depth == depth]
            for reader in signal.readers if chosen else ():
                mask = np.isin(np.arange(len(means[reader])), chosen)
                member = member.without_units(reader, mask, means[reader])
        return member

    def _pooled(self, members: Members) -> np.ndarray:
        return np.concatenate([self._responses(member) for member in members])

    def _responses(self, member: Member, quickly: bool = False) -> np.ndarray:
        if quickly:
            return np.asarray(self._quickly(at_centres(member.params))[0], float)
        return np.asarray(self._carefully(member.params)[0], float)

    def _means(self, member: Member) -> Arrays:
        if self._is_linearised:  # There a unit's mean is its value at the mean weights.
            means = self._quickly(at_centres(member.params))[1]
        else:
            means = self._carefully(member.params)[1]
        return {name: value.mean(axis=0) for name, value in means.items()}

    def _divergence(self, first: np.ndarray, second: np.ndarray) -> float:
        """The mean KL between two predictives, from responses of shape (draws, rows, numbers)."""
        return float(self._network.likelihood.divergence(first, second).mean())


class _RecordMeans(LayerWatcher):
    """The mean over the rows of what each layer reads, and of what it adds if it is a block."""

    def __init__(self, network: Model) -> None:
        super().__init__(network)
        self.means: dict[str, Array] = {}

    def postprocess_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT:
            self.means[self.layer_name] = msg["args"][0].mean(axis=0)
            self.means[output_of(self.layer_name)] = self.fn.activate(msg["value"]).mean(axis=0)
