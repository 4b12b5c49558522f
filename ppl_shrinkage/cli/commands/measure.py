"""`ppl-shrinkage measure`: the figures in the manual, other than the UCI tables' and `speed`'s."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_shrinkage.cli.options import DataFolder, Json, Seed
from ppl_shrinkage.runtime.progress import progress_bar
from ppl_shrinkage.support.checks import check_choice

measure = typer.Typer(help="Repeat the manual's measurements.", no_args_is_help=True)


@measure.command()
def relevance(
    seeds: Annotated[int, typer.Option(min=1, help="Tables of each kind.")] = 10,
    as_json: Json = False,
) -> None:
    """Whether the default regressor finds the real columns among columns of noise."""
    from ppl_shrinkage.benchmark.studies import columns

    _show(columns.measure(seeds), as_json)


@measure.command()
def depth(data_dir: DataFolder = None, as_json: Json = False) -> None:
    """Prune six ADD blocks, on a linear target and on Kin8nm."""
    from ppl_shrinkage.benchmark.studies import depth

    _show(depth.measure(data_dir), as_json)


@measure.command()
def sparsity(
    data_dir: Annotated[Path, typer.Option(help="The folder of Fashion-MNIST's four IDX files.")],
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the training images.")] = 80,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train LeNet-300-100 dense and under each per-weight prior, and prune it."""
    from ppl_shrinkage.benchmark.studies import sparsity

    _show(sparsity.measure(data_dir, epochs, seed), as_json)


@measure.command()
def lenet(
    data_dir: Annotated[Path, typer.Option(help="The folder of Fashion-MNIST's four IDX files.")],
    prior: Annotated[str, typer.Option(help="With commas between them.")] = "dense,sparse-vd,ard",
    epochs: Annotated[int, typer.Option(min=1, help="Of sparse-vd; the others take fewer.")] = 17,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train the convolutional LeNet-5, and count the weights and channels that it keeps."""
    from ppl_shrinkage.benchmark.studies import lenet

    for name in (priors := prior.lower().split(",")):
        check_choice("--prior", name, lenet.SCHEDULES)
    _show(lenet.measure(data_dir, priors, epochs, seed), as_json)


@measure.command()
def horseshoe(
    draws: Annotated[int, typer.Option(min=8, help="Of each chain.")] = 2000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """A line with 5 real columns among 200, against plain NumPyro's NUTS."""
    from ppl_shrinkage.benchmark.studies import horseshoe

    _show(horseshoe.measure(seed, draws), as_json)


@measure.command()
def sequences(
    seeds: Annotated[int, typer.Option(min=1, help="Data sets to draw and fit.")] = 10,
    as_json: Json = False,
) -> None:
    """Whether a recurrent cell finds 3 real input channels among 20."""
    from ppl_shrinkage.benchmark.studies import sequences

    _show(sequences.measure(range(seeds)), as_json)


@measure.command()
def classifier(seed: Seed = 0, as_json: Json = False) -> None:
    """Cross-validated log loss against scikit-learn's MLP and gradient boosting."""
    from ppl_shrinkage.benchmark.studies import classes

    _show(classes.measure(seed), as_json)


@measure.command()
def dependent(
    splits: Annotated[int, typer.Option(min=1, help="Of each grouped table.")] = 5,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Coverage on new groups and on later periods, with and without saying so."""
    from ppl_shrinkage.benchmark.studies import dependent

    _show(dependent.measure(splits, seed), as_json)


@measure.command()
def svi(seed: Seed = 0, as_json: Json = False) -> None:
    """The README's model on Concrete, by fit_svi's defaults and by other settings."""
    from ppl_shrinkage.benchmark.studies import variational

    _show(variational.measure(seed), as_json)


@measure.command()
def sbc(
    simulations: Annotated[int, typer.Option(min=25, help="Data sets to draw and fit.")] = 1000,
    sampler: Annotated[str, typer.Option(help="nuts, or mcmc under twelve priors.")] = "nuts",
    horseshoe: Annotated[bool, typer.Option("--horseshoe", help="Under Horseshoe.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Simulation-based calibration of a sampler on tiny networks."""
    from ppl_shrinkage.benchmark.studies import ranks

    check_choice("--sampler", sampler, ("nuts", "mcmc"))
    _show(ranks.measure(sampler, simulations, seed, horseshoe), as_json)


@measure.command()
def chains(
    data_dir: DataFolder = None,
    draws: Annotated[int, typer.Option(min=8, help="Of each of the sampler's chains.")] = 1000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """The default sampler's R-hat with a residual block, input-dependent noise, and classes."""
    from ppl_shrinkage.benchmark.studies import chains

    _show(chains.measure(data_dir, draws, seed), as_json)


@measure.command()
def em(
    data_dir: DataFolder = None,
    draws: Annotated[int, typer.Option(min=8, help="Of each of the sampler's chains.")] = 4000,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Variational EM and the importance-weighted ELBO against the exact posterior, on Boston."""
    from ppl_shrinkage.benchmark.studies import approximation

    _show(approximation.measure(data_dir, draws, seed), as_json)


@measure.command()
def scale(
    rows: Annotated[int, typer.Option(min=100, help="Of the larger table.")] = 500_000,
    as_json: Json = False,
) -> None:
    """Time and peak memory of a fit, and of predicting twice as many rows, at two sizes."""
    from ppl_shrinkage.benchmark.studies import scale

    _show(scale.measure(rows), as_json)


@measure.command()
def waiting(
    dataset: Annotated[
        str, typer.Option(help="Real tables, with commas between them.")
    ] = "biomass,chem_proc_yield,houseprices,caschools,mpg,cpus,ncbirths,wage2,ad_data",
    against: Annotated[
        Path | None, typer.Option(help="A checkout of another release, to time in turns.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Seconds to fit, to predict, and to load a model, each table in a fresh process."""
    from ppl_shrinkage.benchmark.real_tables import SOURCES
    from ppl_shrinkage.benchmark.studies import waiting

    for name in (names := dataset.lower().split(",")):
        check_choice("--dataset", name, SOURCES)
    _show(waiting.measure(names, against), as_json)


def _show(measurements: Iterator[dict[str, Any]], as_json: bool) -> None:
    from ppl_shrinkage.benchmark.harness.results import as_markdown

    rows = []
    with progress_bar(None, "Measuring", "row", None) as bar:
        for row in measurements:
            rows.append(row)
            bar.update()
    typer.echo(json.dumps(rows, indent=2) if as_json else as_markdown(rows))
