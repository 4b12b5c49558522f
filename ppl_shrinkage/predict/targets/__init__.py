"""The kinds of target. A new kind is one likelihood, one `Target`, and a line in `TARGETS`."""

from ppl_shrinkage.model.likelihoods.censored import CensoredLikelihood
from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.model.likelihoods.hurdle import HurdleLikelihood
from ppl_shrinkage.model.likelihoods.location_scale import LocationScale
from ppl_shrinkage.model.likelihoods.mixture import MixtureLikelihood
from ppl_shrinkage.model.likelihoods.numbers import NumberLikelihood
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


def register_target(likelihood: type[NumberLikelihood], target: type[NumberTarget]) -> None:
    """Let `ShrinkageRegressor(likelihood=...)` take a likelihood of your own.

    Args:
        likelihood: A subclass of `NumberLikelihood`. Its `parameters` gives each row's `mean` and
            `noise_scale`, on NumPy's arrays or JAX's, and its `predictive` records both.
        target: A subclass of `MomentTarget`, which gives the same distribution in SciPy.
    """
    for given, base in ((likelihood, NumberLikelihood), (target, NumberTarget)):
        if not (isinstance(given, type) and issubclass(given, base)):
            raise TypeError(f"register_target needs a subclass of {base.__name__}, not {given!r}.")
    TARGETS[likelihood] = target
