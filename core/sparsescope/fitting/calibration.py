"""The part of the user's data that one model is fitted on."""

import math
from typing import NamedTuple

import numpy as np

from sparsescope.analysis.cost import multiply_adds
from sparsescope.data.feed import Feed
from sparsescope.data.samples import Samples
from sparsescope.data.split import fitted_count, run_order
from sparsescope.errors import InputError
from sparsescope.model import Model
from sparsescope.model.entries import entries_of
from sparsescope.model.shapes import Shapes, infer
from sparsescope.model.weights import weights_of

# A large model is fitted on fewer samples, so that one walk stays within these.
_MOST_MULTIPLY_ADDS = 1.4e12
_MOST_HELD_BYTES = 1792 << 20
# A walk holds about this many tensors at once, over both models.
_HELD_TENSORS = 5
_FEWEST_SAMPLES = 16
_SLOW_MULTIPLY_ADDS = 2e11


class Calibration(NamedTuple):
    """`numbers` are the samples to fit on, and `shapes` those of the model's tensors on them."""

    model: Model
    samples: Samples
    feed: Feed
    numbers: list[int]
    shapes: Shapes
    multiply_adds: int

    @classmethod
    def of(cls, model: Model, samples: Samples) -> "Calibration":
        """For the first entry point that the data is meant for. Raises InputError."""
        feed = next(filter(None, (samples.feed(model, entry) for entry in entries_of(model))), None)
        if feed is None:
            samples.require_fit(model)
            raise InputError(f"{samples.label} fits no entry point of the model")
        given = zip(feed.entry.inputs, feed.read([0])[0], strict=True)
        shapes = infer(model, {tensor.id: array.shape for (_, tensor), array in given})
        graph = model.subgraphs[feed.entry.subgraph]
        work = max(1, sum(multiply_adds(model, op, shapes) for op in graph.ops))
        activations = (t for t in graph.tensors if t.id not in weights_of(model).behind)
        largest = max((4 * math.prod(shapes.of(tensor)) for tensor in activations), default=1)
        affordable = min(_MOST_MULTIPLY_ADDS / work, _MOST_HELD_BYTES / (_HELD_TENSORS * max(1, largest)))
        count = min(fitted_count(feed), max(_FEWEST_SAMPLES, int(affordable)))
        return cls(model, samples, feed, run_order(model, feed)[:count], shapes, work)

    @property
    def is_slow(self) -> bool:
        """Whether a walk takes many seconds, so that surveys and searches should try less."""
        return self.multiply_adds * len(self.numbers) > _SLOW_MULTIPLY_ADDS

    @property
    def repeats_one_sample(self) -> bool:
        """A model that ignores its input fits such data perfectly, and the samples held out agree."""
        first, others = self.feed.read([0])[0], range(1, self.feed.count)
        return bool(others) and all(all(map(np.array_equal, first, self.feed.read([n])[0])) for n in others)

    @property
    def subgraph(self) -> int:
        return self.feed.entry.subgraph
