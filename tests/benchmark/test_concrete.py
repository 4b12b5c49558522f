import numpy as np

from ppl_shrinkage.benchmark.datasets import load_concrete, standard_splits


def test_the_embedded_table_is_the_benchmark_s(uci_concrete):
    np.testing.assert_array_equal(np.column_stack(load_concrete()), np.loadtxt(uci_concrete))


def test_the_splits_are_the_published_ones():
    train, test = next(standard_splits(1030, 1))
    assert (len(train), test[:5].tolist()) == (927, [87, 751, 655, 942, 778])
