"""What every pass is: a frozen dataclass of options that edits a model and says what it did."""

import fnmatch
import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from sparsescope.analysis.names import inherit, names_of
from sparsescope.errors import PassError, TensorError
from sparsescope.model import Metadata, Model, Op, Tensor
from sparsescope.model.biases import bias_place
from sparsescope.model.edit import Edit
from sparsescope.model.graph import FileFormat
from sparsescope.model.metadata import carry_over
from sparsescope.model.weights import COMPRESSION_METADATA, Weight, weights_of
from sparsescope.passes.chain_guard import defuse
from sparsescope.progress import checkpoint
from sparsescope.targets import LITERT, Target, target_named
from sparsescope.targets.sparse_chains import wrong_chains
from sparsescope.text import size

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples

LEFT_OUT = "left out by only= or skip="
# Begins a pattern that is for raw tensor names alone.
RAW = "raw:"
PACKED = "its weights are stored for TFLM_DECODE; put densify before this step"
_Value = TypeVar("_Value")


class Effect(Enum):
    """What a pass does to the model's outputs, from the weakest to the strongest."""

    LOSSLESS = "Outputs stay the same."
    CLOSE = "Outputs stay close; the difference is measured."
    CHANGES = "Outputs change on purpose; the difference is measured."


def strongest(effects: Iterable[Effect]) -> Effect:
    return max(effects, key=list(Effect).index, default=Effect.LOSSLESS)


class Record(NamedTuple):
    """What happened to one candidate, and why. `key` is the tensor that `skip=` must name to leave it out."""

    subject: str
    applied: bool
    reason: str
    tensor: int | None = None
    op: int | None = None
    bytes_before: int = 0
    bytes_after: int = 0
    key: int | None = None

    def layer(self, model: Model) -> str:
        """The subject by its layer name in the model that the pass read."""
        if self.op is not None and self.op in model.ops:
            return names_of(model).op(model.ops[self.op])
        tensor = None if self.tensor is None else model.tensors.get(self.tensor)
        return names_of(model).tensor(tensor) if tensor else self.subject

    @property
    def change(self) -> str:
        if self.applied and self.bytes_before != self.bytes_after:
            return f"{size(self.bytes_before)} → {size(self.bytes_after)}"
        return "applied" if self.applied else "skipped"


class Outcome(NamedTuple):
    model: Model
    records: tuple[Record, ...]
    effect: Effect = Effect.LOSSLESS


def option(
    default: _Value,
    help: str,
    *,
    label: str = "",
    examples: tuple[str, ...] = (),
    is_rare: bool = False,
    least: float | None = None,
    most: float | None = None,
    alias: str = "",
) -> _Value:
    """A field of a pass. The window's forms, specs, recipes and --help are all made from these.

    A form names it by `label`, offers `examples` where any text may be typed, and folds it away if it `is_rare`.
    """
    described = {"label": label, "examples": examples, "is_rare": is_rare, "least": least, "most": most}
    return field(default=default, metadata={"help": help, "alias": alias, **described})


def selector(model: Model, tensor: Tensor) -> str:
    """What to put in `only=` or `skip=` to name this tensor and no other."""
    namesakes = sum(other.name == tensor.name for other in model.tensors.values())
    if tensor.index is None or (tensor.name and tensor.name.isprintable() and namesakes == 1):
        return RAW + glob.escape(tensor.name)
    return tensor.aliases(model.places[tensor.id][0])[-1]


class _Patterns:
    def __init__(self, patterns: list[str]) -> None:
        self._exact = set(patterns)
        wild = [fnmatch.translate(pattern) for pattern in patterns if glob.has_magic(pattern)]
        self._wild = re.compile("|".join(wild)) if wild else None

    def match(self, exactly: Iterable[str], by_glob: Iterable[str]) -> bool:
        return not self._exact.isdisjoint(exactly) or (self._wild is not None and any(map(self._wild.match, by_glob)))


