"""A Laplace ensemble is fitted, read, saved and reported with JAX's import blocked."""

import html
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

PROGRAM = """
import pickle
import sys

class Refusal:
    def find_spec(self, name, *_):
        if name == "jax":
            sys.exit("JAX was imported.")  # An ImportError might be caught.

sys.meta_path.insert(0, Refusal())

import pandas as pd
import ppl_shrinkage as ps
from ppl_shrinkage.cli.main import main

table = pd.read_csv("t.csv")[["size", "junk"]][:60]
model = ps.ShrinkageClassifier(random_state=0).fit(table[["size"]], table.sum(axis=1) > 0)
assert model.inference_ == "laplace" and model.feature_importances_.tolist() == [1]
for again in (model, pickle.loads(pickle.dumps(model))):
    assert again.relevance()["selected"].all() and "totals" in ps.diagnose(again).measures
main("fit t.csv --target cost --out m --report r.html".split())
"""


@pytest.mark.slow
def test_the_whole_command_needs_no_jax_and_speaks_plainly(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["size", "junk"])
    table["note <b>"] = [f"item {row}" for row in range(300)]
    amounts = np.exp(5 + table["size"] + 0.5 * rng.normal(size=300))
    table["cost"] = amounts * (rng.uniform(size=300) < 0.6)
    pd.concat([table, table[:40]]).to_csv(tmp_path / "t.csv", index=False)
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "second one" not in done.stderr
    page = (tmp_path / "r.html").read_text("utf-8")
    for text in (done.stdout, page):
        said = "--inference laplace", "40 rows repeat", "(hurdle)", "300 left-out rows", "By tenth"
        assert all(words in text for words in said)
        assert not any(word in text for word in ("totals_by", "Checked:", "no posterior"))
    warned = [line for line in done.stderr.splitlines() if line.startswith("Warning: ")]
    assert warned and all(html.escape(line.removeprefix("Warning: ")) in page for line in warned)
