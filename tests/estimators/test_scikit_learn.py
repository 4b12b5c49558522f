import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import ppl_shrinkage as ps
from tests.helpers import line, regressor

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A repeated row falls into several folds and batches, and a weighted one into one, so the "
        "two fits agree only statistically."
    )
}


@pytest.mark.slow
# scikit-learn skips this check unless SCIPY_ARRAY_API was set before SciPy was imported.
@pytest.mark.filterwarnings(
    "ignore:Skipping check check_array_api_input:sklearn.exceptions.SkipTestWarning"
)
@pytest.mark.parametrize("kind", [ps.ShrinkageRegressor, ps.ShrinkageClassifier])
def test_check_estimator(kind):
    estimator = kind(hidden=(8,), members=2)
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.slow
def test_a_grid_search_over_a_pipeline_in_two_processes():
    x, y = line(200)
    y = y + 2 * np.abs(x[:, 0])  # Two steps are enough for a straight line.
    table = pd.DataFrame({"size": x[:, 0], "kind": np.where(x[:, 1] > 0, "a", "b")})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    grid = {"shrinkageregressor__steps": [2, 300]}
    search = GridSearchCV(
        make_pipeline(encoder, regressor()), grid, cv=2, n_jobs=2, error_score="raise"
    )
    assert search.fit(table, y).best_params_ == {"shrinkageregressor__steps": 300}
    assert search.score(table, y) > 0.95


@pytest.mark.slow
def test_unequal_folds_and_changing_row_counts_compile_a_bounded_number_of_times(compilations):
    x, y = line(303)
    model = regressor(inference="svi").fit(x, y)
    with compilations() as made:
        assert cross_val_score(model, x, y, cv=4).min() > 0.9
        assert all(len(model.predict(x[:rows])) == rows for rows in range(1, 300, 7))
    assert len(made) <= 2


@pytest.mark.slow
def test_a_search_over_numpy_integers_inside_threads():
    search = GridSearchCV(
        regressor(), {"steps": np.array([2, 300])}, cv=2, n_jobs=2, error_score="raise"
    )
    with joblib.parallel_config("threading"):
        assert cross_val_score(search, *line(200), cv=2, n_jobs=2, error_score="raise").min() > 0.9
