"""The graph's special functions against SciPy's, and what a tensor refuses."""

import numpy as np
import pytest
from onnx import helper
from scipy import special

from ppl_shrinkage.predict.onnx.graph import Graph
from ppl_shrinkage.predict.onnx.special import beta_cdf, gamma_cdf, t_cdf
from ppl_shrinkage.predict.onnx.tensor import Tensor
from tests.onnx_export.runtime import session_of

LEVELS = np.array([1e-6, 1e-3, 0.05, 0.3, 0.5, 0.8, 0.95, 0.999, 1 - 1e-6])


def in_a_graph(function, *arrays):
    graph, feed = Graph([]), {f"x{at}": array.ravel() for at, array in enumerate(arrays)}
    result = function(*(Tensor(graph, graph.declare(float, ["rows"], name)) for name in feed))
    graph.add(helper.make_node("Identity", [result.name], [graph.declare(float, ["rows"], "y")]))
    return session_of(graph.model(list(feed), ["y"])).run(None, feed)[0].reshape(arrays[0].shape)


@pytest.mark.parametrize("function", [np.log1p, np.expm1, np.arcsinh, special.expit])
def test_small_and_large_arguments_keep_their_precision(function):
    x = np.r_[0, np.logspace(-30, 2.5, 100), -np.logspace(-30, -0.01, 50)]
    np.testing.assert_allclose(in_a_graph(function, x), function(x), rtol=1e-13)


def test_numpy_code_gives_the_same_on_tensors():
    def function(x):
        wide = np.cumsum(x[:, None] * np.arange(6), axis=-1).reshape(*x.shape, 2, -1)
        wide -= np.cos(wide[..., [2, 0, 1]])
        return np.concatenate([wide[:, 0, 1:], wide.var(axis=2)], axis=1).max(axis=-1)

    x = np.linspace(-2, 2, 9)
    np.testing.assert_allclose(in_a_graph(function, x), function(x))


@pytest.mark.parametrize("df", [0.5, 2, 4.7, 150, np.inf])
def test_student_s_distribution(df):
    df_for_scipy = min(df, 1e15)
    z = special.stdtrit(df_for_scipy, np.r_[np.logspace(-15, -1, 50), np.linspace(0.1, 0.999, 99)])
    found = in_a_graph(lambda z: t_cdf(df, z), z)
    np.testing.assert_allclose(found, special.stdtr(df_for_scipy, z), rtol=1e-6)


def test_the_gamma_distribution_at_every_concentration_that_a_hurdle_has():
    a, levels = np.meshgrid(np.logspace(-3, 8, 45), LEVELS)
    x = special.gammaincinv(a, levels).clip(min=1e-30)
    # SciPy's lower tail drifts at the largest, where the cube root is as good as Gaussian.
    by_cube_root = special.ndtr(((x / a) ** (1 / 3) - 1 + 1 / (9 * a)) * np.sqrt(9 * a))
    expected = np.where(a < 1e6, special.gammainc(a, x), by_cube_root)
    np.testing.assert_allclose(in_a_graph(gamma_cdf, a, x), expected, 0, 2e-7)


def test_the_beta_distribution_at_every_concentration_and_count():
    a, b, levels = np.meshgrid(np.logspace(-6, 9, 31), np.logspace(0, 7, 15).round(), LEVELS)
    x = special.betaincinv(a, b, levels).clip(1e-20, 1 - 1e-12)
    found = in_a_graph(beta_cdf, a, b, x / (1 - x))
    np.testing.assert_allclose(found, special.betainc(a, b, x), 0, 1e-6)


@pytest.mark.parametrize(
    "use", [bool, len, list, np.asarray, np.median, np.arctan, lambda x: x[x > 0], lambda x: x[::2]]
)
def test_code_that_cannot_be_traced_fails(use):
    graph = Graph([])
    with pytest.raises(TypeError):
        use(Tensor(graph, graph.declare(float, ["rows"])))
