"""The history of a fit by the evidence."""

from collections.abc import Iterator
from dataclasses import dataclass

from ppl_shrinkage.inference.log import Check, TrainingLog

_LAST_STEPS, _MOST_GAIN_A_ROW = 5, 0.05


@dataclass(frozen=True)
class EvidenceLog(TrainingLog):
    """Its loss is minus the sum of the log evidence and the log hyperprior.

    `fit` is the negative log-likelihood at the mean, and `kl` is the rest.
    """

    def checks(self) -> Iterator[Check]:
        if not self.record.history or self.record.stopped_early:
            return
        loss = self.frame()["loss"].cummin().to_numpy()[-_LAST_STEPS - 1 :]
        gain = (loss[0] - loss[-1]) / self.record.row_count
        yield Check.of(
            "evidence",
            gain,
            gain > _MOST_GAIN_A_ROW or len(loss) <= _LAST_STEPS,
            f"The evidence was still rising: it gained {gain:.2f} nats a row over the last "
            f"{len(loss) - 1} steps. Allow more steps, or go on with init.",
        )
