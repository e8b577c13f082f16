"""What a result costs beside its source: bytes, RAM, arithmetic and time on this machine."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sparsescope.analysis.arena import arena_of
from sparsescope.analysis.cost import EXACT_GZIP_BYTES, gzipped_bytes, total_multiply_adds, weight_ram_bytes
from sparsescope.data.samples import Samples
from sparsescope.errors import SparsescopeError
from sparsescope.isolation import remote, run_isolated, warm_children
from sparsescope.model import Model
from sparsescope.pipeline import Result
from sparsescope.progress import checkpoint, parallel_map
from sparsescope.runner.engines import Engine, MicroSession
from sparsescope.runner.programs import engine_for, program_of, time_limit
from sparsescope.runner.work import time_in_turns
from sparsescope.runtime.bench import TIMED_CALLS, Bench, fit_together
from sparsescope.runtime.subjects import Subject
from sparsescope.sparse.layout import Shape
from sparsescope.targets import Target
from sparsescope.text import amount, duration, size, size_verdict

# Two copies of one model differ by up to about this, from where their memory happens to lie.
NOISE_FLOOR = 0.05
# Where the middle half of the rounds spreads wider than this, they could hide a real difference.
_WIDEST_SPREAD = 0.2
# Between the timings of two models that cannot take turns, a machine's speed changes by up to about this.
_DRIFT = 0.3
_TIMING_SECONDS, _SECOND_TIMING_SECONDS = 0.2, 1.0


class Timing(NamedTuple):
    """The median of the rounds, and half the distance between their quartiles."""

    seconds: float
    spread: float

    @classmethod
    def of(cls, rounds: list[float]) -> "Timing":
        low, middle, high = np.percentile(rounds, [25, 50, 75])
        return cls(float(middle), float(high - low) / 2)

    def __str__(self) -> str:
        return f"{duration(self.seconds)} ± {duration(self.spread)}"


class Latency(NamedTuple):
    """`before` is None if only the result runs."""

    runtime: str
    before: Timing | None
    after: Timing
    speedup: float = 1.0
    is_noise: bool = True
    is_unclear: bool = False
    signature: str = ""
    why_alone: str = "the source does not run"

    @property
    def verdict(self) -> str:
        if self.before is None:
            return f"{duration(self.after.seconds)}, where {self.why_alone}"
        if self.is_unclear:
            return "could not tell which is faster, since the timings vary too much"
        if self.is_noise:
            return "no difference in speed"
        return f"{self.speedup:.2f}x faster" if self.speedup > 1 else f"{1 / self.speedup:.2f}x slower"


class Footprint(NamedTuple):
    file_bytes: int
    gzipped_bytes: int
    weight_ram_bytes: int
    multiply_adds: int
    # Only for a target with an arena. The first is measured where the model runs, and predicted otherwise.
    arena_bytes: int | None = None
    arena_bytes_32_bit: int | None = None
    is_arena_measured: bool = False
    # Micro's planner works in the arena, so a model with tiny activations needs more to load than it then uses.
    arena_bytes_to_load: int | None = None


class Cost(NamedTuple):
    before: Footprint
    after: Footprint
    latency: Latency | None
    why_untimed: str = ""
    # Whether the files store other input shapes, so that their arenas and multiply-adds are not for the same work.
    is_resized: bool = False

    @property
    def size_verdict(self) -> str:
        return size_verdict(self.before.file_bytes, self.after.file_bytes)

    @property
    def speed_verdict(self) -> str:
        return self.latency.verdict if self.latency else f"not timed: {self.why_untimed}"

    def rows(self) -> list[tuple[str, str, str, str]]:
        """What was measured, before, after, and the verdict."""
        before, after = self.before, self.after
        is_sampled = max(before.file_bytes, after.file_bytes) > EXACT_GZIP_BYTES
        titles = ("File", "Gzipped (estimate)" if is_sampled else "Gzipped", "Weights in RAM")
        rows = [
            (title, size(old), size(new), size_verdict(old, new))
            for title, old, new in zip(titles, before[:3], after[:3], strict=True)
        ]
        resized = ", at the new input shape" if self.is_resized else ""
        is_measured = before.is_arena_measured and after.is_arena_measured
        arenas = {"Arena" if is_measured else "Arena (predicted)": (before.arena_bytes, after.arena_bytes)}
        if before.arena_bytes_to_load or after.arena_bytes_to_load:
            arenas["Arena to load"] = (
                before.arena_bytes_to_load or before.arena_bytes,
                after.arena_bytes_to_load or after.arena_bytes,
            )
        arenas["Arena, 32-bit (estimate)"] = (before.arena_bytes_32_bit, after.arena_bytes_32_bit)
        for title, (first, second) in arenas.items():
            if first and second:
                rows.append((title, size(first), size(second), size_verdict(first, second) + resized))
        old, new = before.multiply_adds, after.multiply_adds
        rows.append(("Multiply-adds", amount(old), amount(new), size_verdict(old, new, ("fewer", "more")) + resized))
        if latency := self.latency:
            title = f"Latency on this machine ({', '.join(filter(None, (latency.runtime, latency.signature)))})"
            return [*rows, (title, str(latency.before or ""), str(latency.after), latency.verdict)]
        return [*rows, ("Latency", "", "", self.speed_verdict)]


@warm_children()
def measure(result: Result, samples: Samples | None = None, *, bench: Bench | None = None) -> Cost:
    bench = bench or Bench.for_result(result, samples)
    return measure_pair(bench, Subject(result.source), Subject.of_export(result), result.target)


def expect_measuring(result: Result, bench: Bench) -> None:
    """Called before a check, it spares `measure` loading huge models again, which takes far longer than timing them."""
    subjects, engine = [Subject(result.source), Subject.of_export(result)], engine_for(result.target)
    if not fit_together(subjects):  # so they could not take turns anyway
        for subject in subjects:
            bench.for_engine(engine).to_time[subject, engine] = _TIMING_SECONDS / len(subjects)


@warm_children()
def measure_pair(bench: Bench, before: Subject, after: Subject, target: Target) -> Cost:
    checkpoint("Measuring sizes")
    sizes = parallel_map(partial(_footprint, target=target), [before, after], before.image.size + after.image.size)
    engine = engine_for(target)
    is_resized = _input_shapes(before.model) != _input_shapes(after.model)
    cost = Cost(sizes[0], sizes[1], None, is_resized=is_resized)
    try:
        return cost._replace(latency=_allowing_for_drift(time_pair(bench, before, after, target), [before, after]))
    except SparsescopeError as error:
        why = str(error)
    try:
        timing = time_alone(bench, after, target)
    except SparsescopeError:
        return cost._replace(why_untimed=why)
    latency = Latency(engine.title, None, timing, signature=_timed_signatures(bench.for_engine(engine)))
    if is_resized:
        latency = latency._replace(why_alone="the source does not take the new input shape")
    return cost._replace(latency=latency)


def _allowing_for_drift(latency: Latency, subjects: list[Subject]) -> Latency:
    if latency.is_noise or fit_together(subjects) or abs(np.log(latency.speedup)) > np.log1p(_DRIFT):
        return latency
    return latency._replace(is_noise=True, is_unclear=True)


def _input_shapes(model: Model) -> list[Shape]:
    return sorted(model.tensors[tensor].shape for tensor in model.subgraphs[0].inputs)


def _footprint(subject: Subject, target: Target) -> Footprint:
    model, image = subject.model, subject.image
    found = Footprint(image.size, gzipped_bytes(image), weight_ram_bytes(model, target), total_multiply_adds(model))
    if not target.has_arena:
        return found
    arena, measured = arena_of(model), measured_arena(subject)
    return found._replace(
        arena_bytes=measured or arena.total,
        arena_bytes_32_bit=arena.needed_on_device,
        is_arena_measured=bool(measured),
        arena_bytes_to_load=arena.needed if arena.needed > arena.total else None,
    )


def measured_arena(subject: Subject) -> int | None:
    """What TFLite Micro uses of its arena, or None if it is not installed or does not load the model."""
    if not Engine.MICRO.is_installed:
        return None
    try:
        program = program_of(subject.model, Engine.MICRO, image=subject.image)
        with remote(MicroSession, program, seconds=time_limit(subject.model, 0)) as session:
            return session.call(MicroSession.arena_bytes)
    except SparsescopeError:
        return None


def time_pair(bench: Bench, before: Subject, after: Subject, target: Target) -> Latency:
    """Times two models in turns in the target's runtime. Raises SparsescopeError if that cannot be done."""
    engine = engine_for(target)
    latency = latency_of(engine, *_rounds(bench, [before, after], engine, _TIMING_SECONDS))
    if latency.is_unclear:
        latency = latency_of(engine, *_rounds(bench, [before, after], engine, _SECOND_TIMING_SECONDS))
    return latency._replace(signature=_timed_signatures(bench.for_engine(engine)))


