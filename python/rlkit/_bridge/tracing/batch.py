"""Finds what an operation does to one sample, wherever the batch's axis has got to."""

from __future__ import annotations

import numpy as np

from .ids import ANY_SAMPLE, Ids, for_sample, samples
from .refusals import MIXES, Refusal

# The samples that are traced.
BATCH = 3


class OneSample:
    """Of `rows` that an operation treats each by itself, those that one sample needs."""

    def __init__(self, rows: Ids) -> None:
        tags = samples(rows)
        self.tags = tags.min(1)
        if ((tags != ANY_SAMPLE) & (tags != self.tags[:, None])).any():
            raise Refusal(MIXES)
        plain = for_sample(rows, ANY_SAMPLE)
        first, shared = np.flatnonzero(self.tags == 0), np.flatnonzero(self.tags == ANY_SAMPLE)
        # What was expanded along the batch is there several times.
        _, leaders, copies = np.unique(
            plain[shared], return_index=True, return_inverse=True, axis=0
        )
        chosen = np.sort(np.concatenate([first, shared[leaders]]))
        self.places = np.empty(len(rows), np.int64)
        self.places[chosen] = np.arange(len(chosen))
        self.places[shared] = self.places[shared[leaders]][copies.ravel()]
        for sample in range(1, BATCH):
            others = np.flatnonzero(self.tags == sample)
            if not np.array_equal(plain[others], plain[first]):
                raise Refusal(MIXES)
            self.places[others] = self.places[first]
        self.rows: Ids = plain[chosen]

    def for_all(self, results: Ids) -> Ids:
        """A row of results for each of the first rows, given one for each of its own."""
        return for_sample(results.reshape(len(self.rows), -1)[self.places], self.tags[:, None])
