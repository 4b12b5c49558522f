"""Priors, likelihoods, networks and objectives as JSON. Only the classes listed can be built."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from ppl_shrinkage.inference.svi import noise_objectives, objectives, output_estimators
from ppl_shrinkage.model import network
from ppl_shrinkage.model.likelihoods import classes as class_likelihoods
from ppl_shrinkage.model.likelihoods import location_scale as likelihoods
from ppl_shrinkage.model.priors import dropout, noise, parametrizations, per_weight, structures
from ppl_shrinkage.model.priors import hyperpriors as scales

# The keys, and these classes' field names, are part of the file format.
_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        class_likelihoods.BernoulliLikelihood,
        class_likelihoods.CategoricalLikelihood,
        dropout.Dropout,
        likelihoods.FixedNoise,
        likelihoods.GaussianLikelihood,
        likelihoods.InputDependentNoise,
        likelihoods.LearnedNoise,
        likelihoods.StudentTLikelihood,
        network.Network,
        noise.BernoulliNoise,
        noise.GaussianNoise,
        noise.HalfCauchyNoise,
        noise.InverseNakagamiNoise,
        noise.RayleighNoise,
        noise_objectives.ImportanceWeightedBound,
        noise_objectives.MonteCarloBound,
        noise_objectives.TailAdaptive,
        objectives.ImportanceWeightedELBO,
        objectives.ShrinkageELBO,
        output_estimators.Flipout,
        output_estimators.LocalReparametrization,
        output_estimators.WeightSampling,
        parametrizations.Expanded,
        parametrizations.Hierarchical,
        per_weight.SparseVD,
        per_weight.WeightARD,
        scales.Flat,
        scales.HalfCauchy,
        scales.InverseGamma,
        scales.LogUniform,
        structures.ADD,
        structures.ARD,
        structures.ARDADD,
        structures.FixedScale,
    )
}


def to_spec(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str | np.generic):
        return value
    if isinstance(value, tuple | list | range | np.ndarray):
        return [to_spec(item) for item in value]
    if isinstance(value, type) and value in _CLASSES.values():
        return {"class": value.__name__}
    name = type(value).__name__
    if _CLASSES.get(name) is not type(value):
        raise TypeError(
            f"Cannot save {value!r}: a model file holds no code, so only this package's own "
            "priors, likelihoods and named activations fit in it. Use pickle or joblib instead."
        )
    fields = dataclasses.fields(value)
    return {"type": name, **{field.name: to_spec(getattr(value, field.name)) for field in fields}}


def identity_of(*values: Any) -> str | None:
    """For `Compiled`. None if any holds a user's code, whose behaviour no description fixes."""
    try:
        return repr(to_spec(values))
    except TypeError:
        return None


def from_spec(spec: Any) -> Any:
    if isinstance(spec, list):
        return tuple(from_spec(item) for item in spec)
    if not isinstance(spec, dict):
        return spec
    if "class" in spec:
        return _CLASSES[spec["class"]]
    fields = {name: from_spec(value) for name, value in spec.items() if name != "type"}
    # Whoever chose these settings has had any warning about them.
    with warnings.catch_warnings(action="ignore"):
        return _CLASSES[spec["type"]](**fields)
