"""Variational fits as a source of draws."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays, Check, Source
from ppl_shrinkage.inference.svi.factors import Family
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model, Run
from ppl_shrinkage.support.randomness import RandomStream

_DRAWS_IN_A_CHAIN = 1000
_MOST_GAIN_A_ROW, _STEPS_OF_A_SHORT_RUN, _FEWEST_STEPS, _STANDARD_ERRORS = 0.07, 400, 12, 3.0


@dataclass(frozen=True)
class VariationalMembers(Source):
    """The parameters are each member's factors. The history has one entry for each step."""

    family: Family
    is_sampled: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return "svi"

    def guide(self, model: Model) -> EMGuide:
        return EMGuide(model, **asdict(self.family))

    def members(self, params: Arrays) -> int:
        return max(map(len, params.values()), default=1)

    def spread(self, params: Arrays, draws: int) -> np.ndarray:
        return np.arange(draws) % self.members(params)

    def by_chain(self, params: Arrays, most: int | None = None) -> np.ndarray:
        return self.spread(params, most or _DRAWS_IN_A_CHAIN)[None]

    def pick(self, params: Any, position: Any) -> dict[str, Any]:
        # A lone member's M-step then stays outside the loop over the draws.
        return {name: value[position if len(value) > 1 else 0] for name, value in params.items()}

    def run(self, model: Model, inputs: Inputs, picked: Any, stream: RandomStream) -> Run:
        return self.guide(model).run(inputs.bind(model), picked, stream)

    def history_frame(self, history: Arrays) -> pd.DataFrame:
        frame = pd.DataFrame(history)
        frame.insert(0, "loss", frame["fit"] + frame["kl_weight"] * frame["kl"])
        return frame.set_index(pd.RangeIndex(1, len(frame) + 1, name="step"))

    def statistics(self, history: Arrays, positions: np.ndarray) -> tuple[Arrays, Arrays]:
        return {}, {name: v.to_numpy() for name, v in self.history_frame(history).items()}

    def attributes(self) -> dict[str, str]:
        return {
            "inference_method": "variational EM",
            "approximate": "yes",
            "posterior_note": "These are independent draws from an approximate posterior, so R-hat "
            "and the effective sample size say nothing about its quality.",
        }

    def checks(self, record: Record) -> Iterator[Check]:
        history = record.history
        # At the final KL weight throughout, or a warm-up would hide the gain.
        loss = (history["fit"] + history["kl_weight"][-1] * history["kl"]) / record.row_count
        if len(loss) < _FEWEST_STEPS:
            yield Check("bound", np.inf, f"{len(loss)} steps are too few. Take thousands.")
            return
        *_, earlier, _, last = np.array_split(loss, 6)
        gain = np.median(earlier) - np.median(last)
        # Differences between neighbours measure the noise without the trend.
        error = np.median(np.abs(np.diff(last))) * np.sqrt(4 / len(last))
        # A decaying learning rate alone yields some gain, the more so in a long, clean run.
        allowed = _MOST_GAIN_A_ROW * max(1, len(loss) / _STEPS_OF_A_SHORT_RUN)
        yield Check.of(
            "bound",
            gain,
            gain > max(allowed, _STANDARD_ERRORS * error),
            f"The bound was still rising: it gained {gain:.2f} nats a row over the last third of "
            f"the {len(loss):,} steps. Train for more steps.",
        )
