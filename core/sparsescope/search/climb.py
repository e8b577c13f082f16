"""Tries the plans of a ladder for real, to find the harshest that stays within a budget."""

import math

import numpy as np

from sparsescope.progress import parallel_map
from sparsescope.search.budget import Budget
from sparsescope.search.ladder import Ladder
from sparsescope.search.trials import Trial, Trials

_ROUNDS = 4
# Of several trials right at the budget, the one that passes has mostly been lucky. A large model gets fewer chances.
_AIM, _LARGE_MODEL_AIM = 0.85, 0.95
_LARGEST_LEAP = 8
# Around the allowance that seems right, in the order of trying.
_NEARBY = (0.98, 0.85, 1.15, 0.72, 0.6, 0.45, 0.3)
# The first forecast is rough, so the first round spans a wider range.
_FIRST = (2.0, 0.8)
_JUST_BELOW = (0.98, 0.94, 0.9, 0.85, 0.8, 0.72, 0.64)
_LEAST_PROGRESS = 1.04


def climb(ladder: Ladder, gentlest: Trial, maker: Trials) -> list[Trial]:
    """The surveys' forecast of each plan's loss is corrected by each round of trials."""
    trials, seen, budget = {gentlest: 0.0}, {ladder.gentlest.passes}, maker.budget
    at_once, aim = _at_once(maker), _LARGE_MODEL_AIM if maker.calibration.is_slow else _AIM
    for _ in range(_ROUNDS):
        allowance = _likely_allowance(trials, budget, aim)
        reached = max(harm for trial, harm in trials.items() if trial.point.is_within)
        beyond = min((harm for t, harm in trials.items() if t.point.loss.likely > budget.share), default=math.inf)
        factors = _NEARBY if len(trials) > 1 else (*_FIRST, *_NEARBY)
        nearby = {plan.passes: plan for plan in (ladder.plan(allowance * factor) for factor in factors)}.values()
        plans = [p for p in nearby if p.passes not in seen and reached * _LEAST_PROGRESS <= p.harm < beyond][:at_once]
        if not plans or any(trial.is_slower for trial in trials):
            break
        seen.update(plan.passes for plan in plans)
        made = parallel_map(maker.attempt, plans, is_slow=True)
        trials |= {trial: plan.harm for trial, plan in zip(made, plans, strict=True) if trial}
        for trial in sorted(trials, key=lambda trial: (trial.point.is_within, trials[trial]))[:-at_once]:
            trial.result = None
    return list(trials)


def step_down(ladder: Ladder, failed: Trial, maker: Trials) -> list[Trial]:
    """Tries the plans just gentler than one that the target's own runtime turned down."""
    seen = {trial.plan.passes for trial in maker.made}
    below = {plan.passes: plan for plan in (ladder.plan(failed.plan.harm * factor) for factor in _JUST_BELOW)}
    plans = [plan for plan in below.values() if plan.passes not in seen][: _at_once(maker)]
    return list(filter(None, parallel_map(maker.attempt, plans, is_slow=True)))


def _at_once(maker: Trials) -> int:
    """The same on every machine, so that the same data gives the same choice. Two large fits take too much memory."""
    return 1 if maker.calibration.is_slow else 2


def _likely_allowance(trials: dict[Trial, float], budget: Budget, aim: float) -> float:
    """Where the curve through the trials so far meets that share of the budget. An error adds up in squares."""
    power = 1 if budget.is_drop else 2
    known = sorted((harm, min(trial.point.loss.likely, 10) ** power) for trial, harm in trials.items())
    spare = max(0, (aim * budget.share) ** power - known[0][1])
    added = np.array([(harm, loss - known[0][1]) for harm, loss in known if harm > 0 and loss > known[0][1]])
    if not added.size or not spare:
        # A worst error is some four times the root mean square that the surveys measure.
        return max(spare / (1 if budget.is_drop else 16), known[-1][0] * _LARGEST_LEAP * bool(spare))
    harms, losses = np.log(added[:, 0]), np.log(np.maximum.accumulate(added[:, 1]))
    wanted = math.log(spare)
    # Beyond the trials it follows their trend, which lies between a root and a square.
    trend = np.clip(np.ptp(losses) / np.ptp(harms), 0.5, 2) if np.ptp(harms) > math.log(1.5) else 1
    beyond = (wanted - np.clip(wanted, losses[0], losses[-1])) / trend
    return float(np.exp(np.interp(wanted, losses, harms) + min(beyond, math.log(_LARGEST_LEAP))))
