"""The comparison on UCI and real tables that `ppl-shrinkage benchmark` runs."""
