import json

import numpy as np
import pytest

from sparsescope.cli import main
from sparsescope.data.reading import SignatureError
from sparsescope.data.samples import Samples
from sparsescope.errors import InputError
from sparsescope.model import DType
from sparsescope.model.entries import entries_of
from sparsescope.model.graph import Signature
from sparsescope.passes.prune import Prune
from sparsescope.pipeline import run_pipeline
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.comparison import compare
from tests import nets
from tests.core.data.data_nets import fed, picture_net, quantized
from tests.support import saved

X, Y = np.random.default_rng(0).uniform(-1, 1, (3, 64)).astype(np.float32), np.array([2, 0, 15])


def spoiled(value):
    values = np.ones((2000, 64))
    values[1500, 7] = value
    return values


@pytest.mark.parametrize(
    ("arrays", "count"),
    [
        ({"x": np.ones((1, 64), np.float32)}, 1),
        ({"x": np.ones(64)}, 1),
        ({"arr_0": np.ones((7, 64))}, 7),
        ({"x": np.ones((7, 1, 64), ">f4"), "labels": np.ones(7)}, 7),
        ({"x": np.asfortranarray(np.ones((7, 64)))}, 7),
    ],
)
def test_inputs_as_people_save_them(arrays, count):
    assert compare(nets.mlp(), nets.mlp(), Samples(arrays)).inputs.startswith(f"{count} sample")


@pytest.mark.parametrize(
    ("kind", "arrays", "words"),
    [
        (
            "float",
            {"a": np.ones((1, 6)), "b": np.ones(3)},
            r"holds a \(float64, 1×6\), b .* expects x \(float32, 1×64\)",
        ),
        ("float", {"a": np.ones((2, 64)), "b": np.ones((2, 64))}, "a or b in .* could each be the input x"),
        ("float", {"x": np.ones((2, 63))}, "shape 2×63, but x expects 1×64"),
        ("float", {"x": np.ones((2, 32))}, "shape 2×32"),
        ("float", {"x": np.ones((0, 64))}, "shape 0×64"),
        ("float", {"x": np.full((2, 64), "a")}, "U1, but x expects float32"),
        ("float", {"x": spoiled(np.nan)}, "x in .* holds NaN in sample 1500"),
        ("int8", {"x": spoiled(-np.inf)}, "holds -infinity in sample 1500"),
        ("float", {"x": spoiled(1e300)}, "sample 1500, which is beyond float32"),
        ("int8", {"x": np.full((2, 64), 200, np.uint8)}, "up to 200, but x takes only -1.953 to 2.031; give --input-"),
        ("float", {"x": X, "y": [1, 2]}, "y in .* holds 2 labels, but there are 3 samples"),
        ("float", {"x": X, "y": [1, -1, 0]}, "holds -1 in sample 1, but classes are counted from 0"),
        ("float", {"x": X, "y": [1, 2, 16]}, "holds 16 in sample 2, but the model's classes are 0 to 15"),
        ("float", {"x": X, "y": [1, np.nan, 0]}, "y in .* holds NaN in sample 1"),
        ("float", {"x": X, "y": np.eye(3)}, "shape 3×3, but the model has 16 classes"),
    ],
)
def test_inputs_that_do_not_fit_say_what_is_expected(kind, arrays, words):
    with pytest.raises(InputError, match=words):
        Samples(arrays).require_fit(nets.mlp(kind))


def test_pickled_inputs_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(InputError, match="plain arrays"):
        Samples.load(tmp_path / "x.npy")


def test_a_lone_free_axis_is_one_signal_and_no_batch():
    net = nets.Net()
    model = net.model(net.input("wave", (1,), shape_signature=(-1,)))
    assert [Samples({"wave": np.ones(shape)}).require_fit(model) for shape in ((400,), (3, 400))] == [1, 3]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "arrays",
    [
        {"features": X, "labels": Y, "notes": np.array([{}], object)},
        {"arr_0": X, "arr_1": Y},
        {"serving_default_x:0": X, "other": -X, "Targets": Y[:, None].astype(float)},
        {"X_train": -X[:2], "y_train": Y[:2], "X_test": X, "y_test": np.eye(16)[Y]},
        {"train_images": -X, "train_labels": Y[::-1], "val_images": X, "val_labels": Y.astype(str)},
        {"x": np.asfortranarray(X.reshape(3, 4, 16)).astype(">f8"), "y": Y.astype(np.uint8)},
    ],
)
def test_arrays_under_any_clear_names_give_the_same_samples(tmp_path, save, arrays):
    save(tmp_path / "d.npz", **arrays)
    values, feed = fed(Samples.load(tmp_path / "d.npz"), nets.mlp())
    assert np.array_equal(values[:, 0], X)
    assert feed.labels.tolist() == Y.tolist()


def test_amounts_are_no_labels_and_the_summary_says_so():
    summary = Samples({"x": X, "y": [0.5, 1, 2]}).summary(nets.mlp())
    assert not summary.classes
    assert "no accuracy" in str(summary)


@pytest.mark.parametrize("shape", [(5, 6, 8), (5, 48), (5, 6, 8, 1), (5, 1, 6, 8)])
def test_a_missing_channel_axis_and_flat_samples(shape):
    values = np.arange(240.0).reshape(5, 1, 6, 8, 1)
    assert np.array_equal(fed(Samples({"x": values.reshape(shape)}), picture_net((1, 6, 8, 1)))[0], values)
    with pytest.raises(InputError, match="5×8×6"):
        Samples({"x": values.reshape(5, 8, 6)}).require_fit(picture_net((1, 6, 8, 1)))


