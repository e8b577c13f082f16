"""A source model and a tuple of passes. Preview, undo, recipes and export all derive from it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from sparsescope.analysis.zeros import summarize
from sparsescope.errors import PassError, WriteError
from sparsescope.formats import Image, image_of, serialize
from sparsescope.model import Model
from sparsescope.model.graph import FileFormat
from sparsescope.model.weights import Weight, weights_of
from sparsescope.passes import Effect, Pass, Record, parse_pass
from sparsescope.passes.base import strongest
from sparsescope.passes.globs import require_matches
from sparsescope.progress import checkpoint
from sparsescope.targets import Target, default_target, target_named

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples


class Stage(NamedTuple):
    """One pass that has run."""

    step: Pass
    before: Model
    model: Model
    records: tuple[Record, ...]
    # From the options and from what the pass did.
    effect: Effect = Effect.LOSSLESS
    # The data that it was fitted on, if any.
    samples: "Samples | None" = None

    @property
    def changed(self) -> bool:
        return self.model is not self.before


@dataclass(frozen=True, eq=False)
class Result:
    source: Model
    target: Target
    format: FileFormat
    stages: tuple[Stage, ...]
    # Whether the export is the source file's own bytes.
    is_copy: bool = False

    @cached_property
    def model(self) -> Model:
        """The model as it is exported."""
        model = self.stages[-1].model if self.stages else self.source
        if self.target.needs_tidy_file and not all(tensor.has_name for tensor in model.tensors.values()):
            graphs = (
                replace(graph, tensors=tuple(replace(tensor, has_name=True) for tensor in graph.tensors))
                for graph in model.subgraphs
            )
            model = replace(model, subgraphs=tuple(graphs))
        return model if model.format == self.format else replace(model, format=self.format)

    @property
    def effect(self) -> Effect:
        """The strongest effect among the passes that changed anything."""
        return strongest(stage.effect for stage in self.stages)

    def is_fitted_on(self, samples: "Samples | None") -> bool:
        return samples is not None and any(stage.changed and stage.samples is samples for stage in self.stages)

    def followed_by(
        self, passes: Iterable[Pass], samples: "Samples | None" = None, known: Iterable[Stage] = ()
    ) -> "Result":
        """This pipeline with further passes. Stages among `known` are reused."""
        stages = [*self.stages, *_run(self.source, self.stages, passes, self.target, samples, list(known))]
        return Result(self.source, self.target, self.format, tuple(stages))

    def image(self) -> Image:
        """The exact bytes of the export. Raises WriteError if there can be none."""
        for stage in self.stages:
            if stage.step.needs_format not in (None, self.format):
                raise WriteError(
                    f"only a .{stage.step.needs_format} file can hold what {stage.step.name} writes; "
                    f"LiteRT refuses it. Export as .{stage.step.needs_format}"
                )
        image = image_of(self.source) if self.is_copy else serialize(self.model)
        if image.has_offset_buffers and not self.target.has_offset_buffers:
            raise WriteError(f"a file over 2 GB needs offset buffers, which {self.target.title} cannot read")
        return image

    def never_larger(self) -> "Result":
        """For an unchanged model that aligning its buffers would grow, a result that copies the file."""
        is_unchanged = self.model is self.source and not self.target.unreadable_habits(self.source)
        return replace(self, is_copy=True) if is_unchanged and self.image().size > image_of(self.source).size else self

    def require_sound(self) -> None:
        """Raise WriteError if the export would carry a damaged tensor over from the source."""
        for weight in weights_of(self.source):
            if _may_be_damaged(weight) and (summary := summarize(weight)).is_damaged:
                raise WriteError(f"tensor {weight.tensor.label} is damaged: {summary.problem}")


def _may_be_damaged(weight: Weight) -> bool:
    tensor = weight.tensor
    return tensor.is_sparse or weight.shuffle is not None or tensor.stored_bytes != tensor.dense_bytes


def destination(
    source: Model, passes: Iterable[Pass], target: Target | str | None, file_format: FileFormat | None = None
) -> tuple[Target, FileFormat]:
    """The target and format of a result: as given, or else what its passes need, or else what suits the source."""
    needed = next((step.needs_format for step in passes if step.needs_format), None)
    file_format = file_format or needed or (target_named(target).format if target else source.format)
    return target_named(target) if target else default_target(file_format), file_format


def run_pipeline(
    source: Model,
    passes: Iterable[Pass | str] = (),
    target: Target | str | None = None,
    file_format: FileFormat | None = None,
    earlier: Result | None = None,
    samples: "Samples | None" = None,
) -> Result:
    """Run passes, or their specs, in order, fitting on `samples` where they can.

    The stages of `earlier` are reused as far as they still apply.
    """
    steps = [parse_pass(step) if isinstance(step, str) else step for step in passes]
    chosen, file_format = destination(source, steps, target, file_format)
    reusable = list(earlier.stages) if earlier and earlier.target is chosen else []
    return Result(source, chosen, file_format, tuple(_run(source, (), steps, chosen, samples, reusable)))


def _run(
    source: Model,
    done: Sequence[Stage],
    steps: Iterable[Pass],
    target: Target,
    samples: "Samples | None",
    reusable: list[Stage],
) -> Iterator[Stage]:
    model = done[-1].model if done else source
    for step in steps:
        data = samples if step.uses_data else None
        stage = next(
            (old for old in reusable if old.before is model and old.step == step and old.samples is data), None
        )
        if stage is None:
            checkpoint(f"Running {step.name}")
            require_matches(step, model, source)
            # An earlier pass may have changed the types or the metadata that say what the data means.
            meant = data.meant_for(source) if data else None
            try:
                stage = Stage(step, model, *step.run(model, target, meant), data)
            except MemoryError:
                raise PassError(f"{step.name}: the result does not fit in memory") from None
        yield stage
        model = stage.model
