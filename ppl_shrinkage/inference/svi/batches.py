"""Which rows each step sees. The host shuffles: sorting on the device costs more than a step."""

import numpy as np


class BatchStream:
    """Batches cut from one shuffle after another, so that none is short or padded.

    Rows of weight 0 never appear, which is how an ensemble member leaves its fold out.
    """

    def __init__(self, weights: np.ndarray, batch_size: int, rng: np.random.Generator) -> None:
        self._rows = np.flatnonzero(weights).astype(np.int32)
        self._batch_size = batch_size
        self._rng = rng
        self._waiting = self._rows[:0]

    def take(self, steps: int) -> np.ndarray:
        """Row indices of shape (steps, batch size)."""
        needed = steps * self._batch_size
        epochs = -(-(needed - len(self._waiting)) // len(self._rows))
        if epochs > 0:
            shuffled = self._rng.permuted(np.tile(self._rows, (epochs, 1)), axis=1)
            self._waiting = np.concatenate([self._waiting, shuffled.ravel()])
        taken, self._waiting = self._waiting[:needed], self._waiting[needed:]
        return taken.reshape(steps, self._batch_size)


def batch_weights(weights: np.ndarray, batch_size: int) -> np.ndarray:
    """Each row's weight times N / B, which makes a batch's sum unbiased for the whole sum."""
    return weights * np.count_nonzero(weights, axis=-1, keepdims=True) / batch_size
