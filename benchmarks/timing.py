"""Times calls and whole processes, and prints Markdown tables."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

SPARSESCOPE = (sys.executable, "-m", "sparsescope_viewer")
RUNS = 3
# Started from a bare interpreter, since a child's peak memory begins at its parent's.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Usage(NamedTuple):
    """One run. A call has no peak memory of its own."""

    seconds: float
    megabytes: float = 0


class Runs(NamedTuple):
    """The medians of several runs, with the quickest and the slowest."""

    seconds: float
    megabytes: float
    quickest: float
    slowest: float

    @classmethod
    def of(cls, runs: Sequence[Usage]) -> "Runs":
        seconds, megabytes = zip(*runs, strict=True)
        return cls(statistics.median(seconds), statistics.median(megabytes), min(seconds), max(seconds))

    def __str__(self) -> str:
        digits = 3 if self.seconds < 0.1 else 2
        time = f"{self.seconds:.{digits}f} s ({self.quickest:.{digits}f}–{self.slowest:.{digits}f})"
        return f"{time}, {self.megabytes:,.0f} MB" if self.megabytes else time


# Does a piece of work once, or says why it cannot.
Meter = Callable[[], Usage | str]


def in_turns(*meters: Meter, megabytes: float = 0) -> list[Runs | str]:
    """Each meter RUNS times, taking turns, after a round that only fills the caches and finds the peak memory.

    Before each run, as much memory is warmed as the hungriest needs, and at least `megabytes`.
    """
    found = [[meter()] for meter in meters]
    megabytes = max([megabytes, *(first.megabytes for (first,) in found if isinstance(first, Usage))])
    turns = list(zip(meters, found, strict=True))
    for _ in range(RUNS):
        for meter, results in turns:
            if isinstance(results[-1], Usage):
                _warm_memory(megabytes)
                results.append(meter())
        turns.reverse()
    return [
        results[-1] if isinstance(results[-1], str) else Runs.of([run for run in results[1:] if isinstance(run, Usage)])
        for results in found
    ]


def _warm_memory(megabytes: float) -> None:
    """A virtual machine can take seconds per GB to hand out memory that it has not used lately."""
    np.ones(int(megabytes * 1e6), np.uint8)


def ratio(ours: Runs | str, theirs: Runs | str) -> str:
    """Of the medians, with the least and the most that any two runs would give."""
    if isinstance(ours, str) or isinstance(theirs, str):
        return ""
    least, most = theirs.quickest / ours.slowest, theirs.slowest / ours.quickest
    speed = f"{theirs.seconds / ours.seconds:.1f}x as fast ({least:.1f}–{most:.1f})"
    return f"{speed}, {ours.megabytes / theirs.megabytes:.0%} of the memory" if theirs.megabytes else speed


def run_process(command: Sequence[object], output: Path | None = None) -> Usage:
    """The wall time, and the peak memory of the largest process. Needs a POSIX system.

    `output` is removed first, since replacing a file waits for the disk.
    """
    if output:
        output.unlink(missing_ok=True)
    environment = {"QT_QPA_PLATFORM": "offscreen", **os.environ}
    said = subprocess.check_output([sys.executable, "-S", "-c", _METER, *map(str, command)], env=environment)
    status, seconds, peak = map(float, said.split())
    if status:
        raise RuntimeError(f"exit status {status:.0f} from {' '.join(map(str, command))}")
    return Usage(seconds, peak / 1e6 * (1 if sys.platform == "darwin" else 1024))


def sparsescope_run(*words: object) -> Meter:
    """Of the `sparsescope` command with these words."""
    output = Path(str(words[words.index("-o") + 1])) if "-o" in words else None
    return partial(run_process, [*SPARSESCOPE, *words], output)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
