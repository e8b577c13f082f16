from dataclasses import replace

import numpy as np
import pytest

from sparsescope.data.made_up import likely_shapes, made_up_feed
from sparsescope.model import DType, Options
from sparsescope.model.entries import subgraph_entry
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.comparison import compare
from tests import nets


def made_up(model, number=0):
    feed = made_up_feed(model, subgraph_entry(model))
    return np.array([sample[number] for sample in feed.read(range(feed.count))])


@pytest.mark.parametrize("shape", [(), (1, 2, 3, 2), (1, 9, 1, 3), (1, 0, 4, 4), (5, 1)])
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT16, DType.UINT8, DType.INT64, DType.BOOL, DType.STRING])
def test_any_shape_and_type(shape, dtype):
    net = nets.Net()
    assert made_up(net.model(net.input("x", shape, dtype))).shape == (16, *shape)


@pytest.mark.parametrize("dtype", [DType.INT32, DType.FLOAT32])
@pytest.mark.parametrize("rows", [1, 7, 100, 500])
def test_ids_reach_every_row_of_their_table_and_no_other(dtype, rows):
    net = nets.Net()
    ids = net.op("CAST", [net.input("ids", (1, 8), dtype)], [net.tensor("cast", (1, 8), DType.INT32)])
    table = net.weights(nets.pruned((rows, 4), 0))
    model = net.model(net.op("GATHER", [table, ids], [net.activation((1, 8, 4))], Options("GatherOptions")))
    assert set(made_up(model).ravel()) == set(range(rows))


@pytest.mark.parametrize(
    ("name", "dtype"), [("m", DType.BOOL), ("m", DType.INT32), ("Attention_Mask", DType.FLOAT32), ("m", DType.FLOAT32)]
)
def test_masks_let_something_through_and_hold_something_back(name, dtype):
    net = nets.Net()
    y = mask = net.input(name, (1, 12), dtype)
    if (name, dtype) == ("m", DType.FLOAT32):
        closed = net.add(net.constant("one", np.ones(1, np.float32)), mask, "SUB")
        y = net.add(closed, net.constant("low", np.array([-1e4], np.float32)), "MUL")
    masks = made_up(net.model(y))[:, 0]
    assert set(masks.ravel()) == {0, 1}
    assert masks[:, 0].all()
    assert masks[0].all()


def free_convolution(weights, padding):
    net = nets.Net()
    x = net.data((1, 1, 1, 3), shape_signature=(-1, -1, -1, 3))
    y = net.conv(x, weights, padding=padding)
    return net.model(net.update(replace(y, shape=(1, 1, 1, 4), shape_signature=(-1, -1, -1, 4))))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_free_dimensions_are_large_enough_to_meet_every_tap(padding):
    weights = nets.pruned((4, 3, 3, 3), 0)
    cornerless = weights.copy()
    cornerless[:, 0, 0] = 0
    first = free_convolution(weights, padding)
    assert compare(first, free_convolution(cornerless, padding)).status == "failed"
    assert compare(first, first).status == "passed"


def test_sizes_that_the_model_refuses_are_passed_over():
    net = nets.Net()
    x = net.data((1, 1, 2), shape_signature=(1, -1, 2))
    model = net.model(net.op("RESHAPE", [x, net.ints([8, 8])], [net.activation((8, 8))]))
    assert Bench(model).feeds[0].read([0])[0][0].shape == (1, 32, 2)


@pytest.mark.parametrize(("inputs", "width", "length"), [(1, 1, 16_000), (2, 1, 1), (1, 100_000, 1024)])
def test_a_lone_free_axis_is_a_signal_unless_it_is_a_batch_or_costs_too_much(inputs, width, length):
    net = nets.Net()
    columns = [net.input(f"x{number}", (1,), shape_signature=(-1,)) for number in range(inputs)]
    model = net.model(net.add(columns[0], net.constant("wide", np.ones((width, 1), np.float32))))
    assert next(likely_shapes(model, subgraph_entry(model))) == [(length,)] * inputs
