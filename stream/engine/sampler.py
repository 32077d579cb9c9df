"""Draws the subset of the questions that each event is asked, under [privacy] epsilon."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hushstream.operators.arrays import Bools, Floats
from hushstream.operators.privacy.noise import Noise

from ..decoding.batch import NOT_ASKED, Batch
from ..pipeline import Pipeline


class Sampler:
    """Draws the subsets of one stream of raw events. It never looks at their values."""

    def __init__(self, pipeline: Pipeline, stream: int, seed: int | None) -> None:
        self._sampling, self._names = pipeline.sampling, [*pipeline.privatizers]
        self._noise = Noise(seed, f"questions/{stream}")
        self._asks = np.array([[n in own for n in self._names] for own in self._sampling.subsets])
        """A row for each subset, and a column for each privatizer."""

    def sample(self, batch: Batch, ordinal: int) -> Batch:
        """The batch with its `asked`. `ordinal` is the number of the stream's earlier events."""
        if not (self._sampling.is_active and batch.size and batch.reports is None):
            return batch
        draws = self._noise.draws(ordinal, batch.size)
        asked = self._asks[draws.integers(np.array([len(self._asks)]))[:, 0]]
        if batch.logged_reports:
            self._agree_with_log(asked, batch, draws.integers(np.array([2**53]))[:, 0] / 2**53)
        return replace(batch, asked=dict(zip(self._names, asked.T.copy(), strict=True)))

    def _agree_with_log(self, asked: Bools, batch: Batch, uniforms: Floats) -> None:
        """Keep, in place, the subsets of an earlier reading of these events.

        A crash may have left only some privatizers' records. So an event whose draw contradicts
        them draws again, from the subsets that do not, and each subset stays as likely as before.
        """
        was_asked, was_not = np.zeros((2, *asked.shape), np.bool_)
        for name, logged in (batch.logged_reports or {}).items():
            column = self._names.index(name)
            was_asked[:, column], was_not[:, column] = (
                logged.faults == 0,
                logged.faults == NOT_ASKED,
            )
        rows = np.flatnonzero(np.where(asked, was_not, was_asked).any(axis=1))
        agrees = ~(was_asked[rows] @ ~self._asks.T | was_not[rows] @ self._asks.T)
        places = np.floor(uniforms[rows] * agrees.sum(axis=1))
        again = self._asks[np.argmax(agrees.cumsum(axis=1) > places[:, None], axis=1)]
        # If none agrees, the pipeline was edited. Then nothing new is asked.
        asked[rows] = np.where(agrees.any(axis=1)[:, None], again, asked[rows] & was_asked[rows])
