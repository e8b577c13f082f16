"""Constants that TFLite Micro's op TFLM_DECODE expands into the arena.

The op takes two byte arrays for each result: an index per value, high bit first, and a 16-byte header with the values
after it. In the pruned form an index is one bit, set where the value is not zero. In a look-up table it picks a value.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparsescope import limits
from sparsescope.errors import OpaqueTensorError, TensorError
from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.tensor import Tensor
from sparsescope.sparse.layout import Array, Mask
from sparsescope.text import dims

DECODE = "TFLM_DECODE"
DECODED_TYPES = (DType.BOOL, DType.FLOAT32, DType.INT8, DType.INT16, DType.INT32, DType.INT64)
_HEADER_BYTES = 16
_TABLES, _PRUNED = 0, 2
_VERSION = 1
_ONE_TABLE = 15


class Packed(NamedTuple):
    """One result of the op, and the two constants that it comes from."""

    op: Op
    result: Tensor
    indices: Tensor
    table: Tensor

    @property
    def stored_bytes(self) -> int:
        return self.indices.stored_bytes + self.table.stored_bytes

    def values(self) -> Array:
        """Raises TensorError."""
        assert self.indices.buffer is not None and self.table.buffer is not None
        result, table = self.result, self.table.buffer.data
        if table.size < _HEADER_BYTES:
            raise TensorError(f"its header for {DECODE} has {table.size} bytes, not {_HEADER_BYTES}")
        header = table[:_HEADER_BYTES].tolist()
        if header[0] not in (_TABLES, _PRUNED) or (header[1], header[4]) != (_VERSION, _VERSION):
            raise OpaqueTensorError(f"it is packed for {DECODE} by method {header[0]}, version {header[1]}.{header[4]}")
        if result.dtype not in DECODED_TYPES or min(result.shape, default=1) < 1:
            raise TensorError(f"{DECODE} cannot give {dims(result.shape)} {result.dtype}")
        stored = result.dtype.unpack(table[_HEADER_BYTES:], (table.size - _HEADER_BYTES) * 8 // result.dtype.bits)
        if header[0] == _PRUNED:
            return _unprune(result, self._indices(1).astype(bool), stored)
        return _look_up(result, self._indices(header[5] & 7), stored, header[5] >> 4, header[6])

    def _indices(self, width: int) -> Array:
        assert self.indices.buffer is not None
        data, count = self.indices.buffer.data, self.result.elements
        if not width or data.size * 8 < count * width:
            raise TensorError(f"its {data.size:,} bytes do not hold {count:,} indices of {width} bits for {DECODE}")
        bits = np.unpackbits(data, count=count * width).reshape(count, width)
        return (np.packbits(bits, axis=1) >> (8 - width)).reshape(self.result.shape)


def packed_constants(model: Model) -> Iterator[Packed]:
    """Those of each op that is wired as it should be, up to the limit on what one model may expand to."""
    room = limits.DECODED_SPARSE_BYTES
    for op in model.ops.values():
        if op.kind != "CUSTOM" or op.custom_code != DECODE or len(op.inputs) != 2 * len(op.outputs):
            continue
        sources, results = ([model.tensors[t] for t in ids if t is not None] for ids in (op.inputs, op.outputs))
        are_constant = all(t.buffer is not None and t.id not in model.producers for t in sources)
        are_plain = all(t.buffer is None and t.sparsity is None and t.id not in model.overwritten for t in results)
        if are_constant and are_plain and None not in op.inputs + op.outputs:
            room -= sum(max(0, result.dense_bytes) for result in results)
            if room < 0:
                return
            yield from (Packed(op, *three) for three in zip(results, sources[::2], sources[1::2], strict=True))


def pack_pruned(values: Array, kept: Mask) -> tuple[Array, Array]:
    """The indices and the table of the pruned form."""
    header = bytes([_PRUNED, _VERSION, 0, 0, _VERSION]).ljust(_HEADER_BYTES, b"\0")
    return np.packbits(kept.ravel()), np.frombuffer(header + values[kept].tobytes(), np.uint8)


def _unprune(result: Tensor, kept: Mask, stored: Array) -> Array:
    count = int(np.count_nonzero(kept))
    if stored.size < count:
        raise TensorError(f"its mask for {DECODE} keeps {count:,} values, but it has {stored.size:,}")
    values = np.zeros(result.shape, stored.dtype)
    if result.has_zero_point:
        assert result.quantization is not None and result.quantization.zero_point is not None
        zero_points = result.quantization.zero_point
        values[...] = zero_points[_channels(result, result.quantization.axis, zero_points.size)].astype(stored.dtype)
    values[kept] = stored[:count]
    return values


def _look_up(result: Tensor, indices: Array, stored: Array, axis: int, stride: int) -> Array:
    """Older headers name no axis, and then there is a table for each scale."""
    tables = 1
    if axis != _ONE_TABLE and result.quantization and result.scale_count > 1:
        axis, tables = result.quantization.axis, result.scale_count
    elif axis < len(result.shape) and stored.size == stride * result.shape[axis]:
        tables = result.shape[axis]
    places = indices + stride * _channels(result, axis, tables)
    if places.max() >= stored.size:
        raise TensorError(f"an index for {DECODE} lies past its {stored.size:,} values")
    return np.asarray(stored[places])


def _channels(result: Tensor, axis: int, count: int) -> Array:
    """The channel of each value, in a shape that broadcasts."""
    shape = [count if n == axis else 1 for n in range(len(result.shape))]
    if count > 1 and (math.prod(shape) != count or result.shape[axis] != count):
        raise TensorError(f"its {count} quantization channels do not fit axis {axis} of {dims(result.shape)}")
    return np.arange(count, dtype=np.int32).reshape(shape)
