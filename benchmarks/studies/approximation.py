"""What the approximate fits get wrong, against a sampled posterior of the same network."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.primitives import Messenger

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.relevance import fitted_scales
from ppl_shrinkage.benchmark.harness.methods import mixing_scores
from ppl_shrinkage.benchmark.harness.splits import Split
from ppl_shrinkage.benchmark.uci import load_dataset
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.observations import Site
from ppl_shrinkage.inference.source import Draw
from ppl_shrinkage.model.layers.layer import LAYER_OUTPUT
from ppl_shrinkage.model.priors.base import UNIT

_WIDTH, _DRAWS = 10, 1000
#: A unit or an input that moves what it feeds by less, in standardised units, is off.
_NEGLIGIBLE = 0.01


def measure(data_dir: Path | None, draws: int, seed: int) -> Iterator[dict[str, Any]]:
    split = Split.of(load_dataset("boston", data_dir), 0, seed)
    for structure in (ps.ARD, ps.ADD, ps.ARDADD):
        network = ps.Network(hidden=(_WIDTH,), blocks=1, prior=structure())
        yield from (
            {"prior": structure.__name__, **row}
            for row in against_the_sampler(network, split, draws)
        )


def against_the_sampler(network: ps.Network, split: Split, draws: int) -> Iterator[dict[str, Any]]:
    x, y, test = split.standardised()
    options: Any = {"key": split.seed, "progress": False}
    exact = ps.fit_mcmc(network, x, y, warmup=draws // 4, draws=draws, **options)
    # The reference is the posterior itself, which stacking would bend towards better predictions.
    exact.source = replace(cast(Any, exact.source), chain_weights=None)
    em = ps.fit_svi(network, x, y, **options)
    # From scratch it would lack EM's warm-up, and differ by more than its objective.
    weighted = ps.fit_svi(network, x, y, objective=ps.ImportanceWeightedELBO(), init=em, **options)
    fits = {"sampled": exact, "EM": em, "then importance-weighted": weighted}
    fits["Laplace"] = ps.fit_laplace(network, x, y, **options)
    reference = exact.predict(test, key=0, draws=_DRAWS)
    mixing = mixing_scores(exact, Inputs.of((test,)))
    for name, fit in fits.items():
        predicted = fit.predict(test, key=0, draws=_DRAWS)
        scores = split.score(predicted["mean"], predicted["noise_scale"])
        shifts = (predicted["mean"].mean(0) - reference["mean"].mean(0)) / _total_std(reference)
        scales, true_scales = (fitted_scales(f, UNIT)["hidden0"] for f in (fit, exact))
        yield {
            "fit": name,
            **{score: scores[score] for score in ("rmse", "log_likelihood", "coverage_90")},
            "shift": float(np.sqrt(np.mean(shifts**2))),
            "width": float(np.median(_total_std(predicted) / _total_std(reference))),
            "epistemic width": float(
                np.median(predicted["mean"].std(0) / reference["mean"].std(0))
            ),
            "input scales": float(np.median(scales / true_scales)),
            "inputs on": int(np.sum(scales > _NEGLIGIBLE)),
            # A Laplace fit's draws are of its linearised network, which has no units.
            **(
                {}
                if name == "Laplace"
                else {"units on": float(fit.map_draws(_units_on, _DRAWS)().mean())}
            ),
            "seconds": fit.record.seconds,
            **{score: mixing[score] for score in ("median_r_hat", "r_hat_95") if fit is exact},
        }


def _total_std(draws: dict[str, np.ndarray]) -> np.ndarray:
    return np.sqrt(draws["mean"].var(axis=0) + np.mean(draws["noise_scale"] ** 2, axis=0))


class _LastInputs(Messenger):
    def process_message(self, msg: Site) -> None:
        if msg["type"] == LAYER_OUTPUT:
            self.inputs = msg["args"][0]


def _units_on(draw: Draw) -> Array:
    """Count the active units within one draw, since different draws use different units."""
    watched = _LastInputs(draw.model)
    weights = draw.run(watched).sites["output_weight"]["value"][:, 0]
    return jnp.sum(jnp.abs(weights) * watched.inputs.std(axis=0) > _NEGLIGIBLE)
