"""`ppl-shrinkage benchmark`."""

import json
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.cli import options
from ppl_shrinkage.support.checks import check_choice
from ppl_shrinkage.support.files import atomic_writer, check_writable


def benchmark(
    dataset: Annotated[
        list[str] | None,
        typer.Option(
            help="boston, concrete, energy, kin8nm, naval, power, protein, wine, yacht, or by "
            "default all of those. Or real tables, to compare with CatBoost: regression, classes, "
            "awkward, or one such as ames or flights. Repeat it, or use commas."
        ),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="default; paper, for ard, add, ard-add, dropout, dropout-iw and dropout-tail; em, "
            "iw-elbo, mcmc, nuts, nuts-hierarchical; mcmc-network, nuts-network; ngboost, gp, "
            "numpyro-stock. On the real tables: default, gaussian, catboost, ridge. Repeatable too."
        ),
    ] = None,
    splits: Annotated[
        int | None, typer.Option(min=1, max=20, help="How many splits to run; by default all.")
    ] = None,
    rows: Annotated[
        int | None, typer.Option(min=10, help="Train on only so many of each split's rows.")
    ] = None,
    data_dir: options.DataFolder = None,
    out: Annotated[
        Path, typer.Option(help="The folder of the records, the table and the plot.")
    ] = Path("benchmark-results"),
    as_json: options.Json = False,
    seed: options.Seed = 0,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Replaces each method's own number of steps.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Run the paper's 4,500 epochs, not at most 40,000 steps.")
    ] = False,
    hyperprior: Annotated[
        str | None,
        typer.Option(
            help="The hyperprior of ard, add and ard-add: half-cauchy:1, log-uniform, or by "
            "default inverse-gamma:3,3."
        ),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Processes; by default one a core, or 1 with a GPU.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster instead.")
    ] = None,
    batch: Annotated[
        int | None,
        typer.Option(min=1, help="Splits that train at once; by default 1, or all with a GPU."),
    ] = None,
) -> None:
    """Score methods on fixed splits of the UCI tables or of real ones. A rerun resumes."""
    if full and steps:
        raise ValueError("--full and --steps both set the number of steps. Keep one.")
    if jobs and scheduler:
        raise ValueError("--jobs is for local cores, and --scheduler for a cluster. Keep one.")

    import joblib

    from ppl_shrinkage.benchmark import real_tables, uci
    from ppl_shrinkage.benchmark.harness import results
    from ppl_shrinkage.benchmark.harness.catalogue import METHODS, PAPER_METHODS, TABLE_METHODS
    from ppl_shrinkage.benchmark.harness.methods import Budget
    from ppl_shrinkage.benchmark.harness.runner import plan_tasks, run_tasks
    from ppl_shrinkage.runtime.devices import is_on_cpu

    groups: dict[str, Collection[str]] = {
        "all": uci.SOURCES,
        "regression": real_tables.REGRESSION,
        "classes": real_tables.CLASSES,
        "awkward": real_tables.AWKWARD,
    }
    names = _expand("--dataset", dataset or ["all"], [*uci.SOURCES, *real_tables.SOURCES], groups)
    known = METHODS | TABLE_METHODS
    methods = _expand("--method", method or ["default"], known, {"paper": PAPER_METHODS})
    if hyperprior and (complaint := _if_unused("--hyperprior", "hyperprior", methods)):
        raise ValueError(f"{complaint} Add one of them.")
    for flag, field, is_given in (("--full", "step_cap", full), ("--steps", "steps", steps)):
        if is_given and (complaint := _if_unused(flag, field, methods)):
            warnings.warn(complaint, stacklevel=1)
    budget = Budget(steps, None if full else Budget.step_cap, hyperprior or Budget.hyperprior)
    datasets = [
        uci.load_dataset(name, data_dir) if name in uci.SOURCES else real_tables.load_table(name)
        for name in names
    ]
    tasks = plan_tasks(
        [replace(d, most_rows=rows) for d in datasets], methods, splits, seed, budget
    )
    (out / "records").mkdir(parents=True, exist_ok=True)
    check_writable(out / "records" / "any")

    on_cpu = is_on_cpu()
    workers = jobs or (joblib.cpu_count() if on_cpu else 1)
    records = run_tasks(tasks, out / "records", workers, scheduler, batch or (1 if on_cpu else 20))
    summary = results.summarise(records)
    parts = (summary, results.ratios(summary), results.paired_differences(records))
    tables = (results.as_markdown(part) for part in parts if part)
    texts = {"md": "\n\n".join(tables), "json": json.dumps(summary, indent=2)}
    for suffix, text in texts.items():
        with atomic_writer(out / f"results.{suffix}") as file:
            file.write(f"{text}\n".encode())
    with atomic_writer(out / "results.png") as file:
        results.draw_results(summary).savefig(file, format="png", dpi=110)
    typer.echo(texts["json" if as_json else "md"])


def _if_unused(flag: str, field: str, methods: list[str]) -> str | None:
    """Return a message if none of the chosen methods reads the flag's field of `Budget`."""
    from ppl_shrinkage.benchmark.harness.catalogue import methods_that_obey

    obeying = methods_that_obey(field)
    return (
        None if {*obeying} & {*methods} else f"{flag} changes only --method {', '.join(obeying)}."
    )


def _expand(
    flag: str, given: list[str], known: Collection[str], groups: Mapping[str, Collection[str]]
) -> list[str]:
    """Split the values at commas, check them, and replace each group by its members."""
    words = [word.strip().lower() for text in given for word in text.split(",")]
    for word in words:
        check_choice(flag, word, [*known, *groups])
    return list(dict.fromkeys(name for word in words for name in groups.get(word, [word])))
