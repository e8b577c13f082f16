"""Nets of the form "producer -> ops -> reader", in which the same few channels meet one fate."""

from dataclasses import replace

import numpy as np

from sparsescope.model import DType, Options, Tensor
from sparsescope.model.tensor import quantization
from tests.nets import Net, pruned

CHANNELS = 16
# Scattered, so that a cut in the wrong place shows. They repeat every 8, so that a reshape may halve the channels.
CHOSEN = [1, 2, 5, 9, 10, 13]
# On both sides of the clamps at 1 and 6, and of the end of the int8 range at about 2.
LEVELS = np.array([0.25, 0.5, 0.75, 1.25, 1.5, 7])
BIASES = {"zero": 0 * LEVELS, "positive": LEVELS, "negative": -LEVELS}
BORDER = [[0, 0], [1, 1], [2, 0], [0, 0]]
_BINARY_TABLES = {"ADD": "AddOptions", "SUB": "SubOptions", "MUL": "MulOptions", "DIV": "DivOptions"}
# The int8 kernels of these ops accept no other steps.
_FIXED_STEPS = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0), "SOFTMAX": (1 / 256, -128)}


def dense(shape, seed=1):
    return pruned(shape, 0, seed=seed)


def ignoring(shape, columns, seed=5):
    weights = dense(shape, seed)
    weights[..., columns] = 0
    return weights


