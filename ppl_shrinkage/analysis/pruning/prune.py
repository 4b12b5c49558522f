"""A smaller copy of a fit, and the report of what went."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl_shrinkage.analysis.pruning.surgery import Member, cut_out
from ppl_shrinkage.analysis.pruning.trimmer import Trimmer
from ppl_shrinkage.analysis.relevance import check_is_network
from ppl_shrinkage.analysis.view import Fit, view_of
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Departure, Pruned
from ppl_shrinkage.inference.source import Key
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.support.checks import check_positive

DEFAULT_TOLERANCE = 0.01
_MOST_ROWS = 1024


def prune(fit: Fit, *data: Any, tolerance: float = DEFAULT_TOLERANCE, key: Key = 0) -> Any:
    """A smaller copy of a `Network`'s fit by `fit_svi` or `fit_laplace`, or of an estimator.

    Under `WeightARD` or `SparseVD`, the weights with log α ≥ 3 go first. Then blocks, inputs and
    units go, the least useful first, while the predictions stay within `tolerance`. Each leaves
    its average behind in the biases. The copy still takes all the original columns, and keeps no
    training rows. Its `pruned` (for an estimator, `pruned_`) says what went. Of an
    importance-weighted fit, it prunes the guide, and keeps that guide's predictions. An ensemble is
    judged as a whole, and its members keep one architecture.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: The rows to judge by, as for `predict`; by default up to 1,024 training rows,
            if the fit has kept them.
        tolerance: The mean KL divergence, in nats a row, by which removing blocks, inputs and units
            may move the predictive distribution. It is about the relative rise in RMSE.
        key: A JAX key or an integer, for the draws and the choice of rows.
    """
    return view_of(fit).pruned(data, tolerance, key)


def pruned_copy(fit: Posterior, data: tuple[Any, ...], tolerance: float, key: Key) -> Posterior:
    """Prune a fit. Its report names the inputs that went by their positions."""
    network = check_is_network(fit, "prune")
    if network.offsets:
        raise ValueError(
            "prune does not take a network with offsets, as monotonic_cst makes. Use the fit as it "
            "is, or fit it again without them."
        )
    fit = fit.as_factors("prune")
    before = Member.each_of(fit)
    check_positive("tolerance", tolerance)
    x = fit.given_or_training_rows(data, "prune").rows[0]
    x = x[np.random.default_rng(np.asarray(as_key_data(key))).permutation(len(x))[:_MOST_ROWS]]
    plain = replace(fit, model=before[0].network, inputs=Inputs((x,)))

    trimmed = Trimmer(plain, key).trim([m.without_noisy_weights() for m in before], tolerance)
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
    params = jax.tree.map(lambda *arrays: np.stack(arrays), *(member.params for member in after))
    record = replace(fit.record, pruned=report, departure=Departure.PRUNED, history={})
    record = replace(record, evidence=None, leave_one_out=None)
    return Posterior(smaller, fit.source, params, fit.inputs, record).without_rows()
