"""What a model says about its data: the pixel range and class names of its TFLite metadata, and how many classes."""

import re
import struct
from contextlib import suppress

import numpy as np

from sparsescope.model import Model, Tensor
from sparsescope.model.entries import EntryPoint
from sparsescope.sparse.layout import Array

# Field numbers in TFLite's metadata schema.
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS, _FILES = 3, 2, 3, 4, 6
_UNIT_TYPE, _UNIT_OPTIONS, _MEAN, _STD, _FILE_NAME = 0, 1, 0, 1, 0
_NORMALIZATION = 1
_DAMAGE = (struct.error, ValueError, IndexError)
_AFTER_SCORES = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE")
_NARROW_ROW = 50
_SCORING = ("SOFTMAX", "LOG_SOFTMAX", "FULLY_CONNECTED")


class _Table:
    """A FlatBuffers table. Reading a damaged one raises one of `_DAMAGE`."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._position = pointer + self._number("<I", pointer)

    def _number(self, code: str, position: int) -> int:
        return int(struct.unpack_from(code, self._data, position)[0])

    def _place(self, field: int) -> int:
        layout = self._position - self._number("<i", self._position)
        offset = self._number("<H", layout + 4 + 2 * field) if 4 + 2 * field < self._number("<H", layout) else 0
        return offset and self._position + offset

    def byte(self, field: int) -> int:
        place = self._place(field)
        return place and self._data[place]

    def table(self, field: int) -> "_Table":
        return _Table(self._data, self._place(field))

    def _vector(self, field: int) -> tuple[int, int]:
        """Where its items start, and how many there are."""
        if not (place := self._place(field)):
            return 0, 0
        start = place + self._number("<I", place)
        return start + 4, self._number("<I", start)

    def array(self, field: int, dtype: str) -> Array:
        start, count = self._vector(field)
        return np.frombuffer(self._data, dtype, count, start)

    def tables(self, field: int) -> list["_Table"]:
        start, count = self._vector(field)
        return [_Table(self._data, start + 4 * item) for item in range(count)]


def _described(model: Model, side: int) -> list[_Table]:
    entry = model.find_metadata("TFLITE_METADATA")
    return _Table(entry.data).tables(_SUBGRAPHS)[0].tables(side) if entry else []


def normalization(model: Model, tensor: Tensor) -> tuple[Array, Array] | None:
    """The mean and deviation of the input's pixels, once or per channel. Damaged metadata says nothing."""
    with suppress(*_DAMAGE):
        described = _described(model, _INPUTS)[model.subgraphs[0].inputs.index(tensor.id)]
        for unit in described.tables(_PROCESS_UNITS):
            if unit.byte(_UNIT_TYPE) == _NORMALIZATION:
                options = unit.table(_UNIT_OPTIONS)
                mean, std = np.broadcast_arrays(options.array(_MEAN, "<f4"), options.array(_STD, "<f4"))
                if mean.size and np.isfinite([mean, std]).all() and std.min() > 0:
                    return mean.astype(float), std.astype(float)
    return None


def attached_class_names(model: Model) -> tuple[str, ...]:
    """The lines of the file that the metadata gives for an output, or else of one named for labels."""
    files = {attachment.name: attachment.data for attachment in model.attachments or ()}
    names = [name for name in files if "label" in name.lower()]
    with suppress(*_DAMAGE):
        listed = [file for output in _described(model, _OUTPUTS) for file in output.tables(_FILES)]
        names = [file.array(_FILE_NAME, "u1").tobytes().decode() for file in listed] + names
    data = next((files[name] for name in names if name in files), b"")
    lines = [line.strip() for line in data.decode("utf-8-sig", "replace").rstrip().splitlines()]
    numbered = [re.fullmatch(rf"{number}[\s:,]+(.+)", line) for number, line in enumerate(lines)]
    return tuple(match[1] for match in numbered if match) if all(numbered) else tuple(lines)


def class_count(model: Model, entry: EntryPoint) -> int | None:
    """For what plainly is a classifier: its only output is one row of scores."""
    return _scored_classes(model, *entry.outputs[0]) if len(entry.outputs) == 1 else None


def can_give_classes(model: Model, entry: EntryPoint, classes: int) -> bool:
    """Whether some output may be a class index, one score for two classes, or a row with a score for each."""
    for name, tensor in entry.outputs:
        width = tensor.shape[-1] if tensor.shape else 1
        if _scored_classes(model, name, tensor) or not tensor.shape:
            return True
        if any(extent > 1 for extent in tensor.shape[1:-1]):
            continue
        is_index = not tensor.dtype.is_float and not tensor.is_quantized
        if is_index or (width == 1 and classes <= 2) or tensor.dynamic_shape[-1:] == (-1,):
            return True
        if classes <= width <= widest_scores(classes):
            return True
    return False


def widest_scores(classes: int) -> int:
    """Labels may lack some of a model's classes, but a much wider row is more likely an embedding."""
    return max(_NARROW_ROW, 2 * classes)


def _scored_classes(model: Model, name: str, tensor: Tensor) -> int | None:
    if not tensor.shape or not 1 < tensor.shape[-1] == tensor.elements or -1 in tensor.dynamic_shape[1:]:
        return None
    op = model.producers.get(tensor.id)
    for _ in _AFTER_SCORES:
        if op and op.kind in _AFTER_SCORES and (source := op.input(0)) is not None:
            op = model.producers.get(source)
    return tensor.elements if "logits" in name.lower() or (op and op.kind in _SCORING) else None


def quantized_form(model: Model, tensor: Tensor) -> Tensor:
    """The input, or what it becomes if it is a float that is quantized at once."""
    readers = [op for op, _ in model.readers.get(tensor.id, ())]
    is_quantized_at_once = tensor.dtype.is_float and len(readers) == 1 and readers[0].kind == "QUANTIZE"
    return (model.result(readers[0]) if is_quantized_at_once else None) or tensor
