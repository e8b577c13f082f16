"""Fully connected digit classifiers, pruned while they are trained."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from examples.training import Adam, Layers, batches, loss_gradient
from sparsescope.model import Model, Options, Signature, Tensor
from sparsescope.model.build import GraphBuilder
from sparsescope.model.tensor import quantization
from sparsescope.sparse.layout import Array

# Gives the weights to keep, at some share of the way to the final sparsity.
Masker = Callable[[Array, float], Array]
EPOCHS, RATE = 90, 2e-3


def blocks(rows: int, columns: int, sparsity: float) -> Masker:
    def mask(weights: Array, progress: float) -> Array:
        scores = np.abs(weights).reshape(-1, rows, weights.shape[1] // columns, columns).sum((1, 3))
        return np.asarray(scores > np.quantile(scores, sparsity * progress)).repeat(rows, 0).repeat(columns, 1)

    return mask


def forward(layers: Layers, images: Array) -> list[Array]:
    values = [images]
    for number, (weights, bias) in enumerate(layers, 1):
        sums = values[-1] @ weights.T + bias
        values.append(sums if number == len(layers) else np.maximum(sums, 0))
    return values


def gradients(layers: Layers, images: Array, labels: Array) -> list[Array]:
    values = forward(layers, images)
    error = loss_gradient(values[-1], labels)
    found: list[Array] = []
    for (weights, _), below in zip(reversed(layers), reversed(values[:-1]), strict=True):
        found = [error.T @ below, error.sum(0), *found]
        error = (error @ weights) * (below > 0)
    return found


def train(widths: list[int], maskers: dict[int, Masker], images: Array, labels: Array) -> Layers:
    """Adam, with pruning that rises over the middle half of training."""
    rng = np.random.default_rng(0)
    layers = [(rng.normal(0, (2 / a) ** 0.5, (b, a)), np.zeros(b)) for a, b in pairwise(widths)]
    adam = Adam(layers)
    masks: dict[int, Array] = {}
    for epoch in range(EPOCHS):
        if 0 < (elapsed := 2 * epoch / EPOCHS - 0.5) <= 1.02:
            masks = {n: masker(layers[n][0], 1 - (1 - min(1, elapsed)) ** 3) for n, masker in maskers.items()}
        for batch in batches(len(images), rng):
            adam.step(gradients(layers, images[batch], labels[batch]), RATE)
            for number, mask in masks.items():
                layers[number][0][~mask] = 0
    return layers


def classifier(layers: Layers, *, is_hybrid: bool = False) -> Model:
    graph = GraphBuilder()

    def activation(name: str, width: int) -> Tensor:
        return graph.tensor(name, (1, width), shape_signature=(-1, width))

    image = graph.input("image", (1, 8, 8), shape_signature=(-1, 8, 8))
    flat_shape = graph.constant("flatten/shape", np.array([-1, 64], np.int32))
    x = graph.op("RESHAPE", [image, flat_shape], [activation("flatten", 64)])
    for number, (weights, bias) in enumerate(layers, 1):
        name = f"dense_{number}"
        if is_hybrid:
            scale = np.maximum(np.abs(weights).max(1), 1e-6) / 127
            steps = np.round(weights / scale[:, None]).astype(np.int8)
            kernel = graph.constant(f"{name}/kernel", steps, quantization=quantization(scale))
        else:
            kernel = graph.constant(f"{name}/kernel", weights.astype(np.float32))
        fused = "NONE" if number == len(layers) else "RELU"
        fields = {"fused_activation_function": fused, "asymmetric_quantize_inputs": is_hybrid}
        inputs: list[Tensor | None] = [x, kernel, graph.constant(f"{name}/bias", bias.astype(np.float32))]
        options, version = Options("FullyConnectedOptions", fields), 12 if is_hybrid else 1
        x = graph.op("FULLY_CONNECTED", inputs, [activation(name, len(bias))], options, version=version)
    scores = graph.op("SOFTMAX", [x], [activation("scores", 10)], Options("SoftmaxOptions", {"beta": 1.0}))
    signature = Signature("classify", 0, (("image", image.id),), (("scores", scores.id),))
    return graph.model(scores, signatures=(signature,), description="Handwritten digits, 8x8 pixels")
