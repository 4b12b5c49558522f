"""Options and checks that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.support.files import check_writable

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of the random numbers.")]
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV or TSV file with a header.")]


def check_output(out: Path, *inputs: Path) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    check_writable(out)
    for path in inputs:
        if out.is_file() and path.exists() and out.samefile(path):
            raise ValueError(f"--out would overwrite the input {path}. Name another file.")
