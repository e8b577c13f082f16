"""Seeded random convolution chains around the edges of XNNPACK's rule for sparse inference."""

import numpy as np

from sparsescope.model import Model, Options, Tensor
from sparsescope.model.build import GraphBuilder

# How often each kind of step is drawn. The first row suits a sparse chain, and the second breaks it.
_STEPS = {
    "pointwise": 10,
    "depthwise": 3,
    "padded depthwise": 2,
    "residual": 2,
    "gate": 1,
    "unary": 2,
    "resize": 0.5,
    "pool": 1,
    "full": 1,
    "same depthwise": 1,
    "branch": 1,
    "offset": 1.5,
    "mirror": 0.5,
    "output": 0.5,
}


def random_chain(seed: int) -> Model:
    return _Chain(seed).build()


class _Chain(GraphBuilder):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self._rng = np.random.default_rng(seed)
        self._zeros = self._rng.choice([0.55, 0.7, 0.8, 0.9])
        self._is_half = self._rng.random() < 0.15
        self._outputs: list[Tensor] = []
        self._count = 0

    def build(self) -> Model:
        rng, side = self._rng, int(self._rng.choice([16, 17, 24]))
        x = self.input("image", (1, side, side, 3))
        before = rng.choice([1, 0], p=[0.9, 0.1])
        x = self._conv(self._pad(x, before, 1), 16, 3, stride=2, padding="VALID")
        odds = np.array(list(_STEPS.values()))
        for step in rng.choice(list(_STEPS), rng.integers(2, 8), p=odds / odds.sum()):
            x = self._step(step, x)
        end = rng.choice(
            ["mean", "classifier", "pointwise head", "depth to space", "none"], p=[0.3, 0.3, 0.15, 0.15, 0.1]
        )
        return self.model(*dict.fromkeys([self._end(end, x), *self._outputs]))

    def _step(self, step: str, x: Tensor) -> Tensor:
        rng, (_, side, _, channels) = self._rng, x.shape
        kernel = int(rng.choice([3, 5]))
        match step:
            case "depthwise":
                return self._conv(x, None, kernel)
            case "padded depthwise" if side > 3:
                return self._conv(self._pad(x, kernel // 2, kernel // 2), None, kernel, stride=2, padding="VALID")
            case "same depthwise" if side > 3:
                return self._conv(x, None, kernel, stride=2)
            case "residual":
                return self._op("ADD", [x, self._conv(x, channels, 1)], x.shape, "AddOptions")
            case "branch":
                other = self._conv(x, channels, 3)
                return self._op("ADD", [self._conv(x, channels, 1), other], x.shape, "AddOptions")
            case "gate":
                gate = self._conv(self._mean(x, keep_dims=True), channels, 1)
                return self._op("MUL", [x, self._op("LOGISTIC", [gate], gate.shape)], x.shape, "MulOptions")
            case "unary":
                return self._op(str(rng.choice(["HARD_SWISH", "TANH", "RELU", "ABS"])), [x], x.shape)
            case "offset":
                constant = self._floats(((channels,), (1, 1, 1, channels), (1, 1, 1, 1), (1,))[rng.integers(4)], 0)
                kind = str(rng.choice(["ADD", "MUL"]))
                return self._op(kind, [x, constant], x.shape, f"{kind.title()}Options")
            case "resize" if side < 10:
                shape = (1, 2 * side, 2 * side, channels)
                return self._op("RESIZE_BILINEAR", [x, self._ints(shape[1:3])], shape, "ResizeBilinearOptions")
            case "pool" if side > 3:
                window = {"stride_w": 2, "stride_h": 2, "filter_width": 2, "filter_height": 2, "padding": "VALID"}
                return self._op("MAX_POOL_2D", [x], (1, side // 2, side // 2, channels), "Pool2DOptions", **window)
            case "full":
                return self._conv(x, 16, 3)
            case "mirror":  # an op that XNNPACK leaves to the builtin kernels
                return self._op("REVERSE_V2", [x, self._ints([1])], x.shape)
            case "output":
                self._outputs.append(x)
        return self._conv(x, int(rng.choice([16, 32, 48])), 1)

    def _end(self, end: str, x: Tensor) -> Tensor:
        _, side, _, channels = x.shape
        if end == "mean":
            return self._mean(x, keep_dims=False)
        if end == "pointwise head":
            x = self._conv(self._mean(x, keep_dims=True), 16, 1)
            return self._op("RESHAPE", [x, self._ints([1, 16])], (1, 16)) if self._rng.random() < 0.5 else x
        if end == "classifier":
            weights = self._floats((16, channels), self._rng.choice([0, self._zeros]))
            keeps = bool(self._rng.random() < 0.5)
            inputs = [self._mean(x, keep_dims=False), weights, self._floats((16,), 0)]
            return self._op("FULLY_CONNECTED", inputs, (1, 16), "FullyConnectedOptions", keep_num_dims=keeps)
        if end == "depth to space":
            shape = (1, 2 * side, 2 * side, channels // 4)
            return self._op("DEPTH_TO_SPACE", [x], shape, "DepthToSpaceOptions", block_size=2)
        return x

    def _name(self) -> str:
        self._count += 1
        return f"t{self._count}"

    def _op(self, kind: str, inputs: list[Tensor], shape: tuple[int, ...], table: str = "", **fields: object) -> Tensor:
        result = self.tensor(self._name(), shape)
        return self.op(kind, [*inputs], [result], Options(table, fields) if table else None)

    def _ints(self, values: object) -> Tensor:
        return self.constant(self._name(), np.array(values, np.int32))

    def _floats(self, shape: tuple[int, ...], zeros: float, fan_in: int = 16) -> Tensor:
        values = self._rng.standard_normal(shape) * (self._rng.random(shape) >= zeros) / np.sqrt(fan_in * (1 - zeros))
        if not self._is_half:
            return self.constant(self._name(), values.astype(np.float32))
        stored = self.constant(self._name(), values.astype(np.float16))
        return self.op("DEQUANTIZE", [stored], [self.tensor(self._name(), shape)], version=3)

    def _pad(self, x: Tensor, before: int, after: int) -> Tensor:
        side = int(x.shape[1] + before + after)
        amounts = self._ints([[0, 0], [before, after], [before, after], [0, 0]])
        return self._op("PAD", [x, amounts], (1, side, side, x.shape[3]))

    def _mean(self, x: Tensor, *, keep_dims: bool) -> Tensor:
        shape = (1, 1, 1, x.shape[3]) if keep_dims else (1, x.shape[3])
        return self._op("MEAN", [x, self._ints([1, 2])], shape, "ReducerOptions", keep_dims=keep_dims)

    def _conv(self, x: Tensor, channels: int | None, kernel: int, stride: int = 1, padding: str = "SAME") -> Tensor:
        """Depthwise if `channels` is None."""
        side, inputs = (x.shape[1] - (kernel if padding == "VALID" else 1)) // stride + 1, x.shape[3]
        activation = str(self._rng.choice(["NONE", "RELU6"]))
        fields = {"stride_w": stride, "stride_h": stride, "padding": padding, "fused_activation_function": activation}
        if channels is None:
            operands = [x, self._floats((1, kernel, kernel, inputs), 0, kernel**2), self._floats((inputs,), 0)]
            shape = (1, side, side, inputs)
            return self._op(
                "DEPTHWISE_CONV_2D", operands, shape, "DepthwiseConv2DOptions", depth_multiplier=1, **fields
            )
        weights = self._floats((channels, kernel, kernel, inputs), self._zeros * (kernel == 1), inputs * kernel**2)
        operands = [x, weights, self._floats((channels,), 0)]
        return self._op("CONV_2D", operands, (1, side, side, channels), "Conv2DOptions", **fields)
