"""Reads .npy and .npz files."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from sparsescope import limits
from sparsescope.data.source import NamedArrays
from sparsescope.data.storage import PIECE_BYTES, Reader, SharedFile, Values, deferred, require_size, spooled
from sparsescope.errors import InputError
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Shape
from sparsescope.text import printable

NPY_MAGIC, NPZ_MAGIC = b"\x93NUMPY", b"PK"
_TRANSPOSED_BYTES = 8 << 20
# A header is parsed as Python, and a zip entry may ask for any method, so damage takes many forms.
_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError, OverflowError, IndexError),
    *(EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error, LZMAError),
)


class _Header(NamedTuple):
    shape: Shape
    is_column_major: bool
    dtype: np.dtype[Any]
    offset: int

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"cannot read {origin}: it is not a whole .npy or .npz file of plain arrays") from error


def read_npy(path: Path, label: str) -> NamedArrays:
    with _reading(label), ExitStack() as unless_read:
        file = unless_read.enter_context(path.open("rb"))
        header = _header(file, path.stat().st_size)
        if header.dtype.hasobject:
            raise ValueError("pickled")
        unless_read.pop_all()
    read = SharedFile(file, label).reader(header.dtype, header.offset)
    rows = deferred(lambda: _row_major(label, header, read))
    return NamedArrays({"arr_0": Values(label, header.shape, header.dtype, rows)})


def read_npz(path: Path, label: str) -> NamedArrays:
    """An array is unpacked when it is first read, so one that the model does not need costs nothing."""
    arrays = {}
    with _reading(label):
        archive = zipfile.ZipFile(path)
        members = [m for m in archive.infolist() if m.filename.endswith(".npy") and "__MACOSX" not in m.filename]
        if len(members) > limits.ARCHIVE_ENTRIES:
            raise InputError(f"{label} holds {len(members):,} arrays; the limit is {limits.ARCHIVE_ENTRIES:,}")
        for member in members:
            name = member.filename.removesuffix(".npy")
            origin = f"{printable(name)} in {label}"
            with archive.open(member) as file:
                header = _header(file, member.file_size)
            read = deferred(partial(_unpacked, archive, member, header, origin))
            arrays[name] = Values(origin, header.shape, header.dtype, read)
    return NamedArrays(arrays)


def _header(file: IO[bytes], file_size: int) -> _Header:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    header = _Header(*read(file), file.tell())
    is_sound = min(header.shape, default=0) >= 0 and header.dtype.itemsize and not header.dtype.shape
    if not is_sound or (header.end > file_size and not header.dtype.hasobject):
        raise ValueError("cut short")
    return header


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo, header: _Header, origin: str) -> Reader:
    def pieces() -> Iterator[bytes]:
        with _reading(origin), archive.open(member) as file:
            file.read(header.offset)
            yield from iter(lambda: file.read(PIECE_BYTES), b"")

    require_size(origin, member.file_size)
    checkpoint(f"Unpacking {origin}")
    return _row_major(origin, header, spooled(origin, header.dtype, pieces()))


def _row_major(origin: str, header: _Header, read: Reader) -> Reader:
    """pandas often saves column by column, which scatters each sample over the whole file."""
    if not header.is_column_major or len(header.shape) < 2:
        return read
    count, width = header.shape[0], math.prod(header.shape[1:])
    step = max(1, _TRANSPOSED_BYTES // (width * header.dtype.itemsize))

    def pieces() -> Iterator[bytes]:
        for start in range(0, count, step):
            block = np.empty((width, min(step, count - start)), header.dtype)
            for column in range(width):
                block[column] = read(column * count + start, block.shape[1])
            yield block.reshape(*header.shape[:0:-1], -1).T.tobytes()

    return spooled(origin, header.dtype, pieces())
