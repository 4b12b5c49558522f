"""One network of any kind of fit. The estimators register their own answer."""

from functools import singledispatch
from typing import Any

from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.support.checks import not_a_fit


@singledispatch
def single_network(fit: Any) -> Posterior:
    """A `Posterior` itself, or an estimator's first member, in standardised units."""
    raise not_a_fit("This function", fit)


@single_network.register
def _(fit: Posterior) -> Posterior:
    return fit
