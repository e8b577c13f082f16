"""A layer's weights as the solvers take them, and their solutions as tensors again."""

from dataclasses import dataclass, replace

import numpy as np

from sparsescope.data.values import has_steps
from sparsescope.model import DType, Model, Op, Quantization, Tensor
from sparsescope.model.kinds import kind_of
from sparsescope.model.ops import is_grouped
from sparsescope.model.tensor import quantization
from sparsescope.model.weights import Weight, weights_of
from sparsescope.solvers.grids import Grid, nearest
from sparsescope.solvers.problem import Solution
from sparsescope.sparse.layout import Array, Shape

# Sparse kernels get -128 wrong, and the int8 format rules it out.
STEP_RANGES = {DType.INT8: (-127, 127), DType.INT4: (-8, 7), DType.INT16: (-32767, 32767)}
_FITTED_RANKS = {"FULLY_CONNECTED": 2, "CONV_2D": 4, "DEPTHWISE_CONV_2D": 4}
# H has this many cells squared.
_MOST_INPUTS = 8192
# Leaves room in an int32 sum for the products.
_LARGEST_BIAS_STEPS = 1 << 30


@dataclass(frozen=True)
class Arrangement:
    """How a filter's values become [group, output, input]."""

    shape: Shape
    output_axis: int
    groups: int

    def matrix(self, values: Array) -> Array:
        return np.moveaxis(values, self.output_axis, 0).reshape(
            self.groups, self.shape[self.output_axis] // self.groups, -1
        )

    def filter(self, matrix: Array) -> Array:
        others = (extent for axis, extent in enumerate(self.shape) if axis != self.output_axis)
        return np.moveaxis(matrix.reshape(self.shape[self.output_axis], *others), 0, self.output_axis)


