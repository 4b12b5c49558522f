"""Opening a model file of any kind. Only a `Posterior` needs JAX."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppl_shrinkage.model.network import Network
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.storage.archive import ModelFileError, damaged, read_archive
from ppl_shrinkage.storage.codec import decode
from ppl_shrinkage.support.files import PathLike

if TYPE_CHECKING:
    from ppl_shrinkage.inference.posterior import Posterior

#: By the kind of file, which is the name of the class's module too.
_ESTIMATORS = {"regressor": "ShrinkageRegressor", "classifier": "ShrinkageClassifier"}
_POSTERIOR = "posterior"


def load(path: PathLike, model: Callable[..., Any] | None = None) -> Any:
    """Open a file written by an estimator's or a `Posterior`'s `save`. It runs no code.

    An estimator opens, and predicts, without importing JAX.

    Args:
        path: The file.
        model: For a `Posterior` of your own model: the NumPyro model that was fitted. The names
            and shapes of its sites are checked against the file; the rest of its code cannot be.

    Raises:
        ModelFileError: The file is truncated, damaged, not ours, or from a newer release.
    """
    kind, content = _read(path)
    if kind == _POSTERIOR:
        return _posterior(path, content, model)
    if model is not None:
        raise ValueError(f"{path} holds an estimator, which needs no model: call load(path).")
    estimator_class = getattr(import_module(f"ppl_shrinkage.estimators.{kind}"), _ESTIMATORS[kind])
    with _reading(path):
        estimator = estimator_class(**decode(content["settings"]))
        estimator.table_fit_ = decode(content["fit"])
        estimator.table_fit_.model.check()
    return estimator


def load_model(path: PathLike) -> FittedModel | None:
    """Open only the part of an estimator that predicts, which needs no scikit-learn either.

    It returns None for a file that holds a `Posterior`.
    """
    kind, content = _read(path)
    if kind == _POSTERIOR:
        return None
    with _reading(path):
        (model := decode(content["fit"]["model"])).check()
    return model


def _read(path: PathLike) -> tuple[str, Any]:
    kind, content = read_archive(path)
    if kind not in (_POSTERIOR, *_ESTIMATORS):
        raise ModelFileError(
            f"{path} holds a {kind!r}, unknown to this release. Upgrade ppl-shrinkage."
        )
    return kind, content


def _posterior(path: PathLike, content: Any, model: Callable[..., Any] | None) -> Posterior:
    with _reading(path):
        saved = decode(content)
        # Whoever passes the network of a pruned fit means its pruned form.
        if saved.model and (model is None or (saved.pruned and isinstance(model, Network))):
            return _checked(saved)
    if model is None:
        raise ValueError(
            f"{path} holds a Posterior, which needs the NumPyro model that was fitted. "
            "In Python, call load(path, model)."
        )
    return _checked(replace(saved, model=model))


def _checked(fit: Posterior) -> Posterior:
    fit.check_model()
    return fit


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise damaged(path, error) from error
