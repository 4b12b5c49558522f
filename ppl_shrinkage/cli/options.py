"""Options and checks that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ppl_shrinkage.tables.reading import DateOrder, DecimalMark

Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of the random numbers.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace a file that is not an earlier output of this kind.")
]
DataFolder = Annotated[
    Path | None,
    typer.Option(
        help="Holds yacht.txt and the rest; else $PPL_SHRINKAGE_DATA, else they download."
    ),
]
TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, text, Excel or Parquet file.")
]


def _reading(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading the table, if need be")


Delimiter = Annotated[str | None, _reading("A character, or comma, semicolon, tab, bar or space.")]
Encoding = Annotated[str | None, _reading("Of a text file, such as cp1250.")]
HeaderLine = Annotated[int | None, _reading("The line of the column names; 0 if there is none.")]
Sheet = Annotated[str | None, _reading("The name of an Excel sheet.")]
Decimal = Annotated[DecimalMark | None, _reading("The decimal mark.")]
Dates = Annotated[DateOrder | None, _reading("Whether 01/02/2024 has the day or the month first.")]
MissingWords = Annotated[
    list[str] | None, _reading("One more word for a missing value. Repeatable.", "--na")
]
KeptWords = Annotated[
    list[str] | None,
    _reading("A label, such as NA, that is no missing value. Repeatable.", "--keep"),
]
