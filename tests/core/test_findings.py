import json
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest

from sparsescope.findings import faults, inspect, lost_targets
from sparsescope.formats import parse, read
from sparsescope.model import DType, Options
from sparsescope.model.tensor import Quantization, QuantizationDetails
from sparsescope.sparse import Sparsity
from sparsescope.targets import LITERT_CPU, target_named
from tests import nets
from tests.nets import one_fc, pruned
from tests.support import apply, assert_close, each_shared, error_in, litert, needs_micro, saved, to_bytes

JOIN_ROWS, JOIN_COLUMNS = (Options("ConcatenationOptions", {"axis": axis}) for axis in (0, 1))


def errors(model, target="litert"):
    return [finding for finding in faults(model, target_named(target)) if finding.severity == "error"]


def per_tensor_hybrid_depthwise():
    net = nets.Net("hybrid")
    return net.model(net.depthwise(net.data((1, 4, 4, 8)), pruned((1, 3, 3, 8), 0), per_channel=False))


@pytest.mark.parametrize(
    ("model", "target", "words", "fix"),
    [
        (nets.two_rnns(), "litert", "op 0 (RNN) and 1 more", "split-state"),
        (per_tensor_hybrid_depthwise(), "litert", "wrong numbers", "decompose-hybrid"),
        (apply(one_fc(), "shuffle"), "litert", "SHUFFLED16x1FLOAT32", "unshuffle"),
        (apply(one_fc(block=(16, 1)), "sparse-encode", target="onert"), "litert", "only 1x4", "sparse-encode"),
        (one_fc("weight-only-pc"), "micro", "wrong numbers", "fold-dequantize"),
        (one_fc("fp16"), "micro", "float16", "fold-dequantize"),
        (apply(one_fc(), "sparse-encode"), "micro", "DENSIFY", "densify"),
        (apply(one_fc(block=(1, 4)), "sparse-encode", target="litert-cpu"), "micro", "wrong numbers", "densify"),
        (apply(one_fc(block=(1, 4)), "sparse-encode", target="litert-cpu"), "onert", "only 16x1", "densify"),
        (one_fc("hybrid-pc"), "onert", "wrong numbers", "decompose-hybrid"),
        (nets.changed(apply(one_fc(), "shuffle"), "x", shape=(3, 64)), "onert", "3 rows", "unshuffle"),
        (one_fc("hybrid"), "portable", "hybrid", "decompose-hybrid"),
    ],
)
def test_an_error_names_the_op_and_its_fix_mends_it(model, target, words, fix):
    (finding,) = errors(model, target)
    assert words in finding.message
    assert finding.ops
    assert finding.fix.name == fix
    assert errors(apply(model, finding.fix, target=target), target) == []


@pytest.mark.parametrize("target", ["litert-cpu", "micro", "portable"])
@pytest.mark.parametrize("kind", ["float", "int8-pc", "int16-pc", "weight-only"])
def test_no_false_alarms(kind, target):
    assert faults(nets.convnet(kind), target_named(target)) == []


def test_grouped_convolution_is_wrong_on_onert():
    net = nets.Net()
    model = net.model(net.conv(net.data((1, 4, 4, 8)), pruned((8, 3, 3, 4), 0)))
    assert "grouped convolution" in errors(model, "onert")[0].message
    assert errors(model) == []


def slices_joined(stored_width):
    net = nets.Net()
    x = net.data((1, 8))
    size = net.op("CONCATENATION", [net.ints([1]), net.ints([4])], [net.tensor("size", (2,), DType.INT32)], JOIN_ROWS)
    head = net.op(
        "SLICE", [x, net.ints([0, 2]), size], [net.tensor("head", (1, stored_width), shape_signature=(1, -1))]
    )
    return net.model(net.op("CONCATENATION", [head, x], [net.activation((1, 12))], JOIN_COLUMNS))


@pytest.mark.parametrize(("stored_width", "count"), [(4, 0), (1, 1)])
def test_shapes_known_only_at_run_time_are_an_error_on_micro_alone(stored_width, count):
    model = slices_joined(stored_width)
    assert ["never resizes" in finding.message for finding in errors(model, "micro")] == [True] * count
    assert errors(model) == []


