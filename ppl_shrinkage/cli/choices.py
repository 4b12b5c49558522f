"""The words that `fit` takes for priors and objectives, and the objects that they stand for."""

import math
from enum import StrEnum
from typing import Any

import ppl_shrinkage as ps

_DEFAULT_RATE = 0.05


class Structure(StrEnum):
    ARD = "ard"
    ADD = "add"
    ARD_ADD = "ard-add"
    HORSESHOE = "horseshoe"
    WEIGHT_ARD = "weight-ard"
    SPARSE_VD = "sparse-vd"


class TargetKind(StrEnum):
    REGRESSION = "regression"
    CLASSIFICATION = "classification"


class LikelihoodName(StrEnum):
    GAUSSIAN = "gaussian"
    STUDENT_T = "student-t"
    NEGATIVE_BINOMIAL = "negative-binomial"
    HURDLE = "hurdle"
    CENSORED = "censored"
    MIXTURE = "mixture"
    CONTINUOUS = "continuous"


class Inference(StrEnum):
    LAPLACE = "laplace"
    SVI = "svi"
    MCMC = "mcmc"
    NUTS = "nuts"


class NoiseName(StrEnum):
    BERNOULLI = "bernoulli"
    GAUSSIAN = "gaussian"
    RAYLEIGH = "rayleigh"
    INVERSE_NAKAGAMI = "inverse-nakagami"
    HALF_CAUCHY = "half-cauchy"


class Form(StrEnum):
    EXPANDED = "expanded"
    HIERARCHICAL = "hierarchical"


class ObjectiveName(StrEnum):
    ELBO = "elbo"
    IMPORTANCE_WEIGHTED_ELBO = "importance-weighted-elbo"
    MONTE_CARLO = "monte-carlo"
    IMPORTANCE_WEIGHTED = "importance-weighted"
    TAIL_ADAPTIVE = "tail-adaptive"


def build_prior(
    structure: Structure | None, noise: NoiseName | None, rate: float | None, form: Form | None
) -> Any:
    if rate is not None and noise not in (NoiseName.BERNOULLI, NoiseName.GAUSSIAN):
        raise ValueError(
            "--rate belongs to --dropout bernoulli or gaussian. Add one, or remove it."
        )
    if structure is None and noise is None and form is None:
        return None
    if structure in (Structure.WEIGHT_ARD, Structure.SPARSE_VD):
        if noise is not None or form is not None:
            raise ValueError(f"--prior {structure} takes no --dropout or --parametrization.")
        return str(structure)
    if structure is Structure.HORSESHOE and noise is not None:
        raise ValueError("--prior horseshoe learns its scales. Use --dropout half-cauchy alone.")
    kinds = {"ard": ps.ARD, "add": ps.ADD, "ard-add": ps.ARDADD, "horseshoe": ps.Horseshoe}
    kind: Any = kinds[structure or "ard"]
    parametrization = ps.Hierarchical() if form is Form.HIERARCHICAL else ps.Expanded()
    if noise is None:
        return kind(parametrization=parametrization)
    return ps.Dropout(_build_noise(noise, rate), structure=kind, parametrization=parametrization)


def _build_noise(name: NoiseName, rate: float | None) -> Any:
    bernoulli = ps.BernoulliNoise(_DEFAULT_RATE if rate is None else rate)
    match name:
        case NoiseName.BERNOULLI:
            return bernoulli
        case NoiseName.GAUSSIAN if rate == 0:
            raise ValueError("--dropout gaussian needs a --rate above 0.")
        case NoiseName.GAUSSIAN:
            return ps.GaussianNoise(math.sqrt(bernoulli.rate / (1 - bernoulli.rate)))
        case NoiseName.RAYLEIGH:
            return ps.RayleighNoise()
        case NoiseName.INVERSE_NAKAGAMI:
            return ps.InverseNakagamiNoise()
        case NoiseName.HALF_CAUCHY:
            return ps.HalfCauchyNoise()


def build_objective(name: ObjectiveName | None, draws: int | None, noise: NoiseName | None) -> Any:
    if name is None:
        if draws is not None:
            raise ValueError("--draws belongs to --objective. Add one, or remove it.")
        return None
    options: dict[str, Any] = {} if draws is None else {"draws": draws}
    if name is ObjectiveName.ELBO:
        return ps.ShrinkageELBO(estimator=ps.LocalReparametrization(), **options)
    if name is ObjectiveName.IMPORTANCE_WEIGHTED_ELBO:
        return ps.ImportanceWeightedELBO(**options)
    if noise is None:
        raise ValueError(f"--objective {name} trains under noise. Add --dropout, or choose elbo.")
    under_noise: dict[ObjectiveName, Any] = {
        ObjectiveName.MONTE_CARLO: ps.MonteCarloBound,
        ObjectiveName.IMPORTANCE_WEIGHTED: ps.ImportanceWeightedBound,
        ObjectiveName.TAIL_ADAPTIVE: ps.TailAdaptive,
    }
    return under_noise[name](**options)
