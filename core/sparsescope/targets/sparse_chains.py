"""Predicts XNNPACK's sparse inference, which a DENSIFY turns on for Arm and WebAssembly.

XNNPACK runs a chain of suitable ops with channels first. The chain starts at a stem, which reorders the data, and
should end at ops that order it back. XNNPACK checks what a chain reads but not where its results go, so a chain
that just stops hands reordered data to an ordinary kernel (xnn_subgraph_rewrite_for_nchw in src/subgraph.c).
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from sparsescope.errors import TensorError
from sparsescope.model import DType, Model, Op, Subgraph, Tensor, ops
from sparsescope.model.weights import weights_of
from sparsescope.targets import xnnpack

NEEDED_ZEROS = 2 / 3
_UNARY_OPS = """
    ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND
    RSQRT SIN SQRT SQUARE TANH
"""
_UNARY = frozenset(_UNARY_OPS.split())
_ENDS = ("MEAN", "SUM", "DEPTH_TO_SPACE")
# Ops that XNNPACK runs, but never in a chain.
_OTHER_OPS = """
    AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION DEQUANTIZE DIV EXPAND_DIMS MAXIMUM MAX_POOL_2D MINIMUM PAD PRELU
    QUANTIZE REDUCE_MAX REDUCE_MIN RESHAPE SLICE SOFTMAX SPACE_TO_DEPTH SPLIT SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE
    SUB TRANSPOSE
