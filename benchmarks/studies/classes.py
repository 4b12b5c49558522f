"""The classifier against two of scikit-learn's, on the tables that it ships."""

import warnings
from collections.abc import Iterator
from typing import Any

from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ppl_shrinkage as ps


def measure(seed: int) -> Iterator[dict[str, Any]]:
    """Measure the log loss over five stratified folds."""
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    for table in ("breast_cancer", "wine", "digits"):
        x, y = getattr(datasets, f"load_{table}")(return_X_y=True)
        row: dict[str, Any] = {"table": table}
        for kind in (ps.ShrinkageClassifier, MLPClassifier, HistGradientBoostingClassifier):
            model = make_pipeline(StandardScaler(), kind(random_state=seed))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                scores = cross_val_score(
                    model, x, y, cv=folds, scoring="neg_log_loss", error_score="raise"
                )
            row[kind.__name__] = -float(scores.mean())
        yield row
