"""The measurements behind `python -m benchmarks measure`. Each yields the rows of one table."""
