"""One record per kind of op. To add an op, add its record and rules to the module of its family."""

from collections.abc import Iterator, Mapping

from sparsescope.model.graph import Model, Op
from sparsescope.model.kinds import (
    control,
    converting,
    custom,
    elementwise,
    layers,
    lookup,
    making,
    moving,
    pooling,
    recurrent,
    reducing,
    reshaping,
    slicing,
    spatial,
    stablehlo,
)
from sparsescope.model.kinds.kind import Family, Filter, OpKind
from sparsescope.model.kinds.versions import Release

__all__ = [
    "KINDS",
    "Family",
    "Filter",
    "OpKind",
    "Release",
    "called_subgraphs",
    "first_release",
    "kind_of",
    "needed_version",
    "state_uses",
]

_RECORDS = (
    *control.RECORDS,
    *converting.RECORDS,
    *elementwise.RECORDS,
    *layers.RECORDS,
    *lookup.RECORDS,
    *making.RECORDS,
    *moving.RECORDS,
    *pooling.RECORDS,
    *recurrent.RECORDS,
    *reducing.RECORDS,
    *reshaping.RECORDS,
    *slicing.RECORDS,
    *spatial.RECORDS,
    *stablehlo.RECORDS,
)
_NEUTRAL = OpKind("CUSTOM", family=Family.CUSTOM)
KINDS: Mapping[str, OpKind] = {kind.name: kind for kind in (*_RECORDS, _NEUTRAL)}
_BY_CUSTOM_CODE: Mapping[str | None, OpKind] = {kind.name: kind for kind in custom.RECORDS}


def kind_of(op: Op) -> OpKind:
    """The op's record. An unknown custom op, or one from a newer schema, gets that of CUSTOM, which has no rules."""
    if op.kind == "CUSTOM":
        return _BY_CUSTOM_CODE.get(op.custom_code, _NEUTRAL)
    return KINDS.get(op.kind, _NEUTRAL)


def needed_version(model: Model, op: Op) -> int:
    """The version that a converter would give this op alone, or the op's own if its kind has no rule."""
    kind = kind_of(op)
    if kind.version is None:
        return op.version
    # Versions after the last release add forms of blockwise quantization, which the rules cannot tell apart.
    operands = (model.tensors[tensor] for tensor in op.inputs if tensor is not None)
    if op.version > len(kind.releases) and any(tensor.quantization_details for tensor in operands):
        return op.version
    return kind.version(model, op)


def first_release(op: Op) -> Release | None:
    """The first TensorFlow Lite release that has the op at `op.version`, if one is known."""
    releases = kind_of(op).releases
    return releases[op.version - 1] if 1 <= op.version <= len(releases) else None


def state_uses(op: Op) -> Iterator[tuple[int, int]]:
    """The slot and tensor of each input that an op updates in place."""
    state = kind_of(op).state
    for slot in state(op) if state else ():
        if (tensor := op.input(slot)) is not None:
            yield slot, tensor


def called_subgraphs(op: Op) -> Iterator[tuple[str, int]]:
    """The role, such as "body", and the number of each subgraph that an op runs."""
    for field in kind_of(op).calls:
        value = op.option(field)
        if value is not None:
            for number in value if isinstance(value, tuple) else (value,):
                yield field.split("_")[0], number
