"""Which releases of TensorFlow Lite load a model, and which of those run it rightly."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from sparsescope.model import ops
from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds import Release, first_release, needed_version
from sparsescope.model.kinds.versions import is_per_channel
from sparsescope.text import counted

OFFSET_BUFFERS_RELEASE = (2, 14, 0)
_INT4_RELEASE = (2, 11, 0)
_WIDE_CODES_RELEASE = (2, 4, 0)
# These forms of FULLY_CONNECTED have no op version of their own, so earlier releases load them and use one scale.
_SPARSE_SCALES_RELEASE = (2, 16, 0)
_INTEGER_SCALES_RELEASE = (2, 10, 0)
_NAMED_NEEDS = 4


class Need(NamedTuple):
    """Something in a file, and the first release that has it. That is None if it is not known."""

    what: str
    release: Release | None
    # Whether earlier releases refuse the file. Otherwise they may load it and give wrong numbers.
    stops_loading: bool = True
    ops: tuple[Op, ...] = ()

    def is_met_by(self, release: Release) -> bool:
        return self.release is not None and self.release <= release

    def __str__(self) -> str:
        return f"{self.what} ({counted(len(self.ops), 'op')})" if self.ops else self.what


def release_text(release: Release) -> str:
    return ".".join(map(str, release)).removesuffix(".0")


def listed(needs: list[Need]) -> str:
    more = len(needs) - _NAMED_NEEDS
    return ", ".join(map(str, needs[:_NAMED_NEEDS])) + (f" and {more:,} more" if more > 0 else "")


def newest(needs: Iterable[Need]) -> Release | None:
    return max((need.release for need in needs if need.release), default=None)


def needs_of(model: Model) -> list[Need]:
    """Those of the file and of all its ops. A custom op has none, since the app supplies it."""
    grouped = defaultdict(list)
    for op in model.ops.values():
        for need in op_needs(model, op):
            grouped[need].append(op)
    return [*file_needs(model), *(need._replace(ops=tuple(found)) for need, found in grouped.items())]


def file_needs(model: Model) -> Iterator[Need]:
    """Habits of the file that the model was read from."""
    if model.origin and model.origin.has_offset_buffers:
        yield Need("buffers outside the FlatBuffer", OFFSET_BUFFERS_RELEASE)
    if model.origin and model.origin.lacks_deprecated_codes:
        yield Need("op codes without the deprecated field", _WIDE_CODES_RELEASE)
    if model.external_buffers:
        yield Need("weights in another file", None)


def op_needs(model: Model, op: Op) -> Iterator[Need]:
    if op.kind == "CUSTOM":
        return
    yield Need(f"{op.kind} version {op.version}", first_release(op))
    if (version := needed_version(model, op)) > op.version:  # quantizers leave the version of the float op
        what = f"{op.kind} that is marked as version {op.version} but needs {version}"
        yield Need(what, first_release(replace(op, version=version)), stops_loading=False)
    operands = [model.tensors[tensor] for tensor in op.inputs if tensor is not None]
    if any(tensor.dtype is DType.INT4 for tensor in operands):
        yield Need("int4 tensors", _INT4_RELEASE)
    if any(tensor.quantization_details for tensor in operands):
        yield Need(f"{op.kind} with blockwise or custom quantization", None, stops_loading=False)
    elif op.kind in ops.FILTER_OPS:
        yield from _filter_needs(model, op)


def _filter_needs(model: Model, op: Op) -> Iterator[Need]:
    weights = model.operand(op, ops.FILTER_SLOT)
    if weights is None or not weights.is_quantized:
        return
    if ops.is_hybrid(model, op):
        if weights.dtype.is_packed:
            yield Need(f"hybrid {op.kind} with {weights.dtype} weights", None, stops_loading=False)
    elif op.kind == ops.FULLY_CONNECTED and is_per_channel(model, op, ops.FILTER_SLOT):
        yield Need(f"per-channel integer {op.kind}", _INTEGER_SCALES_RELEASE, stops_loading=False)
    if ops.reads_sparse_scales(model, op):
        yield Need(f"sparse per-channel {op.kind}", _SPARSE_SCALES_RELEASE, stops_loading=False)


class OldestRuntime(NamedTuple):
    """Both releases leave out the needs whose release is not known."""

    loads_from: Release | None
    right_from: Release | None
    # The needs that set the first release, those that only later ones meet, and those of no known release.
    deciding: list[Need]
    later: list[Need]
    unknown: list[Need]


def oldest_runtime(model: Model) -> OldestRuntime:
    needs = needs_of(model)
    loads_from = newest(need for need in needs if need.stops_loading)
    return OldestRuntime(
        loads_from,
        newest(needs),
        [need for need in needs if need.stops_loading and need.release and need.release == loads_from],
        [need for need in needs if need.release and not (loads_from and need.is_met_by(loads_from))],
        [need for need in needs if need.release is None],
    )
