import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data, threefry

STREAM = RandomStream(np.array([7, 11], np.uint32))


def test_the_cipher_is_jax_s_own():
    key, counter = (
        jnp.array([0x13198A2E, 0x03707344], "uint32"),
        jnp.arange(64, dtype="uint32") ** 5,
    )
    ours = jnp.concatenate(threefry(tuple(key), (counter[:32], counter[32:])))
    np.testing.assert_array_equal(ours, threefry_2x32(key, counter))


def test_an_accelerator_gets_the_same_numbers_without_a_branch(monkeypatch):
    def has_branch():
        return "cond[" in str(jax.make_jaxpr(lambda: STREAM.normal((5,)))())

    on_cpu = STREAM.normal((5,))
    assert has_branch() == (jax.default_backend() == "cpu")
    monkeypatch.setattr("ppl_shrinkage.runtime.devices.is_on_cpu", lambda: False)
    assert not has_branch()
    np.testing.assert_allclose(STREAM.normal((5,)), on_cpu, rtol=1e-6)


def test_numbers_have_their_distributions():
    assert stats.kstest(STREAM.normal((200_000,)), "norm").pvalue > 0.01
    assert stats.kstest(STREAM.uniform((200_000,)), "uniform").pvalue > 0.01
    values, counts = np.unique(STREAM.signs((200_000,)), return_counts=True)
    assert values.tolist() == [-1, 1]
    assert stats.binomtest(counts[0], 200_000).pvalue > 0.01


def test_names_draws_and_keys_give_independent_numbers():
    others = [RandomStream(STREAM.key_data, 1), RandomStream(STREAM.key_data + 1)]
    streams = [STREAM, STREAM["a"], STREAM["b"], STREAM["a"]["b"], *others]
    correlations = np.corrcoef([stream.normal((200_000,)) for stream in streams])
    np.testing.assert_allclose(correlations, np.eye(len(streams)), atol=0.01)


def test_any_kind_of_key_is_accepted():
    for key in (jax.random.key(3), jax.random.PRNGKey(3), np.int64(3)):
        np.testing.assert_array_equal(as_key_data(key), as_key_data(3))
    assert as_key_data(jax.random.key(3, impl="rbg")).shape == (2,)
    with pytest.raises(TypeError, match="key must be"):
        as_key_data(None)
    with pytest.raises(ValueError, match="single key"):
        as_key_data(jax.random.split(jax.random.key(0)))