def text_net(names):
    net = nets.Net()
    ids, mask = (net.input(name, (1, 4), DType.INT32) for name in names)
    table = net.constant("table", np.ones((50, 2), np.float32))
    return net.model(net.op("GATHER", [table, ids], [net.tensor("found", (1, 4, 2))]), mask)


@pytest.mark.parametrize("names", [("serving_default_input_ids:0", "serving_default_attention_mask:0"), ("a0", "a1")])
def test_token_ids_and_their_mask_find_their_inputs(names):
    model, ids, mask = text_net(names), np.arange(8).reshape(2, 4), np.ones((2, 4), bool)
    feed = Samples({"attention_mask": mask, "input_ids": ids}).feed(model, entries_of(model)[0])
    assert [(x.tolist(), x.dtype) for x in feed.read([1])[0]] == [([[4, 5, 6, 7]], np.int32), ([[1] * 4], np.int32)]
    with pytest.raises(InputError, match=r"input_ids in .* holds 50 in sample 1, .* rows are 0 to 49"):
        Samples({"attention_mask": mask, "input_ids": ids * 10}).require_fit(model)


def test_data_addresses_one_signature_of_several():
    net, signatures = nets.Net(), []
    for number, (name, width) in enumerate([("a", 64), ("b", 64), ("c", 8)]):
        x = net.data((1, width), name)
        y = net.unary("RELU", x)
        net.end_subgraph(y)
        signatures.append(Signature(f"run_{name}", number, ((name, x.id),), (("y", y.id),)))
    model = net.model(signatures=tuple(signatures))

    def served(arrays, **options):
        samples = Samples(arrays, **options)
        return [entry.signature for entry in entries_of(model) if samples.feed(model, entry)]

    assert served({"b": X}) == served({"data": X}, signature="run_b") == ["run_b"]
    assert served({"data": X[:, :8]}) == ["run_c"]
    with pytest.raises(SignatureError, match=r"--signature with one of run_a, run_b$"):
        served({"data": X})
    with pytest.raises(SignatureError, match="no signature run_d"):
        served({"data": X}, signature="run_d")


def second_models_values(first, second, values):
    return Bench(first, Samples({"x": values})).feeds_for(second)[0].read([0])[0][0]


def test_stored_values_reach_a_second_model_with_the_meaning_that_the_first_gives_them():
    first, stored = picture_net((1, 4), **quantized(0.5, 10)), np.array([[10, 12, 20, -10]], np.int8)
    assert second_models_values(first, first, stored).tolist() == stored.tolist()
    assert second_models_values(first, picture_net((1, 4)), stored).tolist() == [[0, 1, 5, -10]]
    assert second_models_values(first, picture_net((1, 4), **quantized(0.25, 0)), stored).tolist() == [[0, 4, 20, -40]]
    for models in ((first, picture_net((1, 4))), (picture_net((1, 4)), first)):
        samples = Samples({"x": stored}).meant_for(*models)
        assert fed(samples, picture_net((1, 4)))[0].tolist() == [[[0, 1, 5, -10]]]


def test_real_values_are_quantized_afresh_for_each_model():
    coarse, fine = (picture_net((1, 4), **quantized(scale, 0)) for scale in (1, 0.1))
    assert second_models_values(coarse, fine, np.array([[0.3, 1.2, -0.4, 99]])).tolist() == [[3, 12, -4, 127]]


def test_data_keeps_its_meaning_when_a_pass_quantizes_the_input():
    source, bits = picture_net(), np.ones((2, 6, 8, 3), np.uint8)
    samples = Samples({"x": bits})
    assert samples.meant_for(source) is samples.meant_for(source).meant_for(picture_net())
    assert (fed(samples.meant_for(source), picture_net(**quantized(1 / 255, 0, DType.UINT8)))[0] == 255).all()


def test_passes_get_the_data_as_the_source_reads_it(monkeypatch):
    source, samples, given = nets.mlp(), Samples({"x": X}), []
    monkeypatch.setattr(Prune, "run", lambda self, model, target, data: given.append(data) or (model, (), self.effect))
    assert run_pipeline(source, [Prune()], samples=samples).stages[0].samples is samples
    assert given == [samples.meant_for(source)]


def test_the_command_line_says_what_it_loaded_and_takes_a_negative_range(tmp_path, capsys):
    model = str(saved(nets.convnet(), tmp_path / "m.tflite"))
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), np.uint8)
    np.savez(tmp_path / "d.npz", images=pixels, labels=np.arange(20) % 10)
    assert main(["compare", model, model, "--inputs", str(tmp_path / "d.npz"), "--input-range", "-1:1", "--json"]) == 0
    out, err = capsys.readouterr()
    assert err == "d.npz: 20 samples, 10 classes, values 0 to 255; pixels run from -1 to 1, as given\n"
    assert json.loads(out)["accuracy"]["before"] == json.loads(out)["accuracy"]["after"]


def test_rows_fill_a_fixed_batch_and_the_summary_says_so():
    model, rows = nets.one_fc(rows=4), np.arange(50 * 64, dtype=np.float32).reshape(50, 64)
    samples = Samples({"x": rows, "y": np.zeros(50, int)})
    values, feed = fed(samples, model)
    np.testing.assert_array_equal(values, rows[:48].reshape(12, 4, 64))
    assert feed.labels is None
    assert "labels are not used" in str(samples.summary(model))
    assert "uses 48 of 50" in str(samples.summary(model))
    with pytest.raises(InputError, match="expects 4×64"):
        Samples({"x": rows[:3]}).require_fit(model)
