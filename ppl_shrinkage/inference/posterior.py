"""The result of a fit: draws, predictions and the training history."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import InitVar, dataclass, replace
from functools import reduce
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array, lax
from jax.typing import ArrayLike
from scipy import special

from ppl_shrinkage.inference.compact import check_needs_no_rows
from ppl_shrinkage.inference.fitted_module import fitted_module
from ppl_shrinkage.inference.imported import ImportedDraws, check_supports, checked_draws
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.log import Log
from ppl_shrinkage.inference.module_constants import module_constants
from ppl_shrinkage.inference.new_data import (
    frame_columns,
    in_known_order,
    index_bounds,
    warn_of_new_columns,
    warn_of_new_indices,
)
from ppl_shrinkage.inference.observations import (
    row_log_likelihood,
)
from ppl_shrinkage.inference.outcomes import DENSITY_OF, Outcomes, refuse_nan
from ppl_shrinkage.inference.param_sites import LEAF, UNCONSTRAINED
from ppl_shrinkage.inference.record import FIRST_ARGUMENT, Pruned, Record
from ppl_shrinkage.inference.scores import Evidence, LeaveOneOut
from ppl_shrinkage.inference.source import Arrays, Draw, Key, Source
from ppl_shrinkage.inference.structure import ModelStructure
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guide_draws import GuideDraws
from ppl_shrinkage.inference.svi.importance import Bound, estimate_bound
from ppl_shrinkage.inference.svi.members import MarginalisedMembers, VariationalMembers
from ppl_shrinkage.inference.svi.numpyro_guide import Guide
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import (
    Correlated,
    Factor,
    Params,
    Point,
    fitted,
    mean_name,
    site_of,
)
from ppl_shrinkage.model.layers.layer import WEIGHT, Layer
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data
from ppl_shrinkage.storage.archive import write_archive
from ppl_shrinkage.storage.codec import description, encode, is_ours
from ppl_shrinkage.support.checks import check_count, check_instance
from ppl_shrinkage.support.files import PathLike

FILE_KIND = "posterior"
_MOST_DENSITIES_AT_A_TIME = 2**24


@dataclass(eq=False, repr=False)
class Posterior:
    """A fitted model, from `fit_svi`, `fit_laplace`, `fit_mcmc`, `from_draws` or `load`.

    Every method takes a `key` (a JAX key or an integer). With one key, draw i is the same
    function in `sample`, `predict`, `log_predictive_density` and `as_function`, whatever the rows
    and the number of draws. Members or chains take turns, in an order that the key chooses. The key
    also chooses among stored draws, and none is repeated unless you ask for more than there are.
    Chains that are stacked take turns by their weights, so a heavy one repeats its draws sooner.

    `model` is the NumPyro model that was fitted. What is marked "for the engine" may change.
    """

    model: Any
    # For the engine:
    source: Source
    #: Each parameter has a leading axis of members or chains.
    stacked_params: Arrays
    inputs: Inputs
    record: Record
    known_structure: InitVar[ModelStructure | None] = None

    def __post_init__(self, known_structure: ModelStructure | None) -> None:
        self._structure = known_structure

    def __repr__(self) -> str:
        return f"<Posterior by {self.inference}, of {self.record.row_count:,} rows>"

    @staticmethod
    def from_draws(
        model: Model,
        draws: Mapping[str, ArrayLike],
        *data: Any,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> "Posterior":
        """Wrap draws from any other inference, so that they can be analysed and saved.

            fit = Posterior.from_draws(model, mcmc.get_samples(group_by_chain=True), x, y)

        Their names, shapes and supports are checked. Whether they follow the posterior is not.
        An export therefore says `approximate: unknown`. The draws must be finite, and the model may
        have no `numpyro.param` and no discrete latent site of your own.

        Args:
            model: The NumPyro model that was fitted.
            draws: Each latent site's draws, of shape (chains, draws, ...). Deterministic sites may
                be there too. They are ignored, since the model computes them again.
            *data: The rows and targets that were fitted, as for `fit_svi`.
            model_kwargs: Keyword arguments that the model gets whole.
        """
        inputs, frames = Inputs.of(data, model_kwargs), frame_columns(data, model_kwargs)
        structure = ModelStructure.of(model, inputs)
        params, names = checked_draws(draws, structure.given), frames.get(FIRST_ARGUMENT)
        # How long the inference took is not known.
        record = Record({}, math.nan, inputs.row_count, names, frame_columns=frames)
        fit = Posterior(model, ImportedDraws(), params, inputs, record, structure)
        check_supports(fit)
        return fit

    @property
    def guide(self) -> Guide:
        """The guide that was fitted; of an autoguide, a copy. A sampled fit has none."""
        if self.inputs.constants:
            raise ValueError(
                f"This fit holds {self.inputs.constants[0]!r} fixed, as no gradient reaches it, "
                "but NumPyro would draw it. To use the guide there, name it in shrink's fixed."
            )
        if isinstance(self.source, GuideDraws):
            return self.source.trained_guide("guide").objective.prepared.guide
        if not isinstance(self.source, VariationalMembers):
            raise AttributeError(
                "A sampled or linearised fit has no guide. Its draws come from sample()."
            )
        return self.source.guide(self.model)

    @property
    def inference(self) -> str:
        """The method: "svi", "laplace", "mcmc", "nuts", "imported", or a sampler's name."""
        return self.source.name

    @property
    def pruned(self) -> Pruned | None:
        """What `prune` removed; None for a fit that was not pruned."""
        return self.record.pruned

    @property
    def params(self) -> dict[str, np.ndarray]:
        """`{site}.mean` and `{site}.log_std` for each factor, and any `numpyro.param` values.

        They suit `numpyro.infer.Predictive(model, guide=posterior.guide, params=...)`. For a
        sampled fit they are each latent site's draws, of shape (chains, draws, ...). Several
        members' have a leading axis of members. Under a guide that is no `EMGuide` they are its
        own, as `SVI.get_params` gives them. `fit_laplace` adds its stored draws less the mean,
        `{site}.deviations`, and the scales, `{layer}_{group}.variance`.
        """
        if isinstance(self.source, GuideDraws):
            return self.source.trained_guide("params").numpyro_params()
        is_stacked = self.members > 1 or not self.has_moments
        stored = {k: v if is_stacked else v[0] for k, v in self.stacked_params.items()}
        params = {k: v for k, v in stored.items() if not k.endswith(UNCONSTRAINED)}
        if len(params) < len(stored):
            draw = self.latent_values(self.members, key=0)
            for held in stored.keys() - params.keys():
                name = re.sub(rf"({LEAF}\d+)?{UNCONSTRAINED}$", "", held)
                params[name] = jax.tree.map(lambda v: v if is_stacked else v[0], draw[name])
        return params

    @property
    def history(self) -> pd.DataFrame:
        """One row a step, with loss = fit + kl_weight × kl, in nats for the whole data set.

        `fit` is the batch's estimate of the negative expected log-likelihood. `kl` includes the
        negative log hyperprior, so it can fall below 0. A sampled fit has one row for each chain
        and draw, with `diverging`, `n_steps`, `acceptance_rate`, `step_size`, `energy` and `lp`.
        Under one of NumPyro's ELBOs there is only the `loss`. For `fit_laplace`, the loss is minus
        the sum of the log evidence and the log hyperprior, and `fit` is taken at the mean.
        """
        if not self.record.history:
            raise ValueError(
                "This fit has no history, as it was pruned or made from draws. Ask the fit that it "
                "came from."
            )
        return self.log.frame()

    def sample(self, *, key: Key, draws: int = 500) -> dict[str, np.ndarray]:
        """Draws of the latent sites and of each layer's weights, each of shape (draws, ...).

        Those of `fit_laplace` belong to the linearised network. Do not put them in the network.
        """
        return self.latent_values(self._chosen(draws, key), key)

    def module(self, name: str | None = None, *, key: Key | None = None) -> Any:
        """The Flax or Equinox module that the model gave `shrink`, with fitted parameters.

        With a `key` they are one draw. Without, they are a variational fit's means, of its first
        member. In a variational fit, the groups and weights that are switched off are exactly 0:
        those whose squared means sum to under a twentieth of their variances. A fit by
        `fit_laplace` gives only its means.

        Args:
            name: As given to `shrink`, if the model calls it several times.
        """
        return fitted_module(self, name, key)

    def latent_values(self, draws: int | np.ndarray, key: Key) -> dict[str, np.ndarray]:
        """For the engine: `sample`, of any `draws` that `map_draws` takes."""

        def latent_values(draw: Draw) -> dict[str, Array]:
            run = draw.run()
            params = [name for name, site in run.sites.items() if site["type"] == "param"]
            names = [*run.latent_sites, *run.weight_sites, *params]
            return {name: run.sites[name]["value"] for name in names}

        return self.map_draws(latent_values, draws, key)()

    def predict(
        self,
        *data: Any,
        key: Key,
        draws: int = 500,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> dict[str, np.ndarray]:
        """Posterior predictive draws on new rows, each of shape (draws, rows, ...).

        It returns the sites that were observed in training, drawn afresh even if `data` holds
        their values, and the model's deterministic sites. A latent site with one value for each
        row is drawn from its prior, as are the new members of a plate that is larger than in the
        fit. `model_kwargs` overrides those of the fit. A data frame's columns are found by name.
        """
        inputs, outcomes = self.new_inputs(data, model_kwargs), self.structure.outcomes

        def read(draw: Draw) -> dict[str, Array]:
            return Outcomes(draw.run(), outcomes).replicas(inputs.row_count)

        predictions = self.map_draws(read, self._chosen(draws, key), key)(inputs)
        refuse_nan(predictions, inputs)
        return {name: v for name, v in predictions.items() if not name.startswith(DENSITY_OF)}

    def log_predictive_density(
        self,
        *data: Any,
        key: Key,
        draws: int = 500,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """The log of each row's mean density over the draws, of shape (rows,).

        `data` includes the targets, as in the fit. A row whose target is masked gets 0.
        """
        inputs = self.new_inputs(data, model_kwargs)
        positions = self._chosen(draws, key)
        densities, count = self.map_draws(row_densities, positions, key), len(positions)
        size = max(1, _MOST_DENSITIES_AT_A_TIME // inputs.row_count)
        blocks = (densities(inputs, part=slice(at, at + size)) for at in range(0, count, size))
        with np.errstate(invalid="ignore"):
            total = reduce(np.logaddexp, (special.logsumexp(block, axis=0) for block in blocks))
        density = total - math.log(count)
        refuse_nan({"log density": density}, inputs)
        return density

    def save(self, path: PathLike, *, compact: bool = True) -> None:
        """Write the fit to one file. `load(path, model)` restores it; a `Network` needs no model.

        The file holds the history and the `model_kwargs`, but no training row. After loading,
        `bound`, `to_arviz`, `relevance` and `prune` take the rows as arguments.

        It also holds one hash of the whole table, by which it recognises the training rows if you
        pass them again in the same order. Only then can a sampler's chains continue, `to_arviz`
        give a `log_likelihood`, and `diagnose` check the Pareto k.

        Args:
            compact: False keeps the training rows in the file.

        Raises:
            ValueError: The fit needs `compact=False`. That is so if a prior depends on the rows or
                on their number, if a latent site or an array in `model_kwargs` has an entry for
                each row, or if the number of rows is fixed in the model.
        """
        saved = self
        if compact and self.record.has_rows:
            check_needs_no_rows(self)
            saved = self.without_rows()
        # `load` asks for a model that holds the user's code.
        model = self.model if is_ours(self.model) else None
        saved = replace(saved, model=model, source=self.source.without_user_code())
        write_archive(path, FILE_KIND, encode(saved))

    def bound(self, *data: Any, key: Key, draws: int = 1000) -> Bound:
        """The fit's lower bound on the log evidence, with `value`, `standard_error` and
        `log_hyperprior`: the log density of the point scales, which `value` leaves out.

        It is the true bound on the unweighted rows, whatever KL weight trained the fit. For
        `ImportanceWeightedELBO` it is that objective's, and for several members their mean. Under
        an improper prior it is known only up to a constant. `data` holds rows and their targets,
        by default those of the fit.
        """
        if not isinstance(self.source, VariationalMembers):
            raise ValueError(
                "bound needs a variational fit by an EMGuide. Under another guide, the negative of "
                "the history's loss estimates the bound, and fit_laplace gives evidence()."
            )
        if self.has_point_estimates:
            raise ValueError("Point estimates bound no evidence. Fit with ShrinkageELBO.")
        fit = self.on_rows(data, "bound")
        if fit.structure.is_tempered:
            raise ValueError("The model scales its likelihood, so it has no evidence. Remove that.")
        return estimate_bound(fit, key, draws)

    def evidence(self) -> Evidence:
        """The log evidence of a fit by `fit_laplace`, with `value` and `log_hyperprior`.

        It is taken at the fitted scales and noise, on the training rows. For several members it is
        their mean. It does not charge for the scales, so it cannot rank priors that have different
        numbers of them. Under an improper prior on a site of your own it means nothing.

        It is an estimate and not a bound, except that it is exact for a linear Gaussian model. A
        weighted, tempered or pruned fit has neither this nor `leave_one_out`.
        """
        if self.record.evidence is None:
            raise self._no_score_error("evidence")
        return self.record.evidence

    def leave_one_out(self) -> LeaveOneOut:
        """The closed-form leave-one-out score of a fit by `fit_laplace`, with no refit.

        It has `log_likelihood`, in nats a row, its `standard_error`, and `by_row`. The scales and
        the noise have seen every row, so it flatters where they are many for the rows.

        It also holds a network's features fixed, which flatters where there is hardly any noise.
        """
        if self.record.leave_one_out is None:
            raise self._no_score_error("leave_one_out")
        return self.record.leave_one_out

    def _no_score_error(self, name: str) -> ValueError:
        if not self.is_linearised:
            return ValueError(f"{name} needs a fit by fit_laplace. Score others on held-out rows.")
        cause = self.explain_departure() or "its rows cannot be left out one at a time"
        return ValueError(f"This fit has no {name}, as {cause}. Score it on held-out rows.")

    def as_function(self, *, key: Key, draws: int = 64) -> Callable[..., dict[str, Array]]:
        """A pure JAX function of the model's inputs, for `jit`, `grad` and `vmap`.

        `f(x)["y"]`, of shape (draws, rows, ...), is that site's mean under each draw, or for a
        categorical site its probabilities. The deterministic sites are there too.
        """
        outcomes = self.structure.outcomes
        params, keywords = jax.device_put((self._shared_params(), self.inputs.keywords))
        addresses, key_data = self._addresses(self._chosen(draws, key), key), as_key_data(key)
        over_draws = self._over_draws(lambda draw: Outcomes(draw.run(), outcomes).means())

        @jax.jit
        def function(*data: Any) -> dict[str, Array]:
            inputs = replace(self.inputs, rows=data, keywords=keywords)
            warn_of_new_columns(self.inputs, inputs, self.structure.user_site_sizes)
            return over_draws(params, inputs, key_data, addresses)

        return function

    def map_draws(
        self,
        read: Callable[..., Any],
        draws: int | np.ndarray,
        key: Key = 0,
        reuse: bool = False,
        together: int = 1,
    ) -> Callable[..., Any]:
        """For the engine: the one loop over draws. It gives a function that stacks `read`.

        `function(inputs, *extra)` calls `read(draw, *extra)`. Without inputs it runs on the
        training rows. On others, a latent site with a value for each row is drawn from its prior.
        Its keyword `params` replaces the fit's, and `part` takes a slice of the draws.

        Args:
            draws: Their number, which takes the members `in_turn`, or an array of positions.
            reuse: Whether `read` depends on the model alone, so that equal fits share its trace.
            together: Draws made at once. At 1, only the result grows with their number.
        """
        addresses, key_data = self._addresses(draws, key), np.asarray(as_key_data(key))
        identity = description((read.__qualname__, self.model, self.source)) if reuse else None
        compiled = Compiled(self._over_draws(read, together), identity)

        def function(
            inputs: Inputs | None = None,
            *extra: Any,
            params: Arrays | None = None,
            part: slice = slice(None),
        ) -> Any:
            if params is None:
                params = self.stacked_params if inputs is None else self._shared_params()
            arguments = params, inputs or self.inputs, key_data, addresses[part]
            return jax.device_get(compiled(*arguments, *extra))

        return function

    def in_turn(self, draws: int, key: Key) -> np.ndarray:
        """For the engine: positions in the order of an estimator's draws, from the first member on.

        Any method takes them as its `draws`, and then the key chooses no member and no chain.
        """
        check_count("draws", draws)
        return self.source.spread(self.stacked_params, draws, np.asarray(as_key_data(key)))

    @property
    def members(self) -> int:
        """For the engine: the number of separate fits that it mixes."""
        return self.source.members(self.stacked_params)

    def member(self, index: int) -> "Posterior":
        """For the engine: one member, as a fit of its own."""
        if self.members == 1:
            return self
        params = {name: value[index, None] for name, value in self.stacked_params.items()}
        source = self.source.of_member(index)
        return replace(self, source=source, stacked_params=params, known_structure=self._structure)

    @property
    def has_moments(self) -> bool:
        """For the engine: whether `moments` answers."""
        return self.source.moments(self.stacked_params, 0) is not None

    @property
    def has_point_estimates(self) -> bool:
        """For the engine: whether its weights have no spread."""
        moments = self.source.moments(self.stacked_params, 0) or {}
        return any(isinstance(factor, Point) for factor in moments.values())

    @property
    def is_linearised(self) -> bool:
        """For the engine: whether its weights' draws suit only the linearised model."""
        moments = self.source.moments(self.stacked_params, 0) or {}
        return any(isinstance(factor, Correlated) for factor in moments.values())

    def moments(self, need: str, member: int = 0) -> dict[str, Factor]:
        """For the engine: each site's marginal mean and variance. `need` names who is asking."""
        moments = self.source.moments(self.stacked_params, member)
        if moments is None:
            raise ValueError(
                f"{need} needs a variational fit by an EMGuide, but this fit holds only draws. A "
                "network's weights are not identified, so draws may use different units for the "
                "same job, and have no useful mean."
            )
        return moments

    def as_factors(self, need: str) -> "Posterior":
        """For the engine: the fit whose parameters are factors with this fit's moments.

        Their sites are independent, unless the fit is linearised: its marginals alone are useless.
        """
        if self.is_linearised:
            return self
        if isinstance(self.source, MarginalisedMembers):
            raise ValueError(
                f"{need} needs independent layers, but under collapse one follows each draw of the "
                "others. Fit with guide=EMGuide(model), and this fit as init."
            )
        by_member = [
            {k: v for site, f in self.moments(need, i).items() for k, v in f.params(site).items()}
            for i in range(self.members)
        ]
        params = jax.tree.map(lambda *arrays: np.stack(arrays), *by_member)
        params |= {k: v for k, v in self.stacked_params.items() if k.endswith(UNCONSTRAINED)}
        guide = EMGuide(self.model, point_estimates=self.has_point_estimates)
        source = VariationalMembers(guide.family)
        return replace(self, source=source, stacked_params=params, known_structure=self._structure)

    @property
    def log(self) -> Log:
        """For the engine: the reader of the fit's history."""
        return self.source.log(self.stacked_params, self.record)

    @property
    def structure(self) -> ModelStructure:
        """For the engine: the shapes of the model's sites, and how they follow the rows."""
        self._structure = self._structure or ModelStructure.of(self.model, self.inputs)
        return self._structure

    def check_model(self) -> None:
        """For the engine: refuse a model whose sites are not those of the parameters."""
        if isinstance(self.model, Network) and self.model.blocks > len(self.stacked_params):
            raise ValueError(
                "This is not the model that was saved: it has more blocks than the file."
            )
        saved, wanted = self.source.shapes(self.stacked_params, self.model, self.inputs)
        for name in sorted(saved.keys() | wanted.keys()):
            if saved.get(name) != wanted.get(name):
                raise ValueError(
                    f"This is not the model that was saved: {name!r} is "
                    f"{saved.get(name, 'absent')} in the file and {wanted.get(name, 'absent')} in "
                    "the model. Pass the model that was fitted."
                )

    def explain_departure(self) -> str:
        """For the engine: why the draws do not target the posterior given the rows, or ""."""
        is_tempered = self.structure.is_tempered
        return self.record.explain_departure() or "the model scales its likelihood" * is_tempered

    def new_inputs(
        self, data: tuple[Any, ...], model_kwargs: Mapping[str, Any] | None = None
    ) -> Inputs:
        """For the engine: `data`, with the fit's keyword arguments."""
        data, keywords = in_known_order(self.record.frame_columns, data, model_kwargs)
        inputs = Inputs.of(data, {**self.inputs.shared, **keywords}, self.inputs.constants)
        sizes = self.structure.user_site_sizes
        warn_of_new_columns(self.inputs, inputs, sizes)
        warn_of_new_indices(self.model, self.inputs, self._index_bounds(), inputs, sizes)
        return inputs

    def given_or_training_rows(self, data: tuple[Any, ...], need: str) -> Inputs:
        """For the engine: `data` as inputs, or without any, the training rows."""
        if data:
            return self.new_inputs(data)
        self.record.check_has_rows(need)
        return self.inputs

    def on_rows(self, data: tuple[Any, ...], need: str) -> "Posterior":
        """For the engine: the same draws, holding `data` and its targets in place of their rows."""
        inputs = self.given_or_training_rows(data, need)
        if inputs is self.inputs:
            return self
        params = self.stacked_params if self.was_fitted_on(inputs) else self._shared_params()
        record = replace(self.record, has_rows=True)
        return Posterior(self.model, self.source, params, inputs, record)

    def was_fitted_on(self, inputs: Inputs) -> bool:
        """For the engine: whether these are the training rows, in their order."""
        return inputs.digest() == self._rows_digest()

    def without_rows(self) -> "Posterior":
        """For the engine: the fit with one row of zeros for its data."""
        left_out = self.record.leave_one_out
        record = replace(
            self.record,
            has_rows=False,
            rows_digest=self._rows_digest(),
            index_bounds=self._index_bounds(),
            # A row's density would tell of its target.
            leave_one_out=left_out and replace(left_out, by_row=None),
        )
        return replace(self, inputs=self.inputs.blank_row(), record=record)

    def _rows_digest(self) -> str:
        return self.inputs.digest() if self.record.has_rows else self.record.rows_digest

    def _index_bounds(self) -> Arrays:
        # A network reads its inputs as numbers, and indexes nothing by them.
        if not self.record.has_rows or isinstance(self.model, Network):
            return self.record.index_bounds
        return index_bounds(self.inputs, self.structure.user_site_sizes)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_structure": None}  # It may hold any exception of the model's.

    def _chosen(self, draws: int | np.ndarray, key: Key) -> np.ndarray:
        """Let the key choose the positions of a user's draws, unless the engine has given them."""
        if isinstance(draws, np.ndarray):
            return draws
        check_count("draws", draws)
        return self.source.choose(self.stacked_params, draws, np.asarray(as_key_data(key)))

    def _addresses(self, draws: int | np.ndarray, key: Key) -> np.ndarray:
        """Give each draw's number and position, on the last axis."""
        if not isinstance(draws, np.ndarray):
            draws = self.in_turn(draws, key)
        return np.stack([np.arange(draws.size).reshape(draws.shape), draws], axis=-1)

    def _over_draws(self, read: Callable[..., Any], together: int = 1) -> Callable[..., Any]:
        model, source = self.model, self.source

        def over_draws(params: Params, inputs: Inputs, key: Array, at: Array, *extra: Any) -> Any:
            def one(address: Array) -> Any:
                stream = RandomStream(key, address[0])
                return read(Draw(model, source, params, address[1], inputs, stream), *extra)

            results = lax.map(one, at.reshape(-1, 2), batch_size=together if together > 1 else None)
            return jax.tree.map(lambda a: a.reshape(at.shape[:-1] + a.shape[1:]), results)

        return over_draws

    def _shared_params(self) -> Arrays:
        """Leave out the sites that have a value for each training row."""
        per_row = set(self.structure.per_row_sites)
        return {k: v for k, v in self.stacked_params.items() if not per_row & {k, site_of(k)}}


def check_init(init: Posterior | None, model: Model | None = None) -> None:
    """Refuse what is no fit, or, given a `model`, is a fit of another."""
    if init is None:
        return
    check_instance("init", init, Posterior, "a Posterior, such as fit_svi returns")
    if model is not None and init.model != model:
        raise ValueError("init was fitted to another model. Pass a fit of this one.")


def inputs_of_a_fit(
    model: Model,
    data: tuple[Any, ...],
    model_kwargs: Mapping[str, Any] | None,
    init: Posterior | None,
) -> tuple[Inputs, dict[str, list[str]]]:
    """Return the model's arguments and their frames' column names, following any `init`'s."""
    frames = frame_columns(data, model_kwargs)
    if init is None:
        inputs = Inputs.of(data, model_kwargs)
    else:
        inputs, frames = init.new_inputs(data, model_kwargs), frames | init.record.frame_columns
        if init.model == model:
            return inputs, frames
    inputs = replace(inputs, constants=())
    constants = () if isinstance(model, Network) else module_constants(model, inputs)
    return replace(inputs, constants=constants), frames


def checked_members(members: int | None, init: Posterior | None) -> int:
    if members is not None:
        check_count("members", members)
    if init is None:
        return int(members or 1)
    if members not in (None, init.members):
        raise ValueError(f"init has {init.members} member(s), not {members}. Leave out members.")
    return init.members


def check_layers_match(init: Posterior, layers: Mapping[str, Layer]) -> None:
    means = {mean_name(site): factor.mean for site, factor in init.moments("init").items()}
    for name, layer in layers.items():
        fitted(means, mean_name(f"{name}_{WEIGHT}"), layer.weight_shape)


def row_densities(draw: Draw) -> Array:
    return row_log_likelihood(draw.run().sites, draw.inputs.row_count)
