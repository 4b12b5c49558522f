"""One run of a model with every latent site drawn from the variational distribution.

Training, prediction and the guide that stock NumPyro calls are all this run.
"""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions.transforms import Transform, biject_to

from ppl_shrinkage.inference.observations import (
    Site,
    is_masked,
    is_subsampled_plate,
)
from ppl_shrinkage.inference.param_sites import (
    LEAF,
    MODULE_PARAMS,
    fitted_value,
    unconstrained_arrays,
)
from ppl_shrinkage.inference.svi.guided_layer import GuidedLayer, SiteDraw, initial_params
from ppl_shrinkage.inference.svi.marginalised_layer import MarginalisedLayer
from ppl_shrinkage.inference.svi.masked_sites import without_idle_entropy
from ppl_shrinkage.inference.svi.output_estimators import Drawing
from ppl_shrinkage.inference.trace import Run, has_new_members, with_new_members
from ppl_shrinkage.model.factors import Family, Params, Point, mean_name
from ppl_shrinkage.model.layers.layer import (
    LAYER_OUTPUT,
    START,
    TAG,
    TENSORS,
    Layer,
    SiteTag,
    shape_error,
)
from ppl_shrinkage.runtime.randomness import RandomStream

_PRIOR_DRAWS_FOR_A_START = 15
_NATS_AGAINST_ZERO = 2.0


