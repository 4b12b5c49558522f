"""The commands of `python -m benchmarks`. Each imports its study only when it runs."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from tqdm import tqdm

from ppl_shrinkage.cli.options import DataFolder, Json, Seed
from ppl_shrinkage.support.checks import check_choice

#: The real tables of up to 1,500 rows.
_SMALL_TABLES = (
    "biomass,chem_proc_yield,houseprices,caschools,mpg,cpus,ncbirths,wage2,"
    "attrition,ad_data,recreationdemand,biochemists,credit,guns"
)
_SMALL_REGRESSIONS = "biomass,chem_proc_yield,houseprices,caschools,mpg,cpus,ncbirths,wage2"
_WAITING_TABLES = f"{_SMALL_REGRESSIONS},ad_data"
RealTables = Annotated[str, typer.Option(help="Real tables, with commas between them.")]

app = typer.Typer(
    help="Repeat the manual's measurements.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
measure = typer.Typer(help="Run one study. The word `measure` is optional.", no_args_is_help=True)
app.add_typer(measure, name="measure")
app.add_typer(measure)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake gives one message and exit status 1."""
    try:
        app(arguments, prog_name="python -m benchmarks")
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)


@app.command()
def speed(
    as_json: Json = False,
    steps: Annotated[
        int, typer.Option(min=1, help="Steps a timed run; fewer in the slow cases.")
    ] = 4000,
    repeats: Annotated[int, typer.Option(min=1, help="Timed runs; the median counts.")] = 11,
) -> None:
    """Time a training step against a hand-written JAX loop and stock NumPyro."""
    from benchmarks.speed import as_table, cases, time_case

    timing = tqdm(list(cases()), desc="Timing", unit="case", disable=None, leave=False)
    records = [time_case(case, steps, repeats) for case in timing]
    typer.echo(json.dumps(records, indent=2) if as_json else as_table(records))


@app.command()
def serving(
    dataset: RealTables = _SMALL_TABLES,
    models: Annotated[
        Path, typer.Option(help="The folder of the model files. Only missing ones are fitted.")
    ] = Path("benchmark-results/serving"),
    repeats: Annotated[int, typer.Option(min=1, help="Timed runs; the median counts.")] = 3,
    as_json: Json = False,
) -> None:
    """CPU time to load a model and to predict, side by side with CatBoost."""
    from benchmarks import serving

    _show(serving.measure(_table_names(dataset), models, repeats), as_json)


@measure.command()
def relevance(
    seeds: Annotated[int, typer.Option(min=1, help="Tables of each kind.")] = 10,
    as_json: Json = False,
) -> None:
    """Whether the default regressor finds the real columns among columns of noise."""
    from benchmarks.studies import columns

    _show(columns.measure(seeds), as_json)


@measure.command()
def depth(data_dir: DataFolder = None, as_json: Json = False) -> None:
    """Prune six ADD blocks, on a linear target and on Kin8nm."""
    from benchmarks.studies import depth

    _show(depth.measure(data_dir), as_json)


