from dataclasses import replace

import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.studies import ranks

pytestmark = pytest.mark.slow
NETWORK = ranks.TinyNetwork(ps.ARDADD(ps.HalfCauchy(0.5), parametrization=ps.Hierarchical()))


def p_values(rows):
    return {row["quantity"]: row["p-value of uniformity"] for row in rows}


def test_nuts_gives_uniform_ranks():
    assert min(p_values(ranks.measure("nuts", 50, seed=0)).values()) > 0.01


def test_the_default_sampler_gives_uniform_ranks():
    found = p_values(ranks.calibrate(ps.GibbsHMC(steps=50), NETWORK, 200, seed=0))
    assert len(found) == 5
    assert min(found.values()) > 0.01


def test_the_ranks_would_show_a_wrong_prior():
    noisier = replace(NETWORK, typical_noise=1.5)
    rows = ranks.calibrate(ps.GibbsHMC(steps=50), NETWORK, 25, 0, noisier)
    assert p_values(rows)["noise"] < 1e-3
