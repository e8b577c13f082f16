import json
from types import SimpleNamespace

import numpy as np
import pytest

from sparsescope.auto import choose
from sparsescope.budgets import Room
from sparsescope.data.samples import Samples
from sparsescope.errors import InputError, SparsescopeError
from sparsescope.fitting.calibration import Calibration
from sparsescope.passes import Effect, Prune, Quantize
from sparsescope.pipeline import run_pipeline
from sparsescope.progress import Cancelled, watched
from sparsescope.runtime.accuracy import paired_change, share_of
from sparsescope.runtime.measurement import Timing
from sparsescope.search import Budget, search, strategy, wording
from sparsescope.search.climb import step_down
from sparsescope.search.judge import Judge, Loss
from sparsescope.search.ladder import Ladder, Plan
from sparsescope.targets import LITERT
from tests import nets
from tests.core.fitting import teachers
from tests.support import needs_micro, saved


@pytest.fixture(autouse=True)
def timed_by_arithmetic(monkeypatch):
    """So that no choice depends on this machine."""

    def time_alone(bench, subject, target):
        return Timing(sum(t.stored_bytes for t in subject.model.tensors.values()) * 1e-9, 0)

    monkeypatch.setattr("sparsescope.search.trials.time_alone", time_alone)


def agreement(source, result):
    x = teachers.data_for(source, 1000, seed=1)
    return np.mean(teachers.outputs(source, x).argmax(1) == teachers.outputs(result, x).argmax(1))


@pytest.mark.parametrize(
    ("kind", "target", "aim"),
    [
        ("float", "litert", "size"),
        ("float", "litert", "speed"),
        pytest.param("hybrid", "micro", "size", marks=needs_micro),
    ],
)
def test_the_choice_is_far_smaller_and_keeps_its_budget_on_unseen_data(kind, target, aim):
    source, heard = teachers.classifier(kind, 128), []
    samples = teachers.samples_for(source, 1000, labelled=True)
    found = search(run_pipeline(source, (), target), aim, samples, Budget(max_drop=5), on_point=heard.append)
    assert found.is_met
    assert agreement(source, found.result.model) >= 0.95
    assert found.result.image().size < run_pipeline(source).image().size / (
        4 if kind == "float" else 1.4
    )  # past int8 alone
    assert found.loss.measured.low <= found.loss.measured.value <= 0.05
    assert "500 samples that it was not fitted on" in found.notes[1]
    assert (heard, len(found.passes) <= 5) == (list(found.points), True)
    assert sum(found.sensitivity.values()) == pytest.approx(1)


def test_too_little_data_is_said():
    source = teachers.classifier("float")
    samples = teachers.samples_for(source, 100, labelled=True)
    found = search(run_pipeline(source), "size", samples, Budget(max_drop=1), check=False)
    assert "too little data" in " ".join(found.notes)


def test_few_samples_must_keep_further_inside_the_budget():
    source = teachers.classifier()
    rounded = run_pipeline(source, ["quantize:weights=int4"]).model
    calibration = Calibration.of(source, teachers.samples_for(source, 60, labelled=True))
    tight, loose = (Judge(calibration, Budget(max_drop=points)).loss(rounded).expected for points in (5, 10))
    assert 0 < tight == pytest.approx(2 * loose)


def test_an_embedding_has_no_drop_in_accuracy():
    source = nets.mlp(widths=(32, 256), zeros=0)
    samples = Samples({"x": teachers.data_for(source, 64), "y": np.arange(64) % 2})
    with pytest.raises(SparsescopeError, match="no scores for these labels"):
        search(run_pipeline(source), "size", samples, Budget(max_drop=1))


def test_a_tighter_budget_gives_a_larger_file():
    source = nets.mlp(widths=(32, 96, 96, 8), zeros=0)
    samples, base = teachers.samples_for(source), run_pipeline(source)
    tight, loose = (search(base, "size", samples, Budget(max_error=share), check=False) for share in (0.05, 0.3))
    assert loose.result.image().size < tight.result.image().size < base.image().size / 2


