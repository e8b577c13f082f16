"""Which ladders a search climbs for each aim, and in which order it prefers what it found."""

import math
from collections.abc import Iterator

from sparsescope.auto import Aim
from sparsescope.passes import Prune, Quantize, SparseEncode
from sparsescope.passes.prune import CHANNELS
from sparsescope.passes.quantize.run import wants_int8
from sparsescope.progress import parallel_map
from sparsescope.search.climb import climb, step_down
from sparsescope.search.ladder import Ladder
from sparsescope.search.trials import Trial, Trials
from sparsescope.targets import Target

# Times this close may be so by chance.
_TIMING_NOISE = 1.15
_ALMOST_AS_SMALL = 1.01
# A first try at zeros that comes this close to the smallest file is worth more.
_PROMISING = 1.3
_MOST_STEPS_DOWN = 2


class Strategy:
    def __init__(self, trials: Trials, target: Target, aim: Aim) -> None:
        self._trials, self._target, self._aim = trials, target, aim
        self._is_slow = trials.calibration.is_slow
        self.climbed: list[Ladder] = []
        self._ladder_of: dict[Trial, Ladder] = {}

    def explore(self) -> None:
        if self._aim == "speed":
            self._for_speed()
        if self._aim == "size" or (self._trials.room and not self.best_first()):
            self._for_size()

    def candidates(self) -> Iterator[Trial]:
        """Each time the best that is left. The next may be far worse, so a narrow miss leads to new trials."""
        offered: set[Trial] = set()
        while trial := next((trial for trial in self.best_first() if trial not in offered), None):
            offered.add(trial)
            yield trial
            ladder = self._ladder_of.get(trial)
            if ladder and not trial.point.is_within and len(offered) <= _MOST_STEPS_DOWN:
                left = (t for t in self.best_first() if t not in offered and self._ladder_of.get(t) is ladder)
                reached = max((t.plan.harm for t in left), default=0)
                self._ladder_of |= dict.fromkeys(step_down(ladder, trial, reached, self._trials), ladder)

    def best_first(self) -> list[Trial]:
        usable = [trial for trial in self._trials.made if trial.is_usable]
        if self._aim == "size":
            return _smallest_first(usable)
        return _fastest_first(usable)

    def _ladder(self, storage: Quantize | None, prune: Prune | None = None) -> Ladder:
        channels = Prune(pattern=CHANNELS, share_of="weights" if self._aim == "size" else "multiply-adds")
        return Ladder(self._trials.calibration, self._target, prune or channels, storage)

    def _climb(self, ladder: Ladder) -> list[Trial]:
        """Its trials that are within the budget and not slower."""
        gentlest = self._trials.attempt(ladder.gentlest)
        # One or two unlucky samples can put the gentlest past the budget, which says little of the others.
        if gentlest is None or gentlest.point.loss.likely > self._trials.budget.share or gentlest.is_slower:
            return []
        self.climbed.append(ladder)
        trials = climb(ladder, gentlest, self._trials)
        self._ladder_of |= dict.fromkeys(trials, ladder)
        return [trial for trial in trials if trial.point.is_within and not trial.is_slower]

    def _for_size(self) -> None:
        """The smallest storage first. A gentler one is tried only if none before it could be used to the full."""
        storages = [Quantize(weights="int4"), Quantize(weights="int4", activations="int8")]
        are_alike = wants_int8(self._trials.calibration.model, self._target, storages[0])
        narrow = list(map(self._ladder, storages[:1] if are_alike else storages))
        narrow.sort(key=lambda ladder: -sum(map(ladder.weights_in, ladder.int4_layers)))
        gentler = [Quantize(), Quantize(activations="float"), Quantize(weights="float16"), None]
        for ladder in (*narrow, *map(self._ladder, gentler)):
            tried = len(self._trials.made)
            trials = self._climb(ladder)
            if trials and ladder in narrow and self._may_lack_ram(trials):
                continue
            if trials and not any(trial.is_slower for trial in self._trials.made[tried:]):
                if self._target.has_densify and ladder.storage and not self._is_slow:
                    self._try_zeros(max(trial.plan.harm for trial in trials))
                return

    def _may_lack_ram(self, trials: list[Trial]) -> bool:
        """Kernels unpack int4 weights in RAM, so int8 may fit where int4 does not."""
        return self._trials.room.ram is not None and min(trials, key=lambda t: t.point.file_bytes).overrun > 0

    def _try_zeros(self, allowance: float) -> None:
        """Sparse int8 takes a byte of index for each weight, so it wins only where nearly all can go."""
        ladder = self._ladder(Quantize(), Prune(tables=False))
        smallest = min((trial.point.file_bytes for trial in self.best_first()), default=math.inf)
        trial = self._trials.attempt(ladder.plan(allowance))
        is_encoded = trial and any(isinstance(step, SparseEncode) for step in trial.point.passes)
        if trial and is_encoded and trial.point.file_bytes < _PROMISING * smallest:
            self._climb(ladder)

    def _for_speed(self) -> None:
        # Attention gains little from int8 activations and suffers much, which is not worth minutes to confirm.
        has_attention = any(op.kind == "BATCH_MATMUL" for op in self._trials.calibration.model.ops.values())
        storages = [Quantize(activations="int8"), Quantize(), None][self._is_slow and has_attention :]
        ladders = list(map(self._ladder, storages))
        firsts = parallel_map(self._trials.attempt, [ladder.gentlest for ladder in ladders], is_slow=True)
        # Two options may come to the same file.
        by_size = {t.point.file_bytes: (t, x) for t, x in zip(firsts, ladders, strict=True) if t and t.point.is_within}
        ladder_of = dict(by_size.values())
        # A small device gains from int8, whatever its kernels show on this machine.
        is_timed = self._trials.engine.is_litert
        for gentlest in _fastest_first(list(ladder_of)) if is_timed else ladder_of:
            # Only a storage that has used up much of the budget leaves another a chance.
            has_used_little = gentlest.point.loss.expected < self._trials.budget.share / 3
            if self._climb(ladder_of[gentlest]) and (has_used_little or not is_timed):
                return


def _smallest_first(trials: list[Trial]) -> list[Trial]:
    """Among those all but as small as the smallest, the one that is expected to lose least."""
    smallest = min((trial.point.file_bytes for trial in trials), default=0)
    return sorted(trials, key=lambda t: (max(t.point.file_bytes, smallest * _ALMOST_AS_SMALL), t.point.loss.expected))


def _fastest_first(trials: list[Trial]) -> list[Trial]:
    """Among those as good as the fastest, less arithmetic and then fewer bytes decide, which noise cannot change."""
    fastest = min((trial.point.seconds or math.inf for trial in trials), default=math.inf)

    def rank(trial: Trial) -> tuple[float, int, int]:
        point = trial.point
        return max(point.seconds or math.inf, fastest * _TIMING_NOISE), point.multiply_adds, point.file_bytes

    return sorted(trials, key=rank)
