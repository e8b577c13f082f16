"""Parts for version rules, and a short form for releases.

The rules decide as LiteRT's converter does (tools/versioning/op_version.cc), and the releases are those of
TensorFlow 2.22's runtime_version.cc. A later version mostly has all that the earlier ones have, so most rules are
the highest version that the op's types, rank or options ask for.
"""

from collections.abc import Callable, Mapping
from functools import cache

from sparsescope.model.dtypes import DType
from sparsescope.model.graph import Model, Op

Release = tuple[int, int, int]
VersionRule = Callable[[Model, Op], int]


def since(releases: str) -> tuple[Release | None, ...]:
    """Reads a release per op version, such as "1.5 1.13.1". A dash stands for a version that none has."""
    return tuple(map(_release, releases.split()))


@cache
def _release(text: str) -> Release | None:
    if text == "-":
        return None
    major, minor, patch, *_ = f"{text}.0".split(".")
    return int(major), int(minor), int(patch)


def operand_type(model: Model, op: Op, slot: int) -> DType | None:
    tensor = model.operand(op, slot)
    return tensor.dtype if tensor else None


def result_type(model: Model, op: Op) -> DType | None:
    tensor = model.result(op)
    return tensor.dtype if tensor else None


def layer_types(model: Model, op: Op, weights: int = 1) -> tuple[DType | None, ...]:
    """The types of an op's data, weights and result."""
    return operand_type(model, op, 0), operand_type(model, op, weights), result_type(model, op)


HYBRID = (DType.FLOAT32, DType.INT8, DType.FLOAT32)
INT16_BY_INT8 = (DType.INT16, DType.INT8, DType.INT16)


def is_per_channel(model: Model, op: Op, slot: int) -> bool:
    """Unlike the converter, this does not count one channel with its one scale, which every release reads."""
    tensor = model.operand(op, slot)
    return tensor is not None and tensor.scale_count > 1


def first_version(model: Model, op: Op) -> int:
    return 1


def by_type(slot: int = 0, /, *, otherwise: int = 1, **versions: int) -> VersionRule:
    """The version for an operand's type, given as in `int8=2`. `float8` stands for both of its formats."""
    return lambda model, op: versions.get(_type_name(operand_type(model, op, slot)), otherwise)


def by_result_type(**versions: int) -> VersionRule:
    return lambda model, op: versions.get(_type_name(result_type(model, op)), 1)


def _type_name(dtype: DType | None) -> str:
    return dtype.label.partition("_")[0] if dtype else ""


def by_rank(versions: Mapping[int, int], slot: int = 0) -> VersionRule:
    """`versions` has the version that an operand needs from each rank on."""

    def rule(model: Model, op: Op) -> int:
        tensor = model.operand(op, slot)
        rank = len(tensor.shape) if tensor else 0
        return max((version for least, version in versions.items() if rank >= least), default=1)

    return rule


def by_option(**versions: int) -> VersionRule:
    """The version that each option needs if it is set."""
    return lambda model, op: max((version for name, version in versions.items() if op.option(name)), default=1)


def highest(*rules: VersionRule) -> VersionRule:
    return lambda model, op: max(rule(model, op) for rule in rules)
