"""Between real values and the integers that a quantized tensor holds."""

import numpy as np

from sparsescope.model import Tensor
from sparsescope.sparse.layout import Array


def has_steps(tensor: Tensor) -> bool:
    """Whether the tensor is quantized as a whole, with a scale that means something."""
    return tensor.dtype.is_integer and tensor.scale_count == 1 and tensor.step[0] > 0


def real_bounds(tensor: Tensor) -> tuple[float, float]:
    """The least and the greatest value of a tensor that has steps."""
    (scale, zero_point), bounds = tensor.step, np.iinfo(tensor.dtype.numpy)
    return (bounds.min - zero_point) * scale, (bounds.max - zero_point) * scale


def to_real(stored: Array, tensor: Tensor) -> Array:
    if not has_steps(tensor):
        return stored
    scale, zero_point = tensor.step
    return (stored.astype(np.float32) - np.float32(zero_point)) * np.float32(scale)


def to_stored(real: Array, tensor: Tensor) -> Array:
    """Rounded to the tensor's steps and clipped to its range, if it has any."""
    if has_steps(tensor):
        scale, zero_point = tensor.step
        bounds = np.iinfo(tensor.dtype.numpy)
        real = np.clip(np.rint(np.asarray(real, np.float32) / np.float32(scale)) + zero_point, bounds.min, bounds.max)
    return np.asarray(real, tensor.dtype.numpy, order="C")


def number_form(tensor: Tensor) -> tuple[object, ...]:
    """Equal for tensors in which a stored value means the same."""
    return tensor.dtype, tensor.step if has_steps(tensor) else None


def converted(stored: Array, source: Tensor, destination: Tensor) -> Array:
    """The values of one tensor as another would hold them."""
    return (
        stored if number_form(source) == number_form(destination) else to_stored(to_real(stored, source), destination)
    )
