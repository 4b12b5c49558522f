"""The result of a fit: draws, predictions and the training history."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.stored import Replay
from ppl_shrinkage.inference.observations import (
    is_factor,
    row_log_likelihood,
)
from ppl_shrinkage.inference.posterior_file import FILE_KIND, file_content
from ppl_shrinkage.inference.record import Pruned, Record
from ppl_shrinkage.inference.structure import Survey
from ppl_shrinkage.inference.svi.factors import Params, at_centres
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guided_run import UNCONSTRAINED
from ppl_shrinkage.inference.trace import Model, Run, Source
from ppl_shrinkage.model.layers.layer import TAG
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.storage.archive import write_archive
from ppl_shrinkage.support.checks import check_count
from ppl_shrinkage.support.compilation import Compiled
from ppl_shrinkage.support.files import PathLike
from ppl_shrinkage.support.randomness import RandomStream, as_key_data

DENSITY_OF = "the density of "


class Posterior:
    """A fitted model, as `fit_svi` and `fit_nuts` return it and `load` restores it.

    Every method takes a `key` (a JAX key or an integer). With one key, draw i is the same
    function in `sample`, `predict` and `log_predictive_density`, whatever the rows. A NUTS fit
    hands out its stored draws, spread over the chains, and repeats them if asked for more.
    """

    def __init__(
        self,
        source: Source,
        params: Mapping[str, np.ndarray],
        inputs: Inputs,
        record: Record,
        survey: Survey | None = None,
    ) -> None:
        self._source = source
        self._params = dict(params)
        self._inputs = inputs
        self._known_survey = survey
        self._record = record

    @property
    def model(self) -> Model:
        """The NumPyro model that was fitted."""
        return self._source.model

    @property
    def guide(self) -> EMGuide:
        """The guide that was fitted. A NUTS fit has none."""
        if not isinstance(self._source, EMGuide):
            raise AttributeError("A NUTS fit has no guide. Its draws are in params and sample().")
        return self._source

    @property
    def inference(self) -> str:
        """How it was fitted: "svi" or "nuts"."""
        return "nuts" if self._record.is_sampled else "svi"

    @property
    def pruned(self) -> Pruned | None:
        """What `prune` removed; None for a fit that was not pruned."""
        return self._record.pruned

    @property
    def params(self) -> dict[str, np.ndarray]:
        """`{site}.mean` and `{site}.log_std` for each factor, and any `numpyro.param` values.

        They suit `numpyro.infer.Predictive(model, guide=posterior.guide, params=...)`. For a
        NUTS fit they are each latent site's draws, of shape (chains, draws, ...).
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
        negative log hyperprior, so it can fall below 0. A NUTS fit has one row for each chain and
        draw, with `diverging`, `n_steps`, `acceptance_rate`, `step_size`, `energy` and `lp`.
        """
        return self._record.frame()

    def sample(self, *, key: Any, draws: int = 500) -> dict[str, np.ndarray]:
        """Draws of the latent sites and of each layer's weights, each of shape (draws, ...)."""

        def latent_values(run: Run) -> dict[str, Array]:
            params = [name for name, site in run.sites.items() if site["type"] == "param"]
            names = [*run.latent_sites, *run.weight_sites, *params]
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
        inputs = self._new_inputs(data, model_kwargs)
        read = partial(outcome_values, names=self._survey.outcomes, rows=inputs.row_count)
        predictions = self._stack(read, self._shared_params(), inputs, key, draws)
        refuse_nan(predictions, inputs)
        return {name: v for name, v in predictions.items() if not name.startswith(DENSITY_OF)}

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

        def average(params: Params, inputs: Inputs, key_data: Array) -> Array:
            def add_draw(draw: Array, total: Array) -> Array:
                run = self._source.run(
                    inputs.bind(self.model), params, RandomStream(key_data, draw)
                )
                return jnp.logaddexp(total, row_log_likelihood(run.sites, inputs.row_count))

            nothing = jnp.full(inputs.row_count, -jnp.inf, float)
            return lax.fori_loop(0, draws, add_draw, nothing) - jnp.log(draws)

        inputs = self._new_inputs(data, model_kwargs)
        density = np.asarray(Compiled(average)(self._shared_params(), inputs, as_key_data(key)))
        refuse_nan({"log density": density}, inputs)
        return density

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Write the fit to one file. `load(path, model)` restores it; a `Network` needs no model.

        The file holds the training rows and the history, unless `compact`, which needs a `Network`.
        """
        inputs, record = self._inputs, self._record
        if compact:
            if not isinstance(self.model, Network):
                raise ValueError(
                    "Only a Network can be saved without its rows, since another model's priors "
                    "may depend on them. Leave out compact=True."
                )
            inputs, record = inputs.blank_row(), record.compact()
        write_archive(path, FILE_KIND, file_content(self._source, self._params, inputs, record))

    @property
    def _survey(self) -> Survey:
        if self._known_survey is None:
            self._known_survey = Survey.of(self._source, self._inputs)
        return self._known_survey

    def _shared_params(self) -> dict[str, np.ndarray]:
        per_row = self._survey.per_row_params
        per_row = [*per_row, *(name.rpartition(".")[0] for name in per_row)]
        return {name: value for name, value in self._params.items() if name not in per_row}

    def _rows_or(self, data: tuple[Any, ...], need: str) -> Inputs:
        """`data` as inputs; without any, the training rows."""
        if data:
            return self._new_inputs(data, None)
        self._record.check_has_rows(f"Without data, {need}")
        return self._inputs

    def _new_inputs(self, data: tuple[Any, ...], model_kwargs: Mapping[str, Any] | None) -> Inputs:
        return Inputs.of(data, {**self._inputs.shared, **(model_kwargs or {})})

    def _thinned(self, most: int | None) -> "Posterior":
        """A NUTS fit with at most this many draws a chain, evenly spaced."""
        length = self._record.history["lp"].shape[1]
        step = -(-length // (most or length))
        params, history = jax.tree.map(lambda a: a[:, ::step], (self._params, self._record.history))
        record = replace(self._record, history=history)
        return Posterior(self._source, params, self._inputs, record, self._known_survey)

    def _by_chain(
        self,
        read: Callable[[Run], Any],
        inputs: Inputs,
        key: Any = 0,
        draws: int = 1,
        params: Mapping[str, np.ndarray] | None = None,
    ) -> Any:
        """Shape (chains, draws, ...): all of NUTS's draws in order, or `draws` as one chain."""
        fit, shape = self, (1, draws)
        if self._record.is_sampled:
            fit = Posterior(Replay(self.model, in_order=True), {}, inputs, self._record)
            shape = self._record.history["lp"].shape  # type: ignore[assignment]
        params = self._shared_params() if params is None else params
        values = fit._stack(read, params, inputs, key, shape[0] * shape[1])
        return jax.tree.map(lambda array: array.reshape(*shape, *array.shape[1:]), values)

    def _stack(
        self,
        read: Callable[[Run], Any],
        params: Mapping[str, np.ndarray],
        inputs: Inputs,
        key: Any,
        draws: int,
    ) -> Any:
        """One draw at a time, so that only the result grows with their number."""
        check_count("draws", draws)

        def stack(params: Params, inputs: Inputs, key_data: Array) -> dict[str, Array]:
            def one(draw: Array) -> dict[str, Array]:
                return read(
                    self._source.run(inputs.bind(self.model), params, RandomStream(key_data, draw))
                )

            return lax.map(one, jnp.arange(draws))

        return jax.device_get(Compiled(stack)(params, inputs, as_key_data(key)))


