"""Builds an ordinary pipeline of lossless passes that makes a model smallest or fastest."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal, NamedTuple

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.names import names_of
from sparsescope.analysis.patterns import detect_pattern
from sparsescope.analysis.zeros import summaries
from sparsescope.budgets import Room
from sparsescope.data.samples import Samples
from sparsescope.errors import SparsescopeError
from sparsescope.formats import image_of
from sparsescope.isolation import warm_children
from sparsescope.model.weights import weights_of
from sparsescope.passes import (
    Densify,
    Effect,
    FoldDequantize,
    Pass,
    PlanMemory,
    Shuffle,
    SparseEncode,
    Strip,
    TrimChannels,
    spec_of,
)
from sparsescope.passes.base import selector
from sparsescope.pipeline import Result, Stage
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.measurement import Latency, time_pair
from sparsescope.runtime.subjects import Subject, runs_shuffled_weights
from sparsescope.runtime.verification import verify
from sparsescope.targets import Target
from sparsescope.text import counted, percent, size

Aim = Literal["size", "speed"]
# Fewer tools and runtimes read a sparse file, so it must save this share of the file.
LEAST_SPARSE_GAIN = 0.02
# The promise is 1.25x, less what a timing may be off by.
MOST_SLOWDOWN = 1.2
# A gain must show by this much in two separate timings, so that noise never picks a pass.
_CLEAR_SPEEDUP = 1.08
_KEEPING_SPEED = SparseEncode(keep_speed=True)
# With fewer zeros, sparse float32 is no smaller than dense float16.
_FOLDING = FoldDequantize(min_sparsity=0.6)
_SIZE_ENDINGS: tuple[tuple[Pass, ...], ...] = ((SparseEncode(),), (_KEEPING_SPEED,), (_FOLDING, _KEEPING_SPEED))
_DIRECT_ENCODINGS = tuple(SparseEncode(direct_only=True, min_sparsity=share) for share in (0.3, 0.75, 0.9))


class Choice(NamedTuple):
    """The passes to add, and what they give. The first note is the outcome; the others say what was left, and why."""

    passes: tuple[Pass, ...]
    notes: tuple[str, ...]
    result: Result


class _Candidate(NamedTuple):
    passes: tuple[Pass, ...]
    result: Result

    @property
    def name(self) -> str:
        return " + ".join(map(spec_of, self.passes))

    @property
    def size(self) -> int:
        return self.result.image().size

    @property
    def encodes(self) -> bool:
        return any(isinstance(step, SparseEncode) for step in self.passes)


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


def finishing_passes(target: Target) -> tuple[Pass, ...]:
    """The lossless passes that end every pipeline that aims at size."""
    return (PlanMemory(), Strip()) if target.has_arena else (Strip(),)


def is_automatic(step: Pass, following: Pass | None) -> bool:
    """Whether a step is one that `choose` adds, and so one that a new choice replaces."""
    if step == Densify():  # it is only ever added to let the trim after it through
        return following == TrimChannels()
    if isinstance(step, SparseEncode) and step.decode:  # with whichever layers the arena made it leave out
        return step == SparseEncode(decode=True, skip=step.skip)
    endings = (step for ending in _SIZE_ENDINGS for step in ending)
    return step in (TrimChannels(), PlanMemory(), Strip(), *endings, *_DIRECT_ENCODINGS)


class _Chooser:
    def __init__(self, base: Result, bench: Bench, check: bool, room: Room) -> None:
        self._base, self._bench, self._check, self._room = base, bench, check, room
        self._unchanged = _Candidate((), base.never_larger())
        self._known: list[Stage] = []
        self._notes: list[str] = []
        self._is_unsure = False

    def choose(self, aim: Aim) -> Choice:
        chosen, failed = None, set()
        for candidate in self._fitting_first(aim) if self._room else self._best_first(aim):
            if not candidate.passes:
                break
            if candidate.passes in failed:
                continue
            failures = verify(candidate.result, bench=self._bench).failures if self._check else []
            if not failures:
                chosen = candidate
                break
            failed.add(candidate.passes)
            self._notes.append(f"left out {candidate.name}, which fails the check: {failures[0]}")
        result = chosen.result if chosen else self._unchanged.result
        outcome = f"chose {chosen.name}" if chosen else self._why_no_pass(aim)
        left = self._zeros_left(result) if aim == "size" else []
        return Choice(chosen.passes if chosen else (), (outcome, *self._notes, *left), result)

    def _best_first(self, aim: Aim) -> Iterator[_Candidate]:
        """It ends with no pass at all."""
        if aim == "speed":
            for candidate in self._fastest_first(list(self._candidates(aim))):
                yield candidate
                if self._room:
                    yield from self._finished(candidate)
        else:
            for candidate in chain(self._smallest_first(list(self._candidates(aim))), [self._unchanged]):
                yield from filter(self._keeps_arena, self._finished(candidate))
        yield self._unchanged

    def _fitting_first(self, aim: Aim) -> Iterator[_Candidate]:
        """The best that fit, then those that fit at some cost in speed, and then the nearest."""
        yield from (found for found in self._best_first(aim) if self._room.verdict(found.result).fits)
        by_size = sorted([*self._candidates("size"), self._unchanged], key=lambda found: found.size)
        others = [finished for found in by_size for finished in self._finished(found)]
        if self._base.target.has_arena and self._room.verdict(by_size[0].result).flash.excess:
            others += self._packed(by_size[0])
        yield from sorted(others, key=lambda found: self._room.verdict(found.result).overrun)

    def _finished(self, candidate: _Candidate) -> Iterator[_Candidate]:
        """With all finishing passes, and as it is. A plan adds bytes, but never past the size of the source."""
        finish = finishing_passes(self._base.target)
        finished = self._candidate((*(step for step in candidate.passes if step not in finish), *finish))
        most = max(self._unchanged.size, image_of(self._base.source).size)
        if finished and finished.passes != candidate.passes and finished.size <= most:
            yield finished
        yield candidate

    def _keeps_arena(self, candidate: _Candidate) -> bool:
        """A change can cost a model the plan that it came with."""
        before, after = self._base.model, candidate.result.model
        return not self._base.target.has_arena or arena_of(after).total <= arena_of(before).total

    def _packed(self, smallest: _Candidate) -> Iterator[_Candidate]:
        """With TFLM_DECODE on every layer, and then on fewer, for as long as only the arena is too large."""
        beginning = tuple(step for step in smallest.passes if step != Strip())
        model, skip = self._run(beginning).model, tuple[str, ...]()
        while packed := self._candidate((*beginning, SparseEncode(decode=True, skip=skip), Strip())):
            finished = list(self._finished(packed))
            yield from finished
            fit = self._room.verdict(packed.result)
            layers = [weight.tensor for weight in weights_of(packed.result.model) if weight.packed]
            layers = [tensor for tensor in layers if model.tensors[tensor.id].buffer]
            if not layers or fit.flash.excess or any(self._room.verdict(found.result).fits for found in finished):
                return
            arena = arena_of(packed.result.model)
            at_peak = {block.tensor.id for block in arena.live_at(arena.peak.op) if block.tensor} if arena.peak else ()
            # That at the peak goes first. After it, those that save least are not worth their op's records.
            worst = min(layers, key=lambda tensor: (tensor.id not in at_peak, tensor.dense_bytes - tensor.stored_bytes))
            if (name := selector(model, model.tensors[worst.id])) in skip:
                return
            skip = (*skip, name)

    def _candidate(self, plan: tuple[Pass, ...]) -> _Candidate | None:
        """The plan without the passes that did nothing, if any are left and all are lossless."""
        added = [stage for stage in self._run(plan).stages[len(self._base.stages) :] if stage.changed]
        passes = tuple(stage.step for stage in added)
        is_lossless = all(stage.effect is Effect.LOSSLESS for stage in added)
        return _Candidate(passes, self._run(passes)) if passes and is_lossless else None

    def _run(self, plan: tuple[Pass, ...]) -> Result:
        result = self._base.followed_by(plan, known=self._known)
        self._known += result.stages
        return result

    def _candidates(self, aim: Aim) -> Iterator[_Candidate]:
        """Each lossless plan that gives a file of its own, and none larger."""
        endings = list(_SIZE_ENDINGS if aim == "size" else [(step,) for step in _DIRECT_ENCODINGS])
        if aim == "speed" and self._base.format == "circle" and runs_shuffled_weights():
            endings.append((Shuffle(),))
        finish = (Strip(),) if aim == "size" else ()
        seen: set[object] = set()
        for beginning in ((), (TrimChannels(),), (Densify(), TrimChannels())):
            for ending in ((), *endings):
                found = self._candidate((*beginning, *ending, *finish))
                if found is None or (Densify() in found.passes and TrimChannels() not in found.passes):
                    continue
                if found.size not in seen and found.size <= self._unchanged.size:
                    seen.add(found.size)
                    yield found

    def _smallest_first(self, candidates: list[_Candidate]) -> Iterator[_Candidate]:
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

    def _why_too_slow(self, candidate: _Candidate) -> str:
        if candidate.passes == (Strip(),):
            return ""
        try:
            latency = self._time(candidate) if self._check else None
        except SparsescopeError:
            latency = None
        if latency and not latency.is_unclear:
            return f"is {latency.verdict}" if latency.speedup * MOST_SLOWDOWN < 1 else ""
        if SparseEncode() not in candidate.passes:
            return ""
        careful = tuple(_KEEPING_SPEED if step == SparseEncode() else step for step in candidate.passes)
        return "" if self._run(careful).image().size == candidate.size else "may be much slower, and was not timed"

    def _time(self, candidate: _Candidate) -> Latency:
        before, after = Subject.of_export(self._base), Subject.of_export(candidate.result)
        return time_pair(self._bench, before, after, self._base.target)

    def _fastest_first(self, candidates: list[_Candidate]) -> list[_Candidate]:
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

    def _why_no_pass(self, aim: Aim) -> str:
        base = self._base
        if aim == "speed":
            if self._is_unsure:
                return "could not tell whether a lossless pass makes this model faster"
            return "no lossless pass makes this model measurably faster"
        saved = 1 - base.image().size / image_of(base.source).size
        if saved >= 0.005 and not any(stage.changed for stage in base.stages):
            how = "it stores equal shapes and tables once, and drops unused bytes"
            return f"no pass is needed: writing the file anew makes it {percent(saved)} smaller, since {how}"
        return "no lossless pass makes this model smaller" + " at no other cost" * bool(self._notes)

    def _zeros_left(self, result: Result) -> list[str]:
        """Why the largest pruned layer that is still dense is so, if such layers are much of the file."""
        dense = [
            s
            for s in summaries(result.model).values()
            if s.is_pruned
            and not (s.weight.tensor.is_sparse or s.weight.packed)
            and detect_pattern(s.weight).kind != "dense"
        ]
        wasted = sum(summary.zero_bytes for summary in dense)
        if wasted < LEAST_SPARSE_GAIN * result.image().size:
            return []
        largest = max(dense, key=lambda summary: summary.zero_bytes).weight.tensor
        records = SparseEncode().run(result.model, result.target).records
        reasons = (record.reason for record in records if record.tensor == largest.id and not record.applied)
        left = f"left {size(wasted)} of zeros in {counted(len(dense), 'layer')}"
        return [f"{left}; for {names_of(result.model).weight(largest.id)}, {reason}" for reason in reasons][:1]
