"""What the worker threads make for the document. Nothing here touches Qt."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sparsescope.analysis.extraction import find_weights
from sparsescope.analysis.zeros import WeightSummary
from sparsescope.errors import InputError, PassError, SparsescopeError, WriteError
from sparsescope.formats import read
from sparsescope.model import Model
from sparsescope.pipeline import Result, run_pipeline
from sparsescope.recipe import Recipe
from sparsescope.targets import Target, target_named
from sparsescope_resources import Example
from sparsescope_viewer.state.data import DataRequest, Loaded
from sparsescope_viewer.state.scene import Scene, Selection, Side

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples


class Request(NamedTuple):
    path: Path
    member: str | None = None
    recipe: Recipe = Recipe()
    data: DataRequest | None = None
    select: str | None = None
    example: Example | None = None

    @classmethod
    def of_example(cls, example: Example, recipe: Recipe = Recipe()) -> "Request":  # noqa: B008
        target = recipe.target or (target_named(example.target) if example.target else None)
        data = DataRequest(example.inputs_path) if example.inputs_path else None
        return cls(example.path, None, Recipe(recipe.steps, target), data, example=example)

    @property
    def name(self) -> str:
        return f"{self.path.name} › {self.member}" if self.member else self.path.name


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
    data: Loaded | None
    selection: Selection
    # Data that does not suit the model does not keep it from opening.
    data_error: InputError | None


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


def open_model(request: Request, usual_target: Target | None = None) -> Opened:
    stamp = stamp_of(request.path)
    source = Side.of(read(request.path, request.member))
    if request.recipe.target is None and usual_target and usual_target.format == source.model.format:
        request = request._replace(recipe=Recipe(request.recipe.steps, usual_target))
    data, data_error = None, None
    try:
        data = request.data.load(source.model) if request.data else None
    except InputError as error:
        data_error = error.with_traceback(None)
    preview = make_preview(source.model, request.recipe, data.samples if data else None)
    scene = Scene.of(source, model_at(preview.result, None))
    selection = _named(scene, request.select) if request.select is not None else _most_to_gain(source)
    return Opened(request, stamp, preview, scene, data, selection, data_error)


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
