"""Long runs of NUTS, to which the default sampler is compared.

They take minutes, so their summaries are kept. `python -m tests.inference.nuts_reference` makes
them again, as it must after a change to one of these models.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size

import ppl_shrinkage as ps
from tests.helpers import line

FILE = Path(__file__).with_suffix(".json")
X, Y = line(20, noise=0.5)
X[:, 1] += X[:, 0]


class LogNormalVariance(ps.Hyperprior):
    def distribution(self):
        return dist.LogNormal(-1.0, 1.0)

    def m_step(self, moment, count):
        return moment / count


def handled(inside, outside=None, hyperprior=None):
    """A linear model with a handler around its layer, and one around its observations."""
    prior = ps.ARD(hyperprior or ps.InverseGamma(3, 1), parametrization=ps.Hierarchical())

    def model(x, y):
        with inside() as sites:
            mean = ps.dense("a", x, 1, prior=prior)[:, 0]
        if isinstance(sites, dict):
            numpyro.factor("small", -3 * sites["a_unit_variance"]["value"].sum())
        with (outside or handlers.scale)(), numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(mean, 1.0), obs=y)

    return model


HANDLED = {
    "scale": handled(lambda: handlers.scale(scale=2.0)),
    "masked rows": handled(handlers.scale, lambda: handlers.mask(mask=np.arange(20) < 3)),
    "a factor on the scales": handled(handlers.trace),
    "no conditional": handled(handlers.scale, hyperprior=LogNormalVariance()),
}
NETWORK_PRIORS = {
    "a block": ps.ARDADD(ps.InverseGamma(3, 2), parametrization=ps.Hierarchical()),
    "half-Cauchy": ps.ARD(ps.HalfCauchy(0.5)),
}


def draws_of_a_line(fit, model):
    params = fit(model, X, Y, key=0, draws=2500).params
    values = (np.log(v) if "variance" in name else v for name, v in sorted(params.items()))
    return np.dstack([v.reshape(4, 2500, -1) for v in values])


def draws_of_a_network(fit, prior):
    blocks = int(isinstance(prior, ps.ARDADD))
    network = ps.Network(hidden=(3,), blocks=blocks, prior=prior, activation="tanh")
    sampled = fit(network, X, Y / 2, key=1, draws=2000 if blocks else 12000)
    positions = sampled.source.by_chain(sampled.stacked_params)
    means = sampled.map_draws(lambda draw: draw.run().sites["mean"]["value"][:5], positions)()
    scales = (v for k, v in sampled.params.items() if "_block_" in k or "hidden0_unit" in k)
    return np.dstack([means, sampled.params["noise"], *map(np.log, scales)])


def summary(draws, centre=None):
    """The means and spreads of draws of shape (chains, draws, quantities), with their errors."""
    draws = draws.astype(float)
    centre = draws.mean(axis=(0, 1)) if centre is None else centre
    both = np.dstack([draws, np.abs(draws - centre)])
    errors = np.sqrt(both.var(axis=(0, 1)) / effective_sample_size(both))
    return {"centre": centre, "moments": both.mean(axis=(0, 1)), "errors": errors}


def kept_summary(case):
    return json.loads(FILE.read_text("utf-8"))[case]


if __name__ == "__main__":
    runs = {case: draws_of_a_line(ps.fit_nuts, model) for case, model in HANDLED.items()}
    # At its default, 4% of NUTS's draws diverge under the half-Cauchy: too many for a reference.
    careful = partial(ps.fit_nuts, target_accept=0.99)
    for case, prior in NETWORK_PRIORS.items():
        runs[case] = draws_of_a_network(careful, type(prior)(prior.hyperprior))
    summaries = {case: summary(draws) for case, draws in runs.items()}
    text = json.dumps(summaries, indent=1, default=lambda values: values.round(6).tolist())
    FILE.write_text(text + "\n", "utf-8")