"""
_TAKEN = frozenset((*_UNARY, *_ENDS, *_OTHER_OPS.split(), "ADD", "MUL", "RESIZE_BILINEAR"))


class _Role(Enum):
    STEM = auto()
    LINK = auto()
    NONE = auto()


class Chain(NamedTuple):
    """The suitable ops that follow from one or more stems, in execution order."""

    ops: tuple[Op, ...]
    # The PAD before each stem.
    pads: tuple[Op, ...]
    # Over its 1x1 convolutions together.
    sparsity: float
    # The first op that cannot join it, or else the last op of a chain that just stops.
    breaker: Op | None
    # Whether XNNPACK, given a DENSIFY, runs it with sparse kernels.
    runs_sparse: bool

    @property
    def is_wrong(self) -> bool:
        return self.runs_sparse and self.breaker is not None


def chains(model: Model) -> list[Chain]:
    """Every chain, whether or not the model has a DENSIFY yet."""
    return [chain for graph in model.subgraphs for chain in _Simulation(model, graph).chains()]


def wrong_chains(model: Model) -> list[Chain]:
    """The chains that give wrong numbers on Arm as the model stands."""
    graphs = [graph for graph in model.subgraphs if {"DENSIFY", "CONV_2D"} <= {op.kind for op in graph.ops}]
    return [chain for graph in graphs for chain in _Simulation(model, graph).chains() if chain.is_wrong]


def is_pointwise(model: Model, op: Op) -> bool:
    return op.kind == "CONV_2D" and _float_filter(model, op)[1:3] == (1, 1) and _strides(op) == (1, 1)


def _float_filter(model: Model, op: Op) -> tuple[int, ...]:
    weights = model.operand(op, ops.FILTER_SLOT)
    return weights.shape if weights and weights.dtype is DType.FLOAT32 else ()


def _strides(op: Op) -> tuple[int, int]:
    return op.option("stride_h", 1), op.option("stride_w", 1)


class _Simulation:
    def __init__(self, model: Model, graph: Subgraph) -> None:
        self._model, self._weights = model, weights_of(model)
        self._ops = [op for op in graph.ops if op.output is not None and op.output not in self._weights.behind]
        # Odd partitions are XNNPACK's, and even ones the builtin kernels'.
        self._partitions: dict[int, int] = {}
        self._roles: dict[int, _Role] = {}
        # The PAD that XNNPACK merges into a convolution, by the convolution's id.
        self._pads: dict[int, Op] = {}

    def chains(self) -> list[Chain]:
        if not any(op.kind == "CONV_2D" and _float_filter(self._model, op)[1:] == (3, 3, 3) for op in self._ops):
            return []
        for op in self._ops:
            self._partitions[op.id] = self._partition(op)
        for op in self._ops:
            self._roles[op.id] = self._role(op) if self._partitions[op.id] % 2 else _Role.NONE
        return [self._judge(members) for members in self._groups()]

    # What XNNPACK sees of the graph

    def _partition(self, op: Op) -> int:
        producers = (self._model.producers.get(tensor) for tensor in op.inputs if tensor is not None)
        latest = max((self._partitions.get(producer.id, 0) for producer in producers if producer), default=0)
        return latest if latest % 2 == self._is_taken(op) else latest + 1

    def _is_taken(self, op: Op) -> bool:
        model = self._model
        if op.kind not in ops.FILTER_OPS:
            return op.kind in _TAKEN
        if op.kind == ops.FULLY_CONNECTED:
            return True
        is_static = xnnpack.is_static(model, op, ops.FILTER_SLOT)
        return op.kind != "CONV_3D" and is_static and xnnpack.takes_filter_op(model, op)

    def _inner_producer(self, tensor: int) -> Op | None:
        """The op that makes a tensor, if the tensor never leaves that op's partition."""
        producer = self._model.producers.get(tensor)
        if producer is None or producer.id not in self._partitions or tensor in self._model.exposed:
            return None
        readers = self._model.readers.get(tensor, ())
        is_inner = all(self._partitions.get(op.id) == self._partitions[producer.id] for op, _ in readers)
        return producer if is_inner else None

    def _sources(self, op: Op) -> list[Op | None]:
        """For each computed input, the op that makes it, or None if it comes from outside the partition."""
        inputs = self._pads.get(op.id, op).inputs
        return [self._inner_producer(t) for t in inputs if t is not None and t not in self._weights.behind]

    def _readers(self, op: Op) -> list[Op]:
        """The ops that read an op's result, looking through a PAD that is merged away."""
        readers = self._model.readers
        found = []
        for reader, _ in readers.get(op.outputs[0] or 0, ()):
            after = readers.get(reader.output, []) if reader.output is not None else []
            found.append(after[0][0] if after and self._pads.get(after[0][0].id) is reader else reader)
        return found

    # Single ops

    def _role(self, op: Op) -> _Role:
        model = self._model
        data = model.operand(op, 0)
        if data is None or data.dtype is not DType.FLOAT32:
            return _Role.NONE
        if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            return self._convolution_role(op, data)
        if op.kind in ("ADD", "MUL"):
            # By XNNPACK's source a constant operand may suit, and so may an FC. On LiteRT 2.4.1 neither does.
            operands = (model.operand(op, slot) for slot in (0, 1))
            suits = all(t and len(t.shape) == 4 and t.id not in self._weights.behind for t in operands)
        elif op.kind == "RESIZE_BILINEAR":
            suits = len(data.shape) == 4 and min(data.shape[1:3]) > 1
        else:
            suits = len(data.shape) == 4 and (op.kind in _UNARY or op.kind in _ENDS)
        return _Role.LINK if suits else _Role.NONE

    def _convolution_role(self, op: Op, data: Tensor) -> _Role:
        shape, strides = _float_filter(self._model, op), _strides(op)
        if len(shape) != 4 or len(data.shape) != 4:
            return _Role.NONE
        padding = self._padding(op, shape)
        is_dilated = (op.option("dilation_h_factor", 1), op.option("dilation_w_factor", 1)) != (1, 1)
        side = shape[1]
        if is_dilated or shape[2] != side or shape[3] != data.shape[3] or padding != {side // 2}:
            return _Role.NONE
        if op.kind == "DEPTHWISE_CONV_2D":
            return _Role.LINK if side in (3, 5) and strides in ((1, 1), (2, 2)) else _Role.NONE
        if (side, strides, shape[3]) == (3, (2, 2), 3):
            return _Role.STEM
        return _Role.LINK if (side, strides) == (1, (1, 1)) else _Role.NONE

    def _padding(self, op: Op, shape: tuple[int, ...]) -> set[int]:
        """The amounts by which a convolution pads its four sides. There are none if they depend on its input."""
        is_same = op.option("padding", "SAME") == "SAME"
        if is_same and _strides(op) != (1, 1):
            return set()
        own = shape[1] // 2 if is_same else 0
        data = op.inputs[0] or 0
        pad = self._inner_producer(data)
        weight = self._weights.of(pad, 1) if pad and pad.kind == "PAD" and len(self._model.readers[data]) == 1 else None
        try:
            amounts = weight.values() if weight else None
        except TensorError:
            amounts = None
        if pad is None or amounts is None or amounts.shape != (4, 2) or amounts[[0, 3]].any():
            return {own}
        self._pads[op.id] = pad
        return {own + amount for amount in amounts[1:3].ravel().tolist()}

    # Chains

    def _groups(self) -> list[list[Op]]:
        """The stems, and the links that read nothing but stems and such links, grouped by what they share."""
        groups: dict[int, list[Op]] = {}
        for op in self._ops:
            if self._roles[op.id] is _Role.STEM:
                groups[op.id] = [op]
            elif self._roles[op.id] is _Role.LINK and (sources := self._sources(op)):
                joined = [groups.get(s.id) if s and s.kind != "DEPTH_TO_SPACE" else None for s in sources]
                if all(joined):
                    groups[op.id] = _merged(groups, [group for group in joined if group], op)
        distinct = {id(group): group for group in groups.values()}.values()
        return [sorted(group, key=lambda op: self._model.places[op.id]) for group in distinct]

    def _judge(self, members: list[Op]) -> Chain:
        links = {op.id for op in members if self._roles[op.id] is _Role.LINK}
        breakers, is_refused = [], False
        for op in members:
            readers = self._readers(op)
            outside = [reader for reader in readers if reader.id not in links]
            if len(outside) < len(readers):
                breakers += outside
                is_refused |= bool(outside)
            elif op.kind not in _ENDS:
                breakers += outside or [op]
            is_refused |= any(self._spoils(reader, op, members[-1]) for reader in outside)
        sparsity = self._sparsity(members)
        runs_sparse = not is_refused and sparsity > NEEDED_ZEROS and self._is_triggered(members[0])
        pads = tuple(self._pads[op.id] for op in members if self._roles[op.id] is _Role.STEM)
        return Chain(tuple(members), pads, sparsity, breakers[0] if breakers else None, runs_sparse)

    def _spoils(self, reader: Op, source: Op, last: Op) -> bool:
        """A link that also reads something unsuitable rules its chain out, but only if no member comes after it."""
        is_joined = self._roles.get(reader.id) is _Role.LINK and source in self._sources(reader)
        places = self._model.places
        return is_joined and source.kind != "DEPTH_TO_SPACE" and places[reader.id] > places[last.id]

    def _is_triggered(self, member: Op) -> bool:
        """XNNPACK looks for chains only in a partition where some end follows a suitable op."""
        ends = (op for op in self._ops if op.kind in _ENDS and self._roles[op.id] is _Role.LINK)
        sources = (source for end in ends for source in self._sources(end) if source)
        partition = self._partitions[member.id]
        return any(self._roles[op.id] is not _Role.NONE and self._partitions[op.id] == partition for op in sources)

    def _sparsity(self, members: list[Op]) -> float:
        zeros = elements = 0
        for op in members:
            if is_pointwise(self._model, op) and (weight := self._weights.of(op, ops.FILTER_SLOT)):
                try:
                    zeros += weight.tensor.elements - int(np.count_nonzero(weight.numbers(scaled=False).nonzero()))
                except TensorError:
                    return 0.0
                elements += weight.tensor.elements
        return zeros / elements if elements else 0.0


def _merged(groups: dict[int, list[Op]], joined: list[list[Op]], op: Op) -> list[Op]:
    """The first of the joined groups, grown by the others and by `op`."""
    first = joined[0]
    for other in joined[1:]:
        if other is not first:
            first += other
            groups.update((member.id, first) for member in other)
    first.append(op)
    return first
