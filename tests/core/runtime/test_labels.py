"""Labels give an accuracy, and a longer run, only where that means something."""

import numpy as np
import pytest

from sparsescope import run_pipeline
from sparsescope.data.samples import Samples
from sparsescope.isolation import ChildError
from sparsescope.runner.engines import Engine
from sparsescope.runtime import bench
from sparsescope.runtime.subjects import Subject
from sparsescope.runtime.verification import verify
from tests.nets import Net, one_fc, pruned

X = np.random.default_rng(0).normal(size=(40, 16)).astype(np.float32)
HEAD = pruned((3, 16), 0)
LABELLED = {"x": X, "y": (X @ HEAD.T).argmax(1)}


@pytest.mark.parametrize(("width", "has_accuracy"), [(3, True), (10, True), (384, False), (1, False)])
def test_an_embedding_or_an_amount_has_no_accuracy(width, has_accuracy):
    net, samples = Net(), Samples(LABELLED)
    model = net.model(net.unary("TANH", net.fc(net.data((1, 16)), pruned((width, 16), 0))))
    assert (verify(run_pipeline(model), samples).accuracy is not None) == has_accuracy
    assert ("there is no accuracy" in str(samples.summary(model))) != has_accuracy


def test_a_wide_dense_layer_has_an_accuracy_only_if_its_answers_are_near_the_labels():
    wide = pruned((384, 16), 0)
    for weights, has_accuracy in ((wide, False), (np.concatenate([HEAD, wide / 100]), True)):
        net = Net()
        model = net.model(net.fc(net.data((1, 16)), weights))
        assert (verify(run_pipeline(model), Samples(LABELLED)).accuracy is not None) == has_accuracy


def test_scores_are_found_behind_an_embedding():
    net = Net()
    x = net.data((1, 16))
    model = net.model(net.fc(x, pruned((384, 16))), net.fc(x, HEAD, bias=None))
    assert verify(run_pipeline(model), Samples(LABELLED)).accuracy.before.value == 1


@pytest.mark.parametrize("loads", [True, False])
def test_the_long_run_is_in_the_engine_that_runs_the_source(monkeypatch, loads):
    def refuse(*_):
        raise ChildError("it does not load")

    monkeypatch.setattr(bench, "RUN_SECONDS", 0)
    if not loads:
        monkeypatch.setattr(bench.Bench, "_try_source", refuse)
    model = one_fc(shape=(3, 16))
    runs = bench.Bench(model, Samples(LABELLED))
    counts = [runs.samples_in(runs.run(Subject(model), engine)) for engine in (Engine.XNNPACK, Engine.BUILTIN)]
    assert counts == ([40, 2] if loads else [2, 40])
