"""The measurements behind `ppl-shrinkage measure`. Each yields the rows of one table."""
