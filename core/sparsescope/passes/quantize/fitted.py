"""Refits rounded layers on data, so that their errors cancel."""

from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.goals import Goal
from sparsescope.fitting.layer import layer_of
from sparsescope.model import DType
from sparsescope.passes.base import Job
from sparsescope.passes.fitted_layers import NOT_FINITE, fitted_layer, refit_in
from sparsescope.passes.quantize.weights import Choice

# Rounding to int8 loses so little that fitting is worth only a few seconds. These bound the multiply-adds of running
# the model on the data, and those of solving, which are the cube of each layer's inputs.
_MOST_INT8_RUNNING, _MOST_INT8_SOLVING = 2e10, 3e9


def refit(job: Job, calibration: Calibration, choices: list[Choice]) -> dict[int, str]:
    """Says by weight whether it was fitted, or why not."""
    rounded, remarks, goals, weights = job.edit.finish(), {}, {}, {}
    running, solving = calibration.multiply_adds * len(calibration.numbers), 0.0
    for choice in (choice for choice in choices if choice.weight.is_filter):
        source = fitted_layer(calibration, choice.weight)
        if isinstance(source, str):
            remarks[choice.weight.id] = f"rounded, since {source}"
        elif layer := layer_of(rounded, rounded.ops[source.op.id]):
            goals[layer.op.id], weights[layer.op.id] = Goal.for_layer(source, grid=layer.grid), choice.weight.id
            solving += (layer.weight.tensor.elements / layer.weight.tensor.shape[layer.arrangement.output_axis]) ** 3
    is_slow = running > _MOST_INT8_RUNNING or solving > _MOST_INT8_SOLVING
    if is_slow and all(choice.storage.form.dtype is DType.INT8 for choice in choices):
        return remarks | dict.fromkeys(weights.values(), "rounded, since fitting a large model to int8 gains little")
    done = refit_in(job, calibration, goals) if goals else set()
    return remarks | {weights[op]: "fitted" if op in done else f"rounded, since {NOT_FINITE}" for op in goals}
