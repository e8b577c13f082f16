"""Builds the pipelines of a search, and judges, times and confirms them."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from sparsescope.analysis.cost import total_multiply_adds
from sparsescope.auto import MOST_SLOWDOWN
from sparsescope.budgets import Room
from sparsescope.data.samples import Samples
from sparsescope.errors import InputError, SparsescopeError
from sparsescope.findings import Finding, faults
from sparsescope.fitting.calibration import Calibration
from sparsescope.passes import Densify, Effect, Pass, TrimChannels, spec_of
from sparsescope.pipeline import Result
from sparsescope.progress import checkpoint
from sparsescope.runner.engines import Engine
from sparsescope.runner.programs import engine_for
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.measurement import time_alone
from sparsescope.runtime.subjects import Subject
from sparsescope.runtime.verification import verify
from sparsescope.search.budget import Budget
from sparsescope.search.judge import NO_LOSS, Judge, Loss
from sparsescope.search.ladder import Plan


class Point(NamedTuple):
    """A pipeline that was tried. Its passes follow those of the search's base."""

    passes: tuple[Pass, ...]
    file_bytes: int
    multiply_adds: int
    seconds: float | None
    loss: Loss
    is_within: bool
    # The source's on the same samples, if they have labels. The point's own is that less its measured loss.
    source_accuracy: float | None

    @property
    def name(self) -> str:
        return " + ".join(map(spec_of, self.passes)) or "no pass"


@dataclass(eq=False)
class Trial:
    plan: Plan
    point: Point
    # By how much it passes the limits on memory.
    overrun: float
    is_slower: bool
    # Let go of once the trial is unlikely to be chosen, since each holds several copies of the weights.
    result: Result | None
    # Why it could not be exported, if it was chosen and then could not.
    refusal: str = ""

    @property
    def is_usable(self) -> bool:
        return self.point.is_within and not self.overrun and not self.is_slower


class Trials:
    """`finish` are the lossless passes that end each pipeline. Trials may be made on several threads."""

    def __init__(
        self,
        base: Result,
        samples: Samples,
        bench: Bench,
        budget: Budget,
        room: Room,
        finish: tuple[Pass, ...],
        on_point: Callable[[Point], object],
    ) -> None:
        self._base, self._samples, self._bench, self._finish = base, samples, bench, finish
        self.budget, self.room, self._on_point = budget, room, on_point
        self.engine = engine if (engine := engine_for(base.target)).is_installed else Engine.XNNPACK
        self.made: list[Trial] = []
        # Why each plan that could not be built was not.
        self.refusals: list[str] = []
        meant = samples.meant_for(base.source)
        checkpoint("Running the source")
        self._of_source = Calibration.of(base.source, meant)
        self.judge = Judge(self._of_source, budget)
        # What can go for nothing goes first, so that the surveys see only what is left.
        self._start = base.followed_by([Densify(), TrimChannels()])
        self.calibration = Calibration.of(self._start.model, meant)
        if self.calibration.repeats_one_sample:
            raise InputError(f"all samples of {samples.label} are the same; a search needs varied, real inputs")
        self._base_seconds = self._seconds(base)
        self._faulty_backends = {finding.backend for finding in _errors(base) if finding.backend}

    def attempt(self, plan: Plan) -> Trial | None:
        """None for a plan that this model or target cannot take."""
        if known := next((trial for trial in self.made if trial.plan == plan), None):
            return known
        try:
            return self.add(plan, self._start.followed_by((*plan.passes, *self._finish), self._samples))
        except SparsescopeError as error:
            self.refusals.append(str(error))
            return None

    def add(self, plan: Plan, result: Result) -> Trial | None:
        if error := next((found for found in _errors(result) if found.backend not in self._faulty_backends), None):
            self.refusals.append(error.message)
            return None
        added = [stage for stage in result.stages[len(self._base.stages) :] if stage.changed]
        passes = tuple(stage.step for stage in added)
        if known := next((trial for trial in self.made if trial.point.passes == passes), None):
            return known
        checkpoint(f"Judging trial {len(self.made) + 1}")
        is_exact, seconds = result.effect is Effect.LOSSLESS, self._seconds(result)
        loss = NO_LOSS if is_exact else self.judge.loss(Subject(result.model).without_sparse_faults().model)
        is_within = max(loss.expected, loss.measured.value) <= self.budget.share
        work = total_multiply_adds(result.model)
        point = Point(passes, result.image().size, work, seconds, loss, is_within, self.judge.accuracy)
        # This machine's time says little of a small device's, so only LiteRT's is held against the source's.
        is_slower = (
            self.engine.is_litert and not is_exact and (seconds or 0) > (self._base_seconds or math.inf) * MOST_SLOWDOWN
        )
        overrun = self.room.verdict(result).overrun if self.room else 0
        trial = Trial(plan, point, overrun, is_slower, replace(result, stages=(*self._base.stages, *added)))
        self.made.append(trial)
        self._on_point(point)
        return trial

    def result_of(self, trial: Trial) -> Result:
        trial.result = trial.result or self._base.followed_by(trial.point.passes, self._samples)
        return trial.result

    def confirm(self, trial: Trial, *, check: bool) -> Loss | None:
        """The loss in the target's own runtime, or None if that is past the budget or the check fails."""
        result, loss = self.result_of(trial), trial.point.loss
        if not self.engine.is_litert and result.effect is not Effect.LOSSLESS:
            checkpoint(f"Judging in {self.engine.title}")
            try:
                loss = self._last_judge.loss(result.model, self.engine)._replace(expected=loss.expected)
            except SparsescopeError as error:
                trial.refusal = f"{self.engine.title} does not run it: {error}"
                return None
            if loss.measured.value > self.budget.share:
                trial.point = trial.point._replace(loss=loss, is_within=False)
                return None
        if check and (failures := verify(result, bench=self._bench).failures):
            trial.refusal = str(failures[0])
            return None
        return loss

    @cached_property
    def _last_judge(self) -> Judge:
        """Runtimes round an integer source each in their own way, and that is no loss of the result's."""
        source = Result(self._base.source, self._base.target, self._base.format, ())
        is_rounded = any(source.model.tensors[tensor].is_quantized for tensor in source.model.producers)
        if is_rounded and not _errors(source):
            with suppress(SparsescopeError):
                return Judge(self._of_source, self.budget, self.engine)
        return self.judge

    def _seconds(self, result: Result) -> float | None:
        with suppress(SparsescopeError):
            return time_alone(self._bench, Subject.of_export(result), result.target).seconds
        return None


def _errors(result: Result) -> list[Finding]:
    """Less the habits of a file, which writing mends."""
    found = faults(result.model, result.target)
    return [f for f in found if f.severity == "error" and (f.ops or f.tensor is not None)]
