"""Turns a Model into the bytes of a .tflite or .circle file."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from weakref import WeakKeyDictionary

from sparsescope.errors import WriteError
from sparsescope.formats import archives
from sparsescope.formats.flat_builder import BUFFER_ALIGNMENT, Chunk, FlatBuilder
from sparsescope.formats.schema import CODE_PLACEHOLDER, INDEX_VECTORS, OPTION_UNIONS, SCHEMAS
from sparsescope.model import Buffer, DType, Model, Op, Options, Quantization, Signature, Subgraph, Tensor
from sparsescope.model.graph import OpCode, TensorIds
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array, Level, Sparsity

# FlatBuffers offsets are signed 32-bit numbers.
INLINE_LIMIT = (1 << 31) - 1
# Shapes and other small constants stay inline even then, where every tool looks for them.
_SMALLEST_OFFSET_BUFFER = 1024
_INDEX_VECTOR_CODES = {4: 1, 2: 2, 1: 3}


@dataclass(frozen=True, slots=True)
class Image:
    """A file in pieces, most of which are views of the model's own buffers."""

    chunks: list[Chunk]
    size: int
    has_offset_buffers: bool = False

    def tobytes(self) -> bytes:
        return b"".join(self.chunks)


_images: WeakKeyDictionary[Model, Image] = WeakKeyDictionary()


def serialize(model: Model) -> Image:
    """The file for `model`, in its own format. Raises WriteError, naming what would be lost."""
    if model not in _images:
        _images[model] = _serialize(model)
    return _images[model]


def image_of(model: Model) -> Image:
    """The file that the model was read from, or else the one that it would be written to."""
    if model.origin is None:
        return serialize(model)
    return Image([model.origin.data.data], model.origin.data.size, model.origin.has_offset_buffers)


def _serialize(model: Model) -> Image:
    if model.unwritable:
        raise WriteError(f"the model cannot be written without losing {'; '.join(model.unwritable)}")
    buffers = {tensor.buffer for tensor in model.tensors.values() if tensor.buffer}
    image = None
    if sum(buffer.data.size for buffer in buffers) < INLINE_LIMIT:
        image = _Writer(model, None).image()
    if image is None:
        # The offsets depend on the FlatBuffer's size, but not the other way round.
        probe = _Writer(model, BUFFER_ALIGNMENT)
        image = probe.image() and _Writer(model, probe.flat.size).image()
    if image is None:
        raise WriteError("the model's tables and sparse indices alone pass the format's limit of 2 GB")
    if model.attachments is None:
        return image
    archive = archives.write_attachments(model.attachments, image.size)
    return Image([*image.chunks, archive], image.size + len(archive), image.has_offset_buffers)


