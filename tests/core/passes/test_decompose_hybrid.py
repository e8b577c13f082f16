from dataclasses import replace

import numpy as np
import pytest

from sparsescope.export import optimize
from sparsescope.formats import read
from sparsescope.model import DType, Options, ops
from sparsescope.model.tensor import quantization
from tests import nets
from tests.nets import Net, kinds, named, one_fc, pruned
from tests.support import apply, assert_close, each_shared, error, error_in, litert, needs_micro, needs_onert, reasons

FC, CPU = "FULLY_CONNECTED", "litert-cpu"


def layer(kind, op):
    net = Net(kind)
    if op == "conv_3d":
        x = net.data((1, 4, 4, 4, 4))
        w = net.weights(pruned((2, 2, 2, 4, 8), 0.3), axis=4)
        options = Options("Conv3DOptions", {"stride_d": 1, **nets.STRIDES})
        return net.model(net.op("CONV_3D", [x, w, None], [net.activation((1, 4, 4, 4, 8))], options))
    x = net.data((1, 6, 6, 8))
    if op == "depthwise":
        return net.model(net.depthwise(x, pruned((1, 3, 3, 8), 0.3), per_channel=net.per_channel))
    return net.model(getattr(net, op)(x, pruned((8, 288) if op == "fc" else (8, 3, 3, 8), 0.3)))


def has_hybrid(model):
    return any(ops.is_hybrid(model, op) for op in model.ops.values())


@pytest.mark.parametrize("op", ["fc", "conv", "depthwise", "transpose_conv", "conv_3d"])
@pytest.mark.parametrize(("kind", "version"), [("hybrid", 2), ("hybrid-pc", 5), ("hybrid4", 6), ("hybrid4-pc", 6)])
def test_all_five_ops_equal_the_float_model_of_the_same_weights(op, kind, version):
    result = apply(layer(kind, op), "decompose-hybrid", target=CPU)
    dequantize, computing = result.ops.values()
    assert (dequantize.kind, dequantize.version) == ("DEQUANTIZE", version)
    assert computing.version == (3 if op == "transpose_conv" else 1)
    assert_close(layer("float", op), result, 0.15 if "4" in kind else 0.01)
    assert_close(apply(result, "fold-dequantize"), result)


def test_quantized_input_result_and_int32_bias():
    reference = one_fc("int8-pc")
    weights = named(reference, "w0")
    real = weights.values() * weights.quantization.scale[:, None]
    as_float = replace(weights, dtype=DType.FLOAT32).with_values(real.astype(np.float32))
    mixed = nets.changed(reference, "w0", dtype=DType.FLOAT32, buffer=as_float.buffer, quantization=None)
    result = apply(mixed, "decompose-hybrid")
    assert kinds(result) == ["DEQUANTIZE", FC, "QUANTIZE"]
    assert named(result, "b0").dtype is DType.FLOAT32
    assert_close(reference, result, 0.011)


def test_shared_weights_get_one_dequantize():
    net = Net("hybrid")
    w = net.weights(pruned((32, 32), 0))
    model = net.model(net.fc(net.fc(net.data((1, 32)), w), w))
    result = apply(model, "decompose-hybrid", target=CPU)
    assert kinds(result) == ["DEQUANTIZE", FC, FC]
    assert_close(model, result, 0.02)


@pytest.mark.parametrize("block", [(1, 16), (1, 1)])
def test_sparse_weights_are_unpacked_first(block):
    model = one_fc("hybrid", block=block)
    result = apply(model, "sparse-encode:hybrid=true", "decompose-hybrid", target=CPU)
    assert kinds(result) == ["DENSIFY", "DEQUANTIZE", FC]
    assert_close(apply(model, "decompose-hybrid"), result)


@pytest.mark.parametrize(("op", "zero_point"), [("fc", 0), ("conv", 128)])
def test_old_uint8_labels_keep_the_meaning_that_the_kernel_gives_them(op, zero_point):
    model = layer("hybrid", op)
    labelled = quantization(named(model, "w0").quantization.scale, zero_point)
    old = nets.changed(model, "w0", dtype=DType.UINT8, quantization=labelled)
    result = apply(old, "decompose-hybrid", target=CPU)
    assert named(result, "w0").dtype is DType.INT8
    assert_close(old, result, 0.01)


@pytest.mark.parametrize("kind", ["float", "int8", "int16", "weight-only"])
def test_ops_that_are_not_hybrid_are_left_alone(kind):
    for op in ("fc", "transpose_conv"):
        assert reasons(layer(kind, op), "decompose-hybrid") == "no op mixes float and quantized tensors"


def test_one_op_can_be_left_out():
    result = apply(nets.mlp("hybrid"), "decompose-hybrid:skip=y2", target=CPU)
    assert kinds(result) == ["DEQUANTIZE", FC, FC, "DEQUANTIZE", FC]


@needs_micro
@pytest.mark.parametrize(("kind", "folded"), [("hybrid-pc", True), ("hybrid", False), ("weight-only-pc", True)])
def test_right_numbers_in_tflite_micro(tmp_path, kind, folded):
    model = nets.mlp(kind, zeros=0)
    done = optimize(model, tmp_path / "m.tflite", ["decompose-hybrid"], target="micro")
    assert ("DEQUANTIZE" not in kinds(done.result.model)) == folded
    assert error_in("micro", done.path, nets.mlp("float", zeros=0)) < 0.02


@needs_onert
def test_right_numbers_in_onert(tmp_path):
    done = optimize(nets.convnet("hybrid-pc"), tmp_path / "m.circle", ["decompose-hybrid"])
    assert error_in("onert", done.path, nets.convnet()) < 0.02


def test_fold_keeps_the_stored_tensor_for_a_reader_that_needs_it():
    net = Net("hybrid")
    w = net.weights(pruned((32, 32), 0))
    x = net.data((1, 32))
    as_float = net.op("DEQUANTIZE", [w], [net.tensor("f", w.shape)], version=2)
    model = net.model(net.fc(x, w), net.add(x, as_float))
    result = apply(model, "fold-dequantize")
    assert kinds(result) == [FC, "ADD"]
    assert_close(model, result)


@each_shared("corpus/*.tflite", leave_out=["npu_dispatch"])
def test_no_hybrid_op_is_left_in_the_corpus(path):
    model = read(path)
    result = apply(model, "decompose-hybrid")
    assert not has_hybrid(result)
    if has_hybrid(model):
        assert error(litert(path.read_bytes()), litert(result)) < 0.25
    else:
        assert result is model