def central_values(posterior: Posterior) -> dict[str, Array]:
    """Each layer's mean weights before any noise, and the medians of the other latent sites."""
    if posterior.inference == "nuts":
        raise ValueError(
            "A network's weights are not identified, so the mean of NUTS's draws is no network. "
            "Pass the model, with one draw as values, or a variational fit."
        )
    params = at_centres(posterior._params)

    def centres(run: Any) -> dict[str, Array]:
        return {name: run.params[f"{name}.mean"] for name in run.weight_sites} | {
            name: site["value"]
            for name, site in run.sites.items()
            if site["type"] == "param" or (name in run.factors and TAG not in site["infer"])
        }

    values = posterior._stack(centres, params, posterior._inputs, key=0, draws=1)
    return {name: jnp.asarray(value[0]) for name, value in values.items()}


def outcome_values(run: Run, names: set[str], rows: int) -> dict[str, Array]:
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
            values[DENSITY_OF + name] = jnp.where(is_sound, 0.0, jnp.nan)
    return values


def refuse_nan(results: Mapping[str, np.ndarray], inputs: Inputs) -> None:
    for name, values in results.items():
        if np.isnan(values).any():
            cause = inputs.first_non_finite() or "the model overflows or is undefined on these rows"
            raise ValueError(f"{name!r} came out as NaN: {cause}. Correct or remove such rows.")
