"""Models on disk. Files are read whole and replaced whole, so no other program can pull one away."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sparsescope import limits
from sparsescope.errors import ModelError, WriteError
from sparsescope.formats import archives
from sparsescope.formats.reader import parse, schema_of
from sparsescope.formats.schema import SCHEMAS
from sparsescope.formats.writer import Image
from sparsescope.model.graph import Bundle, FileFormat, Model
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array
from sparsescope.text import printable

PathLike = str | os.PathLike[str]
_STEP_BYTES = 32 << 20
_BUNDLE_SUFFIX = ".task"


class AmbiguousBundleError(ModelError):
    """A bundle holds several models, and none of them was named."""

    def __init__(self, path: Path, members: list[str]) -> None:
        listed = ", ".join(map(printable, members))
        super().__init__(f"{path.name} is a bundle; choose one of its models with --member: {listed}")
        self.members = members


def read(path: PathLike, member: str | None = None) -> Model:
    """Read a .tflite or .circle file, or one model of a .task bundle."""
    path = Path(path)
    checkpoint(f"Reading {path.name}")
    try:
        if path.exists() and not path.is_file():
            raise ModelError("it is not a file")
        with path.open("rb") as file:
            header = file.read(64)
            if schema_of(header):
                return parse(_read_whole(file))
            return (
                _read_member(path, _read_whole(file).tobytes(), member) if archives.is_bundle(header) else parse(header)
            )
    except AmbiguousBundleError:
        raise
    except ModelError as error:
        raise ModelError(f"cannot open {path.name or path}: {error}") from error
    except OSError as error:
        raise ModelError(f"cannot open {path}: {error.strerror or error}") from error
    except MemoryError:
        raise ModelError(f"cannot open {path.name}: it does not fit in memory") from None


def _read_whole(file: BinaryIO) -> Array:
    size = file.seek(0, os.SEEK_END)
    limits.require_at_most(size, limits.FILE_BYTES, "bytes")
    data = np.empty(size, np.uint8)
    file.seek(0)
    for start in range(0, size, _STEP_BYTES):
        checkpoint()
        part = data[start : start + _STEP_BYTES]
        if file.readinto(part.data) != part.size:  # type: ignore[attr-defined]
            raise ModelError("it was cut short while being read")
    return data


def _read_member(path: Path, content: bytes, member: str | None) -> Model:
    file = io.BytesIO(content)
    members = archives.bundled_models(file)
    if not members:
        raise ModelError("it is a zip archive with no model in it")
    if member is None and len(members) == 1:
        member = members[0]
    if member is None or member not in members:
        raise AmbiguousBundleError(path, members)
    model = parse(archives.read_bundled(file, member))
    assert model.origin is not None
    object.__setattr__(model, "origin", replace(model.origin, bundle=Bundle(path.resolve(), content, member)))
    return model


def packaged(image: Image, source: Model, path: PathLike) -> Image:
    """What to write to `path`: the model, or its source's bundle with the other members as they were."""
    bundle = source.origin.bundle if source.origin else None
    is_task = Path(path).suffix.lower() == _BUNDLE_SUFFIX
    if bundle is None and is_task:
        raise WriteError(f"only a model from a bundle can be written as {_BUNDLE_SUFFIX}; end the name in .tflite")
    if bundle is None or not (is_task or Path(path).resolve() == bundle.path):
        return image
    content = archives.with_member(bundle.content, bundle.member, image.tobytes())
    return Image([content], len(content))


def format_for(path: PathLike) -> FileFormat:
    suffix = Path(path).suffix.lower()
    if suffix == _BUNDLE_SUFFIX:
        return "tflite"
    for name in SCHEMAS:
        if suffix == f".{name}":
            return name
    raise WriteError(f"cannot tell the format of {Path(path).name}: end its name in .tflite or .circle")


def write_image(image: Image, path: Path) -> None:
    with path.open("wb") as file:
        for chunk in [memoryview(image.tobytes())] if image.size <= _STEP_BYTES else image.chunks:
            for start in range(0, len(chunk), _STEP_BYTES):
                checkpoint()
                file.write(chunk[start : start + _STEP_BYTES])


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft beside `path` that takes its place when the block ends well, and is removed otherwise."""
    destination = Path(os.path.realpath(path))
    # The draft keeps the suffix, by which image writers choose the format.
    draft = destination.with_name(f".sparsescope-{os.urandom(6).hex()}{Path(path).suffix.lower()}")
    try:
        if destination.exists() and not destination.is_file():
            raise WriteError(f"cannot write {path}: it is not a file")
        if destination.exists() and not os.access(destination, os.W_OK):
            raise WriteError(f"cannot write {path}: it is read-only")
        draft.touch(exist_ok=False)
        try:
            if destination.exists():
                _copy_access(destination, draft)
            yield draft
            if destination.exists():  # a power cut must not leave an empty file where a good one was
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            checkpoint()
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


def _copy_access(old: Path, new: Path) -> None:
    """The owner and the group as far as this user may give them away, and then the mode."""
    status = old.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    shutil.copymode(old, new)
