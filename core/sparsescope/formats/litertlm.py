"""LiteRT-LM's bundles: a FlatBuffer that lists sections, of which some are models.

Only the offsets in that list are ever rewritten, so fields and sections of any later version stay as they are.
"""

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from flatbuffers.table import Table

from sparsescope import limits
from sparsescope.errors import ModelError
from sparsescope.formats.flat_builder import Chunk
from sparsescope.formats.writer import Image
from sparsescope.sparse.layout import Array

MAGIC = b"LITERTLM"
# The magic, the major version, and where the list ends.
_PREAMBLE = struct.Struct("<8sI12xQ")
_UINT32, _UINT64 = struct.Struct("<I"), struct.Struct("<Q")
_MAJOR_VERSION = 1
_ALIGNMENT = 16 << 10
_MODEL_SECTION, _STRING_VALUE = 3, 9
_MOST_ITEMS = 100
# The slots of the fields that are read: of the root, the list, a section, one of its items, and a string value.
_LIST = 1
_SECTIONS = 0
_ITEMS, _BEGIN, _END, _TYPE = range(4)
_KEY, _VALUE_TYPE, _VALUE = range(3)
_TEXT = 0


class Section(NamedTuple):
    begin: int
    end: int
    # Where in the file those two numbers are.
    begin_field: int
    end_field: int
    # For a model, what it is for, such as tf_lite_prefill_decode.
    model_name: str | None


def models(content: Array) -> list[Section]:
    found = [section for section in _sections(content) if section.model_name is not None]
    if not found:
        raise ModelError("it is a .litertlm bundle with no model in it")
    return found


def with_model(content: Array, old: Section, model: Image) -> Image:
    """The bundle with another model in that section. Later sections move by whole blocks."""
    later = [section for section in _sections(content) if section.begin >= old.end]
    front, end = bytearray(content[: _list_end(content)].data), old.begin + model.size
    _UINT64.pack_into(front, old.end_field, end)
    rest = later[0].begin if later else content.size
    padding = (rest - end) % _ALIGNMENT if later else 0
    shift = end + padding - rest
    for section in later:
        _UINT64.pack_into(front, section.begin_field, section.begin + shift)
        _UINT64.pack_into(front, section.end_field, section.end + shift)
    before, after = content[len(front) : old.begin].data, content[rest:].data
    chunks: list[Chunk] = [bytes(front), before, *model.chunks, bytes(padding), after]
    return Image(chunks, content.size + shift)


def _list_end(content: Array) -> int:
    _, version, end = _PREAMBLE.unpack_from(content.data)
    if version != _MAJOR_VERSION:
        raise ModelError(f"it is a .litertlm bundle of version {version}, and only version {_MAJOR_VERSION} is known")
    limits.require_at_most(end, limits.BUNDLE_LIST_BYTES, "bytes for its list of sections")
    return int(end)


def _sections(content: Array) -> list[Section]:
    """In the order of the file."""
    try:
        front = content[: _list_end(content)].tobytes()
        root = _table_at(front, _PREAMBLE.size)
        listed = _table_at(front, _required(root, _LIST))
        sections = sorted(map(_section, _tables(listed, _SECTIONS, limits.BUNDLE_SECTIONS)), key=lambda s: s[:2])
    except (struct.error, TypeError, IndexError):  # FlatBuffers raises TypeError for a position out of range
        raise ModelError("its list of sections is cut short or damaged") from None
    bounds = [len(front), *(bound for section in sections for bound in (section.begin, section.end))]
    if any(first > second for first, second in pairwise(bounds)):
        raise ModelError("it is damaged: its sections overlap")
    if bounds[-1] > content.size:
        raise ModelError(f"it is cut short: it has {content.size:,} of {bounds[-1]:,} bytes")
    return sections


def _section(table: Table) -> Section:
    fields = _required(table, _BEGIN), _required(table, _END)
    begin, end = (_UINT64.unpack_from(table.Bytes, field)[0] for field in fields)
    return Section(begin, end, *fields, _model_name(table) if _byte(table, _TYPE) == _MODEL_SECTION else None)


def _model_name(section: Table) -> str:
    for item in _tables(section, _ITEMS, _MOST_ITEMS):
        if _byte(item, _VALUE_TYPE) == _STRING_VALUE and item.String(_required(item, _KEY)) == b"model_type":
            value = _table_at(item.Bytes, _required(item, _VALUE))
            return str(value.String(_required(value, _TEXT)), "utf-8", "replace")
    return "model"


def _place(table: Table, slot: int) -> int:
    """Where a field is in its table, or 0 if it is absent."""
    return int(table.Offset(4 + 2 * slot))


def _required(table: Table, slot: int) -> int:
    if not _place(table, slot):
        raise ModelError("it is damaged: its list of sections lacks a field")
    return int(table.Pos) + _place(table, slot)


def _byte(table: Table, slot: int) -> int:
    return int(table.Bytes[_required(table, slot)]) if _place(table, slot) else 0


def _table_at(front: bytes, reference: int) -> Table:
    return Table(front, reference + _UINT32.unpack_from(front, reference)[0])


def _tables(owner: Table, slot: int, most: int) -> Iterator[Table]:
    if place := _place(owner, slot):
        count = owner.VectorLen(place)
        limits.require_at_most(count, most, "entries in one list")
        yield from (_table_at(owner.Bytes, owner.Vector(place) + 4 * number) for number in range(count))
