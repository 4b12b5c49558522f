"""All that an estimator learns: a model that predicts, and what is known of its training."""

from dataclasses import dataclass, replace

import numpy as np

from ppl_shrinkage.analysis.diagnostics import Diagnosis
from ppl_shrinkage.inference.record import Departure, Record
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.qualifiers import UNQUALIFIED, Qualifiers

MOST_ROWS_KEPT = 8192


@dataclass(frozen=True, eq=False)
class Rows:
    """Encoded training rows."""

    #: The inputs or the features, of shape (rows, columns).
    x: np.ndarray
    #: Standardised targets or class numbers, of shape (rows, targets).
    y: np.ndarray
    #: Their mean is 1.
    weights: np.ndarray
    #: The fold of each row. Member i of an ensemble leaves out fold i.
    folds: np.ndarray
    #: Each row's position in the user's table.
    positions: np.ndarray
    #: Rows that share a number are not independent.
    groups: np.ndarray
    qualifiers: Qualifiers = UNQUALIFIED

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "Rows":
        """Independent rows of equal weight."""
        positions = np.arange(len(x))
        return cls(x, y, np.ones(len(x)), 0 * positions, positions, positions)

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(**{name: values[rows] for name, values in vars(self).items()})

    def at_most(self, count: int, rng: np.random.Generator) -> "Rows":
        """Choose rows at random, and keep them in order."""
        return self.take(np.sort(rng.permutation(len(self))[:count]))


@dataclass(eq=False)
class TableFit:
    model: FittedModel
    record: Record
    #: Up to `MOST_ROWS_KEPT` rows, with their features. In an ensemble, a member left each one out.
    #: A pickle has none, and by default nor has a file.
    rows: Rows | None = None
    #: The columns of `relevance`, and the checks of `diagnose`. Both need the rows, so they are
    #: worked out when first asked for, or before the rows are dropped.
    relevance: dict[str, np.ndarray] | None = None
    diagnosis: Diagnosis | None = None
    left_out_diagnosis: Diagnosis | None = None
    #: What an ensemble's relevance is measured in: each target's standard deviation, or 1 for a
    #: probability. A file without them keeps the relevance and the baseline that it always had.
    units: np.ndarray | None = None
    #: Whether some training rows were censored, as some of any later ones may be.
    has_censoring: bool = False
    #: Whether the training rows had unequal weights, so that it predicts for rows weighted alike.
    is_weighted: bool = False

    @property
    def qualified_by(self) -> str | None:
        """The name of the argument that qualified the training targets, if one did."""
        if self.model.encoder.exposure_column is not None:
            return "exposure"
        return "censored" if self.has_censoring else None

    @property
    def is_ensemble(self) -> bool:
        return self.record.departure is Departure.ENSEMBLE

    @property
    def is_laplace_ensemble(self) -> bool:
        """Whether the evidence alone fitted it. Nothing that it says of its rows then needs JAX."""
        return self.is_ensemble and self.model.network.inference == "laplace"

    def check_needs_no_mask(self, usage: str) -> None:
        """Refuse to judge a model of censored rows by targets that may be censored unawares."""
        if self.has_censoring:
            raise ValueError(
                f"The model was fitted on censored rows, so say which of these are: {usage}. "
                "Give False if none is."
            )

    def without_rows(self) -> "TableFit":
        """Return a copy that holds no row, and nothing of any column that it does not read."""
        encoder = self.model.encoder.without_unread_columns()
        model = replace(self.model, encoder=encoder, background=None)
        return replace(self, model=model, record=replace(self.record, chain_states=[]), rows=None)
