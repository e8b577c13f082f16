from dataclasses import replace

import numpy as np
import pytest

from sparsescope.data.samples import Samples
from sparsescope.data.values import to_real, to_stored
from sparsescope.errors import PassError
from sparsescope.findings.faults import faults
from sparsescope.isolation import remote, warm_children
from sparsescope.model import DType, Options
from sparsescope.model.weights import weights_of
from sparsescope.passes.quantize import int4_grids
from sparsescope.pipeline import run_pipeline
from sparsescope.runner.engines import Engine, Session, load
from sparsescope.runner.programs import program_of
from sparsescope.targets import LITERT, MICRO, target_named
from tests import nets
from tests.core.quantize_nets import NETS, dense, inputs_of, residual, samples_of, tied_table
from tests.nets import Net, kinds, pruned
from tests.support import apply, reasons, to_bytes

INT8 = "quantize:activations=int8"
# Of the root mean square of the outputs. A step of int4 is about a tenth of the weights' spread.
LOSS = {"float16": 0.001, "int8": 0.04, "int4": 0.2}


@pytest.fixture(autouse=True, scope="module")
def _warm():
    with warm_children():
        yield


def fit(model, spec, target="litert", samples=None):
    return run_pipeline(model, [spec], target, samples=samples or samples_of(model))


def said(result):
    return " | ".join(f"{record.subject}: {record.reason}" for record in result.stages[0].records)


def outputs(model, inputs, engine=Engine.XNNPACK):
    first, last = (model.tensors[ports[0]] for ports in (model.subgraphs[0].inputs, model.subgraphs[0].outputs))
    with remote(load, program_of(model, engine), seconds=60) as session:
        return to_real(np.array([session.call(Session.call, 0, [to_stored(x, first)])[0] for x in inputs]), last)


def loss(source, result, engine=Engine.XNNPACK, inputs=None):
    inputs = inputs_of(source, 8, seed=9) if inputs is None else inputs
    expected = outputs(source, inputs)
    return np.linalg.norm(outputs(result, inputs, engine) - expected) / np.linalg.norm(expected)


def errors(model, target):
    return [finding.message for finding in faults(model, target_named(target)) if finding.severity == "error"]


def filters(model):
    return [weight.tensor for weight in weights_of(model) if weight.is_filter]


def layers(kind="float", zeros=0):
    return nets.mlp(kind, zeros=zeros)


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize(
    ("weights", "activations"),
    [("float16", "float"), ("int8", "float"), ("int4", "float"), ("int8", "int8"), ("int4", "int8")],
)
def test_every_form_is_smaller_and_close_with_and_without_xnnpack(name, weights, activations):
    model = NETS[name]()
    result = fit(model, f"quantize:weights={weights},activations={activations},fit=false").model
    assert len(to_bytes(result)) < len(to_bytes(model))
    assert errors(result, "litert") == []
    assert loss(model, result) < LOSS[weights]
    assert loss(model, result, Engine.BUILTIN) < LOSS[weights]


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize(("target", "engine"), [("micro", Engine.MICRO), ("onert", Engine.ONERT)])
def test_small_runtimes_run_what_is_written_for_them(name, target, engine):
    model = NETS[name]()
    if not engine.is_installed:
        pytest.skip(f"{engine.title} is not installed")
    result = fit(model, "quantize:weights=int4,fit=false", target).model
    assert len(errors(result, target)) <= len(errors(model, target))
    if not errors(model, target):
        assert loss(model, result, engine) < LOSS["int4"]


@pytest.mark.parametrize("kind", ["fp16", "hybrid", "hybrid-pc", "weight-only-pc"])
def test_other_float_sources_become_int8_throughout(kind):
    model = layers(kind)
    result = fit(model, "quantize", "micro").model
    assert kinds(result) == ["QUANTIZE", *["FULLY_CONNECTED"] * 3, "DEQUANTIZE"]
    assert errors(result, "micro") == []
    assert loss(model, result) < LOSS["int8"]


