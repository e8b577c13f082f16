from dataclasses import replace

import numpy as np
import pytest

from sparsescope.data.samples import Samples
from sparsescope.fitting.layer import layer_of
from sparsescope.isolation import warm_children
from sparsescope.model import DType, Options, Tensor
from sparsescope.passes.quantize import ranges
from sparsescope.passes.quantize.spreads import Averages, Histogram
from sparsescope.pipeline import run_pipeline
from tests.core.fitting.teachers import outputs
from tests.nets import Net, pruned

SIDE = 16


@pytest.fixture(autouse=True, scope="module")
def _warm():
    with warm_children():
        yield


def images(count, seed):
    """Mostly faint, with a few bright places, as the last feature maps of a classifier are."""
    rng = np.random.default_rng(seed)
    shape = count, SIDE, SIDE, 1
    return (rng.normal(size=(*shape[:3], 8)) * rng.lognormal(0, 0.6, shape)).astype(np.float32)


def pooling(also=lambda net, maps, averages: ()):
    net = Net()
    maps = net.conv(net.data((1, SIDE, SIDE, 8)), pruned((32, 3, 3, 8), 0), activation="RELU")
    window = {"padding": "VALID", "stride_w": SIDE, "stride_h": SIDE, "filter_width": SIDE, "filter_height": SIDE}
    pooled = net.op("AVERAGE_POOL_2D", [maps], [net.activation((1, 1, 1, 32))], Options("Pool2DOptions", window))
    averages = net.flatten(pooled)
    return net.model(net.fc(averages, pruned((10, 32), 0, seed=1)), *also(net, maps, averages))


def quantized(model, options=""):
    return run_pipeline(model, [f"quantize:activations=int8,{options}"], samples=Samples({"x": images(400, 0)})).model


def as_converters_do(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ranges, "pools_of", lambda *_: [])
        patch.setattr(ranges, "Histogram", ranges.Extremes)
        return quantized(replace(model), "fit=false")


def error(source, result):
    x = images(200, 1)
    return np.square(outputs(result, x) - outputs(source, x)).mean()


def pool_scales(model):
    (pool,) = (op for op in model.ops.values() if op.kind == "AVERAGE_POOL_2D")
    return {model.tensors[tensor].step[0] for tensor in pool.inputs + pool.outputs}


def test_a_rare_outlier_is_clipped_and_a_common_one_is_not():
    def best(repeats):
        histogram = Histogram()
        histogram.add([np.float32([10]), *[np.linspace(0.5, 1, 10_000, dtype=np.float32)] * repeats])
        return histogram.best_range()

    assert best(1)[1] > 9.5
    assert best(500)[1] < 5


def test_a_pool_is_clipped_where_its_averages_lose_least_in_whatever_order_samples_come():
    def best(samples):
        averages = Averages(Tensor(0, "", DType.FLOAT32, samples[0].shape))
        for sample in samples:
            averages.add([sample])
        return averages.best_range()

    samples = sorted(np.maximum(images(50, 0), 0)[:, None], key=np.max)
    assert best(samples) == best(samples[::-1])
    assert best(samples)[1] < 0.6 * np.max(samples)
    assert best([np.full((1, 4, 4, 2), 3, np.float32)]) == (0, 3)


def test_a_float_models_pool_gets_steps_that_suit_its_averages(monkeypatch):
    source = pooling()
    aware = quantized(source, "fit=false")
    monkeypatch.setattr(ranges, "pools_of", lambda *_: [])
    assert error(source, aware) < 0.7 * error(source, quantized(pooling(), "fit=false"))


def asking_the_shape(net, _, averages):
    """As Keras does before it flattens a free batch."""
    net.op(
        "SHAPE", [averages], [net.tensor("shape", (2,), DType.INT32)], Options("ShapeOptions", {"out_type": "INT32"})
    )
    return ()


@pytest.mark.parametrize(
    ("options", "also"), [("", lambda *_: ()), ("keep_int8=w3", lambda *_: ()), ("", asking_the_shape)]
)
def test_an_int8_models_pool_gets_finer_steps_with_int4_and_gets_nearer_the_truth(monkeypatch, options, also):
    truth = pooling(also)
    source = as_converters_do(truth, monkeypatch)
    result = quantized(source, f"weights=int4,{options}")
    (scale,) = pool_scales(result)
    assert scale < 0.6 * pool_scales(source).pop()
    assert error(truth, result) < error(truth, source)


def test_a_reader_that_cannot_be_refitted_keeps_its_bias_too(monkeypatch):
    def bias(model):
        (reader,) = (op for op in model.ops.values() if op.kind == "FULLY_CONNECTED")
        return layer_of(model, reader).real_bias()

    source = as_converters_do(pooling(), monkeypatch)
    monkeypatch.setattr("sparsescope.fitting.layer._MOST_INPUTS", 0)
    result = quantized(source, "weights=int4")
    assert pool_scales(result) != pool_scales(source)
    np.testing.assert_allclose(bias(result), bias(source), atol=1e-3)


@pytest.mark.parametrize(
    ("also", "options"),
    [
        (lambda *_: (), "weights=int8"),
        (lambda *_: (), "weights=int4,fit=false"),
        (lambda *_: (), "weights=int4,skip=w3"),
        (lambda net, maps, _: [net.conv(maps, pruned((8, 1, 1, 32), 0))], "weights=int4"),
        (lambda net, _, averages: [averages], "weights=int4"),
    ],
    ids=["no int4", "no fit", "its reader is left out", "another op reads the peaks", "the averages are an output"],
)
def test_other_int8_pools_keep_their_steps(monkeypatch, also, options):
    source = as_converters_do(pooling(also), monkeypatch)
    assert pool_scales(quantized(source, options)) == pool_scales(source)
