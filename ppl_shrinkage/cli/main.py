"""The `ppl-shrinkage` command."""

import io
import os
import sys
import warnings
from contextlib import suppress
from importlib import metadata
from typing import Annotated

import typer

from ppl_shrinkage.cli.commands.benchmark import benchmark
from ppl_shrinkage.cli.commands.check import check
from ppl_shrinkage.cli.commands.demo import demo
from ppl_shrinkage.cli.commands.export import export
from ppl_shrinkage.cli.commands.fit import fit
from ppl_shrinkage.cli.commands.predict import predict

_INTERRUPTED = 130

app = typer.Typer(
    help="Bayesian neural networks with shrinkage priors: from a table to calibrated predictions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo, fit, predict, check, export, benchmark):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"ppl-shrinkage {metadata.version('ppl-shrinkage')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the options that belong to no command."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake gives one message and exit status 1, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the console cannot encode must not cost a finished fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: typer.echo(f"Warning: {text}", err=True)
            app(arguments, prog_name="ppl-shrinkage")
    except SystemExit as stop:
        if stop.code != _INTERRUPTED:
            raise
        # A thread may still be compiling, and would crash an interpreter that shuts down around it.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(_INTERRUPTED)
    except MemoryError:
        typer.echo("Error: Out of memory. Use fewer rows or columns.", err=True)
        sys.exit(1)
    except (ValueError, OSError, FloatingPointError) as error:
        filename = getattr(error, "filename", None)
        message = f"{filename}: {getattr(error, 'strerror', error)}." if filename else error
        typer.echo(f"Error: {message}", err=True)
        sys.exit(1)
