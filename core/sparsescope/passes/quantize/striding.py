"""Takes the stride out of each quantized 1x1 convolution, since the GPU gets such a layer wrong."""

from sparsescope.model import DType, Op, Options
from sparsescope.model.edit import Edit
from sparsescope.model.weights import weights_of
from sparsescope.passes.base import Job


def stride_first(job: Job) -> None:
    """A pool with a window of one picks the same places. For the selected layers, as the job has changed them."""
    uses = (use for weight in job.weights if job.selects_weight(weight) for use in weight.uses)
    strided = [use.op for use in uses if use.op.kind == "CONV_2D" and use.is_filter and _strides(use.op) != (1, 1)]
    if not strided:
        return
    model, moved = job.edit.finish(), False
    edit = Edit(model)
    for source in strided:
        op = model.ops[source.id]
        weights, data, result = model.operand(op, 1), model.operand(op, 0), model.result(op)
        if not (weights and data and result and weights_of(model).of(op, 1)) or len(result.shape) != 4:
            continue
        if not weights.is_quantized or weights.shape[1:3] != (1, 1) or data.dtype not in (DType.FLOAT32, DType.INT8):
            continue
        signature = result.shape_signature and (*result.shape_signature[:3], *data.shape[3:])
        shape = (*result.shape[:3], *data.shape[3:])
        picked = edit.add_tensor(
            op, data, f"strided{result.id}", shape=shape, shape_signature=signature, buffer=None, is_variable=False
        )
        rows, columns = _strides(op)
        window = {"padding": "VALID", "stride_h": rows, "stride_w": columns, "filter_height": 1, "filter_width": 1}
        edit.add_op(op, "MAX_POOL_2D", [data], picked, options=Options("Pool2DOptions", window))
        edit.set_op(op.with_options("Conv2DOptions", stride_h=1, stride_w=1))
        edit.set_input(op, 0, picked)
        job.note(job.model.op_label(source), "a pool now takes its stride, as the GPU needs", applied=True)
        moved = True
    if moved:
        job.replace_model(edit.finish())


def _strides(op: Op) -> tuple[int, int]:
    return op.option("stride_h", 1), op.option("stride_w", 1)
