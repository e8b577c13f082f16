"""What a search says of its outcome."""

from collections.abc import Iterator

from sparsescope.analysis.arena import arena_of
from sparsescope.passes import Quantize
from sparsescope.search.judge import NO_LOSS, Loss
from sparsescope.search.trials import Trial, Trials
from sparsescope.text import counted, size

# With fewer samples, even the worst error seen says little of the next one's.
_ENOUGH_FOR_ERROR = 50
_MUCH_MORE_RAM = 1.1


def of_choice(trials: Trials, chosen: Trial, loss: Loss) -> list[str]:
    return [
        f"chose {chosen.point.name}",
        *_of_loss(trials, loss),
        *_of_others(trials, chosen),
        *_of_ram(trials, chosen),
    ]


def _of_others(trials: Trials, chosen: Trial) -> Iterator[str]:
    """The smallest pipeline within the budget that each other rule turned down."""
    within = sorted((trial for trial in trials.made if trial.point.is_within), key=lambda t: t.point.file_bytes)
    smaller = [trial for trial in within if trial.point.file_bytes < chosen.point.file_bytes]
    if slow := next((trial.point for trial in smaller if trial.is_slower), None):
        yield f"left out {slow.name}, which gives {size(slow.file_bytes)} but is slower than the source"
    if large := next((trial.point for trial in smaller if trial.overrun), None):
        yield f"left out {large.name}, which gives {size(large.file_bytes)} but needs too much RAM"
    if refused := next((trial for trial in within if trial.refusal), None):
        yield f"left out {refused.point.name}, which failed the check. {refused.refusal}"


def _of_ram(trials: Trials, chosen: Trial) -> Iterator[str]:
    result = trials.result_of(chosen)
    has_int4 = any(isinstance(step, Quantize) and step.weights == "int4" for step in chosen.point.passes)
    if result.target.has_arena and has_int4 and trials.room.ram is None:
        before, after = (arena_of(model).needed for model in (result.source, result.model))
        if after > _MUCH_MORE_RAM * before:
            yield (
                f"the arena grows from {size(before)} to {size(after)}, since each int4 layer is unpacked in it; "
                "--max-ram sets a limit"
            )


def _of_loss(trials: Trials, loss: Loss) -> list[str]:
    budget, count = trials.budget, len(trials.judge.numbers)
    if loss is NO_LOSS:
        return [
            f"it is lossless: on {counted(count, 'sample')}, no lossy pipeline that could be used did better and "
            f"stayed within {budget}"
        ]
    value, low, high = loss.measured
    where = f"on {counted(count, 'sample')} that it was not fitted on, in {trials.engine.runtime}"
    doubt = f"that is too little data to be sure of {budget}"
    if not budget.is_drop:
        measured = f"{where}, it gives at most {budget.worded(value)}"
        return [measured, f"{doubt}; give some hundreds"] if count < _ENOUGH_FOR_ERROR else [measured]
    interval = f"95% interval {100 * low:.1f} to {100 * high:.1f}"
    if trials.judge.has_labels and value < 0:
        measured = f"{where}, accuracy rises by {-100 * value:.1f} points (as a drop, {interval})"
    elif trials.judge.has_labels:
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
