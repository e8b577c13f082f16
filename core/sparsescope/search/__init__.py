"""Finds the smallest or fastest pipeline that stays within a budget of accuracy, fitted and judged on data."""

from collections.abc import Callable
from typing import NamedTuple

from sparsescope.auto import Aim, choose, finishing_passes
from sparsescope.budgets import Room
from sparsescope.data.samples import Samples
from sparsescope.errors import InputError, SparsescopeError
from sparsescope.isolation import ChildError, warm_children
from sparsescope.passes import Pass
from sparsescope.pipeline import Result
from sparsescope.runtime.bench import Bench
from sparsescope.search import wording
from sparsescope.search.budget import Budget
from sparsescope.search.judge import Loss
from sparsescope.search.ladder import Plan
from sparsescope.search.strategy import Strategy
from sparsescope.search.trials import Point, Trial, Trials

__all__ = ["Budget", "Found", "Point", "search"]


class Found(NamedTuple):
    """If no pipeline meets the budget and the room, `is_met` is false and the rest is of the nearest one."""

    is_met: bool
    passes: tuple[Pass, ...]
    # The first is the outcome.
    notes: tuple[str, ...]
    result: Result
    # In the target's runtime, on samples that were not fitted on.
    loss: Loss
    points: tuple[Point, ...]
    # By op, its share of the harm that the search's surveys foresaw.
    sensitivity: dict[int, float]


@warm_children()
def search(
    base: Result,
    aim: Aim,
    samples: Samples | None,
    budget: Budget,
    *,
    room: Room | None = None,
    on_point: Callable[[Point], object] = lambda point: None,
    check: bool = True,
    bench: Bench | None = None,
) -> Found:
    """Passes to run after those of `base`. `on_point` hears of each trial, on any thread. Raises SparsescopeError."""
    if samples is None:
        raise InputError("a search under a budget needs data to fit on and to judge by; give --inputs")
    base.require_sound()
    lossless = choose(base, aim, samples, check=False, room=room) if aim == "size" else None
    bench = bench or Bench.for_result(base, samples, will_be_fitted=True)
    finish = finishing_passes(base.target) if aim == "size" or room else ()
    try:
        trials = Trials(base, samples, bench, budget, room or Room(), finish, on_point)
        if lossless:
            trials.add(Plan(lossless.passes, 0), lossless.result)
        strategy = Strategy(trials, base.target, aim)
        strategy.explore()
    except ChildError as error:
        raise SparsescopeError(f"the model must run in LiteRT to be searched, but: {error}") from None

    def found(trial: Trial, is_met: bool, loss: Loss, notes: list[str]) -> Found:
        harms = next((ladder.int4_harms or ladder.outlook.by_op for ladder in strategy.climbed), {})
        sensitivity = {op: harm / (sum(harms.values()) or 1) for op, harm in harms.items()}
        points = tuple(made.point for made in trials.made)
        return Found(is_met, trial.point.passes, tuple(notes), trials.result_of(trial), loss, points, sensitivity)

    for trial in strategy.candidates():
        if loss := trials.confirm(trial, check=check):
            return found(trial, True, loss, wording.of_choice(trials, trial, loss))
    if not trials.made:
        raise SparsescopeError(f"no pipeline gives a model that {base.target.title} runs: {trials.refusals[-1]}")
    nearest = min(trials.made, key=lambda t: (not t.point.is_within, t.overrun, t.point.loss.measured.value))
    return found(nearest, False, nearest.point.loss, wording.of_miss(trials, nearest))
