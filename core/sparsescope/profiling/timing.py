"""The time of one entry point and of each of its ops, from cut-out pieces that run on its real activations."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sparsescope.data.feed import Feed
from sparsescope.errors import SparsescopeError
from sparsescope.isolation import Remote, remote
from sparsescope.model import Op
from sparsescope.model.kinds import Family, kind_of
from sparsescope.model.pieces import piece, tapped
from sparsescope.model.shapes import Shapes
from sparsescope.model.weights import weights_of
from sparsescope.profiling.specimens import Specimen, fresh_ids_for, idle_model, like_ops, specimen
from sparsescope.progress import checkpoint
from sparsescope.runner.engines import Engine
from sparsescope.runner.programs import program_of, time_limit
from sparsescope.runner.stopwatch import Stopwatch
from sparsescope.runtime.subjects import Subject
from sparsescope.text import counted

_TIMING_SECONDS = 0.5
# The id under which the stopwatch keeps the idle model's input.
_IDLE_INPUT = -1
_MOST_CRASHES = 4


class EntryTimes(NamedTuple):
    """`ops` and `delegated` are by op id. An op that could not be timed is left out, and `problem` says why."""

    seconds: float
    ops: Mapping[int, float]
    delegated: Mapping[int, bool]
    arena_bytes: int | None
    unscaled_ratio: float | None
    problem: str


class _CrashError(Exception):
    """A piece has taken the child down."""


def time_entry(subject: Subject, engine: Engine, feed: Feed, shapes: Shapes) -> EntryTimes:
    """On the feed's first sample. Raises SparsescopeError if the model does not run."""
    timer = _Timer(subject, engine, feed, shapes)
    for _ in range(_MOST_CRASHES):
        try:
            return timer.run()
        except _CrashError:
            continue
    timer.give_up_pieces()
    return timer.run()


class _Timer:
    def __init__(self, subject: Subject, engine: Engine, feed: Feed, shapes: Shapes) -> None:
        self._subject, self._model, self._engine, self._shapes = subject, subject.model, engine, shapes
        self._entry, self._inputs = feed.entry, feed.read([0])[0]
        self._ops = self._model.subgraphs[feed.entry.subgraph].ops
        # By op id, why it cannot be timed. These are not tried again after a crash.
        self._failures: dict[int, str] = {}

    def give_up_pieces(self) -> None:
        self._fail(list(self._ops), "too many of them crash when run alone")

    def run(self) -> EntryTimes:
        checkpoint(f"Loading in {self._engine.title}")
        program = program_of(self._model, self._engine, [self._entry], self._subject.image)
        with remote(Stopwatch, program, self._inputs, seconds=time_limit(self._model, 20)) as watch:
            arena, delegated = watch.call(Stopwatch.arena_bytes), self._delegated(watch)
            pieces = self._add_pieces(watch, list(self._specimens(delegated)))
            idle = {engine: self._add_idle(watch, engine) for engine in {self._engine, *(e for _, e, _ in pieces)}}
            checkpoint(f"Timing in {self._engine.title}")
            whole, times = watch.call(Stopwatch.times, _TIMING_SECONDS)
        constants = weights_of(self._model).behind
        ops = {op.id: 0.0 for op in self._ops if op.output in constants}  # their readers' pieces include them
        for found, engine, place in pieces:
            each = max(0.0, times[place] - times[idle[engine]]) / found.copies
            ops.update((op.id, each) for op in found.ops)
        alone = sum(ops.values())
        ratio = (alone + times[idle[self._engine]]) / whole if pieces else None
        # The time of an op that has none must not be laid on the others.
        if alone and (alone > whole or not self._failures):
            ops = {op: seconds * whole / alone for op, seconds in ops.items()}
        return EntryTimes(whole, ops, delegated, arena, ratio, self._problem())

    def _problem(self) -> str:
        if not self._failures:
            return ""
        op, why = next(iter(self._failures.items()))
        first = self._model.op_label(self._model.ops[op])
        return f"{counted(len(self._failures), 'op')} could not be timed alone, such as {first}: {why}"

    def _fail(self, ops: list[Op], why: object) -> None:
        for op in ops:
            self._failures.setdefault(op.id, str(why))

    def _delegated(self, watch: Remote[Stopwatch]) -> dict[int, bool]:
        if self._engine is not Engine.XNNPACK:
            return {}
        program, graph = None, self._model.subgraphs[self._entry.subgraph]
        if self._entry.subgraph:  # LiteRT lists the nodes of the first subgraph only
            moved = piece(self._model, graph.ops, [tensor.id for _, tensor in self._entry.inputs], graph.outputs)
            program, graph = program_of(moved, self._engine), moved.subgraphs[0]
        taken = watch.call(Stopwatch.delegated_ops, program)
        return {op.id: position in taken for position, op in enumerate(graph.ops)}

    def _specimens(self, delegated: Mapping[int, bool]) -> Iterator[tuple[Specimen, Engine]]:
        """An op that XNNPACK leaves in the model must not be taken by it when alone."""
        model, constants, ids = self._model, weights_of(self._model).behind, fresh_ids_for(self._model)
        by_engine: dict[Engine, list[Op]] = {}
        for op in self._ops:
            if op.output not in constants and op.id not in self._failures:
                is_left = delegated.get(op.id) is False and kind_of(op).family is not Family.CONTROL
                by_engine.setdefault(Engine.BUILTIN if is_left else self._engine, []).append(op)
        for engine, ops in by_engine.items():
            for group in like_ops(model, ops, self._shapes):
                checkpoint()
                yield specimen(model, group, self._shapes, ids, engine), engine

    def _add_pieces(
        self, watch: Remote[Stopwatch], specimens: list[tuple[Specimen, Engine]]
    ) -> list[tuple[Specimen, Engine, int]]:
        """Those that run, each with its place among the times."""
        try:
            self._keep_activations(watch, [tensor for found, _ in specimens for tensor in found.inputs])
        except SparsescopeError as error:
            self._fail(list(self._ops), f"the runtime does not give out their inputs: {error}")
            raise _CrashError from error
        pieces = []
        for number, (found, engine) in enumerate(specimens, 1):
            checkpoint(f"Cutting out op {number:,} of {len(specimens):,}")
            try:
                place = watch.call(Stopwatch.add_piece, program_of(found.model, engine), found.inputs)
                pieces.append((found, engine, place))
            except SparsescopeError as error:
                self._fail(list(found.ops), error)
                if not watch.is_alive:
                    raise _CrashError from error
        return pieces

    def _keep_activations(self, watch: Remote[Stopwatch], tensors: list[int]) -> None:
        given = {tensor.id: array for (_, tensor), array in zip(self._entry.inputs, self._inputs, strict=True)}
        watch.call(Stopwatch.give_values, {**given, _IDLE_INPUT: np.ones(1, np.float32)})
        if wanted := [tensor for tensor in dict.fromkeys(tensors) if tensor not in given]:
            graph = self._model.subgraphs[self._entry.subgraph]
            outputs = list(dict.fromkeys((*graph.outputs, *wanted)))  # the small runtimes give all, in this order
            entry = self._entry._replace(outputs=[("", self._model.tensors[tensor]) for tensor in outputs])
            program = program_of(tapped(self._model, entry.subgraph, wanted), self._engine, [entry])
            watch.call(Stopwatch.keep_values, program, outputs)

    def _add_idle(self, watch: Remote[Stopwatch], engine: Engine) -> int:
        return watch.call(Stopwatch.add_piece, program_of(idle_model(self._model.format), engine), [_IDLE_INPUT])
