import shlex
import threading

import numpy as np
from PySide6.QtCore import QPoint

from sparsescope.analysis.heatmap import Mode
from sparsescope.analysis.zeros import count_zeros
from sparsescope.passes import Prune, SparseEncode
from sparsescope.recipe import Recipe
from tests import nets
from tests.support import apply, saved

FC = "FullyConnected"


def after(user, name="w0"):
    return nets.named(user.document.display.scene.after.model, name)


def test_add_configure_reorder_switch_off_remove_undo_and_redo(user):
    user.open(nets.mlp())
    steps, form = user.space.steps, user.space.options
    user.add_pass("sparse-encode")
    user.choose(form.editors["strategy"], "converter")
    user.type(form.editors["skip"], "w1, w2")
    user.add_pass("densify")
    assert not after(user).is_sparse
    user.click(steps.up)
    assert user.specs == ["densify", "sparse-encode:strategy=converter,skip=w1,skip=w2"]
    assert [t.name for t in user.document.preview.result.model.tensors.values() if t.is_sparse] == ["w0"]
    user.tick(steps.list, 1)
    assert len(user.document.preview.result.stages) == 1
    user.press("Delete", steps.list)
    assert len(user.specs) == 1
    for _ in range(3):
        user.press("Ctrl+Z")
    assert user.specs[1] == "densify"
    user.press("Ctrl+Shift+Z")
    assert user.specs[0] == "densify"


def test_a_bad_option_is_refused_and_changes_nothing(user):
    user.open(nets.mlp())
    user.add_pass("prune")
    user.type(user.space.options.editors["pattern"], "5:4")
    assert "pattern must be" in user.message
    assert user.specs == ["prune"]
    assert user.space.options.editors["pattern"].currentText() == "none"
    user.choose(user.space.options.editors["pattern"], "2:4")
    assert user.specs == ["prune:pattern=2:4"]


def test_a_pass_that_cannot_run_says_why_and_the_model_stays(user):
    net = nets.Net()
    state = net.data((1, 8), "state")
    user.open(net.model(net.rnn(net.rnn(net.data((1, 8)), state), state)))
    user.add_pass("split-state")
    assert "cannot be copied" in user.window.outcome.check_line.text()
    assert "RNN" in user.titles()
    assert not user.export("out.tflite").exists()


def test_before_after_diff_and_side_by_side(user):
    user.open(apply(nets.mlp("fp16"), "sparse-encode:only=w0"))
    user.press("Ctrl+U")
    user.add_pass("densify")
    assert "Densify" not in user.titles()
    user.view("Before")
    assert "Densify" in user.titles()
    user.view("Diff")
    nodes = user.graph.graph.diagram.nodes
    assert (nodes[user.node("Densify")].change, nodes[user.node(FC)].change) == ("removed", "changed")
    assert nodes[user.node(FC, 1)].change is None
    assert user.heat.canvas.figures[0].mode is Mode.DIFF
    user.press("Ctrl+4")
    left, right = user.graph.before_canvas, user.graph.canvas
    assert ("Densify" in user.titles(left), "Densify" in user.titles(right)) == (True, False)
    seen = right.visible_area()
    user.drag(left, QPoint(5, 200), QPoint(0, 50))
    assert right.visible_area().top() == left.visible_area().top() < seen.top()
    assert [figure.title[:5] for figure in user.heat.canvas.figures] == ["Befor", "After"]


def test_view_and_selection_stay_put_when_the_pipeline_changes(user):
    user.open(nets.mlp(widths=(32,) * 20))
    user.press("Ctrl+U")
    user.press("Ctrl+J")
    user.cell(user.space.layers.table, 12)
    user.scroll(user.heat.canvas, 2)
    selection, view = user.document.display.selection, user.heat.canvas.view
    place = user.spot(user.graph.canvas.look.selected)
    user.add_pass("sparse-encode")
    assert "Densify" in user.titles()
    assert (user.document.display.selection, user.heat.canvas.view) == (selection, view)
    assert user.spot(user.graph.canvas.look.selected) == place


def test_a_click_on_a_step_shows_the_model_there(user):
    user.open(nets.mlp())
    user.add_pass("sparse-encode")
    user.add_pass("densify")
    user.cell(user.space.steps.list, 0)
    assert after(user).is_sparse
    assert user.graph.canvas.caption == "After step 1 of 2"
    assert user.export("all.tflite").stat().st_size == (user.folder / "model.tflite").stat().st_size


def test_records_filter_select_and_leave_out(user):
    user.open(nets.mlp())
    user.add_pass("sparse-encode")
    records = user.space.records
    user.cell(records.table, 1, 2)
    assert user.selected_name == "w1"
    assert "behind DENSIFY" in records.why.text()
    user.tick(records.table, 1)
    assert user.specs == ["sparse-encode:skip=raw:w1"]
    assert not after(user, "w1").is_sparse
    user.choose(records.outcomes, "Skipped")
    assert [entry.record.subject for entry in records.table.source.rows] == ["w1"]
    user.tick(records.table, 0)
    assert after(user, "w1").is_sparse
    user.choose(records.outcomes, "All")
    user.type(records.filter, "w2")
    assert len(records.table.source.rows) == 1


