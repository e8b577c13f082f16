"""What the worker threads make for the document. Nothing here touches Qt."""

from collections import Counter
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sparsescope.analysis.diff import Diff, diff
from sparsescope.analysis.extraction import find_weights
from sparsescope.analysis.zeros import WeightSummary, summaries
from sparsescope.errors import PassError, SparsescopeError, WriteError
from sparsescope.formats import read
from sparsescope.model import Model
from sparsescope.model.weights import Weight, weights_of
from sparsescope.pipeline import Result, run_pipeline
from sparsescope.progress import checkpoint
from sparsescope.recipe import Recipe
from sparsescope.targets import target_named
from sparsescope_resources import Example

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples


class Request(NamedTuple):
    path: Path
    member: str | None = None
    recipe: Recipe = Recipe()
    inputs: Path | None = None
    select: str | None = None
    example: Example | None = None

    @classmethod
    def of_example(cls, example: Example, recipe: Recipe = Recipe()) -> "Request":  # noqa: B008
        target = recipe.target or (target_named(example.target) if example.target else None)
        return cls(example.path, None, Recipe(recipe.steps, target), example.inputs_path, example=example)

    @property
    def name(self) -> str:
        return f"{self.path.name} › {self.member}" if self.member else self.path.name


class Selection(NamedTuple):
    op: int | None = None
    tensor: int | None = None


class Side(NamedTuple):
    """A model with its zeros counted and its indexes built, so that the GUI thread only looks things up."""

    model: Model
    summaries: dict[int, WeightSummary]

    @classmethod
    def of(cls, model: Model) -> "Side":
        checkpoint("Counting zeros")
        _ = model.places, model.readers, model.producers
        return cls(model, summaries(model))

    def weight_of(self, selection: Selection) -> Weight | None:
        return None if selection.tensor is None else weights_of(self.model).behind.get(selection.tensor)

    def selecting_tensor(self, tensor: int) -> Selection:
        weight = weights_of(self.model).behind.get(tensor)
        if weight:
            return Selection(weight.uses[0].op.id if weight.uses else None, weight.id)
        readers, producer = self.model.readers.get(tensor), self.model.producers.get(tensor)
        return Selection(producer.id if producer else readers[0][0].id if readers else None, tensor)

    def selecting_op(self, op_id: int) -> Selection:
        """The op with its largest weights, if it has any worth a heatmap."""
        op, weights = self.model.ops[op_id], weights_of(self.model)
        constants = [weight.tensor for slot in range(len(op.inputs)) if (weight := weights.of(op, slot))]
        largest = max(constants, key=lambda tensor: (tensor.elements, len(tensor.shape)), default=None)
        return Selection(op_id, largest.id if largest and largest.elements > 8 else None)


class Scene(NamedTuple):
    """The two models on show. Without passes they are the same object."""

    before: Side
    after: Side
    diff: Diff

    @classmethod
    def of(cls, before: Side, after: Model) -> "Scene":
        if after is before.model:
            return cls(before, before, Diff({}, {}))
        return cls(before, Side.of(after), diff(before.model, after))

    def counterparts(self, selection: Selection) -> tuple[Weight | None, Weight | None]:
        """The selected weight before and after. If a pass gave the op a copy, that is the one after."""
        old, new = self.before.weight_of(selection), self.after.weight_of(selection)
        known, other = (old, self.after.model) if old else (new, self.before.model)
        use = next((use for use in known.uses if use.op.id == selection.op), None) if known else None
        if use is None or use.op.id not in other.ops:
            return old, new
        twin = weights_of(other).of(other.ops[use.op.id], use.slot)
        return (old, twin or new) if old else (twin, new)


class Preview(NamedTuple):
    """`size` is that of the export. If there can be none, `error` says why."""

    result: Result
    size: int | None = None
    error: str = ""


class Opened(NamedTuple):
    request: Request
    stamp: tuple[int, int] | None
    preview: Preview
    scene: Scene
    samples: "Samples | None"
    selection: Selection


def common_scope(side: Side) -> str:
    names = [summary.weight.tensor.label for summary in islice(side.summaries.values(), 300)]
    scopes = Counter(name[: end + 1] for name in names for end, char in enumerate(name[:80]) if char == "/")
    return max((scope for scope, count in scopes.items() if count > max(3, len(names) / 2)), key=len, default="")


def stamp_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def make_preview(source: Model, recipe: Recipe, samples: "Samples | None", earlier: Result | None = None) -> Preview:
    try:
        result = run_pipeline(source, recipe.passes, recipe.target, earlier=earlier, samples=samples)
    except PassError as error:
        return Preview(run_pipeline(source, (), recipe.target), error=str(error))
    if not result.stages and result.format == source.format:
        return Preview(result)
    try:
        result.require_sound()
        return Preview(result, result.image().size)
    except WriteError as error:
        return Preview(result, error=str(error))


def model_at(result: Result, stage: int | None) -> Model:
    """The model after so many stages, or after all."""
    return result.stages[:stage][-1].model if result.stages[:stage] else result.source


def load_samples(path: Path, model: Model) -> "Samples":
    from sparsescope.data.samples import Samples

    return Samples.load_for(model, path)


def open_model(request: Request) -> Opened:
    stamp = stamp_of(request.path)
    source = Side.of(read(request.path, request.member))
    samples = load_samples(request.inputs, source.model) if request.inputs else None
    preview = make_preview(source.model, request.recipe, samples)
    scene = Scene.of(source, model_at(preview.result, None))
    selection = _named(scene, request.select) if request.select is not None else _most_to_gain(source)
    return Opened(request, stamp, preview, scene, samples, selection)


def _named(scene: Scene, name: str) -> Selection:
    for side in (scene.after, scene.before):
        found = [t.id for t in side.model.tensors.values() if name in (t.name, t.label)]
        if found := found or [weight.id for weight in find_weights(side.model, name)]:
            return side.selecting_tensor(found[0])
    raise SparsescopeError(f"the model has no tensor {name!r}; `sparsescope inspect` lists them")


def _most_to_gain(side: Side) -> Selection:
    def gain(summary: WeightSummary) -> tuple[bool, int, int]:
        return summary.zeros is not None, summary.wasted_bytes, summary.weight.tensor.elements

    best = max(side.summaries.values(), key=gain, default=None)
    return side.selecting_tensor(best.weight.id) if best else Selection()
