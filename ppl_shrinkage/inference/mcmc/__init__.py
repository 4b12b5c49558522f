"""Sampling: the samplers, and the loop that runs their chains."""
