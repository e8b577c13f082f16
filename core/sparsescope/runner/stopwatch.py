"""Times a model and pieces of it in turns. It lives in a child, where the model's activations stay."""

import statistics
from collections.abc import Sequence

from sparsescope.runner.engines import Array, LiteRTSession, MicroSession, Program, Session, load
from sparsescope.runner.work import seconds_per_call, work_clock

_SHORTEST_FOR_MODEL, _SHORTEST_FOR_PIECE = 0.002, 0.0003
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 15
# A model slower than this gains nothing from a call that warms the caches.
_SLOWEST_WARMED = 0.05


class Stopwatch:
    def __init__(self, program: Program, inputs: list[Array]) -> None:
        self._whole, self._inputs = load(program), inputs
        self._whole.call(0, inputs)
        self._values: dict[int, Array] = {}
        self._pieces: list[tuple[Session, list[Array]]] = []

    def arena_bytes(self) -> int | None:
        return self._whole.arena_bytes() if isinstance(self._whole, MicroSession) else None

    def delegated_ops(self, program: Program | None) -> set[int]:
        """In the first subgraph of the model, or of a program that takes the same inputs."""
        session = load(program) if program else self._whole
        assert isinstance(session, LiteRTSession)
        session.set_inputs(0, self._inputs)
        return session.delegated_ops()

    def keep_values(self, program: Program, tensors: Sequence[int]) -> None:
        """From a program that takes the model's inputs and gives these tensors."""
        self._values.update(zip(tensors, load(program).call(0, self._inputs), strict=True))

    def give_values(self, values: dict[int, Array]) -> None:
        self._values.update(values)

    def add_piece(self, program: Program, tensors: Sequence[int]) -> int:
        """A program that takes these tensors. Returns its place among the times."""
        session, inputs = load(program), [self._values[tensor] for tensor in tensors]
        session.call(0, inputs)
        self._pieces.append((session, inputs))
        return len(self._pieces) - 1

    def times(self, seconds: float) -> tuple[float, list[float]]:
        """The median seconds of a call to the model, and to each piece.

        Taking turns cancels drift. It also makes a large piece find its weights out of the cache, as in the model.
        """
        deadline = work_clock() + seconds
        rounds: list[list[float]] = []
        while len(rounds) < _FEWEST_ROUNDS or (work_clock() < deadline and len(rounds) < _MOST_ROUNDS):
            if rounds and rounds[-1][0] < _SLOWEST_WARMED:
                self._whole.invoke(0)
            whole = seconds_per_call(self._whole, 0, self._inputs, _SHORTEST_FOR_MODEL)
            rounds.append([whole, *(seconds_per_call(s, 0, x, _SHORTEST_FOR_PIECE) for s, x in self._pieces)])
        whole, *pieces = map(statistics.median, zip(*rounds, strict=True))
        return whole, pieces
