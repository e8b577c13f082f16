"""Arrays that are read a piece at a time, from memory or from a file."""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np

from sparsescope import limits
from sparsescope.errors import InputError
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array, Shape
from sparsescope.text import size

PIECE_BYTES = 1 << 18
# Gives so many elements from a start, as if the array were flat.
Reader = Callable[[int, int], Array]


class Span(NamedTuple):
    """Both ends are NaN if any value is."""

    low: float
    high: float
    is_whole: bool


@dataclass(frozen=True, eq=False)
class Values:
    """`origin` names the array in a message. With `categories`, each value is the place of a name among them."""

    origin: str
    shape: Shape
    dtype: np.dtype[Any]
    read: Reader
    categories: tuple[str, ...] = ()
    # Names a sample by its number, for data that has lines or files.
    place: Callable[[int], str] = "sample {}".format

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_real(self) -> bool:
        return self.dtype.kind in "biuf"

    def pieces(self, multiple: int = 1) -> Iterator[Array]:
        length = multiple * max(1, PIECE_BYTES // max(1, self.dtype.itemsize * multiple))
        for start in range(0, self.size, length):
            checkpoint()
            yield self.read(start, min(length, self.size - start))

    @cached_property
    def span(self) -> Span:
        low, high, is_whole = np.float64(np.inf), np.float64(-np.inf), True
        for piece in self.pieces():
            low, high = np.minimum(low, float(piece.min())), np.maximum(high, float(piece.max()))
            is_whole = is_whole and (self.dtype.kind != "f" or np.array_equal(piece, np.floor(piece)))
        return Span(float(low), float(high), is_whole)

    def refuse(self, is_wrong: Callable[[Array], Array], samples: int, why: str) -> InputError:
        """An error that names the first wrong value, and the sample that holds it."""
        start = 0
        for piece in self.pieces():
            if (found := np.flatnonzero(is_wrong(piece))).size:
                place = self.place((start + int(found[0])) * samples // self.size)
                return InputError(f"{self.origin} holds {number_text(piece[found[0]].item())} in {place}{why}")
            start += piece.size
        return InputError(f"{self.origin} holds a wrong value{why}")


def number_text(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "-" * (value < 0) + "infinity"
    return str(int(value)) if value == int(value) and abs(value) < 1e15 else f"{value:.4g}"


def in_memory(origin: str, array: Array) -> Values:
    flat = np.ascontiguousarray(array).reshape(-1)
    return Values(origin, array.shape, array.dtype, lambda start, count: flat[start : start + count])


def deferred(prepare: Callable[[], Reader]) -> Reader:
    """A reader that is made when it is first used, once for all threads."""
    lock = threading.Lock()
    made: list[Reader] = []

    def read(start: int, count: int) -> Array:
        with lock:
            if not made:
                made.append(prepare())
        return made[0](start, count)

    return read


class SharedFile:
    """An open file for any thread. It is never mapped: mapped pages stay resident, and crash if the file shrinks."""

    def __init__(self, file: IO[bytes], origin: str) -> None:
        self._file, self._origin, self._lock = file, origin, threading.Lock()
        self._stamp = self._stamp_now()
        weakref.finalize(self, file.close)

    def _stamp_now(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def reader(self, dtype: np.dtype[Any], offset: int = 0) -> Reader:
        def read(start: int, count: int) -> Array:
            try:
                with self._lock:
                    self._file.seek(offset + start * dtype.itemsize)
                    data = self._file.read(count * dtype.itemsize)
                    is_whole = len(data) == count * dtype.itemsize and self._stamp_now() == self._stamp
            except OSError as error:
                raise InputError(f"cannot read {self._origin}: {error.strerror or error}") from error
            if not is_whole:
                raise InputError(f"{self._origin} was cut short or changed after it was loaded; load it again")
            return np.frombuffer(data, dtype)

        return read


def require_size(origin: str, count: int) -> None:
    if count > limits.SAMPLE_BYTES:
        raise InputError(f"{origin} unpacks to {size(count)}; the limit is {size(limits.SAMPLE_BYTES)}")


def spooled(origin: str, dtype: np.dtype[Any], pieces: Iterable[bytes]) -> Reader:
    """Writes the pieces to a temporary file. It has no name, so nothing is left however the process ends."""
    try:
        with tempfile.TemporaryFile() as file:
            for piece in pieces:
                checkpoint()
                require_size(origin, file.tell() + len(piece))
                file.write(piece)
            file.flush()
            return SharedFile(os.fdopen(os.dup(file.fileno()), "rb"), origin).reader(dtype)
    except OSError as error:
        raise InputError(f"cannot unpack {origin} into a temporary file: {error.strerror or error}") from error
