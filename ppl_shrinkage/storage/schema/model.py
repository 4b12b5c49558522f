"""The schema of priors, likelihoods and networks."""

from ppl_shrinkage.storage.schema.entry import entry

_PRIOR = ("parametrization", "base_std", "fan_in")

SCHEMA = {
    "InverseGamma": entry("model.priors.hyperpriors:InverseGamma", "concentration", "rate"),
    "HalfCauchy": entry("model.priors.hyperpriors:HalfCauchy", "scale"),
    "LogUniform": entry("model.priors.hyperpriors:LogUniform"),
    "Flat": entry("model.priors.hyperpriors:Flat"),
    "BernoulliNoise": entry("model.priors.noise:BernoulliNoise", "rate", "rescale"),
    "GaussianNoise": entry("model.priors.noise:GaussianNoise", "std", "loc"),
    "RayleighNoise": entry("model.priors.noise:RayleighNoise", "scale"),
    "InverseNakagamiNoise": entry(
        "model.priors.noise:InverseNakagamiNoise", "concentration", "rate"
    ),
    "HalfCauchyNoise": entry("model.priors.noise:HalfCauchyNoise", "scale"),
    "Hierarchical": entry("model.priors.parametrizations:Hierarchical"),
    "Expanded": entry("model.priors.parametrizations:Expanded"),
    "FixedScale": entry("model.priors.structures:FixedScale", *_PRIOR),
    "ARD": entry("model.priors.structures:ARD", *_PRIOR, "hyperprior"),
    "ADD": entry("model.priors.structures:ADD", *_PRIOR, "hyperprior"),
    "ARDADD": entry("model.priors.structures:ARDADD", *_PRIOR, "hyperprior"),
    "Horseshoe": entry("model.priors.horseshoe:Horseshoe", *_PRIOR, "global_scale", "slab_scale"),
    "R2D2": entry("model.priors.r2d2:R2D2", *_PRIOR, "mean", "precision", "concentration"),
    "Dropout": entry("model.priors.dropout:Dropout", *_PRIOR, "noise", "structure"),
    "WeightARD": entry("model.priors.per_weight:WeightARD", *_PRIOR, "multiplicative"),
    "SparseVD": entry("model.priors.per_weight:SparseVD", *_PRIOR, "multiplicative"),
    "FixedNoise": entry("model.likelihoods.location_scale:FixedNoise", "scale"),
    "LearnedNoise": entry("model.likelihoods.location_scale:LearnedNoise", "prior_scale"),
    "InputDependentNoise": entry("model.likelihoods.location_scale:InputDependentNoise"),
    "GaussianLikelihood": entry("model.likelihoods.location_scale:GaussianLikelihood", "noise"),
    "StudentTLikelihood": entry(
        "model.likelihoods.location_scale:StudentTLikelihood", "noise", "df"
    ),
    "CensoredLikelihood": entry(
        "model.likelihoods.censored:CensoredLikelihood", "low", "high", "noise"
    ),
    "NegativeBinomialLikelihood": entry(
        "model.likelihoods.counts:NegativeBinomialLikelihood", "noise", "typical", "linear_from"
    ),
    "HurdleLikelihood": entry(
        "model.likelihoods.hurdle:HurdleLikelihood", "noise", "typical", "linear_from"
    ),
    "MixtureLikelihood": entry(
        "model.likelihoods.mixture:MixtureLikelihood", "components", "smallest_scale"
    ),
    "BernoulliLikelihood": entry("model.likelihoods.classes:BernoulliLikelihood"),
    "CategoricalLikelihood": entry("model.likelihoods.classes:CategoricalLikelihood", "classes"),
    "OrdinalLikelihood": entry(
        "model.likelihoods.ordinal:OrdinalLikelihood",
        "classes",
        "order",
        "cutpoints",
        "flexibility",
    ),
    "Network": entry(
        "model.network:Network",
        "hidden",
        "blocks",
        "prior",
        "activation",
        "likelihood",
        "targets",
        "columns",
        "skip",
        "offsets",
    ),
}
# No file holds these. Their entries let the trainer know a step that it has compiled before.
SCHEMA |= {
    tag: SCHEMA["Network"]._replace(location=f"estimators.recipe.qualified_network:{tag}")
    for tag in ("ExposedNetwork", "CensoredNetwork")
}
