"""The public names. Each is a promise: programs written against it keep working."""

from ppl_shrinkage.analysis.comparison import compare
from ppl_shrinkage.analysis.diagnostics import diagnose
from ppl_shrinkage.analysis.export import to_arviz
from ppl_shrinkage.analysis.jensen.gap import jensen_gap
from ppl_shrinkage.analysis.plots.history import plot_history
from ppl_shrinkage.analysis.plots.noise import plot_noise_variances
from ppl_shrinkage.analysis.plots.predictions import plot_calibration, plot_predictions
from ppl_shrinkage.analysis.plots.shrinkage import plot_log_alpha, plot_relevance, plot_weights
from ppl_shrinkage.analysis.pruning.prune import prune
from ppl_shrinkage.analysis.relevance import relevance
from ppl_shrinkage.estimators.classifier import ShrinkageClassifier
from ppl_shrinkage.estimators.regressor import ShrinkageRegressor
from ppl_shrinkage.inference.laplace.fit import fit_laplace
from ppl_shrinkage.inference.mcmc.fit import fit_mcmc, fit_nuts
from ppl_shrinkage.inference.mcmc.gibbs_hmc import GibbsHMC
from ppl_shrinkage.inference.mcmc.kernel import ShrinkageKernel
from ppl_shrinkage.inference.mcmc.sampler import Sampler
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.svi.divergence import DivergenceError
from ppl_shrinkage.inference.svi.fit import fit_svi
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.noise_objectives import (
    ImportanceWeightedBound,
    MonteCarloBound,
    TailAdaptive,
)
from ppl_shrinkage.inference.svi.objectives import ImportanceWeightedELBO, ShrinkageELBO
from ppl_shrinkage.inference.svi.output_estimators import (
    Flipout,
    LocalReparametrization,
    WeightSampling,
)
from ppl_shrinkage.loading import load
from ppl_shrinkage.model.layers.conv import conv
from ppl_shrinkage.model.layers.dense import dense
from ppl_shrinkage.model.layers.embed import embed
from ppl_shrinkage.model.layers.weights import weights
from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.model.likelihoods.censored import CensoredLikelihood
from ppl_shrinkage.model.likelihoods.classes import BernoulliLikelihood, CategoricalLikelihood
from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.model.likelihoods.hurdle import HurdleLikelihood
from ppl_shrinkage.model.likelihoods.location_scale import (
    FixedNoise,
    GaussianLikelihood,
    InputDependentNoise,
    LearnedNoise,
    StudentTLikelihood,
)
from ppl_shrinkage.model.likelihoods.mixture import MixtureLikelihood
from ppl_shrinkage.model.likelihoods.numbers import NumberLikelihood
from ppl_shrinkage.model.likelihoods.ordinal import OrdinalLikelihood
from ppl_shrinkage.model.modules.shrink import shrink
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.model.priors.dropout import Dropout
from ppl_shrinkage.model.priors.horseshoe import Horseshoe
from ppl_shrinkage.model.priors.hyperpriors import (
    Flat,
    HalfCauchy,
    Hyperprior,
    InverseGamma,
    JointHyperprior,
    LogUniform,
)
from ppl_shrinkage.model.priors.noise import (
    BernoulliNoise,
    GaussianNoise,
    HalfCauchyNoise,
    InverseNakagamiNoise,
    Noise,
    RayleighNoise,
)
from ppl_shrinkage.model.priors.parametrizations import Expanded, Hierarchical
from ppl_shrinkage.model.priors.per_weight import SparseVD, WeightARD
from ppl_shrinkage.model.priors.r2d2 import R2D2
from ppl_shrinkage.model.priors.structures import ADD, ARD, ARDADD, FixedScale
from ppl_shrinkage.predict.targets import register_target
from ppl_shrinkage.predict.targets.moments import MomentTarget
from ppl_shrinkage.storage.archive import ModelFileError

__all__ = [
    "ADD",
    "ARD",
    "ARDADD",
    "R2D2",
    "BernoulliLikelihood",
    "BernoulliNoise",
    "CategoricalLikelihood",
    "CensoredLikelihood",
    "DivergenceError",
    "Dropout",
    "EMGuide",
    "Expanded",
    "FixedNoise",
    "FixedScale",
    "Flat",
    "Flipout",
    "GaussianLikelihood",
    "GaussianNoise",
    "GibbsHMC",
    "HalfCauchy",
    "HalfCauchyNoise",
    "Hierarchical",
    "Horseshoe",
    "HurdleLikelihood",
    "Hyperprior",
    "ImportanceWeightedBound",
    "ImportanceWeightedELBO",
    "InputDependentNoise",
    "InverseGamma",
    "InverseNakagamiNoise",
    "JointHyperprior",
    "LearnedNoise",
    "Likelihood",
    "LocalReparametrization",
    "LogUniform",
    "MixtureLikelihood",
    "ModelFileError",
    "MomentTarget",
    "MonteCarloBound",
    "NegativeBinomialLikelihood",
    "Network",
    "Noise",
    "NumberLikelihood",
    "OrdinalLikelihood",
    "Posterior",
    "Prior",
    "RayleighNoise",
    "Sampler",
    "ShrinkageClassifier",
    "ShrinkageELBO",
    "ShrinkageKernel",
    "ShrinkageRegressor",
    "SparseVD",
    "StudentTLikelihood",
    "TailAdaptive",
    "WeightARD",
    "WeightSampling",
    "compare",
    "conv",
    "dense",
    "diagnose",
    "embed",
    "fit_laplace",
    "fit_mcmc",
    "fit_nuts",
    "fit_svi",
    "jensen_gap",
    "load",
    "plot_calibration",
    "plot_history",
    "plot_log_alpha",
    "plot_noise_variances",
    "plot_predictions",
    "plot_relevance",
    "plot_weights",
    "prune",
    "register_target",
    "relevance",
    "shrink",
    "to_arviz",
    "weights",
]
