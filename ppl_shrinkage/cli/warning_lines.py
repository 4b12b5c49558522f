"""A command's warnings, as plain lines on standard error. `main` restores Python's own."""

import warnings
from typing import Any

import typer


def print_warning(text: Warning | str, *_: Any, **__: Any) -> None:
    typer.echo(f"Warning: {text}", err=True)


def keep_warnings() -> list[str]:
    """Return a list that gains each later warning, which is still printed."""
    texts: list[str] = []

    def keep(text: Warning | str, *_: Any, **__: Any) -> None:
        if str(text) not in texts:
            texts.append(str(text))
            print_warning(text)

    warnings.showwarning = keep
    return texts
