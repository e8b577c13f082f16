from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from sparsescope.formats import parse
from sparsescope.model import DType, Options
from sparsescope.passes.trim.axes import Axis
from sparsescope.pipeline import run_pipeline
from sparsescope.runtime.verification import verify
from tests import nets
from tests.nets import Net, named, pruned
from tests.support import SHARED, apply, assert_close, needs_shared, reasons, to_bytes

TRIM = "trim-channels"
TRIM_HYBRID_INPUTS = f"{TRIM}:hybrid_inputs=true"


def ignoring(shape, columns, seed=5):
    weights = pruned(shape, 0, seed=seed)
    weights[..., columns] = 0
    return weights


def filter_shapes(model):
    return [t.shape for t in model.tensors.values() if t.buffer and t.name.startswith("w")]


@pytest.mark.parametrize("kind", [*nets.KINDS, "int16-pc"])
def test_cuts_through_a_separable_convnet(kind):
    model = nets.convnet(kind)
    spec = TRIM_HYBRID_INPUTS if "hybrid" in kind else TRIM
    result = apply(model, spec)
    assert filter_shapes(result) == [(16, 3, 3, 3), (1, 3, 3, 16), (16, 1, 1, 16), (10, 16)]
    assert_close(model, result, 0.02 if "hybrid" in kind else 1e-5 if "int" not in kind else 0)
    assert verify(run_pipeline(model, [spec])).status == "passed"


@pytest.mark.parametrize("kind", ["hybrid", "hybrid-pc"])
def test_a_hybrid_model_keeps_its_outputs_by_default(kind):
    model = nets.convnet(kind)
    assert "hybrid_inputs is off" in reasons(model, TRIM)
    assert_close(model, apply(model, TRIM))


@pytest.mark.parametrize("kind", ["float", "int8-pc"])
def test_residual_add_keeps_what_either_side_needs(kind):
    net = Net(kind)
    trunk = net.conv(net.data((1, 4, 4, 3)), pruned((16, 3, 3, 3), 0))
    branch = net.conv(trunk, ignoring((16, 1, 1, 16), slice(6, 16)))
    model = net.model(net.conv(net.add(trunk, branch), ignoring((4, 1, 1, 16), np.r_[0:3, 9:16])))
    result = apply(model, TRIM)
    assert filter_shapes(result) == [(9, 3, 3, 3), (9, 1, 1, 9), (4, 1, 1, 9)]
    assert_close(model, result)


def test_concatenation_pooling_padding_and_flattening():
    net = Net()
    x = net.data((1, 4, 4, 3))
    joined = net.concat([net.conv(x, pruned((8, 3, 3, 3), 0, seed=n)) for n in range(2)])
    flat = net.flatten(net.pool(net.pad(joined, [[0, 0], [1, 1], [1, 1], [0, 4]])))
    model = net.model(net.fc(flat, ignoring((5, 9, 20), np.r_[0:5, 8:10]).reshape(5, -1)))
    result = apply(model, TRIM)
    assert filter_shapes(result) == [(3, 3, 3, 3), (6, 3, 3, 3), (5, 81)]
    assert_close(model, result)


def test_flattening_by_a_shape_that_is_computed_from_the_batch():
    net = Net()
    x = net.conv(net.data((1, 2, 2, 3)), pruned((16, 3, 3, 3), 0))
    shape = net.op(
        "SHAPE", [x], [net.tensor("shape", (4,), DType.INT32)], Options("ShapeOptions", {"out_type": "INT32"})
    )
    bounds = [net.ints([bound]) for bound in (0, 1, 1)]
    slicing = Options("StridedSliceOptions", {"shrink_axis_mask": 1})
    batch = net.op("STRIDED_SLICE", [shape, *bounds], [net.tensor("batch", (), DType.INT32)], slicing)
    packing = Options("PackOptions", {"values_count": 2})
    packed = net.op("PACK", [batch, net.ints(64)], [net.tensor("packed", (2,), DType.INT32)], packing)
    flat = net.op("RESHAPE", [x, packed], [net.activation((1, 64))])
    model = net.model(net.fc(flat, ignoring((5, 4, 16), slice(8)).reshape(5, -1)))
    assert filter_shapes(apply(model, TRIM)) == [(8, 3, 3, 3), (5, 32)]
    assert_close(model, apply(model, TRIM))


def test_an_op_that_it_does_not_understand_stops_it():
    net = Net()
    hidden = net.fc(net.data((1, 32)), pruned((32, 32), 0))
    mixed = net.op("SOFTMAX", [hidden], [net.activation((1, 32))], Options("SoftmaxOptions", {"beta": 1.0}))
    model = net.model(net.fc(mixed, ignoring((4, 32), slice(16))))
    assert apply(model, TRIM) is model
    assert "op 1 (SOFTMAX) needs all of its channels" in reasons(model, TRIM)


