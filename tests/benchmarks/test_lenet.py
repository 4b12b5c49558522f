import numpy as np
import pytest

from benchmarks.studies import lenet


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The network has shrunk")  # So few steps leave it noisy.
def test_the_dense_network_is_made_sparse_cut_and_retrained(monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    x = rng.normal(size=(200, 16, 16)).astype(np.float32) + 2 * y[:, None, None] - 1
    monkeypatch.setattr(lenet, "load_fashion", lambda _: (x, y, x, y))
    dense, sparse, cut, retrained = lenet.measure(".", ["sparse-vd"], epochs=15, seed=0)
    assert dense["weights"] == 25 * 20 + 25 * 20 * 50 + 50 * 500 + 500 * 10
    assert dense["test error"] == sparse["test error"] == 0
    # Retraining brings back no weight that was cut.
    assert retrained["weights"] == cut["weights"] == dense["weights"] // 50
