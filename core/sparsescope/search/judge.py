"""Says what a candidate loses, on the samples that no pass was fitted on."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsescope.data.split import fitted_count, run_order
from sparsescope.errors import InputError
from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.divergence import as_logits, telling_outputs
from sparsescope.model import Model
from sparsescope.model.entries import EntryPoint
from sparsescope.runner.distance import distance
from sparsescope.runner.engines import Engine
from sparsescope.runner.tensors import real_values
from sparsescope.runtime.accuracy import Estimate, is_beside_the_labels, paired_change, share_of
from sparsescope.runtime.interfaces import counterpart
from sparsescope.runtime.scores import classes_of, predicted_classes, score_output
from sparsescope.runtime.subjects import Subject
from sparsescope.search.budget import Budget
from sparsescope.search.expected_drop import Truth
from sparsescope.sparse.layout import Array

_MOST_SAMPLES, _FEWEST_SAMPLES = 2000, 64
_FEWEST_JUDGED = 20
# A loss that would hit fewer samples than this misses them all more than one time in twenty.
_CLEAR_BUDGET = 3
_MOST_MULTIPLY_ADDS = 1.5e12
_MOST_OUTPUT_BYTES = 256 << 20
# Unseen data will hold a worse sample than the worst here, so an error is foreseen for this many times the samples.
_UNSEEN = 10
_FEWEST_IN_TAIL = 5


class Loss(NamedTuple):
    """As shares. `expected` is what to steer by: it varies far less with the samples, and errs on the high side."""

    measured: Estimate
    expected: float

    @property
    def likely(self) -> float:
        """The expected loss, unless the measured one proves it too low."""
        return max(self.expected, self.measured.low)


NO_LOSS = Loss(Estimate(0, 0, 0), 0)


class _Answers(NamedTuple):
    """For each output its values in each sample, and a row of logits per sample if the model has them."""

    entry: EntryPoint
    outputs: list[list[Array]]
    logits: Array | None


class Judge:
    def __init__(self, calibration: Calibration, budget: Budget, engine: Engine = Engine.XNNPACK) -> None:
        """Against the calibration's model, as `engine` runs it. Raises InputError if there is nothing to judge on."""
        self._calibration, self._budget = calibration, budget
        source, feed = calibration.model, calibration.feed
        output_bytes = max(1, sum(4 * math.prod(calibration.shapes.of(tensor)) for _, tensor in feed.entry.outputs))
        affordable = min(_MOST_MULTIPLY_ADDS / calibration.multiply_adds, _MOST_OUTPUT_BYTES / output_bytes)
        held_out = run_order(source, feed)[fitted_count(feed) :]
        self.numbers = held_out[: min(_MOST_SAMPLES, max(_FEWEST_SAMPLES, int(affordable)))]
        if len(self.numbers) < _FEWEST_JUDGED:
            raise InputError(
                f"a search needs at least {2 * _FEWEST_JUDGED} samples, half to fit on and half to judge by, "
                f"and the data has {feed.count}; hundreds are best"
            )
        self._labels = None if feed.labels is None else feed.labels[self.numbers]
        self._reference = self._run(Subject(source).without_sparse_faults().model, engine, is_alone=True)
        self._classes = self._classes_in(self._reference)
        if budget.is_drop and self._is_embedding:
            raise InputError("the outputs are no scores for these labels, as --max-drop needs; use --max-error")
        # Without labels, one number could as well be a regression's.
        has_scores = score_output(self._reference.entry, self._reference.outputs) is not None
        is_index = all(tensor.dtype.is_integer and not tensor.is_quantized for _, tensor in feed.entry.outputs)
        if budget.is_drop and (self._classes is None or not (self.has_labels or has_scores or is_index)):
            raise InputError("--max-drop needs class scores, or labels for a single score; use --max-error")

    @property
    def _is_embedding(self) -> bool:
        labels, classes = self._labels, self._classes
        return labels is not None and classes is not None and is_beside_the_labels(classes, int(labels.max()) + 1)

    @property
    def has_labels(self) -> bool:
        return self._labels is not None and self._classes is not None and self._classes.shape == self._labels.shape

    @property
    def could_use_labels(self) -> bool:
        """Whether the model gives one class for each sample."""
        return self._classes is not None and self._classes.size == len(self.numbers)

    @property
    def accuracy(self) -> float | None:
        """The source's."""
        return float(np.mean(self._classes == self._labels)) if self.has_labels else None

    def loss(self, model: Model, engine: Engine = Engine.XNNPACK) -> Loss:
        answers = self._run(model, engine, is_alone=not engine.is_litert)
        if not self._budget.is_drop:
            found = [distance(*pair) for pair in zip(self._reference.outputs, answers.outputs, strict=True)]
            error = max(max(each.worst, each.overall) for each in found)
            return Loss(Estimate(error, error, error), max(error, *(_foreseen_worst(d.by_sample) for d in found)))
        classes, count = self._classes_in(answers), len(self.numbers)
        assert self._classes is not None
        if classes is None or classes.shape != self._classes.shape:
            return Loss(Estimate(1, 1, 1), 1)
        if not self.has_labels:
            changed = _share_changed(classes != self._classes, count)
            return Loss(changed, (changed.value + changed.high) / 2)
        was_right, is_right = self._classes == self._labels, classes == self._labels
        drop = paired_change(int(np.sum(was_right & ~is_right)), int(np.sum(is_right & ~was_right)), count)
        if answers.logits is None or self._truth is None:
            return Loss(drop, (drop.value + drop.high) / 2)
        shortage = max(1, _CLEAR_BUDGET / (count * self._budget.share)) if self._budget.share else 1
        return Loss(drop, min(1, self._truth.expected_drop(answers.logits) * shortage))

    @cached_property
    def _truth(self) -> Truth | None:
        logits, labels = self._reference.logits, self._labels
        return None if logits is None or labels is None else Truth(logits, labels)

    def _classes_in(self, answers: _Answers) -> Array | None:
        """A class per sample, or failing that per place, as a segmenter or a language model gives them."""
        count = 2 if self._labels is None else int(self._labels.max()) + 1
        found = predicted_classes(answers.entry, answers.outputs, count)
        scored = score_output(answers.entry, answers.outputs)
        if found is None and scored is not None:
            return np.concatenate([classes_of(scores).reshape(-1) for scores in answers.outputs[scored]])
        return found

    def _run(self, model: Model, engine: Engine, *, is_alone: bool) -> _Answers:
        """`is_alone` says that no other trial is running, so that this may take two cores."""
        calibration = self._calibration
        entry = counterpart(calibration.model, calibration.feed.entry, model)
        feed = entry and calibration.samples.feed(calibration.model, calibration.feed.entry, entry)
        assert entry is not None and feed is not None
        outputs = [tensor.id for _, tensor in entry.outputs]
        # Other runtimes run the very file, with nothing tapped.
        competing = [t for t, competes in telling_outputs(model, feed).items() if competes and engine.is_litert][:1]
        values = real_values(model, feed, self.numbers, outputs + competing, engine, in_halves=is_alone)
        logits = (
            as_logits(np.array([sample.reshape(-1) for sample in values[-1]]))
            if competing and self._labels is not None
            else None
        )
        fits_labels = logits is not None and self._labels is not None and self._labels.max() < logits.shape[1]
        return _Answers(entry, values[: len(outputs)], logits if fits_labels else None)


def _share_changed(is_changed: Array, samples: int) -> Estimate:
    """The places of one sample, such as its tokens, tend to change together, which widens the interval."""
    value, low, high = share_of(int(np.count_nonzero(is_changed)), is_changed.size)
    if is_changed.size <= samples:
        return Estimate(value, low, high)
    margin = 1.96 * float(np.std([part.mean() for part in np.array_split(is_changed, samples)])) / math.sqrt(samples)
    return Estimate(value, max(0, min(low, value - margin)), min(1, max(high, value + margin)))


def _foreseen_worst(errors: list[float]) -> float:
    """From the worst tenth of the samples, as a power law: a cut neuron that seldom fires gives so long a tail."""
    worst = sorted(filter(None, errors), reverse=True)[: max(_FEWEST_IN_TAIL, len(errors) // 10) + 1]
    if len(worst) < 2 or math.isinf(worst[0]):
        return max(worst, default=0.0)
    *tail, threshold = worst
    exponent = np.log(np.divide(tail, threshold)).mean()
    return float(threshold * (_UNSEEN * len(tail)) ** min(1, exponent))
