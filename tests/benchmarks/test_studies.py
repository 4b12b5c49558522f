import gzip
import json
from pathlib import Path

import numpy as np
import pytest

import ppl_shrinkage as ps
from benchmarks.fashion_mnist import read_idx
from benchmarks.studies import approximation, columns
from ppl_shrinkage.benchmark.harness.splits import Split
from tests.helpers import line


def idx(array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return header + array.astype(np.uint8).tobytes()


def test_idx_files_are_read_whole_or_refused(tmp_path):
    images = np.arange(24).reshape(2, 3, 4)
    (tmp_path / "packed.gz").write_bytes(gzip.compress(idx(images)))
    np.testing.assert_array_equal(read_idx(tmp_path / "packed"), images)
    (tmp_path / "cut").write_bytes(idx(images)[:-1])
    with pytest.raises(ValueError, match="no whole IDX file"):
        read_idx(tmp_path / "cut")


@pytest.mark.slow
def test_sparsity_is_measured_on_the_folder_s_images(run):
    rng = np.random.default_rng(0)
    for part in ("train", "t10k"):
        labels, images = rng.integers(2, size=2000), rng.integers(100, size=(2000, 3, 3))
        images[:, 2, 1] += 150 * labels
        Path(f"{part}-images-idx3-ubyte").write_bytes(idx(images))
        Path(f"{part}-labels-idx1-ubyte").write_bytes(idx(labels))
    dense, *sparse = json.loads(
        run("measure", "sparsity", "--data-dir", ".", "--epochs", 200, "--json")[1]
    )
    assert dense["weights"] == 9 * 300 + 300 * 100 + 100 * 10
    assert all(int(row["widths"].split("-")[0]) < 9 for row in sparse)
    assert all(row["test error"] < 0.02 and row["times fewer weights"] > 10 for row in sparse)


@pytest.mark.slow
def test_the_default_resists_noise_columns_and_keeps_real_ones():
    concrete, padded, friedman, noise, weak = columns.measure(seeds=2)
    assert padded["rmse"] <= 1.1 * concrete["rmse"]
    assert padded["real outrank all noise"] == 2
    assert friedman["rmse"] <= 1.25
    assert friedman["exactly the real selected"] == noise["exactly the real selected"] == 2
    assert weak["all real selected"] == 2


@pytest.mark.slow
# With less noise, ReLU chains mix too slowly to be a reference: R-hat is often 1.05 to 1.07.
@pytest.mark.parametrize(("activation", "noise"), [("relu", 1.0), ("tanh", 0.3)])
def test_em_is_found_near_the_posterior_of_a_line(activation, noise):
    split = Split("line", *line(200, noise), *line(40, noise, seed=1), 0)
    sampled, *variational = approximation.against_the_sampler(
        ps.Network(hidden=(3,), activation=activation), split, draws=1000
    )
    assert sampled["median_r_hat"] < 1.05
    for row in variational:
        assert 0 < row["shift"] < 0.3
        assert 0.8 < row["width"] < 1.3
    # A Laplace fit draws from its linearised network, which has no units.
    units = {row["fit"]: row["units on"] for row in variational if row["fit"] != "Laplace"}
    assert units and all(1 <= count <= 3 for count in units.values())
