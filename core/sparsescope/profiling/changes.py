"""Where a second model departs from a first, layer by layer."""

from sparsescope.analysis.matching import with_ids_of
from sparsescope.analysis.names import names_of
from sparsescope.data.samples import Samples
from sparsescope.errors import SparsescopeError
from sparsescope.isolation import warm_children
from sparsescope.model import Model
from sparsescope.passes import Effect
from sparsescope.pipeline import Result
from sparsescope.profiling.figures import LayerChange, LayerChanges
from sparsescope.runner.engines import Engine
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.comparison import comparing_bench
from sparsescope.runtime.layers import LayerError, layer_errors
from sparsescope.runtime.subjects import Subject

_SECONDS = 5.0
_MOST_SAMPLES = 128


@warm_children()
def compare_layers(first: Model, second: Model, samples: Samples | None = None) -> LayerChanges:
    """For models from different files. Raises InputError if they take different inputs."""
    second = with_ids_of(first, second)
    return layer_changes(first, second, comparing_bench(first, second, samples))


def pipeline_changes(result: Result, bench: Bench) -> LayerChanges:
    """Measured after the last pass that changes outputs, since a later trim would hide which channels are which."""
    lossy = [stage.model for stage in result.stages if stage.effect is not Effect.LOSSLESS]
    return layer_changes(result.source, result.model, bench, lossy[-1] if lossy else None)


def layer_changes(before: Model, after: Model, bench: Bench, stand_in: Model | None = None) -> LayerChanges:
    """For models that agree on ids. They run in LiteRT, without XNNPACK if they must.

    `stand_in` is run in place of `after`, and gives the same outputs.
    """
    problem = ""
    for engine in (Engine.XNNPACK, Engine.BUILTIN):
        try:
            errors = _errors(before, stand_in or after, bench, engine)
        except SparsescopeError as error:
            problem = problem or str(error)
            continue
        found: dict[int, LayerChange] = {}
        for layer in errors:
            op = after.ops.get(layer.op.id)
            # Of an op's several results, the worst stands for it.
            if op and (op.id not in found or layer.own.overall > found[op.id].own_error):
                figures = layer.running.overall, layer.own.overall
                found[op.id] = LayerChange(op, *after.places[op.id], names_of(after).op(op), *figures)
        compared = max((len(layer.own.by_sample) for layer in errors), default=0)
        return LayerChanges(tuple(found.values()), bench.describe_inputs(compared))
    return LayerChanges((), bench.describe_inputs(), problem)


def _errors(before: Model, after: Model, bench: Bench, engine: Engine) -> list[LayerError]:
    """For the entry points that the user's data is for, or else all."""
    old, new = (Subject(model).without_sparse_faults().for_engine(engine).model for model in (before, after))
    feeds = list(zip(bench.feeds_for(old), bench.feeds_for(new), strict=True))
    chosen = [number for number, feed in enumerate(bench.given) if feed] or range(len(feeds))
    seconds = _SECONDS / len(chosen)
    return [
        layer
        for number in chosen
        for layer in layer_errors(old, new, feeds[number], bench.orders[number][:_MOST_SAMPLES], engine, seconds)
    ]
