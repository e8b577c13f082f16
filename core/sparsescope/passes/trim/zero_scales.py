"""Mends blockwise weights whose pruned blocks got a scale of zero, which XNNPACK refuses."""

import numpy as np

from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job
from sparsescope.targets.xnnpack import refuses_scales
from sparsescope.text import counted

# The smallest normal float16.
_SMALL_SCALE = 2.0**-14


def mend_zero_scales(job: Job) -> None:
    """Such a block means zeros whatever it stores. It now stores zeros, so that any scale means the same."""
    sharers: dict[int, list[Weight]] = {}
    for weight in job.weights:
        if weight.scales:
            sharers.setdefault(weight.scales.id, []).append(weight)
    for scales_id, group in sharers.items():
        if not any(map(refuses_scales, group)) or not all(map(job.selects_weight, group)):
            continue
        scales = job.model.tensors[scales_id]
        old = scales.values()
        job.edit.set_tensor(scales.with_values(np.where(old == 0, _SMALL_SCALE, old).astype(old.dtype)))
        for weight in group:
            stored, zero, scale = weight.numbers()
            values = np.where(scale == 0, 0 if zero is None else zero, stored).astype(stored.dtype)
            job.edit.set_tensor(weight.tensor.with_values(values, weight.tensor.layout))
            blocks = counted(old.size - int(np.count_nonzero(old)), "empty block")
            job.applied(weight.tensor, f"the scale of {blocks} is no longer zero, which XNNPACK refuses")
