"""What a user can ask of any fit, a `Posterior` or an estimator."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ppl_shrinkage.analysis.diagnostics import Diagnosis
from ppl_shrinkage.analysis.forecasts import Forecast
from ppl_shrinkage.analysis.pruning.prune import DEFAULT_TOLERANCE
from ppl_shrinkage.analysis.relevance import KINDS, relevance_of
from ppl_shrinkage.analysis.view import view_of
from ppl_shrinkage.support.checks import check_choice


def relevance(
    fit: Any, *data: Any, of: str = "inputs", layer: str | None = None, key: Any = 0
) -> pd.DataFrame:
    """How much each input, hidden unit or residual block does to the predictions.

    A part is given the value it has on another row. Its relevance is the root mean square change
    in the predicted mean and noise scale, or in the class probabilities, over √2. For a part whose
    contribution simply adds, that is the contribution's standard deviation.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: The rows to measure on, as for `predict`; by default up to 512 training rows.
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


def diagnose(fit: Any, *data: Any, key: Any = 0) -> Diagnosis:
    """Say what is wrong with a fit, and what to change.

    A sampled fit is checked for divergences, slow or stuck chains, and the R-hat and effective
    sample size of its predictions and noise. A variational fit is checked for a bound that is still
    rising, a network shrunk to nothing, and signal that is called noise. Where leave-one-out
    applies, the Pareto k are checked too. A note says when under half of the hidden units have a
    weight two standard deviations from 0.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: Held-out rows with their targets, which add a check of calibration.
        key: A JAX key or an integer, for the draws.

    Returns:
        An object with `ok`, `problems`, `measures` and `notes`, which prints as sentences.
    """
    view = view_of(fit)
    return view.diagnosis(view.forecast(data, key) if data else None, key)


def prune(fit: Any, *data: Any, tolerance: float = DEFAULT_TOLERANCE, key: Any = 0) -> Any:
    """A smaller copy of a variational fit of a `Network`, or of an estimator.

    Under `WeightARD` or `SparseVD`, the weights with log α ≥ 3 go first. Then blocks, inputs and
    units go, the least useful first, while the predictions stay within `tolerance`. Each leaves
    its average behind in the biases. The copy still takes all the original columns, and keeps no
    training rows. Its `pruned` (for an estimator, `pruned_`) says what went. Of an
    importance-weighted fit, it prunes the guide, and keeps that guide's predictions. An ensemble is
    judged as a whole, and its members keep one architecture.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        *data: The rows to judge by, as for `predict`; by default up to 1,024 training rows.
        tolerance: The mean KL divergence, in nats a row, by which removing blocks, inputs and units
            may move the predictive distribution. It is about the relative rise in RMSE.
        key: A JAX key or an integer, for the draws and the choice of rows.
    """
    return view_of(fit).pruned(data, tolerance, key)


def to_arviz(
    fit: Any,
    *,
    draws: int | None = None,
    key: Any = 0,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
) -> Any:
    """A fit as an `InferenceData` (ArviZ 0.23) or a `DataTree` (ArviZ 1.x).

    It has the groups `posterior`, `prior`, `posterior_predictive`, `prior_predictive`,
    `log_likelihood`, `observed_data`, `constant_data` and `sample_stats`. An improper prior has no
    prior groups. A fit that is no posterior has no `log_likelihood`, since PSIS-LOO would be wrong;
    an estimator's ensemble has `out_of_fold` in its place. The attributes say what is missing.

    The rows are the dimension `row`, and `_index` follows a plate's name that a site has too.
    `constant_data` holds the model's array arguments: the first as `x`, and the others by name. A
    variational fit's `sample_stats` has each draw's log joint `lp`, and its history along `step`.

    Args:
        fit: A `Posterior`, or a fitted estimator.
        draws: For a variational fit, by default 1,000, as one chain, so that no R-hat is computed.
            For a sampled fit, the most to keep of each chain; by default all.
        key: A JAX key or an integer, for the draws.
        coords: Labels for the entries of dimensions, by name. A plate is a dimension of its name.
        dims: Names for a variable's dimensions, after the chain and the draw.
    """
    return view_of(fit).export(draws, key).labelled(coords or {}, dims or {}).build()


def forecast(fit: Any, *data: Any, key: Any = 0) -> Forecast:
    """What a fit predicts for rows with their targets."""
    return view_of(fit).forecast(data, key)
