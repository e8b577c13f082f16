"""Turns the bytes of a .tflite or .circle file into a Model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparsescope import limits
from sparsescope.errors import ModelError
from sparsescope.formats import archives
from sparsescope.formats.flat_reader import FlatReader
from sparsescope.formats.schema import CODE_PLACEHOLDER, INDEX_VECTORS, OPTION_UNIONS, SCHEMAS, Schema
from sparsescope.model import Buffer, DType, Metadata, Model, Op, Options, Signature, Subgraph, Tensor
from sparsescope.model.graph import OpCode, Origin, TensorIds
from sparsescope.model.kinds import called_subgraphs
from sparsescope.model.tensor import Quantization, QuantizationDetails
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array, Level, Shape, Sparsity

_BYTE, _FLOAT, _INT64 = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.int64)
_CIRCLE_DATA_FORMAT_SLOT = 5


def schema_of(header: bytes) -> Schema | None:
    return next((schema for schema in SCHEMAS.values() if header[4:8] == schema.identifier), None)


def parse(content: Array | bytes, reader: Callable[[Array, Schema], FlatReader] = FlatReader) -> Model:
    """The model in `content`. Its weights are views of those bytes."""
    data = Buffer.of(content).data
    header = data[:64].tobytes()
    schema = schema_of(header)
    if schema is None:
        raise ModelError(f"it is not a .tflite or .circle model: {_what_it_is(header)}")
    return _Parser(reader(data, schema), schema).model()


def _what_it_is(header: bytes) -> str:
    if not header:
        return "the file is empty"
    if header.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull` to fetch the model"
    if header.startswith(b"\x1f\x8b"):
        return "it is gzipped; unpack it first"
    if header.lstrip().startswith(b"<"):
        return "it is a web page, as a failed download leaves"
    return "it lacks the identifier TFL3 or CIR0"


class _Parser:
    def __init__(self, flat: FlatReader, schema: Schema) -> None:
        self._flat = flat
        self._schema = schema
        self._dtypes = {
            code: DType.__members__.get(name, DType.UNKNOWN) for code, name in schema.enum("TensorType").names.items()
        }
        self._buffers: list[Buffer | None] = []
        self._claimed: set[int] = set()
        self._codes: list[OpCode] = []
        self._known_options: dict[tuple[object, ...], Options | None] = {}
        self._next_id = 0
        # The ids of the subgraph being read.
        self._ids = range(0)
        self._has_offset_buffers = self._lacks_deprecated_codes = self._has_vector_in_buffer_zero = False

    def model(self) -> Model:
        flat = self._flat
        root = flat.table("Model", flat.root())
        if self._schema.name == "tflite" and root["version"] != self._schema.version:
            self._cannot_keep(f"schema version {root['version']}")
        limits.require_at_most(flat.length(root["subgraphs"]), limits.SUBGRAPHS, "subgraphs")
        limits.require_at_most(flat.length(root["buffers"]), 2 * limits.TENSORS, "buffers")
        for name in ("operator_codes", "metadata", "signature_defs"):
            limits.require_at_most(flat.length(root[name]), limits.SUBGRAPHS, name.replace("_", " "))
        graphs = [(at, flat.table("SubGraph", at)) for at in flat.positions(root["subgraphs"])]
        if not graphs:
            raise ModelError("it has no subgraph")
        limits.require_at_most(sum(flat.length(g["tensors"]) for _, g in graphs), limits.TENSORS, "tensors")
        limits.require_at_most(sum(flat.length(g["operators"]) for _, g in graphs), limits.OPS, "ops")
        self._buffers = [self._buffer(*entry) for entry in enumerate(flat.positions(root["buffers"]))]
        self._codes = [self._op_code(at) for at in flat.positions(root["operator_codes"])]
        subgraphs = tuple(self._subgraph(at, fields, len(graphs)) for at, fields in graphs)
        metadata = tuple(map(self._metadata, flat.positions(root["metadata"])))
        listed = tuple(self._claim(slot, "metadata") for slot in flat.ints(root["metadata_buffer"]))
        model = Model(
            subgraphs=subgraphs,
            format=self._schema.name,
            description=flat.string(root["description"]),
            signatures=tuple(self._signature(at, subgraphs) for at in flat.positions(root["signature_defs"])),
            metadata=metadata,
            metadata_buffers=listed if root["metadata_buffer"] else None,
            op_codes=tuple(self._codes),
            loose_buffers=tuple(buffer for buffer in self._buffers if buffer and buffer.slot not in self._claimed),
            external_buffer_groups=self._plain_tables("ExternalBufferGroup", root, "external_buffer_groups"),
            external_buffers=self._plain_tables("ExternalBuffer", root, "external_buffers"),
            attachments=self._attachments(),
            unwritable=tuple(flat.unknown),
        )
        origin = Origin(
            flat.data, self._has_offset_buffers, self._lacks_deprecated_codes, self._has_vector_in_buffer_zero
        )
        object.__setattr__(model, "origin", origin)
        return model

    def _cannot_keep(self, what: str) -> None:
        self._flat.unknown[what] = None

    def _attachments(self) -> archives.Attachments | None:
        try:
            return archives.read_attachments(self._flat.data, self._flat.extent)
        except ModelError as error:
            self._cannot_keep(f"attached files that cannot be read ({error})")
            return None

    def _plain_tables(self, name: str, owner: dict[str, Any], field: str) -> tuple[dict[str, Any], ...]:
        return tuple(self._flat.plain_table(name, at) for at in self._flat.positions(owner.get(field, 0)))

    def _buffer(self, slot: int, position: int) -> Buffer | None:
        fields = self._flat.table("Buffer", position)
        data = self._flat.array(fields["data"], _BYTE)
        if fields["offset"] > 1:
            self._has_offset_buffers = True
            data = self._flat.span(fields["offset"], fields["size"])
        if slot == 0 and data is not None and not data.size:
            self._has_vector_in_buffer_zero = True
        return Buffer(data, slot) if data is not None and data.size else None

    def _claim(self, slot: int, owner: str) -> Buffer | None:
        if not 0 <= slot < len(self._buffers):
            if slot == 0:
                return None
            raise ModelError(f"{owner} refers to buffer {slot}, but there are only {len(self._buffers)}")
        self._claimed.add(slot)
        return self._buffers[slot]

    def _metadata(self, position: int) -> Metadata:
        fields = self._flat.table("Metadata", position)
        return Metadata(self._flat.string(fields["name"]), self._claim(fields["buffer"], "metadata"))

    def _op_code(self, position: int) -> OpCode:
        fields = self._flat.table("OperatorCode", position)
        old, new = fields["deprecated_builtin_code"], fields["builtin_code"]
        if old == 0 and new != 0:
            self._lacks_deprecated_codes = True
        # Circle's own ops are negative, so there the larger field is not always the one that is set.
        prefers_old = self._schema.name == "circle" and old not in (0, CODE_PLACEHOLDER)
        code = old if prefers_old else new if new < 0 else max(old, new)
        kind = self._schema.enum("BuiltinOperator").names.get(code)
        if kind is None:
            kind = f"OP_{code}"
            self._cannot_keep(f"op code {code} from a newer schema")
        return OpCode(kind, self._flat.string(fields["custom_code"]), fields["version"])

    def _subgraph(self, position: int, fields: dict[str, Any], subgraph_count: int) -> Subgraph:
        flat = self._flat
        if self._schema.name == "circle" and flat.byte_in_slot(position, _CIRCLE_DATA_FORMAT_SLOT):
            self._cannot_keep("a channels-first data_format, which Circle has since dropped")
        tensors, ops = flat.positions(fields["tensors"]), flat.positions(fields["operators"])
        self._ids = range(self._next_id, self._next_id + len(tensors))
        self._next_id = self._ids.stop + len(ops)
        graph = Subgraph(
            tuple([self._tensor(index, at) for index, at in enumerate(tensors)]),
            tuple([self._op(index, at) for index, at in enumerate(ops)]),
            tuple(self._id(index, "a subgraph input") for index in flat.ints(fields["inputs"])),
            tuple(self._id(index, "a subgraph output") for index in flat.ints(fields["outputs"])),
            flat.string(fields["name"]),
            fields["debug_metadata_index"],
        )
        for index, op in enumerate(graph.ops):
            for _, called in called_subgraphs(op):
                if not 0 <= called < subgraph_count:
                    raise ModelError(f"op {index} calls subgraph {called}, but there are only {subgraph_count}")
        return graph

    def _id(self, index: int, owner: str) -> int:
        if not 0 <= index < len(self._ids):
            raise ModelError(f"{owner} refers to tensor {index}, but the subgraph has only {len(self._ids)}")
        return self._ids[index]

    def _operands(self, position: int, op: int) -> TensorIds:
        first, count = self._ids.start, len(self._ids)
        return tuple(
            [
                first + index if 0 <= index < count else None if index == -1 else self._id(index, f"op {op}")
                for index in self._flat.ints(position)
            ]
        )

    def _shape(self, position: int) -> Shape:
        shape = self._flat.ints(position)
        if len(shape) > limits.RANK:
            limits.require_at_most(len(shape), limits.RANK, "dimensions in one tensor")
        return shape

    def _dtype(self, code: int) -> DType:
        dtype = self._dtypes.get(code, DType.UNKNOWN)
        if dtype is DType.UNKNOWN:
            self._cannot_keep(f"tensor type {code} from a newer schema")
        return dtype

    def _tensor(self, index: int, position: int) -> Tensor:
        checkpoint()
        flat = self._flat
        fields = flat.table("Tensor", position)
        name = flat.string(fields["name"])
        sparsity = self._sparsity(fields["sparsity"]) if fields["sparsity"] else None
        buffer = None
        if fields["buffer"] or self._schema.name == "circle":  # LiteRT never looks in buffer 0
            buffer = self._claim(fields["buffer"], f"tensor {index}")
        if buffer is None and fields["buffer"] and sparsity and sparsity.levels:
            buffer = Buffer.of(b"")  # an all-zero sparse tensor stores no values
        variants = fields["variant_tensors"]
        return Tensor(
            self._ids[index],
            name or "",
            self._dtype(fields["type"]),
            self._shape(fields["shape"]),
            buffer,
            self._quantization(fields["quantization"], index) if fields["quantization"] else None,
            sparsity,
            fields["is_variable"],
            self._shape(fields["shape_signature"]) if fields["shape_signature"] else None,
            index,
            fields["has_rank"],
            name is not None,
            bool(fields["shape"]),
            tuple(map(self._variant, flat.positions(variants))) if variants else None,
            fields.get("external_buffer", 0),
            fields.get("compression_type", 0),
        )

    def _variant(self, position: int) -> Tensor:
        fields = self._flat.table("VariantSubType", position)
        dtype, shape = self._dtype(fields["type"]), self._shape(fields["shape"])
        return Tensor(-1, "", dtype, shape, has_rank=fields["has_rank"], has_shape=bool(fields["shape"]))

    def _quantization(self, position: int, tensor: int) -> Quantization:
        flat = self._flat
        fields = flat.table("QuantizationParameters", position)
        details = None
        if found := self._union("QuantizationDetails", fields["details_type"], fields["details"]):
            kind, values = found
            indices = [values.pop(name, -1) for name in ("scales", "zero_points")]
            ids = [None if i == -1 else self._id(i, f"the quantization of tensor {tensor}") for i in indices]
            details = QuantizationDetails(kind, values, *ids)
        return Quantization(
            flat.array(fields["scale"], _FLOAT),
            flat.array(fields["zero_point"], _INT64),
            fields["quantized_dimension"],
            flat.array(fields["min"], _FLOAT),
            flat.array(fields["max"], _FLOAT),
            details,
        )

    def _union(self, enum: str, code: int, position: int) -> tuple[str, dict[str, Any]] | None:
        if not code:
            return None
        kind = self._schema.enum(enum).names.get(code)
        if kind is None:
            self._cannot_keep(f"{enum} type {code} from a newer schema")
            return None
        return kind, self._flat.plain_table(kind, position) if position else {}

    def _sparsity(self, position: int) -> Sparsity:
        flat = self._flat
        fields = flat.table("SparsityParameters", position)
        limits.require_at_most(flat.length(fields["dim_metadata"]), 2 * limits.RANK, "sparse levels")
        levels = tuple(map(self._level, flat.positions(fields["dim_metadata"])))
        return Sparsity(flat.ints(fields["traversal_order"]), flat.ints(fields["block_map"]), levels)

    def _level(self, position: int) -> Level:
        fields = self._flat.table("DimensionMetadata", position)
        if fields["format"] not in (0, 1):
            self._cannot_keep(f"sparse level format {fields['format']} from a newer schema")
        return Level(
            fields["dense_size"],
            fields["format"] != 0,
            self._index_vector(fields["array_segments_type"], fields["array_segments"]),
            self._index_vector(fields["array_indices_type"], fields["array_indices"]),
        )

    def _index_vector(self, code: int, position: int) -> Array | None:
        if code not in INDEX_VECTORS or not position:
            return None
        name = INDEX_VECTORS[code]
        element = self._schema.table(name)["values"].element
        assert element is not None
        return self._flat.array(self._flat.table(name, position)["values"], element)

    def _op(self, index: int, position: int) -> Op:
        checkpoint()
        flat = self._flat
        fields = flat.table("Operator", position)
        if fields["opcode_index"] >= len(self._codes):
            raise ModelError(
                f"op {index} refers to op code {fields['opcode_index']}, but there are only {len(self._codes)}"
            )
        kind, custom_code, version = self._codes[fields["opcode_index"]]
        options = None
        for enum, type_field, table_field in OPTION_UNIONS:
            if fields[type_field] and (found := self._options(enum, fields[type_field], fields[table_field])):
                if options:
                    self._cannot_keep(f"two tables of options on op {index}")
                options = found
        custom_options = flat.array(fields["custom_options"], _BYTE)
        if fields["large_custom_options_offset"] > 1:
            self._has_offset_buffers = True
            custom_options = flat.span(fields["large_custom_options_offset"], fields["large_custom_options_size"])
        if custom_code == "DISPATCH_OP":
            self._cannot_keep("the NPU bytecode of DISPATCH_OP, which the op finds by its offset in the file")
        return Op(
            self._ids.stop + index,
            kind,
            self._operands(fields["inputs"], index),
            self._operands(fields["outputs"], index),
            options,
            version,
            custom_code,
            custom_options,
            fields["custom_options_format"],
            self._operands(fields["intermediates"], index) if fields["intermediates"] else None,
            flat.array(fields["mutating_variable_inputs"], _BYTE),
            fields["debug_metadata_index"],
        )

    def _options(self, enum: str, code: int, position: int) -> Options | None:
        """Ops with equal options share one object."""
        kind = self._schema.enum(enum).names.get(code)
        # The stored numbers, with the positions of any vectors, say all that the table holds.
        key = (enum, code, *self._flat.table(kind, position).values()) if kind and position else (enum, code, None)
        if key not in self._known_options:
            found = self._union(enum, code, position)
            self._known_options[key] = found and Options(*found, has_table=bool(position))
        return self._known_options[key]

    def _signature(self, position: int, subgraphs: tuple[Subgraph, ...]) -> Signature:
        flat = self._flat
        fields = flat.table("SignatureDef", position)
        number = fields["subgraph_index"]
        if number >= len(subgraphs):
            raise ModelError(f"a signature refers to subgraph {number}, but there are only {len(subgraphs)}")
        tensors = subgraphs[number].tensors
        self._ids = range(tensors[0].id, tensors[-1].id + 1) if tensors else range(0)

        def named(vector: int) -> tuple[tuple[str | None, int], ...]:
            entries = (flat.table("TensorMap", at) for at in flat.positions(vector))
            return tuple((flat.string(e["name"]), self._id(e["tensor_index"], "a signature")) for e in entries)

        key = flat.string(fields["signature_key"])
        return Signature(key, number, named(fields["inputs"]), named(fields["outputs"]))
