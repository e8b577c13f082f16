"""The part of a profile that needs no runtime."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sparsescope.analysis.cost import weight_ram_bytes
from sparsescope.analysis.file_parts import Part, file_parts
from sparsescope.analysis.names import names_of
from sparsescope.analysis.op_costs import known_multiply_adds, live_bytes, reachable_ops, weight_bytes
from sparsescope.data.feed import Feed
from sparsescope.data.made_up import likely_shapes
from sparsescope.data.samples import Samples
from sparsescope.formats import image_of
from sparsescope.model import Model
from sparsescope.model.entries import EntryPoint, entries_of
from sparsescope.model.shapes import Shapes, infer
from sparsescope.pipeline import Result, run_pipeline
from sparsescope.profiling.figures import OpProfile, Profile, SignatureProfile, known_sum
from sparsescope.progress import checkpoint
from sparsescope.runner.programs import engine_for
from sparsescope.sparse.layout import Shape
from sparsescope.targets import Target


class Sizes(NamedTuple):
    """The shapes of an entry point's inputs, by tensor id, and where they come from."""

    shapes: Mapping[int, Shape]
    origin: str

    @classmethod
    def of_feed(cls, feed: Feed, samples: Samples | None) -> "Sizes":
        """`samples` is the data that the feed reads, or None if it is made up."""
        shapes = {t.id: array.shape for (_, t), array in zip(feed.entry.inputs, feed.read([0])[0], strict=True)}
        return cls(shapes, f"the first sample of {samples.label}") if samples else cls.made_up(feed.entry, shapes)

    @classmethod
    def made_up(cls, entry: EntryPoint, shapes: Mapping[int, Shape]) -> "Sizes":
        is_stored = all(shapes[tensor.id] == tensor.shape for _, tensor in entry.inputs)
        return cls(shapes, f"made-up inputs of {'the stored' if is_stored else 'made-up'} sizes")


def count(subject: Model | Result, samples: Samples | None = None, *, target: Target | str | None = None) -> Profile:
    """A profile without times. Shapes are those of the data, or else the likeliest that the shape rules accept."""
    return count_at(as_result(subject, target), samples, {})


def as_result(subject: Model | Result, target: Target | str | None) -> Result:
    if isinstance(subject, Model):
        return run_pipeline(subject, (), target)
    if not target:
        return subject
    # Passes may do otherwise for another target, so they run again, fitted on the same data.
    steps = [stage.step for stage in subject.stages]
    fitted_on = next((stage.samples for stage in subject.stages if stage.samples is not None), None)
    return run_pipeline(subject.source, steps, target, earlier=subject, samples=fitted_on)


def count_at(result: Result, samples: Samples | None, run: Mapping[int, Sizes]) -> Profile:
    """`run` has, by subgraph, the sizes that are known to be run."""
    model, entries = result.model, entries_of(result.model)
    sizes = [run.get(entry.subgraph) or _likely_sizes(result, entry, samples) for entry in entries]
    shapes = shapes_at(model, sizes)
    checkpoint("Counting what each op costs")
    weights, ops = weight_bytes(model, model.ops.values()), {}
    for number, graph in enumerate(model.subgraphs):
        for position, (op, live) in enumerate(zip(graph.ops, live_bytes(model, graph, shapes), strict=True)):
            macs = known_multiply_adds(model, op, shapes)
            ops[op.id] = OpProfile(op, number, position, names_of(model).op(op), macs, weights[op.id], live)
    signatures = tuple(_signature(model, *pair, ops) for pair in zip(entries, sizes, strict=True))
    return Profile(model, result.target, _parts_of(result), weight_ram_bytes(model, result.target), signatures, ops)


_known_parts: WeakKeyDictionary[Result, dict[Part, int]] = WeakKeyDictionary()


def _parts_of(result: Result) -> dict[Part, int]:
    """This reads the whole file again, and the window counts a result both before and after it is timed."""
    if result not in _known_parts:
        _known_parts[result] = file_parts(result.never_larger().image() if result.stages else image_of(result.source))
    return _known_parts[result]


def shapes_at(model: Model, sizes: Sequence[Sizes]) -> Shapes:
    given = {tensor: shape for found in sizes for tensor, shape in found.shapes.items()}
    return infer(model, {tensor: shape for tensor, shape in given.items() if shape != model.tensors[tensor].shape})


def _likely_sizes(result: Result, entry: EntryPoint, samples: Samples | None) -> Sizes:
    model = result.model
    if samples and (feed := samples.meant_for(result.source).feed(model, entry)):
        return Sizes.of_feed(feed, samples)
    inputs = [tensor.id for _, tensor in entry.inputs]
    *likely, stored = (Sizes.made_up(entry, dict(zip(inputs, s, strict=True))) for s in likely_shapes(model, entry))
    if not engine_for(result.target).is_litert:  # the others cannot resize
        return stored
    return next((sizes for sizes in likely if not _misfits(model, entry, sizes)), stored)


def _misfits(model: Model, entry: EntryPoint, sizes: Sizes) -> bool:
    misfit = shapes_at(model, [sizes]).misfit
    return misfit is not None and misfit.op in reachable_ops(model, entry.subgraph)


def _signature(model: Model, entry: EntryPoint, sizes: Sizes, ops: Mapping[int, OpProfile]) -> SignatureProfile:
    reached = reachable_ops(model, entry.subgraph)
    live = [ops[op.id].live_bytes for op in model.subgraphs[entry.subgraph].ops]
    return SignatureProfile(
        entry.label,
        entry.subgraph,
        sizes.origin,
        {name: sizes.shapes.get(tensor.id, tensor.shape) for name, tensor in entry.inputs},
        known_sum(ops[op.id].macs for op in reached),
        sum(weight_bytes(model, reached).values()),
        None if None in live else max(filter(None, live), default=0),
    )
