"""The variational EM guide."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpyro
from jax import Array
from numpyro import handlers

from ppl_shrinkage.inference.observations import observed_sites
from ppl_shrinkage.inference.param_sites import UNCONSTRAINED
from ppl_shrinkage.inference.svi.guided_run import GuidedRun, discrete_latent_error
from ppl_shrinkage.inference.svi.output_estimators import Drawing
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import Family, mean_name, site_of
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data


class EMGuide:
    """Gaussian weights, with each scale at the point that maximises the bound.

    The scales are no parameters: a closed-form M-step sets them from the weights' moments at
    every call. Any other continuous latent site gets a mean-field normal on its unconstrained
    scale. The parameters are `{site}.mean` and `{site}.log_std`; a layer's describe the weights
    that it applies, in either parametrization. The noise of a `Dropout` layer keeps its prior, and
    that layer's parameters describe its weights before the noise. Under a sampled hyperparameter or
    a joint hyperprior, a layer's scales get a mean-field normal too, named `{layer}_{group}`.

    Other latent sites start at 0 on that scale, or at their prior's median if it clearly prefers
    that. A `numpyro.param` may be a pytree.

    Without `collapse` it is an ordinary NumPyro guide, for `SVI`, `Predictive` and NumPyro's ELBOs.

    Args:
        model: A NumPyro model.
        init_std: The standard deviation that every factor starts from.
        point_estimates: Hold weights and other latent sites at a point (MAP), for training under
            `Dropout`. Layers that learn their scales are then refused.
        refine_scales: Let gradient steps move each scale away from its M-step, which is the
            optimum only for `ShrinkageELBO`. `ImportanceWeightedELBO` uses this.
        collapse: The name of a `dense` layer to integrate out exactly, which tightens the bound.
            Its output must be the mean of an observed `Normal`, or be added to that mean. It needs
            `fit_svi` on the full batch, and a model without `Dropout`.

    Notes:
        The M-step floors each variance at 1e-12, and the gradient treats its result as a constant.
        Under `ARDADD`, Newton steps find λ and τ jointly.

        This departs from Nalisnick et al. (2019) and their code. Their ARD-ADD update divides by
        standard deviations where the derivation has variances, and makes one sweep, though
        alternating can need thousands. Their KL is averaged over the weights, and their flipout
        signs do not decorrelate observations.

        With `collapse`, the layer gets its exact Gaussian posterior given each draw of the other
        weights (Ober and Aitchison, 2021). For a linear model with a known noise, the bound is then
        the exact evidence at the fitted scales.

        - The layer's weights must be Gaussian. The `Normal` must be the next observed site, and no
          other density may depend on the layer's output. The noise may be a latent site, and may
          differ by row. `fit_svi` checks this on trial weights, and names any cause of refusal.
        - The objective must be `ShrinkageELBO` with `WeightSampling`, or `ImportanceWeightedELBO`.
          Masks and row weights are allowed. NumPyro's own `SVI` and `prune` are refused.
        - A step costs rows × units² more for each of the layer's outputs. The layer's scales take
          gradient steps in place of the M-step.
        - Drawing the layer needs the training rows, so the fit keeps up to 4,000 draws of it, and
          repeats them if you ask for more. A file holds those draws and no rows.
        - By default, `fit_svi` starts a model of several layers from a fit without `collapse`, so
          `init_std` is not used. To start afresh, pass an `objective`.
        - A later fit of the same model with this fit as `init` keeps `collapse`, unless you pass
          another guide.
    """

    def __init__(
        self,
        model: Model,
        *,
        init_std: float = 0.01,
        point_estimates: bool = False,
        refine_scales: bool = False,
        collapse: str | None = None,
    ) -> None:
        if not callable(model):
            raise TypeError(f"model must be a NumPyro model (a function), but it is {model!r}.")
        self.model = model
        self.family = Family(init_std, point_estimates, refine_scales, collapse)

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """Declare the parameters, then one sample site for each latent site of the model."""
        if self.family.collapse is not None:
            raise ValueError(
                f"With collapse, draws of layer {self.family.collapse!r} depend on the training "
                "rows, so NumPyro cannot call this guide. Use fit_svi, and the fit's own sample "
                "and predict; or leave out collapse."
            )
        stream = RandomStream(as_key_data(numpyro.prng_key()))
        call_model = partial(self.model, *args, **kwargs)
        start = GuidedRun(None, stream, self.family, allows_discrete=True).through(call_model)
        params = {
            name: numpyro.param(name, value)
            for name, value in start.params.items()
            if not name.endswith(UNCONSTRAINED)
        }
        supplied = [name for name, value in params.items() if value is not start.params[name]]
        if supplied:
            # `Predictive` leaves the targets out. They were not fitted, and get no factor.
            kept = {*start.weight_sites, *(site_of(name) for name in supplied)}
            unfitted = {mean_name(site) for site in start.latent_sites if site not in kept}
            params = {name: value for name, value in params.items() if name not in unfitted}
        elif start.discrete_sites and observed_sites(start.sites):
            raise discrete_latent_error(start.discrete_sites[0])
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