class _Writer:
    def __init__(self, model: Model, first_offset: int | None) -> None:
        self.flat = FlatBuilder(SCHEMAS[model.format])
        self._model = model
        self._next_offset = first_offset
        self._outside: list[Chunk] = []
        self._slots = _buffer_slots(model)
        self._codes = list(model.op_codes)
        self._code_indices = {code: index for index, code in reversed(list(enumerate(self._codes)))}
        self._indices: dict[int | None, int] = {}
        self._plain_levels: dict[Level, int] = {}
        # By identity, since most ops share their options with others.
        self._written_options: dict[int, dict[str, int]] = {}
        self._type_codes: dict[DType, int] = {}

    def image(self) -> Image | None:
        """None if the FlatBuffer would be too large."""
        try:
            chunks = self.flat.finish(self._root())
        except struct.error:
            if self.flat.size < INLINE_LIMIT:
                raise
        if self.flat.size > INLINE_LIMIT:
            return None
        size = self.flat.size + sum(map(len, self._outside))
        return Image(chunks + self._outside, size, bool(self._outside))

    def _root(self) -> int:
        flat, model = self.flat, self._model
        if model.external_buffers and model.format == "circle":
            raise WriteError("a .circle file cannot hold external buffers")
        buffers = self._buffers()
        subgraphs = flat.references([self._subgraph(graph) for graph in model.subgraphs])
        metadata = [
            flat.table("Metadata", {"name": flat.string(entry.name), "buffer": self._slots[entry.buffer]})
            for entry in model.metadata
        ]
        listed = model.metadata_buffers
        groups = [flat.plain_table("ExternalBufferGroup", group) for group in model.external_buffer_groups]
        external = [flat.plain_table("ExternalBuffer", buffer) for buffer in model.external_buffers]
        fields = {
            "version": flat.schema.version,
            "operator_codes": flat.references([self._op_code(code) for code in self._codes]),
            "subgraphs": subgraphs,
            "description": flat.string(model.description),
            "buffers": buffers,
            "metadata_buffer": flat.ints(None if listed is None else [self._slots[item] for item in listed]),
            "metadata": self._if_any(metadata),
            "signature_defs": self._if_any([self._signature(signature) for signature in model.signatures]),
            "external_buffer_groups": self._if_any(groups),
            "external_buffers": self._if_any(external),
        }
        return flat.table("Model", fields)

    def _if_any(self, tables: list[int]) -> int:
        return self.flat.references(tables) if tables else 0

    def _buffers(self) -> int:
        flat = self.flat
        tables = {}
        # Runtimes read metadata only from inside the FlatBuffer.
        inline = {entry.buffer for entry in self._model.metadata}
        for buffer, slot in self._slots.items():
            if buffer is None:
                continue
            offset = 0 if buffer in inline else self._place_outside(buffer.data)
            if offset:
                tables[slot] = flat.table("Buffer", {"offset": offset, "size": buffer.data.size})
            else:
                tables[slot] = flat.table("Buffer", {"data": flat.vector(buffer.data, BUFFER_ALIGNMENT)})
        empty = flat.table("Buffer", {})
        return flat.references([tables.get(slot, empty) for slot in range(max(self._slots.values()) + 1)])

    def _place_outside(self, data: Array) -> int:
        """The file offset that `data` gets, or 0 if it stays inline."""
        offset = self._next_offset
        if offset is None or data.size < _SMALLEST_OFFSET_BUFFER:
            return 0
        padding = -data.size % BUFFER_ALIGNMENT
        self._outside += (data.data, bytes(padding))
        self._next_offset = offset + data.size + padding
        return offset

    def _op_code(self, code: OpCode) -> int:
        builtin = self.flat.code_of("BuiltinOperator", code.kind, "the op")
        fields = {
            "deprecated_builtin_code": min(builtin, CODE_PLACEHOLDER),
            "custom_code": self.flat.string(code.custom_code),
            "version": code.version,
            "builtin_code": builtin,
        }
        return self.flat.table("OperatorCode", fields)

    def _subgraph(self, graph: Subgraph) -> int:
        flat = self.flat
        self._indices = {tensor.id: index for index, tensor in enumerate(graph.tensors)}
        self._indices[None] = -1
        fields = {
            "tensors": flat.references([self._tensor(tensor) for tensor in graph.tensors]),
            "inputs": self._operands(graph.inputs),
            "outputs": self._operands(graph.outputs),
            "operators": flat.references([self._op(op) for op in graph.ops]),
            "name": flat.string(graph.name),
            "debug_metadata_index": graph.debug_index,
        }
        return flat.table("SubGraph", fields)

    def _operands(self, ids: TensorIds | None) -> int:
        return 0 if ids is None else self.flat.shared_ints(tuple([self._indices[tensor] for tensor in ids]))

    def _tensor(self, tensor: Tensor) -> int:
        checkpoint()
        flat = self.flat
        # Some TFLite Micro kernels fill in an open shape in place, so only settled ones are shared.
        write_shape = flat.shared_ints if tensor.shape and min(tensor.shape) > 0 else flat.ints
        fields = {
            "shape": write_shape(tensor.shape) if tensor.has_shape else 0,
            "type": self._type_code(tensor.dtype),
            "buffer": self._slots[tensor.buffer],
            # onert crashes on a tensor without a name.
            "name": flat.string(tensor.name) if tensor.has_name or flat.schema.name == "circle" else 0,
            "has_rank": tensor.has_rank,
        }
        if tensor.quantization:
            fields["quantization"] = self._quantization(tensor.quantization)
        if tensor.sparsity:
            fields["sparsity"] = self._sparsity(tensor.sparsity)
        if tensor.shape_signature is not None:
            fields["shape_signature"] = flat.shared_ints(tensor.shape_signature)
        if tensor.variants is not None:
            fields["variant_tensors"] = flat.references([self._variant(item) for item in tensor.variants])
        if tensor.is_variable or tensor.external_buffer or tensor.compression:
            fields["is_variable"] = tensor.is_variable
            fields["external_buffer"] = tensor.external_buffer
            fields["compression_type"] = tensor.compression
        # Without names, many results of a graph are described alike.
        return flat.table("Tensor", fields) if tensor.name else flat.shared_table("Tensor", fields)

    def _type_code(self, dtype: DType) -> int:
        if dtype not in self._type_codes:
            self._type_codes[dtype] = self.flat.code_of("TensorType", dtype.name, "the tensor type")
        return self._type_codes[dtype]

    def _variant(self, variant: Tensor) -> int:
        fields = {
            "shape": self.flat.ints(variant.shape) if variant.has_shape else 0,
            "type": self._type_code(variant.dtype),
            "has_rank": variant.has_rank,
        }
        return self.flat.table("VariantSubType", fields)

    def _quantization(self, quantization: Quantization) -> int:
        flat = self.flat
        fields = {
            "min": flat.shared_vector(quantization.min),
            "max": flat.shared_vector(quantization.max),
            "scale": flat.shared_vector(quantization.scale),
            "zero_point": flat.shared_vector(quantization.zero_point),
            "quantized_dimension": quantization.axis,
        }
        if details := quantization.details:
            fields["details_type"] = flat.code_of("QuantizationDetails", details.kind, "the quantization")
            values = dict(details.fields)
            if "scales" in flat.schema.table(details.kind):
                values["scales"] = self._indices[details.scales]
                values["zero_points"] = self._indices[details.zero_points]
            fields["details"] = flat.plain_table(details.kind, values)
        return flat.shared_table("QuantizationParameters", fields)

    def _sparsity(self, sparsity: Sparsity) -> int:
        flat = self.flat
        fields = {
            "traversal_order": flat.shared_ints(sparsity.traversal_order) if sparsity.traversal_order else 0,
            "block_map": flat.shared_ints(sparsity.block_map) if sparsity.block_map else 0,
            "dim_metadata": self._if_any([self._level(level) for level in sparsity.levels]),
        }
        return flat.table("SparsityParameters", fields)

    def _level(self, level: Level) -> int:
        if level.segments is not None or level.indices is not None:
            return self._level_table(level)
        return self._plain_levels.get(level) or self._plain_levels.setdefault(level, self._level_table(level))

    def _level_table(self, level: Level) -> int:
        fields = {"format": int(level.compressed), "dense_size": level.size}
        for name, vector in (("array_segments", level.segments), ("array_indices", level.indices)):
            if vector is not None:
                code = fields[f"{name}_type"] = _INDEX_VECTOR_CODES[vector.itemsize]
                values = self.flat.shared_vector(vector)
                fields[name] = self.flat.shared_table(INDEX_VECTORS[code], {"values": values})
        return self.flat.shared_table("DimensionMetadata", fields)

    def _op(self, op: Op) -> int:
        checkpoint()
        flat, code = self.flat, op.code
        if code not in self._code_indices:
            flat.code_of("BuiltinOperator", op.kind, "the op")
            self._code_indices[code] = len(self._codes)
            self._codes.append(code)
        fields = {
            "opcode_index": self._code_indices[code],
            "inputs": self._operands(op.inputs),
            "outputs": self._operands(op.outputs),
        }
        if op.intermediates is not None or op.mutating_inputs is not None or op.custom_options_format:
            fields["intermediates"] = self._operands(op.intermediates)
            fields["mutating_variable_inputs"] = flat.vector(op.mutating_inputs)
            fields["custom_options_format"] = op.custom_options_format
        fields["debug_metadata_index"] = op.debug_index
        if op.options:
            fields |= self._written_options.get(id(op.options)) or self._options(op.kind, op.options)
        if op.custom_options is not None:
            if offset := self._place_outside(op.custom_options):
                fields["large_custom_options_offset"] = offset
                fields["large_custom_options_size"] = op.custom_options.size
            else:
                alignment = BUFFER_ALIGNMENT if op.custom_options.size >= _SMALLEST_OFFSET_BUFFER else 4
                fields["custom_options"] = flat.vector(op.custom_options, alignment)
        return flat.table("Operator", fields)

    def _options(self, op_kind: str, options: Options) -> dict[str, int]:
        """The two fields of an op that hold its options."""
        flat = self.flat
        in_first = options.kind in flat.schema.enum("BuiltinOptions").values
        enum, type_field, table_field = OPTION_UNIONS[0 if in_first else 1]
        fields = self._written_options[id(options)] = {
            type_field: flat.code_of(enum, options.kind, f"the op {op_kind}, with its"),
            table_field: flat.plain_table(options.kind, options.fields) if options.has_table else 0,
        }
        return fields

    def _signature(self, signature: Signature) -> int:
        flat = self.flat

        def named(entries: Iterable[tuple[str | None, int]]) -> int:
            maps = [{"name": flat.string(n), "tensor_index": self._model.places[t][1]} for n, t in entries]
            return flat.references([flat.table("TensorMap", fields) for fields in maps])

        fields = {
            "inputs": named(signature.inputs),
            "outputs": named(signature.outputs),
            "signature_key": flat.string(signature.key),
            "subgraph_index": signature.subgraph,
        }
        return flat.table("SignatureDef", fields)


def _buffer_slots(model: Model) -> dict[Buffer | None, int]:
    """Buffers keep the slot that they had, since opaque metadata may refer to it. Slot 0 stays empty."""
    used = dict.fromkeys(
        [
            *(tensor.buffer for tensor in model.tensors.values()),
            *(entry.buffer for entry in model.metadata),
            *(model.metadata_buffers or ()),
            *model.loose_buffers,
        ]
    )
    kept = {buffer.slot: buffer for buffer in used if buffer and buffer.slot}
    slots: dict[Buffer | None, int] = {None: 0}
    free = (slot for slot in count(1) if slot not in kept)
    for buffer in used:
        if buffer is not None:
            slots[buffer] = buffer.slot if buffer.slot and kept[buffer.slot] is buffer else next(free)
    return slots
