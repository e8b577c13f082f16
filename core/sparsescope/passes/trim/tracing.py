"""Follows channels through each op that keeps them apart. Any other op keeps all of its channels."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from sparsescope.model import DType, Op, Tensor, ops
from sparsescope.model.biases import bias_place
from sparsescope.model.weights import Weight
from sparsescope.passes.base import LEFT_OUT, Job
from sparsescope.passes.trim.constants import Layer, clamped, layer_levels, only_zeros, weighted_sums
from sparsescope.passes.trim.liveness import Liveness
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array
from sparsescope.sparse.masks import row_chunks

_COPYING = "MAX_POOL_2D AVERAGE_POOL_2D RESIZE_NEAREST_NEIGHBOR SQUEEZE EXPAND_DIMS"
_KEEPING_ZERO = "RELU RELU6 RELU_N1_TO_1 LEAKY_RELU QUANTIZE DEQUANTIZE"
_OTHER_UNARY = """
    ABS CAST COS ELU EXP GELU HARD_SWISH L2_POOL_2D LOG LOGISTIC NEG RELU_0_TO_1 RESIZE_BILINEAR RSQRT SIN SQRT
    SQUARE TANH
"""
_BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE"
_REDUCING = "MEAN SUM REDUCE_MAX REDUCE_MIN"
_LARGEST_COPY = 1024
_MOST_CHANNELS = 1 << 24


class NotUnderstood(Exception):
    """The op is not in a form whose channels can be followed. The message, if any, says how."""


class Operand(NamedTuple):
    """A small constant whose last axis follows the channels of `axis`, such as a bias."""

    op: Op
    slot: int
    axis: Hashable


class Tracer:
    """The axes of `liveness` are tensor ids for activations, and (storage, axis) for filters."""

    def __init__(self, job: Job, *, cuts_hybrid_inputs: bool) -> None:
        self.liveness = Liveness()
        self.layers: list[Layer] = []
        self.operands: list[Operand] = []
        # Ops whose shape or padding operand, or depth multiplier, follows the channels.
        self.counting_ops: list[Op] = []
        # For each layer's op, the levels of the columns that it can fold into its bias.
        self.foldable: dict[int, Array] = {}
        self.unused_columns: dict[int, int] = {}
        self.stopped_filters: dict[int, str] = {}
        self._job, self._model = job, job.model
        self._cuts_hybrid_inputs = cuts_hybrid_inputs
        self._levels: dict[int, Array] = {}
        self._bias_adders: set[int] = set()
        self._followed: set[tuple[int, int]] = set()

    def run(self) -> None:
        rules: dict[str, Callable[[Op], None]] = {
            **dict.fromkeys(f"{_COPYING} {_KEEPING_ZERO} {_OTHER_UNARY}".split(), self._unary),
            **dict.fromkeys(_BINARY.split(), self._binary),
            **dict.fromkeys(_REDUCING.split(), self._reduce),
            **dict.fromkeys((ops.FULLY_CONNECTED, "CONV_2D", "TRANSPOSE_CONV"), self._mix),
            **dict.fromkeys(("PAD", "PADV2"), self._pad),
            "DEPTHWISE_CONV_2D": self._depthwise,
            "CONCATENATION": self._concatenate,
            "RESHAPE": self._reshape,
            "SHAPE": self._batch_size,
        }
        model, behind = self._model, self._job.weights.behind
        for op in model.ops.values():
            checkpoint()
            if op.output in behind or op.id in self._bias_adders:
                continue
            try:
                if op.kind not in rules or len(op.outputs) != 1:
                    raise NotUnderstood
                rules[op.kind](op)
            except NotUnderstood as stop:
                reason = f"{model.op_label(op)} {str(stop) or 'needs all of its channels'}"
                for tensor in (*op.inputs, *op.outputs):
                    self.liveness.pin(tensor, reason)
                if op.kind in ops.FILTER_OPS and (weight := self._job.weights.of(op, ops.FILTER_SLOT)):
                    self.stopped_filters[weight.id] = reason
        for tensor in model.exposed:
            self.liveness.pin(tensor, "they are an input or an output of the graph")
        self._pin_shared_constants()
        self.liveness.solve()

    def cuts_hybrid_range(self) -> bool:
        """Whether a hybrid op loses an input that is not zero, which may have set the range that it rounds by."""
        inputs = [layer.data for layer in self.layers if layer.is_hybrid]
        return any(self._levels_of(data)[~self.liveness.keep[data.id]].any() for data in inputs)

    @staticmethod
    def axis_of(weight: Weight, axis: int) -> Hashable:
        """Tensors that share a buffer share its axes, so that they still share it when cut."""
        tensor = weight.tensor
        return tensor.buffer, tensor.shape, axis % len(tensor.shape)

    def _pin_shared_constants(self) -> None:
        """A constant is cut in place only if every tensor on its buffer is, for every reader."""
        for group in self._job.weights.sharers.values():
            if reason := next(filter(None, (self._sharing_obstacle(weight, group[0]) for weight in group)), None):
                for weight in group:
                    for axis in range(len(weight.tensor.shape)):
                        self.liveness.pin(self.axis_of(weight, axis), reason)

    def _sharing_obstacle(self, weight: Weight, first: Weight) -> str | None:
        if weight.is_filter and not self._job.selects_weight(weight):
            return f"{weight.tensor.label} is {LEFT_OUT}"
        if weight.is_exposed or (weight is not first and weight.tensor.storage_key != first.tensor.storage_key):
            return f"the bytes of {weight.tensor.label} have another use too"
        other = next((use for use in weight.uses if (use.op.id, use.slot) not in self._followed), None)
        return other and f"{self._model.op_label(other.op)} reads all of {weight.tensor.label}"

    # Operands

    def _activation(self, tensor: Tensor | None) -> Tensor:
        if tensor is None or not tensor.shape or not 0 < tensor.shape[-1] <= _MOST_CHANNELS:
            raise NotUnderstood
        is_plain = not (tensor.is_variable or tensor.scale_count > 1 or tensor.quantization_details)
        is_made = tensor.id in self._model.producers or tensor.id in self._model.exposed
        if not is_plain or not is_made or tensor.id in self._job.weights.behind:
            raise NotUnderstood
        if len(tensor.dynamic_shape) != len(tensor.shape) or tensor.dynamic_shape[-1] < 0:
            raise NotUnderstood("has a dynamic number of channels")
        self.liveness.add(tensor.id, tensor.shape[-1])
        return tensor

    def _ends(self, op: Op, slot: int = 0) -> tuple[Tensor, Tensor]:
        return self._activation(self._model.operand(op, slot)), self._activation(self._model.result(op))

    def _cuttable(self, op: Op, slot: int) -> Weight:
        weight = self._job.weights.of(op, slot)
        if weight is None or not weight.tensor.shape:
            raise NotUnderstood("has weights that are not constant")
        tensor = weight.tensor
        if weight.shuffle or (tensor.is_sparse and weight.is_read_directly):
            raise NotUnderstood("reads shuffled or sparse weights, so trim before that step")
        if tensor.dtype.bits < 8 or tensor.quantization_details:
            raise NotUnderstood(f"has {tensor.dtype} weights that are packed in groups")
        weight.validate()
        return weight

    def _integers(self, op: Op, slot: int) -> Array:
        tensor = op.input(slot)
        weight = None if tensor is None else self._job.weights.stored.get(tensor)
        if weight is None or weight.tensor.dtype not in (DType.INT32, DType.INT64) or weight.tensor.is_sparse:
            raise NotUnderstood("takes its axes or shape from a computed tensor")
        return weight.values()

    def _follow_operand(self, op: Op, slot: int, weight: Weight, axis: Hashable) -> None:
        # What cannot be copied for this op alone, or would cost too much to, is cut alike for all of its readers.
        if weight.chain or (len(weight.tensor.shape) > 1 and weight.tensor.stored_bytes > _LARGEST_COPY):
            self._follow_axis(op, slot, weight, -1, axis)
        else:
            self.operands.append(Operand(op, slot, axis))

    def _follow_axis(
        self, op: Op, slot: int, weight: Weight, axis: int, channels: Hashable, index: Array | None = None
    ) -> Hashable:
        own = self.liveness.add(self.axis_of(weight, axis), weight.tensor.shape[axis])
        self.liveness.tie(own, channels, index)
        self._followed.add((op.id, slot))
        return own

    def _levels_of(self, tensor: Tensor) -> Array:
        known = self._levels.get(tensor.id)
        return np.full(tensor.shape[-1], np.nan) if known is None else known

    def _set_levels(self, tensor: Tensor, levels: Array) -> None:
        if not np.isnan(levels).all():
            self._levels[tensor.id] = levels

    def _carry_levels(self, op: Op, data: Tensor, result: Tensor, levels: Array, *, copies: bool) -> None:
        if copies and _moves_zero(data, result):
            return
        same_steps = data.dtype is result.dtype and data.is_quantized == result.is_quantized
        if not (copies and same_steps and (not data.is_quantized or data.step == result.step)):
            levels = only_zeros(levels)
        is_fused = op.option("fused_activation_function", "NONE") != "NONE"
        self._set_levels(result, only_zeros(levels) if is_fused else levels)

    # Rules. Each checks the op's form before it adds any constraint.

    def _unary(self, op: Op) -> None:
        data, result = self._ends(op)
        if data.shape[-1] != result.shape[-1]:
            raise NotUnderstood
        self.liveness.tie(data.id, result.id)
        self._pin_other_inputs(op)
        if (levels := self._levels.get(data.id)) is None:
            return
        if op.kind in ("RELU", "RELU6") and not result.is_quantized:
            self._set_levels(result, clamped(levels, op.kind))
        elif op.kind in f"{_COPYING} {_KEEPING_ZERO}".split():
            self._carry_levels(op, data, result, levels, copies=op.kind in _COPYING.split())

    def _pin_other_inputs(self, op: Op) -> None:
        for tensor in op.inputs[1:]:
            self.liveness.pin(tensor, f"{self._model.op_label(op)} takes them as a parameter")

    def _binary(self, op: Op) -> None:
        result = self._activation(self._model.result(op))
        operands = [self._model.operand(op, slot) for slot in range(len(op.inputs))]
        followed: list[tuple[int, Tensor | Weight]] = []
        for slot, operand in enumerate(operands):
            if operand is None or operand.shape[-1:] not in ((), (1,), result.shape[-1:]):
                raise NotUnderstood
            is_constant = operand.id in self._job.weights.behind
            if operand.shape[-1:] == result.shape[-1:] and result.shape[-1] > 1:
                followed.append((slot, self._cuttable(op, slot) if is_constant else self._activation(operand)))
            elif not is_constant and (not operand.shape or operand.dynamic_shape[-1] < 0):
                raise NotUnderstood("has an operand of unknown shape")
        if len(operands) != 2 or not followed:
            raise NotUnderstood
        for slot, operand in enumerate(operands):
            if operand and slot not in dict(followed):
                self.liveness.pin(operand.id, "it is broadcast")
        for slot, source in followed:
            if isinstance(source, Weight):
                self._follow_operand(op, slot, source, result.id)
            else:
                self.liveness.tie(source.id, result.id)
        known = [self._levels[tensor] == 0 for tensor in op.inputs if tensor in self._levels and tensor is not None]
        if op.kind in ("ADD", "SUB") and len(known) == len(followed) == 2:
            self._set_levels(result, np.where(known[0] & known[1], 0.0, np.nan))
        elif op.kind == "MUL" and known and len(followed) == 2:
            self._set_levels(result, np.where(np.logical_or.reduce(known), 0.0, np.nan))

    def _reduce(self, op: Op) -> None:
        data, result = self._ends(op)
        rank = len(data.shape)
        if data.shape[-1] != result.shape[-1] or (self._integers(op, 1) % rank == rank - 1).any():
            raise NotUnderstood
        self.liveness.tie(data.id, result.id)
        if data.id in self._levels and not data.is_quantized:
            self._carry_levels(op, data, result, self._levels[data.id], copies=op.kind != "SUM")

    def _concatenate(self, op: Op) -> None:
        result = self._activation(self._model.result(op))
        parts = [self._activation(self._model.operand(op, slot)) for slot in range(len(op.inputs))]
        widths, rank = [part.shape[-1] for part in parts], len(result.shape)
        joins_channels = op.option("axis", 0) % rank == rank - 1
        if not parts or ({sum(widths)} if joins_channels else set(widths)) != {result.shape[-1]}:
            raise NotUnderstood
        for part, end in zip(parts, np.cumsum(widths), strict=True):
            self.liveness.tie(part.id, result.id, np.arange(end - part.shape[-1], end) if joins_channels else None)
        if joins_channels and any(part.id in self._levels for part in parts):
            levels = np.concatenate([self._levels_of(part) for part in parts])
            self._carry_levels(op, result, result, levels, copies=not result.is_quantized)

    def _pad(self, op: Op) -> None:
        data, result = self._ends(op)
        amounts = self._integers(op, 1)
        if amounts.shape != (len(data.shape), 2) or amounts.min() < 0:
            raise NotUnderstood
        if data.shape[-1] + amounts[-1].sum() != result.shape[-1]:
            raise NotUnderstood
        index = np.arange(data.shape[-1]) + amounts[-1, 0]
        self.liveness.tie(data.id, result.id, index)
        self._pin_other_inputs(op)
        self.counting_ops.append(op)
        if op.kind == "PAD":
            levels = np.zeros(result.shape[-1])
            levels[index] = np.nan if _moves_zero(data, result) else only_zeros(self._levels_of(data))
            self._set_levels(result, levels)

    def _reshape(self, op: Op) -> None:
        data, result = self._ends(op)
        narrow, wide = sorted((data, result), key=lambda tensor: tensor.shape[-1])
        if wide.shape[-1] % narrow.shape[-1] or data.elements != result.elements:
            raise NotUnderstood("regroups its channels")
        if op.input(1) is not None:
            shape_op, slot = self.shape_source(op)
            if self._integers(shape_op, slot).size != (len(result.shape) if shape_op is op else 1):
                raise NotUnderstood
        index = np.arange(wide.shape[-1]) % narrow.shape[-1]
        self.liveness.tie(wide.id, narrow.id, index)
        self.counting_ops.append(op)
        if data.id in self._levels and narrow is data:
            self._carry_levels(op, data, result, self._levels[data.id][index], copies=True)

    def shape_source(self, op: Op) -> tuple[Op, int]:
        """The op and slot of the constant that ends in the channel count of this op's result."""
        slot = 0 if op.kind == "TRANSPOSE_CONV" else 1
        shape = op.input(slot)
        pack = None if shape is None else self._model.producers.get(shape)
        if shape is None or pack is None or pack.kind != "PACK" or not pack.inputs:
            return op, slot
        is_private = len(self._model.readers[shape]) == 1 and shape not in self._model.exposed
        return (pack, len(pack.inputs) - 1) if is_private else (op, slot)

    def _batch_size(self, op: Op) -> None:
        """Keras reads the batch size off a SHAPE, which does not depend on the channels."""
        data = self._model.operand(op, 0)
        if data is None or len(data.shape) < 2 or op.output is None or op.output in self._model.exposed:
            raise NotUnderstood
        for reader, slot in self._model.readers.get(op.output, ()):
            ignores_end = any(reader.option(mask) for mask in ("end_mask", "ellipsis_mask", "new_axis_mask"))
            if reader.kind != "STRIDED_SLICE" or slot != 0 or ignores_end:
                raise NotUnderstood
            if [self._integers(reader, bound).tolist() for bound in (1, 2, 3)] != [[0], [1], [1]]:
                raise NotUnderstood

    def _layer(self, op: Op, output_axis: int) -> Layer:
        slots = ops.FILTER_OPS[op.kind]
        data, result = self._ends(op, slots.data)
        weight = self._cuttable(op, ops.FILTER_SLOT)
        biased_op, slot = bias_place(self._model, op)
        bias = None if biased_op.input(slot) is None else self._cuttable(biased_op, slot)
        if biased_op is not op:
            products, result = self._ends(biased_op)
            if products.shape != result.shape:
                raise NotUnderstood
        shape = weight.tensor.shape
        if len(shape) != (2 if op.kind == ops.FULLY_CONNECTED else 4) or shape[output_axis] != result.shape[-1]:
            raise NotUnderstood
        if (bias and bias.tensor.shape != result.shape[-1:]) or weight.tensor.scale_count not in (
            0,
            1,
            shape[output_axis],
        ):
            raise NotUnderstood
        is_valid = op.option("padding", "SAME") == "VALID" or shape[1:3] == (1, 1)
        is_unpadded = op.kind == ops.FULLY_CONNECTED or (is_valid and op.kind != "TRANSPOSE_CONV")
        return Layer(op, data, result, weight, bias, ops.is_hybrid(self._model, op), is_unpadded, biased_op, slot)

    def _add_layer(self, layer: Layer, output_axis: int) -> Hashable:
        op = layer.op
        self.layers.append(layer)
        if layer.is_hybrid and not self._cuts_hybrid_inputs:
            # A zero never sets the range by which a hybrid op rounds its input, so zeros may still go.
            self.liveness.pin(
                layer.data.id,
                f"{self._model.op_label(op)} is hybrid, and hybrid_inputs is off",
                self._levels_of(layer.data) != 0,
            )
        if layer.biased_op is not op:
            self._bias_adders.add(layer.biased_op.id)
            self.liveness.tie(op.output, layer.result.id)
        if layer.bias:
            self._follow_operand(layer.biased_op, layer.bias_slot, layer.bias, layer.result.id)
        return self._follow_axis(op, ops.FILTER_SLOT, layer.filter, output_axis, layer.result.id)

    def _depthwise(self, op: Op) -> None:
        layer = self._layer(op, -1)
        inputs, outputs = layer.data.shape[-1], layer.result.shape[-1]
        if outputs % inputs:
            raise NotUnderstood
        self._add_layer(layer, -1)
        index = np.arange(outputs) // (outputs // inputs)
        if inputs == 1:
            self.counting_ops.append(op)
        else:
            self.liveness.tie(layer.result.id, layer.data.id, index)
        taps = layer.filter.numbers().real().reshape(-1, outputs)
        levels = self._levels_of(layer.data)[index]
        sums = taps.sum(0, np.float64) * (levels if layer.sums_constants_exactly else only_zeros(levels))
        sums[~taps.any(0)] = 0
        if not np.isnan(sums).all():
            self._set_levels(layer.result, layer_levels(layer, sums))

    def _mix(self, op: Op) -> None:
        """An op in which every output channel may read every input channel."""
        layer = self._layer(op, 0)
        channels, columns = layer.data.shape[-1], layer.filter.tensor.shape[-1]
        if columns % channels or (columns != channels and op.kind != ops.FULLY_CONNECTED):
            raise NotUnderstood("groups its channels")
        if op.kind == "TRANSPOSE_CONV":
            if self._integers(*self.shape_source(op)).size not in (1, 4):
                raise NotUnderstood
            self.counting_ops.append(op)
        index = None if columns == channels else np.arange(columns) % channels
        rows = self._add_layer(layer, 0)
        inputs = self._follow_axis(op, ops.FILTER_SLOT, layer.filter, -1, layer.data.id, index)
        bits = _used_columns(layer.filter)
        needed = bits
        if layer.data.id in self._levels:
            levels = np.tile(self._levels[layer.data.id], columns // channels)
            levels = levels if layer.sums_constants_exactly else only_zeros(levels)
            bits = bits & np.packbits(np.isnan(levels))
            can_fold = layer.bias is not None and not layer.bias.chain
            self.foldable[op.id] = levels if can_fold else only_zeros(levels)
            needed = needed & np.packbits(np.isnan(self.foldable[op.id]))
        else:
            levels = np.zeros(0)
        self.liveness.need(rows, inputs, needed)
        self.unused_columns[layer.filter.id] = columns - int(np.bitwise_count(np.bitwise_or.reduce(needed, 0)).sum())
        steady = np.asarray(~bits.any(1))
        if steady.any():
            sums = np.full(steady.size, np.nan)
            sums[steady] = weighted_sums(layer, steady, levels)
            self._set_levels(layer.result, layer_levels(layer, sums))


def _moves_zero(data: Tensor, result: Tensor) -> bool:
    """Whether a kernel that copies stored integers turns a zero into another value."""
    return data.is_quantized and result.is_quantized and data.step[1] != result.step[1]


def _used_columns(weight: Weight) -> Array:
    """For each output channel, a bit per input channel that it multiplies by anything but zero."""
    numbers, shape = weight.numbers(scaled=False), weight.tensor.shape
    parts = []
    for rows in row_chunks(shape[0], weight.tensor.elements // shape[0]):
        used = numbers.part(rows).nonzero()
        parts.append(np.packbits(used if len(shape) == 2 else used.any((1, 2)), axis=1))
    return np.concatenate(parts)
