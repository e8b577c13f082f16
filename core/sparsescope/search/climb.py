"""Tries the plans of a ladder for real, to find the harshest that stays within a budget."""

import math
from typing import NamedTuple

import numpy as np

from sparsescope.progress import parallel_map
from sparsescope.search.budget import Budget
from sparsescope.search.ladder import Ladder
from sparsescope.search.trials import Trial, Trials


class _Pace(NamedTuple):
    """The same on every machine, so that the same data gives the same choice."""

    rounds: int
    at_once: int
    # A trial that passes with this share of the budget ends the climb.
    enough: float
    # The loss is taken to grow at least as this power of the harm foreseen.
    least_trend: float


_USUAL = _Pace(rounds=4, at_once=2, enough=math.inf, least_trend=0.5)
# Two large fits take too much memory, and each takes so long that a leap too far costs much.
_LARGE = _Pace(rounds=5, at_once=1, enough=0.75, least_trend=1)
# Of several trials right at the budget, the one that passes has mostly been lucky.
_AIM = 0.85
_LARGEST_LEAP = 8
# Around the allowance that seems right, in the order of trying.
_NEARBY = (0.98, 0.85, 1.15, 0.72, 0.6, 0.45, 0.3)
# The first forecast is rough, so the first round spans a wider range.
_FIRST = (2.0, 0.8)
_JUST_BELOW = (0.98, 0.94, 0.9, 0.85, 0.8, 0.72, 0.64)
_LEAST_PROGRESS = 1.04
_BLIND_ROUNDS, _WIDE_GAP, _ALIKE = 2, 0.15, 1.15


def climb(ladder: Ladder, gentlest: Trial, maker: Trials) -> list[Trial]:
    """The surveys' forecast of each plan's loss is corrected by each round of trials."""
    trials, seen, budget = {gentlest: 0.0}, {ladder.gentlest.passes}, maker.budget
    pace = _pace(maker)
    for _ in range(pace.rounds):
        allowance = _likely_allowance(trials, budget, pace.least_trend)
        best = max((trial for trial in trials if trial.point.is_within), key=trials.__getitem__, default=gentlest)
        reached, is_enough = trials[best], len(trials) > 1 and best.point.loss.likely >= pace.enough * budget.share
        beyond = min((harm for t, harm in trials.items() if t.point.loss.likely > budget.share), default=math.inf)
        factors = _NEARBY if len(trials) > 1 else (*_FIRST, *_NEARBY)
        nearby = {plan.passes: plan for plan in (ladder.plan(allowance * factor) for factor in factors)}.values()
        plans = [p for p in nearby if p.passes not in seen and reached * _LEAST_PROGRESS <= p.harm < beyond]
        plans = plans[: pace.at_once]
        if is_enough or not plans or any(trial.is_slower for trial in trials):
            break
        seen.update(plan.passes for plan in plans)
        made = parallel_map(maker.attempt, plans, is_slow=True)
        trials |= {trial: plan.harm for trial, plan in zip(made, plans, strict=True) if trial}
        for trial in sorted(trials, key=lambda trial: (trial.point.is_within, trials[trial]))[: -pace.at_once]:
            trial.result = None
    return [*trials, *_prune_less(ladder, list(trials), maker)]


def _prune_less(ladder: Ladder, trials: list[Trial], maker: Trials) -> list[Trial]:
    """Closes a wide gap between the shares that passed and failed by dividing it, with no forecast.

    Neurons that are dead on the fitted samples look free to cut, so that even the least allowance may cut too many.
    """
    found: list[Trial] = []
    for _ in range(_BLIND_ROUNDS):
        low = max((trial.plan.pruned for trial in (*trials, *found) if trial.point.is_within), default=0)
        failed = [trial for trial in (*trials, *found) if not trial.point.is_within and trial.plan.pruned > low]
        high = min((trial.plan.pruned for trial in failed), default=low)
        if high - low < _WIDE_GAP or any(trial.is_slower for trial in trials):
            break
        # The most int4 that made no clear difference to the loss.
        least = min(trial.point.loss.likely for trial in failed)
        allowance = max(trial.plan.harm for trial in failed if trial.point.loss.likely <= _ALIKE * least)
        shares = np.linspace(low, high, _pace(maker).at_once + 2)[1:-1]
        plans = dict.fromkeys(ladder.plan(allowance, share) for share in shares)
        found += filter(None, parallel_map(maker.attempt, list(plans), is_slow=True))
    return found


def step_down(ladder: Ladder, failed: Trial, reached: float, maker: Trials) -> list[Trial]:
    """Tries plans just gentler than one that the target's runtime turned down, and harsher than the next in line."""
    seen = {trial.plan.passes for trial in maker.made}
    below = {plan.passes: plan for plan in (ladder.plan(failed.plan.harm * factor) for factor in _JUST_BELOW)}
    plans = [plan for plan in below.values() if plan.passes not in seen and plan.harm > reached][: _pace(maker).at_once]
    return list(filter(None, parallel_map(maker.attempt, plans, is_slow=True)))


def _pace(maker: Trials) -> _Pace:
    return _LARGE if maker.calibration.is_slow else _USUAL


def _likely_allowance(trials: dict[Trial, float], budget: Budget, least_trend: float) -> float:
    """Where the curve through the trials so far meets the aim. An error adds up in squares."""
    power = 1 if budget.is_drop else 2
    known = sorted((harm, min(trial.point.loss.likely, 10) ** power) for trial, harm in trials.items())
    spare = max(0, (_AIM * budget.share) ** power - known[0][1])
    added = np.array([(harm, loss - known[0][1]) for harm, loss in known if harm > 0 and loss > known[0][1]])
    if not added.size or not spare:
        # A worst error is some four times the root mean square that the surveys measure.
        return max(spare / (1 if budget.is_drop else 16), known[-1][0] * _LARGEST_LEAP * bool(spare))
    harms, losses = np.log(added[:, 0]), np.log(np.maximum.accumulate(added[:, 1]))
    wanted = math.log(spare)
    # Beyond the trials it follows their trend, which is at most a square.
    trend = np.clip(np.ptp(losses) / np.ptp(harms), least_trend, 2) if np.ptp(harms) > math.log(1.5) else 1
    beyond = (wanted - np.clip(wanted, losses[0], losses[-1])) / trend
    return float(np.exp(np.interp(wanted, losses, harms) + min(beyond, math.log(_LARGEST_LEAP))))
