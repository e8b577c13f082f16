"""Random pipelines on random small graphs, against LiteRT."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparsescope.analysis.diff import first_changed_weight
from sparsescope.findings import faults
from sparsescope.formats import parse
from sparsescope.passes import Effect
from sparsescope.pipeline import run_pipeline
from sparsescope.targets import LITERT_CPU, ONERT
from tests import nets
from tests.support import apply, error, litert, to_bytes

SPECS = [
    "sparse-encode",
    "sparse-encode:hybrid=true",
    "sparse-encode:keep_speed=true",
    "sparse-encode:strategy=converter",
    "sparse-encode:block=4x1",
    "sparse-encode:only=w[0-5]",
    "densify",
    "strip",
    "backport",
    "plan-memory",
    "trim-channels",
    "trim-channels:hybrid_inputs=true",
    "decompose-hybrid",
    "decompose-hybrid:skip=y[1-4]",
    "fold-dequantize",
    "split-state",
    "shuffle",
    "unshuffle",
    "prune:sparsity=0.7,block=1x4",
    "prune:pattern=2:4",
    "prune:pattern=channels",
    "quantize:activations=float",
    "quantize:weights=int4,activations=float",
    "quantize:weights=float16",
]
STEPS = ["conv", "pointwise", "depthwise", "transpose", "residual", "concat", "pool", "pad", "scale", "relu"]


def random_weights(rng, shape):
    block = [(1, 1), (1, 4), (1, 16), (16, 1)][rng.integers(4)]
    values = nets.pruned(shape, rng.choice([0, 0.5, 0.8]), block, seed=rng.integers(999))
    if rng.random() < 0.5:
        values[..., rng.random(shape[-1]) < 0.5] = 0
    if rng.random() < 0.3:
        values[rng.random(shape[0]) < 0.3] = 0
    return values


def grow(net, x, step):
    rng, channels = net.rng, x.shape[-1]
    width, activation = int(rng.choice([8, 16, 24])), rng.choice(["NONE", "RELU", "RELU6"])
    padding = "VALID" if x.shape[1] > 4 and rng.random() < 0.5 else "SAME"
    if step in ("conv", "pointwise"):
        side = 3 if step == "conv" else 1
        return net.conv(x, random_weights(rng, (width, side, side, channels)), True, activation, padding)
    if step == "depthwise":
        weights = random_weights(rng, (1, 3, 3, channels * int(rng.choice([1, 1, 2])))) * 3
        return net.depthwise(x, weights, True, activation, padding)
    if step == "transpose":
        return net.transpose_conv(x, random_weights(rng, (width, 3, 3, channels)))
    if step in ("residual", "concat"):
        branch = net.conv(x, random_weights(rng, (channels, 1, 1, channels)), activation=activation)
        return net.add(x, branch) if step == "residual" else net.concat([x, branch])
    if step == "pool" and x.shape[1] > 3:
        return net.pool(x, rng.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"]))
    if step == "pad":
        return net.pad(x, [[0, 0], [1, 0], [1, 0], [0, int(rng.choice([0, 4]))]])
    if step == "scale" and not x.is_quantized:
        return net.add(x, net.constant(f"c{net.layers}", rng.random(channels, np.float32)), "MUL")
    return net.unary("RELU", x)


@st.composite
def graphs(draw):
    net = nets.Net(draw(st.sampled_from(nets.KINDS)), seed=draw(st.integers(0, 9999)))
    x = net.data((draw(st.sampled_from([1, 1, 2])), 6, 6, 8))
    for step in draw(st.lists(st.sampled_from(STEPS), max_size=4)):
        x = grow(net, x, step)
    x = net.flatten(x) if draw(st.booleans()) else net.mean(x)
    x = net.fc(x, random_weights(net.rng, (32, x.shape[1])), draw(st.sampled_from([True, None])), "RELU")
    shared = net.weights(random_weights(net.rng, (32, 32)))
    for _ in range(draw(st.integers(1, 2))):
        x = net.fc(x, shared)
    return net.model(net.fc(x, random_weights(net.rng, (16, 32)))), net.kind


def for_litert(model, target):
    """What LiteRT can run of a model that was made for onert."""
    plain = apply(replace(model, format="circle"), "unshuffle", "densify") if target is ONERT else model
    return parse(to_bytes(replace(plain, format="tflite")))


def broken_backends(model, target):
    found = faults(model, LITERT_CPU if target is ONERT else target)
    return {finding.backend for finding in found if finding.severity == "error"}


@given(graphs(), st.lists(st.sampled_from(SPECS), min_size=1, max_size=4), st.booleans())
def test_passes_compose_in_any_order(graph, specs, is_for_cpu):
    model, kind = graph
    result = run_pipeline(model, specs, LITERT_CPU if is_for_cpu and "shuffle" not in specs else None)
    target = result.target
    for stage in result.stages:
        assert stage.step.run(stage.model, target).model is stage.model, f"{stage.step} is not idempotent"
        if not stage.changed:
            continue
        before, after = for_litert(stage.before, target), for_litert(stage.model, target)
        assert broken_backends(after, target) <= broken_backends(model, target) - {""}
        assert not stage.step.keeps_weights or first_changed_weight(stage.before, stage.model) is None
        for xnnpack in (False, True):
            expected, actual = litert(before, xnnpack), litert(after, xnnpack)
            assert all(np.isfinite(output).all() for output in actual)
            if stage.effect is Effect.CHANGES:
                continue
            if kind == "int8":
                steps = max(np.abs(a.astype(int) - b).max() for a, b in zip(expected, actual, strict=True))
                assert steps <= (0 if stage.step.name == "trim-channels" else 4)
            else:
                assert error(expected, actual) <= (0.1 if kind == "hybrid" else 1e-4)
