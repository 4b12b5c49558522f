import io

import numpy as np
import pandas as pd
import pytest

import ppl_shrinkage as ps
from tests.helpers import line

pytestmark = pytest.mark.slow
X, Y = line(100)
TABLE = pd.DataFrame(X[:, ::-1], columns=["junk", r"cost $\oops$"])


@pytest.fixture(scope="module")
def fit():
    return ps.fit_svi(ps.Network(hidden=(4,), blocks=2, prior=ps.ADD()), TABLE, Y / 2, key=0)


def first_axes(figure):
    figure.savefig(io.BytesIO(), format="png")  # text that is parsed as mathematics fails here
    return figure.axes[0]


def test_relevance_bars_are_ranked_and_blocks_go_by_depth(fit):
    axes = first_axes(ps.plot_relevance(fit))
    assert axes.get_yticklabels()[1].get_text() == "junk"
    np.testing.assert_allclose(
        [bar.get_width() for bar in axes.patches], ps.relevance(fit).relevance[::-1]
    )
    heights = [bar.get_height() for bar in first_axes(ps.plot_relevance(fit, of="blocks")).patches]
    np.testing.assert_allclose(heights, ps.relevance(fit, of="blocks").relevance)


def test_the_heat_map_and_the_histogram_show_the_factors(fit):
    mean, log_std = (fit.params[f"hidden0_weight.{name}"] for name in ("mean", "log_std"))
    image = first_axes(ps.plot_weights(fit)).images[0].get_array()
    np.testing.assert_allclose(image, mean**2 + np.exp(2 * log_std), rtol=1e-4, atol=1e-5)
    bars = first_axes(ps.plot_log_alpha(fit)).patches
    assert sum(bar.get_height() for bar in bars) == 8 + 16 + 16 + 4
    with pytest.raises(ValueError, match="hidden0, block0, block1, output"):
        ps.plot_weights(fit, "first")


def test_predictions_calibration_and_history_show_the_fit(fit):
    covers, misses, _ = first_axes(ps.plot_predictions(fit, TABLE, Y / 2)).lines
    assert len(covers.get_xdata()) + len(misses.get_xdata()) == 100
    assert np.corrcoef(*covers.get_data())[0, 1] > 0.95
    levels, found = first_axes(ps.plot_calibration(fit, TABLE, Y / 2 + 5)).lines[0].get_data()
    assert not np.any(found[levels < 1])
    losses = first_axes(ps.plot_history(fit)).lines[0].get_ydata()
    assert losses.mean() == pytest.approx(fit.history.loss.mean())
