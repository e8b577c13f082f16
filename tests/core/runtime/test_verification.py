from dataclasses import dataclass, replace

import numpy as np
import pytest

from sparsescope.analysis.arena import arena_of
from sparsescope.data.samples import Samples
from sparsescope.data.values import to_real, to_stored
from sparsescope.export import CheckFailedError, export, optimize
from sparsescope.findings import faults
from sparsescope.model import Signature
from sparsescope.passes import Effect, Pass
from sparsescope.pipeline import Result, Stage, run_pipeline
from sparsescope.runner import programs
from sparsescope.runner.engines import Engine
from sparsescope.runtime import bench, measurement, verification
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.checks import Verdict
from sparsescope.runtime.comparison import compare
from sparsescope.runtime.measurement import measure
from sparsescope.runtime.verification import verify
from sparsescope.targets import LITERT, MICRO
from tests import nets
from tests.core.passes.test_sparse_encode import left_to_the_cpu
from tests.support import needs_micro


@dataclass(frozen=True, kw_only=True)
class Faulty(Pass):
    """Claims to be lossless, and drops a column of the last weights, or ruins their shape."""

    name, summary, effect, when_idle = "faulty", "", Effect.LOSSLESS, ""
    ruins: bool = False

    def apply(self, job):
        tensor = [weight.tensor for weight in job.weights if weight.is_filter][-1]
        values = tensor.values().copy()
        values[:, :3] = 0
        job.edit.set_tensor(tensor.with_values(values[:, :-3] if self.ruins else values))


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8-pc"])
@pytest.mark.parametrize("before", [[], ["prune:sparsity=0.2"]])
def test_a_lossless_pass_that_changes_outputs_blocks_the_export(tmp_path, kind, before):
    (tmp_path / "m.tflite").write_bytes(b"earlier")
    with pytest.raises(CheckFailedError, match="different"):
        optimize(nets.mlp(kind, zeros=0), tmp_path / "m.tflite", [*before, Faulty()])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_result_that_does_not_run_blocks_the_export(tmp_path):
    with pytest.raises(CheckFailedError, match="does not run"):
        optimize(nets.mlp(), tmp_path / "m.tflite", [Faulty(ruins=True)])


def test_a_change_on_purpose_is_measured_and_exported(tmp_path):
    worst = optimize(nets.mlp(zeros=0), tmp_path / "m.tflite", ["prune:only=w1"]).verification.compared[-1]
    assert worst.verdict is Verdict.DIFFERENT


def test_a_lossy_result_must_agree_with_itself_without_xnnpack(tmp_path, monkeypatch):
    monkeypatch.setattr("sparsescope.passes.decompose_hybrid.dequantized_fault", lambda model, use: None)
    result = run_pipeline(
        left_to_the_cpu("hybrid", "computed bias"), ["sparse-encode:hybrid=true", "decompose-hybrid"], "litert-cpu"
    )
    assert "result against itself without it" in [check.subject for check in verify(result).failures]


def test_outputs_that_are_all_nan_prove_nothing():
    net = nets.Net()
    model = net.model(net.fc(net.data((1, 4)), np.full((4, 4), np.nan, np.float32)))
    assert compare(model, model).status == "no evidence"


def test_what_the_target_will_refuse_is_part_of_the_summary(tmp_path, monkeypatch):
    monkeypatch.setattr(Engine, "is_installed", False)
    assert "but as in the source, y1, op 0" in optimize(nets.mlp("int8"), tmp_path / "m.circle").verification.summary
    assert "but not run in onert" in optimize(nets.mlp(), tmp_path / "m.circle").verification.summary
    with pytest.raises(CheckFailedError, match="wrong numbers"):
        optimize(nets.mlp("hybrid-pc"), tmp_path / "m.circle")


def test_every_signature_is_run():
    net, signatures = nets.Net(), []
    for number in range(2):
        x = net.data((1, 64))
        y = net.fc(x, nets.pruned((8, 64), 0))
        net.end_subgraph(y)
        signatures.append(Signature(f"s{number}", number, (("x", x.id),), (("y", y.id),)))
    assert verify(run_pipeline(net.model(signatures=tuple(signatures)), [Faulty()])).status == "failed"


def test_state_shows_because_calls_follow_each_other():
    assert compare(nets.two_rnns(shared=False), nets.two_rnns()).status == "failed"


