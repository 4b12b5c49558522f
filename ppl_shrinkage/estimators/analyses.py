"""How the functions of `analysis` read an estimator."""

from copy import copy
from dataclasses import replace
from typing import Any

import pandas as pd

from ppl_shrinkage.analysis.diagnostics import Diagnosis, diagnose, run_checks
from ppl_shrinkage.analysis.export import to_arviz
from ppl_shrinkage.analysis.fits import single_network
from ppl_shrinkage.analysis.forecasts import Forecast, forecast
from ppl_shrinkage.analysis.pruning.prune import DEFAULT_TOLERANCE, prune
from ppl_shrinkage.analysis.relevance import KINDS, relevance
from ppl_shrinkage.estimators.base import ShrinkageEstimator
from ppl_shrinkage.estimators.export import export
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.support.checks import check_choice


@single_network.register
def _(fit: ShrinkageEstimator) -> Posterior:
    fitted = fit._checked_fit()
    record = replace(fitted.fit.record, column_names=fitted.input_names)
    return replace(fitted.fit, record=record).member(0)


@forecast.register
def _(fit: ShrinkageEstimator, *data: Any, key: Any = 0) -> Forecast:
    if len(data) != 2:
        raise ValueError("This needs rows to judge by. Pass held-out rows X and their targets y.")
    x, y = fit._encoded(*data)
    return fit._fitted.forecast(fit._fitted.fit.predictive_by_block(x), y)


@diagnose.register
def _(fit: ShrinkageEstimator, *data: Any, key: Any = 0) -> Diagnosis:
    return diagnose_with(fit, forecast(fit, *data) if data else None, key)


def diagnose_with(fit: ShrinkageEstimator, held_out: Forecast | None, key: Any = 0) -> Diagnosis:
    trained = fit._checked_fit().fit
    posterior = trained.all_members() if trained.ensemble.members > 1 else trained.member(0)
    return run_checks(posterior, held_out, key)


@to_arviz.register
def _(fit: ShrinkageEstimator, *, draws: int | None = None, key: Any = 0) -> Any:
    return export(fit._checked_fit(), draws, key).build()


@relevance.register
def _(fit: ShrinkageEstimator, *data: Any, of: str = "inputs", key: Any = 0) -> pd.DataFrame:
    check_choice("of", of, KINDS)
    if of == "inputs":
        if data:
            raise ValueError(
                "An estimator measures its columns on its own training rows. Leave out the data."
            )
        return fit.relevance()
    trained, encoded = fit._checked_fit().fit, fit._encoded(*data)
    members = range(trained.ensemble.members)
    frames = [relevance(trained.member(index), *encoded, of=of, key=key) for index in members]
    return pd.concat(frames, keys=members, names=["member"]) if frames[1:] else frames[0]


@prune.register
def _(
    fit: ShrinkageEstimator, *data: Any, tolerance: float = DEFAULT_TOLERANCE, key: Any = 0
) -> ShrinkageEstimator:
    smaller = copy(fit)
    table = fit._table(data[0]) if data else None
    smaller._fitted = fit._checked_fit().pruned(table, tolerance, key)
    return smaller
