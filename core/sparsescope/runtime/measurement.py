"""What a result costs beside its source: bytes, RAM, arithmetic and time on this machine."""

from typing import NamedTuple

import numpy as np

from sparsescope.analysis.cost import EXACT_GZIP_BYTES, gzipped_bytes, total_multiply_adds, weight_ram_bytes
from sparsescope.errors import SparsescopeError
from sparsescope.isolation import run_isolated
from sparsescope.pipeline import Result
from sparsescope.progress import checkpoint, parallel_map
from sparsescope.runtime import engines
from sparsescope.runtime.bench import LITERT_ENGINES, Bench, Subject, is_installed, time_limit
from sparsescope.runtime.checks import UNSHUFFLED
from sparsescope.runtime.samples import Samples
from sparsescope.targets import Target
from sparsescope.text import amount, duration, size, size_verdict

# Two copies of one model differ by up to about this, from where their memory happens to lie.
NOISE_FLOOR = 0.05
_TIMING_SECONDS = 0.3


class Timing(NamedTuple):
    """The median of the rounds, and half the distance between their quartiles."""

    seconds: float
    spread: float

    def __str__(self) -> str:
        return f"{duration(self.seconds)} ± {duration(self.spread)}"


class Latency(NamedTuple):
    runtime: str
    before: Timing
    after: Timing
    speedup: float
    is_noise: bool

    @property
    def verdict(self) -> str:
        if self.is_noise:
            return "no difference in speed"
        return f"{self.speedup:.2f}x faster" if self.speedup > 1 else f"{1 / self.speedup:.2f}x slower"


class Footprint(NamedTuple):
    file_bytes: int
    gzipped_bytes: int
    weight_ram_bytes: int
    multiply_adds: int


class Cost(NamedTuple):
    before: Footprint
    after: Footprint
    latency: Latency | None
    why_untimed: str = ""

    @property
    def size_verdict(self) -> str:
        return size_verdict(self.before.file_bytes, self.after.file_bytes)

    @property
    def speed_verdict(self) -> str:
        return self.latency.verdict if self.latency else f"not timed: {self.why_untimed}"

    def rows(self) -> list[tuple[str, str, str, str]]:
        """What was measured, before, after, and the verdict."""
        is_sampled = max(self.before.file_bytes, self.after.file_bytes) > EXACT_GZIP_BYTES
        titles = ("File", "Gzipped (estimate)" if is_sampled else "Gzipped", "Weights in RAM")
        rows = [
            (title, size(old), size(new), size_verdict(old, new))
            for title, old, new in zip(titles, self.before, self.after, strict=False)
        ]
        old, new = self.before.multiply_adds, self.after.multiply_adds
        rows.append(("Multiply-adds", amount(old), amount(new), size_verdict(old, new, ("fewer", "more"))))
        if latency := self.latency:
            title = f"Latency on this machine ({latency.runtime})"
            return [*rows, (title, str(latency.before), str(latency.after), latency.verdict)]
        return [*rows, ("Latency", "", "", self.speed_verdict)]


def measure(result: Result, samples: Samples | None = None) -> Cost:
    subjects = [Subject(result.source), Subject(result.model, result.image())]
    checkpoint("Measuring sizes")
    before, after = parallel_map(_footprint, subjects, sum(subject.image.size for subject in subjects))
    with Bench(result.model, samples) as bench:
        try:
            return Cost(before, after, time_pair(bench, subjects[0], subjects[1], result.target))
        except SparsescopeError as error:
            return Cost(before, after, None, str(error))


def _footprint(subject: Subject) -> Footprint:
    model, image = subject.model, subject.image
    return Footprint(image.size, gzipped_bytes(image), weight_ram_bytes(model), total_multiply_adds(model))


def time_pair(bench: Bench, before: Subject, after: Subject, target: Target) -> Latency:
    """Times two models in turns in the target's runtime. Raises SparsescopeError if that cannot be done."""
    engine = target.runtime or engines.XNNPACK
    if not is_installed(engine):
        raise SparsescopeError(f"{engines.TITLES[engine]} is not installed")
    checkpoint(f"Timing in {engines.TITLES[engine]}")
    main_only = engine not in LITERT_ENGINES
    if UNSHUFFLED in bench.stand_in(after, engine).how:
        raise SparsescopeError("only onert on 64-bit Arm runs shuffled weights")
    calls = list(dict(reversed(bench.calls(main_only))).items())
    programs = [bench.program(subject, engine, main_only) for subject in (before, after)]
    limit = time_limit(before, 20 * len(calls))
    rounds = np.array(run_isolated(engines.time_in_turns, engine, programs, calls, _TIMING_SECONDS, seconds=limit))
    low, middle, high = np.percentile(rounds, [25, 50, 75], axis=1)
    old, new = (Timing(float(middle[n]), float(high[n] - low[n]) / 2) for n in range(2))
    least, speedup, most = np.percentile(rounds[0] / rounds[1], [25, 50, 75])
    is_noise = least <= 1 <= most or abs(np.log(speedup)) < np.log1p(NOISE_FLOOR)
    return Latency(engines.TITLES[engine], old, new, float(speedup), bool(is_noise))
