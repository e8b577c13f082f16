"""Reduces the values of tensors over data. That is done in the child, so memory does not grow with the data."""

import math
from collections.abc import Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from sparsescope.data.feed import Feed
from sparsescope.errors import InputError
from sparsescope.isolation import remote
from sparsescope.model import Model
from sparsescope.model.pieces import tapped
from sparsescope.progress import checkpoint
from sparsescope.runner.engines import Array, Engine, Program, load
from sparsescope.runner.programs import program_of, time_limit
from sparsescope.runner.work import batches_within
from sparsescope.text import size

_HELD_BYTES = 4 << 20
_LARGEST_SAMPLE_BYTES = 2 << 30


class Reducer(Protocol):
    def add(self, samples: Sequence[Array]) -> None:
        """Takes one tensor's stored values in each of a few samples."""


_Reducer = TypeVar("_Reducer", bound=Reducer)


def collect(
    model: Model,
    feed: Feed,
    reducers: Mapping[int, _Reducer],
    numbers: Sequence[int] | None = None,
    *,
    engine: Engine = Engine.XNNPACK,
    seconds: float = math.inf,
) -> dict[int, _Reducer]:
    """The reducers, by tensor id, once they have seen the samples with these numbers, or all, or all that fit in time.

    The tensors are of the subgraph that `feed` is for. Raises SparsescopeError if the model does not run.
    """
    tensors = [model.tensors[tensor] for tensor in reducers]
    if (needed := sum(tensor.dense_bytes for tensor in tensors)) > _LARGEST_SAMPLE_BYTES:
        raise InputError(f"its layers' outputs take {size(needed)}; the limit is {size(_LARGEST_SAMPLE_BYTES)}")
    entry = feed.entry._replace(outputs=[(tensor.name, tensor) for tensor in tensors])
    program = program_of(tapped(model, entry.subgraph, reducers), engine, [entry])
    with remote(_Collector[_Reducer], program, list(reducers.values()), seconds=time_limit(model)) as collector:
        done, count = 0, feed.count if numbers is None else len(numbers)
        for batch in batches_within(feed.batches(numbers), seconds):
            checkpoint(f"Gathering statistics: sample {done + 1:,} of {count:,}")
            collector.seconds = time_limit(model, len(batch))
            collector.call(_Collector.add, batch)
            done += len(batch)
        return dict(zip(reducers, collector.call(_Collector.reducers), strict=True))


class _Collector(Generic[_Reducer]):
    """Lives in the child."""

    def __init__(self, program: Program, reducers: list[_Reducer]) -> None:
        self._session, self._reducers = load(program), reducers

    def add(self, batch: list[list[Array]]) -> None:
        held = []
        for number, inputs in enumerate(batch, 1):
            held.append(self._session.call(0, inputs))
            if number == len(batch) or len(held) * sum(array.nbytes for array in held[0]) > _HELD_BYTES:
                for reducer, samples in zip(self._reducers, zip(*held, strict=True), strict=True):
                    reducer.add(samples)
                held = []

    def reducers(self) -> list[_Reducer]:
        return self._reducers
