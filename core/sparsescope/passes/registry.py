"""Every pass by name, and passes written as `name:key=value,key=value`."""

import re
from collections.abc import Iterable
from typing import Any

from sparsescope.errors import PassError
from sparsescope.passes.backport import Backport
from sparsescope.passes.base import Pass
from sparsescope.passes.decompose_hybrid import DecomposeHybrid
from sparsescope.passes.densify import Densify
from sparsescope.passes.fix_shapes import FixShapes
from sparsescope.passes.fold_dequantize import FoldDequantize
from sparsescope.passes.options import option_named, options_of, suggest
from sparsescope.passes.plan_memory import PlanMemory
from sparsescope.passes.prune import Prune
from sparsescope.passes.quantize import Quantize
from sparsescope.passes.shuffle import Shuffle
from sparsescope.passes.sparse_encode import SparseEncode
from sparsescope.passes.split_state import SplitState
from sparsescope.passes.strip import Strip
from sparsescope.passes.trim import TrimChannels
from sparsescope.passes.unshuffle import Unshuffle

_ALL: tuple[type[Pass], ...] = (
    SparseEncode,
    TrimChannels,
    Densify,
    DecomposeHybrid,
    FoldDequantize,
    FixShapes,
    SplitState,
    Shuffle,
    Unshuffle,
    Prune,
    PlanMemory,
    Strip,
    Quantize,
    Backport,
)
PASSES = {pass_type.name: pass_type for pass_type in _ALL}


def pass_named(name: str) -> type[Pass]:
    key = name.strip().lower().replace("_", "-")
    if key not in PASSES:
        raise PassError(f"there is no pass {name!r}; {suggest(key, PASSES)}")
    return PASSES[key]


def split_values(text: str) -> list[str]:
    """The values between commas. In one, `\\,` is a comma and `\\\\` a backslash."""
    values = re.findall(r"(?:\\.|[^,])+", text, re.DOTALL)
    return [re.sub(r"\\([\\,])", r"\1", value) for value in values if value.strip()]


def join_values(values: Iterable[str]) -> str:
    return ",".join(re.sub(r"([\\,])", r"\\\1", value) for value in values)


def parse_pass(spec: str) -> Pass:
    """A glob option may be given several times."""
    name, _, settings = spec.partition(":")
    pass_type = pass_named(name)
    values: dict[str, Any] = {}
    try:
        for setting in split_values(settings):
            key, equals, text = setting.partition("=")
            if not equals:
                raise PassError(f"write {setting.strip()!r} as key=value; a comma inside a value is written \\,")
            option = option_named(pass_type, key)
            value = option.from_text(text)
            if option.kind == "globs":
                value = (*values.get(option.name, ()), value)
            elif option.name in values:
                raise PassError(f"{option.name} is given twice")
            values[option.name] = value
    except PassError as error:
        raise PassError(f"{pass_type.name}: {error}") from None
    return pass_type(**values)


def spec_of(step: Pass) -> str:
    """The shortest spec that `parse_pass` turns back into this pass."""
    settings = []
    for option in options_of(type(step)).values():
        value = getattr(step, option.name)
        if value != option.default:
            for item in value if option.kind == "globs" else (value,):
                settings.append(f"{option.name}={option.to_text(item)}")
    return f"{step.name}:{join_values(settings)}" if settings else step.name
