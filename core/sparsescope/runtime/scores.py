"""Which output of a model holds its scores, and which class they pick."""

import numpy as np

from sparsescope.model.entries import EntryPoint
from sparsescope.sparse.layout import Array


def score_output(entry: EntryPoint, outputs: list[list[Array]]) -> int | None:
    """The output named logits, or else the first with several real values along its last axis.

    An output that has the name of an input is state, such as a language model's cache.
    """
    state = {name for name, _ in entry.inputs} if entry.signature else set()
    suitable = [
        number
        for number, samples in enumerate(outputs)
        if samples[0].dtype.kind == "f"
        and samples[0].size
        and samples[0].shape[-1:] > (1,)
        and entry.outputs[number][0] not in state
    ]
    named = (number for number in suitable if "logits" in entry.outputs[number][0].lower())
    return next(named, suitable[0] if suitable else None)


def classes_of(scores: Array) -> Array:
    return np.asarray(scores.argmax(-1))


def predicted_classes(entry: EntryPoint, outputs: list[list[Array]], classes: int) -> Array | None:
    """A class per sample, from a row of scores, one score for two classes, or a class index. Otherwise None."""
    scored = score_output(entry, outputs)
    if scored is not None and "logits" not in entry.outputs[scored][0].lower():
        # An embedding may come before the scores.
        rows = (n for n, samples in enumerate(outputs) if samples[0].dtype.kind == "f" and samples[0].size == classes)
        scored = next(rows, scored) if classes > 1 else scored
    if scored is not None and all(classes <= sample.size == sample.shape[-1] for sample in outputs[scored]):
        return np.array([sample.argmax() for sample in outputs[scored]])
    for samples in outputs:
        if all(sample.size == 1 for sample in samples):
            values = np.array([sample.item() for sample in samples])
            if values.dtype.kind in "iub":
                return values.astype(np.int64)
            if values.dtype.kind == "f" and classes <= 2:
                is_probability = values.min() >= 0 and values.max() <= 1
                return (values > (0.5 if is_probability else 0)).astype(np.int64)
    return None
