"""Keeps metadata that counts tensors or ops true after a pass has changed them."""

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from sparsescope.errors import PassError
from sparsescope.model.graph import Metadata, Model
from sparsescope.model.releases import op_needs
from sparsescope.model.tensor import Buffer

ARENA_PLAN = "OfflineMemoryAllocation"
_SELF_CONTAINED = (
    "CONVERSION_METADATA",
    "TFLITE_METADATA",
    "ONE_source_table",
    "buffer_location",
    "debug_metadata",
    "keep_stablehlo_constant",
    "reduced_precision_support",
)

# Each gives an entry's new bytes, or None if the entry no longer holds.
_Updater = Callable[[bytes, Model, Model], bytes | None]


def carry_over(before: Model, after: Model) -> tuple[Model, list[str]]:
    """`after` with its metadata brought up to date, and the names of entries that had to go."""
    entries, dropped = [], []
    for entry in after.metadata:
        updater = _UPDATERS.get(entry.name or "")
        try:
            data = updater(entry.data, before, after) if updater else None
        except (StopIteration, IndexError, ValueError, struct.error):
            raise PassError(f"the model's {entry.name} metadata is damaged, so it cannot be kept true") from None
        if updater is None or data == entry.data:
            entries.append(entry)
        elif data is None:
            dropped.append(entry.name or "")
        else:
            entries.append(Metadata(entry.name, Buffer.of(data)))
    renewed = {old.buffer: None for old in after.metadata if old not in entries}
    listed = after.metadata_buffers and tuple(item for item in after.metadata_buffers if item not in renewed)
    if entries == list(after.metadata):
        return after, dropped
    return replace(after, metadata=tuple(entries), metadata_buffers=listed), dropped


def may_count_buffers(model: Model) -> bool:
    """Whether the model has metadata of an unknown kind, which could refer to a buffer or tensor by its place."""
    return any(entry.name not in _UPDATERS and entry.name not in _SELF_CONTAINED for entry in model.metadata)


def planned_offsets(model: Model) -> dict[int, int]:
    """By tensor id, the places in TFLite Micro's arena that the file's plan gives."""
    entry = model.find_metadata(ARENA_PLAN)
    words = np.frombuffer(entry.data, "<i4", len(entry.data) // 4).tolist() if entry else []
    return {tensor: offset for tensor, offset in zip(model.tensors, words[3:], strict=False) if offset >= 0}


def arena_plan(model: Model, offsets: Mapping[int, int]) -> Metadata:
    words = [1, len(model.subgraphs), len(model.tensors), *(offsets.get(tensor, -1) for tensor in model.tensors)]
    return Metadata(ARENA_PLAN, Buffer.of(np.array(words, "<i4").tobytes()))


def without_arena_plan(model: Model) -> Model:
    plans = [entry for entry in model.metadata if entry.name == ARENA_PLAN]
    if not plans:
        return model
    gone = {entry.buffer for entry in plans}
    listed = model.metadata_buffers and tuple(item for item in model.metadata_buffers if item not in gone)
    return replace(model, metadata=tuple(e for e in model.metadata if e not in plans), metadata_buffers=listed)


def _runtime_version(data: bytes, before: Model, after: Model) -> bytes:
    """It falls only if the first release of everything in the model is known."""
    current = tuple(int(part) for part in re.findall(rb"\d{1,9}", data)[:3])
    releases = [need.release for op in after.ops.values() for need in op_needs(after, op)]
    is_known = all(releases) and not any(tensor.quantization_details for tensor in after.tensors.values())
    needed = max(filter(None, releases), default=current)
    if needed == current or (needed < current and not is_known):
        return data
    return ".".join(map(str, needed)).encode().ljust(16, b"\0")


def _same_ops(before: Model, after: Model) -> bool:
    return list(before.ops) == list(after.ops)


def _arena_plan(data: bytes, before: Model, after: Model) -> bytes | None:
    """TFLite Micro's version, subgraphs, count and an offset per tensor. It holds while lifetimes do."""
    resized = (
        tensor.buffer is None and (tensor.shape, tensor.dtype) != (old.shape, old.dtype)
        for tensor in after.tensors.values()
        if (old := before.tensors.get(tensor.id))
    )
    if not _same_ops(before, after) or any(resized):
        return None
    if list(before.tensors) == list(after.tensors):
        return data
    version, subgraphs, count, *offsets = np.frombuffer(data, "<i4", len(data) // 4).tolist()
    if count != len(before.tensors):
        return None
    planned = dict(zip(before.tensors, offsets, strict=False))
    offsets = [planned.get(tensor, -1) for tensor in after.tensors]
    return np.array([version, subgraphs, len(offsets), *offsets], "<i4").tobytes()


def _new_positions(before: Model, after: Model, subgraph: int) -> dict[int, int]:
    graph = before.subgraphs[subgraph]
    return {old: after.places[op.id][1] for old, op in enumerate(graph.ops) if op.id in after.ops}


def _control_dependencies(data: bytes, before: Model, after: Model) -> bytes:
    """Varints: a version, the subgraph count, then each subgraph's edge count and zigzag op pairs."""
    if _same_ops(before, after):
        return data
    numbers = _read_varints(data)
    written = [next(numbers), next(numbers)]
    for subgraph in range(written[1]):
        moved = _new_positions(before, after, subgraph)
        edges = [(next(numbers) // 2, next(numbers) // 2) for _ in range(next(numbers))]
        kept = [edge for edge in edges if edge[0] in moved and edge[1] in moved]
        written += [len(kept), *(2 * moved[end] for edge in kept for end in edge)]
    return b"".join(map(_varint, written))


def _read_varints(data: bytes) -> Iterator[int]:
    for match in re.finditer(rb"[\x80-\xff]{0,4}[\x00-\x7f]", data):
        yield sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(match[0]))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _op_table(data: bytes, before: Model, after: Model) -> bytes:
    """Circle's origins of ops: a count, then for each op its index, a count and that many ids."""
    if _same_ops(before, after):
        return data
    numbers = iter(np.frombuffer(data, "<u4").tolist())
    moved = _new_positions(before, after, 0)
    entries = []
    for _ in range(next(numbers)):
        op, origins = next(numbers), [next(numbers) for _ in range(next(numbers))]
        if op in moved:
            entries.append([moved[op], len(origins), *origins])
    return np.array([len(entries), *(number for entry in entries for number in entry)], "<u4").tobytes()


def _training_setup(data: bytes, before: Model, after: Model) -> bytes:
    if not _same_ops(before, after):
        raise PassError("the model's CIRCLE_TRAINING metadata counts ops, and this pass would renumber them")
    return data


_UPDATERS: dict[str, _Updater] = {
    "min_runtime_version": _runtime_version,
    ARENA_PLAN: _arena_plan,
    "model_control_dependencies": _control_dependencies,
    "ONE_op_table": _op_table,
    "CIRCLE_TRAINING": _training_setup,
}
