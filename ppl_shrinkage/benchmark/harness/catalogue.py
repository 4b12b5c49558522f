"""The benchmark's methods, by name."""

from ppl_shrinkage.benchmark.harness.methods import Method, Regressor
from ppl_shrinkage.benchmark.harness.paper import DRAWS, UnderDropout, VariationalEM
from ppl_shrinkage.benchmark.harness.peers import GaussianProcess, NGBoost, StockNumPyro
from ppl_shrinkage.inference.svi.noise_objectives import (
    ImportanceWeightedBound,
    MonteCarloBound,
    TailAdaptive,
)
from ppl_shrinkage.inference.svi.objectives import ImportanceWeightedELBO
from ppl_shrinkage.model.priors.parametrizations import Hierarchical
from ppl_shrinkage.model.priors.structures import ADD, ARD, ARDADD

PAPER_METHODS: dict[str, Method] = {
    "ard": VariationalEM(ARD),
    "add": VariationalEM(ADD),
    "ard-add": VariationalEM(ARDADD),
    "dropout": UnderDropout(MonteCarloBound(DRAWS)),
    "dropout-iw": UnderDropout(ImportanceWeightedBound(DRAWS)),
    "dropout-tail": UnderDropout(TailAdaptive(DRAWS)),
}
METHODS: dict[str, Method] = {
    "default": Regressor(),
    **PAPER_METHODS,
    # These four fit one and the same model.
    "em": Regressor({"members": 1, "blocks": 0}),
    "iw-elbo": Regressor({"members": 1, "blocks": 0, "objective": ImportanceWeightedELBO(DRAWS)}),
    "nuts": Regressor({"inference": "nuts"}),
    "nuts-hierarchical": Regressor(
        {"inference": "nuts", "prior": ARD(parametrization=Hierarchical())}
    ),
    "ngboost": NGBoost(),
    "gp": GaussianProcess(),
    "numpyro-stock": StockNumPyro(),
}


def methods_that_obey(field: str) -> list[str]:
    """`field` is one of `Budget`'s."""
    return [name for name, method in METHODS.items() if field in method.obeys]
