import jax
import numpy as np
import pytest

from ppl_shrinkage.runtime.compilation import Compiled

pytestmark = pytest.mark.newest
X = np.ones(3000, np.float32)


def test_equal_computations_share_one_compilation(compilations):
    with compilations() as made:
        results = [Compiled(lambda x: {"sum": (x * 1.2345).sum()})(X) for _ in range(3)]
    assert len(made) == 1
    assert results[2]["sum"] == pytest.approx(3000 * 1.2345, rel=1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "inside jit"])
def test_a_captured_array_that_changes_is_not_served_stale(wrap):
    def times(array):
        return Compiled(lambda x: wrap(lambda x: x * array)(x))(X)

    changed = X.copy()
    changed[1500] = 2
    assert (times(X)[1500], times(changed)[1500]) == (1, 2)


def test_a_setting_that_changes_is_not_served_stale():
    setting = {"factor": 1.0}

    def function(x):
        return x * setting["factor"]

    assert Compiled(function)(X)[0] == 1
    setting["factor"] = 1.0000002
    assert Compiled(function)(X)[0] > 1


def test_a_change_of_matrix_precision_is_not_served_stale(compilations):
    product = Compiled(lambda x: 3.21 * x @ x)
    product(X)
    with compilations() as made, jax.default_matmul_precision("highest"):
        product(X)
    assert len(made) == 1


def test_programs_that_differ_only_in_a_callback_or_an_unused_argument_are_kept_apart():
    def through_python(factor):
        return Compiled(lambda x: jax.pure_callback(lambda a: factor * a, x, x))(X)[0]

    assert (through_python(2), through_python(3)) == (2, 3)
    assert Compiled(lambda a, b: a + 1)(X, 2 * X)[0] == 2
    assert Compiled(lambda a, b: b + 1)(X, 2 * X)[0] == 3
