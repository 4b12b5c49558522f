"""An encoder holds nothing that only one or two rows have."""

import pickle
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ppl_shrinkage.cli.training_table import TrainingTable
from ppl_shrinkage.storage.codec import decode, encode
from ppl_shrinkage.tables.columns import Role
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.features import Features
from ppl_shrinkage.tables.privacy import covering_range, microaggregated
from ppl_shrinkage.tables.read.formats import open_table
from ppl_shrinkage.tables.reading import Reading

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def fitted(table):
    """An encoder with clipping and ramps, as a model file gives it back."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        encoder = Encoder.of(table)
    x = encoder.encode(table)
    ramps = [Features.ramps(x, at, 16) for at in np.flatnonzero(encoder.input_roles == Role.VALUE)]
    features = Features.joined([encoder.features.clipped(x, margin=1.0), *ramps])
    return decode(encode(replace(encoder, features=features)))


def recovered(encoder):
    """Every quantile, knot and range of the first column, with its standardisation undone."""
    number, features = encoder.columns[0].number, encoder.features
    is_its_own = features.sources == 0
    lower, upper = (a[is_its_own].astype(float) for a in (features.lower, features.upper))
    ends = (
        [(2 * lower[0] + upper[0]) / 3, (lower[0] + 2 * upper[0]) / 3] if lower[0] > -np.inf else []
    )
    standard = np.r_[ends, lower[1:], upper[1:], encoder.imputations[:, 0]]
    # At 0 is the mean of all rows, which fills the gaps.
    values = number.center + number.spread * standard[standard != 0]
    if number.core_spread:
        values = np.r_[number.median, number.median + number.core_spread * np.sinh(values)]
    return np.r_[number.low, number.high, values]


@st.composite
def columns(draw):
    rng, rows = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(2, 150))
    values = draw(
        st.sampled_from(
            [
                rng.normal(size=rows),
                rng.lognormal(0, 2, rows),
                rng.permutation(rows) + 1.0,
                rng.integers(0, rows, rows).astype(float),
                np.where(rng.random(rows) < 0.8, 0, rng.exponential(size=rows)),
            ]
        )
    )
    return np.r_[values, [np.nan] * draw(st.integers(0, 4))]


@settings(max_examples=150, derandomize=True)
@given(columns(), st.booleans())
@example(np.array([0] * 40 + [57.3]), False)
@example(np.array([57.3, np.nan, np.nan]), False)
def test_no_rare_value_can_be_recovered(values, as_dates):
    column = values
    if as_dates:
        column = (values := np.round(1e5 * values)).astype("M8[s]")
    encoder = fitted(pd.DataFrame({"a": column}))
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if encoder.columns[0].number and len(rare := distinct[counts < 3]):
        # Undoing the standardisation is exact to single precision.
        assert not np.isclose(recovered(encoder)[:, None], rare, rtol=1e-6, atol=0).any()


def test_the_moments_do_not_move_with_one_rare_value_among_several_common_ones():
    def column(rare):
        return Encoder.of(pd.DataFrame({"a": [*np.resize([1, 2, 3, 4], 119), rare]})).columns[0]

    assert column(7.31415) == column(7.4)


def test_the_moments_cannot_be_solved_for_a_single_rare_value():
    first, second = (fitted(pd.DataFrame({"a": [0] * 40 + [v]})) for v in (57.3, 55.1))
    assert first.columns == second.columns
    assert fitted(pd.DataFrame({"a": [57.3, None, None]})).columns[0].center == 0


def test_ramps_depend_on_rare_values_only_through_their_groups():
    x = np.float32([[1, 2, 6], [0, 4, 5]])[:, None] + np.float32([[0], [10], [20], [30]])
    first, second = (Features.ramps(values.reshape(-1, 1), 0, 8) for values in x)
    assert len(first) > 1
    np.testing.assert_equal(vars(first), vars(second))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([6, 1, 2, 10, 20, 11, 19], [3, 3, 3, 15, 15, 15, 15]),
        ([1, 2, 3], [2.5] * 3),
        ([0, 0, 0, 0.8, 1, 1, 1, 57, np.nan], [0, 0, 0, 1, 1, 1, 1, 1, np.nan]),
        ([1, 2], [np.nan] * 2),
    ],
)
def test_rare_values_become_means_and_ties_stay_exact(values, expected):
    np.testing.assert_allclose(microaggregated(np.array(values, float)), expected)


def test_only_a_rare_end_of_a_range_is_rounded():
    assert covering_range(np.r_[0.0, 0, np.arange(73)]) == (0, 75)
    assert covering_range(np.repeat([0.3, 0.7], 3)) == (0.3, 0.7)


@settings(max_examples=40, derandomize=True)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=8), st.sampled_from([0, 130]))
@example([50, 1], 0)
def test_no_rare_label_is_kept(counts, more_labels):
    counts = np.array(counts + [3] * more_labels)
    labels = np.array([f"<label {at}>" for at in range(len(counts))])
    encoder = fitted(pd.DataFrame({"a": np.repeat(labels, counts), "b": np.arange(counts.sum())}))
    for stored in (repr(encode(encoder)), str(pickle.dumps(encoder))):
        assert set(re.findall(r"<label \d+>", stored)) == set(labels[counts >= 3])


def test_an_unknown_label_joins_the_pool_of_rare_ones():
    table = pd.DataFrame({"a": list("xxxxyyy" * 5 + "aabbccdpqq")})
    encoder = decode(encode(Encoder.of(table)))
    assert encoder.columns[0].description == "8 categories, the 6 rarest pooled"
    np.testing.assert_allclose(encoder.encode(table)[-3:], [[-40 / 45, -30 / 45]] * 3, rtol=1e-6)
    with pytest.warns(UserWarning, match="or in fewer than 3 .* 'q'. .* one of the rare ones"):
        ((_, x, unknown, _),) = encoder.chunks(pd.DataFrame({"a": ["q", "new"]}))
    np.testing.assert_allclose(x, [[-40 / 45, -30 / 45]] * 2, rtol=1e-6)
    assert not unknown.any()


@pytest.mark.parametrize("labels", ["xxxxyyy" * 50 + "pqq", "xxxxyyyq"])
def test_an_unknown_label_is_imputed_if_few_rows_were_rare(labels):
    table = pd.DataFrame({"a": list(labels)})
    encoder = Encoder.of(table)
    assert (encoder.encode(table)[-1] < 0).all()
    with pytest.warns(UserWarning, match="or in fewer than 3 .* 'q'. .* adds to the uncertainty"):
        ((_, _, unknown, _),) = encoder.chunks(pd.DataFrame({"a": ["x", "q", "new"]}))
    assert unknown[:, 0].tolist() == [False, True, True]


def test_a_wild_training_value_is_neither_clipped_nor_warned_of():
    table = pd.DataFrame({"a": np.r_[np.resize([0.0, 1, 2], 60), 1234.5]})
    np.testing.assert_array_equal(
        fitted(table).encode(table)[:, 0], Encoder.of(table).encode(table)[:, 0]
    )


def test_an_unread_column_holds_nothing():
    table = pd.DataFrame(
        {"mail": ["a@b", "c@d", "e@f"] * 4, "size": np.arange(12.0), "price": ["7,25", "9,5"] * 6}
    )
    whole = Encoder.of(table)
    whole = replace(whole, features=whole.features.take(np.array([3])))
    encoder = decode(encode(whole.without_unread_columns()))
    assert not re.search("@|7.25|comma", repr(encode(encoder)))
    assert encoder.imputations.shape == (32, 1)
    assert encoder.feature_names == ["size"]
    assert encoder.feature_columns.tolist() == [1]
    np.testing.assert_array_equal(encoder.imputed_features, whole.imputed_features)
    np.testing.assert_array_equal(
        encoder.encode(encoder.by_name(table[["size"]])), whole.encode(table)
    )


def test_the_notes_of_a_fit_quote_no_cell(tmp_path):
    days = pd.date_range("2021-03-04", periods=30, freq="7D").strftime("%Y-%m-%d")
    towns = [f"town {at}" for at in (*[0, 1] * 14, 2, 3)]
    table = pd.DataFrame({"day": days, "town": towns, "y": np.arange(30) + 0.125})
    table.to_csv(tmp_path / "t.csv", index=False)
    with open_table(tmp_path / "t.csv", Reading()) as source:
        data = TrainingTable.read(source, Reading(), "y", None, [], [])
    text = " ".join([*data.notes, *(c.description for c in Encoder.of(data.x).columns)])
    assert re.search("'day' lie between 2021-0[23].* and 2021-(09|10)", text)
    assert not any(str(cell) in text for cell in table.to_numpy().ravel())
