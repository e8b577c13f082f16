"""Dense arrays to sparse values and indices, and back, for every layout of the format."""

import math
from functools import lru_cache

import numpy as np

from sparsescope import limits
from sparsescope.errors import TensorError
from sparsescope.sparse.layout import Array, Layout, Level, Shape, Sparsity, index_type
from sparsescope.sparse.masks import nonzero, pool, row_chunks

_STRIP_ITEMS, _NARROWEST_STRIP = 4096, 128


def encode(dense: Array, layout: Layout) -> tuple[Array, Sparsity]:
    """The stored values and the sparse metadata of `dense` in this layout."""
    sizes, split_shape, axes = _level_view(layout, dense.shape)
    levels_view = dense.reshape(split_shape).transpose(axes)
    if layout.compressed[0] or not dense.size:
        parts = [_encode_part(levels_view, layout.compressed)]
    else:
        chunks = row_chunks(sizes[0], math.prod(sizes[1:]))
        parts = [_encode_part(levels_view[rows], layout.compressed) for rows in chunks]
    levels = []
    for level, (extent, compressed) in enumerate(zip(sizes, layout.compressed, strict=True)):
        if not compressed:
            levels.append(Level(extent))
            continue
        counts = _joined([part[level][0] for _, part in parts])
        indices = _joined([part[level][1] for _, part in parts])
        segments = np.zeros(counts.size + 1, index_type(indices.size))
        segments[1:] = counts.cumsum()
        if indices.itemsize > 1:
            indices = indices.astype(index_type(int(indices.max(initial=0))), copy=False)
        levels.append(Level(extent if level >= dense.ndim else 0, True, segments, indices))
    values = _joined([values for values, _ in parts])
    return values, Sparsity(layout.traversal_order, layout.block_map, tuple(levels))


def decode(values: Array, sparsity: Sparsity, shape: Shape) -> Array:
    """The dense array that `values` and `sparsity` stand for."""
    validate(sparsity, shape, values.size, values.itemsize)
    sizes, _, axes = _level_view(sparsity.layout, shape)
    depth = _indexed_depth(sparsity.layout.compressed)
    positions = np.zeros(1, np.intp)
    for extent, level in zip(sizes[:depth], sparsity.levels, strict=False):
        if level.segments is not None and level.indices is not None and level.compressed:
            positions = np.repeat(positions * extent, np.diff(level.segments))
            positions += level.indices
        else:
            positions = _all_children(positions, extent)
    stored = np.zeros(math.prod(sizes), values.dtype)
    if values.size:
        run = math.prod(sizes[depth:])
        _runs(stored, run)[positions] = _runs(values, run)
    return stored.reshape(sizes).transpose(np.argsort(axes)).reshape(shape)


def validate(sparsity: Sparsity, shape: Shape, value_count: int, itemsize: int) -> None:
    """Raise TensorError, naming the cause, unless the metadata is consistent and within limits."""
    sizes, _, _ = _level_view(sparsity.layout, shape)
    elements = math.prod(shape)
    allowed = max(limits.FREELY_DECODED_BYTES, value_count * itemsize * limits.SPARSE_EXPANSION)
    allowed = min(allowed, limits.DECODED_SPARSE_BYTES)
    if max(elements, *shape) * itemsize > allowed:
        raise TensorError(f"it would decode to {elements * itemsize:,} bytes; the limit is {allowed:,}")
    stored = 1
    for number, (extent, level) in enumerate(zip(sizes, sparsity.levels, strict=True)):
        if level.compressed:
            stored = _validate_compressed(level, number, stored, extent)
        elif level.size != extent:
            raise TensorError(f"sparse level {number} has size {level.size}, but its axis needs {extent}")
        else:
            stored *= extent
    if stored != value_count:
        raise TensorError(f"its sparse indices describe {stored:,} values, but {value_count:,} are stored")


