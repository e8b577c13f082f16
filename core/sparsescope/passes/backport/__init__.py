"""Rewrites a model for an older release of TensorFlow Lite."""

import re
from dataclasses import dataclass, replace

from sparsescope.errors import PassError
from sparsescope.formats import serialize
from sparsescope.model import Model, Op
from sparsescope.model.kinds import Release, needed_version
from sparsescope.model.kinds.versions import since
from sparsescope.model.releases import OFFSET_BUFFERS_RELEASE, Need, file_needs, needs_of, op_needs, release_text
from sparsescope.passes.backport.layers import Layers, Refusal
from sparsescope.passes.base import LEFT_OUT, Effect, Job, Pass, option

_VERSION = re.compile(r"[12]\.[0-9]{1,3}(\.[0-9]{1,3})?")


@dataclass(frozen=True, kw_only=True)
class Backport(Pass):
    name = "backport"
    summary = "Rewrite what an older TensorFlow Lite refuses or gets wrong, and name what cannot be rewritten"
    effect = Effect.LOSSLESS
    when_idle = "that release runs the model as it is"

    version: str = option(
        "2.13",
        "The release of TensorFlow Lite that must run the result",
        label="Oldest release",
        examples=("2.8", "2.13", "2.16"),
        alias="to",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.version, str) and _VERSION.fullmatch(self.version)):
            raise PassError(
                f"{self.name}: version must be a TensorFlow Lite release such as 2.13, not {self.version!r}"
            )

    @property
    def release(self) -> Release:
        (release,) = since(self.version)
        assert release is not None
        return release

    def unmet(self, model: Model) -> list[Need]:
        """What the release lacks for an export of the model, which has none of its source file's habits."""
        needs = needs_of(replace(model))
        if serialize(model).has_offset_buffers:
            needs.append(Need("a file over 2 GB", OFFSET_BUFFERS_RELEASE))
        return [need for need in needs if not need.is_met_by(self.release)]

    def apply(self, job: Job) -> None:
        self._mend_file(job)
        layers = Layers(job, self.release)
        for op in job.model.ops.values():
            need = self._first_unmet(job.model, op)
            if need is None:
                continue
            subject = job.model.result(op)
            if subject is None:
                job.note(job.model.op_label(op), _lacking(need))
            elif not job.selects(subject, job.model.operand(op, 1), job.model.operand(op, 2)):
                job.skipped(subject, LEFT_OUT, op=op)
            else:
                try:
                    job.applied(subject, self._rewrite(job, layers, op), op=op)
                except Refusal as refusal:
                    job.skipped(subject, f"{_lacking(need)}, and {refusal}", op=op)

    def _first_unmet(self, model: Model, op: Op) -> Need | None:
        return next((need for need in op_needs(model, op) if not need.is_met_by(self.release)), None)

    def _rewrite(self, job: Job, layers: Layers, op: Op) -> str:
        lowered = replace(op, version=needed_version(job.model, op))
        if self._first_unmet(job.model, lowered):
            return layers.rewrite(op)
        job.edit.set_op(lowered)
        return f"marked as version {lowered.version}, which is all that it needs, instead of {op.version}"

    def _mend_file(self, job: Job) -> None:
        """The writer has none of these habits, so it is enough that the result is no longer the source file."""
        for need in file_needs(job.model):
            if need.is_met_by(self.release):
                continue
            is_too_large = need.release == OFFSET_BUFFERS_RELEASE and serialize(job.model).has_offset_buffers
            if need.release is None or is_too_large:
                job.note("file", _lacking(need) + ", and a file over 2 GB cannot do without them" * is_too_large)
            else:
                job.replace_model(job.model)
                job.note("file", f"no longer has {need}", applied=True)


def _lacking(need: Need) -> str:
    return f"{need} takes release {release_text(need.release)}" if need.release else f"no known release has {need}"
