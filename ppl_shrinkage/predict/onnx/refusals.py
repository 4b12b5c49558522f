"""What a graph cannot stand for. Types must match exactly, as a subclass may compute otherwise."""

from collections import Counter
from collections.abc import Collection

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
from ppl_shrinkage.model.likelihoods.ordinal import OrdinalLikelihood
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.onnx.calibration import CALIBRATIONS
from ppl_shrinkage.predict.onnx.network import NETWORKS
from ppl_shrinkage.predict.onnx.targets import TARGETS
from ppl_shrinkage.tables.columns import Category, Date, LeftOut, Number, TimeOfDay
from ppl_shrinkage.tables.exposure import Exposure

#: Their own `parameters` runs on tensors.
LIKELIHOODS = (
    GaussianLikelihood,
    StudentTLikelihood,
    NegativeBinomialLikelihood,
    HurdleLikelihood,
    CensoredLikelihood,
    MixtureLikelihood,
    BernoulliLikelihood,
    CategoricalLikelihood,
    OrdinalLikelihood,
)
_NOISES = (FixedNoise, LearnedNoise, InputDependentNoise)
_COLUMNS = (LeftOut, Number, Date, TimeOfDay, Category, Exposure)
_REMEDY = "Fit with a built-in one, or serve this model with its `predict`."


def check_parts(model: FittedModel) -> None:
    network = model.network.network
    if callable(network.activation):
        name = getattr(network.activation, "__name__", type(network.activation).__name__)
        raise ValueError(f"The activation {name} cannot be exported to ONNX. {_REMEDY}")
    _check_type("likelihood", network.likelihood, LIKELIHOODS)
    if hasattr(network.likelihood, "noise"):
        _check_type("noise", network.likelihood.noise, _NOISES)
    _check_type("network", network, [Network])
    _check_type("network", model.network, NETWORKS)
    _check_type("target", model.target, TARGETS)
    _check_type("calibration", model.calibration, CALIBRATIONS)
    for column in model.encoder.columns:
        _check_type("kind of column", column, _COLUMNS)


def check_names(inputs: list[str], outputs: list[str]) -> None:
    if not inputs:
        raise ValueError(
            "This model uses none of its columns, so an ONNX graph would have no input. Its "
            "prediction is the same for every row: take that from `predict`."
        )
    if "" in inputs:
        raise ValueError("An ONNX input needs a name, but a column has none. Name it, and refit.")
    name, count = Counter([*inputs, *outputs]).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"The inputs and outputs of an ONNX graph need distinct names, but two would be "
            f"{name!r}. Rename that column, and refit."
        )


def _check_type(noun: str, part: object, supported: Collection[type]) -> None:
    if type(part) not in supported:
        raise ValueError(f"The {noun} {type(part).__name__} cannot be exported to ONNX. {_REMEDY}")