def test_unseen_inputs_pass_the_error_budget_no_more_often_than_foreseen():
    """That is once in ten times the judged samples. It holds over searches, since one may miss a rare neuron."""
    source = nets.mlp(widths=(32, 96, 96, 8), zeros=0)
    x = teachers.data_for(source, 2560, seed=1)
    expected, past = teachers.outputs(source, x), []
    for seed in (0, 2, 3, 4, 5, 6):
        samples = Samples({"x": teachers.data_for(source, 256, seed)})
        found = search(run_pipeline(source), "size", samples, Budget(max_error=0.05), check=False)
        errors = np.abs(teachers.outputs(found.result.model, x) - expected).max(1)
        past.append(np.mean(errors > 0.05 * np.abs(expected[:128]).max()))
    assert np.mean(past) <= 1 / (10 * 128)


def test_no_budget_to_spend_gives_the_lossless_choice():
    source = teachers.residual()
    found = search(run_pipeline(source), "size", teachers.samples_for(source, 40), Budget(max_error=0))
    assert (found.is_met, found.passes) == (True, choose(run_pipeline(source), "size", check=False).passes)
    assert "it is lossless" in found.notes[1]


@needs_micro
def test_the_targets_own_runtime_has_the_last_word(monkeypatch):
    loss = Judge.loss

    def worse_on_micro(self, model, engine=None):
        return Loss(share_of(50, 100), 0) if engine and not engine.is_litert else loss(self, model)

    monkeypatch.setattr(Judge, "loss", worse_on_micro)
    source = teachers.classifier()
    found = search(run_pipeline(source, (), "micro"), "size", teachers.samples_for(source), Budget(max_drop=20))
    assert "quantize" not in [step.name for step in found.passes]


@needs_micro
def test_a_miss_in_the_targets_runtime_is_followed_by_a_step_down(monkeypatch):
    loss, missed, steps = Judge.loss, [], []

    def worse_at_first(self, model, engine=None):
        if engine and not engine.is_litert and not missed:
            missed.append(model)
            return Loss(share_of(50, 100), 0)
        return loss(self, model)

    monkeypatch.setattr(Judge, "loss", worse_at_first)
    monkeypatch.setattr(strategy, "step_down", lambda _, failed, reached, __: steps.append((failed, reached)) or [])
    source = teachers.classifier(width=128)
    base, samples = run_pipeline(source, (), "micro"), teachers.samples_for(source, 600, labelled=True)
    assert search(base, "size", samples, Budget(max_drop=5), check=False).is_met
    ((failed, reached),) = steps
    assert failed.result.model is missed[0]
    assert reached > 0


@pytest.mark.parametrize(("next_in_line", "tried"), [(0, [98, 94]), (95, [98]), (99, [])])
def test_a_step_down_tries_only_plans_between_the_miss_and_the_next_in_line(next_in_line, tried):
    ladder = SimpleNamespace(plan=lambda harm: Plan((round(harm),), harm))
    maker = SimpleNamespace(made=[], calibration=SimpleNamespace(is_slow=False), attempt=lambda plan: plan.passes[0])
    assert step_down(ladder, SimpleNamespace(plan=ladder.plan(100)), next_in_line, maker) == tried


def test_one_unlucky_count_of_the_gentlest_plan_does_not_end_its_ladder(monkeypatch):
    loss, judged = Judge.loss, []

    def unlucky_at_first(self, model):
        judged.append(model)
        return Loss(paired_change(16, 0, 300), 0) if len(judged) == 1 else loss(self, model)

    monkeypatch.setattr(Judge, "loss", unlucky_at_first)
    source, heard = teachers.classifier(width=128), []
    samples = teachers.samples_for(source, 600, labelled=True)
    search(run_pipeline(source), "size", samples, Budget(max_drop=5), on_point=heard.append, check=False)
    assert not heard[1].is_within
    assert heard[2].file_bytes < heard[1].file_bytes / 1.5


