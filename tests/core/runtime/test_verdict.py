"""Both sides of each bound in docs/check.md, and the ways in which a check could be fooled."""

from dataclasses import replace

import numpy as np
import pytest

from sparsescope.data.samples import Samples
from sparsescope.model import DType, Options, Signature
from sparsescope.model.tensor import quantization
from sparsescope.pipeline import run_pipeline
from sparsescope.runner.channels import aligned
from sparsescope.runner.distance import distance
from sparsescope.runtime import tipping
from sparsescope.runtime.checks import Verdict
from sparsescope.runtime.comparison import compare
from sparsescope.runtime.verification import verify
from tests import nets
from tests.support import SHARED, apply, needs_shared


def floats(*values):
    return np.array(values, np.float32)


def scaled(factor, dtype=DType.FLOAT32):
    net = nets.Net()
    y = net.add(net.data((1, 64)), net.constant("factor", floats(factor)), "MUL")
    return net.model(y if dtype is DType.FLOAT32 else net.op("CAST", [y], [net.tensor("half", y.shape, dtype)]))


@pytest.mark.parametrize(
    ("dtype", "factor", "verdict"),
    [
        (DType.FLOAT32, 1, Verdict.IDENTICAL),
        (DType.FLOAT32, 1.00009, Verdict.ROUNDING),
        (DType.FLOAT32, 1.00011, Verdict.DIFFERENT),
        (DType.FLOAT16, 1.001, Verdict.ROUNDING),
        (DType.FLOAT16, 1.003, Verdict.DIFFERENT),
    ],
)
def test_float_bounds(dtype, factor, verdict):
    found = compare(scaled(1, dtype), scaled(factor, dtype))
    assert (found.worst.verdict, found.is_clean) == (verdict, verdict is not Verdict.DIFFERENT)


def with_values(model, name, change):
    tensor = nets.named(model, name)
    values = tensor.values().copy()
    change(values)
    return nets.changed(model, name, buffer=tensor.with_values(values).buffer)


def nudged_bias(model, steps):
    """Moves the first output of a one-layer int8 model by so many of its steps."""
    amount = round(steps / 64 / nets.named(model, "b0").step[0])
    return with_values(model, "b0", lambda values: values.put(0, values[0] + amount))


@pytest.mark.parametrize(
    ("is_encoded", "steps", "verdict"),
    [(False, 0.5, Verdict.DIFFERENT), (True, 0.5, Verdict.TIPPED), (True, 2, Verdict.DIFFERENT)],
)
def test_one_step_is_allowed_only_to_an_op_that_moved_to_another_kernel(is_encoded, steps, verdict):
    source = nets.one_fc("int8", block=(1, 16))
    result = nudged_bias(apply(source, "sparse-encode", target="litert-cpu") if is_encoded else source, steps)
    found = compare(source, result)
    assert (found.worst.verdict, found.is_clean) == (verdict, False)
    assert found.status == ("passed" if verdict is Verdict.TIPPED else "failed")


@pytest.mark.parametrize(
    ("is_encoded", "steps", "is_refused"),
    [(False, 0.1, True), (True, 0, False), (True, 3, True)],
)
def test_a_loop_is_allowed_the_step_of_an_op_inside_it(is_encoded, steps, is_refused):
    source = nets.loop("int8")
    result = apply(source, "sparse-encode", target="litert-cpu") if is_encoded else source
    bias = next(result.operand(op, 2) for op in result.ops.values() if op.kind == "FULLY_CONNECTED")
    amount = round(steps / 64 / bias.step[0])
    result = with_values(result, bias.name, lambda values: values.put(0, values[0] + amount))
    found = compare(source, result)
    assert bool(found.failures) == is_refused


@pytest.mark.parametrize(("level", "verdict"), [(11, Verdict.TIPPED), (9, Verdict.DIFFERENT)])
def test_tipped_steps_may_add_up_to_a_tenth_and_no_more(level, verdict):
    """Every output is one step higher, and is `level` steps or twice that."""
    assert tipping.LARGEST_TIPPED_ERROR == 0.1
    net = nets.Net("int8")
    weights = np.zeros((64, 64), np.float32)
    weights[-1, 0] = 0.05
    source = net.model(net.fc(net.data((1, 64)), weights, np.full(64, level / 64)))
    amount = round(1 / 64 / nets.named(source, "b0").step[0])
    encoded = apply(source, "sparse-encode", target="litert-cpu")
    result = with_values(encoded, "b0", lambda values: np.add(values[:-1], amount, out=values[:-1]))
    assert compare(source, result).worst.verdict is verdict


