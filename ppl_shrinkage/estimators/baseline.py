"""Making `explain` start from the mean prediction, without keeping a training row.

Its paths start from 32 quantiles of each column, which miss a rare flag or a long tail. So a
column's shares do not average 0 over the training rows, and what they do average is kept.
"""

import numpy as np

from ppl_shrinkage.estimators.column_swaps import ColumnSwaps
from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.predict.explain import explained, explained_value
from ppl_shrinkage.predict.model import FittedModel


def mean_shares(model: FittedModel, rows: Rows) -> np.ndarray:
    """Return shape (columns, outputs). Their sum is the mean prediction less the starts' mean."""
    starts, swaps = model.encoder.imputed_features, ColumnSwaps(model, rows.x)
    before = explained_value(model.predictive(swaps.as_they_are()))
    turns = np.random.default_rng(0).permutation(len(rows)) % len(starts)
    shares, variances = np.zeros((2, len(swaps.sizes), before.shape[1]))
    for column in np.flatnonzero(swaps.is_leading).tolist():
        features = swaps.features_of(column)
        parameters = swaps.with_values(features, starts[:, features][turns])
        after = explained_value(model.predictive(parameters))
        shares[column] = np.average(before - after, 0, rows.weights)
        variances[column] = np.var(before - after, axis=0)
    # The rest comes of columns that act together, and goes to those that do most.
    mean = np.average(explained(model, rows.x), 0, rows.weights)
    rest = mean - explained(model, starts).mean(axis=0) - shares.sum(axis=0)
    return shares + rest * variances / np.maximum(variances.sum(axis=0), np.finfo(float).tiny)
