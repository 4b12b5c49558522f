"""A multilayer network with residual blocks, as a ready-made NumPyro model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jax.typing import ArrayLike

from ppl_shrinkage.model.layers import dense
from ppl_shrinkage.model.likelihoods import TARGET, GaussianLikelihood, Likelihood
from ppl_shrinkage.model.structures import ARD, BLOCK, Prior, check_prior
from ppl_shrinkage.support.checks import check_count, check_instance

# Each maps 0 to 0, so that a block whose scale is 0 passes its input through unchanged.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "elu": jax.nn.elu,
    "tanh": jnp.tanh,
}


@dataclass(frozen=True, kw_only=True)
class Network:
    """A NumPyro model, called as `network(x, y=None)`.

    `x` has shape (rows, features), and `y` has shape (rows,) or (rows, targets). The layers are
    named `hidden0`, `hidden1`, ..., `block0`, ... and `output`. The observed site is `y`, and the
    deterministic sites `mean` and `noise_scale` have its shape.

    Args:
        hidden: The widths of the plain hidden layers. `()` gives a linear model.
        blocks: The number of residual blocks h ← h + f(h W + b) after them, at the last width.
        prior: The prior of the blocks. The other layers have no skip connection, so where this
            is `ADD` or `ARDADD` they take `ARD` with the same settings.
        activation: "relu", "gelu", "silu", "elu", "tanh", or a function.
        likelihood: `GaussianLikelihood(...)` or `StudentTLikelihood(...)`.
        targets: The number of target columns.
    """

    hidden: Sequence[int] = (50,)
    blocks: int = 0
    prior: Prior = field(default_factory=ARD)
    activation: str | Callable[[Array], Array] = "relu"
    likelihood: Likelihood = field(default_factory=GaussianLikelihood)
    targets: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(np.atleast_1d(self.hidden).tolist()))
        for width in self.hidden:
            check_count("Each width in hidden", width)
        check_count("blocks", self.blocks, minimum=0)
        check_count("targets", self.targets)
        check_prior("prior", self.prior)
        examples = "GaussianLikelihood() or StudentTLikelihood()"
        check_instance("likelihood", self.likelihood, Likelihood, examples)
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

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        hidden = jnp.asarray(x)
        if hidden.ndim != 2:
            raise ValueError(
                f"x must have shape (rows, features), but it has {hidden.shape}. "
                "For a single feature, pass x[:, None]."
            )
        activate = self.activation if callable(self.activation) else ACTIVATIONS[self.activation]
        plain = self.prior.outside_blocks()
        for index, width in enumerate(self.hidden):
            hidden = activate(dense(f"hidden{index}", hidden, width, prior=plain))
        for index in range(self.blocks):
            hidden += activate(dense(f"block{index}", hidden, hidden.shape[1], prior=self.prior))
        outputs = dense("output", hidden, self.likelihood.outputs(self.targets), prior=plain)
        predictive = self.likelihood.predictive(outputs, self.targets)
        observed = None if y is None else self._shaped_targets(jnp.asarray(y), len(hidden))
        with numpyro.plate("rows", len(hidden)):
            numpyro.sample(TARGET, predictive, obs=observed)

    def _shaped_targets(self, y: Array, rows: int) -> Array:
        shape = (rows,) if self.targets == 1 else (rows, self.targets)
        if y.shape not in (shape, (rows, self.targets)):
            raise ValueError(
                f"y has shape {y.shape}, but this network needs {shape}. Give y one row for each "
                "row of x, and set Network(targets=...) to its number of columns."
            )
        return y.reshape(shape)
