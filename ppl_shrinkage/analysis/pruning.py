"""Deciding what a fitted `Network` can do without."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from ppl_shrinkage.analysis.effects import LayerWatcher, output_of, response
from ppl_shrinkage.analysis.relevance import check_is_network
from ppl_shrinkage.analysis.surgery import Arrays, Member, cut_out, signals
from ppl_shrinkage.inference.factors import at_centres
from ppl_shrinkage.inference.guide import EMGuide, guide_for
from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Pruned, Record
from ppl_shrinkage.model.class_likelihoods import BernoulliLikelihood
from ppl_shrinkage.model.dropout import Dropout
from ppl_shrinkage.model.layers import LAYER_OUTPUT
from ppl_shrinkage.model.likelihoods import TARGET, LocationScale
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.support.checks import check_positive, not_a_fit
from ppl_shrinkage.support.compilation import Compiled
from ppl_shrinkage.support.randomness import RandomStream, key_words

DEFAULT_TOLERANCE = 0.01
# Blocks and inputs have the first claim on the tolerance, but must leave some for idle units.
_SHARE_BEFORE_UNITS = 0.75
_MOST_ROWS = 1024
_DRAWS, _DRAWS_TO_RANK_UNDER_DROPOUT = 64, 8


@singledispatch
def prune(fit: Any, *data: Any, tolerance: float = DEFAULT_TOLERANCE, key: Any = 0) -> Any:
    """A smaller copy of a variational fit of a `Network`, or of an estimator.

    Under `WeightARD` or `SparseVD`, the weights with log α ≥ 3 go first. Then blocks, inputs and
    units go, the least useful first, while the predictions stay within `tolerance`. Each leaves
    its average behind in the biases. The copy still takes all the original columns, and keeps no
    training rows. Its `pruned` (for an estimator, `pruned_`) says what went.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: The rows to judge by, as for `predict`; by default up to 1,024 training rows.
        tolerance: The mean KL divergence, in nats a row, by which removing blocks, inputs and units
            may move the predictive distribution. It is about the relative rise in RMSE.
        key: A JAX key or an integer, for the draws and the choice of rows.
    """
    raise not_a_fit("prune", fit)


@prune.register
def _(fit: Posterior, *data: Any, tolerance: float = DEFAULT_TOLERANCE, key: Any = 0) -> Posterior:
    network = check_is_network(fit, "prune")
    check_is_variational(fit._record)
    inputs = fit._rows_or(data, "prune")
    stacked = {name: value[None] for name, value in fit._params.items()}
    smaller, params, report = prune_members(network, stacked, inputs.rows[0], tolerance, key)
    if names := fit._record.column_names:
        report = replace(report, inputs=[names[position] for position in report.inputs])
    guide = EMGuide(smaller, point_estimates=fit.guide.family.point_estimates)
    record = replace(fit._record.compact(), pruned=report, departure="it has been pruned")
    params = {name: value[0] for name, value in params.items()}
    return Posterior(guide, params, fit._inputs.blank_row(), record)


def check_is_variational(record: Record) -> None:
    if record.is_sampled:
        raise ValueError(
            "NUTS's draws use different units for the same job, so no unit is dead in all of "
            "them. Prune a variational fit."
        )


def prune_members(
    network: Network, params: Mapping[str, np.ndarray], x: np.ndarray, tolerance: float, key: Any
) -> tuple[Network, Arrays, Pruned]:
    """Each member on its own. `params` have a leading member axis, before and after."""
    check_positive("tolerance", tolerance)
    words = key_words(key)
    x = x[np.random.default_rng(np.asarray(words)).permutation(len(x))[:_MOST_ROWS]]
    count = len(next(iter(params.values())))
    before = [Member.of(network, {k: v[i] for k, v in params.items()}) for i in range(count)]

    judge = _Judge(before[0].network, before[0].params, x, words)
    trimmed = [judge.trim(member.without_noisy_weights(), tolerance) for member in before]
    after = cut_out(trimmed)

    smaller = after[0].network
    busiest = max((member.live_blocks() for member in trimmed), key=len)
    idle = [name for name in network.block_names if name not in busiest]
    report = Pruned(
        inputs=sorted(set(range(x.shape[1])) - set(smaller.columns or ())),
        blocks=idle[: network.blocks - smaller.blocks],
        widths_before=list(network.hidden),
        widths_after=list(smaller.hidden),
        weights_before=sum(member.weight_count for member in before),
        weights_after=sum(member.weight_count for member in after),
    )
    return smaller, jax.tree.map(lambda *a: np.stack(a), *(m.params for m in after)), report


class _Judge:
    """It compares edited networks by their predictions on `x`, with the same random numbers."""

    def __init__(self, network: Network, params: Arrays, x: np.ndarray, words: Array) -> None:
        guide = guide_for(network, params)

        def compiled(draws: int) -> Compiled:
            def respond(params: Any, x: Array, words: Array) -> Any:
                def one(draw: Array) -> Any:
                    watcher = _RecordMeans(network)
                    run = guide.run(lambda: watcher(x), params, RandomStream(words, draw))
                    return response(run, [TARGET]), watcher.means

                return lax.map(one, jnp.arange(draws))

            return Compiled(respond)

        self._network, self._arguments = network, jax.device_put((x, words))
        self._carefully = compiled(_DRAWS)
        is_dropout = isinstance(network.prior, Dropout)
        self._quickly = compiled(_DRAWS_TO_RANK_UNDER_DROPOUT if is_dropout else 1)

    def trim(self, member: Member, tolerance: float) -> Member:
        reference = self._responses(member)
        if not np.isfinite(reference).all():
            raise ValueError("The predictions on these rows are not finite. Check their values.")

        def spent(edited: Member) -> float:
            return self._divergence(reference, self._responses(edited)) / tolerance

        for block in reversed(self._network.block_names):
            edited = member.without_block(block, self._means(member)[output_of(block)])
            member = edited if spent(edited) <= _SHARE_BEFORE_UNITS else member

        inputs, *hidden = range(len(signals(self._network)))
        member = self._without_most(member, [inputs], lambda m: spent(m) <= _SHARE_BEFORE_UNITS)
        return self._without_most(member, hidden, lambda m: spent(m) <= 1)

    def _without_most(
        self, member: Member, depths: list[int], is_close: Callable[[Member], bool]
    ) -> Member:
        means = self._means(member)
        units = self._least_useful_first(member, depths, means)
        too_many = bisect_left(
            range(1, len(units) + 1),
            True,
            key=lambda count: not is_close(self._without(member, units[:count], means)),
        )
        return self._without(member, units[:too_many], means)

    def _least_useful_first(
        self, member: Member, depths: list[int], means: Arrays
    ) -> list[tuple[int, int]]:
        live = member.live_units()
        units = [(depth, unit) for depth in depths for unit in np.flatnonzero(live[depth]).tolist()]
        reference = self._responses(member, quickly=True)

        def harm(unit: tuple[int, int]) -> float:
            edited = self._without(member, [unit], means)
            return self._divergence(reference, self._responses(edited, quickly=True))

        return sorted(units, key=harm)

    def _without(self, member: Member, units: list[tuple[int, int]], means: Arrays) -> Member:
        for depth, signal in enumerate(signals(self._network)):
            chosen = [unit for unit_depth, unit in units if unit_depth == depth]
            for reader in signal.readers if chosen else ():
                mask = np.isin(np.arange(len(means[reader])), chosen)
                member = member.without_units(reader, mask, means[reader])
        return member

    def _responses(self, member: Member, quickly: bool = False) -> np.ndarray:
        if quickly:
            return np.asarray(self._quickly(at_centres(member.params), *self._arguments)[0], float)
        return np.asarray(self._carefully(member.params, *self._arguments)[0], float)

    def _means(self, member: Member) -> Arrays:
        means = jax.device_get(self._carefully(member.params, *self._arguments)[1])
        return {name: value.mean(axis=0) for name, value in means.items()}

    def _divergence(self, first: np.ndarray, second: np.ndarray) -> float:
        """The mean KL between two predictives, from responses of shape (draws, rows, numbers)."""
        likelihood = self._network.likelihood
        if isinstance(likelihood, LocationScale):
            (mean, variance), (other_mean, other) = map(_gaussian_moments, (first, second))
            shifts = (mean - other_mean) ** 2
            # Rows of large variance would forgive a shift that the RMSE does not.
            shift = np.maximum((shifts / other).mean(axis=0), shifts.mean(0) / other.mean(0))
            terms = 0.5 * (np.log(other / variance) + variance / other - 1 + shift)
        else:
            p, q = first.mean(axis=0), second.mean(axis=0)
            if isinstance(likelihood, BernoulliLikelihood):
                p, q = np.hstack([p, 1 - p]), np.hstack([q, 1 - q])
            terms = special.kl_div(p, q + 1e-12)
        return float(terms.sum(axis=1).mean())


def _gaussian_moments(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    location, scale = np.split(responses, 2, axis=-1)
    return location.mean(axis=0), location.var(axis=0) + np.mean(scale**2, axis=0)


class _RecordMeans(LayerWatcher):
    """The mean over the rows of what each layer reads, and of what it adds if it is a block."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.means: dict[str, Array] = {}

    def postprocess_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT:
            self.means[self.layer_name] = msg["args"][0].mean(axis=0)
            self.means[output_of(self.layer_name)] = self.fn.activate(msg["value"]).mean(axis=0)
