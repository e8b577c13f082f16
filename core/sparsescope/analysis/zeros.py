"""Counts of zeros and of empty blocks. Each is computed once per tensor."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import lcm
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from sparsescope.errors import OpaqueTensorError, TensorError
from sparsescope.model import Model, Tensor
from sparsescope.model.weights import Numbers, Weight, weights_of
from sparsescope.progress import parallel_map
from sparsescope.sparse.layout import Block, Layout, Mask, matrix_shape
from sparsescope.sparse.masks import nonzero, row_chunks
from sparsescope.sparse.sizing import Occupancy, level_bytes, smallest_layout

STANDARD_BLOCKS = tuple(Block(*sides) for sides in ((1, 1), (1, 4), (1, 16), (4, 1), (4, 4), (16, 1)))
# Quantization alone leaves up to about this share of zeros.
PRUNED_FROM = 0.15
_Result = TypeVar("_Result")
_memos: WeakKeyDictionary[Tensor, dict[Hashable, Any]] = WeakKeyDictionary()


class BlockStats(NamedTuple):
    """`encoded_bytes` is values, segments and indices, or None where the tensor cannot take this block."""

    block: Block
    blocks: int
    empty_blocks: int
    elements: int
    zeros: int
    zeros_in_empty_blocks: int
    encoded_bytes: int | None

    @property
    def empty_share(self) -> float:
        return self.empty_blocks / self.blocks

    @property
    def ratio(self) -> float:
        """Block sparsity over plain sparsity: 1 when every zero lies in an empty block."""
        return self.zeros_in_empty_blocks / self.zeros if self.zeros else 0.0


class WeightSummary(NamedTuple):
    """`zeros` is None when the values cannot be read, and `problem` then says why."""

    weight: Weight
    zeros: int | None
    problem: str = ""
    is_damaged: bool = False

    @property
    def sparsity(self) -> float:
        return self.zeros / self.weight.tensor.elements if self.zeros else 0.0

    @property
    def is_pruned(self) -> bool:
        return self.sparsity >= PRUNED_FROM and self.weight.is_learned

    @property
    def is_layer(self) -> bool:
        """Whether it is a readable matrix or filter, and no bias or shape."""
        tensor = self.weight.tensor
        return self.zeros is not None and len(tensor.shape) > 1 and (self.weight.is_learned or tensor.elements > 8)

    @property
    def wasted_bytes(self) -> int:
        """A first guess at what passes could save."""
        return self.zero_bytes if self.is_pruned else 0

    @property
    def zero_bytes(self) -> int:
        return self.weight.tensor.dtype.bytes_for(self.zeros or 0)


def _memo(weight: Weight) -> dict[Hashable, Any]:
    memos = _memos.get(weight.tensor) or _memos.setdefault(weight.tensor, {})
    memo: dict[Hashable, Any] = memos.setdefault((weight.shuffle, weight.is_mislabelled_int8), {})
    return memo


def remembered(weight: Weight, key: Hashable, compute: Callable[[], _Result]) -> _Result:
    memo = _memo(weight)
    if key not in memo:
        memo[key] = compute()
    result: _Result = memo[key]
    return result


def matrix_of(weight: Weight) -> Numbers:
    return weight.numbers(scaled=False).reshape(matrix_shape(weight.tensor.shape))


def count_zeros(weight: Weight) -> int:
    """Values equal to the zero point. Raises TensorError if the values cannot be read."""
    return remembered(weight, "zeros", lambda: weight.tensor.elements - _count_nonzero(weight))


def share_zeros(weight: Weight, recoded: Tensor) -> None:
    """Spares counting and validating a tensor that was just made from this weight's values."""
    _memos[recoded] = {(None, weight.is_mislabelled_int8): {"zeros": count_zeros(weight)}}


def _count_nonzero(weight: Weight) -> int:
    tensor = weight.tensor
    weight.validate()
    if tensor.has_zero_point or weight.shuffle:
        matrix = matrix_of(weight)
        return sum(int(np.count_nonzero(matrix.part(rows).nonzero())) for rows in row_chunks(*matrix.stored.shape))
    values = tensor.stored_values()
    if values.dtype in (np.int8, np.uint8) or values.size < 64:
        return int(np.count_nonzero(values))
    return sum(int(np.count_nonzero(nonzero(values[part]))) for part in row_chunks(values.size, 1))


