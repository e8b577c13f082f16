"""Builds an ordinary pipeline of lossless passes that makes a model smallest or fastest."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from sparsescope.analysis.arena import arena_of
from sparsescope.auto.candidates import (
    KEEPING_SPEED,
    LEAST_SPARSE_GAIN,
    Aim,
    Candidate,
    Candidates,
    finishing_passes,
    is_automatic,
)
from sparsescope.auto.notes import why_no_faster, why_no_smaller, zeros_left
from sparsescope.budgets import Room
from sparsescope.data.samples import Samples
from sparsescope.errors import SparsescopeError
from sparsescope.isolation import warm_children
from sparsescope.passes import Pass, SparseEncode, Strip
from sparsescope.pipeline import Result
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.measurement import Latency, time_pair
from sparsescope.runtime.subjects import Subject
from sparsescope.runtime.verification import verify
from sparsescope.text import percent, size

__all__ = ["MOST_SLOWDOWN", "Aim", "Choice", "choose", "finishing_passes", "is_automatic"]

# The promise is 1.25x, less what a timing may be off by.
MOST_SLOWDOWN = 1.2
# A gain must show by this much in two separate timings, so that noise never picks a pass.
_CLEAR_SPEEDUP = 1.08


class Choice(NamedTuple):
    """The passes to add, and what they give. The first note is the outcome; the others say what was left, and why."""

    passes: tuple[Pass, ...]
    notes: tuple[str, ...]
    result: Result


@warm_children()
def choose(
    base: Result,
    aim: Aim,
    samples: Samples | None = None,
    *,
    check: bool = True,
    bench: Bench | None = None,
    room: Room | None = None,
) -> Choice:
    """Passes to run after those of `base`. They never make the file larger, nor the model much slower.

    To fit a `room`, speed may go. If nothing fits, the choice is the nearest: ask `room.verdict` which it is.
    """
    base.require_sound()
    return _Chooser(base, bench or Bench.for_result(base, samples), check, room or Room()).choose(aim)


class _Chooser:
    """Puts the candidates in order, and takes the first that passes the check."""

    def __init__(self, base: Result, bench: Bench, check: bool, room: Room) -> None:
        self._base, self._bench, self._check, self._room = base, bench, check, room
        self._candidates = Candidates(base)
        self._unchanged = self._candidates.unchanged
        self._notes: list[str] = []
        self._is_unsure = False

    def choose(self, aim: Aim) -> Choice:
        chosen = self._first_sound(self._fitting_first(aim) if self._room else self._best_first(aim))
        if chosen.passes:
            outcome = f"chose {chosen.name}"
        elif aim == "speed":
            outcome = why_no_faster(is_unsure=self._is_unsure)
        else:
            outcome = why_no_smaller(self._base, has_left_out=bool(self._notes))
        if aim == "size" and (left := zeros_left(chosen.result)):
            self._notes.append(left)
        return Choice(chosen.passes, (outcome, *self._notes), chosen.result)

    def _first_sound(self, candidates: Iterator[Candidate]) -> Candidate:
        failed = set()
        for candidate in candidates:
            if not candidate.passes:
                break
            if candidate.passes in failed:
                continue
            failures = verify(candidate.result, bench=self._bench).failures if self._check else []
            if not failures:
                return candidate
            failed.add(candidate.passes)
            self._notes.append(f"left out {candidate.name}, which fails the check: {failures[0]}")
        return self._unchanged

    def _best_first(self, aim: Aim) -> Iterator[Candidate]:
        """It ends with no pass at all."""
        if aim == "speed":
            for candidate in self._fastest_first(list(self._candidates.for_aim(aim))):
                yield candidate
                if self._room:
                    yield from self._candidates.finished(candidate)
        else:
            for candidate in chain(self._smallest_first(list(self._candidates.for_aim(aim))), [self._unchanged]):
                yield from filter(self._keeps_arena, self._candidates.finished(candidate))
        yield self._unchanged

    def _fitting_first(self, aim: Aim) -> Iterator[Candidate]:
        """The best that fit, then those that fit at some cost in speed, and then the nearest."""
        yield from (found for found in self._best_first(aim) if self._room.verdict(found.result).fits)
        by_size = sorted([*self._candidates.for_aim("size"), self._unchanged], key=lambda found: found.size)
        others = [finished for found in by_size for finished in self._candidates.finished(found)]
        if self._base.target.has_arena and self._room.verdict(by_size[0].result).flash.excess:
            others += self._candidates.packed(by_size[0], self._room)
        yield from sorted(others, key=lambda found: self._room.verdict(found.result).overrun)

    def _keeps_arena(self, candidate: Candidate) -> bool:
        """A change can cost a model the plan that it came with."""
        before, after = self._base.model, candidate.result.model
        return not self._base.target.has_arena or arena_of(after).total <= arena_of(before).total

    def _smallest_first(self, candidates: list[Candidate]) -> Iterator[Candidate]:
        whole = self._base.image().size
        plain = min([whole, *(candidate.size for candidate in candidates if not candidate.encodes)])
        is_too_slight = False
        for candidate in sorted(candidates, key=lambda candidate: candidate.size):
            gain = plain - candidate.size
            if candidate.encodes and gain < LEAST_SPARSE_GAIN * whole:
                if gain > 0 and not is_too_slight:
                    why = f"a sparse form must save {percent(LEAST_SPARSE_GAIN)} of the file, and it saves {size(gain)}"
                    self._notes.append(f"left out sparse-encode: {why}")
                is_too_slight = True
            elif why := self._why_too_slow(candidate):
                self._notes.append(f"left out {candidate.name}, which gives {size(candidate.size)} but {why}")
            else:
                yield candidate

    def _why_too_slow(self, candidate: Candidate) -> str:
        if candidate.passes == (Strip(),):
            return ""
        try:
            latency = self._time(candidate) if self._check else None
        except SparsescopeError:
            latency = None
        if latency and not latency.is_unclear:
            return f"is {latency.verdict}" if latency.speedup * MOST_SLOWDOWN < 1 else ""
        # With no timing to go by, only an encoding that is known to keep the speed will do.
        if SparseEncode() not in candidate.passes:
            return ""
        careful = tuple(KEEPING_SPEED if step == SparseEncode() else step for step in candidate.passes)
        return (
            ""
            if self._candidates.run(careful).image().size == candidate.size
            else "may be much slower, and was not timed"
        )

    def _time(self, candidate: Candidate) -> Latency:
        before, after = Subject.of_export(self._base), Subject.of_export(candidate.result)
        return time_pair(self._bench, before, after, self._base.target)

    def _fastest_first(self, candidates: list[Candidate]) -> list[Candidate]:
        faster = []
        for candidate in candidates:
            try:
                timings = [self._time(candidate)]
                if timings[0].speedup >= _CLEAR_SPEEDUP:
                    timings.append(self._time(candidate))
            except SparsescopeError as error:
                self._notes.append(f"{candidate.name}: not timed: {error}")
                self._is_unsure = True
                continue
            slowest = min(timings, key=lambda timing: timing.speedup)
            self._notes.append(f"{candidate.name}: {slowest.verdict}")
            is_gain = [timing.speedup >= _CLEAR_SPEEDUP and not timing.is_noise for timing in timings]
            if all(is_gain):
                faster.append((slowest.speedup, candidate))
            self._is_unsure |= slowest.is_unclear or any(is_gain)
        return [candidate for _, candidate in sorted(faster, key=lambda found: -found[0])]
