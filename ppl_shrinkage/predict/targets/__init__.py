"""The kinds of target. A new kind is one likelihood, one `Target`, and a line in `TARGETS`."""

from ppl_shrinkage.model.likelihoods.censored import CensoredLikelihood
from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.model.likelihoods.hurdle import HurdleLikelihood
from ppl_shrinkage.model.likelihoods.location_scale import LocationScale
from ppl_shrinkage.model.likelihoods.mixture import MixtureLikelihood
from ppl_shrinkage.predict.targets.bounded import AmountTarget, CensoredTarget, CountTarget
from ppl_shrinkage.predict.targets.numbers import MixtureTarget, NumberTarget

#: The regressor's kind of target, by the class of its likelihood.
TARGETS: dict[type, type[NumberTarget]] = {
    LocationScale: NumberTarget,
    NegativeBinomialLikelihood: CountTarget,
    HurdleLikelihood: AmountTarget,
    CensoredLikelihood: CensoredTarget,
    MixtureLikelihood: MixtureTarget,
}
