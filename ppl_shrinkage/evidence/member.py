"""One member of the default ensemble, fitted by the evidence.

1. An additive model, with no hidden layer, shows which features the rows can determine.
2. A head for each of the likelihood's locations is fitted, under a constant noise.
3. A narrower head for each noise is fitted to the studentised residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.evidence.climb import LinearisedHead, LogLikelihood, Summit, climb
from ppl_shrinkage.evidence.effects import contributions, is_supported
from ppl_shrinkage.evidence.head import Design, Head

# With at most this many rows, a step's cost hardly depends on the number of weights.
_FEW_ROWS = 400
_WIDTH, _NOISE_WIDTH, _NARROWEST = 32, 4, 6
# With more rows, the hidden layer has about this many weights, and values over the rows.
_HIDDEN_WEIGHTS, _MOST_UNIT_VALUES = 320, 2**16
_MOST_HIDDEN_FEATURES = 256
_LEAST_DETERMINED = 0.1
_FEW_DOUBTFUL_COLUMNS, _DRAWS = 6, 8
# The multiplications in one step of one member. Past them, a member takes a sample of its rows.
_MOST_WORK, _MOST_ROWS = 3e9, 8192
_ADDITIVE_STEPS, _NOISE_STEPS, _WEIGHTED_STEPS = 5, 3, 2
_NO_COLUMN = 10**6
_FIRST_NOISE_OUTPUT, _NOISE_HIDDEN_VARIANCE = -0.3, 0.3


@dataclass(frozen=True)
class Task:
    """What a member is fitted to."""

    #: Shape (rows, features).
    x: np.ndarray
    log_likelihood: LogLikelihood
    #: A form of it with heavier tails, so that a few large residuals do not shape the noise.
    robust_log_likelihood: LogLikelihood
    outputs: int
    #: The outputs that set a noise. The first goes with output 0, and so on.
    noises: Sequence[int]
    noise_varies: bool
    #: The features that each path may read. A width of 0 means no hidden layer.
    design: Design
    #: Which features of a column without support stay on the linear path.
    stays_if_doubtful: np.ndarray
    #: Whether the width is the user's, so that it must stay.
    keeps_width: bool
    #: Whether the locations are fitted again, with each row weighted by its own noise.
    weights_by_noise: bool = False

    @property
    def locations(self) -> list[int]:
        return [output for output in range(self.outputs) if output not in self.noises]


class Member(NamedTuple):
    locations: dict[int, LinearisedHead]
    #: The last feature of each of these is the output of its location's head.
    noises: dict[int, LinearisedHead]
    #: The value of each output that has no head.
    constants: np.ndarray
    #: In nats a row.
    log_evidence: float
    #: By how many nats in all it should predict new rows better than the additive model.
    hidden_gain: float
    #: The log-likelihood and the log evidence at each step of the locations' fit.
    history: np.ndarray


def most_rows(features: int, heads: int) -> int:
    """Return the number of rows for which a step takes `_MOST_WORK`."""
    weights, work = features + _HIDDEN_WEIGHTS, _MOST_WORK / heads
    return min(_MOST_ROWS, int(max(work / weights**2, (work / weights) ** 0.5)))


def fit_member(task: Task, rng: np.random.Generator) -> Member:
    x, log_likelihood = task.x, task.log_likelihood
    outputs = np.zeros((len(x), task.outputs))
    outputs[:, task.noises] = _FIRST_NOISE_OUTPUT

    def heads_of(design: Design, biases: np.ndarray) -> dict[int, Head]:
        return {at: Head.start(design, x, biases[at], rng) for at in task.locations}

    straight = replace(task.design, hidden=task.design.hidden[:0], width=0)
    additive = climb(
        heads_of(straight, outputs[0]), outputs, log_likelihood, task.noises, _ADDITIVE_STEPS
    )
    # The information overstates what a long tail tells, so the rows count for less, as in
    # quasi-likelihood (Wedderburn, 1974).
    _, scores, information = additive.heads[0].derivatives
    dispersion = max(1.0, scores @ scores / information.sum()) if task.noises else 1.0

    def tempered(outputs: np.ndarray) -> np.ndarray:
        return log_likelihood(outputs) / dispersion

    biases = additive.outputs.mean(axis=0)
    summits = (
        climb(heads_of(design, biases), outputs, tempered, task.noises)
        for design in _designs(task, additive, rng)
    )
    summit = max(summits, key=attrgetter("log_evidence"))
    gain_in_fit = summit.log_likelihood - additive.log_likelihood / dispersion
    # As in Akaike's criterion, each further determined weight costs a nat.
    hidden_gain = gain_in_fit - (summit.determined - additive.determined)

    noises, log_evidence, history = {}, summit.log_evidence, np.array(summit.history)
    if task.noises and task.noise_varies:
        of_noise = _fit_noises(task, summit, rng)
        noises = of_noise.heads
        log_evidence = of_noise.log_evidence - sum(head.penalty for head in summit.heads.values())
        if task.weights_by_noise:
            heads = {at: fitted.head for at, fitted in summit.heads.items()}
            summit = climb(heads, of_noise.outputs, tempered, (), _WEIGHTED_STEPS)
    return Member(
        summit.heads, noises, summit.outputs[0], log_evidence / len(x), hidden_gain, history
    )


def _designs(task: Task, additive: Summit, rng: np.random.Generator) -> list[Design]:
    """Return the designs that the evidence chooses between.

    A column that does nothing alone may act with another, but a hidden layer that reads many such
    columns fits noise. So where there are many, a second design keeps them out of it.
    """
    design, heads = task.design, additive.heads.values()
    if not design.width:
        return [design]
    count = design.columns.max(initial=0) + 1
    found = [contributions(head, head.deviations(rng, _DRAWS), count) for head in heads]
    signal, uncertainty, _ = np.sum(found, axis=0)
    has_support = is_supported(signal, uncertainty, len(task.x))[design.columns]
    designs = [design]
    if len(np.unique(design.columns[~has_support])) > _FEW_DOUBTFUL_COLUMNS:
        linear = design.linear[(has_support | task.stays_if_doubtful)[design.linear]]
        designs.append(
            replace(design, hidden=design.hidden[has_support[design.hidden]], linear=linear)
        )
    return [_affordable(each, task, additive) for each in designs]


def _affordable(design: Design, task: Task, additive: Summit) -> Design:
    """Keep the features that the additive model used, if there are too many rows to keep all."""
    heads = additive.heads.values()
    if len(task.x) <= _FEW_ROWS:
        width = design.width if task.keeps_width else _WIDTH // max(1, len(heads) // 2)
        hidden = _strongest(design.hidden, task, additive, _MOST_HIDDEN_FEATURES)
        return replace(design, hidden=hidden, width=width)
    determined = np.max([head.determined[:-1] for head in heads], axis=0)
    groups = next(iter(heads)).head.groups[:-1]
    shares = np.bincount(groups, determined) / np.bincount(groups).clip(min=1)
    plain = design.hidden[design.kinds[design.hidden] == 0]
    hidden = _strongest(plain, task, additive, _HIDDEN_WEIGHTS // _NARROWEST)
    width = min(_WIDTH, _HIDDEN_WEIGHTS // (len(hidden) + 1), _MOST_UNIT_VALUES // len(task.x))
    return replace(
        design,
        linear=np.intersect1d(
            design.linear, task.design.linear[shares[groups] > _LEAST_DETERMINED]
        ),
        hidden=hidden,
        width=design.width if task.keeps_width else width,
    )


def _strongest(features: np.ndarray, task: Task, additive: Summit, count: int) -> np.ndarray:
    """Rank features by their column's additive effect, shared among its plain features."""
    design, sizes = task.design, np.zeros(len(task.design.columns))
    for fitted in additive.heads.values():
        slopes = fitted.head.parts(fitted.head.weights).linear[:-1]
        sizes[design.linear] += slopes**2 * fitted.head.to_output[:, :-1].var(axis=0)
    is_plain, spreads = design.kinds == 0, task.x.var(axis=0)
    of_columns = np.bincount(design.columns, sizes)
    totals = np.bincount(design.columns, spreads * is_plain) + 1e-30
    strengths = (of_columns / totals)[design.columns] * spreads
    return np.sort(features[np.argsort(-strengths[features], kind="stable")[:count]])


def _fit_noises(task: Task, locations: Summit, rng: np.random.Generator) -> Summit:
    """Each noise reads the plain features of its location's head, and that head's output."""
    outputs, heads = locations.studentised(is_exact=True), {}
    for location, noise in enumerate(task.noises):
        design, last = locations.heads[location].head.design, task.x.shape[1]
        plain = design.hidden[design.kinds[design.hidden] == 0]
        read = np.union1d(plain, design.linear[design.kinds[design.linear] == 0])
        noise_design = replace(
            design,
            columns=np.append(design.columns, _NO_COLUMN),
            kinds=np.append(design.kinds, design.kinds.max(initial=0) + 1),
            linear=np.append(read, last),
            hidden=plain,
            width=min(design.width, _NOISE_WIDTH),
            hidden_variance=_NOISE_HIDDEN_VARIANCE,
        )
        x = np.column_stack([task.x, locations.outputs[:, location]])
        heads[noise] = Head.start(noise_design, x, outputs[0, noise], rng)
    return climb(heads, outputs, task.robust_log_likelihood, (), _NOISE_STEPS)
