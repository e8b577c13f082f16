"""Refuses a glob in `only=` or `skip=` that names nothing, since a slip there silently changes the wrong layers."""

import difflib

from sparsescope.analysis.names import names_of
from sparsescope.errors import PassError
from sparsescope.model import Model
from sparsescope.model.weights import weights_of
from sparsescope.passes.base import RAW, Globs, Pass
from sparsescope.text import printable, shorten

_OFFERED = 3


def require_matches(step: Pass, model: Model, source: Model) -> None:
    """A tensor that an earlier pass removed from `model` still counts, so that steps can be reordered."""
    for option in step.selecting_options:
        for pattern in getattr(step, option):
            if not _matches(pattern, model) and not _matches(pattern, source):
                names = ", ".join(shorten(name, 120) for name in _nearest(pattern, model))
                offer = f"; the nearest names are {names}" if names else ""
                raise PassError(f"{step.name}: {option}={shorten(printable(pattern))} matches no tensor{offer}")


def _matches(pattern: str, model: Model) -> bool:
    globs = Globs((pattern,), model)
    return any(globs.match(tensor, number) for number, graph in enumerate(model.subgraphs) for tensor in graph.tensors)


def _nearest(pattern: str, model: Model) -> list[str]:
    """Names that contain the pattern's text come first, and filters before other tensors."""
    text = pattern.removeprefix(RAW).strip("*").lower()[:100]
    filters = [weight.tensor for weight in weights_of(model) if weight.is_filter]
    layers = [] if pattern.startswith(RAW) else [names_of(model).tensor(tensor) for tensor in filters]
    names = list(dict.fromkeys([*layers, *(tensor.label for tensor in (*filters, *model.tensors.values()))]))
    containing = [name for name in names if text in name.lower()]
    return containing[:_OFFERED] or difflib.get_close_matches(text, names, _OFFERED, cutoff=0)
