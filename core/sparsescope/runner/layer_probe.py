"""Compares two models tensor by tensor. It lives in a child, and only its totals come back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsescope.data.values import to_real, to_stored
from sparsescope.model import Tensor
from sparsescope.runner.channels import aligned
from sparsescope.runner.distance import Distance
from sparsescope.runner.engines import Array, Program, load

_HELD_BYTES = 128 << 20
_MOST_ALIGNMENTS = 8
# For each tensor, its real values in each sample.
_Values = list[list[Array]]


class Distances(NamedTuple):
    """From the first model's tensor to the second's, and to what the second's op makes of the first's inputs."""

    running: Distance
    own: Distance


class Rounding(NamedTuple):
    """For a second model that holds values in other steps. An op is not to blame for how its inputs were rounded.

    `program` is the first model. It takes each of its paired tensors once, and gives them for every pair.
    """

    program: Program
    # For each tensor that it takes, the pair whose second tensor rounds it.
    rounders: list[int]
    # For each pair whose op only converts the tensor of another pair, that pair.
    converted: dict[int, int]


class LayerProbe:
    """All three programs give the paired tensors in order. `forced` also takes them, after the model's inputs."""

    def __init__(
        self,
        programs: Sequence[Program],
        pairs: list[tuple[Tensor, Tensor]],
        has_state: bool,
        rounding: Rounding | None,
    ) -> None:
        self._rounding = rounding and (rounding, load(rounding.program))
        self._before, self._after, self._forced = map(load, programs)
        self._old, self._new = [old for old, _ in pairs], [new for _, new in pairs]
        self._has_state = has_state
        self._found: list[Distances | None] = [None] * len(pairs)

    def add(self, before_inputs: list[list[Array]], after_inputs: list[list[Array]]) -> None:
        start, old, new = 0, [], []
        for number, (first, second) in enumerate(zip(before_inputs, after_inputs, strict=True), 1):
            old.append(self._before.call(0, first))
            new.append(self._after.call(0, second))
            if number == len(after_inputs) or len(old) * sum(array.nbytes for array in old[0]) > _HELD_BYTES:
                inputs = before_inputs[start:number], after_inputs[start:number]
                self._compare(_real(old, self._old), _real(new, self._new), *inputs)
                start, old, new = number, [], []

    def totals(self) -> list[Distances | None]:
        """None for a tensor whose two forms have shapes that cannot be matched."""
        return self._found

    def _compare(self, old: _Values, new: _Values, old_inputs: list[list[Array]], inputs: list[list[Array]]) -> None:
        references = [aligned(a, b) for a, b in zip(old, new, strict=True)]
        own = self._run_forced(inputs, references, new)
        is_trimmed = any(a[0].size != b[0].size for a, b in zip(old, new, strict=True))
        # Without the errors of earlier layers, channels that are nearly alike are told apart. An op that passes
        # channels through follows the choice for its input a round later.
        for _ in range(_MOST_ALIGNMENTS if is_trimmed and not self._has_state else 0):
            earlier, references = references, [aligned(a, b) for a, b in zip(old, own, strict=True)]
            if all(
                a is None or b is None or all(map(np.array_equal, a, b))
                for a, b in zip(earlier, references, strict=True)
            ):
                break
            own = self._run_forced(inputs, references, new)
        fair = self._on_rounded_inputs(old_inputs, old, own) or references
        for number, (reference, own_reference) in enumerate(zip(references, fair, strict=True)):
            if reference is not None and own_reference is not None:
                found = self._found[number] or Distances(Distance(reference), Distance(reference))
                self._found[number] = found
                for expected, running in zip(reference, new[number], strict=True):
                    found.running.add(expected, running)
                for expected, alone in zip(own_reference, own[number], strict=True):
                    found.own.add(expected, alone)

    def _on_rounded_inputs(self, inputs: list[list[Array]], old: _Values, own: _Values) -> list[list[Array] | None]:
        """What each op of the first model makes of its inputs as the second holds them. Empty if that is the same."""
        if self._rounding is None:
            return []
        rounding, session = self._rounding

        def rounded(pair: int) -> list[Array]:
            return [to_real(to_stored(value, self._new[pair]), self._new[pair]) for value in old[pair]]

        given = [[to_stored(value, self._old[pair]) for value in rounded(pair)] for pair in rounding.rounders]
        outputs = [session.call(0, [*sample, *(values[n] for values in given)]) for n, sample in enumerate(inputs)]
        results = _real(outputs, self._old)
        for pair, source in rounding.converted.items():
            results[pair] = rounded(source)
        return [aligned(a, b) for a, b in zip(results, own, strict=True)]

    def _run_forced(self, inputs: list[list[Array]], references: list[list[Array] | None], new: _Values) -> _Values:
        given = [reference or values for reference, values in zip(references, new, strict=True)]
        outputs = [
            self._forced.call(0, [*sample, *(to_stored(v[n], t) for v, t in zip(given, self._new, strict=True))])
            for n, sample in enumerate(inputs)
        ]
        return _real(outputs, self._new)


def _real(samples: list[list[Array]], tensors: list[Tensor]) -> _Values:
    return [[to_real(sample[number], tensor) for sample in samples] for number, tensor in enumerate(tensors)]
