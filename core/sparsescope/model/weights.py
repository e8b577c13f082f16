"""Constants as the ops that use them see them: through DENSIFY, DEQUANTIZE and TFLM_DECODE, and unshuffled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sparsescope import sparse
from sparsescope.errors import OpaqueTensorError, TensorError
from sparsescope.model import ops, shuffling
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds import called_subgraphs, kind_of
from sparsescope.model.packed import Packed, packed_constants
from sparsescope.model.tensor import Buffer, QuantizationDetails, Tensor
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array, Layout, Mask, Sparsity
from sparsescope.sparse.masks import nonzero
from sparsescope.text import dims

COMPRESSION_METADATA = "COMPRESSION_METADATA"
_LONGEST_CHAIN = 4


class Use(NamedTuple):
    """An op that computes with a constant, and the ops that prepare the constant for it."""

    op: Op
    slot: int
    via: tuple[Op, ...] = ()
    # If the op is a composite, the uses in its body.
    inner: tuple["Use", ...] = ()

    @property
    def reader(self) -> Op:
        """The op that reads the stored tensor itself."""
        return self.via[0] if self.via else self.op

    def goes_through(self, kind: str) -> bool:
        return any(op.kind == kind for op in self.via)

    @property
    def is_filter(self) -> bool:
        return self.slot == ops.FILTER_SLOT and self.op.kind in ops.FILTER_OPS

    @property
    def is_lookup(self) -> bool:
        """Whether the op picks rows of the constant."""
        if self.inner:
            return all(use.is_lookup for use in self.inner)
        return self.slot == kind_of(self.op).table and not self.op.option("axis")

    @property
    def is_factor(self) -> bool:
        if self.inner:
            return all(use.is_factor for use in self.inner)
        return self.slot in kind_of(self.op).factors

    @property
    def is_table(self) -> bool:
        return self.is_lookup or self.is_factor


class Numbers(NamedTuple):
    """Stored values, with a zero point and a scale for each (as broadcast views) where they have one."""

    stored: Array
    zero: Array | None = None
    scale: Array | None = None

    def nonzero(self) -> Mask:
        if self.zero is None:
            return nonzero(self.stored)
        mask: Mask = self.stored != self.zero
        return mask

    def real(self) -> Array:
        if self.stored.dtype.kind == "c":
            return np.asarray(np.abs(self.stored))
        if self.scale is None and self.stored.dtype in (np.float32, np.float64):
            return self.stored
        real = self.stored.astype(np.float32)
        if self.zero is not None:
            real -= self.zero
        if self.scale is not None:
            real *= self.scale
        return real

    def part(self, index: Array | slice | tuple[slice | int, ...]) -> "Numbers":
        return Numbers(self.stored[index], *(None if a is None else a[index] for a in self[1:]))

    def reshape(self, shape: tuple[int, ...]) -> "Numbers":
        return Numbers(self.stored.reshape(shape), *(None if a is None else a.reshape(shape) for a in self[1:]))

    def transpose(self) -> "Numbers":
        return Numbers(self.stored.T, *(None if a is None else a.T for a in self[1:]))


@dataclass(frozen=True, slots=True, eq=False)
class Weight:
    """A constant tensor with all that the graph says about how to read it."""

    tensor: Tensor
    subgraph: int
    uses: tuple[Use, ...]
    # DENSIFY, DEQUANTIZE and the like that follow it, in execution order.
    chain: tuple[Op, ...] = ()
    is_exposed: bool = False
    shuffle: str | None = None
    is_mislabelled_int8: bool = False
    is_compressed: bool = False
    scales: Tensor | None = None
    zero_points: Tensor | None = None
    # If TFLM_DECODE expands it, `tensor` is that op's result with the values filled in, unless they are unreadable.
    packed: Packed | None = None
    unreadable: TensorError | None = None

    @property
    def id(self) -> int:
        return self.tensor.id

    @property
    def is_filter(self) -> bool:
        return any(use.is_filter for use in self.uses)

    @property
    def is_table(self) -> bool:
        """Whether it is an embedding table or a constant factor of a matrix product."""
        tensor = self.tensor
        is_real = tensor.dtype.is_float or tensor.is_quantized
        return is_real and len(tensor.shape) > 1 and any(use.is_table for use in self.uses)

    @property
    def is_learned(self) -> bool:
        """Whether it is the weights of a layer, and no bias, shape or index."""
        return self.is_filter or self.is_table

    @property
    def is_read_directly(self) -> bool:
        """Whether any op reads the stored tensor with no DENSIFY in between."""
        return any(use.reader.kind != "DENSIFY" for use in self.uses)

    def validate(self) -> None:
        """Raise TensorError if the values cannot be read, without decoding them."""
        tensor = self.tensor
        if self.unreadable:
            raise type(self.unreadable)(str(self.unreadable))
        if self.is_compressed:
            raise OpaqueTensorError("its data is compressed for TFLite Micro")
        count = tensor.stored_count()
        if tensor.sparsity is not None and tensor.is_sparse:
            sparse.validate(tensor.sparsity, tensor.shape, count, tensor.dtype.numpy.itemsize)

    def values(self, *, stored_order: bool = False) -> Array:
        """The dense values, not dequantized, in the order that the arithmetic means."""
        if self.is_compressed or self.unreadable:
            self.validate()
        values = self.tensor.values()
        if self.shuffle:
            logical = shuffling.unshuffle(values, self.shuffle)
            if not stored_order:
                return logical
            return values ^ np.uint8(0x80) if self.shuffle == ops.SHUFFLED_4X16 else values
        return values.view(np.int8) if self.is_mislabelled_int8 else values

    def sparsity_in(self, layout: Layout) -> Sparsity:
        """The segments and indices that the tensor would have in this layout."""
        return sparse.encode(self.values(), layout)[1]

    def numbers(self, *, scaled: bool = True, stored_order: bool = False) -> Numbers:
        """The values with their quantization. Without `scaled`, just enough to tell zeros."""
        values, tensor = self.values(stored_order=stored_order), self.tensor
        quantization = tensor.quantization
        if quantization is None or not tensor.dtype.is_integer:
            return Numbers(values)
        zero = scale = None
        if details := quantization.details:
            if self.zero_points:
                zero = _spread_blocks(self.zero_points, details, values)
            if self.scales and scaled:
                scale = _spread_blocks(self.scales, details, values)
            return Numbers(values, zero, scale)
        if tensor.has_zero_point and not self.is_mislabelled_int8:
            assert quantization.zero_point is not None
            narrow = quantization.zero_point.astype(values.dtype)
            fits = np.array_equal(narrow, quantization.zero_point)
            zero = _spread(narrow if fits else quantization.zero_point, quantization.axis, values)
        if scaled and quantization.scale is not None and quantization.scale.size:
            scale = _spread(quantization.scale, quantization.axis, values)
        return Numbers(values, zero, scale)


def _spread(vector: Array, axis: int, values: Array) -> Array:
    if vector.size == 1:
        return np.broadcast_to(vector[0], values.shape)
    if values.ndim == 1:  # old converters gave a bias the axis of its filter
        axis = 0
    if not 0 <= axis < values.ndim or values.shape[axis] != vector.size:
        raise TensorError(f"its {vector.size} quantization channels do not fit axis {axis} of {dims(values.shape)}")
    return np.broadcast_to(vector.reshape(-1, *[1] * (values.ndim - axis - 1)), values.shape)


def _spread_blocks(parameters: Tensor, details: QuantizationDetails, values: Array) -> Array:
    grid, shape = parameters.values(), values.shape
    if grid.ndim != len(shape):
        axes = details.fields.get("quantized_dimensions") or range(len(shape) - 1)
        outer = [extent if axis in axes else 1 for axis, extent in enumerate(shape)]
        if outer and grid.size % max(1, int(np.prod(outer))) == 0:
            outer[-1] *= grid.size // max(1, int(np.prod(outer)))
            grid = grid.reshape(outer)
    if grid.ndim != len(shape) or any(whole % part for whole, part in zip(shape, grid.shape, strict=True)):
        raise OpaqueTensorError(f"its {dims(grid.shape)} quantization blocks do not tile {dims(shape)}")
    for axis, (whole, part) in enumerate(zip(shape, grid.shape, strict=True)):
        if part not in (1, whole):
            grid = grid.repeat(whole // part, axis)
    return np.broadcast_to(grid, shape)


@dataclass(frozen=True, slots=True)
class Weights:
    """A model's constants by the id of the stored tensor, by that of each tensor on its way, and by buffer."""

    stored: Mapping[int, Weight]
    behind: Mapping[int, Weight]
    sharers: Mapping[Buffer | None, list[Weight]]

    def __iter__(self) -> Iterator[Weight]:
        return iter(self.stored.values())

    @property
    def are_packed(self) -> bool:
        return any(weight.packed for weight in self)

    def of(self, op: Op, slot: int) -> Weight | None:
        tensor = op.input(slot)
        return None if tensor is None else self.behind.get(tensor)


