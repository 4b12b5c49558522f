import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from tests.helpers import plain_linear_model

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 3)) * [1, 10, 1], columns=["a", "wide", "junk"])
Y = (X.a + 0.2 * X.wide + 0.5 * RNG.normal(size=400)).to_numpy()


@pytest.fixture(scope="module")
def fit():
    return ps.fit_svi(plain_linear_model, X, Y, key=0)


def test_a_linear_effect_s_relevance_is_its_standard_deviation_whatever_its_weight(fit):
    table = ps.relevance(fit)
    slopes = np.linalg.lstsq(X.assign(one=1), Y)[0][:3]
    np.testing.assert_allclose(table.relevance, np.abs(slopes) * X.std(), rtol=0.06, atol=0.01)
    assert table.selected.to_dict() == {"a": True, "wide": True, "junk": False}
    # The scales put them the other way round.
    assert table.scale["wide"] < table.scale["a"]


def test_other_rows_give_their_own_relevance(fit):
    assert ps.relevance(fit, X.assign(a=3.0)).relevance["a"] == 0


@pytest.mark.parametrize(
    ("of", "message"), [("blocks", "needs a Network"), ("units", "no hidden"), ("rows", "one of")]
)
def test_what_a_program_does_not_show_is_refused(fit, of, message):
    with pytest.raises(ValueError, match=message):
        ps.relevance(fit, of=of)
    with pytest.raises(TypeError, match="takes a Posterior"):
        ps.relevance(plain_linear_model, of=of)


def test_units_and_blocks_matter_only_if_they_reach_the_output():
    network = ps.Network(hidden=(2,), blocks=2, prior=ps.ADD())
    fit = ps.fit_svi(network, X, Y, key=0, steps=1)
    weights = {
        "hidden0": [[1, 1], [0, 0], [0, 0]],
        "block0": [[0, 5], [0, 0]],  # large, but it writes a unit that nothing reads
        "block1": [[1, 0], [0, 0]],
        "output": [[1], [0]],
    }
    for name, value in fit.stacked_params.items():
        layer, _, rest = name.partition("_")
        wanted = weights[layer] if rest == "weight.mean" else -12 * name.endswith("log_std")
        fit.stacked_params[name] = np.full_like(value, wanted)
    spread = X.a.clip(lower=0).std()
    blocks, units = (ps.relevance(fit, of=of) for of in ("blocks", "units"))
    np.testing.assert_allclose(blocks.relevance, [0, spread], rtol=0.08, atol=1e-3)
    assert blocks.selected.tolist() == [False, True]
    assert blocks.scale["block0"] > blocks.scale["block1"]
    np.testing.assert_allclose(units.relevance["output"], [2 * spread, 0], rtol=0.08, atol=1e-3)