class GuidedRun(Run):
    """The handler behind `EMGuide.run`.

    Args:
        params: The variational parameters, or None to make up initial ones.
            A user's site without parameters is left to its prior.
        allows_discrete: Whether to list discrete latent sites in `discrete_sites`, not refuse them.
        outcome_stream: When predicting: for what has no factor, such as a plate's new members.

    Attributes:
        factors: The variational distribution of each site that this handler set.
        kl: KL[q ‖ p] over the weights and the user's latent sites, less `log_hyperprior`.
        reuses_weights: Whether a layer applies its weights several times to one observation.
        marginalised: The layer that the family integrates out, if any. `kl` leaves its weights out.
    """

    def __init__(
        self,
        params: Mapping[str, Array] | None,
        stream: RandomStream,
        family: Family,
        drawing: Drawing | None = None,
        allows_discrete: bool = False,
        outcome_stream: RandomStream | None = None,
    ) -> None:
        super().__init__(outcome_stream or stream)
        self._latent_stream, self._is_predicting = stream, outcome_stream is not None
        self._initialising = params is None
        self._family = family
        self._drawing = drawing or Drawing()
        self._allows_discrete = allows_discrete
        self.discrete_sites: list[str] = []
        self.reuses_weights = False
        self.marginalised: MarginalisedLayer | None = None
        self._open: GuidedLayer | None = None
        self._roles_to_come: set[str] = set()
        self.params: Params = dict(params or {})
        self.factors: dict[str, dist.Distribution] = {}
        self.kl: Array = jnp.zeros(())
        self.log_hyperprior: Array = jnp.zeros(())
        self.first_values: dict[str, Any] = {}

    def through(self, call_model: Callable[[], Any]) -> Self:
        # `numpyro.module` takes fitted weights only when it first asks, before it has shown their
        # pytree. So a run from scratch finds that out, and XLA drops what it computes.
        if any(MODULE_PARAMS + LEAF in name for name in self.params):
            scratch = GuidedRun(None, self.stream, self._family, allows_discrete=True)
            self.first_values = scratch.through(call_model).first_values
        return super().through(call_model)

    def process_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT:
            msg["value"] = self._whole_layer(msg).output(msg["args"][0])
        elif msg["type"] == TENSORS:
            self._whole_layer(msg)
        elif msg["type"] == "sample" and msg.get("_control_flow_done") and not msg["is_observed"]:
            # NumPyro's scan has drawn it already, which suits only a target that is left out.
            if self._initialising and not self._allows_discrete:
                raise in_a_scan_error(f"The latent site {msg['name']!r} is")
        elif msg["type"] == "param":
            first = self.first_values.get(msg["name"])
            msg["value"] = fitted_value(msg, self.params, self.stream, first)
        elif msg["type"] == "sample" and TAG in msg["infer"]:
            self._set_layer_site(msg, msg["infer"][TAG])
        elif msg["type"] == "sample" and msg["value"] is None:
            self._set_user_site(msg)
        elif msg["type"] == "sample" and not msg["is_observed"]:
            self.kl -= _scaled_sum(msg, msg["fn"].log_prob(msg["value"]))  # `substitute` set it
        elif msg["type"] == "prng_key":
            self.draws_unseen = True
        elif msg["type"] == "mutable":
            raise ValueError(
                "The model uses numpyro.mutable, whose state no fit would update. Hold running "
                "statistics fixed, or use a layer without them, such as LayerNorm."
            )

    def postprocess_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT and math.prod(msg["value"].shape[1:-1]) > 1:
            self.reuses_weights = True
        elif msg["type"] == "param" and self._initialising:
            # A copy, since `random_flax_module` goes on to change it.
            self.first_values[msg["name"]] = jax.tree.map(lambda leaf: leaf, msg["value"])
            self.params |= unconstrained_arrays(msg)
            # It is an array at every later step, and a prior treats arrays and numbers differently.
            if isinstance(msg["value"], Real):
                msg["value"] = jnp.asarray(msg["value"], float)

    def _set_layer_site(self, msg: Site, tag: SiteTag) -> None:
        layer, role = tag
        if msg["value"] is not None or is_masked(msg["fn"]):
            raise _interference(layer)
        if msg["fn"].shape() != layer.shape(role):
            raise shape_error(layer, msg["name"], msg["fn"].shape(), layer.shape(role))
        name = layer.scoped_name(msg["name"], role)
        if self._open is None or self._open.layer is not layer:
            self._open = self._open_layer(layer, name)
        self._roles_to_come.discard(role)
        if self._open.needs_a_draw_of(role):
            self._open.take_draw(role, draw := self._draw_from_factor(msg, f"{name}_{role}"))
            self._set(msg, draw)
            return
        self._set(msg, draw := self._open.site(role))
        if role not in layer.parts:
            self.log_hyperprior -= _scaled_sum(msg, draw.kl)

    def _open_layer(self, layer: Layer, name: str) -> GuidedLayer:
        stream = self._latent_stream[name]
        if self._initialising:
            self.params |= initial_params(layer, name, self._family, stream)
        self.layers[name] = layer
        self._roles_to_come = {*layer.parts, *layer.prior.scale_priors()}
        arguments = layer, name, self.params, self._family, self._drawing, stream
        if name != self._family.collapse:
            return GuidedLayer(*arguments)
        self.marginalised = MarginalisedLayer(*arguments)
        return self.marginalised

    def _whole_layer(self, msg: Site) -> GuidedLayer:
        if self._open is None or self._open.layer is not msg["layer"] or self._roles_to_come:
            raise _interference(msg["layer"])
        return self._open

    def _set_user_site(self, msg: Site) -> None:
        name, prior = msg["name"], msg["fn"]
        if not (self._initialising or mean_name(name) in self.params):
            return
        if prior.support.is_discrete:
            if not self._allows_discrete:
                raise discrete_latent_error(name)
            self.discrete_sites.append(name)
            return
        if any(frame.name in self._subsampled_plates() for frame in msg["cond_indep_stack"]):
            raise per_row_latent_error(name)
        if self._is_predicting:
            (transform, shape), fitted_shape = _real_line(msg), self.params[mean_name(name)].shape
            if has_new_members(msg, fitted_shape, shape):
                factor = self._family.factor(self.params, name, fitted_shape)
                old = tuple(map(slice, fitted_shape))
                padded = jnp.zeros(shape).at[old].set(factor.sample(self._latent_stream[name]))
                fitted = transform(padded)[old[: len(prior.batch_shape)]]
                msg["value"] = with_new_members(msg, fitted, self.stream)
                return
        self._set(msg, self._draw_from_factor(msg, name))

    def _draw_from_factor(self, msg: Site, name: str) -> SiteDraw:
        """The factor is on the real line, and is mapped to the site's support as it is now."""
        prior, (transform, shape) = msg["fn"], _real_line(msg)
        if self._initialising:
            start = _starting_point(msg, transform, shape, self._latent_stream["start"][name])
            self.params |= self._family.initial_params(name, start)
        factor, stream = self._family.factor(self.params, name, shape), self._latent_stream[name]
        if isinstance(factor, Point):
            value, log_q = transform(factor.mean), jnp.zeros(())
        else:
            unconstrained, log_q = factor.sample_and_log_density(stream)
            value = transform(unconstrained)
            jacobian = transform.log_abs_det_jacobian(unconstrained, value)
            batch_axes = value.ndim - prior.event_dim
            log_q = _sum_after(log_q, batch_axes) - _sum_after(jacobian, batch_axes)
            value, log_q = without_idle_entropy(prior, value, log_q)
        drawn = dist.Delta(value, log_density=log_q, event_dim=prior.event_dim)
        return SiteDraw(value, drawn, log_q - prior.log_prob(value))

    def _set(self, msg: Site, draw: SiteDraw) -> None:
        msg["value"] = draw.value
        self.factors[msg["name"]] = draw.factor
        self.latent_sites.append(msg["name"])
        self.kl += _scaled_sum(msg, draw.kl)

    def _subsampled_plates(self) -> set[str]:
        return {name for name, site in self.sites.items() if is_subsampled_plate(site)}


