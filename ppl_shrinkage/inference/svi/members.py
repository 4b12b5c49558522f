"""Variational fits as a source of draws."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self, cast

import jax.numpy as jnp
import numpy as np
import pandas as pd

from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.source import Arrays, Check, Draw, Source
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.svi.guided_layer import Drawing
from ppl_shrinkage.inference.svi.guided_run import GuidedRun
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.model.factors import Family
from ppl_shrinkage.runtime.randomness import RandomStream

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

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        return np.arange(draws) % self.members(params)

    def by_chain(self, params: Arrays, most: int | None = None) -> np.ndarray:
        return self.spread(params, most or _DRAWS_IN_A_CHAIN, np.zeros(2, np.uint32))[None]

    def pick(self, params: Any, position: Any) -> dict[str, Any]:
        # A lone member's M-step then stays outside the loop over the draws.
        return {name: v[position % len(v) if len(v) > 1 else 0] for name, v in params.items()}

    def run(self, draw: Draw, drawing: Drawing | None = None) -> GuidedRun:
        params, stream = self.pick(draw.params, draw.position), self.latent_stream(draw)
        run = GuidedRun(params, stream, self.family, drawing, outcome_stream=draw.stream)
        return run.through(draw.inputs.bind(draw.model))

    def latent_stream(self, draw: Draw) -> RandomStream:
        return draw.stream

    def candidates(self, members: int, groups: int, rng: np.random.Generator) -> np.ndarray:
        """Positions of the guide's own draws, in shape (members, groups, draws in one bound)."""
        return np.broadcast_to(np.arange(members)[:, None, None], (members, groups, 1))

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
        if record.stopped_early:
            return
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


@dataclass(frozen=True)
class ResampledMembers(VariationalMembers):
    """Of an importance-weighted fit, whose guide only proposes (Domke and Sheldon, 2018).

    Each draw is one of `group_size`, chosen by its weight on the training rows. A position holds
    the member and the address of the chosen draw's random numbers, so predicting needs no rows.
    """

    group_size: int
    #: Shape (members, draws).
    addresses: np.ndarray

    def spread(self, params: Arrays, draws: int, key_data: np.ndarray) -> np.ndarray:
        members = len(self.addresses)
        shuffled = np.random.default_rng(key_data).permutation(self.addresses.T)
        return np.resize(shuffled * members + np.arange(members), draws)

    def of_member(self, index: int) -> Self:
        return replace(self, addresses=self.addresses[index, None])

    def latent_stream(self, draw: Draw) -> RandomStream:
        address = draw.position // self.members(cast(Arrays, draw.params))
        return RandomStream(jnp.zeros(2, jnp.uint32), address)["proposal"]

    def candidates(self, members: int, groups: int, rng: np.random.Generator) -> np.ndarray:
        count = groups * self.group_size
        first = rng.integers(np.iinfo(np.int32).max // members - count, size=(members, 1))
        positions = (first + np.arange(count)) * members + np.arange(members)[:, None]
        return positions.reshape(members, groups, self.group_size)

    def attributes(self) -> dict[str, str]:
        return super().attributes() | {"inference_method": "importance-weighted variational EM"}
