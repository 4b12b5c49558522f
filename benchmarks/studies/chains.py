"""How well the default sampler's chains agree on residual blocks, varying noise and classes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sklearn.datasets import load_breast_cancer

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.datasets import standard_splits
from ppl_shrinkage.benchmark.harness.methods import mixing_scores
from ppl_shrinkage.benchmark.uci import load_dataset
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.model.likelihoods.classes import LOGITS
from ppl_shrinkage.model.likelihoods.numbers import MEAN
from ppl_shrinkage.tables.scaling import Standardiser


def measure(data_dir: Path | None, draws: int, seed: int) -> Iterator[dict[str, Any]]:
    boston = load_dataset("boston", data_dir)
    prices = boston.x, Standardiser.of(boston.y[:, None]).apply(boston.y), MEAN
    cancer = load_breast_cancer()
    tumours = cancer.data, cancer.target, LOGITS
    varying = ps.GaussianLikelihood(ps.InputDependentNoise())
    cases = {
        "a residual block": (ps.Network(hidden=(20,), blocks=1, prior=ps.ARDADD()), prices),
        "input-dependent noise": (ps.Network(likelihood=varying), prices),
        "two classes": (ps.Network(likelihood=ps.BernoulliLikelihood()), tumours),
    }
    for name, (network, (x, y, site)) in cases.items():
        ((train, test),) = standard_splits(len(y), 1)
        x = Standardiser.of(x[train]).apply(x)
        fit = ps.fit_mcmc(network, x[train], y[train], key=seed, draws=draws, progress=False)
        scores = mixing_scores(fit, Inputs.of((x[test],)), site)
        yield {"model": name, **{k: scores[k] for k in ("median_r_hat", "r_hat_95", "divergences")}}
