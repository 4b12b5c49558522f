"""The noises of `Dropout`, side by side."""

import numpy as np

from ppl_shrinkage.analysis.plots.style import Figure, new_figure
from ppl_shrinkage.model.priors.noise import (
    BernoulliNoise,
    GaussianNoise,
    HalfCauchyNoise,
    InverseNakagamiNoise,
    Noise,
    RayleighNoise,
)


def plot_noise_variances() -> Figure:
    """Var[ξ] and Var[ξ⁻²] against E[ξ²] for each noise: what drives the two Jensen gaps.

    Each family is followed along its scale, or Bernoulli noise along its rate. Infinite
    variances cannot be drawn, so they are named. It returns a Matplotlib figure.

    Figure 1 of Nalisnick et al. (2019) shows Var[ξ⁻²] levelling off as E[ξ²] → 0. In fact it is
    infinite for Gaussian noise, and unbounded for inverse Nakagami noise.
    """
    levels = np.linspace(0.02, 1, 99)
    families: dict[str, list[Noise]] = {
        "Bernoulli": [BernoulliNoise(1 - level) for level in levels * 0.999],
        "Gaussian (mean 0)": [GaussianNoise(level**0.5, loc=0.0) for level in levels],
        "Rayleigh": [RayleighNoise((level / 2) ** 0.5) for level in levels],
        "inverse Nakagami (shape 3)": [InverseNakagamiNoise(3.0, 2 * level) for level in levels],
        "half-Cauchy": [HalfCauchyNoise(level) for level in levels],
    }
    panels = (
        ("variance", "Var[ξ]", "Expanded: noise in the likelihood", "linear"),
        ("precision_variance", "Var[ξ⁻²]", "Hierarchical: noise in the prior", "log"),
    )
    figure, both = new_figure(10, 4.2, panels=2)
    for axes, (quantity, label, title, scale) in zip(both, panels, strict=True):
        for index, (name, noises) in enumerate(families.items()):
            values = [getattr(noise, quantity) for noise in noises]
            if np.isinf(values).all():
                axes.plot([], [], " ", label=f"{name}: infinite")
            else:
                axes.plot([n.moment(2) for n in noises], values, f"C{index}", label=name)
        axes.set(xlabel="E[ξ²]", ylabel=label, title=title, yscale=scale, xlim=(0, 1))
        axes.legend(frameon=False)
    return figure
