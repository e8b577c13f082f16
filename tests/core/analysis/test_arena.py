"""Holds the predicted arena against the real TFLite Micro."""

import json

import numpy as np
from flatbuffers import flexbuffers

from sparsescope.analysis.arena import arena_of
from sparsescope.findings import faults
from sparsescope.formats import read
from sparsescope.targets import MICRO
from tests import micro, nets
from tests.core.targets.micro_types import type_cases
from tests.support import SHARED, apply, needs_micro, needs_shared, saved


def assert_predicted(models, most_over):
    predicted = list(map(arena_of, models))
    used = micro.arenas(models)
    assert [a.head for a in predicted] == [u.head for u in used]
    assert [
        (n, a.tail - u.tail)
        for n, (a, u) in enumerate(zip(predicted, used, strict=True))
        if not 0 <= a.tail - u.tail <= most_over
    ] == []
    assert None not in micro.arenas(models, [a.needed for a in predicted])


def runs(model):
    return not faults(model, MICRO)


def detection(boxes=50, classes=6, most=5):
    net = nets.Net()
    options = {"max_detections": most, "max_classes_per_detection": 1, "num_classes": classes}
    options |= dict.fromkeys(
        ["nms_score_threshold", "nms_iou_threshold", "x_scale", "y_scale", "h_scale", "w_scale"], 0.5
    )
    inputs = [net.data((1, boxes, 4)), net.data((1, boxes, classes + 1), "scores")]
    inputs.append(net.constant("anchors", np.ones((boxes, 4), np.float32)))
    results = [net.activation(shape) for shape in ((1, most, 4), (1, most), (1, most), (1,))]
    data = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    net.op("CUSTOM", inputs, results, custom_code="TFLite_Detection_PostProcess", custom_options=data)
    return net.model(*results)


@needs_micro
def test_each_kernel():
    assert_predicted([probe.model for probe in type_cases() if runs(probe.model)], most_over=96)


@needs_micro
def test_whole_models():
    packed = apply(nets.mlp("int8-pc"), "sparse-encode:decode=true", target="micro")
    models = [nets.convnet(), nets.convnet("int8-pc"), nets.mlp("int8-pc"), nets.loop(), packed, detection()]
    assert_predicted(models, most_over=48)


@needs_micro
@needs_shared
def test_every_corpus_model_that_micro_runs():
    models = [model for model in map(read, sorted(SHARED.glob("corpus/*.tflite"))) if not model.unwritable]
    models = [model for model, used in zip(models, micro.arenas(models), strict=True) if used]
    assert len(models) >= 14
    assert_predicted(models, most_over=32)


def test_the_curve_names_the_peak_and_what_is_alive_there():
    model = nets.mlp(widths=(16, 64, 32, 8))
    arena = arena_of(model)
    assert [moment.live_bytes for moment in arena.curve] == [4 * (16 + 64), 4 * (64 + 32), 4 * (32 + 8)]
    assert arena.peak.op is model.subgraphs[0].ops[1]
    assert [(block.tensor.name, block.size) for block in arena.live_at(arena.peak.op)] == [("y1", 256), ("y2", 128)]
    assert arena.needed_on_device < arena.needed


def test_the_commands_show_it_only_for_micro(cli, tmp_path):
    model = nets.convnet("int8-pc")
    path = saved(model, tmp_path / "m.tflite")
    for command in ("inspect", "profile"):
        found = json.loads(cli(command, path, "--target", "micro", "--json")[1])
        assert found["arena"]["predicted_bytes"] == arena_of(model).total
        assert 0 <= arena_of(model).total - found["arena_bytes"] <= 48
    assert "32-bit device" in cli("inspect", path, "--target", "micro")[1]
    assert "Arena" not in cli("inspect", path)[1]
    assert "Arena, 32-bit" in cli("optimize", path, "-o", tmp_path / "o.tflite", "--target", "micro")[1]
