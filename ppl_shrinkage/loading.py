"""Opening a model file of any kind."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.estimators.classifier import ShrinkageClassifier
from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.settings import MOST_DRAWS
from ppl_shrinkage.estimators.regressor import ShrinkageRegressor
from ppl_shrinkage.inference.posterior import FILE_KIND, Posterior
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.storage.archive import ModelFileError, damaged, read_archive
from ppl_shrinkage.storage.codec import decode
from ppl_shrinkage.support.files import PathLike

_ESTIMATORS = {"regressor": ShrinkageRegressor, "classifier": ShrinkageClassifier}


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
    if kind not in (FILE_KIND, *_ESTIMATORS):
        raise ModelFileError(
            f"{path} holds a {kind!r}, unknown to this release. Upgrade ppl-shrinkage."
        )
    if kind in _ESTIMATORS and model is not None:
        raise ValueError(f"{path} holds an estimator, which needs no model: call load(path).")
    with _reading(path):
        saved = decode(content)
        if kind in _ESTIMATORS:
            return _estimator(_ESTIMATORS[kind], *saved)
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


def _estimator(kind: type, settings: dict[str, Any], predictor: Predictor) -> Any:
    fit, names = _checked(predictor.posterior), predictor.encoder.feature_names
    if len(names) != predictor.rows.x.shape[1]:
        raise ValueError("its columns do not match its network")
    if not 0 < predictor.draws_per_member * fit.members <= 2 * MOST_DRAWS:
        raise ValueError(f"it asks for {predictor.draws_per_member:,} draws a member")
    fit.record = replace(fit.record, column_names=names)  # which version 1 does not hold
    # One row of missing values reads every part, and compiles what any prediction would.
    with warnings.catch_warnings(action="ignore"):
        row = pd.DataFrame(np.nan, [0], predictor.encoder.names)
        if predictor.prediction_table(row, 0.9).isna().any(axis=None):
            raise ValueError("its predictions are not numbers")
    estimator = kind(**settings)
    estimator.predictor_ = predictor
    return estimator


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise damaged(path, error) from error