class Chain(Net):
    """With the fate "ignored", readers ignore the chosen channels. With any other, producers make them constant."""

    def __init__(self, kind="float", fate="ignored", width=4):
        self.is_unsigned = kind == "uint8"
        super().__init__("int8" if self.is_unsigned else kind)
        self.fate = fate
        self.x = self.data((1, 4, width, 3))

    def _activation_fields(self):
        if self.is_unsigned:
            return {"dtype": DType.UINT8, "quantization": quantization(1 / 64, 125)}
        return super()._activation_fields()

    def weights(self, values, axis=0, name=None, per_channel=None):
        if not self.is_unsigned or not isinstance(values, np.ndarray):
            return super().weights(values, axis, name, per_channel)
        scale = np.abs(values).max() / 100
        stored = (np.round(values / scale) + 120).astype(np.uint8)
        return self.constant(name or f"w{self.layers}", stored, quantization=quantization(scale, 120))

    def bias(self, data, weights, channels, values=True):
        return values if isinstance(values, Tensor) else super().bias(data, weights, channels, values)

    def alias(self, tensor, shape=None):
        """Another tensor on the same buffer."""
        fields = {"buffer": tensor.buffer, "quantization": tensor.quantization}
        return self.tensor("alias", shape or tensor.shape, tensor.dtype, **fields)

    def changed(self, tensor, **fields):
        return self.update(replace(tensor, **fields))

    def stepped(self, tensor, scale, zero_point):
        """The tensor with other quantization steps, if it has any."""
        return self.changed(tensor, quantization=quantization(scale, zero_point)) if tensor.is_quantized else tensor

    def fused(self, tensor, activation):
        """Fuses an activation into the op that was added last, which makes `tensor`."""
        op = self._ops[-1]
        self._ops[-1] = op.with_options(op.options.kind, fused_activation_function=activation)
        return tensor

    # Layers

    def producer(self, layer="conv", *, above_zero=False, levels=None, **options):
        """A layer whose filter is named "producer". With `above_zero`, the channels that vary are positive."""
        shape, axis = {"fc": ((CHANNELS, self.x.elements), 0), "depthwise": ((1, 3, 3, CHANNELS), 3)}.get(
            layer, ((CHANNELS, 3, 3, 3), 0)
        )
        values, bias = dense(shape, seed=self.layers), self.rng.uniform(-0.2, 0.2, CHANNELS)
        if above_zero:
            values, bias = values / 10, bias + 1
        if self.fate in BIASES:
            np.moveaxis(values, axis, 0)[CHOSEN] = 0
            bias[CHOSEN] = BIASES[self.fate] if levels is None else levels
        x = self.other(1) if layer == "depthwise" else self.x
        return getattr(self, layer)(x, self.weights(values, axis, "producer"), **{"bias": bias, **options})

    def other(self, channels=CHANNELS, name="other"):
        """A layer whose channels all vary, whatever the fate."""
        return self.conv(self.x, self.weights(dense((channels, 3, 3, 3), self.layers + 40), name=name))

    def reader_weights(self, *shape):
        is_chosen = np.isin(np.arange(shape[-1]) % CHANNELS, CHOSEN)
        return self.weights(ignoring(shape, is_chosen & (self.fate == "ignored")), name="reader")

    def reader(self, x, **options):
        """A layer that does not pad."""
        if len(x.shape) != 4:
            return self.fc(x, self.reader_weights(4, x.shape[-1]), keep_num_dims=True, **options)
        window = (min(2, extent) for extent in x.shape[1:3])
        return self.conv(x, self.reader_weights(4, *window, x.shape[-1]), padding="VALID", **options)

    def padding_reader(self, x):
        return self.conv(x, self.reader_weights(4, 3, 3, x.shape[-1]), padding="SAME")

    def upsample(self, x, weights, shape=None):
        """A TRANSPOSE_CONV of stride 2, whose output shape may be given as a tensor."""
        result = self.activation((1, 2 * x.shape[1], 2 * x.shape[2], weights.shape[0]))
        inputs = [shape or self.ints(result.shape), weights, x, self.bias(x, weights, weights.shape[0])]
        options = Options("TransposeConvOptions", {"stride_w": 2, "stride_h": 2, "padding": "SAME"})
        return self.op("TRANSPOSE_CONV", inputs, [result], options, version=3)

    # Ops between the layers

    def apply(self, kind, x, *parameters, shape=None, table=None, **fields):
        result = self.activation(x.shape if shape is None else shape)
        if kind in _FIXED_STEPS:
            result = self.stepped(result, *_FIXED_STEPS[kind])
        return self.op(kind, [x, *parameters], [result], table and Options(table, fields))

    def convert(self, kind, x, dtype, steps=None):
        result = self.tensor("converted", x.shape, dtype, quantization=steps and quantization(*steps))
        return self.op(kind, [x], [result])

    def operand(self, *shape):
        """A constant of the activations' type, well away from zero."""
        values, fields = self.rng.uniform(0.5, 1.5, shape), self._activation_fields()
        if not fields:
            return self.constant("operand", np.asarray(values, np.float32))
        return self.constant("operand", np.asarray(np.round(values * 64) - 3, np.int8), **fields)

    def binary(self, kind, a, b):
        return self.apply(kind, a, b, shape=np.broadcast_shapes(a.shape, b.shape), table=_BINARY_TABLES.get(kind))

    def padded_pool(self, x, kind):
        window = {"padding": "SAME", "stride_w": 1, "stride_h": 1, "filter_width": 3, "filter_height": 3}
        return self.apply(kind, x, table="Pool2DOptions", **window)

    def resize(self, x, kind):
        table = f"{kind.title().replace('_', '')}Options"
        return self.apply(kind, x, self.ints([6, 8]), shape=(1, 6, 8, x.shape[-1]), table=table)

    def squeeze(self, x):
        return self.apply("SQUEEZE", x, shape=[extent for extent in x.shape if extent > 1], table="SqueezeOptions")

    def expand(self, x, axis):
        return self.apply("EXPAND_DIMS", x, self.ints(axis), shape=np.expand_dims(np.empty(x.shape), axis).shape)

    def reduce(self, x, kind, axes, keep_dims=False):
        shape = np.empty(x.shape, bool).any(tuple(axes), keepdims=keep_dims).shape
        return self.apply(kind, x, self.ints(axes), shape=shape, table="ReducerOptions", keep_dims=keep_dims)

    def pad_with_value(self, x, amounts):
        shape = [extent + sum(pair) for extent, pair in zip(x.shape, amounts, strict=True)]
        return self.apply("PADV2", x, self.ints(amounts), self.operand(), shape=shape)

    def reshape(self, x, shape, *, by="operand"):
        """`by` is "operand", "options", or a tensor that holds the shape."""
        result = np.empty(x.shape).reshape(shape).shape
        if by == "options":
            return self.apply("RESHAPE", x, shape=result, table="ReshapeOptions", new_shape=shape)
        return self.apply("RESHAPE", x, self.ints(shape) if by == "operand" else by, shape=result)

    # Integers that are computed at run time

    def integers(self, kind, inputs, shape, table=None, **fields):
        return self.op(kind, inputs, [self.tensor(kind.lower(), shape, DType.INT32)], table and Options(table, fields))

    def computed(self, values):
        return self.integers("NEG", [self.ints(np.negative(values))], np.shape(values))

    def shape_of(self, x):
        return self.integers("SHAPE", [x], (len(x.shape),), "ShapeOptions", out_type="INT32")

    def sliced(self, vector, bounds, shape, **masks):
        inputs = [vector, *(self.ints([bound]) for bound in bounds)]
        return self.integers("STRIDED_SLICE", inputs, shape, "StridedSliceOptions", **masks)

    def batch_and(self, x, *extents):
        """A shape as Keras computes it: the batch size of `x`, packed with constants."""
        parts = [self.sliced(self.shape_of(x), (0, 1, 1), (), shrink_axis_mask=1), *map(self.ints, extents)]
        return self.integers("PACK", parts, (len(parts),), "PackOptions", values_count=len(parts))
