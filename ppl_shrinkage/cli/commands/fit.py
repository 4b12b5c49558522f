"""`ppl-shrinkage fit`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_shrinkage.cli import choices, options, outputs
from ppl_shrinkage.cli.cache import keep_compiled_programs
from ppl_shrinkage.tables.reading import Reading


def _model(help: str, **limits: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="The model", **limits)


def _keep_warnings() -> list[str]:
    """Return a list that gains each later warning. It is still shown, and `main` undoes this."""
    texts, show = list[str](), warnings.showwarning

    def keep(message: Warning | str, *place: Any, **more: Any) -> None:
        if str(message) not in texts:
            texts.append(str(message))
            show(message, *place, **more)

    warnings.showwarning = keep
    return texts


def fit(
    table: options.TablePath,
    target: Annotated[str, typer.Option(help="The column to predict. The rest are inputs.")],
    out: Annotated[Path, typer.Option(help="Where to save the model.")],
    report: Annotated[Path | None, typer.Option(help="Also write this HTML page.")] = None,
    force: options.Force = False,
    keep_rows: Annotated[
        bool, typer.Option("--keep-rows", help="Keep encoded training rows in the model file.")
    ] = False,
    task: Annotated[
        choices.TargetKind | None,
        typer.Option(help="By default, text or a 0/1 target is classified."),
    ] = None,
    positive: Annotated[
        bool, typer.Option("--positive", help="For a positive, skewed target, such as a price.")
    ] = False,
    likelihood: Annotated[
        choices.LikelihoodName | None,
        typer.Option(help="How a number is modelled; by default chosen for you."),
    ] = None,
    exposure: Annotated[
        str | None,
        typer.Option(
            help="A column such as the years insured. Predictions are proportional to it."
        ),
    ] = None,
    censored: Annotated[
        str | None,
        typer.Option(help="A column that is 1 or true where the event had not yet come."),
    ] = None,
    order: Annotated[
        str | None, typer.Option(help="The classes from the lowest to the highest: low,mid,high.")
    ] = None,
    increasing: Annotated[
        list[str] | None, typer.Option(help="A column whose effect may only rise. Repeatable.")
    ] = None,
    decreasing: Annotated[
        list[str] | None, typer.Option(help="A column whose effect may only fall. Repeatable.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(help="A column such as the customer. Intervals and scores are for new ones."),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(help="A column of dates. Intervals and scores are for later periods."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="A column to leave out. Repeatable.")
    ] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(help="A column whose numbers are labels. Repeatable.")
    ] = None,
    holdout: Annotated[
        float,
        typer.Option(
            min=0,
            max=0.5,
            help="The share of rows that any second fit is scored on; 0 for no scores.",
        ),
    ] = 0.2,
    seed: options.Seed = 0,
    jobs: Annotated[
        int | None, typer.Option(help="Cores that share the members or chains; -1 for all.")
    ] = None,
    inference: Annotated[
        choices.Inference | None,
        _model(
            "By default laplace, then svi if it pays. mcmc and nuts sample one network exactly."
        ),
    ] = None,
    steps: Annotated[
        int | None, _model("Steps of a round, or a chain's length; by default set for you.", min=1)
    ] = None,
    members: Annotated[
        int | None, _model("Networks; by default 8. 1 is a single, uncalibrated fit.", min=1)
    ] = None,
    prior: Annotated[
        choices.Structure | None, _model("What shares a scale: units, blocks, both, or nothing.")
    ] = None,
    dropout: Annotated[
        choices.NoiseName | None, _model("Draw the scales as this noise, and do not learn them.")
    ] = None,
    rate: Annotated[
        float | None, _model("Of bernoulli dropout, or gaussian of its variance; by default 0.05.")
    ] = None,
    parametrization: Annotated[
        choices.Form | None, _model("Scales in the forward pass (the default), or in the prior.")
    ] = None,
    objective: Annotated[
        choices.ObjectiveName | None,
        _model("What training maximises. By default a tuned elbo, or monte-carlo with --dropout."),
    ] = None,
    draws: Annotated[
        int | None, _model("A step, for --objective; 1 for elbo and monte-carlo, else 10.", min=1)
    ] = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_order: options.Dates = None,
    missing_words: options.MissingWords = None,
    kept_words: options.KeptWords = None,
) -> None:
    """Fit a table, say how well it can be predicted and by which columns, and save the model."""
    outputs.check_output(out, outputs.MODEL, force, table)
    if report is not None:
        outputs.check_output(report, outputs.REPORT, force, table)
        if report.resolve() == out.resolve():
            raise ValueError("--report and --out name the same file. Give each its own.")
    if group and time:
        raise ValueError("--group and --time hold rows out in different ways. Keep one.")
    if likelihood and task is choices.TargetKind.CLASSIFICATION:
        raise ValueError("--likelihood is for a regression, but --task says classes. Keep one.")
    if exposure and censored:
        raise ValueError("--exposure and --censored cannot be combined. Keep one.")
    if (exposure or censored) and task is choices.TargetKind.CLASSIFICATION:
        option = "--exposure" if exposure else "--censored"
        raise ValueError(f"{option} is for a regression, but --task says classes. Keep one.")
    if order and (task is choices.TargetKind.REGRESSION or likelihood or exposure or censored):
        raise ValueError("--order is for classes, but another option asks for a regression.")
    if jobs == 0:
        raise ValueError("--jobs cannot be 0. Give a number of cores, or -1 for all.")
    reading = Reading(
        delimiter, encoding, header_line, sheet, decimal, date_order, missing_words, kept_words
    )
    keep_compiled_programs()
    warned = _keep_warnings()

    import numpy as np

    import ppl_shrinkage as ps
    from ppl_shrinkage.cli import summary
    from ppl_shrinkage.cli.report import write_report
    from ppl_shrinkage.cli.training_table import TrainingTable
    from ppl_shrinkage.estimators.assessment import assess, needs_second_fit
    from ppl_shrinkage.tables.read.formats import open_table

    is_improper = prior in (choices.Structure.WEIGHT_ARD, choices.Structure.SPARSE_VD)
    if is_improper and inference in (choices.Inference.MCMC, choices.Inference.NUTS):
        raise ValueError(
            f"--prior {prior} is improper, so it cannot be sampled. Use another, or svi."
        )
    settings = {
        "inference": inference and str(inference),
        "prior": choices.build_prior(prior, dropout, rate, parametrization),
        "objective": choices.build_objective(objective, draws, dropout),
        "members": members,
        "steps": steps,
        "random_state": seed,
        "n_jobs": jobs,
    }
    with open_table(table, reading) as source:
        task = choices.TargetKind.REGRESSION if likelihood or exposure or censored else task
        task = choices.TargetKind.CLASSIFICATION if order else task
        columns = ignore or [], categorical or [], group, time, exposure, censored
        data = TrainingTable.read(source, reading, target, task, *columns)
        settings["monotonic_cst"] = data.directions(
            *map(source.find, (increasing or [], decreasing or []))
        )
    splitting, keywords = data.holdout.fit_arguments(np.arange(len(data.x)))
    settings |= splitting
    if data.task is choices.TargetKind.CLASSIFICATION and positive:
        raise ValueError("--positive is for a regression, but the target holds classes. Remove it.")
    estimator: Any = ps.ShrinkageClassifier(order=data.classes_in(order), **settings)
    if data.task is choices.TargetKind.REGRESSION:
        estimator = ps.ShrinkageRegressor(
            positive=positive, likelihood=likelihood and str(likelihood), **settings
        )
        estimator.set_params(exposure=data.exposure)
    problem = estimator.prepare(data.x, data.y, censored=data.censored, **keywords)
    encoder = replace(problem.encoder, missing_words=missing_words or [], styles=data.styles)
    typer.echo(summary.describe_table(data, encoder))
    typer.echo("Fitting the model...", err=True)
    estimator.fit_prepared(replace(problem, encoder=encoder))
    typer.echo("Measuring each column's relevance, and saving...", err=True)
    estimator.save(out, compact=not keep_rows)
    typer.echo(f"Saved the model to {out}", err=True)
    model = summary.describe_model(estimator, problem.copies)
    typer.echo("\n".join(["", *model]))

    fits_again = holdout > 0 and needs_second_fit(estimator, data.holdout)
    typer.echo(f"Checking the fit{' against a second one' * fits_again}...", err=True)
    mask = None if data.censored is None else data.censored.to_numpy()
    assessment = assess(estimator, data.x, data.y, holdout, seed, data.holdout, problem, mask)
    typer.echo(summary.describe_scores(data, encoder, assessment))
    typer.echo(summary.describe_findings(estimator, assessment))
    if report is not None:
        typer.echo("Drawing the report...", err=True)
        write_report(report, data, encoder, estimator, assessment, model, list(warned))
        typer.echo(f"Saved the report to {report}", err=True)
