"""One thing worth knowing about a model on a target."""

from typing import Literal, NamedTuple

from sparsescope.analysis.names import op_place
from sparsescope.model import Model, Op
from sparsescope.passes import Pass
from sparsescope.targets import Target

Severity = Literal["error", "warning", "advice"]


class Finding(NamedTuple):
    """An error means that the model will not run, or will give wrong results, on the target."""

    severity: Severity
    # Where it applies, such as "conv2d_1, op 3 (CONV_2D) and 2 more", and what is the matter there.
    place: str
    problem: str
    ops: tuple[int, ...] = ()
    tensor: int | None = None
    fix: Pass | None = None
    # Bytes that following the advice would save.
    gain: int = 0
    # Whether the runtime would run the model, and report nothing.
    is_silent: bool = False
    # "GPU" or "Arm" if it shows only on that back end of the target.
    backend: str = ""
    # Another target, on which `fix` would gain what the finding describes.
    target: Target | None = None
    # What mends it when there is no data, if `fix` needs some.
    fix_without_data: Pass | None = None

    def at(self, model: Model, group: list[Op]) -> "Finding":
        """This finding, placed at these ops."""
        if not group:
            return self
        more = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
        return self._replace(place=op_place(model, group[0]) + more, ops=tuple(op.id for op in group))

    @property
    def message(self) -> str:
        return f"{self.place}: {self.problem}" if self.place else self.problem
