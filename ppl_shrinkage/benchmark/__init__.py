"""Experiments: data sets and timings."""