@needs_micro
@pytest.mark.parametrize(("stored_width", "is_wrong"), [(4, False), (1, True)])
def test_micro_keeps_a_placeholder_shape(stored_width, is_wrong, tmp_path):
    model = slices_joined(stored_width)
    assert (error_in("micro", saved(model, tmp_path / "m.tflite"), model) > 0.01) == is_wrong


def test_ops_that_a_target_lacks():
    net = nets.Net()
    circle_only = net.model(net.op("INSTANCE_NORM", [net.data((1, 4))], [net.activation((1, 4))]), format="circle")
    assert errors(circle_only, "onert") == []
    assert "INSTANCE_NORM is unknown to LiteRT" in errors(circle_only)[0].message
    assert "RNN is unknown to TFLite Micro" in errors(nets.two_rnns(shared=False), "micro")[0].message


def test_habits_of_a_file_that_onert_minds_are_mended_by_any_export():
    model = parse(to_bytes(nets.changed(one_fc(), "w0", name="", has_name=False)))
    assert "without a name" in errors(model, "onert")[0].message
    assert errors(parse(to_bytes(replace(model, format="circle"))), "onert") == []


@pytest.mark.parametrize(
    ("model", "target", "words"),
    [
        (one_fc(), "litert", "pruned without structure"),
        (one_fc(), "litert", "retrain with 1x4 blocks"),
        (one_fc(zeros=0.6, block=(1, 4)), "litert", "below the point"),
        (one_fc(zeros=0.9, block=(1, 4), shape=(128, 128)), "litert", "should also be faster"),
        (one_fc(), "micro", "no sparse kernel in TFLite Micro"),
        (one_fc("fp16"), "litert", "behind DEQUANTIZE"),
        (nets.convnet(), "micro", "trim-channels cuts it"),
        (one_fc(zeros=0), "litert", "masks were applied"),
    ],
)
def test_advice_says_why(model, target, words):
    assert any(words in finding.message for finding in inspect(model, target) if finding.severity == "advice")


def test_advice_is_ranked_by_gain():
    gains = [finding.gain for finding in inspect(nets.mlp(widths=(32, 64, 128, 16)))]
    assert gains == sorted(gains, reverse=True)
    assert gains[-1] > 0


def test_advice_offers_the_cpu_target_with_what_it_gains():
    model = one_fc("int8-pc", block=(1, 16))
    (offer,) = [finding for finding in inspect(model) if finding.target]
    saved_bytes = len(to_bytes(model)) - len(to_bytes(apply(model, offer.fix, target=offer.target)))
    assert offer.target is LITERT_CPU
    assert offer.gain == pytest.approx(saved_bytes, abs=64)
    assert not any(finding.target for finding in inspect(model, LITERT_CPU) + inspect(one_fc()))


@pytest.mark.parametrize(("kind", "target"), [("hybrid", None), ("hybrid-pc", LITERT_CPU)])
def test_advice_offers_the_lossy_hybrid_form_as_such(kind, target):
    offer = inspect(one_fc(kind))[0]
    assert (offer.fix.hybrid, offer.target, "round more coarsely" in offer.problem) == (True, target, True)


@pytest.mark.parametrize(("zeros", "words"), [(0, "is not pruned"), (0.6, "(unstructured)")])
def test_zeros_from_rounding_to_int4_are_not_taken_for_pruning(zeros, words):
    net, rng = nets.Net("hybrid4"), np.random.default_rng(0)
    values = rng.standard_normal((64, 256)) * (rng.random((64, 256)) >= zeros)
    model = net.model(net.fc(net.data((1, 256)), values))
    assert (nets.named(model, "w0").values() == 0).mean() > 0.2
    assert words in inspect(model)[0].message


def test_an_export_names_the_targets_that_it_loses():
    def lost(model, target):
        return [each.name for each, _ in lost_targets(model, apply(model, "sparse-encode", target=target))]

    assert lost(one_fc(block=(1, 4)), "litert") == ["micro", "onert", "portable"]
    assert lost(one_fc(block=(1, 4)), "litert-cpu") == ["litert", "micro", "onert", "portable"]
    assert lost(one_fc("fp16"), "litert") == ["portable"]
    model = one_fc(block=(1, 4))
    target, error = lost_targets(model, encoded := apply(model, "sparse-encode"))[0]
    assert (error.place, error.problem) == ("op 0 (DENSIFY)", faults(encoded, target)[0].problem)