def scores(bias, *, picks=False):
    net = nets.Net()
    y = net.add(net.data((1, 3)), net.constant("bias", floats(*bias)))
    if picks:
        options = Options("ArgMaxOptions", {"output_type": "INT32"})
        y = net.op("ARG_MAX", [y, net.ints(1)], [net.tensor("class", (1,), DType.INT32)], options)
    return net.model(y)


TIED = Samples({"x": floats([1, 1, 0], [0, 0, 2], [3, 0, 0])})


@pytest.mark.parametrize("picks", [False, True])
@pytest.mark.parametrize(("nudge", "verdict"), [(1e-6, Verdict.TIPPED), (1e-2, Verdict.DIFFERENT)])
def test_a_near_tie_that_tips_is_written_but_never_green(picks, nudge, verdict):
    found = compare(scores([0, 0, 0], picks=picks), scores([0, nudge, 0], picks=picks), TIED)
    assert (found.worst.verdict, found.is_clean, bool(found.failures)) == (verdict, False, verdict is Verdict.DIFFERENT)


def test_a_slight_error_that_a_later_layer_magnifies_is_no_tie():
    def magnified(nudge):
        net = nets.Net()
        x = net.data((1, 8))
        shifted = net.add(x, net.constant("nudge", floats(nudge)))
        return net.model(net.add(net.add(net.add(shifted, x, "SUB"), net.constant("gain", floats(1e5)), "MUL"), x))

    assert "too much for rounding" in compare(magnified(0), magnified(1e-5)).summary


@pytest.mark.parametrize("masked", [1, 2])
def test_huge_values_do_not_hide_the_rest(masked):
    bias = [-1e9] * masked + [0] * (3 - masked)
    assert compare(scores(bias), scores([*bias[:-1], 0.01])).status == "failed"
    assert compare(scores(bias), scores([-1.00001e9, *bias[1:]])).is_clean


def test_the_usual_size_of_an_output():
    assert distance([floats(1e-3, 2e-3)], [floats(1e-3, 1e-3)]).worst == pytest.approx(0.5)
    assert distance([floats(1, 1e-20, 1e-30)], [floats(1, 2e-20, 0)]).worst < 1e-19
    assert distance([floats(1, np.nan)], [floats(1, 1)]).worst == np.inf
    assert distance([floats(1, 1)], [floats(1, np.nan)]).worst == np.inf
    assert distance([floats(1, np.inf)], [floats(1, np.inf)]).worst == 0


def saturated(net, x):
    logits = net.fc(x, nets.pruned((4, 16), 0), [100, 0, 0, 0])
    return net.op("SOFTMAX", [logits], [net.activation((1, 4))], Options("SoftmaxOptions", {"beta": 1.0}))


@pytest.mark.parametrize("spec", ["prune", "densify"])
def test_outputs_that_do_not_respond_are_no_evidence(spec):
    net = nets.Net()
    found = verify(run_pipeline(net.model(saturated(net, net.data((1, 16)))), [spec]))
    assert (found.status, found.is_clean) == ("no evidence", False)
    assert "these inputs show nothing" in found.summary


@pytest.mark.parametrize(("passes", "status"), [(["prune:only=w0"], "no evidence"), ([], "passed")])
def test_an_output_that_responds_vouches_only_for_the_ops_behind_it(passes, status):
    net = nets.Net()
    x = net.data((1, 16))
    assert verify(run_pipeline(net.model(saturated(net, x), net.unary("TANH", x)), passes)).status == status


def test_scales_are_minded():
    source = nets.one_fc("int8")
    output = source.tensors[source.subgraphs[0].outputs[0]]
    failures = compare(source, nets.changed(source, output.name, quantization=quantization(1 / 32, -3))).failures
    assert "scale 0.03125" in failures[-1].detail


def test_a_float_model_and_its_quantized_twin_are_compared_on_real_values():
    found = compare(nets.one_fc("float"), nets.one_fc("int8"), Samples({"x": np.linspace(-1, 1, 640).reshape(10, 64)}))
    assert found.status == "failed"
    assert found.worst.error < 0.05


def test_signatures_are_minded():
    net, signatures = nets.Net(), []
    for number in range(2):
        x = net.data((1, 8))
        y = net.unary("TANH", x)
        net.end_subgraph(y)
        signatures.append(Signature(f"s{number}", number, (("x", x.id),), (("y", y.id),)))
    both = net.model(signatures=tuple(signatures))
    first = replace(both, subgraphs=both.subgraphs[:1], signatures=both.signatures[:1])
    renamed = replace(both, signatures=(signatures[0], replace(signatures[1], outputs=(("z", y.id),))))
    assert "lacks the signature s1" in compare(both, first).summary
    assert "only the second model has the signature s1" in compare(first, both).summary
    assert "output y is called z" in compare(both, renamed).summary


