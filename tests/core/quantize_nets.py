"""Small float models, one for each way in which an op reads weights, and data for them."""

import numpy as np

from sparsescope.data.samples import Samples
from sparsescope.model import DType, Options
from tests.nets import Net, pruned

ROWS = 40


def dense(*shape, seed=0):
    return pruned(shape, 0, seed=seed)


def _layer(method, data_shape, *weights_shape, **options):
    def build():
        net = Net()
        return net.model(getattr(net, method)(net.data(data_shape), dense(*weights_shape), **options))

    return build


def _lookup(kind):
    def build():
        net = Net()
        indices, table = net.input("x", (6,), dtype=DType.INT32), net.constant("table", dense(ROWS, 64))
        operands = [table, indices] if kind == "GATHER" else [indices, table]
        options = Options("GatherOptions") if kind == "GATHER" else None
        rows = net.op(kind, operands, [net.activation((6, 64))], options)
        return net.model(net.fc(rows, dense(16, 64, seed=1)))

    return build


def _matmul(adj_y):
    def build():
        net = Net()
        operands = [net.data((1, 4, 64)), net.constant("right", dense(1, 32, 64) if adj_y else dense(1, 64, 32))]
        options = Options("BatchMatMulOptions", {"adj_y": adj_y})
        return net.model(net.op("BATCH_MATMUL", operands, [net.activation((1, 4, 32))], options))

    return build


def tied_table():
    net = Net()
    indices, table = net.input("x", (6,), dtype=DType.INT32), net.constant("table", dense(ROWS, 64))
    return net.model(net.fc(net.op("EMBEDDING_LOOKUP", [indices, table], [net.activation((6, 64))]), table))


def residual():
    net = Net()
    first = net.conv(net.pad(net.data((1, 6, 6, 4)), [[0, 0], [1, 1], [1, 1], [0, 0]]), dense(16, 3, 3, 4))
    second = net.conv(net.unary("RELU6", first), dense(16, 3, 3, 16, seed=1), activation="RELU")
    gate = net.unary("LOGISTIC", net.add(first, second))
    joined = net.concat([gate, net.add(second, net.constant("gain", dense(16, 4)[:, 0] * 4), "MUL")])
    return net.model(net.fc(net.flatten(net.pool(joined)), dense(10, 512, seed=2)))


_IMAGE = (1, 8, 8, 16)
NETS = {
    "fc": _layer("fc", (2, 64), 32, 64),
    "fc without bias": _layer("fc", (2, 64), 32, 64, bias=None),
    "fc of one output": _layer("fc", (16, 256), 1, 256),
    "odd fc": _layer("fc", (1, 63), 31, 63),
    "conv": _layer("conv", _IMAGE, 16, 3, 3, 16),
    "odd conv": _layer("conv", (1, 8, 8, 7), 15, 3, 3, 7),
    "grouped conv": _layer("conv", _IMAGE, 16, 3, 3, 8),
    "depthwise": _layer("depthwise", _IMAGE, 1, 5, 5, 16),
    "transposed conv": _layer("transpose_conv", _IMAGE, 16, 3, 3, 16),
    "embedding": _lookup("EMBEDDING_LOOKUP"),
    "gather": _lookup("GATHER"),
    "tied table": tied_table,
    "matmul": _matmul(adj_y=False),
    "transposed matmul": _matmul(adj_y=True),
    "residual": residual,
}


def inputs_of(model, count=64, seed=5):
    tensor, rng = model.tensors[model.subgraphs[0].inputs[0]], np.random.default_rng(seed)
    if tensor.dtype is DType.INT32:
        return rng.integers(0, ROWS, (count, *tensor.shape), np.int32)
    return rng.standard_normal((count, *tensor.shape), np.float32)


def samples_of(model):
    return Samples({"x": inputs_of(model)})
