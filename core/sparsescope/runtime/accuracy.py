"""Top-1 accuracy on labelled data, before and after, with 95% intervals."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsescope.data.model_notes import widest_scores
from sparsescope.runtime.bench import Bench, Run
from sparsescope.runtime.difference import real_outputs
from sparsescope.runtime.scores import predicted_classes
from sparsescope.sparse.layout import Array
from sparsescope.text import counted, printable, shorten

_Z = 1.96
_FEWEST_TO_TELL = 20
_MOST_TABLED_CLASSES = 16


class Estimate(NamedTuple):
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"

    def in_points(self) -> str:
        return f"{100 * self.value:+.1f} points ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


def share_of(hits: int, count: int) -> Estimate:
    """Wilson's interval, which stays sound near 0 and 1."""
    share, widened = hits / count, 1 + _Z**2 / count
    middle = (share + _Z**2 / (2 * count)) / widened
    reach = _Z * math.sqrt(share * (1 - share) / count + (_Z / (2 * count)) ** 2) / widened
    return Estimate(share, max(0.0, middle - reach), min(1.0, middle + reach))


def paired_change(gained: int, lost: int, count: int) -> Estimate:
    """On the same samples only those that changed count. Half of one is added to each cell, after Agresti and Min."""
    padded = count + 2
    reach = _Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / padded) / padded
    middle = (gained - lost) / padded
    return Estimate((gained - lost) / count, max(-1.0, middle - reach), min(1.0, middle + reach))


class ChangedSample(NamedTuple):
    """A sample's place in the data, and three classes."""

    number: int
    label: int
    before: int
    after: int


@dataclass(frozen=True, eq=False)
class Accuracy:
    """Each array has a value per sample that was run, in the order of the data."""

    numbers: Array
    labels: Array
    old: Array
    new: Array
    class_names: tuple[str, ...] = ()

    @cached_property
    def before(self) -> Estimate:
        return share_of(int(np.count_nonzero(self.old == self.labels)), self.labels.size)

    @cached_property
    def after(self) -> Estimate:
        return share_of(int(np.count_nonzero(self.new == self.labels)), self.labels.size)

    @cached_property
    def change(self) -> Estimate:
        was_right, is_right = self.old == self.labels, self.new == self.labels
        gained, lost = (int(np.count_nonzero(mask)) for mask in (is_right & ~was_right, was_right & ~is_right))
        return paired_change(gained, lost, self.labels.size)

    @cached_property
    def changed(self) -> list[ChangedSample]:
        rows = np.stack([self.numbers, self.labels, self.old, self.new], 1)[self.old != self.new]
        return [ChangedSample(*row) for row in rows.tolist()]

    @cached_property
    def classes(self) -> list[int]:
        """Those that occur as a label or as an answer."""
        found: list[int] = np.unique([self.labels, self.old, self.new]).tolist()
        return found

    def confusion(self, answers: Array) -> Array:
        """For `old` or `new`: counts with a row per label and a column per answer, both in the order of `classes`."""
        rows, columns = (np.searchsorted(self.classes, values) for values in (self.labels, answers))
        side = len(self.classes)
        return np.bincount(rows * side + columns, minlength=side * side).reshape(side, side)

    def class_name(self, number: int) -> str:
        return printable(self.class_names[number]) if 0 <= number < len(self.class_names) else str(number)

    def __str__(self) -> str:
        return f"accuracy {self.before.value:.1%} → {self.after.value:.1%}"

    def rows(self) -> list[tuple[str, str]]:
        return [
            ("Before", str(self.before)),
            ("After", str(self.after)),
            ("Change", self.change.in_points()),
            ("Changed class", f"{len(self.changed):,} of {counted(self.labels.size, 'sample')}"),
        ]


def accuracy(bench: Bench, before: Run, after: Run) -> Accuracy | None:
    """None without labels, or for a model whose outputs cannot be those labels."""
    entry = next((n for n, feed in enumerate(bench.given) if feed and feed.labels is not None), None)
    if entry is None or before.outputs is None or after.outputs is None:
        return None
    feed, count = bench.feeds[entry], min(len(run.outputs[entry]) for run in (before, after) if run.outputs)
    assert feed.labels is not None
    classes = int(feed.labels.max()) + 1
    old, new = (
        predicted_classes(run.entries[entry], real_outputs(run, entry, count), classes) for run in (before, after)
    )
    if old is None or new is None or is_beside_the_labels(old, classes):
        return None
    numbers = np.array(bench.orders[entry][:count])
    order = numbers.argsort()
    return Accuracy(numbers[order], feed.labels[numbers[order]], old[order], new[order], feed.class_names)


def is_beside_the_labels(answers: Array, classes: int) -> bool:
    """An embedding that ends in a dense layer looks like scores, but its largest value is seldom near a label."""
    return answers.size >= _FEWEST_TO_TELL and bool(np.median(answers) >= widest_scores(classes))


def confusion_rows(found: Accuracy) -> list[list[str]]:
    """The result's answers for each label, as a table with a title row. Of many classes, the commonest mistakes."""
    names = [shorten(found.class_name(number), 14) for number in found.classes]
    if len(names) <= _MOST_TABLED_CLASSES:
        rows = zip(names, found.confusion(found.new).tolist(), strict=True)
        return [["label \\ answer", *names], *([name, *map(str, counts)] for name, counts in rows)]
    is_wrong = found.labels != found.new
    mistakes = Counter(zip(found.labels[is_wrong].tolist(), found.new[is_wrong].tolist(), strict=True))
    commonest = mistakes.most_common(_MOST_TABLED_CLASSES)
    return [["label", "taken for", "samples"], *([*map(found.class_name, pair), str(n)] for pair, n in commonest)]
