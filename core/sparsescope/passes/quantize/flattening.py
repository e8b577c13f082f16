"""Gives a RESHAPE to each quantized FC that would flatten its own input, which the GPU gets wrong."""

import numpy as np

from sparsescope.model import Buffer, DType, Op, Tensor, ops
from sparsescope.model.edit import Edit
from sparsescope.model.weights import weights_of
from sparsescope.passes.base import Job
from sparsescope.targets import gpu


def flatten_first(job: Job) -> None:
    """For the selected layers of the model as the job has changed it so far."""
    uses = (use for weight in job.weights if job.selects_weight(weight) for use in weight.uses)
    layers = [use for use in uses if use.op.kind == ops.FULLY_CONNECTED and use.is_filter]
    if all(use.op.option("keep_num_dims") for use in layers):
        return
    model = job.edit.finish()
    edit, flattened = Edit(model), dict[tuple[int | None, int], Tensor]()
    for use in sorted(layers, key=lambda use: model.places[use.op.id]):
        op = model.ops[use.op.id]
        weight = weights_of(model).of(op, use.slot)
        if weight is None or not weight.tensor.is_quantized or not gpu.flattening_fault(model, op):
            continue
        width = weight.tensor.shape[-1]
        if (key := (op.input(0), width)) not in flattened:
            flattened[key] = _rows(edit, op, width)
        edit.set_input(op, 0, flattened[key])
        job.note(job.model.op_label(use.op), "a RESHAPE now lays out its input, as the GPU needs", applied=True)
    if flattened:
        job.replace_model(edit.finish())


def _rows(edit: Edit, op: Op, width: int) -> Tensor:
    data = edit.tensor(op.inputs[0] or 0)
    signature = (-1, width) if min(data.dynamic_shape) < 0 else None
    shape = max(1, data.elements // width), width
    rows = edit.add_tensor(
        op, data, f"rows{data.id}", shape=shape, shape_signature=signature, buffer=None, is_variable=False
    )
    wanted = Tensor(0, "", DType.INT32, (2,), buffer=Buffer.of(np.array([-1, width], np.int32).tobytes()))
    edit.add_op(op, "RESHAPE", [data, edit.add_tensor(op, wanted, f"shape{data.id}")], rows)
    return rows