def test_a_survey_that_foresees_no_harm_in_pruning_does_not_leave_the_search_empty_handed(monkeypatch):
    outlook = Prune.outlook

    def blind(*arguments):
        found = outlook(*arguments)
        return found._replace(harms=np.where(found.shares < 0.98, 0, found.harms))

    monkeypatch.setattr(Prune, "outlook", blind)
    source = teachers.classifier(width=128)
    base, samples = run_pipeline(source, (), "micro"), teachers.samples_for(source, 600, labelled=True)
    found = search(base, "size", samples, Budget(max_drop=5), check=False)
    assert isinstance(found.passes[0], Prune)


def test_int4_that_needs_more_ram_is_said_and_gives_way_to_pruned_int8_under_a_limit():
    net = nets.Net("int8-pc")
    x = net.fc(net.data((1, 256)), nets.pruned((256, 256), 0), activation="RELU")
    source = net.model(net.fc(x, nets.pruned((8, 256), 0, seed=1)))
    base, samples = run_pipeline(source, (), "micro"), teachers.samples_for(source, 200)
    free, limited = (
        search(base, "size", samples, Budget(max_error=0.3), room=room, check=False) for room in (None, Room(ram=9000))
    )
    assert "the arena grows" in free.notes[-1]
    assert limited.result.image().size < base.image().size * 0.7


def test_the_smallest_pipeline_that_needs_too_much_ram_is_named():
    def trial(size, overrun):
        point = SimpleNamespace(name=f"plan {size}", file_bytes=size, is_within=True)
        return SimpleNamespace(point=point, overrun=overrun, is_slower=False, refusal="")

    made = [trial(900, 1), trial(300, 1), trial(200, 1), trial(500, 0)]
    (note,) = wording._of_others(SimpleNamespace(made=made), made[-1])
    assert note == "left out plan 200, which gives 200 B but needs too much RAM"


def test_a_tiny_layer_does_not_get_what_is_left_of_the_allowance():
    source = teachers.classifier(width=256)
    calibration = Calibration.of(source, teachers.samples_for(source))
    ladder = Ladder(calibration, LITERT, Prune(pattern="channels"), Quantize(weights="int4"))
    first, large, tiny = ladder.int4_layers
    ladder.int4_harms = {first: 0.1, large: 0.1, tiny: 0.5}
    assert ladder.plan(1, most_pruned=0).harm == pytest.approx(0.2)
    assert ladder.plan(10, most_pruned=0).harm == pytest.approx(0.7)


def test_a_few_bytes_are_not_worth_more_loss():
    figures = [(1000, 0.9), (1005, 0.5), (1020, 0.1)]
    trials = [SimpleNamespace(point=SimpleNamespace(file_bytes=size, loss=Loss(None, loss))) for size, loss in figures]
    assert [trial.point.file_bytes for trial in strategy._smallest_first(trials)] == [1005, 1000, 1020]


def test_a_pipeline_that_fails_the_check_is_named_with_its_fault(monkeypatch):
    def fails_if_lossy(result, bench):
        return SimpleNamespace(failures=[] if result.effect is Effect.LOSSLESS else ["op 3 is wrong"])

    monkeypatch.setattr("sparsescope.search.trials.verify", fails_if_lossy)
    source = teachers.classifier()
    found = search(run_pipeline(source), "size", teachers.samples_for(source, 600, labelled=True), Budget(max_drop=5))
    assert found.result.effect is Effect.LOSSLESS
    assert found.notes[-1].endswith("which failed the check. op 3 is wrong")


@needs_micro
def test_an_integer_source_is_judged_in_the_same_runtime_as_the_result(monkeypatch):
    run, engines = Judge._run, set()
    source = teachers.classifier()
    samples = teachers.samples_for(source, labelled=True)
    source = run_pipeline(source, ["quantize"], "micro", samples=samples).model

    def noting(self, model, engine, **options):
        if model is source:
            engines.add(engine.title)
        return run(self, model, engine, **options)

    monkeypatch.setattr(Judge, "_run", noting)
    search(run_pipeline(source, (), "micro"), "size", samples, Budget(max_drop=20), check=False)
    assert "TFLite Micro" in engines


