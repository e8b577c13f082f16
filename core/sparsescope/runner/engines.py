"""The only code that touches a runtime. It runs in a child process, so it imports little."""

import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsescope.isolation import scratch_folder

Array = NDArray[Any]


class Engine(Enum):
    XNNPACK = "LiteRT", "LiteRT with XNNPACK", "ai_edge_litert"
    BUILTIN = "LiteRT", "LiteRT without XNNPACK", "ai_edge_litert"
    MICRO = "TFLite Micro", "TFLite Micro", "tflite_micro"
    ONERT = "onert", "onert", "onert"

    def __init__(self, runtime: str, title: str, package: str) -> None:
        self.runtime, self.title, self.package = runtime, title, package
        # The others run only the first subgraph, at its stored shapes.
        self.is_litert = runtime == "LiteRT"

    @property
    def is_installed(self) -> bool:
        return find_spec(self.package) is not None


class Route(NamedTuple):
    """A subgraph to run, with the places in it of the tensors to fill and of those to read."""

    subgraph: int
    inputs: list[int]
    outputs: list[int]


class Program(NamedTuple):
    engine: Engine
    # The file. It arrives in the child as bytes.
    content: Any
    routes: list[Route]
    arena_bytes: int


class Session(ABC):
    """A loaded model. Its state lasts from one call to the next."""

    @abstractmethod
    def set_inputs(self, route: int, inputs: Sequence[Array]) -> None: ...

    @abstractmethod
    def invoke(self, route: int) -> None: ...

    @abstractmethod
    def outputs(self, route: int) -> list[Array]: ...

    def call(self, route: int, inputs: Sequence[Array]) -> list[Array]:
        self.set_inputs(route, inputs)
        self.invoke(route)
        return self.outputs(route)


class LiteRTSession(Session):
    def __init__(self, program: Program) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        is_delegated = program.engine is Engine.XNNPACK
        resolver = OpResolverType.AUTO if is_delegated else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._owner = Interpreter(model_content=program.content, num_threads=1, experimental_op_resolver_type=resolver)
        # Only this inner object, on which signature runners are built, reads any tensor of any subgraph.
        self._interpreter = self._owner._interpreter
        self._routes = program.routes
        self._shapes: dict[int, list[tuple[int, ...]]] = {}

    def set_inputs(self, route: int, inputs: Sequence[Array]) -> None:
        subgraph, places, _ = self._routes[route]
        shapes = [array.shape for array in inputs]
        if shapes != self._shapes.get(subgraph):
            for place, shape in zip(places, shapes, strict=True):
                self._interpreter.ResizeInputTensor(place, np.array(shape, np.int32), False, subgraph)
            self._interpreter.AllocateTensors(subgraph)
            self._shapes[subgraph] = shapes
        for place, array in zip(places, inputs, strict=True):
            self._interpreter.SetTensor(place, array, subgraph)

    def invoke(self, route: int) -> None:
        self._interpreter.Invoke(self._routes[route].subgraph)

    def outputs(self, route: int) -> list[Array]:
        subgraph, _, places = self._routes[route]
        return [self._interpreter.GetTensor(place, subgraph) for place in places]

    def delegated_ops(self) -> set[int]:
        """The places of the first subgraph's ops that XNNPACK has taken, once inputs are set.

        LiteRT lists the file's ops, and then a DELEGATE node for each partition with only its inputs and outputs.
        """
        inner, nodes = self._interpreter, range(self._interpreter.NumNodes())
        partitions = {node for node in nodes if inner.NodeName(node) == "DELEGATE"}
        makers = {tensor: node for node in nodes if node not in partitions for tensor in inner.NodeOutputs(node)}
        taken: set[int] = set()
        for partition in partitions:
            given, pending = set(inner.NodeInputs(partition)), list(inner.NodeOutputs(partition))
            for tensor in pending:
                if tensor in makers and tensor not in given and makers[tensor] not in taken:
                    taken.add(makers[tensor])
                    pending.extend(inner.NodeInputs(makers[tensor]))
        return taken


class MicroSession(Session):
    def __init__(self, program: Program) -> None:
        from tflite_micro.python.tflite_micro import runtime

        self._interpreter = runtime.Interpreter.from_bytes(program.content, arena_size=program.arena_bytes)
        self._outputs = len(program.routes[0].outputs)
        self._inputs: list[Array] = []

    def set_inputs(self, route: int, inputs: Sequence[Array]) -> None:
        self._inputs = list(inputs)

    def invoke(self, route: int) -> None:
        for number, array in enumerate(self._inputs):  # each time, since Micro reuses their memory as it runs
            self._interpreter.set_input(array, number)
        self._interpreter.invoke()

    def outputs(self, route: int) -> list[Array]:
        return [np.array(self._interpreter.get_output(number)) for number in range(self._outputs)]

    def arena_bytes(self) -> int:
        """How much of the arena is in use. Micro tells this only on the process's stderr."""
        stderr = os.dup(2)
        with tempfile.TemporaryFile() as said:
            os.dup2(said.fileno(), 2)
            try:
                self._interpreter.print_allocations()
            finally:
                os.dup2(stderr, 2)
                os.close(stderr)
            said.seek(0)
            return int(re.findall(rb"allocation total (\d+)", said.read())[0])


class OnertSession(Session):
    def __init__(self, program: Program) -> None:
        import onert

        # onert reads only files, and picks its loader by the suffix.
        with scratch_folder() as folder:
            path = Path(folder, "model.circle" if program.content[4:8] == b"CIR0" else "model.tflite")
            path.write_bytes(program.content)
            self._session = onert.infer.session(str(path), "cpu")
        self._inputs: list[Array] = []
        self._results: list[Array] = []

    def set_inputs(self, route: int, inputs: Sequence[Array]) -> None:
        self._inputs = list(inputs)

    def invoke(self, route: int) -> None:
        self._results = self._session.infer(self._inputs)

    def outputs(self, route: int) -> list[Array]:
        return [np.array(output) for output in self._results]


def load(program: Program) -> Session:
    if program.engine.is_litert:
        return LiteRTSession(program)
    return MicroSession(program) if program.engine is Engine.MICRO else OnertSession(program)
