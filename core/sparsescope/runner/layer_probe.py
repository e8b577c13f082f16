"""Compares two models tensor by tensor. It lives in a child, and only its totals come back."""

from collections.abc import Sequence
from typing import NamedTuple

from sparsescope.data.values import to_real, to_stored
from sparsescope.model import Tensor
from sparsescope.runner.channels import aligned
from sparsescope.runner.distance import Distance
from sparsescope.runner.engines import Array, Program, load

_HELD_BYTES = 128 << 20
# For each tensor, its real values in each sample.
_Values = list[list[Array]]


class Distances(NamedTuple):
    """From the first model's tensor to the second's, and to what the second's op makes of the first's inputs."""

    running: Distance
    own: Distance


class LayerProbe:
    """All three programs give the paired tensors in order. `forced` also takes them, after the model's inputs."""

    def __init__(self, programs: Sequence[Program], pairs: list[tuple[Tensor, Tensor]], has_state: bool) -> None:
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
                self._compare(_real(old, self._old), _real(new, self._new), after_inputs[start:number])
                start, old, new = number, [], []

    def totals(self) -> list[Distances | None]:
        """None for a tensor whose two forms have shapes that cannot be matched."""
        return self._found

    def _compare(self, old: _Values, new: _Values, inputs: list[list[Array]]) -> None:
        references = [aligned(a, b) for a, b in zip(old, new, strict=True)]
        own = self._run_forced(inputs, references, new)
        if not self._has_state and any(a[0].size != b[0].size for a, b in zip(old, new, strict=True)):
            # Without the errors of earlier layers, channels that are nearly alike are told apart.
            references = [aligned(a, b) for a, b in zip(old, own, strict=True)]
            own = self._run_forced(inputs, references, new)
        for number, reference in enumerate(references):
            if reference is not None:
                found = self._found[number] or Distances(Distance(reference), Distance(reference))
                self._found[number] = found
                for expected, running, alone in zip(reference, new[number], own[number], strict=True):
                    found.running.add(expected, running)
                    found.own.add(expected, alone)

    def _run_forced(self, inputs: list[list[Array]], references: list[list[Array] | None], new: _Values) -> _Values:
        given = [reference or values for reference, values in zip(references, new, strict=True)]
        outputs = [
            self._forced.call(0, [*sample, *(to_stored(v[n], t) for v, t in zip(given, self._new, strict=True))])
            for n, sample in enumerate(inputs)
        ]
        return _real(outputs, self._new)


def _real(samples: list[list[Array]], tensors: list[Tensor]) -> _Values:
    return [[to_real(sample[number], tensor) for sample in samples] for number, tensor in enumerate(tensors)]
