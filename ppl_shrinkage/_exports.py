"""The public names. Each is a promise: programs written against it keep working."""

from ppl_shrinkage.estimators.loading import load
from ppl_shrinkage.estimators.regressor import ShrinkageRegressor
from ppl_shrinkage.inference.divergence import DivergenceError
from ppl_shrinkage.inference.guide import EMGuide
from ppl_shrinkage.inference.objectives import ShrinkageELBO
from ppl_shrinkage.inference.output_estimators import (
    Flipout,
    LocalReparametrization,
    WeightSampling,
)
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.svi import fit_svi
from ppl_shrinkage.model.layers import dense
from ppl_shrinkage.model.likelihoods import (
    FixedNoise,
    GaussianLikelihood,
    InputDependentNoise,
    LearnedNoise,
    StudentTLikelihood,
)
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.parametrizations import Expanded, Hierarchical
from ppl_shrinkage.model.scales import Flat, HalfCauchy, Hyperprior, InverseGamma, LogUniform
from ppl_shrinkage.model.structures import ADD, ARD, ARDADD, FixedScale
from ppl_shrinkage.support.archive import ModelFileError

__all__ = [
    "ADD",
    "ARD",
    "ARDADD",
    "DivergenceError",
    "EMGuide",
    "Expanded",
    "FixedNoise",
    "FixedScale",
    "Flat",
    "Flipout",
    "GaussianLikelihood",
    "HalfCauchy",
    "Hierarchical",
    "Hyperprior",
    "InputDependentNoise",
    "InverseGamma",
    "LearnedNoise",
    "LocalReparametrization",
    "LogUniform",
    "ModelFileError",
    "Network",
    "Posterior",
    "ShrinkageELBO",
    "ShrinkageRegressor",
    "StudentTLikelihood",
    "WeightSampling",
    "dense",
    "fit_svi",
    "load",
]
