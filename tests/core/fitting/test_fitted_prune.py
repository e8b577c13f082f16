import json
from dataclasses import replace

import numpy as np
import pytest

from sparsescope.data.samples import Samples
from sparsescope.errors import PassError
from sparsescope.fitting import divergence
from sparsescope.fitting.calibration import Calibration
from sparsescope.fitting.layer import layer_of
from sparsescope.fitting.rows import Reading
from sparsescope.model.edit import Edit
from sparsescope.model.weights import weights_of
from sparsescope.passes import Prune
from sparsescope.pipeline import run_pipeline
from sparsescope.recipe import Recipe
from sparsescope.retraining import save_plan
from sparsescope.runtime.verification import verify
from sparsescope.targets import LITERT
from tests import nets
from tests.core.fitting import teachers
from tests.support import apply, to_bytes


def fitted(model, *specs, samples=None, target=None):
    return run_pipeline(model, specs, target, samples=samples or teachers.samples_for(model))


def zero_shares(model):
    return {w.tensor.name: 1 - w.numbers().nonzero().mean() for w in weights_of(model) if w.is_filter}


def whole_share(model):
    filters = [weight for weight in weights_of(model) if weight.is_filter]
    return 1 - sum(w.numbers().nonzero().sum() for w in filters) / sum(w.tensor.elements for w in filters)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, "sparsity=0.6") for kind in ("float", "fp16", "hybrid-pc", "int8", "int8-pc")),
        ("float", "sparsity=0.6,block=1x4"),
        ("int8-pc", "pattern=2:4"),
    ],
)
def test_fitting_beats_magnitude_on_unseen_data(kind, options):
    source = teachers.residual(kind)
    result = fitted(source, f"prune:{options}").model
    assert teachers.unseen_error(source, result) < teachers.unseen_error(source, apply(source, f"prune:{options}")) / 3
    assert whole_share(result) == pytest.approx(0.47 if "2:4" in options else 0.6, abs=0.02)
    assert [t.dtype for t in result.tensors.values()] == [t.dtype for t in source.tensors.values()]


def test_zeros_go_where_they_harm_least():
    net = nets.Net()
    x = net.data((1, 32))
    loud, faint = (net.fc(x, nets.pruned((32, 32), 0, seed=n) * gain) for n, gain in enumerate((1, 0.01)))
    shares = zero_shares(fitted(net.model(net.add(loud, faint)), "prune").model)
    assert shares["w1"] > 0.85
    assert shares["w0"] < 0.15


@pytest.mark.parametrize("kind", ["float", "hybrid-pc", "int8-pc"])
@pytest.mark.parametrize(("target", "multiple"), [("litert", 8), ("micro", 4)])
def test_pruned_channels_are_all_cut_and_leave_widths_that_kernels_like(kind, target, multiple):
    source = teachers.residual(kind)
    result = fitted(source, "prune:pattern=channels,sparsity=0.5", "trim-channels", target=target)
    masked, trimmed = (stage.model for stage in result.stages)
    widths = [nets.named(trimmed, name).shape[-1] for name in ("y1", "y2", "y3", "y4", "y5")]
    assert len(set(widths[:4])) == 1  # a residual ties them
    assert [width % multiple for width in widths] == [0] * 5
    assert whole_share(masked) >= 0.5
    assert whole_share(trimmed) < 0.03
    assert teachers.unseen_error(masked, trimmed) < 1e-5
    by_magnitude = apply(source, "prune:pattern=channels,sparsity=0.3")
    assert teachers.unseen_error(source, trimmed) < teachers.unseen_error(source, by_magnitude) / 2


