from pathlib import Path

import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.cli import choices

SAVED_MODEL = Path(__file__).parents[1] / "saved" / "format1-ensemble.zip"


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
        ("demo --out plot.pdf", "must end in .png"),
    ],
)
def test_a_mistake_is_one_line_and_a_failing_exit(run, arguments, message):
    Path("t.csv").write_text("signal,price\n1,2\n3,4\n")
    status, out, err = run(*(SAVED_MODEL if a == "MODEL" else a for a in arguments.split()))
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
