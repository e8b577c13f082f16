"""Samples made ready for one entry point of one model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sparsescope.model.entries import EntryPoint
from sparsescope.sparse.layout import Array

# One sample: an array for each input, in the entry point's order and of the input's stored type.
Inputs = list[Array]
_BATCH_BYTES = 16 << 20
_LARGEST_BATCH = 256


@dataclass(frozen=True, eq=False)
class Feed:
    """`read` gives the samples with the given numbers, so that no more than a batch need be in memory."""

    entry: EntryPoint
    count: int
    read: Callable[[Sequence[int]], list[Inputs]]
    # The class of each sample, as an index into the model's scores, and a name for each class if they have any.
    labels: Array | None = None
    class_names: tuple[str, ...] = ()

    def shuffled(self) -> list[int]:
        """Every sample's number in a fixed random order, so that any first part is fair to data sorted by class."""
        order: list[int] = np.random.default_rng(0).permutation(self.count).tolist()
        return order

    def batches(self, numbers: Sequence[int] | None = None) -> Iterator[list[Inputs]]:
        """These samples, or all. The first batch is one sample, which shows how large the others may be."""
        numbers = range(self.count) if numbers is None else numbers
        start, length = 0, 1
        while start < len(numbers):
            batch = self.read(numbers[start : start + length])
            yield batch
            start += length
            sample_bytes = max(1, sum(array.nbytes for array in batch[0]))
            length = min(_LARGEST_BATCH, max(1, _BATCH_BYTES // sample_bytes))
