"""Shrinkage priors on the modules of other libraries."""