def test_room_is_a_constraint():
    source = teachers.classifier(width=128)
    samples, base = teachers.samples_for(source, 400, labelled=True), run_pipeline(source, (), "micro")
    found = search(base, "speed", samples, Budget(max_drop=5), room=Room(flash=16_000), check=False)
    assert (found.is_met, found.result.image().size <= 16_000) == (True, True)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = teachers.classifier()
    x = teachers.data_for(source, 200)
    np.savez("data.npz", x=x, y=teachers.outputs(source, x).argmax(1))
    saved(source, tmp_path / "m.tflite")
    return tmp_path


def test_the_command_line_reports_accuracy_and_its_recipe_gives_the_same_file(cli, files):
    common = ["optimize", "m.tflite", "--inputs", "data.npz"]
    saving = ["--save-recipe", "r.json", "--save-plan", "plan.npz"]
    status, out, _ = cli(*common, "-o", "a.tflite", "--auto", "size", "--max-drop", "5", "--json", *saving)
    report = json.loads(out)
    assert (status, report["search"]["met"], report["accuracy"]["samples"]) == (0, True, 100)
    assert report["accuracy"]["before"] - report["accuracy"]["after"] <= 0.05 + 1e-9
    assert cli(*common, "-o", "b.tflite", "--recipe", "r.json", "--no-verify")[0] == 0
    assert (files / "a.tflite").read_bytes() == (files / "b.tflite").read_bytes()
    assert "mask_0" in np.load("plan.npz")


def test_a_budget_that_cannot_be_met_exits_1_and_shows_the_nearest(cli, files):
    words = "optimize m.tflite -o a.tflite --inputs data.npz --auto size --max-drop 1 --max-flash 500"
    status, out, err = cli(*words.split())
    assert (status, "the nearest is" in out, "nothing was written" in err) == (1, True, True)
    assert not (files / "a.tflite").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--auto size --max-drop 1", "needs data"),
        ("--inputs data.npz --max-drop 1", "--auto"),
        ("--inputs data.npz --auto size --max-drop 1 --max-error 1%", "give one budget"),
        ("--inputs data.npz --auto size --max-drop nan", "points of accuracy"),
        ("--inputs data.npz --auto size --max-error 5", "such as 0.05 or 5%"),
        ("--inputs data.npz --save-plan plan.csv", ".npz"),
    ],
)
def test_bad_usage_names_its_cause(cli, files, words, cause):
    status, _, err = cli("optimize", "m.tflite", "-o", "a.tflite", *words.split())
    assert (status, cause in err, (files / "a.tflite").exists()) == (2, True, False)


def test_one_sample_or_a_model_with_no_scores_is_a_clear_error():
    with pytest.raises(SparsescopeError, match="at least 40 samples"):
        search(run_pipeline(teachers.classifier()), "size", Samples({"x": np.ones((1, 32))}), Budget(max_drop=1))
    regressor = nets.one_fc(shape=(1, 64), zeros=0)
    with pytest.raises(SparsescopeError, match="use --max-error"):
        search(run_pipeline(regressor), "size", teachers.samples_for(regressor, 40), Budget(max_drop=1))


def test_cancelling_stops_the_search():
    def cancel_while_fitting(status):
        if status.startswith("Fitting layer 2"):
            raise Cancelled

    source = teachers.classifier()
    with pytest.raises(Cancelled), watched(cancel_while_fitting):
        search(run_pipeline(source), "size", teachers.samples_for(source), Budget(max_drop=1))


def test_intervals_agree_with_published_values():
    assert share_of(81, 263)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert paired_change(0, 0, 198) == pytest.approx((0, -0.0098, 0.0098))


def test_one_sample_repeated_cannot_judge_a_search():
    source = teachers.classifier()
    samples = Samples({"x": teachers.data_for(source, 1).repeat(40, 0)})
    with pytest.raises(InputError, match="are the same"):
        search(run_pipeline(source), "size", samples, Budget(max_error=0.05))
