"""Seeded inputs for a model that comes without data, chosen so that they exercise it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from sparsescope import limits
from sparsescope.data.feed import Feed, Inputs
from sparsescope.data.input_roles import cache_length, is_added_to_scores, is_mask, table_rows
from sparsescope.errors import InputError
from sparsescope.model import DType, Model, Tensor
from sparsescope.model.entries import EntryPoint
from sparsescope.model.shapes import infer
from sparsescope.sparse.layout import Array, Shape
from sparsescope.text import dims, size

# Above this many bytes a sample, there are only as many as it takes for state and a response to show.
_LARGE_INPUT_BYTES = 4 << 20
_FEW, _USUAL, _MOST = 3, 16, 64
# Sizes for a free dimension, with the likeliest to run first, and for the length of a signal.
_EXTENTS = ((64, 16_000), (224, 1024), (32, 64), (8, 8))
# Larger inputs may make all activations together this much larger.
_MOST_ADDED_ELEMENTS = 1 << 28
# Added to an attention score, this leaves it no weight. It fits float16.
_MASKED = -1e4


def likely_shapes(model: Model, entry: EntryPoint) -> Iterator[list[Shape]]:
    """Input shapes to try in turn. The last are the stored ones, in which a free dimension is mostly 1."""
    tensors = [tensor for _, tensor in entry.inputs]
    stored = [tensor.shape for tensor in tensors]
    # One input with a lone free axis is a signal. Several are the columns of a table, and that axis is their batch.
    has_columns = sum(tensor.dynamic_shape == (-1,) for tensor in tensors) > 1
    for extent, length in _EXTENTS:
        shapes = [t.shape if has_columns and len(t.shape) == 1 else _filled(t, extent, length) for t in tensors]
        if shapes != stored and _is_affordable(
            model, dict(zip((tensor.id for tensor in tensors), shapes, strict=True))
        ):
            yield shapes
    yield stored


def _is_affordable(model: Model, input_shapes: dict[int, Shape]) -> bool:
    shapes = infer(model, input_shapes)
    return sum(math.prod(shapes.of(t)) - t.elements for t in model.tensors.values()) <= _MOST_ADDED_ELEMENTS


def _filled(tensor: Tensor, extent: int, length: int) -> Shape:
    free = tensor.dynamic_shape
    if len(free) != len(tensor.shape) or tensor.dtype is DType.STRING:
        return tensor.shape
    wanted = length if len(free) <= 2 and tensor.dtype.is_float else extent
    sides = [
        wanted if declared < 0 and stored <= 1 else stored for declared, stored in zip(free, tensor.shape, strict=True)
    ]
    return (*tensor.shape[:1], *sides[1:]) if len(sides) > 1 else tuple(sides)  # a batch stays as it is


def made_up_feed(model: Model, entry: EntryPoint, shapes: Sequence[Shape] | None = None) -> Feed:
    """Raises InputError for an input that cannot be made up."""
    shapes = shapes or [tensor.shape for _, tensor in entry.inputs]
    makers = [_Maker(model, *port, shape) for port, shape in zip(entry.inputs, shapes, strict=True)]
    total = sum(maker.bytes for maker in makers)
    if total > limits.RANDOM_INPUT_BYTES:
        raise InputError(f"its inputs take {size(total)}; the limit is {size(limits.RANDOM_INPUT_BYTES)}")
    to_cover_tables = max((maker.samples_to_cover_table for maker in makers), default=0)
    count = _FEW if total > _LARGE_INPUT_BYTES else to_cover_tables if _USUAL < to_cover_tables <= _MOST else _USUAL

    def sample(number: int) -> Inputs:
        rng = np.random.default_rng(number)
        positions = next((maker.positions(number) for maker in makers if maker.cache_length), None)
        return [maker.make(rng, number, positions) for maker in makers]

    return Feed(entry, count, lambda numbers: [sample(number) for number in numbers])


class _Maker:
    """Makes the values of one input."""

    def __init__(self, model: Model, name: str, tensor: Tensor, shape: Shape) -> None:
        dtype = tensor.dtype
        if min(shape, default=0) < 0 or dtype.is_packed or (not dtype.bits and dtype is not DType.STRING):
            raise InputError(f"no {dtype} input of shape {dims(shape)} can be made up for {tensor.label}")
        self._tensor, self._shape = tensor, shape
        self.bytes = math.prod(shape) * max(1, dtype.bits // 8)
        is_number = (dtype.is_integer or dtype.is_float) and not tensor.is_quantized
        self._rows = table_rows(model, tensor) if is_number else None
        is_image_bytes = dtype is DType.UINT8 and len(shape) > 2
        is_audio = dtype is DType.INT16 and math.prod(shape) > 64
        is_plain_integer = dtype.is_integer and is_number and not is_image_bytes and not is_audio
        # Ones also suit the counts and positions that other plain integers hold.
        self._is_mask = dtype is DType.BOOL or is_plain_integer or (is_number and is_mask(model, name, tensor))
        self._is_added = self._is_mask and is_added_to_scores(model, tensor)
        self.cache_length = cache_length(model, tensor) if is_plain_integer else None
        self.samples_to_cover_table = -(-(self._rows or 0) // max(1, math.prod(shape)))

    def make(self, rng: np.random.Generator, number: int, positions: Array | None) -> Array:
        """`positions` are those at which this sample writes to a cache, if it does."""
        if self._tensor.dtype is DType.STRING:
            return np.full(self._shape, f"sample number {number}".encode())
        if self.cache_length:
            values = np.resize(self.positions(number), self._shape)
        elif self._rows:
            values = self._ids(self._rows, number)
        elif self._is_mask:
            if positions is not None and self._shape[-2:-1] == positions.shape and self._shape[-1] > positions.max():
                passed = self._causal(positions)
            else:
                passed = self._mask(rng, number)
            values = np.where(passed, 0, _MASKED) if self._is_added else passed
        else:
            values = self._signal(rng, number)
        return np.asarray(values, self._tensor.dtype.numpy, order="C")

    def positions(self, number: int) -> Array:
        """A run that starts the cache, one that ends it, and then runs anywhere in it."""
        assert self.cache_length
        length, count = min(self.cache_length, self._rows or self.cache_length), (self._shape or (1,))[-1]
        last_start = max(0, length - count)
        start = number * last_start if number < 2 else np.random.default_rng(number).integers(last_start + 1)
        return np.asarray((start + np.arange(count)) % length)

    def _causal(self, positions: Array) -> Array:
        """Several tokens see only each other, since the noise in the cache would magnify any rounding.

        A lone token must see that noise, or its query would have no effect.
        """
        columns, first = np.arange(self._shape[-1]), positions[0] if positions.size > 1 else 0
        return np.broadcast_to((first <= columns) & (columns <= positions[:, None]), self._shape)

    def _ids(self, rows: int, number: int) -> Array:
        """Steps through the table by a stride that reaches every row, from the last, before any comes again."""
        stride = next(stride for stride in range(int(rows * 0.618), rows + 2) if math.gcd(stride, rows) == 1)
        count = math.prod(self._shape)
        return ((np.arange(number * count, (number + 1) * count) * stride - 1) % rows).reshape(self._shape)

    def _mask(self, rng: np.random.Generator, number: int) -> Array:
        """All ones, ones before padding, or scattered ones. Only a single flag is ever all zeros."""
        if math.prod(self._shape) <= 1:
            return np.full(self._shape, number % 4 != 3)
        length = self._shape[-1]
        if number % 4 == 3:
            return np.asarray((rng.random(self._shape) < 0.7) | (np.arange(length) == 0 if length > 1 else False))
        passed = rng.integers(length // 2 + 1, length + 1) if number % 2 else length
        return np.broadcast_to(np.arange(length) < passed, self._shape)

    def _signal(self, rng: np.random.Generator, number: int) -> Array:
        dtype, shape = self._tensor.dtype, self._shape
        unit = np.asarray(rng.random(shape, np.float32))
        if number % 2 and len(shape) == 4:  # a network may see all fine noise alike, but tells patches apart
            patches = 2 + number % 7
            rows, columns = (np.arange(extent) * min(patches, extent) // max(1, extent) for extent in shape[1:3])
            unit = unit[:, rows][:, :, columns] * np.float32(0.8) + unit * np.float32(0.2)
        if dtype.is_integer:
            bounds = np.iinfo(dtype.numpy)
            return np.asarray(np.floor(bounds.min + unit * float(bounds.max - bounds.min)))
        if number % 3 == 1:  # some samples stay positive, for logarithms and roots
            return unit
        return (unit * 2 - 1) * (3 if number % 3 else 1)
