import pytest

from sparsescope.auto import choose
from sparsescope.passes import SparseEncode, Strip
from sparsescope.pipeline import run_pipeline
from tests import nets
from tests.support import SHARED, apply, each_shared, needs_shared, to_bytes


@pytest.fixture(autouse=True)
def timed_at(monkeypatch):
    """Makes each timing show these speedups in turn, so that no choice depends on this machine."""

    def set_speedups(*speedups):
        rounds = [[1.0] * 3 * len(speedups), [1 / speedup for speedup in speedups] * 3]
        monkeypatch.setattr("sparsescope.runtime.measurement._rounds", lambda *_: rounds)

    set_speedups(1)
    return set_speedups


@pytest.mark.parametrize(
    ("model", "target", "names"),
    [
        (apply(nets.convnet(), "prune:sparsity=0.9,only=w0"), "litert", ["trim-channels", "sparse-encode", "strip"]),
        (nets.convnet("int8-pc"), "micro", ["trim-channels", "strip"]),
        (nets.mlp(zeros=0), "litert", ["strip"]),
    ],
)
def test_auto_size_suits_the_target(model, target, names):
    assert [step.name for step in choose(run_pipeline(model, (), target), "size").passes] == names


@pytest.mark.parametrize(("speedup", "is_kept"), [(1.5, True), (1.09, True), (1.07, False), (0.5, False)])
def test_auto_speed_keeps_only_what_measures_faster(timed_at, speedup, is_kept):
    timed_at(speedup)
    assert bool(choose(run_pipeline(nets.convnet()), "speed").passes) == is_kept


def test_timings_that_vary_too_much_are_not_called_no_gain(timed_at):
    timed_at(0.6, 1, 1.7)
    assert choose(run_pipeline(nets.convnet()), "speed").notes[0].startswith("could not tell")
    timed_at(0.99, 1, 1.01)
    assert choose(run_pipeline(nets.convnet()), "speed").notes[0].startswith("no lossless pass")


@pytest.mark.parametrize(("slowdown", "is_kept"), [(1.15, True), (1.26, False)])
def test_auto_size_never_makes_a_model_much_slower(timed_at, slowdown, is_kept):
    timed_at(1 / slowdown)
    choice = choose(run_pipeline(nets.mlp()), "size")
    assert (SparseEncode() in choice.passes) == is_kept
    assert any("1.26x slower" in note for note in choice.notes) != is_kept


@pytest.mark.parametrize(("rows", "is_kept"), [(2200, True), (3000, False)])
def test_a_sparse_form_must_save_two_percent_of_the_file(rows, is_kept):
    net = nets.Net()
    x = net.data((1, 64))
    model = net.model(net.fc(x, nets.pruned((72, 64), 0.9), None), net.fc(x, nets.pruned((rows, 64), 0), None))
    gain = 1 - len(to_bytes(apply(model, "sparse-encode"))) / len(to_bytes(model))
    assert (gain > 0.02) == is_kept
    choice = choose(run_pipeline(model), "size")
    assert (SparseEncode() in choice.passes) == is_kept
    assert any("must save 2%" in note for note in choice.notes) != is_kept


@pytest.mark.parametrize("target", ["litert", "litert-cpu"])
def test_auto_leaves_hybrid_ops_in_xnnpack_and_says_so(target):
    choice = choose(run_pipeline(nets.mlp("hybrid", zeros=0.9), (), target), "size")
    assert choice.passes == (Strip(),)
    assert "of zeros in 3 layers" in choice.notes[-1]


@needs_shared
@pytest.mark.parametrize(("name", "most"), [("mlperf_vww_96_int8", 54_500), ("mww_okay_nabu", 48_800)])
def test_auto_size_on_real_models(cli, tmp_path, name, most):
    status, out, _ = cli("optimize", SHARED / f"corpus/{name}.tflite", "-o", tmp_path / "m.tflite", "--auto", "size")
    assert (status, "outputs identical" in out or "same within rounding" in out) == (0, True)
    assert (tmp_path / "m.tflite").stat().st_size <= most


@each_shared("corpus/*.*e", leave_out=["npu_dispatch", "large_input"])
def test_auto_size_never_breaks_or_grows_a_corpus_model(cli, tmp_path, path):
    out = tmp_path / ("m.circle" if path.read_bytes()[4:8] == b"CIR0" else "m.tflite")
    assert cli("optimize", path, "-o", out, "--auto", "size")[0] == 0
    assert out.stat().st_size <= path.stat().st_size
