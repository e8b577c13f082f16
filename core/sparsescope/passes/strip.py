"""Drops the bytes of a file that no runtime reads, and stores equal constants once."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TypeVar

from sparsescope.model import Buffer, DType, Metadata, Model, Op, Quantization, Subgraph, Tensor
from sparsescope.model.duplicates import duplicate_buffers
from sparsescope.model.metadata import may_count_buffers
from sparsescope.passes.base import Effect, Job, Pass
from sparsescope.progress import checkpoint
from sparsescope.targets import TARGETS
from sparsescope.text import counted

_DEBUG_METADATA = "debug_metadata"
# LiteRT keeps its delegates away from a subgraph that is named so.
_VALIDATION_PREFIX = "VALIDATION:"
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_STOCK_CUSTOM_OPS = frozenset[str]().union(*(target.custom_ops for target in TARGETS.values()))
_Item = TypeVar("_Item", Tensor, Op, Subgraph, Model, Quantization)


@dataclass(frozen=True, kw_only=True)
class Strip(Pass):
    name = "strip"
    summary = "Drop internal names and all else that no runtime reads, and store equal constants once"
    effect = Effect.LOSSLESS
    when_idle = "the file holds nothing that a runtime would not read"
    keeps_weights = True
    sees_through_decode = True

    def apply(self, job: Job) -> None:
        stripper = _Stripper(job)
        model = stripper.stripped()
        for what, number in stripper.dropped.items():
            job.note("model", f"dropped {counted(number, what)}", applied=True)
        if job.records:
            job.replace_model(model)


class _Stripper:
    def __init__(self, job: Job) -> None:
        model = self._model = job.model
        self._job, self._is_micro = job, job.target.kernel_table is not None
        self.dropped: Counter[str] = Counter()
        # Metadata of an unknown kind may find a buffer or a tensor by its place.
        self._keeps_places = may_count_buffers(model)
        self._named = _found_by_name(model)
        self._originals = duplicate_buffers(model, job.selects)
        self._buffers: dict[Buffer, Buffer] = {}

    def stripped(self) -> Model:
        model = self._model
        debugging = [entry for entry in model.metadata if entry.name == _DEBUG_METADATA]
        model = self._without(model, "description", description=None)
        if debugging:
            self.dropped["block of debug metadata"] += len(debugging)
        if not self._keeps_places:
            model = self._without(model, "table of unused buffers", loose_buffers=())
            # This list is older than the entries with names, and says nothing that they do not.
            if {entry.buffer for entry in model.metadata}.issuperset(model.metadata_buffers or ()):
                model = self._without(model, "second list of metadata", metadata_buffers=None)
        codes = Counter(op.code for op in model.ops.values())
        if unused := sum(code not in codes for code in model.op_codes):
            self.dropped["unused op code"] += unused
        return replace(
            model,
            subgraphs=tuple(map(self._subgraph, model.subgraphs)),
            metadata=tuple(Metadata(e.name, self._buffer(e.buffer)) for e in model.metadata if e not in debugging),
            metadata_buffers=model.metadata_buffers and tuple(map(self._buffer, model.metadata_buffers)),
            # An op of the first code need not store its index.
            op_codes=tuple(code for code, _ in codes.most_common()),
        )

    def _without(self, item: _Item, what: str, **blanks: object) -> _Item:
        """The item with these fields blank, counted if any of them was not."""
        if all(_is_blank(getattr(item, field), blank) for field, blank in blanks.items()):
            return item
        self.dropped[what] += 1
        return replace(item, **blanks)  # type: ignore[arg-type]

    def _buffer(self, buffer: Buffer | None) -> Buffer | None:
        """The first of its equals, free to take any slot, since each slot that is left empty takes four bytes."""
        if buffer is None:
            return None
        buffer = self._originals.get(buffer, buffer)
        return buffer if self._keeps_places else self._buffers.setdefault(buffer, Buffer(buffer.data))

    def _subgraph(self, graph: Subgraph) -> Subgraph:
        if not (graph.name or "").startswith(_VALIDATION_PREFIX):
            graph = self._without(graph, "subgraph name", name=None)
        graph = self._without(graph, "debug reference", debug_index=-1)
        used = [tensor for tensor in graph.tensors if self._is_needed(tensor)]
        if len(used) < len(graph.tensors):
            self.dropped["unused tensor"] += len(graph.tensors) - len(used)
        return replace(graph, tensors=tuple(map(self._tensor, used)), ops=tuple(map(self._op, graph.ops)))

    def _is_needed(self, tensor: Tensor) -> bool:
        model = self._model
        is_used = tensor.id in model.readers or tensor.id in model.producers or tensor.id in model.exposed
        return is_used or self._keeps_places or not self._job.selects(tensor)

    def _op(self, op: Op) -> Op:
        op = self._without(op, "debug reference", debug_index=-1)
        if not op.intermediates:
            op = self._without(op, "empty list", intermediates=None)
        if op.mutating_inputs is not None and not op.mutating_inputs.size:
            op = self._without(op, "empty list", mutating_inputs=None)
        return op

    def _tensor(self, tensor: Tensor) -> Tensor:
        checkpoint()
        if tensor.buffer in self._originals:
            self._job.applied(tensor, "shares the bytes of an equal constant", after=0)
        is_selected = self._job.selects(tensor)
        tensor = replace(tensor, buffer=self._buffer(tensor.buffer))
        if not is_selected:
            return tensor
        if tensor.id not in self._named:
            if tensor.name:
                self.dropped["internal tensor name"] += 1
            tensor = replace(tensor, name="", has_name=False)
        if tensor.shape_signature == tensor.shape:
            tensor = self._without(tensor, "repeated shape", shape_signature=None)
        # The flag only tells a scalar from a tensor of unknown rank.
        has_rank = tensor.has_rank and not tensor.shape
        if self._is_micro and tensor.id not in self._model.exposed and tensor.dynamic_shape == (-1, *tensor.shape[1:]):
            tensor = self._without(tensor, "mark of a free batch", shape_signature=None)
        # XNNPACK takes no int4 convolution, so these scales make no difference there either.
        if self._is_micro and is_bias_of_convolutions(self._model, tensor, {DType.INT4}):
            tensor = self._without(tensor, "bias scale table", quantization=None)
        return replace(tensor, quantization=self._quantization(tensor.quantization), has_rank=has_rank)

    def _quantization(self, quantization: Quantization | None) -> Quantization | None:
        if quantization is None:
            return None
        quantization = self._without(quantization, "min/max range", min=None, max=None)
        vectors = quantization.scale, quantization.zero_point
        if quantization.details or any(vector is not None and vector.size for vector in vectors):
            return quantization
        self.dropped["empty quantization table"] += 1
        return None


def is_bias_of_convolutions(model: Model, bias: Tensor, weight_types: set[DType]) -> bool:
    """A convolution works out its bias's scales. Only delegates read them."""
    readers = model.readers.get(bias.id, ())
    if bias.dtype is not DType.INT32 or not readers:
        return False
    filters = (model.operand(op, 1) if slot == 2 and op.kind in _CONVOLUTIONS else None for op, slot in readers)
    return all(weights and weights.dtype in weight_types for weights in filters)


def _is_blank(value: object, blank: object) -> bool:
    return value is None if blank is None else value == blank


def _found_by_name(model: Model) -> set[int | None]:
    """The ports of each entry point, and the operands of custom ops: that of the Edge TPU looks them up by name."""
    graphs = [model.subgraphs[number] for number in (0, *(signature.subgraph for signature in model.signatures))]
    named: set[int | None] = {tensor for graph in graphs for tensor in graph.inputs + graph.outputs}
    named.update(tensor for signature in model.signatures for _, tensor in signature.inputs + signature.outputs)
    for op in model.ops.values():
        if op.kind == "CUSTOM" and op.custom_code not in _STOCK_CUSTOM_OPS:
            named.update(op.inputs, op.outputs)
    return named
