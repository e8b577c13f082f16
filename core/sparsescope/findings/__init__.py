"""What will fail or be wrong on a target, and why each layer is not smaller or faster there."""

from sparsescope.findings.advice import advice
from sparsescope.findings.faults import faults, lost_targets
from sparsescope.findings.finding import Finding
from sparsescope.findings.units import head_boundaries, head_labels, pattern_in
from sparsescope.model import Model
from sparsescope.targets import Target, default_target, target_named

__all__ = ["Finding", "advice", "faults", "head_boundaries", "head_labels", "inspect", "lost_targets", "pattern_in"]


def inspect(model: Model, target: Target | str | None = None) -> list[Finding]:
    """Errors, then warnings, then advice with the largest gain first."""
    chosen = target_named(target) if target else default_target(model.format)
    return faults(model, chosen) + advice(model, chosen)
