import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from tests import handmade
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


@pytest.mark.slow
def test_units_and_blocks_matter_only_if_they_reach_the_output():
    network = ps.Network(hidden=(2,), blocks=2, prior=ps.ADD())
    fit = handmade.posterior(network, X, Y)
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


def sampled(network, **weights):
    """Two chains of the given weights, each with a little noise of its own."""
    rng, draws = np.random.default_rng(0), {"noise": np.full((2, 50, 1), 0.5)}
    for name, layer in network.layers(3).items():
        for part in layer.parts:
            noise = 0.003 * rng.normal(size=(2, 50, *layer.shape(part)))
            draws[f"{name}_{part}"] = weights.get(f"{name}_{part}", 0) + noise
    return ps.Posterior.from_draws(network, draws, X, Y)


def test_a_sampled_fit_s_units_are_judged_whatever_their_order_in_each_draw():
    network = ps.Network(hidden=(4,), prior=ps.FixedScale())
    incoming, outgoing = np.array([[1, 0, 0, 0], [0, 0.1, 0, 0], [0, 0, 1, 0]]), np.r_[2, 1, 0, 0]
    wanted = [2 * X.a.clip(lower=0).std(), 0.1 * X.wide.clip(lower=0).std(), 0, 0]
    steady = np.tile(np.arange(4), (2, 50, 1))
    for order in (steady, np.random.default_rng(0).permuted(steady, axis=-1)):
        weights = {"hidden0_weight": np.moveaxis(incoming[:, order], 0, 2)}
        fit = sampled(network, **weights, output_weight=outgoing[order, None])
        table = ps.relevance(fit, of="units").loc["output"]
        assert table.index.tolist() == ["rank 1", "rank 2", "rank 3", "rank 4"]
        assert table.selected.tolist() == [True, True, False, False]
        np.testing.assert_allclose(table[["relevance", "scale"]].T, [wanted, outgoing], 0.08, 0.01)
    columns = ps.relevance(fit, of="units", layer="hidden0").loc["hidden0"]
    assert columns.selected.to_dict() == {0: True, 1: True, 2: False}


def test_a_sampled_fit_s_blocks_are_ranked_only_if_they_swap_roles():
    network = ps.Network(hidden=(), blocks=2, prior=ps.FixedScale())
    reads_a = np.diag([1.0, 0, 0])
    for share, wanted in ((0.0, ["block0", "block1"]), (0.5, ["rank 2", "rank 1"])):
        is_first = np.random.default_rng(0).uniform(size=(2, 50, 1, 1)) < share
        weights = {"block0_weight": reads_a * is_first, "block1_weight": reads_a * ~is_first}
        table = ps.relevance(sampled(network, **weights, output_weight=reads_a[:, :1]), of="blocks")
        assert table.selected[wanted].tolist() == [False, True]
        assert table.relevance[wanted[1]] == pytest.approx(X.a.clip(lower=0).std(), rel=0.08)
