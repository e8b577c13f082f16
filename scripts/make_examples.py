"""Trains, prunes and writes the example models. Needs scikit-learn, for its copy of the digits data set."""

from dataclasses import replace

import numpy as np
from sklearn.datasets import load_digits

from examples import convolutional
from examples.pruned import blocks, classifier, forward, train
from sparsescope.formats import serialize
from sparsescope.model import Model, Options
from sparsescope.model.build import GraphBuilder
from sparsescope.sparse.layout import Array
from sparsescope_resources import EXAMPLES

HELD_OUT, HELD_OUT_WITH_LABELS = 200, 900


def two_rnns_with_one_state() -> Model:
    rng, graph, units = np.random.default_rng(0), GraphBuilder(), 32
    x = graph.input("features", (1, units))
    state = graph.tensor("hidden_state", (1, units), is_variable=True)
    for name in ("rnn_1", "rnn_2"):
        shapes = {"kernel": (units, units), "recurrent_kernel": (units, units), "bias": (units,)}
        weights = [graph.constant(f"{name}/{k}", rng.normal(0, 0.2, s).astype(np.float32)) for k, s in shapes.items()]
        options = Options("RNNOptions", {"fused_activation_function": "TANH"})
        x = graph.op("RNN", [x, *weights, state], [graph.tensor(name, (1, units))], options)
    return graph.model(x, description="Two RNNs that share their state by mistake")


def write_convolutional(images: Array, labels: Array) -> None:
    example, held_out = EXAMPLES["dense"], HELD_OUT_WITH_LABELS
    images = images.reshape(-1, 8, 8, 1).astype(np.float32)
    layers = convolutional.train(images[held_out:], labels[held_out:])
    example.path.write_bytes(serialize(convolutional.classifier(layers)).tobytes())
    assert example.inputs_path is not None
    np.savez_compressed(example.inputs_path, image=images[:held_out], labels=labels[:held_out].astype(np.int32))


def main() -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.data))
    images, labels = digits.data[order] / 16, digits.target[order]
    training = images[HELD_OUT:], labels[HELD_OUT:]
    three_ways = {0: blocks(1, 1, 0.7), 1: blocks(1, 4, 0.9), 2: blocks(64, 1, 0.5)}
    pruned = train([64, 256, 256, 64, 10], three_ways, *training)
    tiled = train([64, 128, 64, 10], {0: blocks(16, 1, 0.5), 1: blocks(16, 1, 0.7)}, *training)
    for name, layers in (("pruned", pruned), ("tiled", tiled)):
        accuracy = np.mean(forward(layers, images[:HELD_OUT])[-1].argmax(1) == labels[:HELD_OUT])
        print(f"{name}: {accuracy:.1%} right on {HELD_OUT} held-out images")
    models = {
        "digits": classifier(pruned),
        "hybrid": classifier(pruned, is_hybrid=True),
        "state": two_rnns_with_one_state(),
        "shuffle": replace(classifier(tiled), format="circle"),
    }
    for name, model in models.items():
        EXAMPLES[name].path.write_bytes(serialize(model).tobytes())
    inputs = EXAMPLES["digits"].inputs_path
    assert inputs is not None
    np.savez_compressed(inputs, image=images[:HELD_OUT].reshape(-1, 8, 8).astype(np.float32))
    write_convolutional(images, labels)


if __name__ == "__main__":
    main()
