"""A small network with one output: a hidden layer, and a linear path beside it.

    f(x) = activation(x W + b) · u + x · β + c

The weights that one kind of feature of one column sends along one path share a prior variance.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ppl_shrinkage.evidence.curvature import Curvature, curvature_of
from ppl_shrinkage.evidence.jacobian import Block, Jacobian
from ppl_shrinkage.evidence.pooled_scales import MStep, PooledScales
from ppl_shrinkage.evidence.quasi_newton import ascend

#: From a hidden layer's inputs to its units, and their derivatives.
Activation = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# The first variances of all the columns together. The kinds after the first start smaller.
_LINEAR_VARIANCE, _SHARE_OF_LATER_KINDS = 0.3, 0.6
_HIDDEN_BIAS_VARIANCE, _OUTPUT_BIAS_VARIANCE = 1.0, 25.0
_FIRST_OUTPUT_WEIGHTS = 0.3
# More steps between M-steps let the prior merge the hidden units, which predicts worse.
_STEPS_TO_THE_MODE = 5
# Float32 halves the time, and resolves I + K while the trace of K is below this.
_MOST_TRACE_IN_FLOAT32 = 5e5


@dataclass(frozen=True)
class Design:
    """Which features a head reads."""

    #: The column behind each feature, and its kind: a small whole number.
    columns: np.ndarray
    kinds: np.ndarray
    #: The positions of the features on the linear path, and of those that the hidden layer reads.
    linear: np.ndarray
    hidden: np.ndarray
    width: int
    activation: Activation
    #: The first prior variance of a hidden unit's input. The larger, the sooner the head bends.
    hidden_variance: float = 1.0
    users_m_step: MStep | None = None


class Parts(NamedTuple):
    """A vector of a head's weights, in parts. Each keeps any leading axes."""

    #: Shape (..., hidden features + 1, width), with the biases last.
    hidden: np.ndarray
    output: np.ndarray
    #: Shape (..., linear features + 1), with the bias last.
    linear: np.ndarray


class Pass(NamedTuple):
    output: np.ndarray
    units: np.ndarray
    #: The output's derivative by each hidden unit's input.
    slopes: np.ndarray