def test_the_finding_for_a_hybrid_model_on_micro_offers_both_fixes():
    model = layers("hybrid")
    (finding,) = faults(model, MICRO)
    assert "needs data" in finding.message
    assert errors(fit(model, finding.fix, "micro").model, "micro") == []
    assert errors(apply(model, finding.fix_without_data, target="micro"), "micro") == []


@pytest.mark.parametrize(
    ("spec", "target", "words"),
    [
        (INT8, "litert", "need data"),
        ("quantize", "micro", "only in int8, and int8 activations need data"),
        ("quantize:io=int8", "litert", "need data"),
        (INT8, "onert", "use activations=float"),
        ("quantize:weights=float16,activations=int8", "litert", "not float16"),
        ("quantize:activations=float,io=int8", "litert", "needs activations=int8"),
        ("quantize:weights=int4,keep_int8=nothing", "litert", "keep_int8=nothing matches no"),
    ],
)
def test_what_cannot_be_done_is_a_clear_error(spec, target, words):
    with pytest.raises(PassError, match=words):
        apply(layers(), spec, target=target)


def correlated(count, seed):
    mixing = np.random.default_rng(0).standard_normal((8, 64))
    return (np.random.default_rng(seed).standard_normal((count, 1, 8)) @ mixing / 4).astype(np.float32)


@pytest.mark.parametrize(("kind", "target"), [("float", "litert"), ("float", "micro"), ("hybrid-pc", "micro")])
def test_fitting_beats_rounding_on_unseen_data_and_keeps_zeros(kind, target):
    model, samples = layers(kind, zeros=0.5), Samples({"x": correlated(300, 1)})
    rounded, fitted = (fit(model, f"quantize:weights=int4,fit={flag}", target, samples).model for flag in (0, 1))
    unseen = correlated(30, 2)
    assert loss(model, fitted, inputs=unseen) < 0.6 * loss(model, rounded, inputs=unseen)
    for before, after in zip(filters(model), filters(fitted), strict=True):
        assert after.dtype is DType.INT4
        assert not after.values()[before.values() == 0].any()


def test_the_same_data_gives_the_same_file_and_a_second_run_changes_nothing():
    first, second = (fit(residual(), "quantize:weights=int4", "micro").model for _ in range(2))
    assert to_bytes(first) == to_bytes(second)
    assert fit(first, "quantize:weights=int4", "micro", samples_of(residual())).model is first


def test_an_int8_source_keeps_its_activation_scales():
    model = layers("int8-pc")
    result = apply(model, "quantize:weights=int4")
    assert {tensor.dtype for tensor in filters(result)} == {DType.INT4}
    activations = [tensor for tensor in model.tensors.values() if tensor.buffer is None]
    assert [result.tensors[tensor.id] for tensor in activations] == activations
    assert loss(model, result, inputs=correlated(8, 1)) < LOSS["int4"]


def test_layers_are_chosen_one_by_one():
    result = fit(layers(), "quantize:weights=int4,activations=int8,keep_int8=w0,skip=w1").model
    assert [tensor.dtype for tensor in filters(result)] == [DType.INT8, DType.FLOAT32, DType.INT4]
    assert kinds(result).count("QUANTIZE") == 2
    assert loss(layers(), result) < LOSS["int4"]


def test_inputs_and_outputs_keep_their_types_unless_asked():
    def port_types(model):
        graph = model.subgraphs[0]
        return {model.tensors[tensor].dtype for tensor in graph.inputs + graph.outputs}

    model = residual()
    kept, direct = fit(model, INT8).model, fit(model, "quantize:io=int8").model
    later = apply(kept, "quantize:io=int8")
    assert (port_types(kept), port_types(direct), port_types(later)) == ({DType.FLOAT32}, {DType.INT8}, {DType.INT8})
    assert kinds(later) == kinds(direct) == kinds(kept)[1:-1]
    assert np.array_equal(outputs(later, inputs_of(model, 4)), outputs(kept, inputs_of(model, 4)))


def test_an_op_with_no_int8_form_is_named_and_converted_around_once():
    net = Net()
    waves = net.unary("COS", net.unary("RELU", net.unary("SIN", net.fc(net.data((1, 64)), dense(64, 64)))))
    model = net.model(net.fc(waves, dense(16, 64)))
    result = fit(model, INT8)
    fc = ["QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE"]
    assert kinds(result.model) == [*fc, "SIN", "RELU", "COS", *fc]
    assert "op 1 (SIN): left in float: it has no int8 form" in said(result)


