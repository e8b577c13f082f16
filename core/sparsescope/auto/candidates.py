"""The lossless pipelines that are worth trying on a model."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from sparsescope.analysis.arena import arena_of
from sparsescope.budgets import Room
from sparsescope.formats import image_of
from sparsescope.model import Model, Tensor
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
from sparsescope.runtime.subjects import runs_shuffled_weights
from sparsescope.targets import Target

Aim = Literal["size", "speed"]
# Fewer tools and runtimes read a sparse file, so it must save this share of the file.
LEAST_SPARSE_GAIN = 0.02
KEEPING_SPEED = SparseEncode(keep_speed=True)
# With fewer zeros, sparse float32 is no smaller than dense float16.
_FOLDING = FoldDequantize(min_sparsity=0.6)
_SIZE_ENDINGS: tuple[tuple[Pass, ...], ...] = ((SparseEncode(),), (KEEPING_SPEED,), (_FOLDING, KEEPING_SPEED))
_DIRECT_ENCODINGS = tuple(SparseEncode(direct_only=True, min_sparsity=share) for share in (0.3, 0.75, 0.9))


class Candidate(NamedTuple):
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


class Candidates:
    """Runs plans after the passes of `base`. Plans that begin alike share those stages."""

    def __init__(self, base: Result) -> None:
        self._base = base
        self._known: list[Stage] = []
        self.unchanged = Candidate((), base.never_larger())

    def for_aim(self, aim: Aim) -> Iterator[Candidate]:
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
                if found.size not in seen and found.size <= self.unchanged.size:
                    seen.add(found.size)
                    yield found

    def finished(self, candidate: Candidate) -> Iterator[Candidate]:
        """With all finishing passes, and as it is. A plan adds bytes, but never past the size of the source."""
        finish = finishing_passes(self._base.target)
        finished = self._candidate((*(step for step in candidate.passes if step not in finish), *finish))
        most = max(self.unchanged.size, image_of(self._base.source).size)
        if finished and finished.passes != candidate.passes and finished.size <= most:
            yield finished
        yield candidate

    def packed(self, smallest: Candidate, room: Room) -> Iterator[Candidate]:
        """With TFLM_DECODE on every layer, and then on fewer, for as long as only the arena is too large."""
        beginning = tuple(step for step in smallest.passes if step != Strip())
        model, skip = self.run(beginning).model, tuple[str, ...]()
        while packed := self._candidate((*beginning, SparseEncode(decode=True, skip=skip), Strip())):
            finished = list(self.finished(packed))
            yield from finished
            fit = room.verdict(packed.result)
            layers = [weight.tensor for weight in weights_of(packed.result.model) if weight.packed]
            layers = [tensor for tensor in layers if model.tensors[tensor.id].buffer]  # not those that came packed
            if not layers or fit.flash.excess or any(room.verdict(found.result).fits for found in finished):
                return
            worst = _least_worth_packing(packed.result.model, layers)
            if (name := selector(model, model.tensors[worst.id])) in skip:
                return
            skip = (*skip, name)

    def _candidate(self, plan: tuple[Pass, ...]) -> Candidate | None:
        """The plan without the passes that did nothing, if any are left and all are lossless."""
        added = [stage for stage in self.run(plan).stages[len(self._base.stages) :] if stage.changed]
        passes = tuple(stage.step for stage in added)
        is_lossless = all(stage.effect is Effect.LOSSLESS for stage in added)
        return Candidate(passes, self.run(passes)) if passes and is_lossless else None

    def run(self, plan: tuple[Pass, ...]) -> Result:
        result = self._base.followed_by(plan, known=self._known)
        self._known += result.stages
        return result


def _least_worth_packing(model: Model, layers: list[Tensor]) -> Tensor:
    """The one at the arena's peak, or else the one that saves least, since each op's records take arena too."""
    arena = arena_of(model)
    at_peak = {block.tensor.id for block in arena.live_at(arena.peak.op) if block.tensor} if arena.peak else set()
    return min(layers, key=lambda tensor: (tensor.id not in at_peak, tensor.dense_bytes - tensor.stored_bytes))