def test_a_fault_after_a_trim_is_blamed_on_its_own_op():
    trimmed = apply(nets.convnet(), "trim-channels")
    found = compare(nets.convnet(), with_values(trimmed, "w1", lambda values: values.put(0, 0)))
    assert "op 1 (DEPTHWISE_CONV_2D) is the first" in found.worst.detail


@pytest.mark.parametrize("axis", [1, 2])
def test_trimmed_channels_are_found_by_their_values(axis):
    rng = np.random.default_rng(0)
    whole = list(rng.normal(size=(3, 1, 40, 30)))
    trimmed = [sample.take([0, 3, 4, 17, 29], axis) for sample in whole]
    np.testing.assert_array_equal(aligned(whole, [t + rng.normal(0, 0.1, t.shape) for t in trimmed]), trimmed)


@needs_shared
@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("optimize frames_dr.tflite --auto size --inputs frames_x.npy", 0, "outputs identical"),
        ("optimize loud.tflite --pass trim-channels:hybrid_inputs=true", 0, "This step is lossy"),
        ("optimize dyn_valid.tflite --pass trim-channels", 0, "checked in LiteRT"),
        ("optimize sat.tflite --pass prune:sparsity=0.3", 0, "these inputs show nothing"),
        ("optimize seg.tflite --pass trim-channels --inputs seg_x.npz", 0, "Wrote"),
        ("optimize int8_six.tflite --pass sparse-encode --target litert-cpu --inputs int8_x.npy", 0, "Wrote"),
        ("compare mask_a.tflite mask_b.tflite --inputs mask_x.npy", 1, "differ"),
        ("compare wave_a.tflite wave_b.tflite --inputs wave_x.npy", 1, "on 1 sample"),
        *((f"compare {name}_a.tflite {name}_b.tflite", 1, "differ") for name in ("dyn", "tok", "scale", "sig")),
    ],
)
def test_files_that_once_fooled_the_check(cli, tmp_path, monkeypatch, words, status, said):
    monkeypatch.chdir(SHARED / "cases/faults/verdicts")
    found, out, _ = cli(*words.split(), *(("-o", tmp_path / "m.tflite") if words.startswith("optimize") else ()))
    assert (found, said in out) == (status, True)


def rescaled(net, shape):
    return net.tensor("rescaled", shape, dtype=DType.INT8, quantization=quantization(1 / 27, 5))


def mean(net, x):
    return net.op(
        "MEAN", [x, net.ints([1, 2])], [rescaled(net, (1, 1, 1, 32))], Options("ReducerOptions", {"keep_dims": True})
    )


@pytest.mark.parametrize(
    ("size", "middle"),
    [
        (32, lambda net, x: net.depthwise(x, nets.pruned((1, 3, 3, 32), 0) * 3)),
        (32, lambda net, x: net.transpose_conv(x, nets.pruned((32, 3, 3, 32), 0))),
        (2, mean),
        (1, lambda net, x: net.op("QUANTIZE", [x], [rescaled(net, x.shape)])),
    ],
    ids=["depthwise", "transposed", "mean", "quantize"],
)
def test_an_int8_op_that_rounds_its_last_channels_apart_may_be_trimmed_to_any_width(size, middle):
    net, reader = nets.Net("int8-pc"), nets.pruned((8, 1, 1, 32), 0)
    reader[..., :20] = 0
    x = net.conv(net.data((1, size, size, 3)), nets.pruned((32, 1, 1, 3), 0))
    result = run_pipeline(net.model(net.conv(middle(net, x), reader)), ["trim-channels"])
    assert result.stages[0].changed
    assert verify(result).status == "passed"


def magnifying(factor):
    """Takes an FC's result from the same with a tiny change, so that rounding in either is a large share of it."""
    net = nets.Net()
    x, weights = net.data((1, 256)), nets.pruned((64, 256), 0.8)
    bias = np.random.default_rng(1).normal(size=64)
    first, second = (net.fc(x, values, bias=bias) for values in (weights, weights * np.float32(factor)))
    return net.model(net.add(first, second, "SUB"))


def test_a_float_model_that_magnifies_rounding_is_written_if_the_builtin_kernels_prove_it(monkeypatch):
    def verdicts(model):
        return {check.verdict for check in verify(run_pipeline(model, ["sparse-encode"])).checks}

    assert verdicts(magnifying(1.0001)) == {Verdict.TIPPED, Verdict.IDENTICAL}
    monkeypatch.setattr(tipping, "LARGEST_TIPPED_ERROR", 1e-5)
    assert Verdict.DIFFERENT in verdicts(magnifying(1.0001))
    monkeypatch.undo()
    monkeypatch.setattr("sparsescope.runtime.comparison.Comparison._is_proven", lambda self: False)
    assert Verdict.DIFFERENT in verdicts(magnifying(1.0001))
