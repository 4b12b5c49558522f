"""Opening a model file of any kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ppl_shrinkage.estimators import storage
from ppl_shrinkage.estimators.classifier import ShrinkageClassifier
from ppl_shrinkage.estimators.regressor import ShrinkageRegressor
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.posterior_file import FILE_KIND, SavedPosterior
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.storage.archive import ModelFileError, damaged, read_archive
from ppl_shrinkage.support.files import PathLike

_ESTIMATORS = {storage.REGRESSOR: ShrinkageRegressor, storage.CLASSIFIER: ShrinkageClassifier}


def load(path: PathLike, model: Model | None = None) -> Any:
    """Open a file written by an estimator's or a `Posterior`'s `save`. It runs no code.

    Args:
        path: The file.
        model: For a `Posterior` of your own model: the NumPyro model that was fitted. The names
            and shapes of its sites are checked against the file; the rest of its code cannot be.

    Raises:
        ModelFileError: The file is truncated, damaged, not ours, or from a newer release.
    """
    kind, content = read_archive(path)
    if kind in _ESTIMATORS:
        if model is not None:
            raise ValueError(f"{path} holds an estimator, which needs no model: call load(path).")
        with _reading(path):
            return storage.restore_estimator(content, _ESTIMATORS[kind])
    if kind != FILE_KIND:
        raise ModelFileError(
            f"{path} holds a {kind!r}, unknown to this release. Upgrade ppl-shrinkage."
        )
    with _reading(path):
        saved = SavedPosterior(content)
        if model is None and saved.network is not None:
            return Posterior(*saved.parts(saved.network))
    if model is None:
        raise ValueError(
            f"{path} holds a Posterior, which needs the NumPyro model that was fitted. "
            "In Python, call load(path, model)."
        )
    return Posterior(*saved.parts(model))


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise damaged(path, error) from error
