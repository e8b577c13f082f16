"""What fills a file, found by noting where the reader looks."""

import struct
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

import numpy as np

from sparsescope.formats import Image, parse
from sparsescope.formats.flat_reader import FlatReader
from sparsescope.formats.schema import INDEX_VECTORS, Schema
from sparsescope.model import Model
from sparsescope.sparse.layout import Array


class Part(StrEnum):
    WEIGHTS = "weights"
    SPARSE_INDICES = "sparse_indices"
    QUANTIZATION = "quantization"
    NAMES = "names"
    METADATA = "metadata"
    ATTACHMENTS = "attachments"
    CUSTOM_OPTIONS = "custom_options"
    GRAPH = "graph"
    PADDING = "padding"
    UNREFERENCED = "unreferenced"

    @property
    def label(self) -> str:
        return "quantization tables" if self is Part.QUANTIZATION else self.replace("_", " ")


_TABLE_PARTS = {
    "QuantizationParameters": Part.QUANTIZATION,
    "Metadata": Part.METADATA,
    **dict.fromkeys(("SparsityParameters", "DimensionMetadata", *INDEX_VECTORS.values()), Part.SPARSE_INDICES),
}
_HEADER_BYTES, _LENGTH_BYTES = 8, 4
# The length and part of each stretch of the file, by where it starts.
_Spans = dict[int, tuple[int, Part]]


class _NotingReader(FlatReader):
    def __init__(self, data: Array, schema: Schema, spans: _Spans) -> None:
        super().__init__(data, schema)
        self._spans = spans

    def table(self, name: str, position: int) -> dict[str, Any]:
        fields = super().table(name, position)
        layout = position - struct.unpack_from("<i", self._view, position)[0]
        layout_bytes, table_bytes = struct.unpack("<HH", self._view[layout : layout + 4].tobytes().ljust(4, b"\0"))
        self._spans[layout] = layout_bytes, Part.GRAPH
        self._spans[position] = table_bytes, _TABLE_PARTS.get(name, Part.GRAPH)
        return fields

    def length(self, position: int, itemsize: int = 4) -> int:
        count = super().length(position, itemsize)
        if position:
            self._spans[position] = _LENGTH_BYTES, Part.GRAPH
        if count:
            self._spans[position + _LENGTH_BYTES] = count * itemsize, Part.GRAPH
        return count

    def string(self, position: int) -> str | None:
        text = super().string(position)
        if position:
            count = super().length(position, 1)
            self._spans[position] = _LENGTH_BYTES, Part.NAMES
            self._spans[position + _LENGTH_BYTES] = count + 1, Part.NAMES  # with the zero that ends it
        return text


def file_parts(image: Image) -> dict[Part, int]:
    """Bytes by part. They add up to the file's size, and what several tensors share counts once."""
    data = np.frombuffer(image.chunks[0] if len(image.chunks) == 1 else image.tobytes(), np.uint8)
    spans: _Spans = {0: (_HEADER_BYTES, Part.GRAPH)}
    model = parse(data, lambda view, schema: _NotingReader(view, schema, spans))
    for array, part in _arrays(model):
        if array is not None and array.size:
            start = array.ctypes.data - data.ctypes.data
            spans[start] = array.nbytes, part
            if part in _TABLE_PARTS.values() and spans.get(start - _LENGTH_BYTES) == (_LENGTH_BYTES, Part.GRAPH):
                spans[start - _LENGTH_BYTES] = _LENGTH_BYTES, part
    parts, reached = dict.fromkeys(Part, 0), 0
    for start, (length, part) in sorted(spans.items()):
        if start > reached:
            parts[_unread_part(data[reached:start])] += start - reached
        end = max(reached, min(start + length, data.size))
        parts[part] += end - max(start, reached)
        reached = end
    parts[_unread_part(data[reached:]) if model.attachments is None else Part.ATTACHMENTS] += data.size - reached
    return parts


def _unread_part(gap: Array) -> Part:
    return Part.UNREFERENCED if gap.any() else Part.PADDING


def _arrays(model: Model) -> Iterator[tuple[Array | None, Part]]:
    """The views of the file that a model holds. For a view that comes twice, the later part counts."""
    yield from ((buffer.data, Part.UNREFERENCED) for buffer in model.loose_buffers)
    described = (*(entry.buffer for entry in model.metadata), *(model.metadata_buffers or ()))
    yield from ((buffer.data, Part.METADATA) for buffer in described if buffer)
    yield from ((op.custom_options, Part.CUSTOM_OPTIONS) for op in model.ops.values())
    details = [tensor.quantization_details for tensor in model.tensors.values()]
    block_scales = {tensor for found in details if found for tensor in (found.scales, found.zero_points)}
    for tensor in model.tensors.values():
        if tensor.buffer:
            yield tensor.buffer.data, Part.QUANTIZATION if tensor.id in block_scales else Part.WEIGHTS
        if table := tensor.quantization:
            yield from ((array, Part.QUANTIZATION) for array in (table.scale, table.zero_point, table.min, table.max))
        for level in tensor.sparsity.levels if tensor.sparsity else ():
            yield from ((array, Part.SPARSE_INDICES) for array in (level.segments, level.indices))
