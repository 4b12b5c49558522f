"""Everything that a fit asks of its model, compiled. It takes and gives NumPy's arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.laplace.fisher import LOCATION, SPREAD
from ppl_shrinkage.inference.laplace.jacobians import Factors, factors_by_row, factors_of_all_rows
from ppl_shrinkage.inference.laplace.observed import Observed, by_parameter, parameters_of
from ppl_shrinkage.inference.laplace.point_run import Named, PointRun
from ppl_shrinkage.inference.laplace.scales import Scales, m_step, scales_of
from ppl_shrinkage.inference.laplace.survey import Survey
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.parallel import enable_x64
from ppl_shrinkage.storage.codec import description

_SHORTEST_MOVE, _LEAST_LEFT = 1e-12, 1e-6
_Trial = tuple[Array, Array, Array]


class Point(NamedTuple):
    """Where a fit stands, and what the Gaussian's width charges there.

    The evidence has the term −½ log det Σ⁻¹. Near this point, it is linear in the logarithm of
    each observation's information, and in the user's scales on the real line. With that term, the
    noise and those scales go to the evidence's maximum, and do not collapse as at the joint mode.
    """

    weights: Any
    hyperparameters: Any
    #: The leverage of each observation, in shape (rows, parameters).
    leverages: Any
    #: The term's slope in each of `Survey.scales`.
    charges: dict[str, Any]
    #: The user's weights where those slopes were taken.
    anchors: dict[str, Any]


class Data(NamedTuple):
    inputs: Inputs
    row_weights: Any


class Derivatives(NamedTuple):
    factors: Factors
    #: Both have the shape (rows, parameters).
    information: Any
    scores: Any
    #: Minus the Hessian of the user's priors in the user's weights.
    prior_precision: Any
    log_likelihood: Any
    #: By row, of the sites that have an axis of rows.
    row_log_likelihoods: Any
    #: The log prior of the user's weights, and that of the hyperparameters.
    log_prior: Any
    log_hyperprior: Any


class Program:
    """A model on its rows. Each of its functions is the compiled form of a private method."""

    def __init__(self, model: Model, layers: dict[str, Layer], survey: Survey, data: Data) -> None:
        self.survey, self.data, self._model, self._layers = survey, data, model, layers
        #: The precision that the model computes in.
        self.dtype = jax.dtypes.canonicalize_dtype(float)
        self._identity = description(model) and f"{description(model)} {survey}"
        self._placed = jax.device_put(data)
        self.line_search = self._compiled(self._line_search)
        self.derivatives = self._compiled(self._derivatives)
        self.hyperparameter_slopes = self._compiled(self._hyperparameter_slopes)
        self.charges = self._compiled(self._charges)
        self.m_step = self._compiled(self._m_step)
        self.scales = self._compiled(self._scales)
        self.adam = self._compiled(self._adam)

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = Compiled(function, self._identity)

        def call(*arguments: Any) -> Any:
            with enable_x64(self.dtype == np.float64):
                results = compiled(self._placed, *arguments)
            return jax.tree.map(lambda array: np.asarray(array, float), results)

        return call

    def _values(self, point: Point) -> dict[str, Array]:
        survey = self.survey
        return survey.weights.split(point.weights) | survey.hyperparameters.split(
            point.hyperparameters
        )

    def _run(self, values: Named, inputs: Inputs, nudges: Named | None = None) -> PointRun:
        return PointRun(values, nudges=nudges).through(inputs.bind(self._model))

    def _parameters(self, run: PointRun, rows: int) -> Array:
        return self.survey.parameters.join(parameters_of(Observed.among(run.sites)), (rows,))

    def _objective(self, data: Data, point: Point, tempering: Array | float = 1.0) -> Array:
        """The log joint with the charges, but without the layers' own Gaussian priors."""
        values = self._values(point)
        run = self._run(values, data.inputs)
        observed = Observed.among(run.sites, data.row_weights)
        total = tempering * sum(site.log_likelihood().sum() for site in observed.values())
        for (name, role), leverage in self.survey.parameters.split(point.leverages).items():
            if role == LOCATION:
                # Any less would overflow in the logarithm's second derivative.
                information = jnp.maximum(observed[name].information()[role], 1e-15)
                total -= jnp.vdot(leverage, jnp.log(information)) / 2
        for name, slope in point.charges.items():
            total += jnp.vdot(slope, values[name])
            if name in point.anchors:
                # A weight's step has no other limit, and the slope would pay for one without end.
                total -= jnp.vdot(jnp.abs(slope), (values[name] - point.anchors[name]) ** 2)
        return sum(map(run.log_prior, run.prior_sites), jnp.asarray(total))

    def _line_search(
        self, data: Data, point: Point, precisions: Array, move: Array, least: Array
    ) -> _Trial:
        """Halve a move until the log posterior is at least `least`.

        Returns:
            The share of the move that was taken, and the log posterior and its gradient there.
        """

        def log_posterior(weights: Array) -> Array:
            objective = self._objective(data, point._replace(weights=weights))
            return objective - precisions @ weights**2 / 2

        def is_too_long(trial: _Trial) -> Array:
            length, value, _ = trial
            return (length > _SHORTEST_MOVE) & ~(value >= least)

        def halved(trial: _Trial) -> _Trial:
            length = trial[0] / 2
            return length, *jax.value_and_grad(log_posterior)(point.weights + length * move)

        # A failed trial of twice the length comes first, so that the model is compiled only once.
        failed = jnp.asarray(2.0, move.dtype), jnp.asarray(jnp.nan, move.dtype), move
        return lax.while_loop(is_too_long, halved, failed)

    def _hyperparameter_slopes(self, data: Data, point: Point) -> tuple[Array, Array]:
        """Give the objective's gradient and Hessian in the hyperparameters."""

        def objective(values: Array) -> Array:
            return self._objective(data, point._replace(hyperparameters=values))

        gradient, times_hessian = jax.linearize(jax.grad(objective), point.hyperparameters)
        return gradient, lax.map(times_hessian, jnp.eye(len(gradient)))

    def _derivatives(self, data: Data, point: Point) -> Derivatives:
        survey, values, rows = self.survey, self._values(point), self.survey.rows
        run = self._run(values, data.inputs)
        observed = Observed.among(run.sites, data.row_weights)
        information = by_parameter({name: site.information() for name, site in observed.items()})
        for (name, role), leverage in survey.parameters.split(point.leverages).items():
            if role == LOCATION and (name, SPREAD) in information:
                # What a residual says of its noise, less what the fitted mean has taken from it.
                left = 1 - leverage.reshape(information[name, role].shape)
                information[name, SPREAD] *= jnp.maximum(left, _LEAST_LEFT)
        scores = by_parameter({name: site.scores() for name, site in observed.items()})
        densities = [site.log_likelihood() for site in observed.values()]
        by_row = [d.reshape(rows, -1).sum(axis=1) for d in densities if d.shape[:1] == (rows,)]
        log_priors = {name: run.log_prior(name) for name in run.prior_sites}
        log_hyperprior = sum(log_priors.pop(name) for name in survey.hyperparameters.shapes)
        return Derivatives(
            self._factors(values, data.inputs),
            survey.parameters.join(information, (rows,)),
            survey.parameters.join(scores, (rows,)),
            self._prior_precision(values, data.inputs),
            sum(density.sum() for density in densities),
            sum(by_row),
            sum(log_priors.values()),
            log_hyperprior,
        )

    def _factors(self, values: dict[str, Array], inputs: Inputs) -> Factors:
        survey = self.survey

        def evaluate(unfactored: Array, nudges: Named, inputs: Inputs) -> tuple[Array, PointRun]:
            run = self._run(values | survey.unfactored.split(unfactored), inputs, nudges)
            return self._parameters(run, 1 if survey.treats_rows_apart else survey.rows), run

        unfactored = survey.unfactored.join(values)
        if not survey.treats_rows_apart:
            return factors_of_all_rows(evaluate, unfactored, inputs)
        widths = {name: self._layers[name].width for name in survey.factored}
        return factors_by_row(evaluate, unfactored, widths, inputs)

    def _prior_precision(self, values: dict[str, Array], inputs: Inputs) -> Array:
        layout = self.survey.user_weights

        def log_prior(user_weights: Array) -> Array:
            run = self._run(values | layout.split(user_weights), inputs)
            return sum(map(run.log_prior, run.prior_sites), jnp.zeros(()))

        return -jax.hessian(log_prior)(layout.join(values)) if layout.size else jnp.zeros((0, 0))

    def _charges(self, data: Data, point: Point, effects: Array, covariance: Array) -> Named:
        """Differentiate −½ tr(Σ Σ⁻¹) through the user's weights' columns of J and their priors.

        `effects` holds those weights' columns of Λ J Σ, and `covariance` their block of Σ.
        """
        survey, fixed = self.survey, self._values(point)

        def charge(scales: dict[str, Array]) -> Array:
            values = fixed | scales

            def parameters(user_weights: Array) -> Array:
                run = self._run(values | survey.user_weights.split(user_weights), data.inputs)
                return self._parameters(run, survey.rows)

            columns = jax.jacfwd(parameters)(survey.user_weights.join(values))
            precision = self._prior_precision(values, data.inputs)
            return -jnp.vdot(effects, columns) - jnp.vdot(covariance, precision) / 2

        return jax.grad(charge)({name: fixed[name] for name in survey.scales})

    def _m_step(
        self, data: Data, squares: Array, determined: Array, before: Named | None
    ) -> Scales:
        return m_step(self._layers, self.survey.weights, squares, determined, before)

    def _scales(self, data: Data, variances: Named) -> Scales:
        return scales_of(self._layers, self.survey.weights, variances)

    def _adam(
        self,
        data: Data,
        point: Point,
        precisions: Array,
        steps: Array,
        rate: Array,
        tempering: Array,
    ) -> Array:
        """Move the weights by Adam, with the likelihood counted `tempering` times."""
        optimizer = optax.scale_by_adam(b2=0.99)
        rates = jnp.minimum(rate, precisions**-0.5)  # No step is longer than the prior is wide.

        def loss(weights: Array) -> Array:
            objective = self._objective(data, point._replace(weights=weights), tempering)
            return precisions @ weights**2 / 2 - objective

        def step(index: Array, state: tuple[Array, Any]) -> tuple[Array, Any]:
            weights, moments = state
            direction, moments = optimizer.update(jax.grad(loss)(weights), moments)
            return weights - rates * jnp.cos(jnp.pi / 2 * index / steps) ** 2 * direction, moments

        return lax.fori_loop(0, steps, step, (point.weights, optimizer.init(point.weights)))[0]
