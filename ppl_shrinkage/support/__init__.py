"""Plumbing that knows no statistics: argument checks, files, compilation, random bits."""
