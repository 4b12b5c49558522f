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
from ppl_shrinkage.cli import choices

SAVED_MODEL = Path(__file__).parents[1] / "saved" / "format1-ensemble.zip"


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


def test_fit_takes_the_noise_its_structure_and_the_objective(run):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i},{2 * i}\n" for i in range(20)))
    options = "--dropout gaussian --rate 0.2 --prior ard-add --objective tail-adaptive --draws 3"
    assert run(*f"fit t.csv --target y --out m --members 1 --steps 500 {options}".split())[0] == 0
    model = ps.load("m")
    assert model.prior == ps.Dropout(ps.GaussianNoise(0.5), structure=ps.ARDADD)
    assert model.objective == ps.TailAdaptive(3)
    predictions = pd.read_csv(io.StringIO(run("predict", "m", "t.csv")[1])).prediction
    assert np.corrcoef(predictions, range(20))[0, 1] > 0.95


def test_the_horseshoe_takes_a_parametrization():
    prior = choices.build_prior(choices.Structure.HORSESHOE, None, None, choices.Form.HIERARCHICAL)
    assert prior == ps.Horseshoe(parametrization=ps.Hierarchical())


def test_predict_writes_the_same_to_a_file(run):
    Path("new.csv").write_text("junk,signal\n0,1\n0,2\n")
    _, printed, _ = run("predict", SAVED_MODEL, "new.csv")
    assert run("predict", SAVED_MODEL, "new.csv", "--out", "out.csv") == (0, "", "")
    assert Path("out.csv").read_text() == printed
    assert len(printed.splitlines()) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit t.csv --target prise --out m", "no column 'prise'. Did you mean 'price'?"),
        ("fit absent.csv --target price --out m", "absent.csv: No such file"),
        ("fit t.csv --target price --out nowhere/m", "its folder does not exist"),
        ("fit t.csv --target price --out t.csv", "would overwrite the input"),
        ("fit t.csv --target price --out m --dropout bernoulli --rate 1", "below 1"),
        ("fit t.csv --target price --out m --dropout rayleigh --rate 0.1", "--rate belongs"),
        ("fit t.csv --target price --out m --objective tail-adaptive", "Add --dropout"),
        ("fit t.csv --target price --out m --draws 3", "--draws belongs"),
        ("fit t.csv --target price --out m --prior horseshoe --dropout gaussian", "learns its"),
        (
            "fit t.csv --target price --out m --dropout bernoulli --parametrization hierarchical",
            "no density",
        ),
        ("predict MODEL t.csv", "no column 'junk'"),
        ("predict MODEL t.csv --coverage 90", "between 0 and 1"),
        ("predict t.csv t.csv", "not a ppl-shrinkage model"),
        ("fit t.csv --target price --out m --report nowhere/r.html", "its folder does not exist"),
        ("fit t.csv --target price --out m --report m", "the same file"),
        ("fit t.csv --target price --out m --ignore signal", "no column besides"),
        ("fit t.csv --target price --out m --task classification --positive", "for a regression"),
        ("fit t.csv --target price --out m --inference nuts --members 8", "takes no members"),
        ("fit t.csv --target price --out m --inference nuts --prior sparse-vd", "improper"),
        ("fit t.csv --target price --out m --sheet one", "takes no --sheet"),
        ("predict MODEL t.csv --out p.xlsx", "writes CSV"),
        ("benchmark --dataset yatch", "must be one of boston"),
        ("benchmark --dataset yacht --data-dir .", "yacht.txt does not exist. Save https"),
        ("measure sparsity --data-dir .", "dataset-fashion-mnist"),
        ("demo --out plot.pdf", "must end in .png"),
    ],
)
def test_a_mistake_is_one_line_and_a_failing_exit(run, arguments, message):
    Path("t.csv").write_text("signal,price\n1,2\n3,4\n")
    status, out, err = run(*(SAVED_MODEL if a == "MODEL" else a for a in arguments.split()))
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
