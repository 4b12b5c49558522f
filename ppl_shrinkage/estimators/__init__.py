"""Tables in, answers in original units out."""

# Importing it tells the functions of `analysis` about the estimators.
from ppl_shrinkage.estimators import analyses  # noqa: F401
