"""The rows that a layer multiplies by its weights: its inputs as they are for an FC, and patches for a convolution."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sparsescope.fitting.layer import Layer
from sparsescope.sparse.layout import Array


class Window(NamedTuple):
    """Each pair is for the height and the width."""

    taps: tuple[int, int]
    strides: tuple[int, int]
    dilations: tuple[int, int]
    is_padded: bool


class Reading(NamedTuple):
    """How a layer reads its input. An FC has no window."""

    width: int
    groups: int
    window: Window | None

    @classmethod
    def of(cls, layer: Layer) -> "Reading":
        op, shape, groups = layer.op, layer.weight.tensor.shape, layer.arrangement.groups
        if len(shape) == 2:
            return cls(shape[1], groups, None)
        strides = op.option("stride_h", 1), op.option("stride_w", 1)
        dilations = op.option("dilation_h_factor", 1), op.option("dilation_w_factor", 1)
        is_padded = op.option("padding", "SAME") == "SAME"
        return cls(layer.data.shape[-1], groups, Window((shape[1], shape[2]), strides, dilations, is_padded))

    def places(self, values: Array, padding: float) -> Array:
        """A view whose leading axes are those of the layer's result, and whose last two are its taps."""
        if self.window is None:
            return values.reshape(-1, 1, 1, self.width, 1, 1)
        taps, strides, dilations, is_padded = self.window
        spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
        if is_padded and max(spans) > 1:
            height, width = values.shape[1:3]
            rows, columns = (
                max(0, (extent - 1) // stride * stride + span - extent)
                for extent, stride, span in zip((height, width), strides, spans, strict=True)
            )
            padded = np.full((len(values), height + rows, width + columns, self.width), padding, values.dtype)
            padded[:, rows // 2 : rows // 2 + height, columns // 2 : columns // 2 + width] = values
            values = padded
        windows = sliding_window_view(values, spans, (1, 2))
        return np.asarray(windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]])

    def grouped(self, patches: Array) -> Array:
        """From [row, channel, tap, tap] to [group, row, input], with the inputs in the order of the weights."""
        split = patches.reshape(len(patches), self.groups, self.width // self.groups, -1)
        return split.transpose(1, 0, 3, 2).reshape(self.groups, len(patches), -1)