class Globs:
    """Picks a model's tensors by raw name, layer name or module."""

    def __init__(self, patterns: tuple[str, ...], model: Model) -> None:
        self._model = model
        self._raw = _Patterns([pattern.removeprefix(RAW) for pattern in patterns])
        for_layers = [pattern for pattern in patterns if not pattern.startswith(RAW)]
        self._layers = _Patterns(for_layers) if for_layers else None

    def match(self, tensor: Tensor, subgraph: int) -> bool:
        if self._raw.match(tensor.aliases(subgraph), [tensor.name]):
            return True
        if self._layers is None:
            return False
        names, weight = names_of(self._model), weights_of(self._model).behind.get(tensor.id)
        # Converters merge equal biases. Picking one layer must not pick the others through theirs.
        if weight and len(weight.uses) > 1 and len(tensor.shape) < 2:
            return self._layers.match([names.weight(weight)], [])
        selectors = names.selectors(tensor)
        return self._layers.match(selectors, selectors)


class Job:
    """One run of a pass: the model that it reads, its changes and its records."""

    def __init__(self, model: Model, target: Target, step: "Pass", samples: "Samples | None" = None) -> None:
        self.model = model
        # The user's data, if there is any and the pass uses it.
        self.samples = samples if step.uses_data else None
        self.target = target
        self.weights = weights_of(model)
        self.edit = Edit(model)
        self.records: list[Record] = []
        self._only = Globs(step.only, model) if step.only else None
        self._skip = Globs(step.skip, model) if step.skip else None
        # What the changes do to the outputs. It starts as the pass's usual effect.
        self.effect = self._usual_effect = step.effect

    def changes_rounding(self) -> None:
        """Says that some op now rounds in another way, so that the outputs are only close."""
        self.effect = strongest((self.effect, Effect.CLOSE))

    def selects(self, *tensors: Tensor | None) -> bool:
        """Whether `only` and `skip` let the pass touch what these tensors stand for."""
        if self._only is None and self._skip is None:
            return True
        named = [(tensor, self.model.places[tensor.id][0]) for tensor in tensors if tensor]
        if self._skip and any(self._skip.match(*item) for item in named):
            return False
        return self._only is None or any(self._only.match(*item) for item in named)

    def selects_weight(self, weight: Weight) -> bool:
        """A filter also goes by the names of its layer's bias and result."""
        if self._only is None and self._skip is None:
            return True
        model = self.model
        names = [weight.tensor, *map(model.result, weight.chain)]
        for use in weight.uses:
            if use.is_filter:
                op, slot = bias_place(model, use.op)
                names += [model.result(use.op), model.result(op), model.operand(op, slot)]
        return self.selects(*names)

    def applied(self, tensor: Tensor, reason: str, *, op: Op | None = None, after: int | None = None) -> None:
        """`after` defaults to what the tensor now takes in the edit."""
        after = self.edit.tensor(tensor.id).stored_bytes if after is None else after
        self._record(tensor, True, reason, op, after)

    def skipped(self, tensor: Tensor, reason: str, *, op: Op | None = None) -> None:
        self._record(tensor, False, reason, op, tensor.stored_bytes)

    def note(self, subject: str, reason: str, *, applied: bool = False) -> None:
        self.records.append(Record(subject, applied, reason))

    def replace_model(self, model: Model, new_metadata: tuple[Metadata, ...] = ()) -> None:
        """For a pass that rebuilds the whole model, in place of changes through `edit`."""
        model, dropped = carry_over(self.model, model)
        self.edit = Edit(replace(model, metadata=model.metadata + new_metadata))
        self.edit.dropped_metadata = dropped

    def finish(self) -> Model:
        model = self.edit.finish()
        self._note_dropped(self.edit)
        return model

    def guard_chains(self, model: Model) -> Model:
        """Any change to a model with DENSIFY can tip it into a sparse chain that is wrong on Arm."""
        if not (self.target.has_xnnpack and (chains := wrong_chains(model))):
            return model
        edit = Edit(model)
        for chain in chains:
            assert chain.breaker is not None
            defuse(edit, chain)
            reason = (
                "split in two, so that XNNPACK on Arm starts no sparse chain here: "
                f"{model.op_label(chain.breaker)} breaks the chain, which would give wrong numbers"
            )
            self.note(model.op_label(chain.pads[0]), reason, applied=True)
        guarded = edit.finish()
        self._note_dropped(edit)
        return guarded

    def _note_dropped(self, edit: Edit) -> None:
        for name in edit.dropped_metadata:
            self.note(name, "dropped, because the plan no longer holds for the changed tensors", applied=True)

    def take_back(self, reason: str) -> None:
        """Undo every change, and mark each record that claimed one as skipped."""
        self.edit = Edit(self.model)
        self.effect = self._usual_effect
        self.records = [
            record._replace(applied=False, reason=reason, bytes_after=record.bytes_before) if record.applied else record
            for record in self.records
        ]

    def _record(self, tensor: Tensor, applied: bool, reason: str, op: Op | None, after: int) -> None:
        checkpoint()
        subject, key = tensor.label, tensor.id
        if op is not None:
            subject, key = (
                f"{self.model.op_label(op)}: {subject}",
                op.output if op.output is not None else key,
            )
        record = Record(subject, applied, reason, tensor.id, op.id if op else None, tensor.stored_bytes, after, key)
        self.records.append(record)


