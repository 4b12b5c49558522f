"""The manual's tables of accuracy are those that the committed records give."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import gmean

from ppl_shrinkage.benchmark.harness.results import paired_differences, summarise
from ppl_shrinkage.benchmark.real_tables import AWKWARD

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "docs" / "results.md", ROOT / "benchmarks" / "accuracy.md"


def read(name):
    return json.loads((ROOT / "benchmarks" / "records" / f"{name}.json").read_text("utf-8"))


def records(name):
    rows = read(name)
    tables = {row["dataset"]: {} for row in rows}
    for row in rows:
        tables[row["dataset"]][row["method"]] = row
    return tables


def with_error(row, score):
    """To the standard error's first digit, and to two decimals at least."""
    value, error = row[score], row[f"{score}_se"]
    decimals = max(2, -int(np.floor(np.log10(error))))
    return f"{value:.{decimals}f} ± {error:.{decimals}f}".replace("-", "−")


def ratio(methods, score):
    return methods["default"][score] / methods["catboost"][score]


def both(methods, score, form):
    return " / ".join(format(methods[name][score], form) for name in ("default", "catboost"))


def uci_rows():
    for name, methods in records("uci").items():
        row = methods["default"]
        scores = [with_error(row, score) for score in ("rmse", "log_likelihood")]
        shape = f"{row['coverage_90']:.2f}", f"{row['least_std']:.2g}"
        yield name.capitalize(), row["splits"], *scores, *shape


def regression_rows():
    tables = {name: m for name, m in records("real-tables").items() if "ridge" in m}
    for name, m in tables.items():
        ratios = [f"{ratio(m, score):.2f}" for score in ("rmse", "crps")]
        yield name, *ratios, both(m, "coverage_90", ".2f"), both(m, "cpu_seconds", ".1f")
    means = [f"{gmean([ratio(m, s) for m in tables.values()]):.2f}" for s in ("rmse", "crps")]
    yield "geometric mean", *means


def class_rows():
    tables = [m for m in records("real-tables").values() if "log_loss" in m["default"]]
    ratios = [ratio(methods, "log_loss") for methods in tables]
    yield "log loss / CatBoost's", *(f"{value:.2f}" for value in [*ratios, gmean(ratios)])
    yield "CPU seconds: ours / CatBoost", *(both(m, "cpu_seconds", ".1f") for m in tables)


def awkward_rows():
    for name, m in records("real-tables").items():
        if name in AWKWARD:
            crps = [f"{m[method]['crps']:#.3g}" for method in ("default", "catboost")]
            yield name, *crps, f"{m['default']['coverage_90']:.2f}", f"{ratio(m, 'rmse'):.2f}"


def structure_rows():
    for row in summarise(read("paper")):
        scores = [with_error(row, score) for score in ("rmse", "log_likelihood")]
        yield (
            f"`{row['method']}`",
            *scores,
            f"{row['coverage_90']:.2f}",
            with_error(row, "draw_mae"),
        )


def paired_rows():
    for row in paired_differences(read("paper")):
        scores = [with_error(row, score) for score in ("rmse", "log_likelihood", "draw_mae")]
        yield row["difference"], *scores


def as_line(cells):
    return f"| {' | '.join(map(str, cells))} |"


@pytest.mark.parametrize(
    "rows", [uci_rows, regression_rows, class_rows, awkward_rows, structure_rows, paired_rows]
)
def test_the_manual_shows_the_records(rows):
    page = "".join(path.read_text("utf-8") for path in PAGES)
    lines = [as_line(cells) for cells in rows()]
    assert lines
    assert [line for line in lines if line not in page] == []
