"""The result of a fit: draws, predictions and the training history."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from ppl_shrinkage.inference.factors import Params
from ppl_shrinkage.inference.guide import EMGuide, Model
from ppl_shrinkage.inference.guided_run import UNCONSTRAINED, GuidedRun
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import (
    is_factor,
    row_log_likelihood,
)
from ppl_shrinkage.inference.survey import Survey
from ppl_shrinkage.model.layers import TAG
from ppl_shrinkage.support import trees
from ppl_shrinkage.support.archive import write_archive
from ppl_shrinkage.support.checks import check_count
from ppl_shrinkage.support.compilation import Compiled
from ppl_shrinkage.support.files import PathLike
from ppl_shrinkage.support.randomness import RandomStream, key_words

FILE_KIND = "posterior"
_DENSITY_OF = "the density of "


class Posterior:
    """A fitted model, as `fit_svi` returns it and `load` restores it.

    Every method takes a `key` (a JAX key or an integer). With one key, draw i is the same
    function in `sample`, `predict` and `log_predictive_density`, whatever the rows.
    """

    def __init__(
        self,
        guide: EMGuide,
        params: Mapping[str, np.ndarray],
        inputs: Inputs,
        survey: Survey,
        history: Mapping[str, np.ndarray],
    ) -> None:
        self._guide = guide
        self._params = dict(params)
        self._inputs = inputs
        self._survey = survey
        self._history = dict(history)

    @property
    def model(self) -> Model:
        """The NumPyro model that was fitted."""
        return self._guide.model

    @property
    def guide(self) -> EMGuide:
        """The guide that was fitted."""
        return self._guide

    @property
    def params(self) -> dict[str, np.ndarray]:
        """`{site}.mean` and `{site}.log_std` for each factor, and any `numpyro.param` values.

        They suit `numpyro.infer.Predictive(model, guide=posterior.guide, params=...)`.
        """
        params = {k: v for k, v in self._params.items() if not k.endswith(UNCONSTRAINED)}
        if len(params) < len(self._params):
            draw = self.sample(key=0, draws=1)
            names = (k.removesuffix(UNCONSTRAINED) for k in self._params.keys() - params.keys())
            params |= {name: draw[name][0] for name in names}
        return params

    @property
    def history(self) -> pd.DataFrame:
        """One row a step, with loss = fit + kl_weight × kl, in nats for the whole data set.

        `fit` is the batch's estimate of the negative expected log-likelihood. `kl` includes the
        negative log hyperprior, so it can fall below 0.
        """
        frame = pd.DataFrame(self._history)
        frame.insert(0, "loss", frame["fit"] + frame["kl_weight"] * frame["kl"])
        return frame.set_index(pd.RangeIndex(1, len(frame) + 1, name="step"))

    def sample(self, *, key: Any, draws: int = 500) -> dict[str, np.ndarray]:
        """Draws of the latent sites and of each layer's weights, each of shape (draws, ...)."""

        def latent_values(run: GuidedRun) -> dict[str, Array]:
            params = [name for name, site in run.sites.items() if site["type"] == "param"]
            names = [*run.factors, *run.weight_sites, *params]
            return {name: run.sites[name]["value"] for name in names}

        return self._stack(latent_values, self._params, self._inputs, key, draws)

    def predict(
        self,
        *data: Any,
        key: Any,
        draws: int = 500,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> dict[str, np.ndarray]:
        """Posterior predictive draws on new rows, each of shape (draws, rows, ...).

        It returns the sites that were observed in training, drawn afresh even if `data` holds
        their values, and the model's deterministic sites. A latent site with one value for each
        row is drawn from its prior. `model_kwargs` overrides those of the fit.
        """
        observed = self._survey.given.log_likelihoods
        # NumPyro renames a site that has an obs_mask.
        names = {*observed, *(name.removesuffix("_observed") for name in observed)}
        inputs = self._new_inputs(data, model_kwargs)
        outcomes = partial(_outcomes, names=names, rows=inputs.row_count)
        predictions = self._stack(outcomes, self._shared_params(), inputs, key, draws)
        _refuse_nan(predictions, inputs)
        return {name: v for name, v in predictions.items() if not name.startswith(_DENSITY_OF)}

    def log_predictive_density(
        self,
        *data: Any,
        key: Any,
        draws: int = 500,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """The log of each row's mean density over the draws, of shape (rows,).

        `data` includes the targets, as in the fit.
        """
        check_count("draws", draws)

        def average(params: Params, inputs: Inputs, words: Array) -> Array:
            def add_draw(draw: Array, total: Array) -> Array:
                run = self._guide.run(inputs.bind(self.model), params, RandomStream(words, draw))
                return jnp.logaddexp(total, row_log_likelihood(run.sites, inputs.row_count))

            nothing = jnp.full(inputs.row_count, -jnp.inf, float)
            return lax.fori_loop(0, draws, add_draw, nothing) - jnp.log(draws)

        inputs = self._new_inputs(data, model_kwargs)
        density = np.asarray(Compiled(average)(self._shared_params(), inputs, key_words(key)))
        _refuse_nan({"log density": density}, inputs)
        return density

    def save(self, path: PathLike) -> None:
        """Write the fit and its training data to one file. `load(path, model)` restores it."""
        content = {
            "params": self._params,
            "history": self._history,
            "guide": asdict(self._guide.family),
            "data": trees.to_json(self._inputs.rows),
            "model_kwargs": trees.to_json(self._inputs.shared),
        }
        write_archive(path, FILE_KIND, content)

    def _shared_params(self) -> dict[str, np.ndarray]:
        per_row = self._survey.per_row_params
        return {name: value for name, value in self._params.items() if name not in per_row}

    def _new_inputs(self, data: tuple[Any, ...], model_kwargs: Mapping[str, Any] | None) -> Inputs:
        return Inputs.of(data, {**self._inputs.shared, **(model_kwargs or {})})

    def _stack(
        self,
        read: Callable[[GuidedRun], dict[str, Array]],
        params: Mapping[str, np.ndarray],
        inputs: Inputs,
        key: Any,
        draws: int,
    ) -> dict[str, np.ndarray]:
        """One draw at a time, so that only the result grows with their number."""
        check_count("draws", draws)

        def stack(params: Params, inputs: Inputs, words: Array) -> dict[str, Array]:
            def one(draw: Array) -> dict[str, Array]:
                return read(
                    self._guide.run(inputs.bind(self.model), params, RandomStream(words, draw))
                )

            return lax.map(one, jnp.arange(draws))

        return jax.device_get(Compiled(stack)(params, inputs, key_words(key)))


def central_values(posterior: Posterior) -> dict[str, Array]:
    """Each layer's mean weights before any noise, and the medians of the other latent sites."""
    # Factors this narrow draw their own centres.
    params = {
        name: np.full_like(value, -40) if name.endswith(".log_std") else value
        for name, value in posterior._params.items()
    }

    def centres(run: GuidedRun) -> dict[str, Array]:
        return {name: run.params[f"{name}.mean"] for name in run.weight_sites} | {
            name: site["value"]
            for name, site in run.sites.items()
            if site["type"] == "param" or (name in run.factors and TAG not in site["infer"])
        }

    values = posterior._stack(centres, params, posterior._inputs, key=0, draws=1)
    return {name: jnp.asarray(value[0]) for name, value in values.items()}


class SavedPosterior:
    """A posterior file's content, checked and waiting for its model."""

    def __init__(self, content: Mapping[str, Any]) -> None:
        self._params = {name: np.asarray(value) for name, value in content["params"].items()}
        self._history = {name: content["history"][name] for name in ("fit", "kl", "kl_weight")}
        self._guide_options = dict(content["guide"])
        self._inputs = Inputs.of(*(trees.from_json(content[k]) for k in ("data", "model_kwargs")))

    def restore(self, model: Model) -> Posterior:
        guide = EMGuide(model, **self._guide_options)
        survey = Survey.of(guide, self._inputs)
        saved, wanted = {k: v.shape for k, v in self._params.items()}, survey.given.params
        for name in sorted(saved.keys() | wanted.keys()):
            if saved.get(name) != wanted.get(name):
                raise ValueError(
                    f"This is not the model that was saved: {name!r} is "
                    f"{saved.get(name, 'absent')} in the file and {wanted.get(name, 'absent')} in "
                    "the model. Pass the model that was fitted."
                )
        return Posterior(guide, self._params, self._inputs, survey, self._history)


def _outcomes(run: GuidedRun, names: set[str], rows: int) -> dict[str, Array]:
    values = {}
    for name, site in run.sites.items():
        if site["type"] == "deterministic" and name not in run.weight_sites:
            values[name] = site["value"]
        if site["type"] != "sample" or name not in names or is_factor(site):
            continue
        value, distribution = site["value"], site["fn"]
        if site["is_observed"]:
            if jnp.shape(value)[:1] != (rows,):
                continue  # a constant that the model is conditioned on
            shape = jnp.shape(value)[: jnp.ndim(value) - distribution.event_dim]
            value = distribution.expand(shape).sample(run.stream["replica"][name].key())
        values[name] = value
        if distribution.support.is_discrete:
            # An integer cannot be NaN, so a broken draw shows only in its density.
            is_sound = jnp.isfinite(distribution.log_prob(value)).all()
            values[_DENSITY_OF + name] = jnp.where(is_sound, 0.0, jnp.nan)
    return values


def _refuse_nan(results: Mapping[str, np.ndarray], inputs: Inputs) -> None:
    for name, values in results.items():
        if np.isnan(values).any():
            cause = inputs.first_non_finite() or "the model overflows or is undefined on these rows"
            raise ValueError(f"{name!r} came out as NaN: {cause}. Correct or remove such rows.")
