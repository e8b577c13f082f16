"""Makes a model ready to send to a child."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pickle import PickleBuffer
from typing import Any

from sparsescope.analysis.cost import total_multiply_adds
from sparsescope.formats import Image, image_of
from sparsescope.model import Model
from sparsescope.model.entries import EntryPoint, subgraph_entry
from sparsescope.runner.engines import Engine, Program, Route
from sparsescope.targets import Target
from sparsescope.targets.micro_memory import aligned

# The time limit of a call to a child: this, plus what its work takes on a very slow kernel.
BASE_SECONDS = 60.0
_SLOWEST_OPERATIONS_PER_SECOND = 2e7
_LARGEST_ARENA = (1 << 31) - 1


class _Content:
    """Unpickles as the bytes of a file, without joining its pieces on this side."""

    def __init__(self, image: Image) -> None:
        self._image = image

    def __reduce__(self) -> tuple[Callable[..., bytes], tuple[Any, ...]]:
        return b"".join, ([PickleBuffer(memoryview(chunk).toreadonly()) for chunk in self._image.chunks],)


def engine_for(target: Target) -> Engine:
    return Engine[target.runtime.upper()] if target.runtime else Engine.XNNPACK


def program_of(
    model: Model, engine: Engine, entries: Sequence[EntryPoint] | None = None, image: Image | None = None
) -> Program:
    """A route per entry point, or else the first subgraph. `image` is the model's file, if it must be that one."""
    if model.format == "circle" and engine is not Engine.ONERT:
        model, image = replace(model, format="tflite"), None
    image = image or image_of(model)
    routes = [
        Route(entry.subgraph, *([model.places[t.id][1] for _, t in ports] for ports in (entry.inputs, entry.outputs)))
        for entry in ([subgraph_entry(model)] if entries is None else entries)
    ]
    scratch = sum(max(0, t.dense_bytes) + 256 for t in model.tensors.values() if t.buffer is None)
    # The tail starts at the end, so an odd size would show as used.
    return Program(engine, _Content(image), routes, min(_LARGEST_ARENA, aligned(2 * scratch + image.size + (1 << 20))))


def time_limit(model: Model, calls: int = 1) -> float:
    stored = sum(tensor.stored_bytes for tensor in model.tensors.values())
    return BASE_SECONDS + min(3600.0, (calls * total_multiply_adds(model) + stored) / _SLOWEST_OPERATIONS_PER_SECOND)
