"""Opening a model file of either kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ppl_shrinkage.estimators import storage
from ppl_shrinkage.estimators.regressor import ShrinkageRegressor
from ppl_shrinkage.inference import posterior
from ppl_shrinkage.inference.guide import Model
from ppl_shrinkage.support.archive import ModelFileError, damaged, read_archive
from ppl_shrinkage.support.files import PathLike


def load(path: PathLike, model: Model | None = None) -> Any:
    """Open a file written by `ShrinkageRegressor.save` or `Posterior.save`. It runs no code.

    Args:
        path: The file.
        model: For a `Posterior` only: the NumPyro model that was fitted. The names and shapes
            of its sites are checked against the file; the rest of its code cannot be.

    Raises:
        ModelFileError: The file is truncated, damaged, not ours, or from a newer release.
    """
    kind, content = read_archive(path)
    if kind == storage.FILE_KIND:
        if model is not None:
            raise ValueError(f"{path} holds an estimator, which needs no model: call load(path).")
        with _reading(path):
            return storage.restore_regressor(content, ShrinkageRegressor)
    if kind == posterior.FILE_KIND:
        if model is None:
            raise ValueError(
                f"{path} holds a Posterior, which needs the NumPyro model that was fitted. "
                "In Python, call load(path, model)."
            )
        with _reading(path):
            saved = posterior.SavedPosterior(content)
        return saved.restore(model)
    raise ModelFileError(
        f"{path} holds a {kind!r}, unknown to this release. Upgrade ppl-shrinkage."
    )


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
