"""Figures. They are built without pyplot, so they need no screen and change no global state."""

from typing import TYPE_CHECKING

import numpy as np

from ppl_shrinkage.model.noise import (
    BernoulliNoise,
    GaussianNoise,
    HalfCauchyNoise,
    InverseNakagamiNoise,
    Noise,
    RayleighNoise,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_predictions(
    observed: np.ndarray, predicted: np.ndarray, interval: np.ndarray, *, label: str, title: str
) -> "Figure":
    """Predictions and their intervals against what was observed, with the misses marked."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 6.0), layout="constrained")
    axes = figure.subplots()
    lower, upper = interval.T
    inside = (lower <= observed) & (observed <= upper)
    groups = ((inside, "#0072b2", "o", "covers"), (~inside, "#d55e00", "s", "misses"))
    for rows, colour, marker, verb in groups:
        axes.vlines(observed[rows], lower[rows], upper[rows], color=colour, alpha=0.4)
        legend = f"interval {verb} the observed value ({rows.sum()} rows)"
        axes.plot(observed[rows], predicted[rows], marker, color=colour, ms=4, label=legend)
    axes.axline((observed[0], observed[0]), slope=1, color="0.4", lw=1, zorder=0)
    axes.set_xlabel(f"Observed {label}", parse_math=False)
    axes.set_ylabel(f"Predicted {label}", parse_math=False)
    axes.set_title(title, parse_math=False)
    axes.legend(loc="upper left", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def plot_noise_variances() -> "Figure":
    """Var[ξ] and Var[ξ⁻²] against E[ξ²] for each noise: what drives the two Jensen gaps.

    Each family is followed along its scale, or Bernoulli noise along its rate. Infinite
    variances cannot be drawn, so they are named. It returns a Matplotlib figure.
    """
    from matplotlib.figure import Figure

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
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, (quantity, label, title, scale) in zip(figure.subplots(1, 2), panels, strict=True):
        for index, (name, noises) in enumerate(families.items()):
            values = [getattr(noise, quantity) for noise in noises]
            if np.isinf(values).all():
                axes.plot([], [], " ", label=f"{name}: infinite")
            else:
                axes.plot([n.moment(2) for n in noises], values, f"C{index}", label=name)
        axes.set(xlabel="E[ξ²]", ylabel=label, title=title, yscale=scale, xlim=(0, 1))
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
