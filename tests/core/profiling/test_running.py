import json
from dataclasses import replace

import numpy as np
import pytest

import sparsescope
from sparsescope.analysis import heatmap
from sparsescope.analysis.matching import with_ids_of
from sparsescope.cli import main
from sparsescope.data.samples import Samples
from sparsescope.formats import parse
from sparsescope.model import DType, Signature
from sparsescope.model.entries import subgraph_entry
from sparsescope.model.shapes import infer
from sparsescope.model.tensor import quantization
from sparsescope.model.weights import weights_of
from sparsescope.passes import Prune
from sparsescope.profiling.changes import compare_layers
from sparsescope.profiling.counting import count
from sparsescope.profiling.specimens import like_ops
from sparsescope.report import report_html
from sparsescope.runner.statistics import channel_statistics
from sparsescope.runner.work import batches_within
from sparsescope.runtime.bench import Bench
from sparsescope.sweep import sweep
from tests import nets
from tests.support import needs_micro, needs_onert, saved, to_bytes


def renamed(model, name):
    graphs = (replace(g, tensors=tuple(replace(t, name=name(t)) for t in g.tensors)) for g in model.subgraphs)
    return parse(to_bytes(replace(model, subgraphs=tuple(graphs))))


def rows(count, width):
    return np.random.default_rng(0).uniform(-1, 1, (count, width)).astype(np.float32)


@pytest.mark.parametrize(
    "target", ["litert", pytest.param("micro", marks=needs_micro), pytest.param("onert", marks=needs_onert)]
)
def test_every_op_is_timed_in_the_targets_runtime(target):
    found = sparsescope.profile(nets.convnet(), target=target)
    assert not found.signatures[0].problem
    assert sum(op.seconds for op in found.ops.values()) == pytest.approx(found.seconds)
    assert {op.delegated for op in found.ops.values()} == {True if target == "litert" else None}
    if target == "micro":
        assert found.signatures[0].peak_live_bytes <= found.arena_bytes < 1 << 16
    else:
        assert found.arena_bytes is None


def test_each_signature_has_its_own_figures():
    net, signatures = nets.Net(), []
    for number, width in enumerate((8, 32)):
        x = net.data((1, width))
        y = net.fc(x, nets.pruned((8, width)))
        y = net.rnn(y, net.tensor("state", (1, 8), is_variable=True)) if number else y
        net.end_subgraph(y)
        signatures.append(Signature(f"s{number}", number, (("x", x.id),), (("y", y.id),)))
    found = sparsescope.profile(replace(net.model(), signatures=tuple(signatures)))
    assert [(s.name, s.macs) for s in found.signatures] == [("s0", 64), ("s1", 256 + 128)]
    assert [op.delegated for op in found.ops.values()] == [True, True, False]
    assert found.seconds == sum(s.seconds for s in found.signatures)


def test_a_loop_has_the_time_of_its_body():
    found = sparsescope.profile(nets.loop())
    assert [op.op.kind for op in found.ops.values() if op.seconds is not None] == ["WHILE"]
    assert found.macs == found.signatures[0].macs == 32 * 32


def test_like_ops_are_timed_once():
    model = nets.mlp(widths=(8, 8, 8, 8, 4))
    assert list(map(len, like_ops(model, model.subgraphs[0].ops, infer(model)))) == [3, 1]


