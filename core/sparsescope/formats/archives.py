"""Zip archives: the files attached to a model, and MediaPipe's .task bundles of models."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from sparsescope import limits
from sparsescope.errors import ModelError
from sparsescope.model.graph import Attachment
from sparsescope.sparse.layout import Array

Attachments = tuple[Attachment, ...]
_ENTRY_MAGIC = b"PK\x03\x04"
_NESTED_BUNDLES = 3
# zipfile unpacks bzip2 and LZMA whole before it looks at the declared size, so no limit would hold for them.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_HEADER_BYTES, _ALIGNMENT = 30, 16
# Android's extra field for aligning an entry: its id, its length, the alignment, and then zeros.
_PADDING, _PADDING_FIELD = struct.Struct("<HHH"), 0xD935


class _Tail(io.BytesIO):
    """The end of a file, at its true offsets: an attached zip counts from the start of the model."""

    def __init__(self, start: int, content: bytes = b"") -> None:
        super().__init__(content)
        self._start = start

    def tell(self) -> int:
        return super().tell() + self._start

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(offset - self._start if whence == io.SEEK_SET else offset, whence) + self._start


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        size = file.seek(0, io.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            limits.require_at_most(len(entries), limits.ARCHIVE_ENTRIES, "files in one archive")
            if any(entry.compress_type not in _BOUNDED_METHODS for entry in entries):
                raise ModelError("its zip archive is compressed by another method than deflate; zip it again with that")
            allowed = max(limits.FREELY_DECODED_BYTES, size * limits.ARCHIVE_EXPANSION)
            unpacked = sum(entry.file_size for entry in entries)
            limits.require_at_most(unpacked, min(allowed, limits.BUNDLE_BYTES), "unpacked bytes")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise ModelError(f"its zip archive is cut short or damaged: {error}") from error


def read_attachments(data: Array, model_end: int) -> Attachments | None:
    """The files of the zip that follows the model, or None if there is no zip."""
    tail = data[model_end:].tobytes()
    if _ENTRY_MAGIC not in tail[:4096] and not zipfile.is_zipfile(io.BytesIO(tail)):
        return None
    with _opened(_Tail(model_end, tail)) as archive:
        return tuple(Attachment(e.filename, archive.read(e), e.date_time) for e in archive.infolist())


def write_attachments(attachments: Attachments, model_size: int) -> bytes:
    tail = _Tail(model_size)
    with zipfile.ZipFile(tail, "w") as archive:  # uncompressed, since runtimes map the entries
        for attachment in attachments:
            archive.writestr(zipfile.ZipInfo(attachment.name, attachment.modified), attachment.data)
    return tail.getvalue()


def is_bundle(header: bytes) -> bool:
    return _ENTRY_MAGIC in header[:8]  # MediaPipe pads the front to align the first model


def bundled_models(file: IO[bytes], depth: int = _NESTED_BUNDLES) -> list[str]:
    """The models in a bundle. One in a nested bundle is named "inner.task/model.tflite"."""
    names = []
    with _opened(file) as archive:
        for name in archive.namelist():
            if name.startswith("__MACOSX/"):
                continue
            with archive.open(name) as entry:
                header = entry.read(8)
                if header[4:8] in (b"TFL3", b"CIR0"):
                    names.append(name)
                elif is_bundle(header) and depth:
                    inner = bundled_models(io.BytesIO(header + entry.read()), depth - 1)
                    names += [f"{name}/{member}" for member in inner]
            limits.require_at_most(len(names), limits.ARCHIVE_ENTRIES, "models in one bundle")
    return names


def read_bundled(file: IO[bytes], member: str) -> bytes:
    with _opened(file) as archive:
        if member in archive.namelist():
            return archive.read(member)
        outer = next(name for name in archive.namelist() if member.startswith(f"{name}/"))
        return read_bundled(io.BytesIO(archive.read(outer)), member.removeprefix(f"{outer}/"))


def with_member(bundle: bytes, member: str, model: bytes) -> bytes:
    """The bundle with another model under this name. What is not compressed is aligned, since runtimes map it."""
    written = io.BytesIO()
    with _opened(io.BytesIO(bundle)) as old, zipfile.ZipFile(written, "w") as new:
        new.comment = old.comment
        for entry in old.infolist():
            content, prefix = old.read(entry), f"{entry.filename}/"
            if entry.filename == member:
                content = model
            elif member.startswith(prefix) and member not in old.namelist():
                content = with_member(content, member.removeprefix(prefix), model)
            copy = zipfile.ZipInfo(entry.filename, entry.date_time)
            copy.compress_type = entry.compress_type
            copy.external_attr = entry.external_attr
            copy.comment = entry.comment
            padding = -(written.tell() + _HEADER_BYTES + len(entry.filename.encode()) + _PADDING.size) % _ALIGNMENT
            copy.extra = _PADDING.pack(_PADDING_FIELD, padding + 2, _ALIGNMENT) + bytes(padding)
            new.writestr(copy, content)
    return written.getvalue()
