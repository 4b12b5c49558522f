"""A network's output under Gaussian weights, with no draw of them."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from ppl_shrinkage.inference.source import Draw
from ppl_shrinkage.inference.svi.guided_layer import Drawing
from ppl_shrinkage.inference.svi.guided_run import GuidedRun
from ppl_shrinkage.inference.svi.members import VariationalMembers
from ppl_shrinkage.inference.svi.output_estimators import LayerCall, OutputEstimator
from ppl_shrinkage.runtime.randomness import RandomStream

POINTS = 2


@dataclass(frozen=True)
class MomentPropagation(OutputEstimator):
    """Each layer gives two points for each row: one standard deviation above its mean, one below.

    The program's own activation acts on both, and the next layer reads their mean and variance
    (the unscented transform: Julier and Uhlmann, 1997). Units are taken as independent, and a
    residual block's two terms as moving together. A `Network`'s sites then have twice the rows:
    first the upper points, then the lower.
    """

    rows: int

    def draw(self, call: LayerCall, stream: RandomStream) -> Array:
        points = call.inputs.reshape(-1, self.rows, call.inputs.shape[-1])
        centre = (points[0] + points[-1]) / 2
        mean = call._replace(inputs=centre).mean()
        variance = call._replace(inputs=centre**2).affine(f.variance for f in call.factors.values())
        if len(points) == POINTS:
            weight, *_ = call.factors.values()
            variance += call.layer.affine((points[0] - centre) ** 2, weight.second_moment)
        # A broadcast, as XLA's concatenation takes longer than the products.
        signs = jnp.array([1.0, -1.0])[:, None, None]
        return (mean + signs * jnp.sqrt(variance)).reshape(-1, mean.shape[-1])


@dataclass(frozen=True)
class MembersAtTheirMeans(VariationalMembers):
    """Every layer applies its mean weights. `Dropout`'s noise is still drawn."""

    def run(self, draw: Draw, drawing: Drawing | None = None) -> GuidedRun:
        return super().run(draw, Drawing(_MeanOutput()))


@dataclass(frozen=True)
class _MeanOutput(OutputEstimator):
    def draw(self, call: LayerCall, stream: RandomStream) -> Array:
        return call.mean()
