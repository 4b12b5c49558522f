import json
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_shrinkage as ps
from ppl_shrinkage.storage.codec import decode, encode
from tests.helpers import linear_model

SAVED = Path(__file__).parents[1] / "saved"
EXPECTED = json.loads((SAVED / "expected.json").read_text())
ROWS = pd.DataFrame(EXPECTED["rows"], columns=["signal", "junk"])


@pytest.mark.parametrize("name", sorted(EXPECTED["intervals"]))
def test_released_estimator_files_open_whole_and_survive_saving_again(name, tmp_path):
    model = ps.load(SAVED / name)
    np.testing.assert_allclose(model.predict_interval(ROWS), EXPECTED["intervals"][name], atol=1e-4)
    assert (model.target_names_, model.n_features_in_, model.hidden) == (["price"], 2, (3,))

    model.save(tmp_path / "again", compact=False)
    again = ps.load(tmp_path / "again")
    assert again.get_params() == model.get_params()
    assert again.predict_uncertainty(ROWS).equals(model.predict_uncertainty(ROWS))


def test_a_released_classifier_file_opens_whole_with_every_kind_of_column():
    model = ps.load(SAVED / "format1-classifier.zip")
    days = pd.to_datetime(["2020-01-01", "2020-01-12"])
    rows = ROWS.assign(colour=["red", "blue"], day=days, sold=[True, False])
    np.testing.assert_allclose(model.predict_proba(rows), EXPECTED["probabilities"], atol=1e-4)
    assert list(model.classes_) == ["fair", "high", "low"]


def test_a_released_posterior_file_opens_whole():
    fit = ps.load(SAVED / "format1-posterior.zip", linear_model)
    means = fit.predict(ROWS, key=0, draws=2)["mean"]
    np.testing.assert_allclose(means, EXPECTED["posterior_means"], atol=1e-4)
    assert len(fit.history) == 300


def places(node):
    """Each (container, key) in a JSON document."""
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


def opened(members):
    """What a file of these members predicts; None if it is refused."""
    with TemporaryDirectory() as folder:
        with zipfile.ZipFile(path := Path(folder) / "edited", "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        with suppress(ps.ModelFileError):
            return ps.load(path).predict_interval(ROWS)


@given(
    part=st.sampled_from(["columns", "features", "network", "params", "calibration", "target"]),
    place=st.integers(0, 1000),
    value=st.sampled_from([None, "text", -1, 10**12, [], {}]),
)
def test_a_file_with_an_edited_value_is_refused_or_gives_numbers(part, place, value):
    """Only a number put in a number's place may change the answer: that is another valid model."""
    with zipfile.ZipFile(SAVED / "format1-ensemble.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    found = list(places(document["content"][part]))
    container, key = found[place % len(found)]
    was_number = isinstance(container[key], float) or key == "core_spread"
    container[key] = value
    intervals = opened(members | {"model.json": json.dumps(document)})
    if intervals is None:
        return
    if was_number and isinstance(value, int):
        assert np.isfinite(intervals).all()
        assert (np.diff(intervals) > 0).all()
    else:
        expected = EXPECTED["intervals"]["format1-ensemble.zip"]
        np.testing.assert_allclose(intervals, expected, atol=1e-4)


@given(
    name=st.sampled_from(["format1-ensemble.zip", "format2-ensemble.zip"]),
    start=st.floats(0, 1),
    removed=st.sampled_from([0, 1, 1, 4, 500, 10**6]),
    inserted=st.binary(max_size=4),
)
def test_a_damaged_model_file_gives_the_clean_answer_or_a_clear_error(
    tmp_path_factory, name, start, removed, inserted
):
    content, path = (SAVED / name).read_bytes(), tmp_path_factory.getbasetemp() / "damaged"
    at = int(start * len(content))
    path.write_bytes(content[:at] + inserted + content[at + removed :])
    try:
        model = ps.load(path)
    except ps.ModelFileError as error:
        assert re.search(r"damaged (is truncated or damaged|is not a ppl-shrinkage)", str(error))
    else:
        assert np.array_equal(model.predict(ROWS), ps.load(SAVED / name).predict(ROWS))


def test_every_kind_of_setting_survives_json():
    prior = ps.ARDADD(ps.InverseGamma(2, 5), parametrization=ps.Hierarchical(), fan_in=True)
    likelihood = ps.StudentTLikelihood(ps.FixedNoise([0.1, 2]), df=7)
    for value in (
        ps.Network(hidden=(3, 4), blocks=2, prior=prior, likelihood=likelihood, targets=2),
        ps.Network(prior=ps.FixedScale(0.3)),
        ps.ADD(ps.Flat()),
        ps.Dropout(
            ps.InverseNakagamiNoise(4, 2), structure=ps.ADD, parametrization=ps.Hierarchical()
        ),
        (ps.GaussianNoise(0.5, 0.0), ps.RayleighNoise(2), ps.HalfCauchyNoise(0.1)),
        (ps.MonteCarloBound(2), ps.ImportanceWeightedBound(3), ps.ImportanceWeightedELBO(4)),
        ps.ShrinkageELBO(3, estimator=ps.Flipout(), kl_weight=0.5, warmup_steps=9),
    ):
        assert decode(json.loads(json.dumps(encode(value)))) == value


def test_a_model_that_holds_code_is_refused_and_the_old_file_kept(tmp_path):
    (tmp_path / "model").write_text("old")
    model = ps.load(SAVED / "format1-ensemble.zip").set_params(activation=jax.nn.soft_sign)
    with pytest.raises(TypeError, match="holds no code"):
        model.save(tmp_path / "model")
    assert (tmp_path / "model").read_text() == "old"