@dataclass(frozen=True, eq=False)
class Layer:
    """An op that multiplies `data` by constant weights. `bias` is None unless it is a constant of its own."""

    model: Model
    op: Op
    data: Tensor
    weight: Weight
    bias: Weight | None
    arrangement: Arrangement

    def matrix(self) -> Array:
        return self.arrangement.matrix(self.weight.numbers().real()).astype(np.float32, copy=False)

    def real_bias(self) -> Array:
        """[group, output]. Zeros where there is none to refit."""
        groups, outputs = self.arrangement.groups, self.weight.tensor.shape[self.arrangement.output_axis]
        if self.bias is None:
            return np.zeros((groups, outputs // groups), np.float32)
        if not self.bias.tensor.dtype.is_integer:
            return self.bias.numbers().real().reshape(groups, -1)
        # Integer kernels take the bias in steps of the products, whatever scale it is labelled with.
        assert self.weight.tensor.quantization is not None
        steps = self.data.step[0] * np.asarray(self.weight.tensor.quantization.scale)
        return np.asarray(self.bias.values() * steps, np.float32).reshape(groups, -1)

    @property
    def grid(self) -> Grid | None:
        """What the stored weights can hold. None for floats."""
        weight, tensor = self.weight, self.weight.tensor
        if tensor.dtype.is_float:
            return None
        dtype = DType.INT8 if weight.is_mislabelled_int8 else tensor.dtype
        if self._takes_new_scales:
            return Grid(*STEP_RANGES[dtype], per_output=tensor.scale_count > 1)
        numbers = weight.numbers()
        assert numbers.scale is not None
        lowest = -(1 << dtype.bits - 1) if dtype.label.startswith("int") else 0
        zeros = np.zeros(1) if numbers.zero is None else numbers.zero
        scales = np.where(numbers.scale == 0, 1, numbers.scale).astype(np.float32)
        low, high = lowest - int(zeros.min()), lowest + (1 << dtype.bits) - 1 - int(zeros.max())
        return Grid(low, high, fixed=self.arrangement.matrix(scales))

    @property
    def _takes_new_scales(self) -> bool:
        """Other forms keep their scales and zero points, as do integer weights whose bias cannot change with them."""
        weight, tensor = self.weight, self.weight.tensor
        is_symmetric = weight.is_mislabelled_int8 or (tensor.dtype in STEP_RANGES and not tensor.has_zero_point)
        is_per_output = tensor.quantization is not None and tensor.quantization.axis == self.arrangement.output_axis
        slots = kind_of(self.op).filter
        assert slots is not None
        is_bias_tied = self.data.is_quantized and self.bias is None and self.op.input(slots.bias) is not None
        return (
            is_symmetric
            and (tensor.scale_count == 1 or (tensor.scale_count > 1 and is_per_output))
            and not is_bias_tied
        )

    def rounded(self, weights: Array, bias: Array | None = None) -> Solution:
        """Real weights as this layer can store them."""
        grid = self.grid
        return (nearest(weights, grid) if grid else Solution(weights))._replace(bias=bias)

    def holding(self, solution: Solution) -> list[Tensor]:
        """The tensors that change when the layer takes a solution that lies on its grid."""
        stored, bias = self.weight.tensor, self.real_bias()
        if solution.bias is not None:  # an output with no weights keeps its bias, so that a zero channel stays one
            bias = np.where(solution.weights.any(-1) | self.matrix().any(-1), solution.bias, bias)
        values, tensors = solution.weights, []
        if solution.scales is not None and self._takes_new_scales:
            values, scales = self._with_room_for(bias, values, solution.scales)
            scales = scales.reshape(-1)[: stored.scale_count]
            assert stored.quantization is not None
            parameters = replace(stored.quantization, scale=scales, min=None, max=None)
            stored = replace(stored, quantization=parameters)
            tensors += self._unpacked_forms(parameters)
        values = self.arrangement.filter(values)
        if (
            solution.scales is not None
            and (zero := self.weight.numbers(scaled=False).zero if stored.has_zero_point else None) is not None
        ):
            values = values + zero
        values = values.astype(np.int8).view(np.uint8) if self.weight.is_mislabelled_int8 else values + 0
        tensors.append(stored.with_values(values.astype(stored.dtype.numpy), stored.layout))
        return [*tensors, self._bias_tensor(bias.reshape(-1), stored)] if self.bias else tensors

    def _with_room_for(self, bias: Array, steps: Array, scales: Array) -> tuple[Array, Array]:
        """An integer bias counts steps of the products, so a row of tiny weights may need a coarser scale."""
        if self.bias is None or not self.bias.tensor.dtype.is_integer:
            return steps, scales.astype(np.float32)
        least = finest_scales(bias, self.data)[..., None]
        wider = np.maximum(scales, least if self.weight.tensor.scale_count > 1 else least.max()).astype(np.float32)
        return np.rint(steps * (scales / wider)), wider

    def _unpacked_forms(self, parameters: Quantization) -> list[Tensor]:
        results = (self.model.result(op) for op in self.weight.chain)
        return [replace(result, quantization=parameters) for result in results if result and result.is_quantized]

    def _bias_tensor(self, real: Array, weights: Tensor) -> Tensor:
        assert self.bias is not None
        tensor = self.bias.tensor
        if not tensor.dtype.is_integer:
            return tensor.with_values(real.astype(tensor.dtype.numpy).reshape(tensor.shape), tensor.layout)
        return integer_bias(tensor, real, self.data, weights)


def finest_scales(bias: Array, data: Tensor) -> Array:
    """For each output, the smallest scale of its weights at which an int32 still holds its real bias."""
    return np.asarray(np.abs(bias) / (data.step[0] * _LARGEST_BIAS_STEPS))


def integer_bias(tensor: Tensor, real: Array, data: Tensor, weights: Tensor) -> Tensor:
    """The tensor holding a real bias in steps of the layer's products. It is flat, so its scales lie along axis 0."""
    assert weights.quantization is not None and weights.quantization.scale is not None
    steps, bounds = np.float32(data.step[0]) * weights.quantization.scale, np.iinfo(tensor.dtype.numpy)
    values = np.clip(np.rint(real / steps.astype(np.float64)), bounds.min, bounds.max).astype(tensor.dtype.numpy)
    return replace(tensor, quantization=quantization(steps)).reshaped(values.shape).with_values(values)


def layer_of(model: Model, op: Op) -> Layer | None:
    """None unless the op has a filter of plain numbers that fits its data."""
    slots, weights = kind_of(op).filter, weights_of(model)
    weight, data = (weights.of(op, slots.weights), model.operand(op, slots.data)) if slots else (None, None)
    if slots is None or weight is None or data is None or weight.shuffle:
        return None
    tensor = weight.tensor
    has_scales = tensor.scale_count > 0 or weight.scales is not None
    if len(tensor.shape) <= max(slots.output_axis, slots.input_axis) or not (tensor.dtype.is_float or has_scales):
        return None
    outputs, channels = tensor.shape[slots.output_axis], data.shape[-1] if data.shape else 1
    groups = 1 if slots.mixes_channels else channels
    if is_grouped(model, op):
        groups = channels // max(1, tensor.shape[slots.input_axis])
    if not tensor.dtype.bits or groups < 1 or outputs % groups:
        return None
    bias = weights.of(op, slots.bias)
    if bias and not _can_refit(bias, data, tensor, outputs):
        bias = None
    return Layer(model, op, data, weight, bias, Arrangement(tensor.shape, slots.output_axis, groups))


def _can_refit(bias: Weight, data: Tensor, weights: Tensor, outputs: int) -> bool:
    is_own = len(bias.uses) == 1 and not bias.is_exposed and bias.tensor.elements == outputs
    counts_products = has_steps(data) and weights.scale_count > 0 and not bias.chain
    return is_own and (bias.tensor.dtype.is_float or counts_products)


def why_not_fitted(layer: Layer, subgraph: int) -> str | None:
    """`subgraph` is the one that the data is for."""
    model, op, weight = layer.model, layer.op, layer.weight
    if _FITTED_RANKS.get(op.kind) != len(weight.tensor.shape):
        return f"{op.kind} is not fitted"
    if model.places[op.id][0] != subgraph:
        return "the data is not for its subgraph"
    if len(weight.uses) > 1 or weight.is_exposed or len(weights_of(model).sharers[weight.tensor.buffer]) > 1:
        return "its weights are shared"
    if layer.data.id in weights_of(model).behind or not (layer.data.dtype.is_float or has_steps(layer.data)):
        return "its input is not real values that the data sets"
    if weight.tensor.elements // weight.tensor.shape[layer.arrangement.output_axis] > _MOST_INPUTS:
        return f"each of its outputs has over {_MOST_INPUTS:,} weights"
    return None
