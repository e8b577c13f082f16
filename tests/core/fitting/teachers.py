"""Small models with something to spare, and data whose features are correlated, as real data's are."""

import numpy as np

from sparsescope.data.samples import Samples
from sparsescope.model import Options
from tests import nets
from tests.support import to_bytes


def correlated(shape, count, seed, rank=6):
    """The same few directions in every set, so that what is fitted on one holds on another."""
    basis = np.random.default_rng(99).normal(size=(rank, int(np.prod(shape))))
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, rank)) @ basis / np.sqrt(rank) + 0.02 * rng.normal(size=(count, basis.shape[1]))
    return (0.5 * values).reshape(count, *shape).astype(np.float32)


def data_for(model, count=256, seed=0):
    return correlated(model.tensors[model.subgraphs[0].inputs[0]].shape[1:], count, seed)


def samples_for(model, count=256, labelled=False):
    x = data_for(model, count)
    return Samples({"x": x, "y": outputs(model, x).argmax(1)} if labelled else {"x": x}, "given")


def outputs(model, x):
    """Real outputs from a plain LiteRT loop."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=model if isinstance(model, bytes) else to_bytes(model))
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = source["quantization"]
    found = []
    for sample in np.clip(np.rint(x / scale) + zero, -128, 127) if scale else x:
        interpreter.set_tensor(source["index"], sample[None].astype(source["dtype"]))
        interpreter.invoke()
        found.append(interpreter.get_tensor(result["index"]).reshape(-1).astype(float))
    scale, zero = result["quantization"]
    return (np.array(found) - zero) * (scale or 1)


def unseen_error(source, result):
    """Root mean square over the outputs' spread, on data that nothing was fitted on."""
    x = data_for(source, 200, seed=1)
    expected = outputs(source, x)
    return np.sqrt(np.square(outputs(result, x) - expected).mean() / expected.var(0).mean())


def classifier(kind="float", width=64):
    net = nets.Net(kind)
    x = net.data((1, 32))
    for layer, units in enumerate((width, width)):
        x = net.fc(x, 2 * nets.pruned((units, x.shape[1]), 0, seed=layer), activation="RELU")
    x = net.fc(x, 20 * nets.pruned((4, width), 0, seed=5), bias=np.zeros(4))
    return net.model(net.op("SOFTMAX", [x], [net.activation(x.shape)], Options("SoftmaxOptions", {"beta": 1.0})))


def residual(kind="float"):
    net = nets.Net(kind)
    x = net.conv(net.data((1, 8, 8, 3)), 1.5 * nets.pruned((32, 3, 3, 3), 0), activation="RELU")
    y = net.depthwise(x, 8 * nets.pruned((1, 3, 3, 32), 0, seed=1), activation="RELU")
    y = net.conv(y, nets.pruned((32, 1, 1, 32), 0, seed=2))
    x = net.conv(net.add(x, y), 1.5 * nets.pruned((32, 3, 3, 32), 0, seed=3), activation="RELU", padding="VALID")
    return net.model(net.fc(net.flatten(net.pool(x)), nets.pruned((6, 288), 0, seed=4)))
