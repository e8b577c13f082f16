import numpy as np

from sparsescope_resources import EXAMPLES
from sparsescope_viewer.state.metrics import SENSITIVITY
from tests import nets
from tests.viewer.user import wait_until


def ask_for_goal(user):
    menus = user.window.menus
    user.click(menus.toolbar.widgetForAction(menus.actions["Optimize"]))
    return user.window.commands.goal_dialog


def test_optimize_builds_an_ordinary_pipeline(user):
    user.open(nets.convnet())
    for _ in range(2):
        user.click(ask_for_goal(user).run)
        assert user.specs[0] == "trim-channels"
        assert len(user.specs) == len(set(user.specs))
    user.press("Ctrl+Z")
    assert user.specs == []


def test_limits_give_a_verdict_that_follows_the_pipeline(user):
    path = user.open(nets.mlp())
    dialog = ask_for_goal(user)
    user.type(dialog.flash, "lots", enter=False)
    user.click(dialog.check)
    assert "is not a size" in dialog.explanation.text()
    user.type(dialog.flash, str(path.stat().st_size * 2 // 3), enter=False)
    user.click(dialog.check)
    assert user.window.outcome.fit_line.text() == "does not fit"
    user.add_pass("sparse-encode")
    assert user.window.outcome.fit_line.text() == "fits"


def test_a_budget_needs_data(user):
    user.open(nets.mlp())
    dialog = ask_for_goal(user)
    user.choose(dialog.loss, "Points of accuracy")
    assert (dialog.run.isEnabled(), dialog.load.isVisible()) == (False, True)
    dialog.reject()


def test_a_search_plots_its_trials_and_a_click_previews_one(user):
    user.open(nets.mlp(widths=(64, 32, 4), zeros=0))
    user.load_data(x=np.random.default_rng(0).normal(size=(200, 64)).astype(np.float32))
    dialog = ask_for_goal(user)
    user.choose(dialog.loss, "Percent of any output")
    user.type(dialog.amount.lineEdit(), "30", enter=False)
    user.click(dialog.run, settle=False)
    optimizer, chart = user.window.session.optimizer, user.space.trade_off.chart
    wait_until(lambda: chart.spots, 120)
    assert chart.isVisible()
    wait_until(lambda: not optimizer.is_searching, 120)
    user.settle()
    points = optimizer.trials.points
    assert len(chart.spots) == len(points) > 1
    assert points[chart.marked].passes == user.document.pipeline.recipe.passes == optimizer.trials.chosen
    assert SENSITIVITY.title in user.space.layers.titles
    assert user.export("small.tflite").stat().st_size == points[chart.marked].file_bytes < points[0].file_bytes
    user.click_spot(chart, 0)
    assert (user.document.preview.size, chart.marked) == (points[0].file_bytes, 0)


def test_a_search_is_cancelled(user):
    user.click(user.window.welcome.examples["digits"])
    dialog = ask_for_goal(user)
    user.choose(dialog.loss, "Points of accuracy")
    user.click(dialog.run, settle=False)
    user.press("Ctrl+.")
    assert (user.window.session.optimizer.is_searching, user.specs) == (False, [])


def test_a_plan_for_retraining_is_saved(user):
    user.open(nets.mlp(zeros=0))
    user.add_pass("prune")
    path = user.will_name(user.folder / "plan.npz")
    user.menu("File", "Save plan")
    assert np.load(path)["mask_0"].mean() == 0.5


def test_the_dense_example_shrinks_within_a_point_from_the_welcome_view(user):
    user.click(user.window.welcome.examples["dense"])
    optimizer = user.window.session.optimizer
    user.click(user.window.banner.action, settle=False)
    wait_until(lambda: optimizer.trials and not optimizer.is_searching, 300)
    user.settle()
    assert optimizer.trials.budget.max_drop == 1
    assert user.document.preview.size < EXAMPLES["dense"].path.stat().st_size / 8