_known: WeakKeyDictionary[Model, Weights] = WeakKeyDictionary()


def weights_of(model: Model) -> Weights:
    if model not in _known:
        compressed = model.find_metadata(COMPRESSION_METADATA) is not None
        stored = {
            tensor.id: _trace(model, tensor, number, compressed)
            for number, graph in enumerate(model.subgraphs)
            for tensor in graph.tensors
            if tensor.buffer is not None and tensor.id not in model.producers
        }
        derived = {op.output: weight for weight in stored.values() for op in weight.chain if op.output is not None}
        for packed in packed_constants(model):
            weight = stored[packed.result.id] = _expanded(model, packed)
            derived.update({op.output: weight for op in weight.chain[1:] if op.output is not None})
            for source in (packed.indices, packed.table):
                if all(op.custom_code == packed.op.custom_code for op, _ in model.readers[source.id]):
                    stored.pop(source.id, None)
                    derived[source.id] = weight
        sharers: dict[Buffer | None, list[Weight]] = {}
        for weight in stored.values():
            sharers.setdefault(weight.tensor.buffer, []).append(weight)
        _known[model] = Weights(stored, {**derived, **stored}, sharers)
    return _known[model]


def _expanded(model: Model, packed: Packed) -> Weight:
    tensor, problem = replace(packed.result, buffer=Buffer.of(b""), packed_bytes=packed.stored_bytes), None
    try:
        tensor = tensor.with_values(packed.values())
    except TensorError as error:
        problem = error.with_traceback(None)  # the traceback would keep the model alive
    weight = _trace(model, tensor, model.places[tensor.id][0], model_is_compressed=False)
    return replace(weight, chain=(packed.op, *weight.chain), packed=packed, unreadable=problem)