def test_weights_in_a_loop_body_are_encoded_and_checked():
    result = run_pipeline(nets.loop(), ["sparse-encode"])
    assert "DENSIFY" in nets.kinds(result.model)
    assert verify(result).status == "passed"


def test_a_model_with_a_custom_op_is_not_run_and_never_passed(tmp_path):
    net = nets.Net()
    y = net.op(
        "CUSTOM", [net.fc(net.data((1, 64)), nets.pruned((32, 64)))], [net.activation((1, 32))], custom_code="Mine"
    )
    done = optimize(net.model(y), tmp_path / "m.tflite", ["sparse-encode"])
    assert done.verification.status == "not run"
    assert "Mine" in done.verification.summary
    assert done.verification.checks[-1].verdict is Verdict.IDENTICAL


def test_a_model_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(programs, "BASE_SECONDS", 0.7)
    main, condition, body = nets.loop().subgraphs
    never_counts = replace(body, outputs=(body.inputs[0], body.outputs[1]))
    endless = replace(nets.loop(), subgraphs=(main, condition, never_counts))
    assert "did not finish" in verify(run_pipeline(endless)).summary


@needs_micro
@pytest.mark.parametrize(
    ("kind", "words"), [("weight-only-pc", "add fold-dequantize"), ("hybrid", "decompose-hybrid.*add quantize")]
)
def test_the_targets_own_runtime_blocks_what_it_gets_wrong(tmp_path, kind, words):
    with pytest.raises(CheckFailedError, match=f"TFLite Micro.*{words}"):
        optimize(nets.mlp(kind), tmp_path / "m.tflite", target="micro")


def test_a_missing_runtime_is_said_and_circle_is_checked_by_converting(tmp_path, monkeypatch):
    monkeypatch.setattr(Engine, "is_installed", False)
    checks = optimize(nets.mlp(), tmp_path / "m.circle").verification.checks
    assert "converted to .tflite" in checks[0].subject
    assert (checks[-1].checker, checks[-1].verdict) == ("onert", Verdict.NOT_RUN)


def test_portable_exports_are_read_by_the_tflite_package(tmp_path):
    checks = optimize(
        nets.mlp("hybrid"), tmp_path / "m.tflite", ["decompose-hybrid"], target="portable"
    ).verification.checks
    assert (checks[-1].checker, checks[-1].verdict) == ("The tflite package", Verdict.IDENTICAL)


def test_cost_has_separate_verdicts():
    cost = measure(run_pipeline(nets.mlp(), ["sparse-encode"]))
    assert cost.size_verdict.endswith("smaller")
    assert cost.after.weight_ram_bytes > cost.before.weight_ram_bytes
    assert cost.latency.before.seconds > 0
    assert "this machine" in cost.rows()[-1][0]


@pytest.mark.parametrize(("speedup", "verdict"), [(2, "2.00x faster"), (1.2, "could not tell"), (1, "no difference")])
def test_huge_models_are_timed_one_at_a_time(monkeypatch, speedup, verdict):
    loaded = []

    def run_isolated(work, programs, *_, seconds):
        loaded.append(len(programs))
        return [[0.5 / speedup ** len(loaded)] * (5 + len(loaded))]

    monkeypatch.setattr(bench, "_LARGEST_PARALLEL_BYTES", 1)
    monkeypatch.setattr("sparsescope.runtime.measurement.run_isolated", run_isolated)
    assert measure(run_pipeline(nets.mlp(), ["sparse-encode"])).speed_verdict.startswith(verdict)
    assert loaded == [1, 1]


@pytest.mark.parametrize("target", [LITERT, pytest.param(MICRO, marks=needs_micro)], ids=str)
def test_an_export_times_huge_models_while_its_check_has_them_loaded(monkeypatch, tmp_path, target):
    monkeypatch.setattr(bench, "_LARGEST_PARALLEL_BYTES", 1)
    monkeypatch.setattr(measurement, "_WIDEST_SPREAD", np.inf)  # or a noisy machine asks for a second timing
    monkeypatch.setattr(measurement, "run_isolated", lambda *_, **__: pytest.fail("a model was loaded again"))
    done = export(run_pipeline(nets.mlp(), ["strip"], target), tmp_path / "out.tflite", measure=True)
    assert done.verification.status == "passed"
    assert done.cost.latency.before.seconds > 0 and done.cost.latency.after.seconds > 0


