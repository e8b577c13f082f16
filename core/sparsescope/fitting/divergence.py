"""How far a change moves a model's outputs. Top-1 on a few hundred samples is too noisy to steer by."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from sparsescope.data.feed import Feed
from sparsescope.data.values import has_steps
from sparsescope.fitting.calibration import Calibration
from sparsescope.model import Model, Tensor
from sparsescope.model.entries import subgraph_entry
from sparsescope.model.pieces import has_state, piece
from sparsescope.progress import checkpoint, parallel_map
from sparsescope.runner.tensors import real_values
from sparsescope.sparse.layout import Array

# These hide how far their input has moved, so what goes into them is measured.
_FLATTENING = ("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX", "TOPK_V2")
_PASSING = ("DEQUANTIZE", "QUANTIZE", "RESHAPE", "SQUEEZE", "CAST")
_MOST_SAMPLES, _FEWEST_SAMPLES = 256, 40
_FEWEST_TO_DIVIDE = 16
# For all the trials of one survey.
_MOST_MULTIPLY_ADDS = 6e11
_MOST_OUTPUT_BYTES = 128 << 20
# Softer probabilities let more samples have a say than the few near a boundary.
_TEMPERATURE = 2
_SMALLEST_PROBABILITY = 1e-4


def telling_outputs(model: Model, feed: Feed) -> dict[int, bool]:
    """The real-valued tensors that decide the outputs, and for each whether it holds logits."""
    found: dict[int, bool] = {}
    for _, output in feed.entry.outputs:
        tensor, own = output.id, {output.id: _has_a_score_per_label(output, feed)}
        while (op := model.producers.get(tensor)) and (source := op.input(0)) is not None:
            if op.kind == "CUSTOM":  # a detector's boxes and scores, before suppression
                own = {tensor: False for tensor in op.inputs if tensor in model.producers and tensor is not None}
            elif op.kind in _FLATTENING or (op.kind == "LOGISTIC" and any(own.values())):
                own = {source: True}
            if op.kind not in _FLATTENING + _PASSING:
                break
            tensor = source
        found |= own
    return {
        t: is_logits for t, is_logits in found.items() if model.tensors[t].dtype.is_float or has_steps(model.tensors[t])
    }


def _has_a_score_per_label(output: Tensor, feed: Feed) -> bool:
    classes = 0 if feed.labels is None else int(feed.labels.max()) + 1
    return output.elements == classes > 0 or (output.elements, classes) == (1, 2)


def as_logits(rows: Array) -> Array:
    """A lone score competes with zero. Rows that are already probabilities go back to their logarithms."""
    if rows.shape[1] == 1:
        return np.concatenate([np.zeros_like(rows), rows], 1)
    are_probabilities = rows.min() >= 0 and np.allclose(rows.sum(1), 1, atol=0.05)
    return np.log(rows + _SMALLEST_PROBABILITY) if are_probabilities else rows


class Prober:
    """Runs the model with some tensors replaced. `trials` is how often, which sets the number of samples."""

    def __init__(self, calibration: Calibration, trials: int) -> None:
        self._calibration, model = calibration, calibration.model
        self._outputs = telling_outputs(model, calibration.feed)
        output_bytes = max(1, sum(4 * math.prod(calibration.shapes.of(tensor)) for tensor in self._outputs))
        affordable = min(
            _MOST_MULTIPLY_ADDS / (trials + 1) / calibration.multiply_adds, _MOST_OUTPUT_BYTES / output_bytes
        )
        self._count = min(_MOST_SAMPLES, max(_FEWEST_SAMPLES, int(affordable)), -(-len(calibration.numbers) // 3))

    @property
    def can_tell(self) -> bool:
        """Whether there are samples enough to show what a change does."""
        return len(self._calibration.numbers) >= _FEWEST_TO_DIVIDE

    @property
    def others(self) -> Calibration:
        """What to fit trials on. A layer with few rows fits them whatever it loses, so they would show no harm."""
        run = set(self._chosen[0]) if self.can_tell else set()
        return self._calibration._replace(numbers=[number for number in self._calibration.numbers if number not in run])

    def divergences(self, trials: Sequence[Sequence[Tensor]]) -> list[float]:
        (numbers, weight), reference = self._chosen, self._reference

        def measure(number: int) -> float:
            checkpoint(f"Measuring sensitivity: trial {number + 1} of {len(trials)}")
            found = self._run(trials[number], numbers, in_halves=len(trials) == 1)
            pairs = zip(reference, found, self._outputs.values(), strict=True)
            return weight * sum(_divergence(*pair) for pair in pairs)

        return parallel_map(measure, range(len(trials)), is_slow=True)

    @cached_property
    def _chosen(self) -> tuple[list[int], float]:
        """The samples to run, and what turns a divergence on them into that on all.

        Of the few that a large classifier can afford, most would be too sure of their class to show any harm. So it
        takes those that it doubts most.
        """
        numbers, shapes, model = self._calibration.numbers, self._calibration.shapes, self._calibration.model
        is_classifier = list(self._outputs.values()) == [True] and not has_state(model)
        has_one_row = all(math.prod(shapes.of(tensor)[:-1]) == 1 for tensor in self._outputs)
        if 4 * self._count > len(numbers) or not (is_classifier and has_one_row):
            return numbers[: self._count], 1.0
        (scores,) = self._run((), numbers, in_halves=True)
        doubts = 1 - np.exp(2 * log_softmax(as_logits(scores) / _TEMPERATURE)).sum(1)
        picked = np.argsort(-doubts, kind="stable")[: self._count]
        weight = doubts.mean() / doubts[picked].mean() if doubts[picked].mean() > 0 else 1
        return [numbers[place] for place in picked], float(weight)

    @cached_property
    def _reference(self) -> list[Array]:
        return self._run((), self._chosen[0])

    def _run(self, replaced: Iterable[Tensor], numbers: list[int], *, in_halves: bool = False) -> list[Array]:
        """Each output's real values, with a row per place along its last axis."""
        model, feed = self._calibration.model, self._calibration.feed
        inputs, outputs = [tensor.id for _, tensor in feed.entry.inputs], list(self._outputs)
        whole = piece(model, model.subgraphs[feed.entry.subgraph].ops, inputs, outputs, replaced)
        values = real_values(whole, replace(feed, entry=subgraph_entry(whole)), numbers, outputs, in_halves=in_halves)
        return [np.concatenate([y.reshape(-1, *y.shape[-1:] or (1,)) for y in samples]) for samples in values]


@np.errstate(all="ignore")
def _divergence(reference: Array, result: Array, competes: bool) -> float:
    """Of softened class probabilities (Kullback-Leibler), or else the squared error over the variance."""
    if reference.shape != result.shape:
        return math.inf
    if competes:
        old, new = (log_softmax(as_logits(scores) / _TEMPERATURE) for scores in (reference, result))
        found = np.nan_to_num(np.exp(old) * (old - new)).sum(1).mean()
    else:
        error = np.square(reference - result, dtype=np.float64).mean()
        found = error / (reference.var(0, np.float64).mean() or 1)
    return max(0.0, float(found)) if np.isfinite(found) else math.inf


def log_softmax(scores: Array) -> Array:
    shifted = scores.astype(np.float64) - scores.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
