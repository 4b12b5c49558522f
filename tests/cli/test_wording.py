"""What the commands say to a reader with no statistics."""

from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pandas as pd

from ppl_shrinkage.cli import plain_words, summary
from tests import handmade
from tests.analysis.test_held_out import gaussian


def test_the_version(run):
    assert run("--version") == (0, f"ppl-shrinkage {metadata.version('ppl-shrinkage')}\n", "")


def test_unselected_columns_are_named_if_predictions_need_them():
    x, y = handmade.mixed_table()
    model = handmade.regressor(x.rename(columns={"town": "home town"}).assign(constant=1), y)
    assert summary.describe_unselected(model) == []
    model.table_fit_.relevance["selected"][:] = True, False, False, False
    (sentences,) = summary.describe_unselected(model)
    assert "still needed by predict: home town, day." in sentences
    assert "may have one" in sentences and "--ignore 'home town'" in sentences


def test_the_typical_error_is_the_median_and_the_rmse_is_called_so():
    errors = np.array([[1.0], [-2.0], [30.0]])
    scores = pd.DataFrame({"model": [17.4, 0.9], "line": [20, 0.9]}, ["rmse", "coverage_90"])
    data = SimpleNamespace(y=pd.Series(name="rent"), exposure=None)
    assessment = SimpleNamespace(scores=scores, held_out=gaussian(errors, 0 * errors))
    typical, compared = plain_words._of_numbers(data, assessment)
    assert "typically off by about 2 " in typical
    assert "RMSE" in compared and "is 17.4," in compared
