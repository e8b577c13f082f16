"""The values that some tensors of a model take on data."""

import math
from collections.abc import Sequence

from sparsescope.data.feed import Feed
from sparsescope.data.values import to_real
from sparsescope.isolation import remote
from sparsescope.model import Model
from sparsescope.model.entries import subgraph_entry
from sparsescope.model.pieces import has_state, tapped
from sparsescope.progress import in_parts, parallel_map
from sparsescope.runner.engines import Array, Engine, load
from sparsescope.runner.programs import program_of, time_limit
from sparsescope.runner.work import call_for_a_while


def real_values(
    model: Model,
    feed: Feed,
    numbers: Sequence[int],
    tensors: list[int],
    engine: Engine = Engine.XNNPACK,
    *,
    in_halves: bool = False,
) -> list[list[Array]]:
    """For each tensor, its real values in each sample, from two children if `in_halves`. Raises SparsescopeError."""
    entry = feed.entry
    if not set(tensors).issubset(model.subgraphs[entry.subgraph].outputs):
        model = tapped(model, entry.subgraph, tensors)
    # The small runtimes take and give tensors only in the file's order.
    route = subgraph_entry(model, entry.subgraph)
    given = [tensor.id for _, tensor in entry.inputs]
    order = [given.index(tensor.id) for _, tensor in route.inputs]
    if engine.is_litert:
        route = route._replace(outputs=[("", model.tensors[tensor]) for tensor in tensors])
    program, places = program_of(model, engine, [route]), [tensor.id for _, tensor in route.outputs]

    def run(part: Sequence[int]) -> list[list[Array]]:
        with remote(load, program, seconds=time_limit(model, len(part))) as session:
            batches = ([[sample[place] for place in order] for sample in batch] for batch in feed.batches(part))
            return [outputs for batch in batches for outputs in session.call(call_for_a_while, 0, batch, math.inf)]

    parts = parallel_map(run, in_parts(numbers, 2 if in_halves and not has_state(model) else 1), is_slow=True)
    samples = [sample for part in parts for sample in part]
    return [[to_real(sample[places.index(t)], model.tensors[t]) for sample in samples] for t in tensors]
