"""Every pass by name, and passes written as `name:key=value,key=value`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any

from sparsescope.errors import PassError
from sparsescope.passes.base import Pass
from sparsescope.passes.options import option_named, options_of, suggest

# The module of each class. It is imported on first use, since a model can be shown before any pass is needed.
MODULES = {
    "SparseEncode": "sparse_encode",
    "TrimChannels": "trim",
    "Densify": "densify",
    "DecomposeHybrid": "decompose_hybrid",
    "FoldDequantize": "fold_dequantize",
    "FixShapes": "fix_shapes",
    "SplitState": "split_state",
    "Shuffle": "shuffle",
    "Unshuffle": "unshuffle",
    "Prune": "prune",
    "PlanMemory": "plan_memory",
    "Strip": "strip",
    "Quantize": "quantize",
    "Backport": "backport",
}


def pass_class(class_name: str) -> type[Pass]:
    found: type[Pass] = getattr(import_module(f"sparsescope.passes.{MODULES[class_name]}"), class_name)
    return found


class _Passes(Mapping[str, type[Pass]]):
    def __init__(self) -> None:
        self._classes = {re.sub(r"\B(?=[A-Z])", "-", name).lower(): name for name in MODULES}

    def __getitem__(self, name: str) -> type[Pass]:
        return pass_class(self._classes[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)


PASSES: Mapping[str, type[Pass]] = _Passes()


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
