"""Finds the fewest places that satisfy the links between axes."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from sparsescope.errors import PassError
from sparsescope.passes.trim.axes import Axis, Link, Need
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Mask

_MOST_PLACES_IN_ALL = 1 << 28


class Liveness:
    """Every place starts dead, unless it is pinned, and links revive it."""

    def __init__(self, axes: Iterable[Axis], links: Iterable[Link], pins: Iterable[tuple[Axis, Mask]]) -> None:
        self.links = [link for link in links if _can_revive(link)]
        self._links_of: dict[Axis, list[Link]] = defaultdict(list)
        for link in self.links:
            for axis in link.axes:
                self._links_of[axis.root].append(link)
        free = [root for axis in axes if not (root := axis.root).is_whole]
        roots = dict.fromkeys([*free, *self._links_of])
        if sum(root.size for root in roots) > _MOST_PLACES_IN_ALL:
            raise PassError(f"trim-channels: the model has over {_MOST_PLACES_IN_ALL:,} channels")
        self.keep = {root: np.full(root.size, root.is_whole) for root in roots}
        for axis, places in pins:
            if axis.root in self.keep:
                self.keep[axis.root] |= places
        self._spread(self.links)

    def settle(self) -> None:
        """Revives more where too few places are left, and tells each axis what it keeps."""
        while short := [axis for axis in reversed(self.keep) if self._is_short(axis)]:
            for axis in short:
                while self._is_short(axis):
                    self.keep[axis][self.keep[axis].argmin()] = True
                    self._spread(self._links_of[axis])
        for axis, keep in self.keep.items():
            axis.keep = None if np.count_nonzero(keep) == axis.size else keep

    def _is_short(self, axis: Axis) -> bool:
        count = np.count_nonzero(self.keep[axis])
        return bool(count < axis.size and (count < axis.fewest or count % axis.multiple))

    def _spread(self, links: list[Link]) -> None:
        """The last link goes first, since what is needed flows back from the outputs."""
        pending = dict.fromkeys(links)
        while pending:
            checkpoint()
            link = pending.popitem()[0]
            axes = [axis.root for axis in link.axes]
            keeps = [self.keep[axis] for axis in axes]
            for axis, keep, revived in zip(axes, keeps, link.revived(keeps), strict=True):
                before = np.count_nonzero(keep)
                if before == axis.size:
                    continue
                keep |= revived
                if np.count_nonzero(keep) > before:
                    pending.update((other, None) for other in self._links_of[axis] if _may_react(other, axis))
                    if not isinstance(link, Need):
                        axis.blame = axis.blame or next((a.blame for a in reversed(axes) if a.blame), None)


def _can_revive(link: Link) -> bool:
    return not all(axis.root.is_whole for axis in ((link.columns,) if isinstance(link, Need) else link.axes))


def _may_react(link: Link, changed: Axis) -> bool:
    return not isinstance(link, Need) or link.rows.root is changed