def _trace(model: Model, tensor: Tensor, subgraph: int, model_is_compressed: bool) -> Weight:
    checkpoint()
    uses: list[Use] = []
    chain: list[Op] = []
    exposed = False
    pending: list[tuple[Tensor, tuple[Op, ...]]] = [(tensor, ())]
    for current, via in pending:
        exposed |= current.id in model.exposed
        for op, slot in model.readers.get(current.id, ()):
            result = _prepared_by(model, op, via, current) if slot == 0 else None
            if result is None:
                uses.append(Use(op, slot, via, _uses_in_body(model, op, slot)))
            else:
                chain.append(op)
                pending.append((result, (*via, op)))
    shuffle, mislabelled = None, False
    for op, slot, via, _ in uses:
        if slot == ops.FILTER_SLOT and ops.weights_format(op) in shuffling.TILES:
            shuffle = ops.weights_format(op)
        mislabelled |= not via and ops.reads_uint8_as_int8(model, op, slot)
    details = tensor.quantization_details
    scales, zero_points = (
        (None if source is None else model.tensors[source] for source in (details.scales, details.zero_points))
        if details
        else (None, None)
    )
    compressed = model_is_compressed and not tensor.is_sparse and tensor.stored_bytes != tensor.dense_bytes
    return Weight(
        tensor,
        subgraph,
        tuple(uses),
        tuple(chain),
        exposed,
        shuffle,
        mislabelled,
        compressed,
        scales,
        zero_points,
    )


def _uses_in_body(model: Model, op: Op, slot: int) -> tuple[Use, ...]:
    if not kind_of(op).is_composite:
        return ()
    bodies = [model.subgraphs[number] for _, number in called_subgraphs(op) if 0 <= number < len(model.subgraphs)]
    inputs = [tensor for body in bodies for tensor in body.inputs[slot : slot + 1] if tensor is not None]
    return tuple(Use(*reader) for tensor in inputs for reader in model.readers.get(tensor, ()))


def _prepared_by(model: Model, op: Op, via: tuple[Op, ...], source: Tensor) -> Tensor | None:
    """The op's result, if the op only changes the form of a constant."""
    is_detour = op.kind == "RESHAPE" and bool(via) and via[-1].kind == "DENSIFY"
    if (op.kind not in ("DENSIFY", "DEQUANTIZE") and not is_detour) or len(via) >= _LONGEST_CHAIN:
        return None
    result = model.result(op)
    if (
        result is None
        or len(op.outputs) > 1
        or result.id in model.overwritten
        or (is_detour and result.shape != source.shape)
    ):
        return None
    return result
