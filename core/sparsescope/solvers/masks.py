"""Which weights to keep, given what each is worth: singly, in blocks, or N of every M."""

from typing import Any, NamedTuple

import numpy as np

from sparsescope.sparse.layout import UNBLOCKED, Array, Block, Mask, matrix_shape

_SAMPLE = 1 << 14


class Pattern(NamedTuple):
    block: Block = UNBLOCKED
    # N and M, along the last axis. It then never drops more than M - N of any M.
    n_of_m: tuple[int, int] | None = None

    def keep(self, worth: Array, share: float) -> Mask:
        """For a filter in its stored shape."""
        if self.n_of_m:
            kept, group = self.n_of_m
            best = _largest_of_each(worth.reshape(-1, group), kept).reshape(worth.shape)
            return best if share >= 1 - kept / group else best | largest(np.where(best, np.inf, worth), share)
        scores = worth.reshape(matrix_shape(worth.shape))
        rows, columns = scores.shape
        keep = largest(_block_means(_block_means(scores, self.block.rows).T, self.block.columns).T, share)
        if self.block != UNBLOCKED:
            keep = keep.repeat(self.block.columns, 1).repeat(self.block.rows, 0)[:rows, :columns]
        return keep.reshape(worth.shape)


def _block_means(scores: Array, side: int) -> Array:
    """Means over runs of `side` rows. A short last run is not at a disadvantage."""
    if side == 1:
        return scores
    sums = scores[::side].copy(order="K")
    for lane in range(1, side):
        part = scores[lane::side]
        sums[: len(part)] += part
    sums[-1] *= side / (len(scores) % side or side)
    return sums


def largest(scores: Array, sparsity: float) -> Mask:
    """All but the smallest share of the scores. Ties are spread evenly over the tensor."""
    flat = scores.reshape(-1)
    dropped = round(sparsity * flat.size)
    if not dropped:
        return np.ones(scores.shape, bool)
    threshold = _ranked(flat, dropped - 1)
    keep: Mask = ~(flat <= threshold)
    surplus = flat.size - int(np.count_nonzero(keep)) - dropped
    if surplus > 0 and threshold > 0:
        tied = np.flatnonzero(flat == threshold)
        keep[tied[(np.arange(surplus) * (tied.size / surplus)).astype(np.intp)]] = True
    return keep.reshape(scores.shape)


def _ranked(scores: Array, rank: int) -> Any:
    """The score of this rank. A sample brackets it, so that only a sliver of a large tensor is sorted."""
    sample = np.sort(scores[:: scores.size // _SAMPLE | 1])
    middle, slack = rank * sample.size // scores.size, sample.size // 50 + 1
    low, high = sample[max(0, middle - slack)], sample[min(sample.size - 1, middle + slack)]
    for bound in (low, high):  # quantized weights have few distinct scores
        if np.count_nonzero(scores < bound) <= rank < np.count_nonzero(scores <= bound):
            return bound
    below, between = int(np.count_nonzero(scores <= low)), scores[(scores > low) & (scores < high)]
    if not below <= rank < below + between.size:
        below, between = 0, scores
    return np.partition(between, rank - below)[rank - below]


def _largest_of_each(groups: Array, count: int) -> Mask:
    lanes = np.ascontiguousarray(groups.T)
    beaten = np.zeros(lanes.shape, np.uint8)
    for lane in range(len(lanes)):
        for other in range(lane):
            loses = lanes[lane] <= lanes[other]
            beaten[lane] += loses
            beaten[other] += ~loses
    keep: Mask = (beaten < count).T
    return keep
