"""A saved `Posterior` holds no training row, and takes rows where it needs them."""

import zipfile

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ppl_shrinkage as ps
from tests.helpers import line, linear_model

X, Y = line(30)
OTHER_ROWS = line(30, seed=1)


@pytest.fixture(scope="module")
def fit():
    return ps.fit_svi(linear_model, X, Y, key=0, steps=1500)


@pytest.fixture(scope="module")
def loaded(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("saved") / "fit")
    return ps.load(path, linear_model)


@pytest.mark.parametrize(("options", "kept"), [({}, 0), ({"compact": False}, 90)])
def test_the_file_holds_rows_only_if_asked(fit, tmp_path, options, kept):
    fit.save(tmp_path / "fit", **options)
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert sum(value.tobytes() in content for value in np.append(X, Y)) == kept


@pytest.mark.slow
def test_given_the_rows_it_answers_as_before(fit, loaded):
    assert loaded.history.equals(fit.history)
    assert loaded.bound(X, Y, key=0) == fit.bound(key=0) != loaded.bound(*OTHER_ROWS, key=0)
    assert ps.relevance(loaded, X).equals(ps.relevance(fit))
    assert ps.diagnose(loaded, X, Y).measures == ps.diagnose(fit, X, Y).measures
    after, before = ps.to_arviz(loaded, X, Y, draws=5), ps.to_arviz(fit, draws=5)
    np.testing.assert_array_equal(after["log_likelihood"]["y"], before["log_likelihood"]["y"])


def test_leave_one_out_is_not_offered_on_other_rows(loaded):
    assert "log_likelihood" not in ps.to_arviz(loaded, *OTHER_ROWS, draws=5)
    checked = ps.diagnose(loaded, *OTHER_ROWS).measures
    assert list(checked) == ["bound", "signal", "missed_signal", "calibration", "skill", "totals"]


def test_without_rows_it_says_what_it_needs(loaded):
    diagnosis = ps.diagnose(loaded)
    assert list(diagnosis.measures) == ["bound"] and "keeps no rows" in str(diagnosis)
    for ask in (ps.to_arviz, ps.relevance, ps.plot_relevance, lambda fit: fit.bound(key=0)):
        with pytest.raises(ValueError, match=r"needs rows.*compact=False"):
            ask(loaded)


def observe(mean, y):
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(mean, 1.0), obs=y)


def centred_on_the_targets(x, y):
    observe(numpyro.sample("level", dist.Normal(y.mean(), 1.0)), y)


def scaled_by_the_row_count(x, y):
    observe(ps.dense("a", x, 1, prior=ps.FixedScale(len(x) ** -0.5))[:, 0], y)


def with_a_latent_for_each_row(x, y):
    observe(numpyro.sample("level", dist.Normal().expand((len(x),)).to_event()), y)


def with_offsets(x, y, offsets):
    observe(numpyro.sample("level", dist.Normal()) + offsets.sum(), y)


def of_thirty_rows(x, y):
    observe(numpyro.sample("level", dist.Normal()) * x.reshape(30, 2)[:, 0], y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keywords", "reason"),
    [
        (centred_on_the_targets, {}, "the prior of 'level' depends on the rows"),
        (scaled_by_the_row_count, {}, "the prior of 'a_weight' depends on the rows"),
        (with_a_latent_for_each_row, {}, "'level' has a value for each row"),
        (with_offsets, {"offsets": X.T}, "'offsets'. has an entry for each row"),
        (of_thirty_rows, {}, "fails on other rows"),
    ],
)
def test_a_fit_that_depends_on_its_rows_is_saved_only_with_them(model, keywords, reason, tmp_path):
    fit = ps.fit_svi(model, X, Y, key=0, steps=2, model_kwargs=keywords)
    with pytest.raises(ValueError, match=f"{reason}.*compact=False"):
        fit.save(tmp_path / "fit")
    assert not (tmp_path / "fit").exists()
    fit.save(tmp_path / "fit", compact=False)
    np.testing.assert_array_equal(ps.load(tmp_path / "fit", model).inputs.rows[1], Y)


@pytest.mark.slow
def test_an_index_past_its_plate_still_gets_a_warning(tmp_path):
    def model(group, y):
        observe(numpyro.sample("effect", dist.Normal().expand((3,)).to_event())[group], y)

    ps.fit_svi(model, np.arange(30) % 3, Y, key=0, steps=2).save(tmp_path / "fit")
    with pytest.warns(UserWarning, match="argument 1 holds 3, outside"):
        ps.load(tmp_path / "fit", model).predict(np.array([3]), Y[:1], key=0, draws=2)
