"""A target that is one label a row. The network sees its position among the classes."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special

from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.model.likelihoods.classes import BernoulliLikelihood, CategoricalLikelihood
from ppl_shrinkage.model.likelihoods.ordinal import OrdinalLikelihood
from ppl_shrinkage.predict.calibration.base import FittedCalibration
from ppl_shrinkage.predict.calibration.temperature import MixtureOfLogits, TemperatureScaling
from ppl_shrinkage.predict.distributions import Categorical
from ppl_shrinkage.predict.targets.base import Observations, Target
from ppl_shrinkage.predict.targets.numbers import read_numbers
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.spelling import warn_of_twins

MOST_CLASSES = 1000
_MOST_LISTED = 20


@dataclass(frozen=True)
class ClassPredictive:
    """Each row's class probabilities."""

    encoded: Categorical

    @property
    def mean(self) -> np.ndarray:
        """The probabilities, of shape (rows, classes)."""
        return self.encoded.mean

    def log_density(self, observations: Observations) -> np.ndarray:
        return self.encoded.log_density(observations.values)


@dataclass(frozen=True)
class ClassTarget(Target):
    #: The labels, sorted.
    classes: np.ndarray
    #: If the labels have an order, their positions from the lowest to the highest.
    order: list[int] | None = None
    calibration: ClassVar[type[FittedCalibration]] = TemperatureScaling

    def __post_init__(self) -> None:
        if self.order is not None and sorted(self.order) != list(range(len(self.classes))):
            raise ValueError("its order does not match its classes")

    @classmethod
    def of(cls, frame: pd.DataFrame, order: Any = None) -> tuple[Self, Observations]:
        """Return the target of these training labels, and their class numbers.

        `order` lists labels from the lowest to the highest. By default it is the column's own.
        """
        column = frame.iloc[:, 0]
        cells.refuse_missing(column, "y")
        if column.dtype.kind in "fc":
            is_fraction = read_numbers(frame)[:, 0] % 1 != 0
            remedy = "Unknown label type: continuous. Use ShrinkageRegressor, or make them text."
            cells.refuse(column, "y", is_fraction, "the label {!r}", remedy)
        try:
            classes, numbers = np.unique(column.astype(object).infer_objects(), return_inverse=True)
        except TypeError as error:
            raise ValueError("y mixes text with other labels. Use y.astype(str).") from error
        if len(classes) == 1:
            raise ValueError(
                f"Column {column.name!r} of y has only one class, {classes.tolist()[0]!r}, so "
                "there is nothing to tell apart. Include rows of another class."
            )
        if len(classes) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, over the limit of {MOST_CLASSES:,}. "
                "Group them, or use ShrinkageRegressor if y is a quantity."
            )
        words = [label for label in classes.tolist() if isinstance(label, str)]
        warn_of_twins(
            words, column.name, "They count as two classes; respell them if they are one."
        )
        order = _order(column, classes, order)
        likelihood = _likelihood(np.bincount(numbers), order)
        target = cls(cells.names_of_targets(frame), likelihood, classes, order)
        return target, Observations.of(numbers[:, None])

    def read(self, frame: pd.DataFrame) -> Observations:
        column = frame.iloc[:, 0]
        numbers = pd.Index(self.classes).get_indexer(column.astype(object))
        problem = "{!r}, which is none of the classes of the fit,"
        known = ", ".join(map(repr, self.classes[:_MOST_LISTED].tolist()))
        known += ", ..." * (len(self.classes) > _MOST_LISTED)
        remedy = f"Its classes are {known}. Write the labels in that way, or drop such rows."
        cells.refuse(column, "y", numbers < 0, problem, remedy)
        return Observations.of(numbers[:, None])

    def encode(self, observations: Observations) -> np.ndarray:
        return observations.values.astype(np.int32)

    def decode(self, y: np.ndarray) -> np.ndarray:
        return y

    def uncalibrated(self) -> MixtureOfLogits:
        return MixtureOfLogits()

    def predictive(self, distribution: Categorical) -> ClassPredictive:
        return ClassPredictive(distribution)


def _order(column: pd.Series, classes: np.ndarray, given: Any) -> list[int] | None:
    """A label of the order that no row has is left out."""
    if given is None:
        if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
            return None
        given = column.dtype.categories
    if np.ndim(given) != 1 or not (labels := pd.Index(list(given), dtype=object)).is_unique:
        raise ValueError(f"order must list each class once, lowest first, but it is {given!r}.")
    ranks = labels.get_indexer(classes.astype(object))
    if (ranks < 0).any():
        raise ValueError(
            f"Column {column.name!r} of y has the class {classes[ranks < 0].tolist()[0]!r}, which "
            f"is not in the order {labels.tolist()}. Add it there, or correct those rows."
        )
    return np.argsort(ranks).tolist()


def _likelihood(counts: np.ndarray, order: list[int] | None) -> Likelihood:
    if len(counts) == 2:
        return BernoulliLikelihood()
    if order is None:
        return CategoricalLikelihood(len(counts))
    shares_at_most = np.cumsum(counts[order])[:-1] / counts.sum()
    return OrdinalLikelihood(len(counts), order, special.logit(shares_at_most).tolist())
