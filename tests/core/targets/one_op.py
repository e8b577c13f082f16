"""Describes a model of one op in a line, and builds it with inputs to feed it."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sparsescope.formats.schema import SCHEMAS
from sparsescope.model import Buffer, DType, Model, Op, Options, Quantization
from sparsescope.model.build import GraphBuilder
from sparsescope.model.tensor import QuantizationDetails, quantization
from sparsescope.text import dims

# Each covers about -2 to 2.
STEPS = {"int4": (1 / 4, 0), "int8": (1 / 64, -20), "uint8": (1 / 64, 108), "int16": (1 / 16384, 0)}
# The types that TFLite Micro's Python wrapper can feed and read. Operands of any other are made constant.
WRAPPED_TYPES = "float16 float32 float64 complex64 bool int8 int16 int32 int64 uint8 uint32 uint64"
_BLOCK_SIZE = 32
_OLDEST_VERSIONS = {"BROADCAST_TO": 2}
_SHARED_OPTIONS = {
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "ReducerOptions": "MEAN SUM REDUCE_ALL REDUCE_MAX REDUCE_MIN",
    "L2NormOptions": "L2_NORMALIZATION",
}
_OPTIONS = {name.removesuffix("Options").upper(): name for name in SCHEMAS["tflite"].enum("BuiltinOptions").values}
_OPTIONS |= {kind.replace("_", ""): name for name, kinds in _SHARED_OPTIONS.items() for kind in kinds.split()}


@dataclass(frozen=True)
class Spec:
    """A tensor. Its `form` is a type, quantized if it is in STEPS, after "plain", "per-channel" or "blockwise"."""

    form: str
    shape: tuple[int, ...]
    is_constant: bool = False
    is_state: bool = False
    # Stored values, or None for random ones between `low` and `high`.
    values: Any = None
    low: float = -1.5
    high: float = 1.5
    step: tuple[float, int] | None = None
    axis: int = 0

    @property
    def type_name(self):
        return self.form.split()[-1]

    def __str__(self):
        values = "" if self.values is None else str(np.ravel(self.values)[:8].tolist())
        words = [
            "constant" * self.is_constant,
            "state" * self.is_state,
            self.form,
            dims(self.shape),
            values,
            str(self.step or ""),
        ]
        return " ".join(filter(None, words))


class Case(NamedTuple):
    kind: str
    name: str
    model: Model
    feeds: list
    # Where LiteRT misreads the types in the same way, its answer proves nothing.
    is_judged_in_float: bool = False


def weights(form, shape, **fields):
    """A constant, whose signed forms are symmetric."""
    if form.split()[-1] in ("int8", "int16") and not form.startswith("plain"):
        fields.setdefault("step", (STEPS[form.split()[-1]][0], 0))
    return Spec(form, shape, is_constant=True, **{"low": -0.5, "high": 0.5} | fields)


def ints(values, form="int32", is_constant=True):
    """Indices, axes or extents."""
    return Spec(f"plain {form}", np.shape(values), is_constant, values=values)


def case(kind, inputs, outputs, *, custom_options=None, intermediates=(), **options):
    """A kind that is not a builtin op's is taken for the name of a custom op."""
    outputs = [outputs] if isinstance(outputs, Spec) else outputs
    name = f"{kind}({', '.join(map(str, inputs))}) -> {', '.join(map(str, outputs))} {options or ''}".strip()
    if intermediates:
        name += f" through {intermediates[0]}"
    graph = Graph(name)
    sources, results = [spec and graph.source(spec) for spec in inputs], [graph.declared(spec) for spec in outputs]
    fields = {"intermediates": tuple(graph.declared(spec).id for spec in intermediates) or None}
    if kind in SCHEMAS["tflite"].enum("BuiltinOperator").values:
        graph.op(kind, sources, results, options_for(kind, options), version=_OLDEST_VERSIONS.get(kind, 1), **fields)
    else:
        packed = np.frombuffer(custom_options, np.uint8) if custom_options else None
        graph.op("CUSTOM", sources, results, custom_code=kind, custom_options=packed)
    return Case(kind, name, graph.model(*results), graph.feeds)


def options_for(kind, fields):
    table = _OPTIONS.get(kind.replace("_", ""))
    assert set(fields) <= set(SCHEMAS["tflite"].table(table) if table else ()), f"{kind} has no such option"
    return table and Options(table, fields)


class Graph(GraphBuilder):
    """Adds tensors from specs, and keeps an array for each input. Its numbers depend only on its name."""

    def __init__(self, name):
        super().__init__()
        self.feeds = []
        self._rng = np.random.default_rng(zlib.crc32(name.encode()))

    def declared(self, spec):
        dtype = DType[spec.type_name.upper()]
        return self.tensor("t", spec.shape, dtype, quantization=self._quantization(spec), is_variable=spec.is_state)

    def declared_input(self, spec):
        tensor = self.declared(spec)
        self._inputs.append(tensor.id)
        return tensor

    def op_without_result(self, kind, inputs, options=None):
        self._ops.append(Op(next(self._ids), kind, tuple(tensor.id for tensor in inputs), (), options))

    def source(self, spec):
        tensor = self.declared(spec)
        if spec.is_state:
            return tensor
        if not tensor.dtype.bits:
            return self.update(replace(tensor, buffer=Buffer.of(bytes(64))))
        values = self._values(spec, tensor)
        if spec.is_constant or spec.type_name not in WRAPPED_TYPES.split():
            return self.update(tensor.with_values(values))
        self.feeds.append(values)
        self._inputs.append(tensor.id)
        return tensor

    def _quantization(self, spec):
        if spec.form.startswith("blockwise"):
            scales = np.full((spec.shape[0], spec.shape[1] // _BLOCK_SIZE), 0.05, np.float16)
            fields = {"block_size": _BLOCK_SIZE}
            return Quantization(
                details=QuantizationDetails("BlockwiseQuantization", fields, self.constant("s", scales).id)
            )
        step = spec.step or STEPS.get(spec.type_name)
        if step is None or spec.form.startswith("plain"):
            return None
        if spec.form.startswith("per-channel"):
            return quantization(step[0] * np.linspace(1, 0.3, spec.shape[spec.axis]), step[1], spec.axis)
        return quantization(*step)

    def _values(self, spec, tensor):
        if spec.values is not None:
            return np.array(spec.values, tensor.dtype.numpy)
        real = self._rng.uniform(spec.low, spec.high, spec.shape)
        if tensor.dtype is DType.BOOL:
            stored = real > 0
        elif tensor.scale_count:
            stored = np.round(real / tensor.step[0] + tensor.step[1])
        elif tensor.dtype.is_integer:
            whole = np.sign(real) * np.ceil(np.abs(real) * 4)  # never zero, so that it can divide
            stored = np.abs(whole) if spec.type_name.startswith("u") else whole
        else:
            stored = real
        return np.asarray(stored).astype(tensor.dtype.numpy)