@measure.command()
def sparsity(
    data_dir: Annotated[Path, typer.Option(help="The folder of Fashion-MNIST's four IDX files.")],
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the training images.")] = 80,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train LeNet-300-100 dense and under each per-weight prior, and prune it."""
    from benchmarks.studies import sparsity

    _show(sparsity.measure(data_dir, epochs, seed), as_json)


@measure.command()
def lenet(
    data_dir: Annotated[Path, typer.Option(help="The folder of Fashion-MNIST's four IDX files.")],
    prior: Annotated[
        str, typer.Option(help="Priors, separated by commas.")
    ] = "dense,sparse-vd,ard",
    epochs: Annotated[
        int, typer.Option(min=1, help="Epochs of sparse-vd; others take fewer.")
    ] = 12,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train the convolutional LeNet-5, and count the weights and channels that it keeps."""
    from benchmarks.studies import lenet

    for name in (priors := prior.lower().split(",")):
        check_choice("--prior", name, lenet.SCHEDULES)
    _show(lenet.measure(data_dir, priors, epochs, seed), as_json)


@measure.command()
def horseshoe(
    draws: Annotated[int, typer.Option(min=8, help="Draws in each chain.")] = 2000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """A line with 5 real columns among 200, against plain NumPyro's NUTS."""
    from benchmarks.studies import horseshoe

    _show(horseshoe.measure(seed, draws), as_json)


@measure.command()
def efficiency(seed: Seed = 0, data_dir: DataFolder = None, as_json: Json = False) -> None:
    """Effective draws a CPU-second of fit_mcmc and fit_nuts, on two small models and two tables."""
    from benchmarks.studies import efficiency

    _show(efficiency.measure(seed, data_dir), as_json)


@measure.command()
def sequences(
    seeds: Annotated[int, typer.Option(min=1, help="Data sets to draw and fit.")] = 10,
    as_json: Json = False,
) -> None:
    """Whether a recurrent cell finds 3 real input channels among 20."""
    from benchmarks.studies import sequences

    _show(sequences.measure(range(seeds)), as_json)


@measure.command()
def classifier(seed: Seed = 0, as_json: Json = False) -> None:
    """Cross-validated log loss against scikit-learn's MLP and gradient boosting."""
    from benchmarks.studies import classes

    _show(classes.measure(seed), as_json)


@measure.command()
def dependent(
    splits: Annotated[int, typer.Option(min=1, max=9, help="Splits of each table.")] = 5,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Coverage on new groups and on later periods, with and without saying so."""
    from benchmarks.studies import dependent

    _show(dependent.measure(splits, seed), as_json)


@measure.command()
def outcomes(
    inference: Annotated[
        str | None, typer.Option(help="laplace or svi; by default either.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Seeds, each with its own five folds.")] = 5,
    as_json: Json = False,
) -> None:
    """Exposure against a Poisson GLM, and censoring against Kaplan-Meier and a Weibull model."""
    from benchmarks.studies import outcomes

    _show(outcomes.measure_exposure(inference, repeats), as_json)
    _show(outcomes.measure_censoring(inference, repeats), as_json)


@measure.command()
def svi(seed: Seed = 0, as_json: Json = False) -> None:
    """The README's model on Concrete, by fit_svi's defaults and by other settings."""
    from benchmarks.studies import variational

    _show(variational.measure(seed), as_json)


@measure.command()
def collapse(seed: Seed = 0, as_json: Json = False) -> None:
    """50 ReLU units on Concrete, with and without the output layer integrated out."""
    from benchmarks.studies import variational

    _show(variational.measure_collapse(seed), as_json)


@measure.command()
def sbc(
    simulations: Annotated[int, typer.Option(min=25, help="Data sets to draw and fit.")] = 1000,
    sampler: Annotated[str, typer.Option(help="nuts, or mcmc under twelve priors.")] = "nuts",
    horseshoe: Annotated[bool, typer.Option("--horseshoe", help="Under Horseshoe.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Simulation-based calibration of a sampler on tiny networks."""
    from benchmarks.studies import ranks

    check_choice("--sampler", sampler, ("nuts", "mcmc"))
    _show(ranks.measure(sampler, simulations, seed, horseshoe), as_json)


@measure.command()
def chains(
    data_dir: DataFolder = None,
    draws: Annotated[
        int, typer.Option(min=8, help="Draws in each of the sampler's chains.")
    ] = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The default sampler's R-hat with a residual block, input-dependent noise, and classes."""
    from benchmarks.studies import chains

    _show(chains.measure(data_dir, draws, seed), as_json)


@measure.command()
def em(
    data_dir: DataFolder = None,
    draws: Annotated[
        int, typer.Option(min=8, help="Draws in each of the sampler's chains.")
    ] = 4000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Variational EM and the importance-weighted ELBO against the exact posterior, on Boston."""
    from benchmarks.studies import approximation

    _show(approximation.measure(data_dir, draws, seed), as_json)


@measure.command()
def laplace(
    part: Annotated[
        str, typer.Option(help="Parts, separated by commas. Each prints its table when it is done.")
    ] = "exact,nuts,gap,uci,members,depth,limit",
    data_dir: DataFolder = None,
    as_json: Json = False,
) -> None:
    """fit_laplace against exact answers, NUTS and fit_svi; its depth, and its largest size."""
    from benchmarks.studies import laplace

    for name in (parts := part.lower().split(",")):
        check_choice("--part", name, laplace.PARTS)
    for name in parts:
        _show(laplace.PARTS[name](data_dir), as_json)


@measure.command()
def scale(
    rows: Annotated[int, typer.Option(min=200, help="Rows of the longest table.")] = 200_000,
    columns: Annotated[int, typer.Option(min=20, help="Columns of the widest table.")] = 2000,
    as_json: Json = False,
) -> None:
    """CPU time and peak memory of a fit and its predictions, at sizes ten times apart."""
    from benchmarks.studies import scale

    _show(scale.measure(rows, columns), as_json)


@measure.command()
def waiting(
    dataset: RealTables = _WAITING_TABLES,
    as_json: Json = False,
) -> None:
    """CPU seconds of a fresh process that fits a table, beside CatBoost's."""
    from benchmarks.studies import waiting

    _show(waiting.measure(_table_names(dataset)), as_json)


@measure.command()
def new_rows(seed: Seed = 0, as_json: Json = False) -> None:
    """How often the check of new rows raises a false alarm, and how often it finds a fault."""
    from benchmarks.studies import new_rows

    _show(new_rows.false_alarms(seed), as_json)
    _show(new_rows.power(seed), as_json)


@measure.command()
def known_structure(
    splits: Annotated[int, typer.Option(min=1, help="Splits of each whole table.")] = 3,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Log loss with and without an order of the classes, and with a monotone effect."""
    from benchmarks.studies import known_structure

    _show(known_structure.measure(splits, seed), as_json)


@measure.command()
def ablation(dataset: RealTables = _SMALL_REGRESSIONS, as_json: Json = False) -> None:
    """Scores with each special part of the fit by the evidence switched off."""
    from benchmarks.studies import ablation

    _show(ablation.measure(_table_names(dataset)), as_json)


def _table_names(dataset: str) -> list[str]:
    from ppl_shrinkage.benchmark.real_tables import SOURCES

    names = dataset.lower().split(",")
    for name in names:
        check_choice("--dataset", name, SOURCES)
    return names


def _show(measurements: Iterator[dict[str, Any]], as_json: bool) -> None:
    from ppl_shrinkage.benchmark.harness.results import as_markdown

    rows = list(tqdm(measurements, desc="Measuring", unit="row", disable=None, leave=False))
    typer.echo(json.dumps(rows, indent=2) if as_json else as_markdown(rows))
