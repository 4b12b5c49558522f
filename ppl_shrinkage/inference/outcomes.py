"""What one run of a model predicts."""

from collections.abc import Collection, Iterable, Mapping
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site, base_distribution, is_factor
from ppl_shrinkage.inference.trace import Run
from ppl_shrinkage.model.likelihoods.distributions import WithSpread

DENSITY_OF = "the density of "
_OTHER_CAUSES = "the model overflows or is undefined on these rows, as on a code that embed lacks"


class NoForecastError(ValueError):
    """The model has no prediction for each row."""


def is_categorical(site: Site) -> bool:
    return isinstance(base_distribution(site["fn"]), dist.CategoricalLogits | dist.CategoricalProbs)


def site_mean(site: Site) -> Array:
    """Give a site's mean, which for a categorical site is its vector of probabilities."""
    if is_categorical(site):
        probabilities = base_distribution(site["fn"]).probs
        return jnp.broadcast_to(probabilities, (*site["fn"].shape(), probabilities.shape[-1]))
    try:
        return site["fn"].mean
    except NotImplementedError as error:
        raise NoForecastError(
            f"The distribution of {site['name']!r} has no mean, so there is no prediction to "
            "follow. Give its class a mean property."
        ) from error


class Outcomes:
    """The one reader of what a run predicts: means, replicas, and what was observed.

    Args:
        names: The sites that were observed in training, whether or not they are in this run.
    """

    def __init__(self, run: Run, names: Collection[str]) -> None:
        self._run = run
        self.sites = {
            name: site
            for name, site in run.sites.items()
            if site["type"] == "sample" and name in names and not is_factor(site)
        }

    def means(self) -> dict[str, Array]:
        """Give each site's mean, and the model's deterministic sites."""
        return self._with_deterministic({name: site_mean(s) for name, s in self.sites.items()})

    def replicas(self, rows: int) -> dict[str, Array]:
        """Give a fresh draw of each site, and the model's deterministic sites."""
        values = {}
        for name, site in self.sites.items():
            value, distribution = site["value"], site["fn"]
            if site["is_observed"]:
                if jnp.shape(value)[:1] != (rows,):
                    continue  # It is a constant that the model is conditioned on.
                shape = jnp.shape(value)[: jnp.ndim(value) - distribution.event_dim]
                value = distribution.expand(shape).sample(self._run.stream["replica"][name].key())
            values[name] = value
            if distribution.support.is_discrete:
                # An integer cannot be NaN, so a broken draw shows only in its density.
                is_sound = jnp.isfinite(distribution.log_prob(value)).all()
                values[DENSITY_OF + name] = jnp.where(is_sound, 0.0, jnp.nan)
        return self._with_deterministic(values)

    def response(self) -> Array:
        """Summarise the prediction in an array of shape (rows, numbers).

        A site contributes its class probabilities, or its locations and scales, or else its means.
        """
        parts = []
        for site in self.sites.values():
            base, shape = base_distribution(site["fn"]), site["fn"].shape()
            if isinstance(base, WithSpread):
                parts += [jnp.broadcast_to(v, shape) for v in (base.mean, base.variance**0.5)]
            elif hasattr(base, "loc") and hasattr(base, "scale") and base.event_dim == 0:
                parts += [jnp.broadcast_to(v, shape) for v in (base.loc, base.scale)]
            else:
                parts.append(site_mean(site))
        parts = [part for part in parts if jnp.ndim(part)]
        if len({len(part) for part in parts}) != 1:
            raise NoForecastError(
                "This needs observed sites with one entry for each row, in a plate."
            )
        return as_columns(parts)

    def observed_by_row(self, rows: int) -> dict[str, Site]:
        """Give the sites that observe a value for each row."""
        sites = {
            name: site
            for name, site in self.sites.items()
            if site["is_observed"] and jnp.shape(site["value"])[:1] == (rows,)
        }
        if not sites:
            raise NoForecastError("No site observes a value for each row. Pass the targets too.")
        return sites

    def targets_and_means(self, rows: int) -> tuple[Array, Array]:
        """Give two arrays of shape (rows, numbers), in which a class is its dummies.

        The mean is NaN for a distribution that has none.
        """
        targets, means = [], []
        for site in self.observed_by_row(rows).values():
            try:
                mean = site_mean(site)
            except NoForecastError:
                mean = jnp.full((), jnp.nan)
            value = site["value"]
            targets.append(jax.nn.one_hot(value, mean.shape[-1]) if is_categorical(site) else value)
            means.append(jnp.broadcast_to(mean, targets[-1].shape))
        return as_columns(targets), as_columns(means)

    def class_probabilities(self, rows: int) -> Array | None:
        """Give an array of shape (rows, classes), if each row observes just one class."""
        site, *others = self.observed_by_row(rows).values()
        if others or site["value"].ndim > 1:
            return None
        if isinstance(base_distribution(site["fn"]), dist.BernoulliLogits | dist.BernoulliProbs):
            second = jnp.broadcast_to(site_mean(site), (rows,))
            return jnp.column_stack([1 - second, second])
        return site_mean(site) * jnp.ones((rows, 1)) if is_categorical(site) else None

    def _with_deterministic(self, values: dict[str, Array]) -> dict[str, Array]:
        sites, weights = self._run.sites, self._run.weight_sites
        for name, site in sites.items():
            if site["type"] == "deterministic" and name not in weights:
                # Under an obs_mask, the site that bears the name would hand the given targets back.
                source = f"{name}_observed" if f"{name}_unobserved" in sites else name
                values[name] = values.get(source, cast(Array, site["value"]))
        return values


def as_columns(arrays: Iterable[Array]) -> Array:
    """Join arrays with rows on their first axis into one of shape (rows, numbers)."""
    return jnp.hstack([array.reshape(len(array), -1) for array in arrays])


def refuse_nan(results: Mapping[str, np.ndarray], inputs: Inputs) -> None:
    for name, values in results.items():
        if np.isnan(values).any():
            cause = inputs.first_non_finite() or _OTHER_CAUSES
            raise ValueError(f"{name!r} came out as NaN: {cause}. Correct or remove such rows.")
