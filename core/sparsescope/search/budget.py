"""How much a search may lose."""

import math
from dataclasses import dataclass

from sparsescope.errors import SparsescopeError


@dataclass(frozen=True)
class Budget:
    """One of: points of top-1 accuracy, or the share by which any output value may be off."""

    max_drop: float | None = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        if (self.max_drop is None) == (self.max_error is None):
            raise SparsescopeError("give one budget: --max-drop for a classifier, or --max-error for any other model")
        if self.max_drop is not None and not 0 <= self.max_drop <= 100:
            raise SparsescopeError(f"--max-drop is points of accuracy, from 0 to 100, not {self.max_drop:g}")
        if self.max_error is not None and not 0 <= self.max_error <= 1:
            raise SparsescopeError(f"--max-error is a share from 0 to 1, such as 0.05 or 5%, not {self.max_error:g}")

    @property
    def is_drop(self) -> bool:
        return self.max_drop is not None

    @property
    def share(self) -> float:
        return self.max_drop / 100 if self.max_drop is not None else self.max_error or 0.0

    def worded(self, share: float) -> str:
        if not math.isfinite(share):
            return "every output"
        return f"{100 * share:.3g} point{'s' * (share != 0.01)}" if self.is_drop else f"{100 * share:.3g}% error"

    def __str__(self) -> str:
        return self.worded(self.share)
