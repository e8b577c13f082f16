"""Gives int8 activations their scales, one for each group of tensors that ops tie together."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from sparsescope.model import DType, Tensor
from sparsescope.model.kinds.scaling import Step
from sparsescope.model.tensor import quantization

Range = tuple[float, float]
STEPS = 255
# A tensor that stays below this on the data is as good as dead, and kernels refuse the scale that it would get.
_NARROWEST = 1e-12


def step_for(low: float, high: float) -> Step:
    """Zero is always a whole step, so that padding and ReLU are exact."""
    low, high = min(low, 0), max(high, 0)
    scale = float(np.float32((high - low if high - low > _NARROWEST else 1) / STEPS))
    return scale, round(-low / scale) - 128


def as_int8(tensor: Tensor, step: Step) -> Tensor:
    return replace(tensor, dtype=DType.INT8, quantization=quantization(*step))


class Groups:
    """Tensors that share a step. A group is pinned if its step is given, and otherwise spans its members' ranges."""

    def __init__(self, ranges: Mapping[int, Range]) -> None:
        self._ranges = dict(ranges)
        self._pinned: dict[int, Step] = {}
        self._leaders: dict[int, int] = {}

    def pin(self, tensor: int, step: Step) -> None:
        self._pinned[self._leader(tensor)] = step

    def pinned(self, tensor: int) -> Step | None:
        return self._pinned.get(self._leader(tensor))

    def forget_range(self, tensor: int) -> None:
        self._ranges[self._leader(tensor)] = 0, 0

    def join(self, tensors: Iterable[int]) -> None:
        """None of them may be pinned."""
        first, *others = dict.fromkeys(map(self._leader, tensors))
        ranges = [self._ranges.get(leader, (0, 0)) for leader in (first, *others)]
        self._ranges[first] = min(low for low, _ in ranges), max(high for _, high in ranges)
        self._leaders.update(dict.fromkeys(others, first))

    def step(self, tensor: int) -> Step:
        return self.pinned(tensor) or step_for(*self._ranges[self._leader(tensor)])

    def _leader(self, tensor: int) -> int:
        while tensor in self._leaders:
            tensor = self._leaders[tensor]
        return tensor
