"""The check of new rows: how often it raises a false alarm, and how often it finds a change.

The check reads only a model's encoder, so nothing is trained here. No column is screened out.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_shrinkage.benchmark.real_tables import SOURCES, load_table
from ppl_shrinkage.estimators.kept_rows import KeptRows
from ppl_shrinkage.estimators.qualifying import Qualification
from ppl_shrinkage.tables.columns import Category, Number
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.new_rows import NewRows
from ppl_shrinkage.tables.shift import shifts_of

Draw = Callable[[np.random.Generator, int], Any]
_START = np.datetime64("2024-01-01", "s")


def _labels(numbers: np.ndarray) -> pd.Categorical:
    codes, distinct = pd.factorize(numbers)
    return pd.Categorical.from_codes(codes, [f"label {number}" for number in distinct])


def _with_gaps(draw: Draw, share: float) -> Draw:
    return lambda rng, rows: pd.Series(draw(rng, rows)).mask(rng.random(rows) < share)


COLUMNS: dict[str, Draw] = {
    "normal": lambda rng, rows: rng.normal(50, 10, rows),
    "cauchy": lambda rng, rows: rng.standard_cauchy(rows),
    "amount": lambda rng, rows: rng.lognormal(3, 2, rows) * (rng.random(rows) < 0.4),
    "count": lambda rng, rows: rng.poisson(2, rows),
    "rare flag": lambda rng, rows: rng.random(rows) < 0.03,
    "few gaps": _with_gaps(lambda rng, rows: rng.normal(size=rows).round(1), 0.02),
    "many gaps": _with_gaps(lambda rng, rows: rng.exponential(size=rows), 0.8),
    "few labels": _with_gaps(lambda rng, rows: _labels(rng.integers(6, size=rows)), 0.05),
    "many labels": lambda rng, rows: _labels(rng.integers(30, size=rows)),
    "rare labels": lambda rng, rows: _labels(rng.zipf(1.5, rows)),
    "customer id": lambda rng, rows: _labels(rng.integers(3000, size=rows)),
    "date": lambda rng, rows: _START + rng.integers(10**8, size=rows).astype("m8[s]"),
}
#: The training rows, the new rows of each check, and the number of training tables.
_SIZES = [
    (40, (1, 10, 100, 5000), 100),
    (200, (1, 10, 100, 5000), 50),
    (5000, (1, 10, 100, 5000), 25),
    (40, (1_000_000,), 2),
    (200_000, (1, 10, 100, 5000, 1_000_000), 2),
]
_WIDE, _WIDE_TABLES = 40, 5
_REAL_SPLITS, _MOST_REAL_ROWS = 4, 10_000
_POWER_SIZES, _POWER_TABLES = [(200, 30), (1000, 100), (1000, 1000)], 20


class Trained(NamedTuple):
    encoder: Encoder
    rows: int

    @classmethod
    def of(cls, x: pd.DataFrame, y: np.ndarray) -> "Trained":
        """Encode a table as the default fit does, which drops its copies."""
        with warnings.catch_warnings(action="ignore"):
            kept = KeptRows.of(
                x, pd.DataFrame({"y": y}), np.ones(len(x)), np.arange(len(x)), [], Qualification()
            )
        kept = kept.without_copies(None)
        return cls(kept.encoder, len(kept.positions))

    def problems(self, x: pd.DataFrame) -> dict[str, str]:
        rows = NewRows(self.encoder)
        rows.add(lambda names: x[names], len(x))
        return shifts_of(rows, self.rows).problems


def simulated(rng: np.random.Generator, rows: int, repeats: int = 1) -> pd.DataFrame:
    """Draw a table with each kind of column, `repeats` times over."""
    pairs = [
        (f"{name} {at or ''}".strip(), COLUMNS[name]) for at in range(repeats) for name in COLUMNS
    ]
    return pd.DataFrame({name: draw(rng, rows) for name, draw in pairs})


def false_alarms(seed: int) -> Iterator[dict[str, Any]]:
    """Check fresh rows of the training distribution, on made-up tables and then on real ones."""
    rng = np.random.default_rng(seed)
    cases = [(*size, 1) for size in _SIZES] + [(200, (10, 1000), _WIDE_TABLES, _WIDE)]
    for rows, new_rows, tables, repeats in cases:
        alarms = []
        for _ in range(tables):
            trained = Trained.of(simulated(rng, rows, repeats), rng.normal(size=rows))
            alarms += [bool(trained.problems(simulated(rng, new, repeats))) for new in new_rows]
        yield _alarms(f"{repeats * len(COLUMNS)} columns", f"{rows:,}", new_rows, alarms)

    # A single column has the whole chance of a false alarm to itself.
    alarms = []
    for draw in COLUMNS.values():
        for rows in [40, 100, 400] * 8:
            trained = Trained.of(pd.DataFrame({"x": draw(rng, rows)}), rng.normal(size=rows))
            alarms += [
                bool(trained.problems(pd.DataFrame({"x": draw(rng, n)}))) for n in (20, 2000)
            ]
    yield _alarms("1 column", "40, 100, 400", (20, 2000), alarms)

    for name in SOURCES:
        table, alarms = load_table(name), []
        half = min(len(table.x) // 2, _MOST_REAL_ROWS)
        for rows in (40, half) * (_REAL_SPLITS // 2):
            old, new = np.split(rng.permutation(len(table.x))[: rows + half], [rows])
            trained = Trained.of(table.x.iloc[old], table.y[old])
            alarms += [bool(trained.problems(table.x.iloc[new[:n]])) for n in (20, half)]
        yield _alarms(name, f"40, {half:,}", (20, half), alarms)


def _alarms(table: str, rows: str, new_rows: tuple[int, ...], alarms: list[bool]) -> dict[str, Any]:
    return {
        "table": table,
        "training rows": rows,
        "new rows": ", ".join(f"{count:,}" for count in new_rows),
        "checks": len(alarms),
        "false alarms": sum(alarms),
    }


class Fault(NamedTuple):
    #: The kind of column that it befalls, and what becomes of that column.
    kind: type
    spoil: Callable[[pd.Series, np.ndarray], pd.Series]
    #: What the check must say of that column.
    words: str


#: Each gets the column, and a random number from 0 to 1 for each row.
FAULTS = {
    "times 100": Fault(Number, lambda x, _: 100 * x, "100 times larger"),
    "over 1,000": Fault(Number, lambda x, _: x / 1000, "1,000 times smaller"),
    "plus half a deviation": Fault(Number, lambda x, _: x + x.std() / 2, "shifted"),
    "plus a deviation": Fault(Number, lambda x, _: x + x.std(), "shifted"),
    "a fifth empty": Fault(Number, lambda x, lots: x.mask(lots < 0.2), "gained gaps"),
    "a fifth relabelled": Fault(
        Category, lambda x, lots: x.astype(object).mask(lots < 0.2, "new"), "gained labels"
    ),
}
_POWER_REAL_TABLES = ("computers", "credit_data", "diamonds", "hotel_rates", "mlc_churn")


def power(seed: int) -> Iterator[dict[str, Any]]:
    """Spoil one random column of a real table. Give the share of checks that name the fault."""
    rng, tables = np.random.default_rng(seed), [load_table(name) for name in _POWER_REAL_TABLES]
    for rows, new_rows in _POWER_SIZES:
        found: dict[str, list[bool]] = {name: [] for name in FAULTS}
        for table in tables * (_POWER_TABLES // len(tables)):
            old, new = np.split(rng.permutation(len(table.x))[: rows + new_rows], [rows])
            trained, x = Trained.of(table.x.iloc[old], table.y[old]), table.x.iloc[new]
            kinds = pd.Series(map(type, trained.encoder.columns), trained.encoder.names)
            for name, fault in [*FAULTS.items()] * 2:
                column = rng.choice(kinds.index[kinds == fault.kind])
                spoilt = x.assign(**{column: fault.spoil(x[column], rng.random(len(x)))})
                found[name].append(fault.words in trained.problems(spoilt).get(column, ""))
        shares = {name: float(np.mean(each)) for name, each in found.items()}
        yield {"training rows": rows, "new rows": new_rows, **shares}
