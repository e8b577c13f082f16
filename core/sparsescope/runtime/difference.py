"""How far the outputs of two runs are apart."""

from typing import NamedTuple

import numpy as np

from sparsescope.data.values import has_steps, to_real
from sparsescope.model import Tensor
from sparsescope.runner.distance import Distance, distance
from sparsescope.runtime.bench import Bench, Run
from sparsescope.runtime.checks import Check
from sparsescope.runtime.scores import classes_of, score_output
from sparsescope.sparse.layout import Array

# Summing in another order moves a float32 result about 1e-7 per layer; dropped weights move it far more.
FLOAT_TOLERANCE = 1e-4
HALF_TOLERANCE = 2e-3


def tolerance(tensor: Tensor) -> float:
    """The error that the order of a sum explains. A step of int8 is far more, and plain integers are exact."""
    if tensor.dtype.is_float and tensor.dtype.bits < 32:
        return HALF_TOLERANCE
    is_real = tensor.dtype.is_float or has_steps(tensor) or tensor.dtype.label.startswith("complex")
    return FLOAT_TOLERANCE if is_real else 0.0


class Gap(NamedTuple):
    """For one output of one entry point. `responds` is whether it changes with the inputs in the reference."""

    entry: int
    tensor: Tensor
    distance: Distance
    responds: bool

    @property
    def is_rounding(self) -> bool:
        return self.distance.worst <= tolerance(self.tensor)


class Difference(NamedTuple):
    gaps: list[Gap]
    top1_agreement: float | None
    # Where the error is largest, and where top-1 was taken. They are named only if there is a choice.
    signature: str = ""
    top1_signature: str = ""

    @property
    def error(self) -> float:
        """The worst of any value."""
        return max((gap.distance.worst for gap in self.gaps), default=0.0)

    @property
    def overall(self) -> float:
        """The root mean square, for the output where that is largest."""
        return max((gap.distance.overall for gap in self.gaps), default=0.0)

    def noted_in(self, check: Check) -> Check:
        return check._replace(
            error=self.error,
            top1_agreement=self.top1_agreement,
            signature=self.signature,
            top1_signature=self.top1_signature,
        )

    @property
    def is_rounding(self) -> bool:
        return all(gap.is_rounding for gap in self.gaps)


def difference(bench: Bench, reference: Run, result: Run) -> Difference | None:
    """On real values, over the samples that both runs reached. None if either failed."""
    if reference.outputs is None or result.outputs is None:
        return None
    gaps, agreement, top1_signature = [], None, ""
    labels = [entry.label if len(reference.entries) > 1 else "" for entry in reference.entries]
    for number, (old_entry, new_entry) in enumerate(zip(reference.entries, result.entries, strict=True)):
        count = min(len(reference.outputs[number]), len(result.outputs[number]))
        old, new = (real_outputs(run, number, count) for run in (reference, result))
        for (_, tensor), a, b in zip(new_entry.outputs, old, new, strict=False):
            found = distance(a, b)
            responds = not bench.is_varied[number] or _varies(a, tensor)
            gaps.append(Gap(number, tensor, found, responds and found.compared > 0))
        scored = score_output(old_entry, old) if bench.given[number] else None
        if agreement is None and scored is not None and scored < len(new):
            agreement, top1_signature = _agreement(old[scored], new[scored]), labels[number]
    worst = max(gaps, key=lambda gap: gap.distance.worst, default=None)
    return Difference(gaps, agreement, labels[worst.entry] if worst and worst.distance.worst else "", top1_signature)


def real_outputs(run: Run, entry: int, count: int | None = None) -> list[list[Array]]:
    """For each output of an entry point, its values in each of the first samples."""
    assert run.outputs is not None
    samples = run.outputs[entry][:count]
    return [
        [to_real(sample[n], tensor) for sample in samples] for n, (_, tensor) in enumerate(run.entries[entry].outputs)
    ]


def _varies(values: list[Array], tensor: Tensor) -> bool:
    found = Distance(values)
    for other in values[1:]:
        found.add(values[0], other)
        if found.worst > tolerance(tensor):
            return True
    return False


def _agreement(old: list[Array], new: list[Array]) -> float | None:
    if any(a.size != b.size for a, b in zip(old, new, strict=True)):
        return None
    return float(
        np.mean([np.mean(classes_of(a) == classes_of(b.reshape(a.shape))) for a, b in zip(old, new, strict=True)])
    )
