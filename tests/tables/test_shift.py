"""`diagnose` on new rows without targets. It reads only the encoder, so nothing is trained."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl_shrinkage as ps
from benchmarks.studies.new_rows import COLUMNS, Trained, simulated
from ppl_shrinkage.tables import lottery
from ppl_shrinkage.tables.new_rows import NewRows
from ppl_shrinkage.tables.share_changes import Counts
from ppl_shrinkage.tables.training_counts import LabelCounts, NumberCounts
from tests import handmade
from tests.storage.answers import SAVED

ESTIMATORS = sorted(path for path in SAVED.glob("*.zip") if "posterior" not in path.name)


def people(rows, seed):
    rng = np.random.default_rng(seed)
    seconds = rng.integers(8 * 3600, 17 * 3600, rows)
    return pd.DataFrame(
        {
            "height": rng.normal(170, 8, rows),
            "income": rng.lognormal(10, 0.5, rows) * (rng.random(rows) < 0.7),
            "rate": np.where(rng.random(rows) < 0.1, np.nan, rng.choice([0.1, 0.3, 0.7], rows)),
            "town": rng.choice(["Bern", "Linz", "Oslo"], rows, p=[0.6, 0.3, 0.1]),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D"),
            "hour": pd.to_datetime(seconds, unit="s").strftime("%H:%M:%S"),
            "took": pd.to_timedelta(rng.gamma(9, 10, rows), "s"),
        }
    )


@cache
def model():
    return handmade.regressor(people(1000, 0), np.random.default_rng(0).normal(size=1000))


NEW = people(400, 1)
SOME = np.arange(400) % 4 == 0


def test_fresh_rows_pass_in_any_order_and_precision_and_among_other_columns():
    diagnosis = ps.diagnose(model(), NEW)
    assert diagnosis.ok and list(diagnosis.measures) == list(NEW)
    assert str(diagnosis) == (
        "No column differs from training. "
        "The check covers 400 rows, and 7 columns that the model reads."
    )
    assert ps.diagnose(model(), NEW.iloc[:, ::-1].assign(y=1).astype({"rate": "float32"})).ok
    assert ps.diagnose(model(), NEW[:1]).ok


@pytest.mark.parametrize(
    ("column", "values", "words"),
    [
        ("height", NEW.height / 100, "changed unit: its values are about 100 times smaller"),
        ("height", NEW.height / 2.54, "2.54 times smaller than in training, as between inches"),
        ("income", NEW.income * 1000, "about 1,000 times larger"),
        ("rate", NEW.rate * 100, "about 100 times larger"),
        ("took", NEW.took * 60, "about 60 times larger"),
        ("height", NEW.height + 6, "has shifted"),
        # Its size is ten times as large, but dividing by ten would not bring it back.
        ("height", NEW.height + 1530, "has shifted: all of its values are above"),
        ("height", 170 + (NEW.height - 170) / 4, "has shifted"),
        ("height", NEW.height.mask(np.arange(400) < 20, -999), "5% of its values are below"),
        (
            "height",
            NEW.height.mask(SOME),
            "gained gaps: it is empty in 25% of the rows, against no",
        ),
        ("rate", np.nan, "gained gaps: it is empty in all of the rows"),
        ("rate", NEW.rate.fillna(0.3), "lost gaps"),
        ("town", NEW.town.mask(SOME, "Graz"), "25% of its values were not seen in training, such"),
        ("town", NEW.town.mask(SOME, NEW.height.astype(str)), "gained labels"),
        ("town", pd.Series(["Z\udcfcrich"] * 400, dtype=object), r"such as 'Z\udcfcrich'"),
        ("town", NEW.town.mask(SOME), "gained gaps"),
        ("town", NEW.town.mask(SOME, "NA"), "gained gaps"),
        ("town", NEW.town.mask(SOME, "Oslo"), "of its values are 'Oslo', against 8.5% in"),
        ("hour", "03:00:00", "all of its times are before"),
        ("day", NEW.day.mask(SOME, pd.Timestamp(0)), "25% of its dates are before 2024-01-01"),
        ("day", NEW.day.mask(SOME, pd.Timestamp("2199-12-31")), "25% of its dates are after 2124"),
        ("day", NEW.day.mask(SOME), "gained gaps"),
        ("height", NEW.height.astype(object).mask(SOME, "tall"), "'tall', which is no number"),
        ("day", "soon", "'soon', which is no date"),
        ("town", [[1]] * 400, "holds lists"),
    ],
)
def test_the_changed_column_is_named_and_no_other(column, values, words):
    diagnosis = ps.diagnose(model(), NEW.assign(**{column: values}))
    assert not diagnosis.ok and list(diagnosis.problems) == [column]
    assert f"Column {column!r}" in diagnosis.problems[column]
    assert words in diagnosis.problems[column]
    assert [name for name, share in diagnosis.measures.items() if share] == [column]


def test_absent_and_unreadable_columns_hide_no_other_problem():
    x = NEW.drop(columns="town").assign(height="tall", day="soon", income=100 * NEW.income)
    diagnosis = ps.diagnose(model(), x)
    assert list(diagnosis.problems) == ["height", "income", "town", "day"]
    assert "is absent" in diagnosis.problems["town"]
    assert str(diagnosis).startswith("4 columns differ from training.")
    assert len(ps.diagnose(model(), pd.DataFrame({"other": [1]})).problems) == 7


@pytest.mark.parametrize("day", ["2024-03-01", "2025-01-10", "2040-01-01"])
def test_one_day_s_rows_pass_however_late_it_is(day):
    diagnosis = ps.diagnose(model(), NEW.assign(day=pd.Timestamp(day)))
    assert diagnosis.ok
    assert (f"later dates than in training, such as {day}" in str(diagnosis)) == (day > "2025")


def test_one_odd_row_gets_notes_and_passes():
    x = NEW.copy()
    x.loc[0, ["height", "income", "town"]] = 1e4, np.nan, "Graz"
    diagnosis = ps.diagnose(model(), x)
    assert diagnosis.ok
    far, gap, label = diagnosis.notes
    assert "far outside" in far and "0.25% of the rows" in gap and "'Graz'" in label


def test_an_array_is_matched_by_position():
    x = np.random.default_rng(0).normal(size=(600, 2))
    fitted = handmade.regressor(x[:300], x[:300, 0])
    assert ps.diagnose(fitted, x[300:]).ok
    assert list(ps.diagnose(fitted, x[300:] * [1, 100]).problems) == ["x1"]
    with pytest.raises(ValueError, match="expecting 2 features"):
        ps.diagnose(fitted, x[:, :1])


@pytest.mark.parametrize("path", ESTIMATORS, ids=lambda path: path.stem)
def test_a_released_file_is_checked(path):
    fitted = ps.load(path)
    signal = fitted.table_fit_.model.encoder.columns[0]
    values = np.random.default_rng(0).normal(signal.center, signal.spread, 50)
    assert "signal" not in ps.diagnose(fitted, pd.DataFrame({"signal": values})).problems
    diagnosis = ps.diagnose(fitted, pd.DataFrame({"signal": 1000 * values}))
    assert "1,000 times larger" in diagnosis.problems["signal"]
    has_quantiles = len(fitted.table_fit_.model.encoder.imputations) > 1
    assert ("kept no quantiles" in str(diagnosis)) != has_quantiles


def test_a_row_whose_copies_the_fit_dropped_is_no_shift_but_a_stuck_feed_is():
    def with_a_default_row(rows, seed):
        x = np.random.default_rng(seed).lognormal(size=(rows, 5))
        x[np.random.default_rng(seed).random(rows) < 0.4] = 0
        return pd.DataFrame(x, columns=list("abcde"))

    x = with_a_default_row(2000, 0)
    fitted = handmade.regressor(x, x.sum(axis=1))
    assert fitted.table_fit_.record.row_count < 1300
    assert all(ps.diagnose(fitted, with_a_default_row(rows, 1)).ok for rows in (20, 200, 5000))
    assert len(ps.diagnose(fitted, 0 * x).problems) == 5
    assert len(ps.diagnose(fitted, x.replace(0, np.nan)).problems) == 5


def test_a_change_too_small_to_matter_passes_however_many_rows_show_it():
    rng = np.random.default_rng(0)
    old, new = (pd.DataFrame({"x": rng.normal(size=50_000)}) for _ in range(2))
    trained = Trained.of(old, rng.normal(size=50_000))
    assert stats.ks_2samp(old.x, new.x + 0.1).pvalue < 1e-20
    assert not trained.problems(new + 0.1) and trained.problems(new + 0.35)


def test_a_table_in_parts_gives_the_sample_of_the_whole(monkeypatch):
    monkeypatch.setattr(lottery, "MOST_ROWS_COMPARED", 50)
    whole, parts = (NewRows(model().table_fit_.model.encoder) for _ in range(2))
    whole.add(lambda names: NEW[names], 400)
    for start in range(0, 400, 80):
        parts.add(lambda names, start=start: NEW[names][start : start + 80], 80)
    pd.testing.assert_frame_equal(parts.sample(), whole.sample())
    places = np.flatnonzero(NEW.height.isin(whole.sample().height))
    assert len(places) == 50 and 150 < places.mean() < 250


@pytest.mark.parametrize("rows", [40, 333])
def test_the_encoder_bounds_the_true_training_counts_and_closely(rows):
    rng = np.random.default_rng(rows)
    for name, draw in COLUMNS.items():
        x = pd.DataFrame({"x": draw(rng, rows)})
        encoder = Trained.of(x, rng.normal(size=rows)).encoder
        (column,), (measures,) = encoder.columns, encoder.measures(x)
        if column.number:
            counts = NumberCounts.of(column, encoder.imputations, rows)
            known = measures[~np.isnan(measures)]
            assert counts.rows == len(known)
            for cuts in (counts.ends, counts.inner):
                (beyond,) = cuts.count_beyond(known, np.ones((1, len(known))))
                slack = cuts.most_rows - beyond
                assert np.all((slack >= 0) & (slack <= 8 + rows / 32)), name
        elif column.kind:
            counts = LabelCounts.of(column, rows)
            true = [np.sum(x.x == label) for label in column.labels]
            assert np.all((counts.least <= true) & (true <= counts.most)), name
            assert counts.least_gaps <= x.x.isna().sum() <= counts.most_gaps


def test_a_rise_is_significant_exactly_where_fisher_s_test_says():
    chance = stats.fisher_exact([[9, 21], [4, 76]], alternative="greater").pvalue
    counts = Counts(np.array([4]), 80, np.array([[9]]), np.array([30]))
    assert counts.largest_rise(1.01 * chance) == (0, 0.3, 0.05)
    assert counts.largest_rise(0.99 * chance) is None and counts.largest_fall(0.5) is None


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "new"), [(40, 1000), (300, 30)])
def test_fresh_rows_of_awkward_columns_raise_a_false_alarm_at_most_once_in_fifty(rows, new):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(50):
        trained = Trained.of(simulated(rng, rows), rng.normal(size=rows))
        alarms += bool(trained.problems(simulated(rng, new)))
    assert alarms <= 1
