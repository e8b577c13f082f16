"""A pipeline as a small JSON file, and as a command line."""

import json
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from sparsescope import limits
from sparsescope.errors import PassError, SparsescopeError
from sparsescope.formats import replacing
from sparsescope.formats.files import PathLike
from sparsescope.passes import Pass, spec_of
from sparsescope.passes.base import RAW
from sparsescope.passes.options import option_named, options_of, suggest
from sparsescope.passes.registry import pass_named
from sparsescope.targets import LITERT, LITERT_CPU, Target, target_named

FORMAT_VERSION = 2
_JSON_TYPES = {int: "a whole number", list: "a list", str: "a string", bool: "true or false", dict: "an object"}


class Step(NamedTuple):
    """A pass in a pipeline that a user edits. One that is switched off keeps its place and options."""

    transform: Pass
    enabled: bool = True


@dataclass(frozen=True)
class Recipe:
    steps: tuple[Step, ...] = ()
    target: Target | None = None

    @property
    def passes(self) -> tuple[Pass, ...]:
        return tuple(step.transform for step in self.steps if step.enabled)

    def to_json(self) -> str:
        """Every option is written, so that a recipe keeps its meaning if a default changes."""
        steps = [_step_json(step) for step in self.steps]
        target = {"target": self.target.name} if self.target else {}
        return json.dumps({"version": FORMAT_VERSION, **target, "passes": steps}, indent=2) + "\n"

    def save(self, path: PathLike) -> None:
        with replacing(path) as draft:
            draft.write_text(self.to_json(), "utf-8")

    @classmethod
    def from_json(cls, text: str | bytes) -> "Recipe":
        try:
            document = json.loads(text, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise PassError(f"it is not valid JSON: {error}") from None
        version = document.get("version") if isinstance(document, dict) else None
        if type(version) is int and version > FORMAT_VERSION:
            raise PassError(
                f"version: {version} is newer than this release reads ({FORMAT_VERSION}); upgrade Sparsescope"
            )
        fields = _object(document, "the recipe", {"version": int, "passes": list}, {"target": str})
        if fields["version"] < 1:
            raise PassError(f"version: must be from 1 to {FORMAT_VERSION}, not {version}")
        steps = tuple(_step(entry, f"passes[{number}]") for number, entry in enumerate(fields["passes"]))
        try:
            recipe = cls(steps, target_named(fields["target"]) if "target" in fields else None)
        except SparsescopeError as error:
            raise PassError(f"target: {error}") from None
        for migrate in _MIGRATIONS[fields["version"] - 1 :]:
            recipe = migrate(recipe)
        return recipe

    @classmethod
    def load(cls, path: PathLike) -> "Recipe":
        try:
            with Path(path).open("rb") as file:
                content = file.read(limits.RECIPE_BYTES + 1)
            limits.require_at_most(len(content), limits.RECIPE_BYTES, "bytes or more")
            return cls.from_json(content)
        except OSError as error:
            raise PassError(f"cannot read the recipe {path}: {error.strerror or error}") from error
        except SparsescopeError as error:
            raise PassError(f"cannot use the recipe {Path(path).name}: {error}") from None


def _from_version_1(recipe: Recipe) -> Recipe:
    """Then `litert` meant only CPUs, `only` and `skip` knew no layer names, and only filters were weights."""
    from sparsescope.passes import Prune, SparseEncode

    def raw(patterns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(pattern if re.fullmatch(r"#\d+:\d+", pattern) else RAW + pattern for pattern in patterns)

    def renewed(old: Pass) -> Pass:
        new = replace(old, only=raw(old.only), skip=raw(old.skip))
        if isinstance(new, SparseEncode):  # it moved hybrid ops out of XNNPACK unasked
            return replace(new, hybrid=True, tables=False)
        return replace(new, fit=False, tables=False) if isinstance(new, Prune) else new

    steps = tuple(Step(renewed(transform), enabled) for transform, enabled in recipe.steps)
    return Recipe(steps, LITERT_CPU if recipe.target is LITERT else recipe.target)


# Each keeps the meaning of a recipe of one version in the next. A change of meaning adds one, and a version.
_MIGRATIONS: tuple[Callable[[Recipe], Recipe], ...] = (_from_version_1,)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise PassError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _object(value: Any, where: str, required: dict[str, type], optional: dict[str, type]) -> dict[str, Any]:
    types = required | optional
    if not isinstance(value, dict):
        raise PassError(f"{where} must be an object with {' and '.join(map(repr, required))}")
    for key, item in value.items():
        if key not in types:
            raise PassError(f"{where} has an unknown key {key!r}; {suggest(key, types)}")
        if type(item) is not types[key]:
            raise PassError(f"{key!r} in {where} must be {_JSON_TYPES[types[key]]}")
    for key in required:
        if key not in value:
            raise PassError(f"{where} lacks the key {key!r}")
    return value


def _step_json(step: Step) -> dict[str, Any]:
    options = options_of(type(step.transform)).values()
    values = {option.name: option.to_json(getattr(step.transform, option.name)) for option in options}
    return {"name": step.transform.name, "enabled": step.enabled, "options": values}


def _step(entry: Any, where: str) -> Step:
    fields = _object(entry, where, {"name": str}, {"enabled": bool, "options": dict})
    place = f"{where}.name"
    try:
        pass_type = pass_named(fields["name"])
        place = f"{where}.options"
        given = [(option_named(pass_type, key), value) for key, value in fields.get("options", {}).items()]
        return Step(pass_type(**{o.name: o.from_json(value) for o, value in given}), fields.get("enabled", True))
    except PassError as error:
        raise PassError(f"{place}: {error}") from None


def command_line(source: PathLike, output: PathLike, passes: Iterable[Pass], target: Target, *extra: str) -> str:
    """The `sparsescope optimize` command that does what these passes do, quoted for a POSIX shell."""
    specs = [word for step in passes for word in ("--pass", spec_of(step))]
    return shlex.join(
        ["sparsescope", "optimize", str(source), "-o", str(output), "--target", target.name, *specs, *extra]
    )
