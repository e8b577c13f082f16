"""Holds the activations of a source and of its changed copy as they advance layer by layer. It lives in a child."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsescope.data.values import has_steps, to_real
from sparsescope.fitting.goals import Goal
from sparsescope.fitting.rows import Reading
from sparsescope.model import Tensor
from sparsescope.progress import THREADS, in_parts, parallel_map
from sparsescope.runner.engines import Program, load
from sparsescope.solvers import zeros
from sparsescope.solvers.problem import Moments, Problem, Solution
from sparsescope.solvers.units import Reader, ranked_units
from sparsescope.sparse.layout import Array

_ENOUGH_ROWS = 30_000
_CHUNK_ELEMENTS = 1 << 22


class Advance(NamedTuple):
    """Runs a piece of one stream's model on tensors that the stream holds, and then keeps only `kept`."""

    stream: int
    program: Program
    inputs: list[int]
    outputs: list[int]
    kept: set[int]
    has_state: bool


class Question(NamedTuple):
    """Which weights give, from the last stream's input, what `weights` and `bias` give from the first's?"""

    reading: Reading
    # The layer's input in each stream, and what its result is then added to, if anything.
    data: list[Tensor]
    addends: list[Tensor]
    weights: Array
    bias: Array
    has_bias: bool


class Walker:
    def __init__(self, streams: int) -> None:
        self._streams: list[dict[int, list[Array]]] = [{} for _ in range(streams)]
        self._masks: list[Array] = []
        self._problems: dict[int, Problem] = {}

    def give(self, stream: int, tensors: list[int], batch: list[list[Array]], mask: int | None) -> None:
        """`mask` is the place of an input that is 0 for padding, which is then left out of the fit."""
        for place, tensor in enumerate(tensors):
            self._streams[stream].setdefault(tensor, []).extend(sample[place] for sample in batch)
        if mask is not None and not stream:
            self._masks += [sample[mask].reshape(-1) for sample in batch]

    def advance(self, advances: list[Advance], count: int) -> None:
        def run(advance: Advance) -> None:
            held = self._streams[advance.stream]

            def run_on(numbers: Sequence[int]) -> list[list[Array]]:
                session = load(advance.program)
                return [session.call(0, [held[tensor][n] for tensor in advance.inputs]) for n in numbers]

            parts = in_parts(range(count), 1 if advance.has_state else THREADS // len(advances))
            results = [result for part in parallel_map(run_on, parts, is_slow=True) for result in part]
            held.update(zip(advance.outputs, map(list, zip(*results, strict=True)), strict=True))
            self._streams[advance.stream] = {tensor: held[tensor] for tensor in advance.kept if tensor in held}

        parallel_map(run, advances, is_slow=True)

    def pose(self, key: int, question: Question) -> bool:
        """Keeps the layer's problem under `key`. False if its values are not finite."""
        count = len(self._streams[0][question.data[0].id])
        quota = -(-_ENOUGH_ROWS // count)
        inputs, outputs = self._rows(question, range(min(count, 4)), quota)
        moments = Moments((inputs.mean(1, keepdims=True), outputs.mean(1, keepdims=True)))
        length = max(1, _CHUNK_ELEMENTS * min(count, 4) // max(1, inputs.size, outputs.size))
        chunks = [range(start, min(count, start + length)) for start in range(0, count, length)]

        def products(chunk: range) -> list[Array]:
            return moments.products(*self._rows(question, chunk, quota))

        for start in range(0, len(chunks), THREADS):
            for share in parallel_map(products, chunks[start : start + THREADS], is_slow=True):
                moments.add(share)
        try:
            self._problems[key] = moments.problem(question.weights, has_bias=question.has_bias)
        except ValueError:
            return False
        return True

    def _rows(self, question: Question, numbers: range, quota: int) -> tuple[Array, Array]:
        """The last stream's input rows and the outputs wanted of them, at up to `quota` places of each sample."""
        reading, outputs = question.reading, question.bias.size
        patches: list[list[Array]] = [[] for _ in self._streams]
        addends: list[list[Array]] = [[] for _ in question.addends]
        for number in numbers:
            views = [
                reading.places(stream[tensor.id][number], tensor.step[1] if has_steps(tensor) else 0)
                for stream, tensor in zip(self._streams, question.data, strict=True)
            ]
            places = self._places(number, views[0].shape[:3], quota)
            for view, gathered in zip(views, patches, strict=True):
                gathered.append(view[np.unravel_index(places, view.shape[:3])])
            for stream, tensor, gathered in zip(self._streams, question.addends, addends, strict=False):
                gathered.append(stream[tensor.id][number].reshape(-1, outputs)[places])
        rows = [reading.grouped(_real(parts, tensor)) for parts, tensor in zip(patches, question.data, strict=True)]
        wanted = rows[0] @ question.weights.mT + question.bias[:, None]
        if addends:  # the layer also makes up for the error of what it is added to
            old, new = (_real(parts, tensor) for parts, tensor in zip(addends, question.addends, strict=True))
            wanted += (old - new).reshape(len(old), reading.groups, -1).transpose(1, 0, 2)
        return rows[-1], wanted

    def _places(self, number: int, shape: tuple[int, ...], quota: int) -> Array:
        places = np.arange(np.prod(shape))
        if (
            self._masks
            and self._masks[number].size == places.size
            and np.unique(self._masks[number]).tolist() == [0, 1]
        ):
            places = np.flatnonzero(self._masks[number])
        return places if places.size <= quota else np.random.default_rng(number).choice(places, quota, replace=False)

    def solve(self, key: int, goal: Goal) -> Solution:
        return goal.solve(self._problems[key])

    def zero_path(
        self, key: int, goal: Goal, shares: Sequence[float], wanted: Sequence[float]
    ) -> tuple[list[float], list[Solution]]:
        """The loss at each share of zeros, as a share of the whole, and the solutions at the `wanted` ones."""
        problem, losses, solutions = self._problems[key], [], []
        whole = problem.whole_loss
        for share, weights in zip(shares, zeros.path(problem, goal.choose, shares, goal.free), strict=True):
            losses.append(problem.loss(weights) / whole)
            if share in wanted:
                solutions.append(problem.with_bias(Solution(weights.astype(np.float32))))
        return losses, solutions

    def rank_units(self, readers: dict[int, Array], count: int) -> tuple[Array, Array]:
        """For the unit of each input of some layers. Each layer's loss counts as a share of its outputs' variance."""
        problems = [self._problems[key] for key in readers]
        worths = [1 / problem.whole_loss for problem in problems]
        return ranked_units([Reader(*row) for row in zip(problems, readers.values(), worths, strict=True)], count)

    def forget(self, keys: list[int]) -> None:
        for key in keys:
            del self._problems[key]


def _real(parts: list[Array], tensor: Tensor) -> Array:
    return to_real(np.concatenate(parts), tensor).astype(np.float32, copy=False)
