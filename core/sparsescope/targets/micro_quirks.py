"""Limits of single kernels in TFLite Micro, which take more than a line of its table to state."""

import math

from sparsescope.targets.kernel_limits import assumes_symmetry
from sparsescope.targets.kernels import RESULT, Site
from sparsescope.targets.rules import Fault, Harm

_LSTM_OPERANDS = 24
# The weights and biases of the four gates, and the two states.
_LSTM_NEEDED = frozenset({*range(9), *range(12, 16), 18, 19})


def lacks_scales(site: Site) -> bool:
    return not any(tensor.is_quantized for tensor in site.tensors(0))


def has_stale_multiplier(site: Site) -> bool:
    """LiteRT works a depthwise convolution's multiplier out from the shapes, but Micro reads it."""
    data, weights = site.shape(0), site.shape(1)
    return bool(data and weights and data[-1] * site.op.option("depth_multiplier", 0) != weights[-1])


def has_empty_bias_slot(site: Site) -> bool:
    return len(site.op.inputs) > 2 and site.op.inputs[2] is None


def has_stray_bias_scale(site: Site) -> bool:
    """Whether the bias's scale is off the product of the operands' scales by over 2% of the result's."""
    tensors = site.tensors(0, 1, 2, RESULT)
    if [tensor.scale_count for tensor in tensors] != [1] * 4:
        return False
    data, weights, bias, result = (tensor.step[0] for tensor in tensors)
    return abs(data * weights - bias) > 0.02 * result


def has_fine_result(site: Site) -> bool:
    """HARD_SWISH works at 1/128 of its input's scale, and cannot scale up from there."""
    scales = [tensor.step[0] for tensor in site.tensors(0, RESULT) if tensor.scale_count]
    return len(scales) == 2 and scales[0] >= 128 * scales[1]


def has_missized_state(site: Site) -> bool:
    """An SVDF keeps a value for each of its time weights."""
    return site.shape(4)[1:] != (math.prod(site.shape(2)),)


def is_not_plain_lstm(site: Site) -> bool:
    filled = {slot for slot, tensor in enumerate(site.op.inputs) if tensor is not None}
    is_diagonal = site.op.option("diagonal_recurrent_tensors")
    return bool(len(site.op.inputs) != _LSTM_OPERANDS or filled != _LSTM_NEEDED or is_diagonal)


def has_sized_intermediates(site: Site) -> bool:
    return any(site.model.tensors[tensor].elements for tensor in site.op.intermediates or () if tensor is not None)


def has_scattered_axes(site: Site) -> bool:
    axes, rank = site.integers(1), len(site.shape(0))
    if axes is None or not axes.size or not rank:
        return False
    places = {axis % rank for axis in axes.tolist()}
    return bool(max(places) - min(places) >= len(places))


def has_negative_axes(site: Site) -> bool:
    axes = site.integers(1)
    return axes is not None and bool((axes < 0).any())


def is_not_plain_slice(site: Site) -> bool:
    """STRIDED_SLICE reads one range per axis. It ignores new axes, an ellipsis and `offset`, and checks the shape."""
    op, shape = site.op, site.shape(0)
    begin, end, strides = (site.integers(slot) for slot in (1, 2, 3))
    if begin is None or end is None or strides is None:
        return False
    if not begin.size == end.size == strides.size == len(shape) or not strides.all():
        return True
    for axis, extent in enumerate(shape):
        masks = {name for name in ("begin", "end", "ellipsis", "new_axis") if op.option(f"{name}_mask", 0) >> axis & 1}
        start, stop = None if "begin" in masks else int(begin[axis]), None if "end" in masks else int(end[axis])
        is_whole = range(extent)[start : stop : int(strides[axis])] == range(extent)
        is_shifted = op.option("offset") and start and stop is not None
        if "new_axis" in masks or ("ellipsis" in masks and not is_whole) or is_shifted:
            return True
    return False


def unset_padding(site: Site) -> Fault | None:
    """SPACE_TO_BATCH_ND never sets its padding value, so it pads with what the arena held: 0 on a device."""
    pads = site.integers(2)
    if pads is None or not pads.any():
        return None
    # Padding at the end may only fill the last block, and be cropped again.
    fault = assumes_symmetry(RESULT)(site) if pads[::2].any() else None
    return Fault(fault.harm if fault else Harm.RISKY, "padding")


def has_sizeless_result(site: Site) -> bool:
    """RESHAPE works out a stored extent of -1, and reads the shape [0] of old converters as a scalar's."""
    return site.op.kind != "RESHAPE" and min(site.shape(RESULT), default=1) < 1
