import os

import pytest

from tests.compiling import UNOPTIMISED_PROCESS
from tests.test_package import run_python

SCRIPT = """
import jax, numpy as np, optax, ppl_shrinkage as ps
from ppl_shrinkage.inference.mcmc.chains import Chains
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.svi.loop import TrainingLoop
from ppl_shrinkage.runtime.compilation import Compiled
from tests.helpers import line, linear_model

x, y = line(40)
key_data = np.arange(8, dtype=np.uint32).reshape(4, 2)

def train(key_data):
    weights = np.ones((len(key_data), 40))
    parts = ps.EMGuide(linear_model), ps.ShrinkageELBO(), optax.adam(0.01), Inputs.of((x, y))
    loop = TrainingLoop(*parts, weights, 8)
    advance, seen = loop._advance, set()

    def watched(*arguments):
        if not seen:
            program = str(jax.make_jaxpr(advance._function)(*arguments))
            assert "while[" in program and "callback" not in program and "debug_" not in program
        state, terms = advance(*arguments)
        seen.update(s.data.shape for s in state[0]["linear_weight.mean"].addressable_shards)
        return state, terms

    loop._advance = watched
    return loop.run(key_data, 50).params["linear_weight.mean"], seen

together, shards = train(key_data)
assert shards == {(2, 2, 1)}, shards
np.testing.assert_allclose(train(key_data[2:3])[0][0], together[2], atol=1e-4)

used, run_chain = set(), Chains._run_team
def watched_chain(self, placed, *rest):
    used.update(jax.tree.leaves(placed)[0].devices())
    return run_chain(self, placed, *rest)
Chains._run_team = watched_chain
fit = ps.fit_nuts(linear_model, x, y, key=0, warmup=100, draws=50)
assert len(used) == 2 and abs(fit.sample(key=0)["linear_weight"][:, 0].mean() - 2) < 0.2

compiled = Compiled.__call__
def watched_call(self, *arguments):
    results = compiled(self, *arguments)
    used.update(*(leaf.devices() for leaf in jax.tree.leaves(results)))
    return results
Compiled.__call__ = watched_call
used.clear()
with jax.default_device(second := jax.devices()[1]):
    ps.fit_svi(linear_model, x, y, key=0, members=8, steps=20).predict(x, key=0, draws=8)
    ps.fit_mcmc(linear_model, x, y, key=0, warmup=4, draws=4)
assert used == {second}, used
"""


@pytest.mark.slow
def test_members_and_chains_spread_over_devices_unless_one_is_chosen(pytestconfig):
    two_devices = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    run_python(SCRIPT, env=two_devices | UNOPTIMISED_PROCESS, cwd=pytestconfig.rootpath)
