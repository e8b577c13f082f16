"""Builds a FlatBuffer as a list of chunks, so that weights are aligned but never copied."""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparsescope.errors import WriteError
from sparsescope.formats.schema import OFFSET, Schema
from sparsescope.sparse.layout import Array

Chunk = bytes | memoryview
BUFFER_ALIGNMENT = 16
_UINT32 = struct.Struct("<I").pack
_LARGEST_COPIED_VECTOR = 1024  # below this, a view costs more than a copy
_LARGEST_COMPARED_VECTOR = 1 << 18


class _Plan(NamedTuple):
    """How to write every table of one type that sets the same fields."""

    layout: struct.Struct
    # Each field in stored order, with its place if it is an offset and 0 otherwise.
    fields: list[tuple[str, int]]
    alignment: int
    vtable: bytes


class FlatBuilder:
    """Works from the end of the file to its start. A reference is a distance from the end; 0 is absent."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.size = 0
        self._chunks: list[Chunk] = []
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self._defaults: dict[str, dict[str, Any]] = {}
        self._vtables: dict[bytes, int] = {}
        self._shared: dict[object, int] = {}

    def vector(self, array: Array | None, alignment: int = 4) -> int:
        if array is None:
            return 0
        padding = -(self.size + array.nbytes) % max(alignment, array.itemsize)
        data = array.tobytes() if array.nbytes <= _LARGEST_COPIED_VECTOR else np.ascontiguousarray(array).data.cast("B")
        self._chunks += (bytes(padding), data, _UINT32(array.size))
        self.size += padding + array.nbytes + 4
        return self.size

    def shared_vector(self, array: Array | None) -> int:
        """A vector that is written once, however often it recurs."""
        if array is None:
            return 0
        key = array.itemsize, (array.tobytes() if array.nbytes <= _LARGEST_COMPARED_VECTOR else id(array))
        if key not in self._shared:
            self._shared[key] = self.vector(array)
        return self._shared[key]

    def ints(self, values: Sequence[int] | None) -> int:
        if values is None:
            return 0
        return self._add(struct.pack(f"<I{len(values)}i{-self.size % 4}x", len(values), *values))

    def shared_ints(self, values: tuple[int, ...]) -> int:
        return self._shared.get(values) or self._shared.setdefault(values, self.ints(values))

    def string(self, text: str | None) -> int:
        if text is None:
            return 0
        if text not in self._shared:
            data = text.encode("utf-8", "surrogateescape")
            padding = 1 + -(self.size + len(data) + 1) % 4
            self._shared[text] = self._add(_UINT32(len(data)) + data + bytes(padding))
        return self._shared[text]

    def references(self, targets: Sequence[int]) -> int:
        padding = -self.size % 4
        first = self.size + padding + 4 * len(targets)
        offsets = [first - 4 * item - target for item, target in enumerate(targets)]
        return self._add(struct.pack(f"<{len(offsets) + 1}I{padding}x", len(offsets), *offsets))

    def table(self, name: str, fields: Mapping[str, Any]) -> int:
        """Fields at their default are left out, and so is a 0 in a field that this schema lacks."""
        defaults = self._defaults.get(name)
        if defaults is None:
            described = self.schema.table(name)
            defaults = self._defaults[name] = defaultdict(int, {key: f.default for key, f in described.items()})
        key = (name, *[field for field, value in fields.items() if value != defaults[field]])
        layout, stored, alignment, vtable = self._plans.get(key) or self._plan(key)
        vtable_at = self._vtables.get(vtable) or self._add_vtable(vtable)
        padding = -(self.size + layout.size - 4) % alignment
        start = self.size + padding + layout.size
        values = [start - place - fields[field] if place else fields[field] for field, place in stored]
        self._chunks.append(layout.pack(vtable_at - start, *values) + bytes(padding))
        self.size = start
        return start

    def shared_table(self, name: str, fields: Mapping[str, Any]) -> int:
        key = (name, *fields.items())
        return self._shared.get(key) or self._shared.setdefault(key, self.table(name, fields))

    def plain_table(self, name: str, fields: Mapping[str, Any]) -> int:
        """The inverse of `FlatReader.plain_table`."""
        key = (None, name, *fields.items())
        if key not in self._shared:
            stored = {field: self._plain_value(name, field, value) for field, value in fields.items()}
            self._shared[key] = self.table(name, stored)
        return self._shared[key]

    def code_of(self, enum: str, name: str, what: str) -> int:
        code = self.schema.enum(enum).values.get(name)
        if code is None:
            raise WriteError(f"a .{self.schema.name} file cannot hold {what} {name}")
        return code

    def finish(self, root: int) -> list[Chunk]:
        padding = -(self.size + 8) % BUFFER_ALIGNMENT
        self._add(_UINT32(self.size + padding + 8 - root) + self.schema.identifier + bytes(padding))
        return self._chunks[::-1]

    def _plain_value(self, table: str, name: str, value: Any) -> Any:
        field = self.schema.table(table).get(name)
        if value is None or field is None:
            return value or 0
        if field.enum and isinstance(value, str):
            return self.code_of(field.enum, value, name)
        if field.element is not None:
            items = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
            return self.vector(np.asarray(items, field.element))
        return self.string(value) if field.code == OFFSET else value

    def _add(self, chunk: bytes) -> int:
        self._chunks.append(chunk)
        self.size += len(chunk)
        return self.size

    def _add_vtable(self, vtable: bytes) -> int:
        return self._vtables.setdefault(vtable, self._add(vtable + bytes(self.size % 2)))

    def _plan(self, key: tuple[str, ...]) -> _Plan:
        name, *present = key
        fields = self.schema.table(name)
        for field in present:
            if field not in fields:
                raise WriteError(f"a .{self.schema.name} file cannot hold the field {field} of {name}")
        codes = {field: "I" if fields[field].code == OFFSET else fields[field].code for field in present}
        present.sort(key=lambda field: -struct.calcsize(codes[field]))
        places = [0] * (max((fields[field].slot for field in present), default=-1) + 1)
        layout, stored = "<i", []
        for field in present:
            place = places[fields[field].slot] = struct.calcsize(layout)
            stored.append((field, place if fields[field].code == OFFSET else 0))
            layout += codes[field]
        vtable = struct.pack(f"<{len(places) + 2}H", 2 * len(places) + 4, struct.calcsize(layout), *places)
        alignment = max([4, *(struct.calcsize(code) for code in codes.values())])
        plan = self._plans[key] = _Plan(struct.Struct(layout), stored, alignment, vtable)
        return plan
