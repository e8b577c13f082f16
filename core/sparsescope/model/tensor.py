"""Tensors, their quantization and their bytes."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparsescope import sparse
from sparsescope.errors import OpaqueTensorError, TensorError
from sparsescope.model.dtypes import DType
from sparsescope.sparse.layout import Array, Layout, Shape, Sparsity
from sparsescope.text import dims, printable


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """Read-only bytes, which tensors may share. `slot` is its place in the file that it came from."""

    data: Array
    slot: int | None = None

    @classmethod
    def of(cls, data: Array | bytes) -> Self:
        view = np.frombuffer(data, np.uint8)
        view.setflags(write=False)
        return cls(view)


@dataclass(frozen=True, slots=True, eq=False)
class QuantizationDetails:
    """Blockwise, multi-axis, MX or custom quantization. `scales` and `zero_points` are tensor ids."""

    kind: str
    fields: Mapping[str, Any]
    scales: int | None = None
    zero_points: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Quantization:
    scale: Array | None = None
    zero_point: Array | None = None
    axis: int = 0
    min: Array | None = None
    max: Array | None = None
    details: QuantizationDetails | None = None


def quantization(scale: float | Array, zero_point: int = 0, axis: int = 0) -> Quantization:
    scales = np.atleast_1d(np.asarray(scale, np.float32))
    return Quantization(scales, np.full(scales.size, zero_point, np.int64), axis)


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Tensor:
    """`id` is unique in a model and survives passes. `index` is the place in the file's subgraph."""

    id: int
    name: str
    dtype: DType
    shape: Shape
    buffer: Buffer | None = None
    quantization: Quantization | None = None
    sparsity: Sparsity | None = None
    is_variable: bool = False
    shape_signature: Shape | None = None
    index: int | None = None
    has_rank: bool = False
    has_name: bool = True
    has_shape: bool = True
    variants: tuple["Tensor", ...] | None = None
    external_buffer: int = 0
    compression: int = 0
    # For a weight whose buffer was expanded from a packed form, what that form takes in the file.
    packed_bytes: int = 0

    @property
    def label(self) -> str:
        """The name, safe to show."""
        return printable(self.name) or f"tensor {self.id if self.index is None else self.index}"

    def aliases(self, subgraph: int) -> tuple[str, str, str]:
        """What a user may call this tensor."""
        return self.name, self.label, f"#{subgraph}:{self.index}"

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def dynamic_shape(self) -> Shape:
        """The shape, with -1 for each extent that may change."""
        return self.shape_signature or self.shape

    @property
    def is_sparse(self) -> bool:
        return self.sparsity is not None and bool(self.sparsity.levels)

    @property
    def layout(self) -> Layout | None:
        return self.sparsity.layout if self.sparsity is not None and self.sparsity.levels else None

    @property
    def scale_count(self) -> int:
        scale = self.quantization.scale if self.quantization else None
        return 0 if scale is None else scale.size

    @property
    def step(self) -> tuple[float, int]:
        """The scale and zero point of a tensor that is quantized as a whole."""
        assert self.quantization is not None and self.quantization.scale is not None
        zero_point = self.quantization.zero_point
        return float(self.quantization.scale[0]), 0 if zero_point is None or not zero_point.size else int(zero_point[0])

    @property
    def quantization_details(self) -> QuantizationDetails | None:
        return self.quantization.details if self.quantization else None

    @property
    def is_quantized(self) -> bool:
        return not self.dtype.is_float and (self.scale_count > 0 or self.quantization_details is not None)

    @property
    def has_zero_point(self) -> bool:
        """Whether any zero point is not 0."""
        if self.quantization is None or self.dtype.is_float:
            return False
        zero_point, details = self.quantization.zero_point, self.quantization.details
        if details is not None and details.zero_points is not None:
            return True
        return zero_point is not None and bool(np.count_nonzero(zero_point))

    @property
    def dense_bytes(self) -> int:
        return self.dtype.bytes_for(self.elements)

    @property
    def stored_bytes(self) -> int:
        """Values and sparse indices, as the file holds them."""
        if self.buffer is None:
            return 0
        return self.packed_bytes or self.buffer.data.size + (self.sparsity.nbytes if self.sparsity else 0)

    @property
    def storage_key(self) -> Hashable:
        """Equal for tensors that read the same buffer in the same way."""
        levels = self.sparsity.levels if self.sparsity else ()
        vectors = (vector for level in levels for vector in (level.segments, level.indices))
        indices = tuple([None if vector is None else vector.tobytes() for vector in vectors])
        return self.buffer, self.dtype, self.shape, self.layout, indices

    def stored_count(self) -> int:
        """How many values the buffer holds. Raises TensorError if it holds none that can be read."""
        if self.buffer is None:
            raise OpaqueTensorError("it holds no data in this file")
        if not self.dtype.bits:
            raise OpaqueTensorError(f"{self.dtype} data is not a plain array of numbers")
        if self.compression:
            raise OpaqueTensorError("its data is compressed")
        if self.shape and min(self.shape) < 1:
            raise TensorError(f"it holds data, but its shape is {dims(self.shape)}")
        size = self.buffer.data.size
        if self.is_sparse:
            return size * 8 // self.dtype.bits
        if size < self.dense_bytes:
            raise TensorError(f"{dims(self.shape)} {self.dtype} needs {self.dense_bytes:,} bytes, but it has {size:,}")
        return self.elements

    def stored_values(self) -> Array:
        """The flat values in the buffer: all of a dense tensor, or what a sparse one keeps."""
        count = self.stored_count()
        assert self.buffer is not None
        return self.dtype.unpack(self.buffer.data, count)

    def values(self) -> Array:
        """The dense array of stored (not dequantized) values. Raises TensorError if there is none."""
        stored = self.stored_values()
        if self.sparsity is not None and self.sparsity.levels:
            return sparse.decode(stored, self.sparsity, self.shape)
        return stored.reshape(self.shape)

    def with_values(self, values: Array, layout: Layout | None = None) -> Self:
        """This tensor holding other values of its type: dense, or sparse in `layout`."""
        stored, sparsity = sparse.encode(values, layout) if layout else (values, None)
        tensor = self if values.shape == self.shape else self.reshaped(values.shape)
        return replace(tensor, buffer=Buffer.of(self.dtype.pack(stored)), sparsity=sparsity)

    def holding(self, contents: Self) -> Self:
        """This tensor with the buffer and sparsity of another, which the two then share."""
        if contents.id == self.id and contents.quantization is self.quantization:
            return contents
        return replace(self, buffer=contents.buffer, sparsity=contents.sparsity)

    def reshaped(self, shape: Shape) -> Self:
        """This tensor with other extents. Those that were dynamic stay so."""
        signature = self.shape_signature
        if signature:
            signature = tuple(old if old < 0 else new for old, new in zip(signature, shape, strict=False))
        return replace(self, shape=shape, shape_signature=signature, has_shape=True)