def time_alone(bench: Bench, subject: Subject, target: Target) -> Timing:
    """Raises SparsescopeError if the model cannot be timed in the target's runtime."""
    return Timing.of(*_rounds(bench, [subject], engine_for(target), _TIMING_SECONDS))


def latency_of(engine: Engine, before: list[float], after: list[float]) -> Latency:
    """From the seconds that each model took in each round."""
    least, speedup, most = np.percentile(np.divide(before, after), [25, 50, 75])
    is_noise = least <= 1 <= most or abs(np.log(speedup)) < np.log1p(NOISE_FLOOR)
    is_unclear = is_noise and most / least > 1 + _WIDEST_SPREAD
    return Latency(engine.title, Timing.of(before), Timing.of(after), float(speedup), bool(is_noise), bool(is_unclear))


def _timed_signatures(bench: Bench) -> str:
    """Named only where there is a choice."""
    return " + ".join(bench.entries[n].label for n in bench.timed_entries) if len(bench.entries) > 1 else ""


def require_timeable(subject: Subject, engine: Engine) -> None:
    """Raises SparsescopeError if this machine cannot run the model as it is in that engine."""
    if not engine.is_installed:
        raise SparsescopeError(f"{engine.title} is not installed")
    if subject.for_engine(engine).is_unshuffled:
        raise SparsescopeError("only onert on 64-bit Arm runs shuffled weights")


def _rounds(bench: Bench, subjects: list[Subject], engine: Engine, seconds: float) -> list[list[float]]:
    require_timeable(subjects[-1], engine)
    if len(subjects) > 1 and not fit_together(subjects):
        apart = [bench.for_engine(engine).rounds.pop((subject, engine), []) for subject in subjects]
        if not all(apart):
            apart = [_rounds(bench, [subject], engine, seconds / len(subjects))[0] for subject in subjects]
        return [rounds[: min(map(len, apart))] for rounds in apart]
    checkpoint(f"Timing in {engine.title}")
    bench = bench.for_engine(engine)
    feeds = [[bench.feeds_for(subject.model)[n] for n in bench.timed_entries] for subject in subjects]
    programs = [bench.program(subject, engine, own) for subject, own in zip(subjects, feeds, strict=True)]
    inputs = [[feed.read([0])[0] for feed in own] for own in feeds]
    return run_isolated(time_in_turns, programs, inputs, seconds, seconds=time_limit(bench.source, TIMED_CALLS))
