"""What an estimator's file can hold is built, and computes, with JAX's import blocked."""

import subprocess
import sys

PROGRAM = """
import sys
sys.modules["jax"] = sys.modules["scipy.stats"] = None

import numpy as np
from ppl_shrinkage.analysis.diagnostics import diagnose
from ppl_shrinkage.analysis.forecasts import ClassForecast
from ppl_shrinkage.analysis.view import View
from ppl_shrinkage.model.factors import factor_of, mean_name
from ppl_shrinkage.runtime.randomness import NumpyStream
from ppl_shrinkage.storage.codec import decode, encode

for tag in "ImportanceWeightedELBO MonteCarloBound ImportanceWeightedBound TailAdaptive".split():
    assert decode({"type": tag, "draws": 3}).draws == 3
for tag in "WeightSampling LocalReparametrization Flipout".split():
    objective = decode({"type": "ShrinkageELBO", "estimator": {"type": tag}})
    assert decode(encode(objective)) == objective
departure = {"type": "Departure", "value": "ensemble"}
fields = {"history": {"dict": []}, "seconds": 1.0, "row_count": 2, "departure": departure}
assert "ensemble" in decode({"type": "Record", **fields}).explain_departure()

mean, stream = {mean_name("w"): np.full(4000, 2.0)}, NumpyStream(np.zeros(2, np.uint32))
spreads = {0.0: {}, 9.0: {"w.log_std": np.log(3.0)}, 4.0: {"w.log_alpha": np.zeros(4000)}}
for variance, spread in spreads.items():
    factor = factor_of(mean | spread, "w")
    np.testing.assert_allclose(factor.variance, variance)
    np.testing.assert_allclose(factor.sample(stream).var(), variance, rtol=0.1)


class Stored(View):
    posterior, row_count = None, 100

    def analysis_view(self):
        return self

    def diagnosis(self, data, key):
        empty = {"dict": []}
        return decode({"type": "Diagnosis", "problems": empty, "measures": empty, "notes": []})

    def forecast(self, data, key):
        return ClassForecast(["a", "b"], data[0], np.tile([0.99, 0.01], (100, 1)), np.zeros(100))


assert diagnose(Stored(), np.zeros(100, int)).ok
assert "overconfident" in diagnose(Stored(), np.arange(100) % 2).problems["calibration"]
"""


def test_settings_factors_and_a_stored_diagnosis_need_no_jax():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
