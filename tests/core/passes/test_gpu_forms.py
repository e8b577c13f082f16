"""The forms that the default target takes for the GPU's sake. `benchmarks.devices` runs them on the GPU itself."""

import numpy as np
import pytest

from sparsescope.analysis.diff import first_changed_weight
from sparsescope.data.samples import Samples
from sparsescope.findings import faults
from sparsescope.pipeline import run_pipeline
from sparsescope.runtime.verification import verify
from sparsescope.targets import GPU, LITERT, LITERT_CPU
from tests import nets
from tests.nets import Net, kinds, named, one_fc, pruned
from tests.support import apply, assert_close, reasons, to_bytes

FC, CONV = "FULLY_CONNECTED", "CONV_2D"
ENCODE = "sparse-encode:hybrid=true"


def one_conv(kind):
    net = Net(kind)
    return net.model(net.conv(net.data((1, 4, 4, 32)), pruned((32, 1, 1, 32))))


def grouped(kind, op):
    net = Net(kind)
    x = net.data((1, 6, 6, 32))
    return net.model(
        net.conv(x, pruned((32, 3, 3, 16))) if op == CONV else net.depthwise(x, pruned((1, 5, 5, 64), 0.9))
    )


def errors(model, target=LITERT):
    return [finding for finding in faults(model, target) if finding.severity == "error"]


@pytest.mark.parametrize(
    ("model", "expected", "words"),
    [
        (one_fc(block=(1, 4), activation="RELU6"), ["DENSIFY", FC, "ADD"], "litert-cpu allows it"),
        (one_fc(bias=None), ["DENSIFY", FC], "no less RAM"),
        (one_fc("fp16"), ["DENSIFY", "RESHAPE", "DEQUANTIZE", FC, "ADD"], "Only the GPU needs the RESHAPE"),
        (one_fc("hybrid", block=(1, 16)), ["DENSIFY", "RESHAPE", FC, "ADD"], "bias moves to an ADD"),
        (one_fc("int8", bias=None), ["DENSIFY", "RESHAPE", FC], "out of XNNPACK"),
        (one_fc("int16-pc"), ["DENSIFY", FC], "no less RAM"),
        (one_conv("float"), ["DENSIFY", CONV], "no less RAM"),
        (one_conv("fp16"), ["DENSIFY", "RESHAPE", "DEQUANTIZE", CONV], "slower on CPUs"),
        (grouped("fp16", CONV), ["DENSIFY", "RESHAPE", "DEQUANTIZE", CONV], "slower on CPUs"),
        (one_conv("int8-pc"), ["DENSIFY", CONV], "leaves the GPU"),
    ],
)
def test_each_safe_form_is_smaller_and_densify_undoes_it(model, expected, words):
    result = apply(model, ENCODE)
    assert kinds(result) == expected
    assert words in reasons(model, ENCODE)
    assert len(to_bytes(result)) < len(to_bytes(model))
    assert (errors(result), first_changed_weight(model, result)) == ([], None)
    assert_close(model, result, 0.01 if named(model, "x").is_quantized else 1e-5)
    assert to_bytes(apply(result, "densify")) == to_bytes(model)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (one_fc("int8", block=(1, 16)), "drops the bias"),
        (one_fc("int8-pc", bias=None), "aborts"),
        (one_fc("hybrid-pc"), "aborts"),
        (grouped("float", CONV), "grouped convolution"),
        (grouped("int8", "DEPTHWISE_CONV_2D"), "depth multiplier"),
        (one_conv("hybrid-pc"), "RESHAPE of per-channel"),
        (one_conv("weight-only-pc"), "RESHAPE of per-channel"),
    ],
)
def test_what_has_no_safe_form_stays_dense_and_names_the_target_that_has_one(model, words):
    assert apply(model, ENCODE) is model
    assert words in reasons(model, ENCODE)
    assert "litert-cpu allows it" in reasons(model, ENCODE)
    assert apply(model, ENCODE, target=LITERT_CPU) is not model


@pytest.mark.parametrize(
    "model",
    [
        one_fc(block=(1, 4)),
        one_fc(),
        one_conv("fp16"),
        grouped("float", CONV),
        one_fc("int8"),
        one_fc("int8-pc", bias=None),
    ],
)
def test_a_file_made_for_cpus_has_a_gpu_error_whose_fix_mends_it(model):
    for_cpus = apply(model, ENCODE, target=LITERT_CPU)
    (finding,) = errors(for_cpus)
    assert (finding.backend, errors(for_cpus, LITERT_CPU)) == (GPU, [])
    for fix in (finding.fix, "sparse-encode"):
        assert errors(apply(for_cpus, fix)) == []
        assert_close(model, apply(for_cpus, fix))


def test_the_direct_form_takes_its_bias_back():
    model = nets.mlp(block=(1, 4))
    direct = apply(model, ENCODE, target=LITERT_CPU)
    assert to_bytes(apply(apply(model, ENCODE), ENCODE, target=LITERT_CPU)) == to_bytes(direct)


