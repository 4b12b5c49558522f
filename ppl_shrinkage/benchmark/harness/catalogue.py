"""The benchmark's methods, by name."""

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.datasets import Dataset
from ppl_shrinkage.benchmark.harness.baselines import GaussianProcess, NGBoost
from ppl_shrinkage.benchmark.harness.methods import Method, Regressor, SampledNetwork
from ppl_shrinkage.benchmark.harness.paper import DRAWS, UnderDropout, VariationalEM
from ppl_shrinkage.benchmark.harness.real_table_methods import (
    BayesianDeepEnsemble,
    CatBoost,
    DefaultEstimator,
    Ridge,
)
from ppl_shrinkage.benchmark.harness.stock_numpyro import StockNumPyro
from ppl_shrinkage.benchmark.real_tables import RealTable
from ppl_shrinkage.inference.mcmc.nuts import NUTS

PAPER_METHODS: dict[str, Method] = {
    "ard": VariationalEM(ps.ARD),
    "add": VariationalEM(ps.ADD),
    "ard-add": VariationalEM(ps.ARDADD),
    "dropout": UnderDropout(ps.MonteCarloBound(DRAWS)),
    "dropout-iw": UnderDropout(ps.ImportanceWeightedBound(DRAWS)),
    "dropout-tail": UnderDropout(ps.TailAdaptive(DRAWS)),
}
METHODS: dict[str, Method] = {
    # Published log-likelihoods are densities, so a discrete likelihood would not be comparable.
    "default": Regressor({"likelihood": "continuous"}),
    **PAPER_METHODS,
    # These four fit one and the same model.
    "em": Regressor({"members": 1, "blocks": 0}),
    "iw-elbo": Regressor(
        {"members": 1, "blocks": 0, "objective": ps.ImportanceWeightedELBO(DRAWS)}
    ),
    "nuts": Regressor({"inference": "nuts"}),
    "nuts-hierarchical": Regressor(
        {"inference": "nuts", "prior": ps.ARD(parametrization=ps.Hierarchical())}
    ),
    "mcmc": Regressor({"inference": "mcmc"}),
    "mcmc-network": SampledNetwork(ps.GibbsHMC()),
    "nuts-network": SampledNetwork(NUTS()),
    "ngboost": NGBoost(),
    "gp": GaussianProcess(),
    "numpyro-stock": StockNumPyro(),
}
TABLE_METHODS: dict[str, Method] = {
    "default": DefaultEstimator(),
    "gaussian": DefaultEstimator({"likelihood": "gaussian"}),
    "catboost": CatBoost(),
    "ridge": Ridge(),
    "bde": BayesianDeepEnsemble(),
}


def methods_for(dataset: Dataset) -> dict[str, Method]:
    return TABLE_METHODS if isinstance(dataset, RealTable) else METHODS


def methods_that_obey(field: str) -> list[str]:
    """List the methods that read the given field of `Budget`."""
    return [name for name, method in (METHODS | TABLE_METHODS).items() if field in method.obeys]
