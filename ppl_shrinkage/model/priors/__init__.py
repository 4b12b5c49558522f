"""Priors on groups of weights, and the hyperpriors and noises of their scales."""
