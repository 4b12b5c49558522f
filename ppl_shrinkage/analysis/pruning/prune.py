"""A smaller copy of a fit, and the report of what went."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl_shrinkage.analysis.pruning.surgery import Member, cut_out
from ppl_shrinkage.analysis.pruning.trimmer import Trimmer
from ppl_shrinkage.analysis.relevance import check_is_network
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Departure, Pruned
from ppl_shrinkage.inference.svi.members import VariationalMembers
from ppl_shrinkage.runtime.randomness import as_key_data
from ppl_shrinkage.support.checks import check_positive

DEFAULT_TOLERANCE = 0.01
_MOST_ROWS = 1024


def pruned_copy(fit: Posterior, data: tuple[Any, ...], tolerance: float, key: Any) -> Posterior:
    """Its report gives the inputs that went by their positions."""
    network = check_is_network(fit, "prune")
    before = [Member.of(network, fit.member(i).factors("prune")) for i in range(fit.members)]
    check_positive("tolerance", tolerance)
    x = fit.given_or_training_rows(data, "prune").rows[0]
    x = x[np.random.default_rng(np.asarray(as_key_data(key))).permutation(len(x))[:_MOST_ROWS]]
    source = VariationalMembers(replace(fit.guide.family, refine_scales=False))
    plain = replace(fit, model=before[0].network, source=source, inputs=Inputs((x,)))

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
    record = replace(fit.record, pruned=report, departure=Departure.PRUNED)
    return Posterior(smaller, source, params, fit.inputs, record).without_rows()
