"""Ops, subgraphs and the model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from sparsescope.model.tensor import Buffer, Tensor
from sparsescope.sparse.layout import Array
from sparsescope.text import printable

FileFormat = Literal["tflite", "circle"]
BundleKind = Literal["task", "litertlm", "c"]
TensorIds = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Options:
    """An op's options table, such as Conv2DOptions. Enum values are held by name."""

    kind: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    # Some files name the kind and leave the table out, which runtimes do not treat as all defaults.
    has_table: bool = True


class OpCode(NamedTuple):
    kind: str
    custom_code: str | None
    version: int


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """Operands are tensor ids, with None for an absent one. `kind` is the schema's name for the op."""

    id: int
    kind: str
    inputs: TensorIds
    outputs: TensorIds
    options: Options | None = None
    version: int = 1
    custom_code: str | None = None
    custom_options: Array | None = None
    custom_options_format: int = 0
    intermediates: TensorIds | None = None
    mutating_inputs: Array | None = None
    debug_index: int = -1

    @property
    def code(self) -> OpCode:
        return OpCode(self.kind, self.custom_code, self.version)

    @property
    def label(self) -> str:
        return printable(self.custom_code) if self.kind == "CUSTOM" and self.custom_code else self.kind

    def input(self, slot: int) -> int | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    @property
    def output(self) -> int | None:
        return self.outputs[0] if self.outputs else None

    def option(self, name: str, default: Any = None) -> Any:
        return self.options.fields.get(name, default) if self.options else default

    def with_input(self, slot: int, tensor: int) -> Self:
        return replace(self, inputs=(*self.inputs[:slot], tensor, *self.inputs[slot + 1 :]))

    def with_options(self, kind: str, **changes: Any) -> Self:
        fields = self.options.fields if self.options and self.options.kind == kind else {}
        return replace(self, options=Options(kind, {**fields, **changes}))


@dataclass(frozen=True, slots=True, eq=False)
class Subgraph:
    tensors: tuple[Tensor, ...]
    ops: tuple[Op, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str | None = None
    debug_index: int = -1


@dataclass(frozen=True, slots=True)
class Signature:
    """A named entry point. Inputs and outputs pair a name with a tensor id."""

    key: str | None
    subgraph: int
    inputs: tuple[tuple[str | None, int], ...]
    outputs: tuple[tuple[str | None, int], ...]


@dataclass(frozen=True, slots=True)
class Metadata:
    name: str | None
    buffer: Buffer | None

    @property
    def data(self) -> bytes:
        return self.buffer.data.tobytes() if self.buffer else b""


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file in the zip that follows the model, such as its labels."""

    name: str
    data: bytes
    modified: tuple[int, int, int, int, int, int] = (1980, 1, 1, 0, 0, 0)


@dataclass(frozen=True, slots=True, eq=False)
class Bundle:
    """A file of several models and their assets, and the name in it of the model that was read."""

    path: Path
    kind: BundleKind
    # None if the file cannot be written back with its other contents.
    content: Array | None
    member: str
    members: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """The bytes that a model was read from, and the habits of their writer that some runtimes mind."""

    data: Array
    has_offset_buffers: bool
    lacks_deprecated_codes: bool
    has_vector_in_buffer_zero: bool
    bundle: Bundle | None = None


@dataclass(frozen=True, eq=False)
class Model:
    subgraphs: tuple[Subgraph, ...]
    format: FileFormat = "tflite"
    description: str | None = None
    signatures: tuple[Signature, ...] = ()
    metadata: tuple[Metadata, ...] = ()
    metadata_buffers: tuple[Buffer | None, ...] | None = None
    attachments: tuple[Attachment, ...] | None = None
    # The file's order of op codes, and buffers that only opaque data can refer to.
    op_codes: tuple[OpCode, ...] = ()
    loose_buffers: tuple[Buffer, ...] = ()
    external_buffer_groups: tuple[Mapping[str, Any], ...] = ()
    external_buffers: tuple[Mapping[str, Any], ...] = ()
    # What the file holds that writing would lose.
    unwritable: tuple[str, ...] = ()
    # Not an init field, so that a changed copy never claims to be the file.
    origin: Origin | None = field(default=None, init=False)

    @cached_property
    def tensors(self) -> Mapping[int, Tensor]:
        return {tensor.id: tensor for graph in self.subgraphs for tensor in graph.tensors}

    @cached_property
    def ops(self) -> Mapping[int, Op]:
        """Every op, in the order of subgraphs and then of execution."""
        return {op.id: op for graph in self.subgraphs for op in graph.ops}

    @cached_property
    def places(self) -> Mapping[int, tuple[int, int]]:
        """The subgraph of each tensor and op, and its position there."""
        return {
            item: (number, position)
            for number, graph in enumerate(self.subgraphs)
            for ids in ([tensor.id for tensor in graph.tensors], [op.id for op in graph.ops])
            for position, item in enumerate(ids)
        }

    @cached_property
    def producers(self) -> Mapping[int, Op]:
        return {tensor: op for op in self.ops.values() for tensor in op.outputs if tensor is not None}

    @cached_property
    def overwritten(self) -> frozenset[int]:
        """Tensors that more than one op writes, which no converter makes."""
        writes = Counter(tensor for op in self.ops.values() for tensor in op.outputs)
        return frozenset(tensor for tensor, count in writes.items() if count > 1 and tensor is not None)

    @cached_property
    def readers(self) -> Mapping[int, list[tuple[Op, int]]]:
        """The ops that read each tensor, with the input slot. Unread tensors are left out."""
        readers: dict[int, list[tuple[Op, int]]] = {}
        for op in self.ops.values():
            for slot, tensor in enumerate(op.inputs):
                if tensor is not None:
                    readers.setdefault(tensor, []).append((op, slot))
        return readers

    @cached_property
    def exposed(self) -> frozenset[int]:
        """Tensors that something other than an op's input refers to, so that passes must keep them."""
        ids: set[int | None] = set()
        for graph in self.subgraphs:
            ids.update(graph.inputs, graph.outputs)
        for signature in self.signatures:
            ids.update(tensor for _, tensor in signature.inputs + signature.outputs)
        for tensor in self.tensors.values():
            if tensor.quantization and (details := tensor.quantization.details):
                ids.update((details.scales, details.zero_points))
        for op in self.ops.values():
            ids.update(op.intermediates or ())
        return frozenset(tensor for tensor in ids if tensor is not None)

    def operand(self, op: Op, slot: int) -> Tensor | None:
        tensor = op.input(slot)
        return None if tensor is None else self.tensors[tensor]

    def result(self, op: Op) -> Tensor | None:
        return None if op.output is None else self.tensors[op.output]

    def find_metadata(self, name: str) -> Metadata | None:
        return next((entry for entry in self.metadata if entry.name == name), None)

    def subgraph_label(self, number: int) -> str:
        return printable(self.subgraphs[number].name or "") or (f"subgraph {number}" if number else "main")

    def op_label(self, op: Op) -> str:
        """Names an op for a message, such as "op 3 (CONV_2D)"."""
        subgraph, position = self.places[op.id]
        where = f" in {self.subgraph_label(subgraph)}" if subgraph else ""
        return f"op {position} ({op.label}){where}"
