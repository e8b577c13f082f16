"""A convolutional digit classifier that was never pruned."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from examples.training import Adam, Layers, batches, loss_gradient
from sparsescope.model import Model, Options, Signature, Tensor
from sparsescope.model.build import GraphBuilder
from sparsescope.sparse.layout import Array

_FILTERS = {
    "conv2d": (24, 3, 3, 1),
    "conv2d_1": (48, 3, 3, 24),
    "conv2d_2": (64, 3, 3, 48),
    "dense": (96, 256),
    "dense_1": (10, 96),
}
_POOLED = {"conv2d_1": "max_pooling2d", "conv2d_2": "max_pooling2d_1"}
_LAST = "dense_1"
_EPOCHS, _RATE = 40, 3e-3
# Takes the gradient of a step's result to that of its input.
Backward = Callable[[Array], Array]


def _patches(x: Array) -> Array:
    windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))
    return windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, 9 * x.shape[-1])


def _layer(x: Array, weights: Array, bias: Array, gradients: list[Array]) -> tuple[Array, Backward]:
    """A 3x3 convolution or a dense layer. Going backward puts its gradients at the front of `gradients`."""
    is_convolution = weights.ndim == 4
    rows = _patches(x) if is_convolution else x.reshape(len(x), -1)

    def backward(error: Array) -> Array:
        flat = error.reshape(-1, len(bias))
        gradients[:0] = (flat.T @ rows).reshape(weights.shape), flat.sum(0)
        if not is_convolution:
            return np.reshape(flat @ weights, x.shape)
        mirrored = weights[:, ::-1, ::-1].transpose(1, 2, 0, 3).reshape(-1, x.shape[-1])
        return np.reshape(_patches(error) @ mirrored, x.shape)

    sums = rows @ weights.reshape(len(bias), -1).T + bias
    return sums.reshape(*x.shape[:-1], -1) if is_convolution else sums, backward


def _relu(x: Array) -> tuple[Array, Backward]:
    return np.maximum(x, 0), lambda error: error * (x > 0)


def _pool(x: Array) -> tuple[Array, Backward]:
    squares = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1)
    peaks = squares.max((2, 4), keepdims=True)
    return peaks[:, :, 0, :, 0], lambda error: (error.reshape(peaks.shape) * (squares == peaks)).reshape(x.shape)


def _gradients(layers: Layers, x: Array, labels: Array) -> list[Array]:
    gradients: list[Array] = []
    steps = []
    for name, (weights, bias) in zip(_FILTERS, layers, strict=True):
        x, backward = _layer(x, weights, bias, gradients)
        steps.append(backward)
        for step in [_relu] * (name != _LAST) + [_pool] * (name in _POOLED):
            x, backward = step(x)
            steps.append(backward)
    error = loss_gradient(x, labels)
    for backward in reversed(steps):
        error = backward(error)
    return gradients


def _distorted(images: Array, rng: np.random.Generator) -> Array:
    """Each image a little sheared, scaled and shifted."""
    count, middle = len(images), 3.5
    places = (np.eye(2) + rng.normal(0, 0.07, (count, 2, 2))) @ (np.indices((8, 8)).reshape(2, -1) - middle)
    places += middle + rng.normal(0, 0.3, (count, 2, 1))
    coordinates = [np.arange(count).repeat(64), places[:, 0].ravel(), places[:, 1].ravel()]
    return np.reshape(ndimage.map_coordinates(images[..., 0], coordinates, order=1, mode="nearest"), images.shape)


def train(images: Array, labels: Array) -> Layers:
    rng = np.random.default_rng(0)
    layers: Layers = [
        (rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape).astype(np.float32), np.zeros(shape[0], np.float32))
        for shape in _FILTERS.values()
    ]
    adam = Adam(layers)
    for epoch in range(_EPOCHS):
        for batch in batches(len(images), rng):
            adam.step(_gradients(layers, _distorted(images[batch], rng), labels[batch]), _RATE * (1 - epoch / _EPOCHS))
    return layers


def classifier(layers: Layers) -> Model:
    graph = GraphBuilder()

    def activation(name: str, *shape: int) -> list[Tensor]:
        return [graph.tensor(f"sequential/{name}", (1, *shape), shape_signature=(-1, *shape))]

    x = image = graph.input("image", (1, 8, 8, 1), shape_signature=(-1, 8, 8, 1))
    for name, (weights, bias) in zip(_FILTERS, layers, strict=True):
        constants = [graph.constant(f"sequential/{name}/{k}", v) for k, v in (("kernel", weights), ("bias", bias))]
        fused = {"fused_activation_function": "NONE" if name == _LAST else "RELU"}
        result = f"{name}/BiasAdd" if name == _LAST else f"{name}/Relu"
        if weights.ndim == 4:
            options = Options("Conv2DOptions", {"padding": "SAME", "stride_w": 1, "stride_h": 1, **fused})
            x = graph.op("CONV_2D", [x, *constants], activation(result, *x.shape[1:3], len(bias)), options)
        else:
            if len(x.shape) > 2:
                flat = graph.constant("sequential/flatten/Const", np.array([-1, weights.shape[1]], np.int32))
                x = graph.op("RESHAPE", [x, flat], activation("flatten/Reshape", weights.shape[1]))
            options = Options("FullyConnectedOptions", fused)
            x = graph.op("FULLY_CONNECTED", [x, *constants], activation(result, len(bias)), options)
        if name in _POOLED:
            window = dict.fromkeys(("stride_w", "stride_h", "filter_width", "filter_height"), 2)
            pooled = activation(f"{_POOLED[name]}/MaxPool", x.shape[1] // 2, x.shape[2] // 2, len(bias))
            x = graph.op("MAX_POOL_2D", [x], pooled, Options("Pool2DOptions", {"padding": "VALID", **window}))
    scores = graph.tensor("scores", (1, 10), shape_signature=(-1, 10))
    graph.op("SOFTMAX", [x], [scores], Options("SoftmaxOptions", {"beta": 1.0}))
    signature = Signature("classify", 0, (("image", image.id),), (("scores", scores.id),))
    return graph.model(scores, signatures=(signature,), description="Handwritten digits, 8x8 pixels")
