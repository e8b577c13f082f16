"""Older forms of a quantized layer that compute the same."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparsescope.model import Buffer, DType, Model, Op, Options, Subgraph, Tensor, ops
from sparsescope.model.biases import ACTIVATION
from sparsescope.model.kinds import Release, needed_version
from sparsescope.model.releases import op_needs
from sparsescope.model.tensor import quantization
from sparsescope.passes.base import Job
from sparsescope.sparse.layout import Array, Shape

_BIAS_SLOT = 2
_BIAS_TYPE = "quantized_bias_type"
_BIAS_TYPES = {DType.FLOAT32: DType.FLOAT32, DType.INT8: DType.INT32, DType.INT16: DType.INT64}
_POINTWISE = {"padding": "VALID", "stride_w": 1, "stride_h": 1, "dilation_w_factor": 1, "dilation_h_factor": 1}
_NO_OLDER_FORM = "no older op computes the same"


class Refusal(Exception):
    """Why an op stays as it is."""


class Layers:
    def __init__(self, job: Job, release: Release) -> None:
        self._job, self._model, self._edit, self._release = job, job.model, job.edit, release
        # What readers shared, they still share.
        self._widened: dict[object, Buffer | None] = {}
        self._copies: dict[object, Tensor] = {}

    def rewrite(self, op: Op) -> str:
        """Takes no more steps than the release asks for, and says which. Raises Refusal."""
        data, weights, result = self._operands(op)
        steps, bias = [], self._model.operand(op, _BIAS_SLOT)
        if op.options and op.option(_BIAS_TYPE) == "INT64" and bias and bias.dtype is DType.INT64:
            op = op.with_options(op.options.kind, **{_BIAS_TYPE: "FLOAT32"})  # which stands for unset
            steps.append("no longer names its bias type, which is the default")
        if weights.dtype is DType.INT4 and not self._runs(op, data, weights):
            weights = self._as_int8(weights)
            steps.append("its int4 weights are stored as int8")
        is_convolved = op.kind == ops.FULLY_CONNECTED and not self._runs(op, data, weights)
        if is_convolved:
            self._require_convolvable(op, data, weights, result)
            options = Options("Conv2DOptions", {**_POINTWISE, ACTIVATION: op.option(ACTIVATION, "NONE")})
            units, width = weights.shape
            new, weights = replace(op, kind="CONV_2D", options=options), _shaped(weights, (units, 1, 1, width))
            if not self._runs(new, _shaped(data, (1, 1, 1, width)), weights):
                raise Refusal(_NO_OLDER_FORM)
            steps.append("now a 1x1 convolution")
        elif not self._runs(op, data, weights):
            raise Refusal(_NO_OLDER_FORM)
        if self._rounds_otherwise(op, data, weights, is_convolved):
            self._job.changes_rounding()
            steps.append("some kernels round this form in another way")
        stored = self._stored(op, weights)
        if is_convolved:
            self._convolve(op, new, data, stored, result)
        else:
            self._edit.set_op(op.with_input(ops.FILTER_SLOT, stored.id))
        return "; ".join(steps)

    def _operands(self, op: Op) -> tuple[Tensor, Tensor, Tensor]:
        model = self._model
        data, weights, result = model.operand(op, 0), model.operand(op, ops.FILTER_SLOT), model.result(op)
        is_layer = op.kind in (ops.FULLY_CONNECTED, "CONV_2D", "DEPTHWISE_CONV_2D")
        if not (is_layer and data and weights and result and weights.is_quantized) or weights.quantization_details:
            raise Refusal(_NO_OLDER_FORM)
        weight = self._job.weights.of(op, ops.FILTER_SLOT)
        if weight and weight.tensor.is_sparse:
            raise Refusal("its weights are sparse; put densify before this step")
        if weights.buffer is None or weights.is_variable:
            raise Refusal("its weights are not constant")
        return data, weights, result

    def _runs(self, op: Op, data: Tensor, weights: Tensor) -> bool:
        """Whether the release would run the op on these tensors in place of its own."""
        own = {tensor: self._model.tensors[tensor] for tensor in op.inputs + op.outputs if tensor is not None}
        alone = Model((Subgraph(tuple((own | {data.id: data, weights.id: weights}).values()), (op,), (), ()),))
        needs = op_needs(alone, replace(op, version=needed_version(alone, op)))
        return all(need.is_met_by(self._release) for need in needs)

    def _require_convolvable(self, op: Op, data: Tensor, weights: Tensor, result: Tensor) -> None:
        assert weights.quantization is not None
        bias = self._model.operand(op, _BIAS_SLOT)
        is_plain = weights.dtype is DType.INT8 and ops.weights_format(op) == "DEFAULT" and not op.option("quant_spec")
        is_matrix = len(weights.shape) == 2 and weights.elements > 0 and weights.quantization.axis == 0
        has_types = data.dtype is result.dtype and data.dtype in _BIAS_TYPES
        has_scales = weights.scale_count == weights.shape[0] if is_matrix else False
        if not (is_plain and has_scales and has_types and (data.dtype.is_float or data.scale_count == 1)):
            raise Refusal(_NO_OLDER_FORM)
        if bias and bias.dtype is not _BIAS_TYPES[data.dtype]:
            raise Refusal(f"no older convolution takes its {bias.dtype} bias")

    def _rounds_otherwise(self, op: Op, data: Tensor, weights: Tensor, is_convolved: bool) -> bool:
        if weights.dtype is not self._model.tensors[weights.id].dtype:  # int4 and int8 have different kernels
            return True
        if not is_convolved or not data.dtype.is_float:
            return is_convolved and data.dtype is DType.INT16
        # Outside XNNPACK, a hybrid convolution rounds its input asymmetrically exactly when its scales differ.
        assert weights.quantization is not None and weights.quantization.scale is not None
        return bool(op.option("asymmetric_quantize_inputs")) != bool(np.ptp(weights.quantization.scale))

    def _as_int8(self, weights: Tensor) -> Tensor:
        wide = replace(weights, dtype=DType.INT8)
        if weights.storage_key not in self._widened:
            self._widened[weights.storage_key] = wide.with_values(weights.values().astype(np.int8)).buffer
        return replace(wide, buffer=self._widened[weights.storage_key])

    def _stored(self, op: Op, weights: Tensor) -> Tensor:
        """The changed weights take the place of the old, unless something else reads those."""
        if weights is self._model.tensors[weights.id]:
            return weights
        if len(self._model.readers[weights.id]) == 1 and weights.id not in self._model.exposed:
            self._edit.set_tensor(weights)
            return weights
        key = weights.id, weights.shape, weights.dtype
        if key not in self._copies:
            self._copies[key] = self._edit.add_tensor(op, weights, weights.name)
        return self._copies[key]

    def _convolve(self, op: Op, convolution: Op, data: Tensor, weights: Tensor, result: Tensor) -> None:
        """Each row becomes an image of its own, since a hybrid op picks a scale for each row or image."""
        units, width = weights.shape[0], weights.shape[-1]
        rows, is_free = ops.input_rows(self._model, op)
        images, convolved = (
            self._activation(op, like, (rows, 1, 1, channels), (-1, 1, 1, channels) if is_free else None)
            for like, channels in ((data, width), (result, units))
        )
        self._edit.add_op(op, "RESHAPE", [data, self._ints(op, (-1, 1, 1, width))], images)
        bias = self._model.operand(op, _BIAS_SLOT) or self._zero_bias(op, data, weights)
        self._edit.set_op(replace(convolution, inputs=(images.id, weights.id, bias.id), outputs=(convolved.id,)))
        self._edit.add_op(op, "RESHAPE", [convolved, self._result_shape(op, data, units)], result, after=True)

    def _result_shape(self, op: Op, data: Tensor, units: int) -> Tensor:
        leading = data.dynamic_shape[:-1] if op.option("keep_num_dims") else (-1,)
        free = sum(extent < 0 for extent in leading)
        if free <= 1:
            # An app may resize the batch even where the file does not call it free.
            return self._ints(op, (*leading, units) if free or not leading else (-1, *leading[1:], units))
        rank = len(leading) + 1
        whole, front, shape = (self._new(op, DType.INT32, (length,)) for length in (rank, rank - 1, rank))
        add = self._edit.add_op
        add(op, "SHAPE", [data], whole, options=Options("ShapeOptions", {"out_type": "INT32"}))
        add(op, "SLICE", [whole, self._ints(op, (0,)), self._ints(op, (rank - 1,))], front)
        add(op, "CONCATENATION", [front, self._ints(op, (units,))], shape, options=Options("ConcatenationOptions"))
        return shape

    def _zero_bias(self, op: Op, data: Tensor, weights: Tensor) -> Tensor:
        """Older convolutions insist on one."""
        assert weights.quantization is not None and weights.quantization.scale is not None
        scales = None if data.dtype.is_float else quantization(weights.quantization.scale * data.step[0])
        dtype = _BIAS_TYPES[data.dtype]
        return self._constant(op, np.zeros(weights.shape[0], dtype.numpy), dtype, quantization=scales)

    def _activation(self, op: Op, like: Tensor, shape: Shape, signature: Shape | None) -> Tensor:
        return self._new(op, like.dtype, shape, shape_signature=signature, quantization=like.quantization)

    def _ints(self, op: Op, values: Shape) -> Tensor:
        key = self._model.places[op.id][0], values
        if key not in self._copies:
            self._copies[key] = self._constant(op, np.array(values, np.int32), DType.INT32)
        return self._copies[key]

    def _constant(self, op: Op, values: Array, dtype: DType, **fields: Any) -> Tensor:
        return self._new(op, dtype, values.shape, buffer=Buffer.of(values.tobytes()), **fields)

    def _new(self, op: Op, dtype: DType, shape: Shape, **fields: Any) -> Tensor:
        return self._edit.add_tensor(op, Tensor(0, "", dtype, shape, **fields), "backport")


def _shaped(tensor: Tensor, shape: Shape) -> Tensor:
    return replace(tensor, shape=shape, shape_signature=None)