def test_the_result_is_timed_where_the_source_does_not_run():
    source = nets.changed(nets.mlp(), "w2", shape=(16, 16, 2))
    stage = Stage(Faulty(), source, nets.mlp(), (), Effect.CHANGES)
    latency = measure(Result(source, LITERT, "tflite", (stage,))).latency
    assert (latency.before, latency.after.seconds > 0) == (None, True)


def test_a_step_that_keeps_the_weights_must_match_in_the_builtin_kernels_even_if_lossy():
    @dataclass(frozen=True, kw_only=True)
    class Misread(Pass):
        name, summary, effect, when_idle, keeps_weights = "misread", "", Effect.CLOSE, "", True

        def apply(self, job):
            op = list(job.model.ops.values())[-1]
            job.edit.set_op(op.with_options("FullyConnectedOptions", fused_activation_function="NONE"))

    failures = verify(run_pipeline(nets.mlp("hybrid"), [Misread()])).failures
    assert [check.checker for check in failures] == [Engine.BUILTIN.title]


@needs_micro
@pytest.mark.parametrize(
    ("kind", "bound"), [("float", verification.FLOAT_DISAGREEMENT), ("int8", verification.QUANTIZED_DISAGREEMENT)]
)
@pytest.mark.parametrize("is_within", [True, False])
def test_each_side_of_how_far_micro_may_be_from_litert(monkeypatch, kind, bound, is_within):
    assert bound == {"float": 1e-3, "int8": 0.25}[kind]
    run_afresh, factor = Bench.run_afresh, 1 - bound * (0.8 if is_within else 1.25)

    def skewed(self, subject, engine):
        run = run_afresh(self, subject, engine)
        if engine is not Engine.MICRO:
            return run
        tensor = run.entries[0].outputs[0][1]
        return run._replace(outputs=[[[to_stored(to_real(y, tensor) * factor, tensor)] for (y,) in run.outputs[0]]])

    monkeypatch.setattr(Bench, "run_afresh", skewed)
    found = verify(run_pipeline(nets.one_fc(kind, zeros=0), (), "micro"))
    assert (found.checks[-1].verdict, found.status) == (
        (Verdict.CLOSE, "passed") if is_within else (Verdict.DIFFERENT, "failed")
    )
    assert found.worst.verdict is Verdict.IDENTICAL  # the result against its source is another question


def test_a_slow_model_is_checked_on_part_of_the_data_and_says_so(monkeypatch):
    monkeypatch.setattr(bench, "RUN_SECONDS", 0)
    samples = Samples({"x": np.random.default_rng(0).normal(size=(50, 64))}, "x.npy")
    assert compare(nets.mlp(), nets.mlp(), samples).inputs == "2 of 50 samples from x.npy"


def test_a_signature_that_gives_no_output_of_the_graph_is_a_warning_and_is_not_run():
    model = nets.mlp()
    stale = Signature("serve", 0, (("x", nets.named(model, "x").id),), (("y", nets.named(model, "y1").id),))
    model = replace(model, signatures=(stale,))
    (finding,) = faults(model, LITERT)
    assert "the signature serve gives y1" in finding.message
    assert verify(run_pipeline(model, ["strip"])).is_clean


@needs_micro
def test_no_fix_is_asked_for_where_the_target_lacks_an_op():
    net = nets.Net("fp16")
    hidden = net.fc(net.data((1, 64)), nets.pruned((16, 64)))
    model = net.model(net.op("GELU", [hidden], [net.tensor("y", ())]))
    assert [finding.fix and finding.fix.name for finding in faults(model, MICRO)] == ["fold-dequantize", None]
    assert verify(run_pipeline(model, ["strip"], "micro")).status == "passed"


@needs_micro
def test_the_cost_gives_the_arena_to_load_and_owns_up_to_a_new_batch():
    net = nets.Net()
    model = net.model(net.fc(net.data((1, 4), shape_signature=(-1, 4)), nets.pruned((4, 4), 0)))
    result = run_pipeline(model, ["fix-shapes:input=4x4"], "micro")
    cost = measure(result)
    assert cost.after.arena_bytes < cost.after.arena_bytes_to_load == arena_of(result.model).needed
    verdicts = {title: verdict for title, *_, verdict in cost.rows()}
    assert "new input shape" in verdicts["Arena to load"]
    assert "new input shape" in verdicts["Multiply-adds"]
    assert "does not take the new input shape" in cost.speed_verdict
