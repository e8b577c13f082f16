"""What a search says of its outcome."""

from sparsescope.search.judge import NO_LOSS, Loss
from sparsescope.search.trials import Trial, Trials
from sparsescope.text import counted, size

# With fewer samples, even the worst error seen says little of the next one's.
_ENOUGH_FOR_ERROR = 50


def of_choice(trials: Trials, chosen: Trial, loss: Loss) -> list[str]:
    notes = [f"chose {chosen.point.name}", *_of_loss(trials, loss)]
    slower = (trial.point for trial in trials.made if trial.point.is_within and trial.is_slower)
    if (
        smallest := min(slower, key=lambda point: point.file_bytes, default=chosen.point)
    ).file_bytes < chosen.point.file_bytes:
        notes.append(f"left out {smallest.name}, which gives {size(smallest.file_bytes)} but is slower than the source")
    if refused := next((trial for trial in trials.made if trial.refusal), None):
        notes.append(f"left out {refused.point.name}, which failed the check. {refused.refusal}")
    return notes


def _of_loss(trials: Trials, loss: Loss) -> list[str]:
    budget, count = trials.budget, len(trials.judge.numbers)
    if loss is NO_LOSS:
        return [
            f"it is lossless: on {counted(count, 'sample')}, no lossy pipeline did better, stayed within {budget} "
            "and passed the check"
        ]
    value, low, high = loss.measured
    where = f"on {counted(count, 'sample')} that it was not fitted on, in {trials.engine.runtime}"
    doubt = f"that is too little data to be sure of {budget}"
    if not budget.is_drop:
        measured = f"{where}, it gives at most {budget.worded(value)}"
        return [measured, f"{doubt}; give some hundreds"] if count < _ENOUGH_FOR_ERROR else [measured]
    interval = f"95% interval {100 * low:.1f} to {100 * high:.1f}"
    if trials.judge.has_labels:
        measured = f"{where}, accuracy drops by {100 * value:.1f} points ({interval})"
    else:
        measured = f"{where}, {value:.1%} of its answers differ from the source's ({interval})"
        measured += "; labels would allow more" if trials.judge.could_use_labels else ""
    return [measured, f"{doubt}: the drop could be {100 * high:.1f}"] if high > budget.share else [measured]


def of_miss(trials: Trials, nearest: Trial) -> list[str]:
    budget, point = trials.budget, nearest.point
    loses = budget.worded(max(0, point.loss.measured.value))
    if not point.is_within and point.loss.measured.value <= budget.share:
        loses += f" here, but is expected to lose {budget.worded(point.loss.expected)} on more data"
    return [
        f"no pipeline stays within {budget}" + " and fits" * bool(trials.room),
        f"the nearest is {point.name}: it takes {size(point.file_bytes)} and loses {loses}",
        *filter(None, [nearest.refusal]),
    ]