@pytest.mark.parametrize(("size", "stride", "dilation"), [(7, 2, 1), (8, 2, 1), (8, 1, 2), (9, 3, 1)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(
    ("method", "shape"), [("conv", (6, 3, 2, 4)), ("conv", (6, 3, 3, 2)), ("depthwise", (1, 3, 2, 8))]
)
def test_rows_times_weights_are_what_the_runtime_computes(method, shape, padding, size, stride, dilation):
    net = nets.Net()
    model = net.model(getattr(net, method)(net.data((1, size, size, 4)), nets.pruned(shape, 0), padding=padding))
    (op,) = model.ops.values()
    steps = {"stride_h": stride, "stride_w": stride, "dilation_h_factor": dilation, "dilation_w_factor": dilation}
    op = op.with_options(op.options.kind, **steps)
    model = replace(model, subgraphs=(replace(model.subgraphs[0], ops=(op,)),))
    layer, x = layer_of(model, op), teachers.data_for(model, 1)
    places = Reading.of(layer).places(x, 0)
    rows = Reading.of(layer).grouped(places.reshape(-1, *places.shape[3:]))
    computed = (rows @ layer.matrix().mT + layer.real_bias()[:, None]).transpose(1, 0, 2)
    np.testing.assert_allclose(computed.ravel(), teachers.outputs(model, x)[0], atol=1e-5)


def test_earlier_zeros_stay_and_skipped_layers_are_untouched():
    source = nets.mlp(zeros=0.3)
    result = fitted(source, "prune:sparsity=0.6,skip=w1").model
    assert not nets.named(result, "w0").values()[nets.named(source, "w0").values() == 0].any()
    assert nets.named(result, "w1") is nets.named(source, "w1")


def test_shared_weights_are_pruned_by_magnitude_and_the_record_says_so():
    net = nets.Net()
    shared = net.weights(nets.pruned((32, 32), 0), name="shared")
    model = net.model(net.fc(net.fc(net.fc(net.data((1, 32)), shared), shared), nets.pruned((32, 32), 0)))
    reasons = [record.reason for record in fitted(model, "prune").stages[0].records]
    assert "by magnitude, since its weights are shared" in reasons[0]
    assert "refitted on 128 samples" in reasons[1]


def test_the_same_data_gives_the_same_file_and_other_data_another():
    first, second = (fitted(teachers.residual(), "prune") for _ in range(2))
    assert to_bytes(first.model) == to_bytes(second.model)
    other = Samples({"x": teachers.data_for(first.source, seed=5)})
    assert run_pipeline(first.source, ["prune"], earlier=first, samples=first.stages[0].samples).model is first.model
    assert to_bytes(run_pipeline(first.source, ["prune"], earlier=first, samples=other).model) != to_bytes(first.model)


def test_a_version_1_recipe_still_prunes_by_magnitude():
    source, recipe = nets.mlp(zeros=0), Recipe.from_json('{"version": 1, "passes": [{"name": "prune"}]}')
    assert to_bytes(fitted(source, *recipe.passes).model) == to_bytes(apply(source, "prune"))


def test_the_check_uses_only_samples_that_were_not_fitted_on():
    source = teachers.classifier()
    samples = teachers.samples_for(source, 100, labelled=True)
    found = verify(fitted(source, "prune", samples=samples), samples)
    assert found.inputs == "50 samples from given that no pass was fitted on"
    assert verify(run_pipeline(source, ["prune"]), samples).accuracy.labels.size == 100


@pytest.mark.parametrize("count", [1, 2])
def test_a_check_on_the_very_sample_that_was_fitted_is_no_good_news(count):
    source = teachers.classifier()
    samples = teachers.samples_for(source, count)
    found = verify(fitted(source, "prune", samples=samples), samples)
    assert ("says nothing of other inputs" in found.summary) == (count == 1)
    assert not found.is_clean


@pytest.mark.parametrize("spec", ["prune", "prune:pattern=channels"])
@pytest.mark.parametrize("scales", [[1], np.linspace(1, 1.001, 20)], ids=["one sample", "samples on a line"])
def test_poor_data_gives_a_sound_model(spec, scales):
    source, x = teachers.classifier(), np.outer(scales, np.linspace(0, 1, 32))
    result = fitted(source, spec, samples=Samples({"x": x})).model
    np.testing.assert_allclose(teachers.outputs(result, x), teachers.outputs(source, x), atol=1e-3)
    assert np.isfinite(teachers.unseen_error(source, result))


@pytest.mark.parametrize("count", [1, 8, 40])
def test_a_layer_with_one_row_per_sample_is_not_emptied_because_it_fits_those_few(count):
    net = nets.Net()
    x = net.conv(net.data((1, 8, 8, 3)), nets.pruned((32, 3, 3, 3), 0), activation="RELU")
    x = net.conv(x, nets.pruned((8, 3, 3, 32), 0, seed=1))
    source = net.model(net.fc(net.flatten(x), nets.pruned((6, 512), 0, seed=2)))
    samples = Samples({"x": np.random.default_rng(0).normal(size=(count, 8, 8, 3))})
    assert zero_shares(fitted(source, "prune", samples=samples).model)["w3"] < 0.7


def test_the_harm_foreseen_for_a_wide_layer_is_that_on_unseen_data():
    net, x = nets.Net(), np.random.default_rng(0).normal(size=(400, 512)).astype(np.float32)
    source, samples = net.model(net.fc(net.data((1, 512)), nets.pruned((16, 512), 0))), Samples({"x": x[:200]})
    outlook = Prune().outlook(Calibration.of(source, samples), LITERT)
    expected = teachers.outputs(source, x[200:])
    errors = teachers.outputs(fitted(source, "prune", samples=samples).model, x[200:]) - expected
    real = np.square(errors).mean() / expected.var(0).mean()
    assert np.interp(0.5, outlook.shares, outlook.harms) == pytest.approx(real, rel=0.3)


def test_a_model_with_state_is_fitted_on_its_samples_in_order():
    net = nets.Net()
    y = net.rnn(net.data((1, 32)), net.tensor("state", (1, 32), is_variable=True))
    source = net.model(net.fc(y, nets.pruned((32, 32), 0)))
    errors = [teachers.unseen_error(source, model) for model in (fitted(source, "prune").model, apply(source, "prune"))]
    assert errors[0] < errors[1] * 0.8


def test_a_model_that_does_not_run_is_a_clear_error():
    net = nets.Net()
    y = net.op("CUSTOM", [net.data((1, 32))], [net.activation((1, 32))], custom_code="Mine")
    with pytest.raises(PassError, match=r"must run in LiteRT to be fitted on given.*Mine"):
        fitted(net.model(net.fc(y, nets.pruned((32, 32), 0))), "prune")


def test_the_plan_has_masks_in_the_shapes_of_the_source(tmp_path):
    result = fitted(teachers.classifier(), "prune:pattern=channels", "trim-channels", "quantize")
    save_plan(result, tmp_path / "plan.npz")
    saved = np.load(tmp_path / "plan.npz")
    layers = json.loads(saved["plan"].item())["layers"]
    assert [layer["shape"] for layer in layers] == [[64, 32], [64, 64], [4, 64]]
    middle, mask = layers[1], saved[layers[1]["mask"]]
    assert middle["exported_shape"] == [mask.any(1).sum(), mask.any(0).sum()]
    assert (middle["pattern"], middle["sparsity"]) == ("whole channels", pytest.approx(1 - mask.mean()))


def test_weights_that_share_a_buffer_still_do_when_they_go_unfitted_for_different_reasons():
    net = nets.Net("float")
    x = net.fc(net.data((1, 32)), nets.pruned((32, 32), 0))
    built = net.model(net.fc(x, nets.pruned((32, 32), 0, seed=1)))
    first, second = (weight.tensor for weight in weights_of(built) if weight.is_filter)
    edit = Edit(built)
    edit.set_tensor(second.holding(first))
    edit.set_op(replace(built.subgraphs[0].ops[1], kind="BATCH_MATMUL", inputs=(x.id, second.id), options=None))
    result = fitted(edit.finish(), "prune")
    assert len({record.reason for record in result.stages[0].records if record.applied}) == 2
    assert result.model.tensors[first.id].buffer is result.model.tensors[second.id].buffer


def test_a_survey_on_few_samples_takes_the_doubtful_ones_and_keeps_its_scale(monkeypatch):
    source = teachers.classifier()
    calibration = Calibration.of(source, teachers.samples_for(source, 1000))
    rounded = run_pipeline(source, ["prune:sparsity=0.1"]).model
    trial = [tensor for tensor in rounded.tensors.values() if tensor is not source.tensors[tensor.id]]
    (on_many,) = divergence.Prober(calibration, 1).divergences([trial])
    monkeypatch.setattr(divergence, "_MOST_SAMPLES", 40)
    prober = divergence.Prober(calibration, 1)
    assert prober.divergences([trial])[0] == pytest.approx(on_many, rel=0.5)
    sureness = teachers.outputs(source, teachers.data_for(source, 1000)).max(1)
    assert sureness[prober._chosen[0]].mean() < np.quantile(sureness, 0.2)
