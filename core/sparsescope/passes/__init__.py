"""Transformations of a model. A new pass is one new file, a line in `registry`, and its name here."""

from typing import TYPE_CHECKING

from sparsescope.passes.base import Effect, Outcome, Pass, Record
from sparsescope.passes.registry import MODULES, PASSES, parse_pass, pass_class, spec_of

if TYPE_CHECKING:
    from sparsescope.passes.backport import Backport
    from sparsescope.passes.decompose_hybrid import DecomposeHybrid
    from sparsescope.passes.densify import Densify
    from sparsescope.passes.fix_shapes import FixShapes
    from sparsescope.passes.fold_dequantize import FoldDequantize
    from sparsescope.passes.plan_memory import PlanMemory
    from sparsescope.passes.prune import Prune
    from sparsescope.passes.quantize import Quantize
    from sparsescope.passes.shuffle import Shuffle
    from sparsescope.passes.sparse_encode import SparseEncode
    from sparsescope.passes.split_state import SplitState
    from sparsescope.passes.strip import Strip
    from sparsescope.passes.trim import TrimChannels
    from sparsescope.passes.unshuffle import Unshuffle

__all__ = [
    "PASSES",
    "Backport",
    "DecomposeHybrid",
    "Densify",
    "Effect",
    "FixShapes",
    "FoldDequantize",
    "Outcome",
    "Pass",
    "PlanMemory",
    "Prune",
    "Quantize",
    "Record",
    "Shuffle",
    "SparseEncode",
    "SplitState",
    "Strip",
    "TrimChannels",
    "Unshuffle",
    "parse_pass",
    "spec_of",
]


def __getattr__(name: str) -> type[Pass]:
    if name not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pass_class(name)