@dataclass(frozen=True, kw_only=True)
class Pass(ABC):
    name: ClassVar[str]
    summary: ClassVar[str]
    # The usual effect. That of one run is in its outcome.
    effect: ClassVar[Effect]
    # Said when the model has no candidate at all.
    when_idle: ClassVar[str]
    # Whether ops see the very same constants afterwards, which can be checked without a runtime.
    keeps_weights: ClassVar[bool] = False
    # Whether it mends a wrong sparse chain even when it has nothing else to do.
    mends_chains: ClassVar[bool] = False
    # Whether it can work on a model whose weights TFLM_DECODE expands.
    sees_through_decode: ClassVar[bool] = False
    needs_format: ClassVar[FileFormat | None] = None
    # The options whose globs must each name something in the model.
    selecting_options: ClassVar[tuple[str, ...]] = ("only", "skip")

    only: tuple[str, ...] = option(
        (), "Touch only these layers, modules or tensors; * stands for any text", label="Only these layers"
    )
    skip: tuple[str, ...] = option(
        (), "Leave out these layers, modules or tensors; * stands for any text", label="Skip these layers"
    )

    def __post_init__(self) -> None:
        for name, described in self.__dataclass_fields__.items():
            least, most = described.metadata.get("least"), described.metadata.get("most")
            value: Any = getattr(self, name, None)
            if least is not None and value is not None and not least <= value <= most:
                raise PassError(f"{self.name}: {name} must be from {least:g} to {most:g}, not {value:g}")
            if described.default == ():
                object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))

    @abstractmethod
    def apply(self, job: Job) -> None:
        """Make changes through `job.edit`, and record each candidate."""

    @property
    def uses_data(self) -> bool:
        """Whether the result depends on the user's data."""
        return False

    def start(self, model: Model, target: Target | str = LITERT, samples: "Samples | None" = None) -> Job:
        return Job(model, target_named(target), self, samples)

    def run(self, model: Model, target: Target | str = LITERT, samples: "Samples | None" = None) -> Outcome:
        """The new model, which is `model` itself if nothing changed, and a record per candidate."""
        job = self.start(model, target, samples)
        if model.find_metadata(COMPRESSION_METADATA):
            job.note("model", "its weights are compressed for TFLite Micro; optimize before compressing")
            return Outcome(model, tuple(job.records))
        if job.weights.are_packed and not self.sees_through_decode:
            job.note("model", PACKED)
            return Outcome(model, tuple(job.records))
        try:
            self.apply(job)
        except TensorError as error:
            raise PassError(f"{self.name}: {_name_damage(job, error)}") from error
        result = job.finish()
        if result is not model or self.mends_chains:
            result = job.guard_chains(result)
        inherit(result, model)
        if not job.records:
            job.note("model", self.when_idle)
        return Outcome(result, tuple(job.records), Effect.LOSSLESS if result is model else job.effect)


def _name_damage(job: Job, error: TensorError) -> str:
    for weight in job.weights:
        try:
            weight.numbers()
        except TensorError as found:
            if str(found) == str(error):
                return f"tensor {weight.tensor.label} cannot be read: {error}"
    return f"a tensor cannot be read: {error}"
