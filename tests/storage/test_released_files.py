"""Each `formatN-answers.json` holds what the release that wrote those files said of them."""

import json

import numpy as np
import pytest

import ppl_shrinkage as ps
from ppl_shrinkage.analysis import relevance
from tests.marks import slow_except
from tests.storage.answers import SAVED, analyses, load, predictions

# The rows that every file is asked about have a colour that some of them never saw.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Column 'colour' has categories not seen in training.* such as 'blue':UserWarning"
)

ANSWERS = {
    name: answers
    for path in sorted(SAVED.glob("format*-answers.json"))
    for name, answers in json.loads(path.read_text("utf-8")).items()
}

# That release asked 2.5 of every unit's evidence, which is right only for a single slope.
ANSWERS["format1-classifier.zip"]["analyses"]["units"]["selected"] = [12, 0, 1, 1, 1, 0, 1]


def assert_same(found, expected, place=""):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for name, value in expected.items():
            assert_same(found[name], value, f"{place}/{name}")
    elif isinstance(expected, str):
        assert found == expected, place
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4, err_msg=place)


def test_every_file_has_its_answers():
    assert ANSWERS.keys() == {path.name for path in SAVED.glob("*.zip")}


# A `Posterior` answers through JAX, which takes seconds.
QUICK = [name for name in ANSWERS if "posterior" not in name] + ["format1-posterior.zip"]


@pytest.mark.parametrize("name", slow_except(ANSWERS, *QUICK))
def test_a_released_file_predicts_as_it_did_and_survives_saving_again(name, tmp_path):
    fit = load(SAVED / name)
    # The answers are single draws, which those releases always took in turn.
    assert_same(predictions(fit, ps.Posterior.in_turn), ANSWERS[name]["predictions"])
    fit.save(tmp_path / name, compact=False)
    assert predictions(load(tmp_path / name)) == predictions(fit)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_file_gives_its_old_relevance_and_export(name, tmp_path, monkeypatch):
    # Those releases measured a sampled fit's units by name, and not by their rank in each draw.
    monkeypatch.setattr(relevance, "_measure_in_chains", lambda *args: relevance.measure(*args[:4]))
    load(SAVED / name).save(tmp_path / name, compact=False)
    assert_same(analyses(load(tmp_path / name)), ANSWERS[name]["analyses"])


@pytest.mark.slow
def test_the_chains_of_a_released_file_go_on():
    fit = load(SAVED / "format2-mcmc-posterior.zip")
    longer = ps.fit_mcmc(fit.model, *fit.inputs.rows, key=0, init=fit, draws=4)
    old, new = fit.params["noise"], longer.params["noise"]
    np.testing.assert_array_equal(new[:, :-4], old)
    assert np.all(np.ptp(new[:, -4:], axis=1) > 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_file_predicts_the_same_once_saved_without_its_rows(name, tmp_path):
    (fit := load(SAVED / name)).save(tmp_path / name)
    assert predictions(load(tmp_path / name)) == predictions(fit)
