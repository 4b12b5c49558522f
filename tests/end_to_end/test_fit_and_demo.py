"""Commands that really train, judged by what they then predict."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.datasets import load_concrete


@pytest.mark.slow
def test_the_demo_meets_the_concrete_targets_and_saves_its_plot(run):
    status, out, _ = run("demo", "--splits", 5)
    assert status == 0
    rmse, log_likelihood, coverage = map(float, re.findall(r"  (-?\d\.\d+)", out))
    assert rmse <= 5.0
    assert log_likelihood >= -2.90
    assert 0.87 <= coverage <= 0.95
    assert Path("ppl-shrinkage-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.usefixtures("fully_optimised")
def test_a_fitted_model_predicts_in_a_new_process_by_column_name(run):
    x, y = load_concrete()
    x.assign(strength=y).to_csv("train.csv", index=False)
    assert (
        run(
            *[
                "fit",
                "train.csv",
                "--target",
                "strength",
                "--out",
                "model",
                "--seed",
                "3",
                "--steps",
                "200",
                "--holdout",
                "0",
            ]
        )[0]
        == 0
    )
    Path("train.csv").unlink()
    x[:40][x.columns[::-1]].assign(note="text").to_csv("new.csv", index=False)

    command = [sys.executable, "-m", "ppl_shrinkage", "predict", "model", "new.csv"]
    result = subprocess.run([*command, "--coverage", "0.5"], capture_output=True, check=True)
    found = pd.read_csv(io.BytesIO(result.stdout))
    fresh = ps.ShrinkageRegressor(random_state=3, steps=200).fit(x, y)
    assert list(found) == ["prediction", "lower", "upper"]
    np.testing.assert_allclose(found.prediction, fresh.predict(x[:40]), rtol=1e-12)
    np.testing.assert_allclose(found.iloc[:, 1:], fresh.predict_interval(x[:40], 0.5), rtol=1e-12)


@pytest.mark.slow
def test_fit_takes_the_noise_its_structure_and_the_objective(run):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i},{2 * i}\n" for i in range(20)))
    options = "--dropout gaussian --rate 0.2 --prior ard-add --objective tail-adaptive --draws 3"
    assert run(*f"fit t.csv --target y --out m --members 1 --steps 500 {options}".split())[0] == 0
    model = ps.load("m")
    assert model.prior == ps.Dropout(ps.GaussianNoise(0.5), structure=ps.ARDADD)
    assert model.objective == ps.TailAdaptive(3)
    predictions = pd.read_csv(io.StringIO(run("predict", "m", "t.csv")[1])).prediction
    assert np.corrcoef(predictions, range(20))[0, 1] > 0.95
