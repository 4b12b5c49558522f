"""A multilayer network with residual blocks, as a ready-made NumPyro model."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from ppl_shrinkage.model.activations import ACTIVATIONS, on_either_array
from ppl_shrinkage.model.layers.dense import dense
from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.model.likelihoods.base import TARGET, Likelihood
from ppl_shrinkage.model.likelihoods.location_scale import GaussianLikelihood
from ppl_shrinkage.model.priors.base import BLOCK, Prior, check_prior
from ppl_shrinkage.model.priors.structures import ARD
from ppl_shrinkage.support.checks import check_count, check_instance
from ppl_shrinkage.support.lazy import (
    Array,
    ArrayLike,
    jax,
    jnp,
    numpyro,
)

SKIP = "skip"


@dataclass(frozen=True, kw_only=True)
class Network:
    """A NumPyro model, called as `network(x, y=None)`.

    `x` has shape (rows, features), and `y` has shape (rows,) or (rows, targets). The layers are
    named `hidden0`, `hidden1`, ..., `block0`, ... and `output`. The observed site is `y`. The
    deterministic sites are `mean` and `noise_scale`, or for classes `logits` and `probabilities`.

    Args:
        hidden: The widths of the plain hidden layers. `()` gives a linear model.
        blocks: The number of residual blocks h ← h + f(h W + b) after them, at the last width.
        skip: Whether a layer `skip` adds a linear function of the inputs to the output.
        prior: The prior of the blocks. The other layers have no skip connection, so where this
            is `ADD` or `ARDADD` they take `ARD` with the same settings.
        activation: "relu", "gelu", "silu", "elu", "tanh", or a function.
        likelihood: Such as `GaussianLikelihood()` or `CategoricalLikelihood(10)`.
        targets: The number of target columns.
        columns: The positions of the columns of `x` to read; by default all. `prune` sets it.
        offsets: The outputs to which the first columns of `x` are added as they are, like a GLM's
            offset: `[0]` adds the first column to the first output. No layer reads those columns.
            `prune` refuses a network that has offsets.
    """

    hidden: Sequence[int] = (50,)
    blocks: int = 0
    skip: bool = False
    prior: Prior = field(default_factory=ARD)
    activation: str | Callable[[Array], Array] = "relu"
    likelihood: Likelihood = field(default_factory=GaussianLikelihood)
    targets: int = 1
    columns: Sequence[int] | None = None
    offsets: Sequence[int] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(np.atleast_1d(self.hidden).tolist()))
        for width in self.hidden:
            check_count("Each width in hidden", width)
        check_count("blocks", self.blocks, minimum=0)
        check_instance("skip", self.skip, bool, "True or False")
        if self.skip and not self.hidden:
            raise ValueError("A network with no hidden layer has nothing to skip. Drop skip.")
        check_count("targets", self.targets)
        check_prior("prior", self.prior)
        examples = "one such as GaussianLikelihood() or BernoulliLikelihood()"
        check_instance("likelihood", self.likelihood, Likelihood, examples)
        outputs = self.likelihood.outputs(self.targets)
        object.__setattr__(self, "offsets", tuple(np.ravel(self.offsets).tolist()))
        if not all(isinstance(at, int) and 0 <= at < outputs for at in self.offsets):
            raise ValueError(
                f"offsets must name outputs from 0 to {outputs - 1}, but it is {self.offsets}."
            )
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(np.atleast_1d(self.columns).tolist()))
            for column in self.columns:
                check_count("Each position in columns", column, minimum=0)
        if not callable(self.activation) and self.activation not in ACTIVATIONS:
            raise ValueError(
                f"activation must be a function or one of {', '.join(ACTIVATIONS)}, "
                f"but it is {self.activation!r}."
            )
        if self.blocks == 0 and BLOCK in self.prior.scale_priors():
            raise ValueError(
                "This prior scales residual blocks, but the network has none. "
                "Set blocks to 1 or more, or use ARD."
            )
        if BLOCK in self.prior.scale_priors() and callable(self.activation):
            with jax.ensure_compile_time_eval():
                keeps_zero = not self.activation(jnp.zeros((1, 1))).any()
            if not keeps_zero:
                raise ValueError(
                    "This activation does not map 0 to 0, so a block whose scale is 0 would still "
                    "add a constant. Shift the activation, or use ARD."
                )

    @property
    def activate(self) -> Callable[[Array], Array]:
        if callable(self.activation):
            return partial(on_either_array, self.activation)
        return ACTIVATIONS[self.activation]

    @property
    def hidden_names(self) -> list[str]:
        return [f"hidden{index}" for index in range(len(self.hidden))]

    @property
    def block_names(self) -> list[str]:
        return [f"block{index}" for index in range(self.blocks)]

    @property
    def layer_names(self) -> list[str]:
        return [*self.hidden_names, *self.block_names, *[SKIP] * self.skip, "output"]

    def layers(self, inputs: int) -> dict[str, Layer]:
        """For the engine: the layers that a call declares, if it reads this many columns."""
        widths = [inputs, *self.hidden]
        widths += [*[widths[-1]] * self.blocks, self.likelihood.outputs(self.targets)]
        plain = self.prior.outside_blocks()
        shapes = list(pairwise(widths))
        shapes[-1:-1] = [(inputs, widths[-1])] * self.skip
        priors = {name: self.prior for name in self.block_names}
        return {
            name: Layer(name, shape, 0, priors.get(name, plain), operator.matmul, has_bias=True)
            for name, shape in zip(self.layer_names, shapes, strict=True)
        }

    def outputs(self, x: Array, apply_layer: Callable[[str, Array], Array]) -> Array:
        """For the engine: the forward pass, given the way to apply the layer of each name."""
        if not self.offsets:
            return self.outputs_of_layers(x, apply_layer)
        is_read = np.arange(x.shape[-1]) >= len(self.offsets)
        return self.outputs_of_layers(x * is_read, apply_layer) + self.offset(x)

    def offset(self, x: Array) -> Array:
        """For the engine: what the first columns add to each output."""
        width = self.likelihood.outputs(self.targets)
        is_added = np.equal.outer(self.offsets, range(width))
        # A product of matrices would round a row by its place among the others.
        return (x[..., : len(self.offsets), None] * is_added).sum(axis=-2)

    def outputs_of_layers(self, x: Array, apply_layer: Callable[[str, Array], Array]) -> Array:
        """For the engine: `outputs`, without the offsets."""
        hidden, activate = x, self.activate
        for name in self.hidden_names:
            hidden = activate(apply_layer(name, hidden))
        for name in self.block_names:
            hidden = hidden + activate(apply_layer(name, hidden))
        if self.skip:
            return apply_layer(SKIP, x) + apply_layer("output", hidden)
        return apply_layer("output", hidden)

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        x = self._read_columns(jnp.asarray(x))
        layers = self.layers(x.shape[1])

        def apply_layer(name: str, inputs: Array) -> Array:
            return dense(name, inputs, layers[name].width, prior=layers[name].prior)

        outputs = self.outputs(x, apply_layer)
        predictive = self.likelihood.predictive(outputs, self.targets)
        observed = None if y is None else self._shaped_targets(jnp.asarray(y), len(outputs))
        with numpyro.plate("rows", len(outputs)):
            numpyro.sample(TARGET, predictive, obs=observed)

    def _read_columns(self, x: Array) -> Array:
        if x.ndim != 2:
            raise ValueError(
                f"x must have shape (rows, features), but it has {x.shape}. "
                "For a single feature, pass x[:, None]."
            )
        if x.shape[1] < len(self.offsets):
            raise ValueError(
                f"This network adds {len(self.offsets)} columns as offsets, but x has only "
                f"{x.shape[1]}. Put the offsets first in x."
            )
        if self.columns is None:
            return x
        if max(self.columns, default=-1) >= x.shape[1]:
            raise ValueError(
                f"This network reads column {max(self.columns)}, but x has only {x.shape[1]}. "
                "Give it all the columns of the fit, pruned ones included."
            )
        return x[:, np.array(self.columns, int)]

    def _shaped_targets(self, y: Array, rows: int) -> Array:
        shape = (rows,) if self.targets == 1 else (rows, self.targets)
        if y.shape not in (shape, (rows, self.targets)):
            raise ValueError(
                f"y has shape {y.shape}, but this network needs {shape}. Give y one row for each "
                "row of x, and set Network(targets=...) to its number of columns."
            )
        return y.reshape(shape)
