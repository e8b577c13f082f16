"""Makes .tflite and .circle models smaller and faster, and checks each result in the real runtime.

The names below are imported on first use, so that the window and the child processes start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparsescope.analysis.extraction import extract as extract
    from sparsescope.data.samples import Samples as Samples
    from sparsescope.errors import SparsescopeError as SparsescopeError
    from sparsescope.export import optimize as optimize
    from sparsescope.findings import inspect as inspect
    from sparsescope.formats import read as read
    from sparsescope.pipeline import run_pipeline as run_pipeline
    from sparsescope.profiling.whole import profile as profile
    from sparsescope.recipe import Recipe as Recipe
    from sparsescope.runtime.comparison import compare as compare
    from sparsescope.runtime.measurement import measure as measure
    from sparsescope.runtime.verification import verify as verify

__version__ = "0.1.0"
_HOMES = {
    "Recipe": "recipe",
    "Samples": "data.samples",
    "SparsescopeError": "errors",
    "compare": "runtime.comparison",
    "extract": "analysis.extraction",
    "inspect": "findings",
    "measure": "runtime.measurement",
    "optimize": "export",
    "profile": "profiling.whole",
    "read": "formats",
    "run_pipeline": "pipeline",
    "verify": "runtime.verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
