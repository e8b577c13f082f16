"""How an array divides into samples of an input's shape."""

import math
from typing import NamedTuple

import numpy as np

from sparsescope.data.images import MODES, Frame, frame_of, resized
from sparsescope.data.storage import Values
from sparsescope.model import Tensor
from sparsescope.sparse.layout import Array, Shape


class Stack(NamedTuple):
    """`samples` of `shape`. With a `frame`, each is held by height, width and channel, and is fitted to the frame."""

    samples: int
    shape: Shape
    frame: Frame | None = None
    held: Shape = ()
    # Over 1 where several rows of the array fill the input's fixed batch. Those left over are not used.
    rows: int = 1

    @property
    def is_resized(self) -> bool:
        return self.frame is not None and self.held != self.frame[:3]

    def sample(self, values: Values, number: int) -> Array:
        length = math.prod(self.shape) if self.rows > 1 else values.size // self.samples
        flat = values.read(number * length, length)
        if self.frame is None:
            return flat.reshape(self.shape)
        pixels = flat.reshape(self.held)
        return self.frame.arranged(resized(pixels, self.frame) if self.is_resized else pixels).reshape(self.shape)


def stack_of(values: Values, tensor: Tensor) -> Stack | None:
    """None if the shapes do not fit."""
    if not values.size:
        return None
    held, wanted = values.shape, tensor.dynamic_shape
    # A lone free axis is the length of a signal, not a batch.
    has_batch = tensor.shape[:1] == (1,) and wanted != (-1,)
    shapes = [held, (*held, 1)] if wanted[-1:] == (1,) else [held]
    for shape in shapes:
        readings = [(*shape[:1], 1, *shape[1:])] if has_batch and shape else []
        readings += [(1, *shape), shape, *([(1, 1, *shape)] if has_batch else [])]
        for reading in readings:
            if len(reading) == len(wanted) + 1 and all(w in (-1, s) for w, s in zip(wanted, reading[1:], strict=True)):
                return Stack(reading[0], reading[1:])
    return _reshaped(held, tensor) or as_pictures(values, tensor) or _in_batches(held, tensor)


def _in_batches(held: Shape, tensor: Tensor) -> Stack | None:
    """Single samples, for an input with a fixed batch of several. A picture's height is no batch."""
    batch, *sample = tensor.dynamic_shape or (1,)
    if batch < 2 or not sample or frame_of(tensor) or len(held) != 1 + len(sample) or held[0] < batch:
        return None
    fits = all(wanted in (-1, extent) for wanted, extent in zip(sample, held[1:], strict=True))
    return Stack(held[0] // batch, (batch, *held[1:]), rows=batch) if fits else None


def _reshaped(held: Shape, tensor: Tensor) -> Stack | None:
    """Samples that are flat where the input is not, or the reverse, or that differ only in axes of one."""
    if -1 in (tensor.dynamic_shape[1:] or tensor.dynamic_shape) or not held:
        return None
    ours, theirs = ([extent for extent in shape if extent != 1] for shape in (held[1:], tensor.shape))
    if math.prod(ours) == tensor.elements and (ours == theirs or 1 in (len(ours), len(theirs))):
        return Stack(held[0], tensor.shape)
    return Stack(1, tensor.shape) if held == (tensor.elements,) else None


def as_pictures(values: Values, tensor: Tensor) -> Stack | None:
    """Pictures whose channels come last. Only bytes are resized, since other numbers may be no picture at all."""
    frame, held = frame_of(tensor), values.shape
    if frame and len(held) == 3:
        held = (1, *held) if held[2] in MODES else (*held, 1)
    if frame is None or len(held) != 4 or held[3] not in MODES:
        return None
    frame = frame.sized(held[1], held[2])
    if held[1:] != frame[:3] and values.dtype != np.uint8:
        return None
    extents = (frame.channels, *frame[:2]) if frame.channels_first else frame[:3]
    is_plain_grey = len(tensor.shape) == 3 and frame.channels == 1 and tensor.shape[0] == 1
    shape = (1, *frame[:2]) if is_plain_grey else (1, *extents)[-len(tensor.shape) :]
    return Stack(held[0], shape, frame, held[1:])
