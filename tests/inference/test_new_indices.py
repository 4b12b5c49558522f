"""The warning of an index that no site has room for."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ppl_shrinkage as ps


def model(town, y=None, *, towns=3):
    with numpyro.plate("towns", towns):
        effect = numpyro.sample("effect", dist.Normal())
    with numpyro.plate("rows", len(town)):
        numpyro.sample("y", dist.Normal(effect[town], 0.1), obs=y)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_plate_that_grew_from_its_default_size_gets_no_warning():
    draws, town = {"effect": np.zeros((1, 8, 3))}, np.arange(12) % 3
    fit = ps.Posterior.from_draws(model, draws, town, np.zeros(12))
    assert repr(fit) == "<Posterior by imported, of 12 rows>"
    assert fit.predict(np.array([3]), key=0, draws=50, model_kwargs={"towns": 4})["y"].std() > 0.5
    with pytest.warns(UserWarning, match="holds 4.* size 4"):
        fit.new_inputs((np.array([4]),), {"towns": 4})
    with pytest.warns(UserWarning, match="holds 3.* size 3"):
        fit.new_inputs((np.array([3]),))