def _validate_compressed(level: Level, number: int, parents: int, extent: int) -> int:
    segments, indices = level.segments, level.indices
    if segments is None or indices is None:
        raise TensorError(f"sparse level {number} lacks its segments or indices")
    if segments.size != parents + 1:
        raise TensorError(f"sparse level {number} has {segments.size} segments, but needs {parents + 1}")
    if segments[0] != 0 or segments[-1] != indices.size or (segments[1:] < segments[:-1]).any():
        raise TensorError(f"the segments of sparse level {number} do not rise from 0 to {indices.size}")
    if indices.size and (int(indices.max()) >= extent or (indices.dtype.kind == "i" and indices.min() < 0)):
        raise TensorError(f"sparse level {number} has an index outside 0 to {extent - 1}")
    rising = np.ones(indices.size + 1, bool)
    rising[1:-1] = indices[1:] > indices[:-1]
    rising[segments] = True
    if not rising.all():
        positions = np.repeat(np.arange(parents) * extent, np.diff(segments)) + indices
        if np.unique(positions).size != indices.size:
            raise TensorError(f"sparse level {number} lists an index twice in one segment")
    return int(indices.size)


@lru_cache(maxsize=1024)
def _level_view(layout: Layout, shape: Shape) -> tuple[Shape, Shape, Shape]:
    """Level sizes, and the reshape and transpose that give an array one axis per level."""
    sizes = layout.level_sizes(shape)
    split: list[int] = []
    for axis in range(len(shape)):
        split.append(axis)
        if axis in layout.block_map:
            split.append(len(shape) + layout.block_map.index(axis))
    extent = dict(zip(layout.traversal_order, sizes, strict=True))
    return sizes, tuple(extent[axis] for axis in split), tuple(map(split.index, layout.traversal_order))


def _encode_part(part: Array, compressed: tuple[bool, ...]) -> tuple[Array, dict[int, tuple[Array, Array]]]:
    """The values of a slab of the first level, and each compressed level's counts and indices."""
    sizes, depth = part.shape, _indexed_depth(compressed)
    flat = _flattened(part)
    if not depth:
        return flat, {}
    run = math.prod(sizes[depth:])
    occupied = pool(nonzero(flat), 0, run) if run else np.zeros(math.prod(sizes[:depth]), bool)
    positions: Array | None = None  # None stands for every position, until a level drops some
    found = {}
    for level, extent in enumerate(sizes[:depth]):
        if not compressed[level]:
            positions = None if positions is None else _all_children(positions, extent)
            continue
        below = math.prod(sizes[level + 1 : depth])
        parents = math.prod(sizes[:level])
        rows = pool(occupied, 0, below) if below else np.zeros(parents * extent, bool)
        rows = rows.reshape(parents, extent)
        if positions is not None:
            rows = rows[positions]
        hits = rows.reshape(-1).nonzero()[0]
        starts = np.arange(len(rows) + 1) * extent
        bounds = hits.searchsorted(starts)
        counts = bounds[1:] - bounds[:-1]
        indices = hits - starts[:-1].repeat(counts)
        positions = hits if positions is None else (positions * extent).repeat(counts) + indices
        found[level] = (counts, indices.astype(index_type(extent - 1)))
    assert positions is not None
    return (_runs(flat, run).take(positions).view(flat.dtype) if flat.size else flat), found


def _indexed_depth(compressed: tuple[bool, ...]) -> int:
    """How many levels there are down to the last compressed one. Those below are stored whole."""
    return len(compressed) - compressed[::-1].index(True) if True in compressed else 0


def _all_children(positions: Array, extent: int) -> Array:
    return np.ravel(positions[:, None] * extent + np.arange(extent))


@lru_cache(maxsize=256)
def _item_of(size: int) -> np.dtype[np.void]:
    return np.dtype((np.void, size))


def _runs(flat: Array, run: int) -> Array:
    """Each `run` values as one item, which numpy moves far faster than a row."""
    return np.ascontiguousarray(flat).reshape(-1).view(_item_of(run * flat.itemsize))


def _flattened(part: Array) -> Array:
    """A large transposed view is copied in strips that stay in the cache, with each unbroken run as one item."""
    if part.flags.c_contiguous or part.size <= _STRIP_ITEMS:
        return np.ascontiguousarray(part).reshape(-1)
    has_runs = part.strides[-1] == part.itemsize
    items = part.view(_item_of(part.shape[-1] * part.itemsize))[..., 0] if has_runs else part
    copy, width = np.empty(items.shape, items.dtype), items.shape[-1]
    step = max(_NARROWEST_STRIP, _STRIP_ITEMS * width // items.size)
    for start in range(0, width, step):
        copy[..., start : start + step] = items[..., start : start + step]
    return copy.reshape(-1).view(part.dtype)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
