"""A smaller copy of a fit, and the report of what went."""

from collections.abc import Mapping
from dataclasses import replace
from functools import singledispatch
from typing import Any

import jax
import numpy as np

from ppl_shrinkage.analysis.pruning.surgery import Arrays, Member, cut_out
from ppl_shrinkage.analysis.pruning.trimmer import Judge
from ppl_shrinkage.analysis.relevance import check_is_network
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Pruned, Record
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.support.checks import check_positive, not_a_fit
from ppl_shrinkage.support.randomness import as_key_data

DEFAULT_TOLERANCE = 0.01
_MOST_ROWS = 1024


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
    """`params` have a leading member axis, before and after."""
    check_positive("tolerance", tolerance)
    key_data = as_key_data(key)
    x = x[np.random.default_rng(np.asarray(key_data)).permutation(len(x))[:_MOST_ROWS]]
    count = len(next(iter(params.values())))
    before = [Member.of(network, {k: v[i] for k, v in params.items()}) for i in range(count)]

    judge = Judge(before[0].network, before[0].params, x, key_data)
    trimmed = judge.trim([member.without_noisy_weights() for member in before], tolerance)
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