def test_a_mask_that_stands_for_infinity_stays_in_float():
    net = Net()
    mask = net.constant("mask", np.where(np.arange(64) % 2, -1e30, 0).astype(np.float32))
    masked = net.add(net.fc(net.data((1, 64)), dense(64, 64)), mask)
    shares = net.op("SOFTMAX", [masked], [net.activation((1, 64))], Options("SoftmaxOptions", {"beta": 1.0}))
    model = net.model(net.fc(shares, dense(16, 64), bias=None))
    many = Samples({"x": inputs_of(model, 1000)})  # a softmax's peaks are rare
    assert loss(model, fit(model, INT8, samples=many).model) < LOSS["int8"]


def test_an_op_that_micro_gets_wrong_at_its_scale_stays_in_float_there_only():
    net = Net()
    image = net.conv(net.data((1, 4, 4, 8)), dense(8, 3, 3, 8), activation="RELU")
    blocks = net.constant("blocks", np.array([2, 2], np.int32))
    spread = net.op("SPACE_TO_BATCH_ND", [image, blocks, net.ints([[2, 2], [2, 2]])], [net.activation((4, 4, 4, 8))])
    model = net.model(net.conv(spread, dense(8, 3, 3, 8)))
    assert "(SPACE_TO_BATCH_ND): left in float" in said(fit(model, INT8, "micro"))
    assert "left in float" not in said(fit(model, INT8))


def test_a_relu_result_spends_no_steps_below_zero():
    model = residual()
    relu = next(op for op in model.ops.values() if op.kind == "RELU6")
    activated = next(op for op in model.ops.values() if op.option("fused_activation_function") == "RELU")
    assert fit(model, INT8).model.tensors[activated.output].step[1] == -128
    assert model.readers[relu.inputs[0]][1:], "its input is read twice, and so must keep its negative values"
    assert fit(model, INT8).model.tensors[relu.inputs[0]].step[1] > -64


def test_shared_weights_stay_shared_and_a_shared_bias_is_split():
    assert sum(tensor.dtype is DType.INT8 for tensor in apply(tied_table(), "quantize").tensors.values()) == 1
    net = Net()
    weights, bias = net.constant("w", dense(64, 64)), net.constant("b", dense(64, 4)[:, 0].copy())
    x = net.data((1, 64))
    for _ in range(2):
        x = net.op("FULLY_CONNECTED", [x, weights, bias], [net.activation((1, 64))], Options("FullyConnectedOptions"))
    model = net.model(x)
    result = fit(model, INT8)
    assert len(filters(result.model)) == 1
    assert "its weights are shared" in said(result)
    assert loss(model, result.model) < LOSS["int8"]


def test_subgraphs_go_on_sharing_a_buffer_when_only_one_gets_int8_activations():
    net, buffer = Net(), None
    for name in ("x", "other"):
        weights = net.constant(f"{name}_weights", dense(64, 64))
        buffer = buffer or weights.buffer
        y = net.fc(net.data((1, 64), name), net.update(replace(weights, buffer=buffer)))
        if name == "x":
            net.end_subgraph(y)
    first, second = filters(fit(net.model(y), INT8).model)
    assert first.dtype is DType.INT8
    assert first.buffer is second.buffer


def test_a_large_bias_on_tiny_weights_does_not_overflow():
    net = Net()
    model = net.model(net.fc(net.data((1, 64)), dense(16, 64) * 1e-9, bias=np.linspace(1, 2, 16)))
    assert loss(model, fit(model, f"{INT8},fit=false").model) < LOSS["int8"]


def test_sparse_weights_stay_sparse():
    net = Net()
    model = apply(net.model(net.conv(net.data((1, 4, 4, 64)), pruned((64, 3, 3, 64), 0.95))), "sparse-encode")
    result = apply(model, "quantize:weights=float16")
    assert filters(result)[0].is_sparse
    assert len(to_bytes(result)) < len(to_bytes(model))
    assert loss(model, result) < LOSS["float16"]


