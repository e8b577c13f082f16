"""What all examples are trained with: Adam, on the cross-entropy of ten classes."""

import numpy as np

from sparsescope.sparse.layout import Array

Layers = list[tuple[Array, Array]]
_BATCH = 64


class Adam:
    def __init__(self, layers: Layers) -> None:
        self._parameters = [array for layer in layers for array in layer]
        self._means, self._squares = ([np.zeros_like(array) for array in self._parameters] for _ in range(2))

    def step(self, gradients: list[Array], rate: float) -> None:
        for array, step, mean, square in zip(self._parameters, gradients, self._means, self._squares, strict=True):
            mean += 0.1 * (step - mean)
            square += 0.01 * (step * step - square)
            array -= rate * mean / (np.sqrt(square) + 1e-6)


def batches(count: int, rng: np.random.Generator) -> list[Array]:
    return np.array_split(rng.permutation(count), count // _BATCH)


def loss_gradient(logits: Array, labels: Array) -> Array:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray((odds / odds.sum(1, keepdims=True) - np.eye(10, dtype=logits.dtype)[labels]) / len(labels))
