"""Rounds weights to a form. Large ones go in runs of rows that fit the cache, on several threads."""

from dataclasses import replace

import numpy as np

from sparsescope.model import Tensor
from sparsescope.model.tensor import quantization
from sparsescope.model.weights import Weight
from sparsescope.passes.quantize.forms import Form
from sparsescope.progress import parallel_map
from sparsescope.solvers.grids import nearest
from sparsescope.sparse.layout import Array

_RUN_ELEMENTS = 1 << 17


def rounded(weight: Weight, form: Form, finest: Array | None = None) -> Tensor | None:
    """The weight's tensor in this form, with no scale below `finest`. None if the form cannot hold its values."""
    numbers, tensor = weight.numbers(), replace(weight.tensor, dtype=form.dtype, quantization=None)
    if form.dtype.is_float:
        with np.errstate(over="ignore"):
            halves = numbers.real().astype(form.dtype.numpy)
        return tensor.with_values(halves) if np.isfinite(halves).all() else None
    steps = np.empty(tensor.shape, np.int8)
    axis, rows = form.axis or 0, form.scale_count(tensor)
    scales = np.empty(rows, np.float32)
    length = max(1, _RUN_ELEMENTS * rows // tensor.elements)

    def round_run(start: int) -> None:
        run = slice(start, start + length)
        place = (*[slice(None)] * axis, slice(None) if form.axis is None else run)
        real = np.moveaxis(numbers.part(place).real(), axis, 0)
        matrix = real.reshape(len(scales[run]), -1).astype(np.float32, copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            found = nearest(matrix, form.grid)
            assert found.scales is not None
            if finest is not None and (found.scales[:, 0] < finest[run]).any():
                found = nearest(matrix, replace(form.grid, fixed=np.maximum(found.scales, finest[run, None])))
            np.moveaxis(steps[place], axis, 0)[...] = found.weights.reshape(real.shape)
        assert found.scales is not None
        scales[run] = found.scales[:, 0]

    parallel_map(round_run, range(0, rows, length), is_slow=tensor.elements > 16 * _RUN_ELEMENTS)
    if not np.isfinite(scales).all():
        return None
    return replace(tensor, quantization=quantization(scales, axis=axis)).with_values(steps)