def test_inputs_and_outputs_never_change():
    net = Net()
    hidden = net.fc(net.data((1, 32)), ignoring((32, 32), slice(16)))
    model = net.model(hidden, net.fc(hidden, ignoring((4, 32), slice(16))))
    assert apply(model, TRIM) is model


@pytest.mark.parametrize("kind", ["float", "int8", "int8-pc"])
@pytest.mark.parametrize(("padding", "kept"), [("VALID", 4), ("SAME", 10)])
def test_constant_channels_fold_into_the_next_bias_only_where_exact(kind, padding, kept):
    net = Net(kind)
    producer = pruned((16, 3, 3, 3), 0)
    producer[4:] = 0
    bias = np.r_[np.zeros(4), np.full(6, 0.5), np.full(6, -0.5)]
    x = net.conv(net.data((1, 6, 6, 3)), producer, bias, "RELU")
    model = net.model(net.conv(x, pruned((4, 3, 3, 16), 0), padding=padding))
    result = apply(model, TRIM)
    assert filter_shapes(result)[0][0] == kept
    assert_close(model, result, 1e-5 if kind == "float" else 0)


def test_shared_weights_and_buffers_are_cut_alike_and_stay_shared():
    net = Net()
    x, shared = net.data((1, 32)), net.weights(pruned((32, 32), 0))
    twin = net.update(replace(net.tensor("w_twin", shared.shape), buffer=shared.buffer))
    heads = [ignoring((4, 32), slice(8, 32)), ignoring((4, 32), np.r_[0:8, 12:32])]
    model = net.model(*(net.fc(net.fc(x, w), head) for w, head in zip((shared, twin), heads, strict=True)))
    result = apply(model, TRIM)
    assert named(result, "w_twin").shape == (12, 32)
    assert named(result, "w_twin").buffer is named(result, "w0").buffer
    assert_close(model, result)


def test_weights_that_another_op_reads_stay_whole():
    net = Net()
    x, w = net.data((1, 32)), net.weights(pruned((32, 32), 0))
    model = net.model(net.fc(net.fc(x, w), ignoring((4, 32), slice(16))), net.unary("ABS", w))
    assert apply(model, TRIM) is model


def test_a_large_constant_that_another_op_reads_is_not_copied():
    net = Net()
    x, table = net.data((200, 16)), net.constant("positions", pruned((200, 32), 0))
    hidden = net.add(net.fc(x, pruned((32, 16), 0)), table)
    model = net.model(net.fc(hidden, ignoring((4, 32), slice(8))), net.unary("ABS", table))
    assert len(to_bytes(apply(model, TRIM))) <= len(to_bytes(model))


def test_zero_inputs_of_a_hybrid_op_are_cut_exactly():
    model = apply(nets.mlp("hybrid-pc", zeros=0), "prune:pattern=channels")
    result = apply(model, TRIM)
    assert named(result, "w1").shape == (16, 32)
    assert_close(model, result)


def test_a_hybrid_model_whose_dead_channels_set_the_range_passes_the_check():
    net = Net("hybrid-pc")
    loud = pruned((32, 32), 0)
    loud[:8] *= 30
    model = net.model(net.fc(net.fc(net.data((1, 32)), loud), ignoring((8, 32), slice(8))))
    assert verify(run_pipeline(model, [TRIM_HYBRID_INPUTS])).status == "passed"


def test_skipped_tensor_keeps_its_channels():
    assert filter_shapes(apply(nets.convnet(), f"{TRIM}:skip=w0"))[0] == (32, 3, 3, 3)


@needs_shared
def test_visual_wake_words_comes_to_under_a_third():
    source = (SHARED / "corpus/mlperf_vww_96_int8.tflite").read_bytes()
    content = to_bytes(apply(parse(source), TRIM))
    assert len(content) <= 0.31 * len(source)
    assert_close(source, content, 0)


@pytest.mark.parametrize("kind", ["float", "hybrid-pc"])
def test_a_bias_with_leading_axes_of_one_is_cut_and_folded_into(kind):
    net, first = Net(kind), pruned((16, 8), 0)
    first[:4] = 0
    hidden = net.fc(net.data((1, 8)), first, bias=np.linspace(0, 1, 16).reshape(1, 1, 16), activation="RELU")
    model = net.model(net.fc(hidden, pruned((6, 16), 0), bias=np.ones((1, 1, 6))))
    trimmed = apply(model, "trim-channels")
    assert named(trimmed, "w0").shape == (12 if kind == "float" else 15, 8)
    assert_close(model, trimmed)


def test_a_long_residual_stream_is_walked_only_once():
    axes = [Axis(4) for _ in range(5)]
    for earlier, later in pairwise(axes):
        later.merge(earlier)
    assert axes[0].root is axes[-1]
    assert all(axis._merged_into is axes[-1] for axis in axes[:-1])