def discrete_latent_error(name: str) -> ValueError:
    return ValueError(
        f"The latent site {name!r} is discrete, so no gradient can fit or sample it. Observe it, "
        "or sum it out with numpyro.distributions.MixtureGeneral. For obs_mask, use handlers.mask."
    )


def per_row_latent_error(name: str) -> ValueError:
    return ValueError(
        f"The latent site {name!r} has one value for each row, so it cannot be fitted on "
        "minibatches or weighted rows. Fit on the full, unweighted batch, or integrate it out."
    )


def in_a_scan_error(subject: str) -> ValueError:
    return ValueError(
        f"{subject} declared inside a scan, a cond, jit or vmap, where no fit can follow it. "
        "Declare weights and latent sites before that, with weights, shrink or numpyro.sample, "
        "and use their values inside."
    )


def _interference(layer: Layer) -> ValueError:
    return ValueError(
        f"A handler conditions, substitutes, masks, hides or reparametrizes a site of layer "
        f"{layer.name!r}, which must keep its own prior. To fix a scale use the prior "
        "FixedScale; to reparametrize, set the prior's parametrization."
    )


def _real_line(msg: Site) -> tuple[Transform, tuple[int, ...]]:
    """Give the map from the real line to a site's support, and the site's shape before it."""
    transform = biject_to(msg["fn"].support)
    return transform, transform.inverse_shape(msg["fn"].shape(msg["kwargs"]["sample_shape"]))


def _starting_point(
    msg: Site, transform: Transform, shape: tuple[int, ...], stream: RandomStream
) -> Array:
    """0 on the unconstrained scale, unless the prior speaks against it; then the prior's median.

    Under a vague prior, the median of a few draws can lie farther out than training will travel.
    """
    if START in msg["infer"]:
        return transform.inv(jnp.asarray(msg["infer"][START], float))
    prior, zeros = msg["fn"], jnp.zeros(shape)
    try:
        draws = prior.sample(
            stream.key(), (_PRIOR_DRAWS_FOR_A_START, *msg["kwargs"]["sample_shape"])
        )
    except NotImplementedError:  # an improper prior
        return zeros

    def log_density(point: Array) -> Array:
        value = transform(point)
        jacobian = transform.log_abs_det_jacobian(point, value)
        return prior.log_prob(value) + _sum_after(jacobian, value.ndim - prior.event_dim)

    median = jnp.median(transform.inv(draws), axis=0)
    is_better = log_density(median) > log_density(zeros) + _NATS_AGAINST_ZERO
    return jnp.where(
        is_better.reshape(is_better.shape + (1,) * (len(shape) - is_better.ndim)), median, 0
    )


def _scaled_sum(msg: Site, values: Array | float) -> Array:
    return jnp.sum(values if msg["scale"] is None else msg["scale"] * values)


def _sum_after(values: Array, axes_kept: int) -> Array:
    return jnp.sum(values, axis=tuple(range(axes_kept, jnp.ndim(values))))