def test_a_model_that_cannot_run_keeps_its_counts(tmp_path, capsys):
    net = nets.Net()
    y = net.op("CUSTOM", [net.fc(net.data((1, 8)), nets.pruned((4, 8)))], [net.activation((1, 4))], custom_code="Odd")
    path = saved(net.model(y), tmp_path / "odd.tflite")
    assert main(["profile", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [(op["macs"], op["seconds"], op["delegated"]) for op in found["ops"]] == [(32, None, None), (None,) * 3]
    assert found["seconds"] is None and "Odd" in found["signatures"][0]["problem"]
    assert sum(found["file"].values()) == path.stat().st_size


def test_the_text_leads_with_the_slowest_layers(tmp_path, capsys):
    np.save(tmp_path / "x.npy", rows(8, 64))
    path = saved(nets.mlp(zeros=0), tmp_path / "mlp.tflite")
    assert main(["profile", str(path), "--pass", "prune:sparsity=0.5", "--inputs", str(tmp_path / "x.npy")]) == 0
    said = capsys.readouterr().out
    assert said.splitlines()[1].startswith("Slowest layers")  # after the line about the data
    assert "add the most error" in said and "fired" in said


def test_passes_are_fitted_on_the_data_as_in_an_export(cli, tmp_path):
    np.save(tmp_path / "x.npy", rows(8, 64))
    path = saved(nets.mlp(zeros=0), tmp_path / "mlp.tflite")
    words = [path, "--pass", "quantize:activations=int8", "--inputs", tmp_path / "x.npy", "--json"]
    exported = json.loads(cli("optimize", *words, "-o", tmp_path / "out.tflite", "--no-verify")[1])
    assert json.loads(cli("profile", *words)[1])["bytes"] == exported["bytes_after"]


def test_a_fitted_result_stays_fitted_for_another_target():
    samples = Samples({"x": rows(32, 64)})
    fitted = sparsescope.run_pipeline(nets.mlp(zeros=0), ["prune:sparsity=0.5"], samples=samples)
    assert to_bytes(count(fitted, target="micro").model) == to_bytes(fitted.model)


def test_the_report_has_the_parts_and_the_slowest_layers():
    page = report_html(sparsescope.run_pipeline(nets.mlp("int8-pc")), "mlp")
    assert "quantization tables" in page and "Slowest layers" in page


def test_the_pruned_layer_is_blamed_after_a_trim():
    found = sparsescope.profile(sparsescope.run_pipeline(nets.convnet(), ["trim-channels", "prune:only=w2"]))
    layers = found.changes.layers
    assert found.model.tensors[layers[0].op.output].shape[-1] < 32
    assert [layer.position for layer in layers if layer.own_error > 1e-5] == [2]
    assert [layer.position for layer in layers if layer.error > 1e-5] == [2, 3, 4]


def test_no_blame_falls_on_ops_that_only_pass_trimmed_channels_on():
    net = nets.Net()
    x = net.conv(net.data((1, 4, 4, 8)), nets.pruned((32, 1, 1, 8), 0))
    x = net.conv(x, nets.pruned((32, 1, 1, 32), 0, seed=1))
    model = net.model(net.fc(net.mean(net.unary("RELU", net.pool(x))), nets.pruned((8, 32), 0, seed=2)))
    result = sparsescope.run_pipeline(model, ["prune:sparsity=0.7,pattern=channels", "trim-channels"])
    assert result.stages[1].changed
    for changes in (sparsescope.profile(result).changes, compare_layers(model, result.model)):
        blamed = {layer.op.kind for layer in changes.layers if layer.own_error > 1e-5}
        assert "CONV_2D" in blamed and blamed <= {"CONV_2D", "FULLY_CONNECTED"}


def quantized_mlp(input_step=1 / 64, last_gain=1.0):
    """Float outside and int8 inside, with other names than `float_mlp`."""
    net = nets.Net("int8-pc")
    x = net.input("in", (1, 16))
    x = net.op("QUANTIZE", [x], [net.tensor("q", (1, 16), DType.INT8, quantization=quantization(input_step))])
    x = net.fc(net.fc(x, nets.pruned((16, 16), 0), None), nets.pruned((16, 16), 0, seed=1) * last_gain, None)
    return renamed(net.model(net.op("DEQUANTIZE", [x], [net.tensor("out", x.shape)])), lambda t: f"q/{t.name}")


def float_mlp():
    net = nets.Net()
    x = net.fc(net.data((1, 16)), nets.pruned((16, 16), 0), None)
    return net.model(net.fc(x, nets.pruned((16, 16), 0, seed=1), None))


@pytest.mark.parametrize(("fault", "position"), [({"input_step": 1 / 512}, 0), ({"last_gain": 1.5}, 2)])
def test_the_right_op_is_blamed_across_a_quantize(fault, position):
    changes = compare_layers(float_mlp(), quantized_mlp(**fault), Samples({"x": rows(16, 16)}))
    assert len(changes.layers) == 4
    assert [layer.position for layer in changes.layers if layer.own_error > 0.1] == [position]


def test_compare_gives_the_layers(tmp_path, capsys):
    paths = [str(saved(m, tmp_path / f"{n}.tflite")) for n, m in enumerate((float_mlp(), quantized_mlp(last_gain=2)))]
    assert main(["compare", *paths, "--json"]) == 1
    layers = json.loads(capsys.readouterr().out)["layer_errors"]["layers"]
    assert max(layers, key=lambda layer: layer["own_error"])["index"] == 2


@pytest.mark.parametrize("name", [lambda tensor: "", lambda tensor: f"other/{tensor.name}"])
def test_ops_are_aligned_where_names_differ(name):
    model = nets.convnet()
    other = with_ids_of(model, renamed(nets.convnet("fp16"), name))
    assert [op.id for op in other.ops.values() if op.kind != "DEQUANTIZE"] == list(model.ops)
    assert weights_of(other).stored.keys() == weights_of(model).stored.keys()


def test_statistics_are_those_of_all_the_data():
    net, weights, x = nets.Net(), nets.pruned((6, 16), 0), rows(700, 16)
    y = net.fc(net.data((1, 16)), weights, None, "RELU")
    model = net.model(net.unary("TANH", y))
    found = channel_statistics(model, Samples({"x": x}).feed(model, subgraph_entry(model)), {y.id: -1})[y.id]
    expected = np.maximum(x @ weights.T, 0)
    assert found.samples == 700
    for ours, reduce in ((found.min, np.min), (found.max, np.max)):
        np.testing.assert_allclose(ours, reduce(expected, 0), atol=1e-5)
    np.testing.assert_array_equal(found.nonzero, np.count_nonzero(expected, 0))


@pytest.mark.parametrize("kind", ["float", "int8"])
def test_channels_that_never_fire(kind):
    net, weights = nets.Net(kind), nets.pruned((4, 16), 0)
    weights[2] = 0
    model = net.model(net.fc(net.data((1, 16)), weights, np.array([0, -9, 0.5, 0]), "RELU"))
    x = rows(40, 16) if kind == "float" else (rows(40, 16) * 60).astype(np.int8)
    (idle,) = sparsescope.profile(model, Samples({"x": x})).activity.layers.values()
    assert idle == (4, (1,), (2,))


def test_batches_stop_when_time_is_up():
    assert list(batches_within([[1], [2, 3]], 0)) == [[1]]
    assert list(batches_within([[1], [2, 3]], np.inf)) == [[1], [2, 3]]


def test_a_sweep_runs_its_source_once(monkeypatch):
    model, ran, run = nets.mlp(zeros=0), [], Bench.run_afresh
    monkeypatch.setattr(Bench, "run_afresh", lambda bench, s, engine: ran.append(s.model) or run(bench, s, engine))
    points = sweep(sparsescope.run_pipeline(model), Prune())
    assert ran.count(model) == 1 and points[-1].error > points[0].error


def test_a_diff_of_values_shows_the_size_of_each_change():
    old, new = (heatmap.sheet_of(next(iter(weights_of(nets.one_fc(k, zeros=0))))) for k in ("float", "hybrid"))
    sheet, change = heatmap.scaled_to_change(new, old), new.numbers.real() - old.numbers.real()
    pixels = heatmap.render(sheet, heatmap.Mode.CHANGE, (64, 64), earlier=old).pixels.reshape(-1, 3)
    ends = heatmap.RAMPS[heatmap.Mode.CHANGE]
    assert (tuple(pixels[change.argmin()]), tuple(pixels[change.argmax()])) == (ends[0], ends[-1])
    assert np.abs(pixels[np.abs(change).argmin()] - np.array(heatmap.BLANK)).max() < 4
