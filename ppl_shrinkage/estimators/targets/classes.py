"""A target that is one label a row. The network sees its position among the classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import optimize, special

from ppl_shrinkage.analysis.export import CLASS, Export
from ppl_shrinkage.analysis.forecasts import ClassForecast
from ppl_shrinkage.estimators.targets.base import (
    Blocks,
    Calibration,
    Draws,
    LeftOut,
    Summary,
    Target,
    in_order,
)
from ppl_shrinkage.estimators.targets.numbers import read_numbers
from ppl_shrinkage.model.likelihoods.classes import BernoulliLikelihood, CategoricalLikelihood
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.spelling.labels import warn_of_twins

MOST_CLASSES = 1000
# A normal prior on the log of the logits' factor, which separable rows would send to infinity.
_SHARPNESS_PRIOR_STD = 0.5


@dataclass(frozen=True)
class ClassPredictive:
    #: Shape (rows, classes).
    log_probabilities: np.ndarray

    @classmethod
    def mixing(cls, logits: np.ndarray) -> Self:
        """Of shape (components, rows, classes)."""
        total = special.logsumexp(special.log_softmax(logits, axis=-1), axis=0)
        return cls(total - np.log(len(logits)))

    @property
    def mean(self) -> np.ndarray:
        return np.exp(self.log_probabilities)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Class numbers, of shape (draws, rows, 1)."""
        below = self.mean.cumsum(axis=1)[:, :-1]
        return np.sum(rng.uniform(size=(draws, len(below), 1)) > below, axis=-1, keepdims=True)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.log_probabilities, y, axis=1)[:, 0]


@dataclass(frozen=True)
class EveryLogit(Calibration):
    """The posterior predictive itself."""

    def predictive(self, draws: Draws) -> ClassPredictive:
        return ClassPredictive.mixing(np.concatenate(_logits(draws)))

    def functions(self, draws: Draws, usual: Draws) -> Draws:
        return (_logits(draws),)


@dataclass(frozen=True)
class Sharpness(Calibration):
    """One factor on every member's mean logits (temperature scaling; Guo et al., 2017)."""

    factor: float

    def predictive(self, draws: Draws) -> ClassPredictive:
        return ClassPredictive.mixing(self.factor * _logits(draws).mean(axis=1))

    def functions(self, draws: Draws, usual: Draws) -> Draws:
        return (self.factor * _logits(draws),)

    def of_one_member(self, left_out: LeftOut) -> ClassPredictive:
        return ClassPredictive.mixing(self.factor * left_out.summary[0].swapaxes(0, 1))


@dataclass(frozen=True)
class ClassTarget(Target):
    #: The labels, sorted.
    classes: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame) -> tuple[Self, np.ndarray]:
        """The target and its training values."""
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
        is_binary = len(classes) == 2
        likelihood = BernoulliLikelihood() if is_binary else CategoricalLikelihood(len(classes))
        target = cls(cells.names_of_targets(frame), likelihood, classes)
        return target, numbers[:, None].astype(np.int32)

    def observed(self, frame: pd.DataFrame) -> np.ndarray:
        column = frame.iloc[:, 0]
        numbers = pd.Index(self.classes).get_indexer(column.astype(object))
        problem = "{!r}, which is none of the classes of the fit,"
        cells.refuse(column, "y", numbers < 0, problem, "Drop such rows.")
        return numbers[:, None]

    def uncalibrated(self) -> EveryLogit:
        return EveryLogit()

    def summarise(self, draws: Draws) -> Summary:
        """Each member's mean logits, of shape (rows, members, classes)."""
        return (_logits(draws).mean(axis=1).swapaxes(0, 1),)

    def calibrate(self, left_out: LeftOut) -> Sharpness:
        def cost(log_factor: float) -> float:
            penalty = 0.5 * (log_factor / _SHARPNESS_PRIOR_STD) ** 2 / len(left_out.y)
            predictive = Sharpness(np.exp(log_factor)).of_one_member(left_out)
            return penalty - left_out.mean(predictive.log_density(left_out.y))

        return Sharpness(float(np.exp(optimize.minimize_scalar(cost, bounds=(-6, 3)).x)))

    def trial_cost(self, left_out: LeftOut) -> float:
        """The log loss. To second order, luck in a logit adds p (1 - p) / 2 times its variance."""
        calibration = self.calibrate(left_out)
        single, luck = calibration.of_one_member(left_out), _logits((left_out.luck,))
        added = np.sum(single.mean * (1 - single.mean) * luck, axis=1) * calibration.factor**2 / 2
        return -left_out.mean(single.log_density(left_out.y) + added)

    def row_loss(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The Brier score."""
        classes = np.arange(responses.shape[-1]) if responses.shape[-1] > 1 else 1
        return np.sum((responses - (y == classes)) ** 2, axis=-1)

    def design(self, y: np.ndarray) -> np.ndarray:
        return (y == np.unique(y)).astype(float)

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y[:, 0]

    def expected(self, *functions: np.ndarray) -> np.ndarray:
        return special.softmax(functions[0], axis=-1)

    def expected_labels(self) -> tuple[str, list[str]]:
        return "Probability of", [str(label) for label in self.classes]

    def prediction_table(self, predictive: ClassPredictive, coverage: float) -> pd.DataFrame:
        table = pd.DataFrame(predictive.mean, columns=[f"probability_{c}" for c in self.classes])
        table.insert(0, "prediction", self.classes[predictive.mean.argmax(axis=1)])
        return table

    def explained(self, predictive: ClassPredictive) -> np.ndarray:
        """The log odds of each class against the rest; of two classes, only the second's."""
        logs = predictive.log_probabilities
        is_top = np.arange(logs.shape[1]) == logs.argmax(axis=1)[:, None]
        # 1 - p would round to 0 for a class that is all but certain.
        top_rest = special.logsumexp(np.where(is_top, -np.inf, logs), axis=1, keepdims=True)
        rest = np.where(is_top, top_rest, np.log1p(-np.exp(np.where(is_top, -np.inf, logs))))
        return (logs - rest)[:, int(logs.shape[1] == 2) :]

    def forecast(self, blocks: Blocks, observed: np.ndarray) -> ClassForecast:
        joined = ClassPredictive(*in_order(blocks, lambda _, block: (block.log_probabilities,)))
        names, log_density = self.expected_labels()[1], joined.log_density(observed)
        return ClassForecast(names, observed[:, 0], joined.mean, log_density)

    def translate(self, export: Export, y: np.ndarray) -> None:
        export.coords[CLASS] = self.expected_labels()[1]
        export.attributes["classes_note"] = f"y holds positions in {export.coords[CLASS]}."


def _logits(draws: Draws) -> np.ndarray:
    """With two classes the network gives the second's logit alone."""
    (logits,) = draws
    return logits if logits.shape[-1] > 1 else np.concatenate([0 * logits, logits], axis=-1)
