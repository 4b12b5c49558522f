"""`diagnose` under weights, and what an estimator says to a reader with no statistics."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.diagnostics import Diagnosis
from ppl_shrinkage.analysis.forecasts import ClassForecast
from ppl_shrinkage.analysis.row_sample import RowSample
from ppl_shrinkage.estimators.recipe import fit
from tests import handmade
from tests.analysis.test_held_out import NOISE, gaussian, judged

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=1200), "state": RNG.integers(12, size=1200)})
IS_SPAM = RNG.uniform(size=1200) < special.expit(1.5 * X.a - 2.5)
Y = IS_SPAM.map({False: "ham", True: "spam"})
BALANCED = np.where(IS_SPAM, 1 / IS_SPAM.mean(), 1 / (1 - IS_SPAM.mean()))


@pytest.fixture(scope="module")
def balanced():
    model = ps.ShrinkageClassifier(inference="laplace", hidden=(), members=2, random_state=0)
    return model.fit(X[["a"]][:400], Y[:400], sample_weight=BALANCED[:400])


def test_a_weighted_fit_passes_on_weighted_rows_and_names_the_cause_on_others(balanced):
    assert ps.diagnose(balanced, X[400:], Y[400:], sample_weight=BALANCED[400:]).ok
    problems = ps.diagnose(balanced, X[400:], Y[400:]).problems
    assert "ranks the rows better than chance" in problems["skill"] and "totals" in problems
    assert all("fit was weighted and these rows are not" in each for each in problems.values())


def test_a_file_remembers_that_the_fit_was_weighted(balanced, tmp_path):
    balanced.save(tmp_path / "m")
    assert "fit was weighted" in ps.diagnose(ps.load(tmp_path / "m"), X, Y).problems["totals"]


def test_an_unknown_label_is_shown_the_classes(balanced):
    with pytest.raises(ValueError, match="Its classes are 'ham', 'spam'"):
        ps.diagnose(balanced, X, 1 * IS_SPAM)


def test_equal_weights_are_not_blamed(monkeypatch):
    monkeypatch.setattr(fit, "fit_table", handmade.fit_table)
    model = ps.ShrinkageClassifier(hidden=(5,)).fit(X, Y, sample_weight=np.full(1200, 0.1))
    assert "weighted" not in ps.diagnose(model, X, Y).problems["totals"]


def test_a_row_of_weight_0_is_as_good_as_absent(balanced):
    weights, y = 1.0 * (X.index >= 400), Y.mask(Y.index < 400)
    expected = ps.diagnose(balanced, X[400:], Y[400:]).measures
    assert ps.diagnose(balanced, X, y, sample_weight=weights).measures == pytest.approx(expected)


def test_weights_need_rows_with_targets(balanced):
    for data in ((), (X,)):
        with pytest.raises(ValueError, match="held-out rows and their targets"):
            ps.diagnose(balanced, *data, sample_weight=BALANCED)
    with pytest.raises(ValueError, match="sample_weight must have shape"):
        ps.diagnose(balanced, X, Y, sample_weight=BALANCED[1:])


def test_an_ensemble_is_not_called_no_posterior_even_by_an_older_file(balanced):
    assert "posterior" not in str(ps.diagnose(balanced))
    model = handmade.classifier(X, Y)
    model.table_fit_.diagnosis = Diagnosis({}, {}, ["This fit is no posterior, as ...", "Other."])
    assert ps.diagnose(model, X, Y).notes == ["Other."]


def test_groups_may_name_a_column():
    model = ps.ShrinkageClassifier()
    by_name, by_values = (model.prepare(X, Y, groups=each) for each in ("state", X.state))
    np.testing.assert_array_equal(by_name.folds.seen, by_values.folds.seen)
    assert by_name.encoder.columns == by_values.encoder.columns
    with pytest.raises(ValueError, match="groups is 'county', but X has no such column"):
        model.prepare(X, Y, groups="county")
    with pytest.raises(ValueError, match="groups must have shape"):
        model.prepare(X, Y, groups=1)


def test_one_row_as_a_series_is_told_the_remedy():
    with pytest.raises(ValueError, match=r"X\.iloc\[\[0\]\] if it is one row"):
        handmade.classifier(X, Y).explain(X.iloc[0])


@pytest.mark.parametrize(
    ("rows", "std", "words"),
    [
        (48, 1.0, "rows."),
        (48, 1.3, "by chance."),
        (48, 1.8, "too wide, but"),
        (48, 0.68, "too narrow, but"),
        (2000, 1.8, "rows."),
    ],
)
def test_a_gap_in_coverage_is_put_down_to_chance_only_if_chance_explains_it(rows, std, words):
    y = stats.norm.ppf((np.random.default_rng(0).permutation(rows) + 0.5) / rows)[:, None]
    forecast = gaussian(y, 0 * y, std)
    diagnosis = judged(forecast, RowSample(np.ones(rows), np.arange(rows) // 8))
    assert words in diagnosis.findings[0]
    assert ("calibration" in diagnosis.problems) == (rows == 2000)
    least = min(
        stats.binomtest(round(rows * forecast.coverage(level)), rows, level).pvalue
        for level in (0.2, 0.4, 0.6, 0.8, 0.9)
    )
    assert (least > 0.01) == (std in (1.0, 1.3))
    assert diagnosis.findings[0].endswith("rows.") == (words == "rows.")


def test_a_dash_among_the_tenths_is_explained():
    chance = special.expit(3 * NOISE)
    forecast = ClassForecast(["a", "b"], 1 * (NOISE[:, 0] > 0), np.c_[1 - chance, chance], NOISE)
    assert "up: -, " in (said := judged(forecast).findings[0]) and "A dash means" in said
    assert "dash" not in str(judged(gaussian(NOISE, NOISE + 0.1)))