def test_findings_follow_the_target_and_mend_with_one_click(user):
    user.open(nets.mlp("hybrid-pc", zeros=0))
    panel = user.tab(user.space.findings)
    assert panel.summary.text() == "No errors on litert."
    user.choose(user.window.menus.toolbar.target, "micro")
    assert "1 error" in panel.summary.text()
    user.click(panel.cards[0], QPoint(30, 8))
    assert user.document.display.selection.op == panel.cards[0].finding.ops[0]
    assert panel.cards[0].fix.text() == "Add quantize"
    user.click(panel.cards[0].other_fix)
    assert user.specs == ["decompose-hybrid"]
    assert panel.summary.text() == "No errors on micro."
    user.await_check()
    report = user.tab(user.space.check).view.toPlainText()
    assert all(words in report for words in ("Weights in RAM", "TFLite Micro", "by up to"))


def test_the_prune_slider_previews_live_and_the_chart_sets_it(user):
    user.open(nets.mlp(zeros=0))
    user.add_pass("prune")
    assert "costs accuracy" in user.space.options.summary.text()
    slider = user.space.options.editors["sparsity"]
    user.drag(slider, slider.rect().center(), QPoint(slider.width() // 4, 0))
    shown = user.heat.canvas.figures[0].sheet.numbers.stored
    assert 0.7 < np.mean(shown == 0) < 0.85
    user.press("Ctrl+Z")
    assert user.specs == ["prune"]
    first, *_, last = user.space.sweep.points
    assert last.file_bytes < first.file_bytes / 4
    assert first.error == 0 < last.error
    user.click_spot(user.space.sweep.chart, 0.9)
    assert user.specs == ["prune:sparsity=0.9"]
    assert count_zeros(user.document.display.shown.weight_of(user.document.display.selection)) == round(0.9 * 64 * 64)


def test_recipes_and_the_command_line_give_the_same_file(user, cli, qapp):
    user.open(nets.mlp(), "a model.tflite")
    user.add_pass("sparse-encode")
    user.type(user.space.options.editors["block"], "4x1")
    recipe = user.will_name(user.folder / "recipe.json")
    user.press("Ctrl+S")
    assert Recipe.load(recipe) == user.document.pipeline.recipe
    user.click(user.space.steps.remove)
    user.will_name(recipe)
    user.press("Ctrl+L")
    assert user.specs == ["sparse-encode:block=4x1"]
    user.press("Ctrl+Shift+C")
    assert cli(*shlex.split(qapp.clipboard().text())[1:])[0] == 0
    assert (user.folder / "a model-optimized.tflite").read_bytes() == user.export("out.tflite").read_bytes()


def test_inputs_that_do_not_fit_say_what_is_expected(user):
    user.open(nets.mlp())
    np.savez(user.will_name(user.folder / "x.npz"), x=np.ones((3, 5), np.float32))
    user.press("Ctrl+I")
    assert "x expects 1×64" in user.message
    assert user.document.data.samples is None


def test_a_second_file_is_compared_in_the_diff_view(user):
    user.open(nets.mlp(zeros=0))
    user.will_name(saved(apply(nets.mlp(zeros=0), "prune:only=w1"), user.folder / "other.tflite"))
    user.press("Ctrl+D")
    user.await_check()
    assert [user.graph.graph.diagram.nodes[user.node(FC, n)].change for n in range(3)] == [None, "changed", None]
    assert "op 1 (FULLY_CONNECTED) is the first" in user.tab(user.space.check).view.toPlainText()
    assert "Weights in RAM" in user.space.check.view.toPlainText()
    user.menu("File", "Close comparison")
    assert not user.document.display.scene.diff.ops


def test_a_new_model_does_not_show_the_check_of_the_last(user):
    user.open(nets.mlp())
    user.add_pass("sparse-encode")
    user.export("out.tflite")
    user.await_check()
    net = nets.Net()
    user.open(net.model(net.unary("RELU", net.data((1, 4)))), "bare.tflite")
    user.await_check()
    assert (user.assessment.cost, user.window.outcome.check_line.text()) == (None, "")


def test_text_that_is_typed_but_not_entered_counts(user, qapp):
    user.open(nets.mlp())
    user.add_pass("sparse-encode")
    user.type(user.space.options.editors["skip"], "w1", enter=False)
    user.press("Ctrl+Shift+C")
    assert "skip=w1" in qapp.clipboard().text()


def test_optimizing_again_also_replaces_the_densify_that_it_added(user):
    user.open(nets.mlp(zeros=0))
    for name in ("densify", "trim-channels", "sparse-encode"):
        user.add_pass(name)
    user.menu("Pipeline", "Optimize for speed")
    assert user.specs == []
    assert "no lossless pass" in user.message


def test_rare_options_are_folded_until_one_is_set(user):
    user.open(nets.mlp())
    user.add_pass("sparse-encode")
    assert not user.space.options.editors["direct_only"].isVisible()
    user.document.pipeline.change_pass(0, SparseEncode(direct_only=True))
    assert user.space.options.editors["direct_only"].isVisible()


def test_a_slider_does_not_pile_up_slow_previews(user, monkeypatch):
    user.open(nets.mlp())
    user.add_pass("prune")
    user.tab(user.space.records)
    started, may_end = [], threading.Event()
    monkeypatch.setattr(Prune, "apply", lambda self, job: (started.append(self.sparsity), may_end.wait(20)))
    for _ in range(20):
        user.press("Right", user.space.options.editors["sparsity"], settle=False)
    may_end.set()
    user.settle()
    assert len(started) <= 2 and started[-1] == 0.7