def test_onert_has_no_bias_in_transpose_conv():
    def found(bias):
        net = nets.Net()
        return errors(net.model(net.transpose_conv(net.data((1, 4, 4, 8)), pruned((8, 3, 3, 8)), bias)), "onert")

    assert ("with a bias" in found(True)[0].message, found(None)) == (True, [])


def test_an_empty_sparsity_table_is_refused_until_densify_removes_it():
    model = nets.changed(one_fc(), "w0", sparsity=Sparsity((), (), ()))
    with pytest.raises(ValueError, match="parsity"):
        litert(model)
    (finding,) = errors(model)
    assert_close(one_fc(), apply(model, finding.fix), 0)
    assert errors(model, "micro") == []


def test_a_blockwise_scale_of_zero_is_mended_without_changing_a_weight():
    net, rng = nets.Net(), np.random.default_rng(0)
    grid = rng.uniform(0.01, 0.1, (8, 2)).astype(np.float16)
    grid[::2, 0] = 0
    scales = net.constant("scales", grid)
    details = QuantizationDetails("BlockwiseQuantization", {"block_size": 32}, scales.id)
    stored = rng.integers(-7, 8, (8, 64)).astype(np.int8)
    w = net.constant("w", stored, DType.INT4, quantization=Quantization(details=details))
    model = net.model(net.fc(net.data((1, 64)), w))
    if version("ai-edge-litert").startswith("2.4."):
        with pytest.raises(RuntimeError):
            litert(model)
    (finding,) = errors(model)
    result = apply(model, finding.fix)
    assert errors(result) == []
    assert np.array_equal(litert(model, xnnpack=False), litert(result, xnnpack=False))
    assert np.allclose(litert(result), litert(result, xnnpack=False), atol=0.05)


@each_shared("cases/sparse/broken/*.tflite")
def test_files_that_another_tool_broke_have_an_error(path):
    assert errors(read(path))


@each_shared("cases/state/*.tflite")
def test_only_merged_state_is_an_error(path):
    assert bool(errors(read(path))) == ("merged" in path.name)


@each_shared("corpus/*.tflite")
def test_no_error_on_a_corpus_model_that_litert_runs(path):
    manifest = json.loads((path.parent / "manifest.json").read_text())
    models = manifest if isinstance(manifest, list) else manifest["models"]
    found = inspect(read(path), LITERT_CPU)
    runs = next(entry["litert_invokes"] for entry in models if entry["file"] == path.name)
    assert not runs or "error" not in [finding.severity for finding in found]


@pytest.mark.parametrize(
    ("method", "shape", "is_faulty"),
    [("conv", (16, 3, 3, 4), True), ("depthwise", (1, 3, 3, 16), True), ("depthwise", (1, 3, 3, 8), False)],
)
def test_grouped_filters_are_never_dequantized_for_the_gpu(method, shape, is_faulty):
    def layer(kind):
        net = nets.Net(kind)
        return net.model(getattr(net, method)(net.data((1, 8, 8, 8)), pruned(shape, 0)))

    assert [finding.backend for finding in errors(layer("weight-only-pc"))] == ["GPU"] * is_faulty
    assert errors(apply(layer("hybrid-pc"), "decompose-hybrid")) == errors(apply(layer("float"), "quantize")) == []


def test_a_hybrid_layer_that_ignores_live_inputs_is_advised_to_trim_them():
    net, second = nets.Net("hybrid-pc"), pruned((32, 64), 0)
    second[:, ::2] = 0
    model = net.model(net.fc(net.fc(net.data((1, 32)), pruned((64, 32), 0)), second))
    best = inspect(model)[0]
    assert "hybrid_inputs=true" in best.problem
    assert nets.named(apply(model, best.fix), "w1").shape == (32, 32)


def test_scales_along_an_axis_of_another_length_are_an_error():
    model = nets.changed(one_fc("int8-pc"), "b0", shape=(1, 1, 32))
    with pytest.raises(ValueError, match="num_scales"):
        litert(model)
    (finding,) = errors(model)
    assert "scales" in finding.problem