@dataclass(frozen=True, eq=False)
class Head:
    design: Design
    #: The training rows, as each path reads them, with a last column of ones.
    to_hidden: np.ndarray
    to_output: np.ndarray
    #: The group of each weight.
    groups: np.ndarray
    scales: PooledScales
    weights: np.ndarray

    @classmethod
    def start(cls, design: Design, x: np.ndarray, bias: float, rng: np.random.Generator) -> Self:
        groups, scales = _first_scales(design)
        weights = rng.normal(size=len(groups)) * np.sqrt(scales.variances[groups])
        ones = np.ones((len(x), 1))
        inputs = (np.hstack([x[:, read], ones]) for read in (design.hidden, design.linear))
        head = cls(design, next(inputs), next(inputs), groups, scales, weights)
        _, output, linear = head.parts(weights)
        output *= _FIRST_OUTPUT_WEIGHTS
        linear[:-1], linear[-1] = 0, bias
        return head

    @cached_property
    def variances(self) -> np.ndarray:
        """The prior variance of each weight."""
        return self.scales.variances[self.groups]

    @cached_property
    def at_weights(self) -> Pass:
        return self._forward(self.weights, self.to_hidden, self.to_output)

    @property
    def log_prior(self) -> float:
        """That of the weights, but for a term that only the scales set."""
        return -(self.weights @ (self.weights / self.variances)) / 2

    def parts(self, weights: np.ndarray) -> Parts:
        inputs, width = self.to_hidden.shape[1], self.design.width
        hidden = weights[..., : inputs * width].reshape(*weights.shape[:-1], inputs, width)
        rest = weights[..., inputs * width :]
        return Parts(hidden, rest[..., :width], rest[..., width:])

    def curvature(self, information: np.ndarray) -> Curvature:
        """Linearise the head, given each row's Fisher information about its output."""
        _, units, slopes = self.at_weights
        roots = np.sqrt(information)[:, None]
        hidden, output, linear = self.parts(self.variances)
        by_row = units**2 @ output + self.to_output**2 @ linear
        by_row += np.sum(self.to_hidden**2 @ hidden * slopes**2, axis=1)
        dtype = np.float32 if information @ by_row < _MOST_TRACE_IN_FLOAT32 else np.float64
        factors = [(self.to_hidden, slopes * roots), (np.hstack([units, self.to_output]), roots)]
        blocks = [Block(a.astype(dtype), b.astype(dtype)) for a, b in factors if b.size]
        return curvature_of(Jacobian(blocks), self.variances.astype(dtype))

    def rescaled(self, determined: np.ndarray) -> Self:
        """Take the M-step, given how far the data determine each weight."""
        by_group = (np.bincount(self.groups, values) for values in (self.weights**2, determined))
        rescaled = replace(self, scales=self.scales.updated(*by_group))
        vars(rescaled)["at_weights"] = self.at_weights  # The scales do not change it.
        return rescaled

    def moved(self, scores: np.ndarray, information: np.ndarray, curvature: Curvature) -> Self:
        """Move the weights towards their mode, under a log-likelihood that is quadratic in f.

        It has these slopes and negated curvatures at the present outputs.
        """
        dtype = curvature.variances.dtype
        to_hidden, to_output = self.to_hidden.astype(dtype), self.to_output.astype(dtype)

        def log_posterior(weights: np.ndarray) -> tuple[float, np.ndarray]:
            output, units, slopes = (
                self.at_weights
                if weights is self.weights
                else self._forward(weights.astype(dtype), to_hidden, to_output)
            )
            change, pull = output - self.at_weights.output, weights / self.variances
            by_row = scores - information * change
            value = change @ (scores + by_row) / 2 - weights @ pull / 2
            by_row = by_row.astype(dtype)
            of_hidden = to_hidden.T @ (slopes * by_row[:, None])
            return value, np.concatenate(
                [of_hidden.ravel(), by_row @ units, by_row @ to_output]
            ) - pull

        def covariance_times(gradient: np.ndarray) -> np.ndarray:
            return curvature.solve(gradient.astype(dtype))

        weights = ascend(log_posterior, self.weights, covariance_times, _STEPS_TO_THE_MODE)
        return replace(self, weights=weights)

    def _forward(self, weights: np.ndarray, to_hidden: np.ndarray, to_output: np.ndarray) -> Pass:
        hidden, output, linear = self.parts(weights)
        units, derivatives = self.design.activation(to_hidden @ hidden)
        return Pass(units @ output + to_output @ linear, units, derivatives * output)


def _first_scales(design: Design) -> tuple[np.ndarray, PooledScales]:
    """Return each weight's group, and the scales. A family is one kind of feature on one path."""
    kinds = int(design.kinds.max(initial=0)) + 1
    hidden_bias, units, output_bias = range(2 * kinds, 2 * kinds + 3)
    hidden, linear, width = design.hidden, design.linear, design.width

    def by_weight(of_hidden: np.ndarray, of_units: int, of_linear: np.ndarray) -> np.ndarray:
        return np.concatenate([of_hidden.repeat(width), np.full(width, of_units), of_linear])

    families = by_weight(
        np.append(design.kinds[hidden], hidden_bias),
        units,
        np.append(kinds + design.kinds[linear], output_bias),
    )
    columns = by_weight(np.append(design.columns[hidden], 0), 0, np.r_[design.columns[linear], 0])
    _, firsts, groups = np.unique(
        families * (columns.max() + 1) + columns, return_index=True, return_inverse=True
    )
    shares = np.where(np.arange(kinds) == 0, 1.0, _SHARE_OF_LATER_KINDS)
    centres = np.r_[
        shares * design.hidden_variance / max(1, len(np.unique(design.columns[hidden]))),
        shares * _LINEAR_VARIANCE / max(1, len(np.unique(design.columns[linear]))),
        _HIDDEN_BIAS_VARIANCE,
        1 / max(1, width),
        _OUTPUT_BIAS_VARIANCE,
    ]
    of_group = families[firsts]
    reads_a_column = of_group < hidden_bias
    return groups, PooledScales(
        centres[of_group], of_group, reads_a_column, centres, design.users_m_step
    )
