"""The variational EM guide."""

from collections.abc import Callable, Mapping
from typing import Any

import numpyro
from jax import Array
from numpyro import handlers

from ppl_shrinkage.inference.observations import observed_sites
from ppl_shrinkage.inference.svi.factors import Family
from ppl_shrinkage.inference.svi.guided_layer import Drawing
from ppl_shrinkage.inference.svi.guided_run import UNCONSTRAINED, GuidedRun
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.support.randomness import RandomStream, as_key_data


class EMGuide:
    """Gaussian weights, with each scale at the point that maximises the bound.

    The scales are no parameters: a closed-form M-step sets them from the weights' moments at
    every call. Any other continuous latent site gets a mean-field normal on its unconstrained
    scale. The parameters are `{site}.mean` and `{site}.log_std`; a layer's describe the weights
    that it applies, in either parametrization. The noise of a `Dropout` layer keeps its prior, and
    that layer's parameters describe its weights before the noise.

    It is an ordinary NumPyro guide, for `SVI`, `Predictive` and NumPyro's own ELBOs too.

    Args:
        model: A NumPyro model.
        init_std: The standard deviation that every factor starts from.
        point_estimates: Hold weights and other latent sites at a point (MAP), for training under
            `Dropout`. Layers that learn their scales are then refused.
        refine_scales: Let gradient steps move each scale away from its M-step, which is the
            optimum only for `ShrinkageELBO`. `ImportanceWeightedELBO` uses this.
    """

    def __init__(
        self,
        model: Model,
        *,
        init_std: float = 0.01,
        point_estimates: bool = False,
        refine_scales: bool = False,
    ) -> None:
        if not callable(model):
            raise TypeError(f"model must be a NumPyro model (a function), but it is {model!r}.")
        self.model = model
        self.family = Family(init_std, point_estimates, refine_scales)
        # `Predictive` leaves the targets out, and they must not then pass for latent sites.
        # Only names are kept, so no tracer can leak from one `jit` call into the next.
        self._ever_observed: frozenset[str] = frozenset()

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """Declare the parameters, then one sample site for each latent site of the model."""
        stream = RandomStream(as_key_data(numpyro.prng_key()))

        def call_model() -> None:
            self.model(*args, **kwargs)

        start = GuidedRun(None, stream, self.family, unguided=self._ever_observed)
        start.through(call_model)
        self._ever_observed |= observed_sites(start.sites).keys()
        params = {
            name: numpyro.param(name, value)
            for name, value in start.params.items()
            if not name.endswith(UNCONSTRAINED)
        }
        supplied = {name: v for name, v in params.items() if v is not start.params[name]}
        if supplied and not observed_sites(start.sites):
            # A new guide is predicting from fitted parameters: sites without any are outcomes.
            params = supplied
        for name, site in start.sites.items():
            if site["type"] == "param":
                params[name] = numpyro.param(name, site["value"], **site["kwargs"])

        run = self.run(call_model, params, stream)
        values = {name: run.sites[name]["value"] for name in run.factors}
        with handlers.substitute(data=values):
            for name, factor in run.factors.items():
                scale = run.sites[name]["scale"]
                with handlers.scale(scale=1.0 if scale is None else scale):
                    values[name] = numpyro.sample(name, factor)
        return values

    def run(
        self,
        call_model: Callable[[], Any],
        params: Mapping[str, Array] | None,
        stream: RandomStream,
        drawing: Drawing | None = None,
    ) -> GuidedRun:
        """For the engine: run the model once under this guide. `None` makes initial `params`."""
        return GuidedRun(params, stream, self.family, drawing).through(call_model)