def test_weights_that_would_not_gain_or_fit_are_left():
    assert "too small" in reasons(nets.one_fc(shape=(4, 4), zeros=0), "quantize")
    assert "int8 already" in reasons(layers("hybrid"), "quantize:weights=float16")
    assert "cannot run its op on float16" in reasons(layers(), "quantize:weights=float16", "micro")
    for value, weights in ((1e6, "float16"), (np.nan, "int8")):
        net = Net()
        model = net.model(net.fc(net.data((1, 64)), np.full((16, 64), value, np.float32)))
        assert f"values that {weights} cannot hold" in reasons(model, f"quantize:weights={weights}")


def test_the_grids_offered_to_a_search_are_those_that_layers_get():
    assert list(int4_grids(NETS["odd fc"](), LITERT).values()) == [None]
    model = residual()
    for target in (LITERT, MICRO):
        result = fit(model, "quantize:weights=int4,fit=false", target).model
        for op, grid in int4_grids(model, target).items():
            weights = weights_of(result).of(result.ops[op], 1).tensor
            assert (weights.dtype, weights.scale_count > 1) == (DType.INT4, grid.per_output)


def test_int4_convolutions_for_micro_spend_no_bytes_on_bias_scales():
    def bias_scales(name, target):
        result = fit(NETS[name](), "quantize:weights=int4,activations=int8", target).model
        return [tensor.scale_count for tensor in result.tensors.values() if tensor.dtype is DType.INT32]

    assert (bias_scales("conv", "micro"), bias_scales("conv", "litert")) == ([0], [16])
    mixed = fit(residual(), "quantize:weights=int4,keep_int8=w1", "micro").model
    convolutions = [op for op in mixed.ops.values() if op.kind == "CONV_2D"]
    assert {(mixed.operand(op, 1).dtype, mixed.operand(op, 2).scale_count) for op in convolutions} == {
        (DType.INT8, 0),
        (DType.INT4, 0),
    }
    assert loss(residual(), mixed) < LOSS["int4"]
    assert bias_scales("fc of one output", "micro") == [1], "a kernel checks the bias of weights with one scale"


@pytest.mark.parametrize("activations", ["float", "int8"])
def test_no_quantized_1x1_convolution_keeps_a_stride_for_the_gpu(activations):
    net = Net()
    options = Options("Conv2DOptions", {"padding": "SAME", "stride_h": 2, "stride_w": 3})
    operands = [
        net.data((1, 7, 8, 32)),
        net.constant("w", dense(32, 1, 1, 32)),
        net.constant("b", dense(32, 4)[:, 0].copy()),
    ]
    model = net.model(net.op("CONV_2D", operands, [net.activation((1, 4, 3, 32))], options))
    for_gpu, for_cpu = (fit(model, f"quantize:activations={activations}", t).model for t in ("litert", "litert-cpu"))
    assert [op.option("stride_w") for op in for_gpu.ops.values() if op.kind == "CONV_2D"] == [1]
    assert "MAX_POOL_2D" not in kinds(for_cpu)
    for engine in (Engine.XNNPACK, Engine.BUILTIN):
        assert loss(model, for_gpu, engine) < LOSS["int8"]


def test_a_bias_with_leading_axes_of_one_becomes_int32():
    net = Net()
    model = net.model(net.fc(net.data((1, 64)), pruned((16, 64), 0), bias=np.linspace(-1, 1, 16).reshape(1, 1, 16)))
    assert loss(model, fit(model, "quantize:activations=int8").model) < 0.03


@pytest.mark.parametrize("spec", ["quantize:weights=int4", "quantize:activations=int8", "prune"])
@pytest.mark.parametrize("values", [np.zeros((1, 64)), np.tile(np.linspace(0, 1, 64), (20, 1))])
def test_nothing_is_fitted_on_data_that_does_not_vary(spec, values):
    with pytest.raises(PassError, match="do not vary"):
        run_pipeline(nets.mlp(zeros=0), [spec], samples=Samples({"x": values}))
