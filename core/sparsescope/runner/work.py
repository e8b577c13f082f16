"""Calls in a row within a time limit, and timing."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sparsescope.runner.engines import Array, Program, Session, load

_SHORTEST_TIMING = 0.002
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 200
# Processor time, which other programs on a busy machine hardly change. Windows counts that only in steps of 16 ms.
work_clock = time.perf_counter if sys.platform == "win32" else time.process_time


def call_for_a_while(session: Session, route: int, batch: list[list[Array]], seconds: float) -> list[list[Array]]:
    """The outputs of the first samples of a batch: at least one, and as many more as fit in the time."""
    deadline = time.monotonic() + seconds
    outputs = [session.call(route, batch[0])]
    while len(outputs) < len(batch) and time.monotonic() < deadline:
        outputs.append(session.call(route, batch[len(outputs)]))
    return outputs


def batches_within(batches: Iterable[list[list[Array]]], seconds: float) -> Iterator[list[list[Array]]]:
    """The first batch, and as much of the rest as the caller gets through in the time, at its pace so far."""
    start, done = time.monotonic(), 0
    for batch in batches:
        spent = max(time.monotonic() - start, 1e-9)
        room = int(np.clip((seconds - spent) * done / spent, 0, len(batch))) if done else len(batch)
        if room:
            yield batch[:room]
        if room < len(batch):
            return
        done += room


def seconds_per_call(session: Session, route: int, inputs: Sequence[Array], shortest: float) -> float:
    session.set_inputs(route, inputs)
    start, calls = work_clock(), 0
    while (spent := work_clock() - start) < shortest or not calls:
        for _ in range(1 + calls // 4):  # reading this clock takes longer than a small op
            session.invoke(route)
            calls += 1
    return spent / calls


def time_in_turns(programs: list[Program], inputs: list[list[list[Array]]], seconds: float) -> list[list[float]]:
    """Seconds for each program to run each of its routes once, a figure per round. Taking turns cancels drift."""
    return _take_turns([load(program) for program in programs], [dict(enumerate(own)) for own in inputs], seconds)


def time_loaded(session: Session, inputs: dict[int, list[Array]], seconds: float) -> list[float]:
    """Seconds to run each of these routes once, a figure per round."""
    return _take_turns([session], [inputs], seconds)[0]


def _take_turns(sessions: list[Session], inputs: list[dict[int, list[Array]]], seconds: float) -> list[list[float]]:
    def timed(number: int) -> float:
        routes = inputs[number].items()
        return sum(seconds_per_call(sessions[number], route, sample, _SHORTEST_TIMING) for route, sample in routes)

    order = list(range(len(sessions)))
    for number in order:
        timed(number)
    rounds: list[list[float]] = [[] for _ in sessions]
    deadline = work_clock() + seconds
    while len(rounds[0]) < _FEWEST_ROUNDS or (work_clock() < deadline and len(rounds[0]) < _MOST_ROUNDS):
        for number in order:
            rounds[number].append(timed(number))
        order.reverse()
    return rounds
