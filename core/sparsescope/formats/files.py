"""Models on disk. Files are read whole and replaced whole, so no other program can pull one away."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sparsescope import limits
from sparsescope.errors import ModelError, WriteError
from sparsescope.formats import bundles, c_arrays
from sparsescope.formats.bundles import AmbiguousBundleError
from sparsescope.formats.reader import parse, schema_of
from sparsescope.formats.schema import SCHEMAS
from sparsescope.formats.writer import Image
from sparsescope.model.graph import Bundle, FileFormat, Model
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array

PathLike = str | os.PathLike[str]
_STEP_BYTES = 32 << 20
_BUNDLE_SUFFIXES = (".task", ".litertlm")


def read(path: PathLike, member: str | None = None) -> Model:
    """Read a .tflite or .circle file, or one model of a .task or .litertlm bundle or of C source."""
    path = Path(path)
    checkpoint(f"Reading {path.name}")
    try:
        if path.exists() and not path.is_file():
            raise ModelError("it is not a file")
        with path.open("rb") as file:
            header = file.read(64)
            if schema_of(header):
                return parse(_read_whole(file, limits.FILE_BYTES))
            kind = bundles.kind_of(path, header)
            if kind is None:
                return parse(header)
            content = _read_whole(file, limits.C_SOURCE_BYTES if kind == "c" else limits.FILE_BYTES)
            return bundles.read_member(path, kind, content, member)
    except AmbiguousBundleError:
        raise
    except ModelError as error:
        raise ModelError(f"cannot open {path.name or path}: {error}") from error
    except OSError as error:
        raise ModelError(f"cannot open {path}: {error.strerror or error}") from error
    except MemoryError:
        raise ModelError(f"cannot open {path.name}: it does not fit in memory") from None


def _read_whole(file: BinaryIO, most_bytes: int) -> Array:
    size = file.seek(0, os.SEEK_END)
    limits.require_at_most(size, most_bytes, "bytes")
    data = np.empty(size, np.uint8)
    file.seek(0)
    for start in range(0, size, _STEP_BYTES):
        checkpoint()
        part = data[start : start + _STEP_BYTES]
        if file.readinto(part.data) != part.size:  # type: ignore[attr-defined]
            raise ModelError("it was cut short while being read")
    return data


def packaged(image: Image, source: Model, path: PathLike) -> Image:
    """What to write to `path`: the model, or its source's bundle with the other members as they were."""
    bundle = bundle_to_write(source, path)
    return bundles.with_member(bundle, image) if bundle else image


def bundle_to_write(source: Model, path: PathLike) -> Bundle | None:
    """The source's bundle, if `path` asks for it. Raises WriteError if it asks for one that the source lacks."""
    bundle = source.origin.bundle if source.origin else None
    suffix = Path(path).suffix.lower()
    if bundle and bundle.content is not None and (suffix == f".{bundle.kind}" or Path(path).resolve() == bundle.path):
        return bundle
    if suffix in _BUNDLE_SUFFIXES:
        raise WriteError(f"only a model from a bundle of that kind can be written as {suffix}; end the name in .tflite")
    return None


def format_for(path: PathLike) -> FileFormat:
    suffix = Path(path).suffix.lower()
    if suffix in _BUNDLE_SUFFIXES + c_arrays.SOURCE_SUFFIXES + c_arrays.HEADER_SUFFIXES:
        return "tflite"
    for name in SCHEMAS:
        if suffix == f".{name}":
            return name
    raise WriteError(f"cannot tell the format of {Path(path).name}: end its name in .tflite or .circle, or .cc for C")


def write_image(image: Image, path: Path) -> None:
    with path.open("wb") as file:
        for chunk in [memoryview(image.tobytes())] if image.size <= _STEP_BYTES else image.chunks:
            for start in range(0, len(chunk), _STEP_BYTES):
                checkpoint()
                file.write(chunk[start : start + _STEP_BYTES])


def require_writable(path: PathLike) -> None:
    destination = Path(os.path.realpath(path))
    exists = os.access(destination, os.F_OK)
    if exists and not destination.is_file():
        raise WriteError(f"cannot write {path}: it is not a file")
    if exists and not os.access(destination, os.W_OK):
        raise WriteError(f"cannot write {path}: it is read-only")
    if not os.access(destination.parent, os.W_OK):
        cause = "Permission denied" if os.access(destination.parent, os.F_OK) else "No such file or directory"
        raise WriteError(f"cannot write {path}: {cause}")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft beside `path` that takes its place when the block ends well, and is removed otherwise."""
    with replacing_together([path]) as (draft,):
        yield draft


@contextmanager
def replacing_together(paths: Sequence[PathLike]) -> Iterator[list[Path]]:
    """No file is replaced until every draft is whole, and no cancel falls between them."""
    with ExitStack() as stack:
        pairs = [stack.enter_context(_drafting(path)) for path in paths]
        yield [draft for draft, _ in pairs]
        for draft, destination in pairs:
            if destination.exists():  # a power cut must not leave an empty file where a good one was
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
        checkpoint()
        for draft, destination in pairs:
            draft.replace(destination)


@contextmanager
def _drafting(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """A draft, and the file that it is for."""
    destination = Path(os.path.realpath(path))
    # The draft keeps the suffix, by which image writers choose the format.
    draft = destination.with_name(f".sparsescope-{os.urandom(6).hex()}{Path(path).suffix.lower()}")
    try:
        require_writable(path)
        draft.touch(exist_ok=False)
        try:
            if destination.exists():
                _copy_access(destination, draft)
            yield draft, destination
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
