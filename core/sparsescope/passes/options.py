"""A pass's options as text and as JSON values, derived from its fields."""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

from sparsescope.errors import PassError, SparsescopeError
from sparsescope.passes.base import Pass
from sparsescope.sparse.layout import Block

_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
_JSON_TYPES = {"flag": (bool,), "number": (int, float), "globs": (list, str)}


class Option(NamedTuple):
    name: str
    kind: Literal["flag", "number", "choice", "block", "text", "globs"]
    default: Any
    help: str
    choices: tuple[str, ...] = ()
    least: float | None = None
    most: float | None = None
    label: str = ""
    examples: tuple[str, ...] = ()
    is_rare: bool = False

    def from_text(self, text: str) -> Any:
        """The value that a user typed. For globs, one glob."""
        word = text.strip().lower()
        if self.default is None and word in ("", "auto"):
            return None
        if self.kind == "flag":
            if word not in _TRUTH:
                raise PassError(f"{self.name} must be true or false, not {text!r}")
            return _TRUTH[word]
        if self.kind == "number":
            return self._number(word)
        if self.kind == "choice" and word not in self.choices:
            raise PassError(f"{self.name} must be {' or '.join(self.choices)}, not {text!r}")
        if self.kind == "block":
            try:
                return Block.parse(word)
            except SparsescopeError as error:
                raise PassError(f"{self.name}: {error}") from None
        return text if self.kind == "globs" else word

    def from_json(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        if type(value) not in _JSON_TYPES.get(self.kind, (str,)) and not isinstance(value, str):
            raise PassError(f"{self.name} cannot be {value!r}")
        if self.kind != "globs":
            return self.from_text(str(value))
        globs = [value] if isinstance(value, str) else value
        if not all(isinstance(item, str) for item in globs):
            raise PassError(f"{self.name} must be a list of strings")
        return tuple(globs)

    def to_text(self, value: Any) -> str:
        if value is None:
            return "auto"
        return str(value).lower() if self.kind == "flag" else str(value)

    def to_json(self, value: Any) -> Any:
        if value is None or self.kind in ("flag", "number"):
            return value
        return list(value) if self.kind == "globs" else str(value)

    def _number(self, word: str) -> float:
        try:
            number = float(word[:-1]) / 100 if word.endswith("%") else float(word)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise PassError(f"{self.name} must be a number such as 0.8 or 80%, not {word!r}")
        return number


def _kind(annotation: Any) -> Any:
    if get_origin(annotation) is Literal:
        return "choice"
    if get_origin(annotation) is tuple:
        return "globs"
    plain = next((member for member in get_args(annotation) if member is not type(None)), annotation)
    return {bool: "flag", float: "number", Block: "block", str: "text"}[plain]


@cache
def options_of(pass_type: type[Pass]) -> Mapping[str, Option]:
    """The pass's own options first, then `only` and `skip`."""
    options = [
        Option(
            field.name,
            kind := _kind(field.type),
            field.default,
            field.metadata["help"],
            get_args(field.type) if kind == "choice" else (),
            field.metadata["least"],
            field.metadata["most"],
            field.metadata["label"] or field.name.replace("_", " ").capitalize(),
            field.metadata["examples"],
            field.metadata["is_rare"],
        )
        for field in fields(pass_type)
    ]
    return {option.name: option for option in sorted(options, key=lambda option: option.kind == "globs")}


def option_named(pass_type: type[Pass], key: str) -> Option:
    options = options_of(pass_type)
    name = key.strip().lower().replace("-", "_")
    name = next((field.name for field in fields(pass_type) if name and field.metadata["alias"] == name), name)
    if name not in options:
        raise PassError(f"there is no option {key!r}; {suggest(name, options)}")
    return options[name]


def suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:100], list(known), n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
