"""What a step does to the outputs and to speed follows from its options and from what it did."""

import numpy as np
import pytest

from sparsescope.findings import faults
from sparsescope.passes import Effect
from sparsescope.pipeline import run_pipeline
from sparsescope.targets import LITERT, LITERT_CPU
from tests import nets
from tests.nets import Net, kinds, named, one_fc, pruned
from tests.support import apply, assert_close, reasons

FC = "FULLY_CONNECTED"
HYBRID, KEEP_SPEED = "sparse-encode:hybrid=true", "sparse-encode:keep_speed=true"


def hybrid_depthwise():
    net = Net("hybrid")
    return net.model(net.depthwise(net.data((1, 6, 6, 128)), pruned((1, 5, 5, 128), 0.9)))


def hybrid_with_dead_inputs(are_zero):
    net = Net("hybrid")
    first, second = pruned((64, 64), 0), pruned((32, 64), 0, seed=1)
    second[:, :32] = 0
    first[:32] *= not are_zero
    return net.model(net.fc(net.fc(net.data((1, 64)), first, bias=None), second))


@pytest.mark.parametrize(
    ("model", "specs", "effects"),
    [
        (one_fc("hybrid"), [HYBRID, "densify"], [Effect.CLOSE, Effect.CLOSE]),
        (one_fc("hybrid", block=(1, 16)), [HYBRID], [Effect.CLOSE]),
        (one_fc("hybrid"), [HYBRID + ",block=1x1", "sparse-encode:block=2x1"], [Effect.CLOSE, Effect.LOSSLESS]),
        (one_fc(), [HYBRID, "densify"], [Effect.LOSSLESS, Effect.LOSSLESS]),
        (hybrid_depthwise(), ["sparse-encode"], [Effect.LOSSLESS]),
        (hybrid_with_dead_inputs(False), ["trim-channels:hybrid_inputs=true"], [Effect.CLOSE]),
        (hybrid_with_dead_inputs(True), ["trim-channels:hybrid_inputs=true"], [Effect.LOSSLESS]),
        (one_fc("fp16"), ["fold-dequantize"], [Effect.LOSSLESS]),
        (one_fc("weight-only"), ["fold-dequantize"], [Effect.CLOSE]),
    ],
)
def test_the_effect_of_each_stage(model, specs, effects):
    result = run_pipeline(model, specs, LITERT_CPU)
    assert all(stage.changed for stage in result.stages)
    assert ([stage.effect for stage in result.stages], result.effect) == (effects, effects[0])


def test_a_pass_with_nothing_to_do_is_lossless():
    assert run_pipeline(one_fc(), ["prune", "decompose-hybrid", "split-state"]).effect is Effect.LOSSLESS


@pytest.mark.parametrize("target", [LITERT, LITERT_CPU])
@pytest.mark.parametrize("block", [(1, 1), (1, 16)])
def test_a_hybrid_op_leaves_xnnpack_only_when_asked(block, target):
    model = one_fc("hybrid", block=block)
    assert apply(model, "sparse-encode", target=target) is model
    assert "hybrid=true" in reasons(model, "sparse-encode", target)


@pytest.mark.parametrize(
    ("model", "target", "expected"),
    [
        (one_fc(shape=(64, 256), zeros=0.85, block=(1, 4)), LITERT_CPU, [FC]),
        (one_fc(shape=(64, 256), zeros=0.65, block=(1, 4)), LITERT_CPU, ["DENSIFY", FC]),
        (one_fc(shape=(64, 256), zeros=0.85, block=(1, 4), rows=8), LITERT_CPU, ["DENSIFY", FC]),
        (one_fc("fp16"), LITERT_CPU, ["DENSIFY", "DEQUANTIZE", FC]),
        (one_fc("fp16"), LITERT, ["DEQUANTIZE", FC]),
    ],
)
def test_keep_speed_takes_a_kernel_only_where_it_pays_and_adds_no_detour(model, target, expected):
    assert kinds(apply(model, KEEP_SPEED, target=target)) == expected


def test_keep_speed_lays_out_anew_what_the_gpu_already_gets_wrong_and_keeps_its_wiring():
    model = apply(one_fc("fp16", block=(4, 4)), "sparse-encode:strategy=converter", target=LITERT_CPU)
    result = apply(model, KEEP_SPEED)
    assert kinds(result) == kinds(model)
    assert named(result, "w0").stored_bytes < named(model, "w0").stored_bytes


def test_only_very_sparse_weights_are_folded_if_asked():
    net = Net("fp16")
    model = net.model(net.fc(net.fc(net.data((1, 64)), pruned((64, 64), 0.9)), pruned((8, 64), 0.7)))
    assert kinds(apply(model, "fold-dequantize:min_sparsity=0.8")) == [FC, "DEQUANTIZE", FC]


def with_minus_128(model):
    weights = named(model, "w0")
    values = np.where(weights.values() < -60, -128, weights.values()).astype(np.int8)
    contents = weights.with_values(values, weights.layout)
    return nets.changed(model, "w0", buffer=contents.buffer, sparsity=contents.sparsity)


@pytest.mark.parametrize(("kind", "block"), [("int8", (1, 16)), ("hybrid", (1, 16)), ("hybrid", (1, 1))])
def test_weights_of_minus_128_never_reach_a_kernel_outside_xnnpack(kind, block):
    plain = one_fc(kind, block=block)
    model = with_minus_128(plain)
    assert apply(model, HYBRID, target=LITERT_CPU) is model
    assert "-128" in reasons(model, HYBRID, LITERT_CPU)
    unsafe = with_minus_128(apply(plain, HYBRID, target=LITERT_CPU))
    (finding,) = faults(unsafe, LITERT_CPU)
    assert finding.is_silent
    assert_close(model, apply(unsafe, finding.fix, target=LITERT_CPU), 0)
