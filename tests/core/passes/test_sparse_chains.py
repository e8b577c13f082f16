"""XNNPACK's sparse chains. Whether each case is wrong on Arm was established with `benchmarks.devices`."""

import pytest

from sparsescope.findings import faults, inspect
from sparsescope.model import Options
from sparsescope.passes.base import Job
from sparsescope.targets import ARM, LITERT, LITERT_CPU
from tests.nets import Net, kinds, pruned
from tests.support import apply, assert_close, reasons


def chain(middle="none", zeros=0.8, before=1, ends=True):
    net = Net()
    padded = net.pad(net.data((1, 8, 8, 3)), [[0, 0], [before, 1], [before, 1], [0, 0]])
    strided = Options("Conv2DOptions", {"stride_w": 2, "stride_h": 2, "padding": "VALID"})
    stem = [padded, net.weights(pruned((32, 3, 3, 3), 0)), net.bias(padded, None, 32)]
    x = net.conv(net.op("CONV_2D", stem, [net.activation((1, 4, 4, 32))], strided), pruned((32, 1, 1, 32), zeros))
    if middle == "pool":
        x = net.pool(x)
    elif middle == "depthwise":
        x = net.depthwise(x, pruned((1, 3, 3, 32), 0))
    elif middle == "branch":
        x = net.add(net.unary("TANH", x), net.conv(x, pruned((32, 3, 3, 32), 0)))
    elif middle == "constant":
        x = net.add(x, net.constant("offsets", pruned((1, 1, 1, 32), 0)))
    x = net.conv(x, pruned((32, 1, 1, 32), zeros, seed=1))
    return net.model(net.mean(x) if ends else x)


@pytest.mark.parametrize("target", [LITERT, LITERT_CPU])
@pytest.mark.parametrize(
    ("model", "is_defused"),
    [
        (chain("pool"), True),
        (chain("constant"), True),
        (chain(), False),
        (chain("depthwise"), False),
        (chain("branch"), False),
        (chain("pool", zeros=0.6), False),
        (chain("pool", before=0), False),
        (chain("pool", ends=False), False),
    ],
)
def test_only_a_chain_that_would_be_wrong_is_defused(model, is_defused, target):
    result = apply(model, "sparse-encode", target=target)
    assert "DENSIFY" in kinds(result)
    assert kinds(result).count("PAD") == 1 + is_defused
    assert ("breaks the chain" in reasons(model, "sparse-encode", target)) == is_defused
    assert faults(result, target) == []
    assert_close(model, result, 0)


def test_any_pass_that_tips_a_chain_defuses_it():
    encoded = apply(chain("pool", zeros=0.6), "sparse-encode")
    assert kinds(apply(encoded, "prune:sparsity=0.8")).count("PAD") == 2


def test_a_file_with_a_wrong_chain_has_an_error_and_a_fix(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Job, "guard_chains", lambda job, model: model)
        unsafe = apply(chain("pool"), "sparse-encode")
    (finding,) = faults(unsafe, LITERT_CPU)
    assert (finding.backend, finding.is_silent, "MAX_POOL_2D" in finding.place) == (ARM, True, True)
    assert faults(apply(unsafe, finding.fix), LITERT) == []


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (chain(), "gains time"),
        (chain("pool"), "(MAX_POOL_2D): this op breaks"),
        (chain(before=0), "op 1 (CONV_2D): this op keeps the model from"),
        (apply(chain(zeros=0), "prune:sparsity=0.9,only=w2"), "45% zeros, and need over two thirds"),
    ],
)
def test_the_first_advice_says_whether_arm_gains_time(model, words):
    first, *others = inspect(model)
    assert words in first.message
    assert any("faster on Arm" in finding.message for finding in others) == (words == "gains time")
