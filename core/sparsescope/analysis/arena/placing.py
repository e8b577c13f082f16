"""Gives each block an offset in the head: as TFLite Micro does, or more tightly."""

from collections.abc import Iterator, Sequence

import numpy as np

from sparsescope.analysis.arena.blocks import Block
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array

# The search for a tight plan places about this many blocks in all, which takes under a second.
_PLACEMENTS = 24_000
_MOST_ROUNDS = 100


def extent(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size for block, offset in zip(blocks, offsets, strict=True)), default=0)


def place_as_micro(blocks: Sequence[Block]) -> list[int]:
    """Planned blocks come first. Then each of the others, from the largest down, takes the lowest gap that it fits."""
    return _first_fit(blocks, sorted(range(len(blocks)), key=lambda n: (blocks[n].offset is None, -blocks[n].size, -n)))


def place_tightly(blocks: Sequence[Block], best: list[int], floor: int) -> list[int]:
    """The best of many first-fit orders and of `best`, for blocks that have no plan. It stops at `floor`."""
    orders = list(_promising_orders(blocks))
    for _ in range(min(_MOST_ROUNDS, 1 + _PLACEMENTS // (1 + len(orders) * len(blocks)))):
        for order in orders:
            if extent(blocks, best) <= floor:
                return best
            offsets = _first_fit(blocks, order)
            best = min(best, offsets, key=lambda found: extent(blocks, found))
            # The block that ended up highest gets the first choice next time.
            highest = max(order, key=lambda n: offsets[n] + blocks[n].size)
            order.remove(highest)
            order.insert(0, highest)
    return best


def _promising_orders(blocks: Sequence[Block]) -> Iterator[list[int]]:
    by_time = sorted(range(len(blocks)), key=lambda n: (blocks[n].first, -blocks[n].size))
    # In a plain chain, every other tensor can lie at the bottom, and that is the best there is.
    yield by_time[::2] + by_time[1::2]
    yield sorted(by_time, key=lambda n: -blocks[n].size)
    yield sorted(by_time, key=lambda n: -blocks[n].size * (blocks[n].last - blocks[n].first + 1))
    yield by_time


def _first_fit(blocks: Sequence[Block], order: Sequence[int]) -> list[int]:
    firsts, lasts = (np.array([getattr(blocks[n], end) for n in order], np.int32) for end in ("first", "last"))
    is_absurd = sum(abs(block.size) for block in blocks) >> 62  # as the shapes of a damaged file can be
    starts, ends = np.zeros((2, len(order)), object if is_absurd else np.int64)
    offsets = [0] * len(blocks)
    for done, number in enumerate(order):
        checkpoint()
        block = blocks[number]
        offset = block.offset
        if offset is None:
            (at_once,) = ((firsts[:done] <= block.last) & (lasts[:done] >= block.first)).nonzero()
            offset = _lowest_gap(starts[at_once], ends[at_once], block.size)
        offsets[number] = offset
        starts[done], ends[done] = offset, offset + block.size
    return offsets


def _lowest_gap(starts: Array, ends: Array, size: int) -> int:
    """With both sorted, a place is free where as many blocks have ended as have started."""
    starts.sort()
    if not starts.size or starts[0] >= size:
        return 0
    ends.sort()
    (gaps,) = (starts[1:] - ends[:-1] >= size).nonzero()
    return int(ends[gaps[0] if gaps.size else -1])
