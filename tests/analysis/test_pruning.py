import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from tests.helpers import line, linear_model, regressor, rmse

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 12)).astype(np.float32)
Y = np.tanh(2 * X[:, 3]) + 0.5 * X[:, 7] + 0.1 * RNG.normal(size=2000)
TRAIN, TEST = slice(600), slice(600, None)


def error(fit):
    return rmse(fit.predict(X[TEST], key=0, draws=100)["mean"].mean(axis=0), Y[TEST])


@pytest.mark.slow
@pytest.mark.parametrize("prior", [ps.ARD(), ps.WeightARD(), ps.SparseVD(multiplicative=True)])
def test_a_pruned_posterior_is_smaller_in_its_matrices_and_its_file(prior, tmp_path):
    objective = ps.ShrinkageELBO(estimator=ps.LocalReparametrization(), warmup_steps=1000)
    network = ps.Network(hidden=(100, 40), prior=prior)
    fit = ps.fit_svi(network, X[TRAIN], Y[TRAIN], key=0, batch_size=64, objective=objective)
    pruned = ps.prune(fit)
    kept, gone = pruned.model.columns, pruned.pruned.inputs
    assert sorted([*kept, *gone]) == list(range(12))
    # A prior on single weights lets a few on useless inputs survive.
    assert kept == (3, 7) if prior == ps.ARD() else {3, 7} <= set(kept) and len(gone) >= 4
    assert pruned.params["hidden0_weight.mean"].shape == (len(kept), pruned.pruned.widths_after[0])
    assert pruned.pruned.weights_after < pruned.pruned.weights_before / 10
    assert error(pruned) < 1.02 * error(fit) < 0.14

    fit.save(tmp_path / "whole")
    pruned.save(tmp_path / "pruned")
    assert (tmp_path / "pruned").stat().st_size < (tmp_path / "whole").stat().st_size / 4
    again = ps.load(tmp_path / "pruned")
    assert (error(again), again.pruned) == (error(pruned), pruned.pruned)


@pytest.mark.slow
def test_six_blocks_on_a_linear_target_prune_to_at_most_one():
    (x, y), (x_new, y_new) = line(500), line(2000, seed=1)
    deep = ps.ShrinkageRegressor(prior="add", blocks=6, members=1, random_state=0).fit(x, y)
    pruned = ps.prune(deep)
    assert len(pruned.pruned_.blocks) >= 5
    assert len(ps.relevance(pruned, x, of="blocks")) <= 1
    assert rmse(pruned.predict(x_new), y_new) < 1.02 * rmse(deep.predict(x_new), y_new)
    assert deep.pruned_ is None


@pytest.mark.slow
def test_a_pruned_ensemble_predicts_saves_and_loads_like_any_other(tmp_path):
    table = pd.DataFrame(X[:, [3, 7, 0]], columns=["bent", "straight", "junk"])
    model = regressor(prior="ard", screen=False).fit(table[TRAIN], Y[TRAIN])
    ps.prune(model, tolerance=0.03).save(tmp_path / "pruned")
    pruned = ps.load(tmp_path / "pruned")
    assert pruned.pruned_.inputs == ["junk"]
    assert "Removed 1 input(s)" in str(pruned.pruned_)
    assert pruned.relevance().selected.tolist() == [True, True, False]
    before, after = (m.log_predictive_density(table[TEST], Y[TEST]).mean() for m in (model, pruned))
    assert after > before - 0.03
    with pytest.raises(ValueError, match="needs rows"):
        pruned.to_arviz()


def test_what_cannot_be_pruned_is_refused():
    with pytest.raises(ValueError, match="needs a Network"):
        ps.prune(ps.fit_svi(linear_model, *line(10), key=0, steps=1))
