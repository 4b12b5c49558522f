"""One run of a model at a point: the weights that its layers apply, and the user's own sites."""

from collections.abc import Mapping
from typing import cast

import jax.numpy as jnp
from jax import Array
from numpyro.distributions.transforms import biject_to

from ppl_shrinkage.inference.laplace.observed import Observed
from ppl_shrinkage.inference.observations import Site, log_likelihood, observed_sites
from ppl_shrinkage.inference.trace import ReplayedRun
from ppl_shrinkage.model.layers.layer import LAYER_OUTPUT, TAG, Layer
from ppl_shrinkage.model.priors.hyperpriors import Hyperprior
from ppl_shrinkage.runtime.randomness import RandomStream

#: Arrays by the name of a site, or of a layer.
Named = Mapping[str, Array]


class PointRun(ReplayedRun):
    """The handler behind `fit_laplace` and its predictions.

    Args:
        point: `{layer}_weight` and `{layer}_bias`, and each of the user's sites on the real line.
        variances: By `{layer}_{group}`. They set the scale sites, and do not change any output.
        outputs: By layer, values that take the place of its output.
        nudges: By layer, values that are added to its output.

    Attributes:
        layer_inputs, layer_outputs: What each layer read and gave.
    """

    def __init__(
        self,
        point: Named,
        stream: RandomStream | None = None,
        *,
        variances: Named | None = None,
        outputs: Named | None = None,
        nudges: Named | None = None,
    ) -> None:
        self._supplied: dict[str, Array] = {}
        super().__init__(self._supplied, stream or RandomStream(jnp.zeros(2, jnp.uint32)))
        self._point, self._variances = point, variances or {}
        self._outputs, self._nudges = outputs or {}, nudges or {}
        self._layer_name = ""
        self._log_jacobians: dict[str, Array] = {}
        self.layer_inputs: dict[str, Array] = {}
        self.layer_outputs: dict[str, Array] = {}

    @property
    def user_sites(self) -> list[str]:
        """The latent sites that belong to no layer."""
        return list(self._log_jacobians)

    @property
    def prior_sites(self) -> list[str]:
        """The user's sites, and the observed ones that act as priors, such as a scalar factor."""
        known = Observed.among(self.sites)
        return self.user_sites + [name for name in observed_sites(self.sites) if name not in known]

    @property
    def recorded(self) -> dict[str, Array]:
        """The user's deterministic sites that hold real numbers."""
        weights = self.weight_sites
        return {
            name: jnp.asarray(site["value"])
            for name, site in self.sites.items()
            if site["type"] == "deterministic" and name not in weights and _is_float(site["value"])
        }

    def log_prior(self, name: str) -> Array:
        """Give the log density of one of the `prior_sites`, for a latent one on the real line."""
        return log_likelihood(self.sites[name]).sum() + self._log_jacobians.get(name, 0.0)

    def process_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT:
            msg["value"] = self._outputs.get(self._layer_name)
        elif msg["type"] == "prng_key":
            self.draws_unseen = True
        elif msg["type"] == "sample" and TAG in msg["infer"]:
            layer, role = msg["infer"][TAG]
            self._layer_name = layer.scoped_name(msg["name"], role)
            self._supplied[msg["name"]] = self._layer_site(layer, role)
        elif msg["type"] == "sample" and msg["value"] is None and msg["name"] in self._point:
            name, transform = msg["name"], biject_to(msg["fn"].support)
            value = self._supplied[name] = transform(self._point[name])
            self._log_jacobians[name] = transform.log_abs_det_jacobian(
                self._point[name], value
            ).sum()
        super().process_message(msg)

    def postprocess_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT:
            name = self._layer_name
            if name in self._nudges:
                msg["value"] = msg["value"] + self._nudges[name]
            self.layer_inputs[name], self.layer_outputs[name] = msg["args"][0], msg["value"]

    def _layer_site(self, layer: Layer, role: str) -> Array:
        scales = scale_sites(layer, self._layer_name, self._variances)
        if role in scales:
            return scales[role]
        _, afterwards = layer.prior.parametrization.split(layer.scale(role, scales))
        return self._point[f"{self._layer_name}_{role}"] / afterwards


def scale_sites(layer: Layer, name: str, variances: Named) -> dict[str, Array]:
    """Give the value of each of a layer's scale sites, by group. An absent variance is 1."""
    return {
        group: cast(Hyperprior, hyperprior).from_variance(
            variances.get(f"{name}_{group}", jnp.ones(layer.shape(group)))
        )
        for group, hyperprior in layer.prior.scale_priors().items()
    }


def _is_float(value: object) -> bool:
    return isinstance(value, Array) and jnp.issubdtype(value.dtype, jnp.floating)
