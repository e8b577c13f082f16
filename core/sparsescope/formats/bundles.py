"""Files that hold models among other things: choosing a model from one, and putting another in its place."""

import io
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from sparsescope.errors import ModelError
from sparsescope.formats import archives, c_arrays, litertlm
from sparsescope.formats.reader import parse
from sparsescope.formats.writer import Image
from sparsescope.model.graph import Bundle, BundleKind, Model
from sparsescope.sparse.layout import Array
from sparsescope.text import printable

_Item = TypeVar("_Item")


class AmbiguousBundleError(ModelError):
    """A file holds several models, and none of them was named."""

    def __init__(self, path: Path, members: list[str]) -> None:
        listed = ", ".join(map(printable, members))
        super().__init__(f"{path.name} is a bundle; choose one of its models with --member: {listed}")
        self.members = members


def kind_of(path: Path, header: bytes) -> BundleKind | None:
    if header.startswith(litertlm.MAGIC):
        return "litertlm"
    if archives.is_bundle(header):
        return "task"
    return "c" if path.suffix.lower() in c_arrays.SUFFIXES else None


def read_member(path: Path, kind: BundleKind, content: Array, member: str | None) -> Model:
    readers = _readers(kind, content)
    if member is None and len(readers) == 1:
        member = next(iter(readers))
    if member is None or member not in readers:
        raise AmbiguousBundleError(path, list(readers))
    model = parse(readers[member]())
    assert model.origin is not None
    # C source is written anew, so its text need not stay in memory.
    bundle = Bundle(path.resolve(), kind, None if kind == "c" else content, member, tuple(readers))
    object.__setattr__(model, "origin", replace(model.origin, bundle=bundle))
    return model


def with_member(bundle: Bundle, model: Image) -> Image:
    assert bundle.content is not None
    if bundle.kind == "litertlm":
        return litertlm.with_model(bundle.content, _sections(bundle.content)[bundle.member], model)
    content = archives.with_member(bundle.content.tobytes(), bundle.member, model.tobytes())
    return Image([content], len(content))


def _readers(kind: BundleKind, content: Array) -> dict[str, Callable[[], Array | bytes]]:
    if kind == "c":
        return _by_name(c_arrays.models(content))
    if kind == "litertlm":
        return {name: content[section.begin : section.end].view for name, section in _sections(content).items()}
    file = io.BytesIO(content.data)
    members = archives.bundled_models(file)
    if not members:
        raise ModelError("it is a zip archive with no model in it")
    return {member: partial(archives.read_bundled, file, member) for member in members}


def _sections(content: Array) -> dict[str, litertlm.Section]:
    return _by_name((section.model_name or "model", section) for section in litertlm.models(content))


def _by_name(items: Iterable[tuple[str, _Item]]) -> dict[str, _Item]:
    """The second of one name is name#2."""
    seen: Counter[str] = Counter()
    named = {}
    for name, item in items:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = item
    return named
