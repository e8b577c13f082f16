"""Image files as data, with a subfolder per class or none."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparsescope import limits
from sparsescope.data.images import SUFFIXES, Frame, decoded, frame_of
from sparsescope.data.names import chosen_part, part_of, stem_of
from sparsescope.data.source import Offer
from sparsescope.data.storage import Values, deferred, in_memory, require_size, spooled
from sparsescope.errors import InputError
from sparsescope.model.entries import EntryPoint
from sparsescope.progress import checkpoint, parallel_map
from sparsescope.text import counted, printable

_BYTE = np.dtype(np.uint8)
_DECODED_AT_ONCE = 32
# Smaller files are decoded faster than threads can share them out.
_THREADED_FILE_BYTES = 16 << 10
_STRAY_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class _Group(NamedTuple):
    """The images of one class. Their paths are joined, since a string each would take ten times the memory."""

    folder: str
    images: int
    joined: str


class Images:
    """Each is decoded once for each size that a model asks for, into a temporary file."""

    def __init__(self, root: Path, label: str, groups: list[_Group], notes: tuple[str, ...] = ()) -> None:
        self._root, self._label, self._groups, self._notes = root, label, groups, notes
        self._count = sum(group.images for group in groups)
        self._decoded: dict[Frame, Values] = {}
        if not self._count:
            raise InputError(f"{label} holds no images, such as .png or .jpg files")

    def _names(self) -> Iterator[str]:
        for group in self._groups:
            yield from (str(Path(group.folder, match[0])) for match in re.finditer("[^\0]+", group.joined))

    def offer(self, entry: EntryPoint, classes: int | None) -> Offer:
        frame = frame_of(entry.inputs[0][1]) if len(entry.inputs) == 1 else None
        if frame is None:
            raise InputError(f"{self._label} holds images, but the model expects {entry.describe_inputs()}")
        if frame not in self._decoded:
            self._decoded[frame] = self._values(frame)
        arrays = {entry.inputs[0][0]: self._decoded[frame]}
        if self._groups[0].folder:
            codes = np.arange(len(self._groups), dtype=np.int32).repeat([group.images for group in self._groups])
            folders = tuple(group.folder for group in self._groups)
            arrays.setdefault("labels", replace(in_memory(self._label, codes), categories=folders, place=self._name))
        return Offer(arrays, self._notes, is_decoded_images=True)

    def _name(self, sample: int) -> str:
        return printable(next(islice(self._names(), sample, None)))

    def _values(self, frame: Frame) -> Values:
        first = next(self._names())
        frame = frame.sized(*decoded(self._root / first, printable(first), frame).shape[:2])
        require_size(self._label, self._count * frame.height * frame.width * frame.channels)
        read = deferred(lambda: spooled(self._label, _BYTE, self._pixels(frame)))
        return Values(self._label, (self._count, *frame[:3]), _BYTE, read, place=self._name)

    def _pixels(self, frame: Frame) -> Iterator[bytes]:
        def decode(name: str) -> bytes:
            return decoded(self._root / name, printable(name), frame).tobytes()

        names, done = self._names(), 0
        while batch := list(islice(names, _DECODED_AT_ONCE)):
            checkpoint(f"Reading image {done + 1:,} of {self._count:,}")
            first = self._root / batch[0]
            yield from parallel_map(
                decode, batch, is_slow=first.is_file() and first.stat().st_size > _THREADED_FILE_BYTES
            )
            done += len(batch)


def read_image(path: Path, label: str) -> Images:
    return Images(path.parent, label, [_Group("", 1, path.name)])


def read_folder(root: Path, label: str, notes: tuple[str, ...] = ()) -> Images:
    """Raises OSError."""
    with os.scandir(root) as entries:
        folders = sorted(entry.name for entry in entries if _is_wanted(entry.name) and entry.is_dir())
    loose = _group("", _images_in(root, is_deep=False), label)
    if len(folders) > 1 and all(part_of(name) and not stem_of(name) for name in folders):
        part = next(name for name in folders if name not in chosen_part(folders)[1])
        return read_folder(root / part, label, (f"only the folder {printable(part)} is used",))
    groups = [_group(name, _images_in(root / name, is_deep=True), label) for name in sorted(folders, key=_natural)]
    classed = sum(group.images for group in groups)
    _require_count(classed, label)
    filled = [group.folder for group in groups if group.images]
    if len(filled) == 1 and not loose.images and not any(_images_in(root / filled[0], is_deep=False)):
        return read_folder(root / filled[0], label, notes)  # an unpacked archive often adds a level
    if loose.images > classed:
        return Images(root, label, [loose], notes + ("images in subfolders are left out",) * bool(classed))
    left_out = f"left out: {counted(loose.images, 'image')} outside the class folders"
    return Images(root, label, groups, notes + (left_out,) * bool(loose.images))


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name not in _STRAY_FOLDERS


def _images_in(folder: Path, *, is_deep: bool) -> Iterator[str]:
    checkpoint()
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if _is_wanted(entry.name)):
            if not entry.is_dir():
                if f".{entry.name.rpartition('.')[2].lower()}" in SUFFIXES and "." in entry.name:
                    yield entry.name
            elif is_deep and not entry.is_symlink():
                yield from (f"{entry.name}/{name}" for name in _images_in(Path(entry), is_deep=True))


def _group(folder: str, images: Iterator[str], label: str) -> _Group:
    names = list(islice(images, limits.IMAGES + 1))
    _require_count(len(names), label)
    return _Group(folder, len(names), "\0".join(sorted(names, key=_natural)))


def _require_count(images: int, label: str) -> None:
    if images > limits.IMAGES:
        raise InputError(f"{label} holds more images than the limit of {limits.IMAGES:,}")


def _natural(name: str) -> str:
    """Puts 2.png before 10.png, whatever order the file system has."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name) + name
