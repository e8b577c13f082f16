"""What each of a few passes would save, found by running it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from sparsescope.errors import SparsescopeError
from sparsescope.formats import image_of
from sparsescope.passes import Pass, Quantize, SparseEncode, Strip, TrimChannels
from sparsescope.pipeline import Result
from sparsescope.recipe import Recipe
from sparsescope_viewer.state.pipeline import with_fix

CANDIDATES: Mapping[Pass, str] = {
    TrimChannels(): "Cuts unused channels; same outputs",
    SparseEncode(): "Stores no zeros; same outputs",
    Strip(): "Drops names and notes; same outputs",
    Quantize(): "Stores int8 weights; outputs shift",
}
_LEAST_SHARE = 0.01


class Gain(NamedTuple):
    fix: Pass
    saved: int
    share: float


def gains(runners: Mapping[Pass | None, Callable[..., Result]]) -> list[Gain]:
    """`runners` has the present pipeline under None. The largest gain comes first."""
    found, present = [], runners[None]()
    # Writing a file anew can make it smaller by itself, which is no merit of any one pass.
    rewritten = present.image().size
    before = rewritten if present.stages else image_of(present.source).size
    for fix in (fix for fix in CANDIDATES if fix in runners):
        try:
            after = runners[fix]().image().size
        except SparsescopeError:  # this model or target cannot take it, so there is nothing to offer
            continue
        if min(before, rewritten) - after >= _LEAST_SHARE * before:
            found.append(Gain(fix, before - after, 1 - after / before))
    return sorted(found, key=lambda gain: -gain.saved)


def trial_recipes(recipe: Recipe) -> dict[Pass | None, Recipe]:
    """Without the passes that the pipeline has. Fitting takes long and hardly moves the size, so trials do none."""
    trials: dict[Pass | None, Recipe] = {None: recipe}
    for fix in CANDIDATES:
        if not any(step.name == fix.name for step in recipe.passes):
            trials[fix] = with_fix(recipe, replace(fix, fit=False) if isinstance(fix, Quantize) else fix)
    return trials
