"""Finds the fewest channels that satisfy a set of constraints."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from sparsescope.errors import PassError
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array, Mask

# One channel would turn per-channel quantization into per-tensor, and select other kernels.
_FEWEST_CHANNELS = 2
_MOST_CHANNELS_IN_ALL = 1 << 28


class _Tie(NamedTuple):
    """Channel i of `part` lives exactly when channel places[i] of `whole` does."""

    part: Hashable
    whole: Hashable
    places: Array | None


class _Need(NamedTuple):
    """A live row needs the columns whose bits are set in its row of `bits`."""

    rows: Hashable
    columns: Hashable
    bits: Array


class Liveness:
    """An axis is any hashable name for a list of channels. Each starts dead, and constraints revive it."""

    def __init__(self) -> None:
        self.keep: dict[Hashable, Mask] = {}
        # For an axis that is kept whole, or tied to one that is: the reason.
        self.blame: dict[Hashable, str] = {}
        self._links: dict[Hashable, list[_Tie | _Need]] = defaultdict(list)
        self._pinned: dict[Hashable, str] = {}
        self._whole: set[Hashable] = set()
        self._channels = 0

    def add(self, axis: Hashable, channels: int) -> Hashable:
        if axis not in self.keep:
            self._channels += channels
            if self._channels > _MOST_CHANNELS_IN_ALL:
                raise PassError(f"trim-channels: the model has over {_MOST_CHANNELS_IN_ALL:,} channels")
            self.keep[axis] = np.zeros(channels, bool)
        return axis

    def pin(self, axis: Hashable, reason: str, channels: Mask | None = None) -> None:
        """Keeps all of an axis's channels, or just these."""
        if channels is None:
            self._whole.add(axis)
        else:
            self.keep[axis] |= channels
        self._pinned.setdefault(axis, reason)

    def tie(self, part: Hashable, whole: Hashable, index: Array | None = None) -> None:
        link = _Tie(part, whole, index)
        self._links[part].append(link)
        self._links[whole].append(link)

    def need(self, rows: Hashable, columns: Hashable, bits: Array) -> None:
        self._links[rows].append(_Need(rows, columns, bits))

    def solve(self) -> None:
        pinned = [axis for axis in self.keep if axis in self._pinned]
        for axis in pinned:
            self.keep[axis] |= axis in self._whole
            self.blame[axis] = self._pinned[axis]
        self._spread(pinned)
        for axis, keep in reversed(self.keep.items()):
            while np.count_nonzero(keep) < min(_FEWEST_CHANNELS, keep.size):
                keep[keep.argmin()] = True
                self._spread([axis])

    def cut(self, axis: Hashable) -> Mask | None:
        """The channels to keep, or None to keep all."""
        keep = self.keep.get(axis)
        return None if keep is None or keep.all() else keep

    def components(self) -> dict[Hashable, Array]:
        """For each axis a label per channel, equal for channels that live or die together, and -1 if pinned."""
        ends = np.cumsum([1, *(keep.size for keep in self.keep.values())])
        nodes = {axis: np.arange(start, end) for axis, start, end in zip(self.keep, ends, ends[1:], strict=False)}
        # Node 0 stands for every pin.
        pairs = [(nodes[axis], np.zeros_like(nodes[axis])) for axis in self._whole if axis in nodes]
        for axis, links in self._links.items():
            for tie in (link for link in links if isinstance(link, _Tie) and link.part == axis):
                pairs.append((nodes[axis], nodes[tie.whole] if tie.places is None else nodes[tie.whole][tie.places]))
        labels = np.arange(ends[-1])
        first, second = (np.concatenate([labels[:1], *(pair[side] for pair in pairs)]) for side in (0, 1))
        while (labels[first] != labels[second]).any():
            lower, higher = np.sort([labels[first], labels[second]], 0)
            np.minimum.at(labels, higher, lower)
            while (labels[labels] != labels).any():
                labels = labels[labels]
        return {axis: labels[channels] - 1 for axis, channels in nodes.items()}

    def _spread(self, changed: list[Hashable]) -> None:
        while changed:
            checkpoint()
            axis = changed.pop()
            for link in self._links[axis]:
                other = link[1] if link[0] == axis else link[0]
                keep = self.keep[other]
                before = np.count_nonzero(keep)
                if before == keep.size:
                    continue
                self._follow(link, axis)
                if np.count_nonzero(keep) > before:
                    changed.append(other)
                    if isinstance(link, _Tie) and axis in self.blame:
                        self.blame.setdefault(other, self.blame[axis])

    def _follow(self, link: _Tie | _Need, source: Hashable) -> None:
        first, second = self.keep[link[0]], self.keep[link[1]]
        if isinstance(link, _Need):
            needed = np.bitwise_or.reduce(link.bits[first], axis=0)
            second |= np.unpackbits(needed, count=second.size).view(bool)
        elif source != link.part:
            first |= second if link.places is None else second[link.places]
        elif link.places is None:
            second |= first
        else:
            second[link.places[first]] = True