def test_a_changed_bias_is_seen_after_it_has_moved():
    model = one_fc()
    other = named(model, "b0").with_values(np.ones(32, np.float32))
    moved = nets.changed(apply(model, ENCODE), "b0", buffer=other.buffer)
    assert first_changed_weight(model, moved).tensor.name == "b0"
    assert first_changed_weight(moved, model).tensor.name == "b0"


def test_trimming_folds_constant_channels_through_a_moved_bias():
    net = Net()
    first = pruned((64, 64))
    first[:32] = 0
    x = net.fc(net.data((1, 64)), first, activation="RELU")
    model = net.model(net.fc(x, pruned((32, 64), seed=1)))
    result = apply(model, ENCODE, "trim-channels")
    assert kinds(result).count("ADD") == 2
    assert named(result, "w0").shape == named(apply(model, "trim-channels"), "w0").shape == (32, 64)
    assert_close(model, result)


def test_pruning_channels_silences_a_moved_bias():
    result = apply(nets.mlp(), ENCODE, "prune:pattern=channels,only=w0")
    assert np.count_nonzero(named(result, "b0").values()) == 32


def test_decomposing_stores_the_weights_of_an_fc_as_floats_and_those_of_a_convolution_small():
    result = apply(nets.convnet("hybrid-pc"), "decompose-hybrid")
    assert kinds(result)[-3:] == [CONV, "MEAN", FC]
    assert (kinds(result).count("DEQUANTIZE"), errors(result)) == (3, [])
    assert "litert-cpu allows it" in reasons(one_fc("hybrid"), "decompose-hybrid")
    assert kinds(apply(one_conv("hybrid"), ENCODE, "decompose-hybrid")) == ["DENSIFY", "RESHAPE", "DEQUANTIZE", CONV]


def test_an_fc_behind_dequantize_of_integers_is_a_gpu_error():
    (finding,) = errors(one_fc("weight-only"))
    assert (finding.backend, errors(apply(one_fc("weight-only"), finding.fix))) == (GPU, [])
    assert errors(one_conv("weight-only")) == errors(one_fc("fp16")) == []
    assert errors(apply(one_fc("weight-only"), ENCODE)) == []


def flattening_layers(kind, shape, width, **fields):
    net = nets.Net(kind)
    x = net.data(shape, **fields)
    return net.model(net.add(net.fc(x, nets.pruned((32, width), 0)), net.fc(x, nets.pruned((32, width), 0, seed=1))))


@pytest.mark.parametrize("kind", ["hybrid-pc", "int8-pc"])
@pytest.mark.parametrize(("shape", "width"), [((1, 12, 64), 64), ((1, 4, 4, 16), 256)])
def test_quantized_layers_that_flatten_their_input_are_an_error_that_one_reshape_mends(kind, shape, width):
    model = flattening_layers(kind, shape, width)
    (finding,) = faults(model, LITERT)
    assert finding.fix.only == ()
    result = apply(model, finding.fix)
    assert faults(result, LITERT) == []
    assert nets.kinds(result).count("RESHAPE") == 1
    assert_close(model, result, 0, 0.01)


def test_quantize_adds_that_reshape_only_for_the_gpu():
    model = flattening_layers("float", (1, 12, 64), 64, shape_signature=(1, -1, 64))
    assert faults(model, LITERT) == []
    assert "RESHAPE" not in nets.kinds(apply(model, "quantize", target="litert-cpu"))
    result = apply(model, "quantize")
    assert faults(result, LITERT) == []
    assert verify(run_pipeline(model, ["quantize"])).worst.error < 0.02


def test_a_sum_of_activations_of_two_ranks_stays_in_float_for_the_gpu():
    net = Net()
    x = net.data((1, 12, 64))
    total = net.add(net.fc(x, pruned((64, 64), 0), keep_num_dims=True), net.fc(x, pruned((64, 64), 0, seed=1)))
    model = net.model(net.fc(total, pruned((16, 64), 0), keep_num_dims=True))
    samples = Samples({"x": np.random.default_rng(0).normal(size=(16, 12, 64))})
    for_gpu, for_cpu = (
        run_pipeline(model, ["quantize:activations=int8"], target, samples=samples).model
        for target in (LITERT, LITERT_CPU)
    )
    assert named(for_gpu, total.name).dtype.is_float
    assert faults(for_gpu, LITERT) == []
    assert any("different ranks" in finding.problem for finding in faults(for_cpu, LITERT))


def test_the_fix_for_flattening_layers_covers_all_of_them_and_no_float_layer():
    net = Net("hybrid-pc")
    x = net.data((1, 12, 64))
    total = net.add(net.fc(x, pruned((32, 64), 0)), net.fc(x, pruned((32, 64), 0, seed=1)))
    model = net.model(net.fc(total, net.constant("head", pruned((32, 32), 0))))
    result = apply(model, faults(model, LITERT)[0].fix)
    assert faults(result, LITERT) == []
    assert named(result, "head").dtype.is_float
