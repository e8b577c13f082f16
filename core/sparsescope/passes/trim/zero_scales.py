"""Mends blockwise weights whose pruned blocks got a scale of zero, which XNNPACK refuses."""

from dataclasses import replace

import numpy as np

from sparsescope.model.weights import Weight
from sparsescope.passes.base import Job
from sparsescope.passes.trim.copies import Copies
from sparsescope.targets.xnnpack import refuses_scales
from sparsescope.text import counted

# The smallest normal float16.
_SMALL_SCALE = 2.0**-14


def mend_zero_scales(job: Job) -> None:
    """Such a block means zeros whatever it stores. It now stores zeros, so that any scale means the same."""
    sharers: dict[int, list[Weight]] = {}
    for weight in job.weights:
        if weight.scales:
            sharers.setdefault(weight.scales.id, []).append(_as_edited(job, weight))
    copies = Copies(job.edit)
    for scales_id, group in sharers.items():
        if not any(map(refuses_scales, group)) or not all(map(job.selects_weight, group)):
            continue
        scales = job.edit.tensor(scales_id)
        old = scales.values()
        job.edit.set_tensor(copies.holding(scales, np.where(old == 0, _SMALL_SCALE, old).astype(old.dtype)))
        for weight in group:
            stored, zero, scale = weight.numbers()
            values = np.where(scale == 0, 0 if zero is None else zero, stored).astype(stored.dtype)
            job.edit.set_tensor(copies.holding(weight.tensor, values))
            blocks = counted(old.size - int(np.count_nonzero(old)), "empty block")
            job.applied(weight.tensor, f"the scale of {blocks} is no longer zero, which XNNPACK refuses")


def _as_edited(job: Job, weight: Weight) -> Weight:
    scales, zero_points = (grid and job.edit.tensor(grid.id) for grid in (weight.scales, weight.zero_points))
    return replace(weight, tensor=job.edit.tensor(weight.id), scales=scales, zero_points=zero_points)