def summarize(weight: Weight) -> WeightSummary:
    try:
        return WeightSummary(weight, count_zeros(weight))
    except TensorError as error:
        return WeightSummary(weight, None, str(error), not isinstance(error, OpaqueTensorError))


def for_each(work: Callable[[Weight], _Result], weights: Iterable[Weight]) -> list[_Result]:
    listed = list(weights)
    return parallel_map(work, listed, sum(weight.tensor.stored_bytes for weight in listed))


_summaries: WeakKeyDictionary[Model, dict[int, WeightSummary]] = WeakKeyDictionary()


def summaries(model: Model) -> dict[int, WeightSummary]:
    """Every constant of the model, by tensor id."""
    if model not in _summaries:
        _summaries[model] = {summary.weight.id: summary for summary in for_each(summarize, weights_of(model))}
    return _summaries[model]


def block_stats(weight: Weight, blocks: Sequence[Block] = STANDARD_BLOCKS) -> list[BlockStats]:
    """The statistics of several block configs, from one pass over the tensor."""
    memo = _memo(weight)
    if missing := [block for block in blocks if block not in memo]:
        for stats in _count_blocks(weight, missing):
            memo[stats.block], memo["zeros"] = stats, stats.zeros
    return [memo[block] for block in blocks]


def _count_blocks(weight: Weight, blocks: list[Block]) -> list[BlockStats]:
    tensor, matrix = weight.tensor, matrix_of(weight)
    rows, columns = matrix.stored.shape
    can_encode = not tensor.has_zero_point and not tensor.dtype.is_packed
    filled, tallies = 0, [_Tally(block, tensor) for block in blocks]
    for chunk in row_chunks(rows, columns, lcm(*[block.rows for block in blocks])):
        occupancy = Occupancy(matrix.part(chunk).nonzero())
        filled += occupancy.count((1, 1))
        for tally in tallies:
            tally.add(occupancy)
    results = []
    for tally in tallies:
        block, encoded = tally.block, None
        count = -(-rows // block.rows) * -(-columns // block.columns)
        if can_encode and tally.extent:
            encoded = tensor.dtype.bytes_for(tally.covered)
            encoded += level_bytes(count // tally.extent, tally.stored, tally.largest_index)
        elements = rows * columns
        empty = count - tally.stored
        results.append(BlockStats(block, count, empty, elements, elements - filled, elements - tally.covered, encoded))
    return results


class _Tally:
    """Running counts of one block config's stored blocks, over chunks of rows."""

    def __init__(self, block: Block, tensor: Tensor) -> None:
        self.block = block
        # Blocks along the compressed axis, or 0 if the block does not divide the tensor.
        self.extent = tensor.shape[-1] // block.columns if block.divides(tensor.shape) else 0
        self.stored = self.covered = self.largest_index = 0

    def add(self, occupancy: Occupancy) -> None:
        count = occupancy.count(self.block)
        self.stored += count
        if not self.extent:
            self.covered += _covered(occupancy.pooled(self.block), occupancy.shape, self.block)
            return
        self.covered += count * self.block.elements
        for wider in (0x100, 0x10000):  # only the width of the index matters
            is_open = self.largest_index < wider < self.extent
            if is_open and occupancy.pooled(self.block).reshape(-1, self.extent)[:, wider:].any():
                self.largest_index = wider


def _covered(stored: Mask, shape: tuple[int, ...], block: Block) -> int:
    """Elements in stored blocks, when the last row or column of blocks may be short."""
    short_rows, short_columns = -shape[0] % block.rows, -shape[1] % block.columns
    return (
        int(np.count_nonzero(stored)) * block.elements
        - int(np.count_nonzero(stored[-1])) * short_rows * block.columns
        - int(np.count_nonzero(stored[:, -1])) * short_columns * block.rows
        + int(stored[-1, -1]) * short_rows * short_columns
    )


def best_layout(weight: Weight) -> tuple[Layout, int]:
    """The layout that stores the tensor in the fewest bytes, and those bytes."""

    def search() -> tuple[Layout, int]:
        values = weight.values()
        return smallest_layout(Occupancy(nonzero(values)), values.itemsize)

    return remembered(weight, "best layout", search)
