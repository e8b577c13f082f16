"""What a layer makes of inputs that are the same for every sample. Levels here have one value per channel."""

from typing import NamedTuple

import numpy as np

from sparsescope.model import DType, Op, Tensor
from sparsescope.model.weights import Weight
from sparsescope.passes.trim.levels import activated
from sparsescope.sparse.layout import Array, Mask

# Kernels round a result differently when it lies this close to halfway between two steps.
_TIE_MARGIN = 0.01


class Layer(NamedTuple):
    """An op that multiplies `data` by a constant filter and adds an optional constant bias."""

    op: Op
    data: Tensor
    result: Tensor
    filter: Weight
    bias: Weight | None
    is_hybrid: bool
    # Whether every tap of the filter always meets real input, and never padding.
    is_unpadded: bool
    # The op that takes the bias, applies the activation and gives `result`: `op` itself, or an ADD after it.
    biased_op: Op
    bias_slot: int

    @property
    def sums_constants_exactly(self) -> bool:
        return self.is_unpadded and not self.is_hybrid


def layer_levels(layer: Layer, sums: Array) -> Array:
    """The levels of a layer's result, from the real sums of its products."""
    weights = layer.filter.tensor
    scales = weights.quantization.scale if weights.quantization else None
    if layer.result.is_quantized and layer.data.is_quantized and scales is not None and scales.size:
        # Integer kernels take the bias in steps of the products, whatever scale it is labelled with.
        product_step = layer.data.step[0] * scales.astype(np.float64)
        biased = sums + (layer.bias.values().ravel() * product_step if layer.bias else 0)
        return _requantized(layer, biased, product_step)
    if layer.result.is_quantized:
        return sums * np.nan
    biased = sums + (layer.bias.numbers().real().ravel() if layer.bias else 0)
    levels = activated(biased, layer.biased_op)
    return np.where(np.isfinite(levels), levels, np.nan)


def _requantized(layer: Layer, biased: Array, product_step: Array) -> Array:
    scale, zero_point = layer.result.step
    if not scale > 0 or not layer.result.dtype.is_integer:
        return biased * np.nan
    bounds = np.iinfo(layer.result.dtype.numpy)
    steps = activated(biased, layer.biased_op) / scale
    steps = np.clip(steps, bounds.min - zero_point, bounds.max - zero_point)
    is_sure: Mask = np.abs(steps - np.round(steps)) < 0.5 - _TIE_MARGIN - product_step / scale
    if layer.result.dtype is DType.INT16:  # its kernels shorten the multiplier
        is_sure = np.zeros(steps.shape, bool)
    return np.where(is_sure | (steps == 0), np.round(steps) * scale, np.nan)


def weighted_sums(layer: Layer, rows: Mask, levels: Array) -> Array:
    """For some rows of the filter, the real sum of its products with the constant inputs."""
    columns = np.flatnonzero(np.nan_to_num(levels))
    if not columns.size or not rows.any():
        return np.zeros(np.count_nonzero(rows))
    real = layer.filter.numbers().part(np.flatnonzero(rows)).real()[..., columns]
    sums: Array = (real.astype(np.float64) @ levels[columns]).reshape(len(real), -1).sum(1)
    return sums


def folded_bias(layer: Layer, levels: Array) -> Array:
    """The stored bias with the products of these constant inputs added to it."""
    assert layer.bias is not None
    bias = layer.bias.values()
    if not layer.data.is_quantized:
        return np.asarray(bias + weighted_sums(layer, np.ones(bias.size, bool), levels), bias.dtype)
    columns = np.flatnonzero(np.nan_to_num(levels))
    numbers = layer.filter.numbers(scaled=False)
    taps = numbers.stored[..., columns].astype(np.int64)
    if numbers.zero is not None:
        taps -= numbers.zero[..., columns]
    steps = np.round(levels[columns] / layer.data.step[0]).astype(np.int64)
    return np.asarray(bias + (taps @ steps).reshape(bias.size, -1).sum(1), bias.dtype)
