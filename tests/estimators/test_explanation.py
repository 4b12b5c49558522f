from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ppl_shrinkage as ps
from tests.helpers import classifier, regressor, rmse


def additive(rows, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(-2, 2, (rows, 2)), columns=["wave", "bowl"]).assign(
        kind=rng.choice(["a", "b"], rows), baseline=1.0
    )
    parts = np.c_[np.sin(2 * x["wave"]), x["bowl"] ** 2 - 4 / 3, np.where(x["kind"] == "a", 1, -1)]
    return x, 10 + parts.sum(axis=1) + 0.1 * rng.normal(size=rows), parts


@cache
def fitted():
    return regressor().fit(*additive(1500, 0)[:2])


def test_the_shares_are_an_additive_function_s_parts():
    x, _, parts = additive(200, 1)
    shares = fitted().explain(x.set_axis(range(5, 205)))
    assert (shares.columns.tolist(), shares.index[0]) == ([*x, "baseline_"], 5)
    assert rmse(shares.iloc[:, :3].to_numpy(), parts) < 0.06
    assert shares["baseline_"].to_numpy() == pytest.approx(10, abs=0.1)
    assert not shares["baseline"].any()
    np.testing.assert_allclose(shares.sum(axis=1), fitted().predict(x), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Column")
def test_a_row_s_shares_are_its_own_and_need_no_training_rows(tmp_path):
    x = additive(6, 1)[0].assign(kind=[*"ababa", "new"])
    fitted().save(tmp_path / "model.zip", compact=True)
    together, alone = fitted().explain(x), ps.load(tmp_path / "model.zip").explain(x[4:])
    np.testing.assert_allclose(together[4:], alone, atol=1e-6)
    np.testing.assert_allclose(together.sum(axis=1), fitted().predict(x), rtol=1e-6)
    # A new label is taken as any of 32 quantiles, whose mean is not quite that of the rows.
    offset = fitted().table_fit_.model.mean_shares[2, 0]
    assert abs(together["kind"].iloc[-1] + offset) < 1e-5 and abs(offset) < 2 / 32


def test_two_columns_share_their_product_evenly():
    x = np.random.default_rng(0).uniform(-2, 2, (1500, 2))
    model = regressor(inference="laplace", members=2).fit(x, x.prod(axis=1))
    shares = model.explain(np.array([[1.5, 1.5], [1.0, -1.0]]))
    np.testing.assert_allclose(shares[["x0", "x1"]], [[1.125] * 2, [-0.5] * 2], atol=0.3)


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("cuts", [[10], [9, 11]])
def test_a_classifier_s_shares_add_up_to_the_log_odds(cuts):
    x, y, _ = additive(1500, 0)
    model = classifier().fit(x, np.digitize(y + np.random.default_rng(0).normal(size=1500), cuts))
    x = x[:8].assign(wave=[np.nan, *x["wave"][1:8]])
    totals = model.explain(x).to_numpy().reshape(8, -1, 5).sum(axis=-1)
    odds = special.logit(model.predict_proba(x))
    np.testing.assert_allclose(totals, odds if cuts[1:] else odds[:, 1:], atol=1e-4)
