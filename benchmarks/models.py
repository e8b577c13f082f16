"""The large models that the benchmarks run on, made once in a scratch folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from sparsescope.formats import replacing, serialize, write_image
from sparsescope.model import DType, Model, Options, Tensor
from sparsescope.model.build import GraphBuilder
from sparsescope.model.tensor import quantization
from sparsescope.sparse.layout import Array, Shape

SHARED = Path(__file__).resolve().parents[2] / "shared"
_TRANSFORMER_LAYER_OPS = 20


class _Net(GraphBuilder):
    def __init__(self, dtype: DType = DType.FLOAT32, block: int = 4, gain: float = 0.5) -> None:
        super().__init__()
        self.rng, self._dtype, self._block, self._count = np.random.default_rng(0), dtype, block, 0
        self._gain = gain

    def name(self, kind: str) -> str:
        self._count += 1
        return f"model/block_{self._count // 32}/{kind.lower()}_{self._count}"

    def step(self, kind: str, inputs: list[Tensor | None], shape: Shape, options: Options | None = None) -> Tensor:
        return self.op(kind, inputs, [self.tensor(self.name(kind), shape)], options)

    def weights(self, shape: Shape) -> Tensor:
        """80% zeros, in blocks along the last axis."""
        keep = self.rng.integers(0, 5, (*shape[:-1], shape[-1] // self._block), np.uint8) == 0
        steps = self.rng.integers(1, 8, shape, np.int8) * (2 * self.rng.integers(0, 2, shape, np.int8) - 1)
        steps *= keep.repeat(self._block, -1)
        scale = float(self._gain / np.sqrt(np.prod(shape[1:])))
        if self._dtype.is_integer:
            return self.constant(self.name("kernel"), steps, self._dtype, quantization=quantization(scale))
        stored = self.constant(self.name("kernel"), (steps * np.float32(scale)).astype(self._dtype.numpy, copy=False))
        return stored if self._dtype is DType.FLOAT32 else self.step("DEQUANTIZE", [stored], shape)

    def vector(self, values: Array) -> Tensor:
        return self.constant(self.name("constant"), values)

    def fc(self, x: Tensor, rows: int) -> Tensor:
        inputs: list[Tensor | None] = [
            x,
            self.weights((rows, x.shape[-1])),
            self.vector(self.rng.random(rows, np.float32) / 9),
        ]
        options = Options("FullyConnectedOptions", {"asymmetric_quantize_inputs": self._dtype.is_integer})
        return self.step("FULLY_CONNECTED", inputs, (x.shape[0], rows), options)

    def binary(self, kind: str, a: Tensor, b: Tensor) -> Tensor:
        return self.step(kind, [a, b], a.shape, Options(f"{kind.title()}Options"))


def fully_connected(layers: int, width: int, dtype: DType = DType.FLOAT32, block: int = 4) -> Model:
    net = _Net(dtype, block)
    x = net.input("x", (1, width))
    for _ in range(layers):
        x = net.fc(x, width)
    return net.model(x)


def convolutions(layers: int, channels: int) -> Model:
    net = _Net(block=1)
    x = net.input("x", (1, 8, 8, channels))
    options = Options("Conv2DOptions", {"stride_w": 1, "stride_h": 1, "fused_activation_function": "RELU"})
    for _ in range(layers):
        bias = net.vector(np.zeros(channels, np.float32))
        x = net.step("CONV_2D", [x, net.weights((channels, 3, 3, channels)), bias], x.shape, options)
    return net.model(x)


def transformer(ops: int, width: int = 32, tokens: int = 8) -> Model:
    """Residual attention layers, with one mask that feeds them all."""
    # With larger weights, hundreds of layers would magnify rounding until no two runtimes agreed.
    net = _Net(block=1, gain=0.1)
    x, mask = net.input("tokens", (tokens, width)), net.input("mask", (tokens, tokens))
    axis = net.vector(np.array([1], np.int32))

    def normalized(value: Tensor) -> Tensor:
        mean = net.step("MEAN", [value, axis], (tokens, 1), Options("ReducerOptions", {"keep_dims": True}))
        centred = net.step("TANH", [net.binary("SUB", value, mean)], value.shape)
        return net.binary("MUL", centred, net.vector(np.ones(width, np.float32)))

    for _ in range(ops // _TRANSFORMER_LAYER_OPS):
        normal = normalized(x)
        query, key, value = (net.fc(normal, width) for _ in range(3))
        scores = net.step("BATCH_MATMUL", [query, key], mask.shape, Options("BatchMatMulOptions", {"adj_y": True}))
        odds = net.step(
            "SOFTMAX", [net.binary("ADD", scores, mask)], mask.shape, Options("SoftmaxOptions", {"beta": 1.0})
        )
        attended = net.step("BATCH_MATMUL", [odds, value], x.shape, Options("BatchMatMulOptions"))
        x = net.binary("ADD", x, net.fc(attended, width))
        x = net.binary("ADD", x, net.fc(net.fc(normalized(x), 2 * width), width))
    return net.model(x)


MAKERS: dict[str, Callable[[], Model]] = {
    "4 MB": partial(fully_connected, 4, 512),
    "40 MB": partial(fully_connected, 10, 1000),
    "100 MB": partial(fully_connected, 6, 2048),
    "400 MB": partial(fully_connected, 6, 4096),
    "500 MB": partial(fully_connected, 8, 4000),
    "3 GB": partial(fully_connected, 45, 4096),
    "100 MB unstructured conv": partial(convolutions, 19, 384),
    "100 MB float16": partial(fully_connected, 7, 2700, DType.FLOAT16, 1),
    "100 MB int8": partial(fully_connected, 11, 3008, DType.INT8, 16),
    "100 MB int4": partial(fully_connected, 12, 4096, DType.INT4, 16),
    "500 MB int8": partial(fully_connected, 30, 4096, DType.INT8, 16),
    "10,000 FCs": partial(fully_connected, 10_000, 32),
    "1,000 ops": partial(transformer, 1000),
    "2,000 ops": partial(transformer, 2000),
    "10,000 ops": partial(transformer, 10_000),
    "100,000 ops": partial(transformer, 100_000, 16),
    "4096x4096": partial(fully_connected, 1, 4096),
    "16384x16384": partial(fully_connected, 1, 16384),
    "16384x16384 int8": partial(fully_connected, 1, 16384, DType.INT8, 16),
}


class Models:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def paths(self, *names: str) -> dict[str, Path]:
        """Made-up models by name, and those of the corpus that are there."""
        found = {name: self._made(name) if name in MAKERS else SHARED / "corpus" / f"{name}.tflite" for name in names}
        return {name: path for name, path in found.items() if path.exists()}

    def _made(self, name: str) -> Path:
        path = self.folder / f"{name.replace(' ', '_').replace(',', '')}.tflite"
        if not path.exists():
            with replacing(path) as draft:
                write_image(serialize(MAKERS[name]()), draft)
        return path
