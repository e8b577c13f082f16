from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from sparsescope.isolation import ChildError
from sparsescope.model import Signature
from sparsescope_viewer.graph import layering
from sparsescope_viewer.graph.colouring import METRICS
from tests import nets
from tests.support import apply
from tests.viewer.user import LEFT, PLAIN

FC = "FullyConnected"


def deep(layers=40):
    return nets.mlp(widths=(16,) * layers)


def test_opens_readable_on_the_input_and_pans_and_zooms(user):
    user.open(deep())
    canvas, camera = user.graph.canvas, user.graph.camera
    assert camera.zoom >= 0.7
    assert canvas.rect().contains(user.spot(user.node("x")))
    before = user.spot(user.node("x"))
    user.drag(canvas, QPoint(20, 300), QPoint(30, -80))
    assert user.spot(user.node("x")) - before == QPoint(30, -80)
    user.scroll(canvas, -1)
    assert user.spot(user.node("x")).y() == before.y() - 200
    anchor = user.spot(user.node(FC, 3))
    user.scroll(canvas, 2, anchor, Qt.KeyboardModifier.ControlModifier)
    assert camera.zoom > 1.3
    assert (user.spot(user.node(FC, 3)) - anchor).manhattanLength() <= 2
    user.press("Shift+Down", canvas)
    assert camera.zoom < 1.3
    user.press("Space")
    assert canvas.visible_area().contains(user.graph.graph.bounds.adjusted(1, 1, -1, -1))
    assert canvas.minimap_area() is None


def test_every_level_of_detail_paints_something(user):
    user.open(deep(300))
    canvas = user.graph.canvas
    while canvas.minimap_area():
        image = canvas.grab().toImage()
        assert len({image.pixel(canvas.width() // 2, y) for y in range(2, canvas.height() - 2)}) > 1
        user.scroll(canvas, -3, None, Qt.KeyboardModifier.ControlModifier)


def test_a_click_on_the_minimap_goes_there(user):
    user.open(deep())
    area = user.graph.canvas.minimap_area()
    user.click(user.graph.canvas, QPoint(int(area.center().x()), int(area.bottom()) - 2))
    assert user.graph.canvas.rect().contains(user.spot(user.node(FC, -1)))


def test_one_selection_for_graph_table_and_heatmap(user):
    user.open(nets.mlp())
    table = user.space.layers.table
    user.click_node(FC, 1)
    assert user.selected_name == user.heat.title.text() == "w1"
    assert table.currentIndex().row() == user.row_of("w1")
    user.click_node(FC, 1, row=1)
    assert user.heat.title.text() == "b1"
    user.cell(table, user.row_of("w2"))
    assert user.graph.canvas.look.selected == user.node(FC, 2)
    assert user.heat.title.text() == "w2"


def test_arrow_keys_walk_the_graph_and_tracing_dims_the_rest(user):
    user.open(nets.branching())
    user.click_node("Tanh")
    assert user.space.right.currentWidget() is user.space.properties
    user.press("Ctrl+T")
    look = user.graph.canvas.look
    assert look.traced.tolist() == [number != user.node(FC, 0) for number in range(len(look.traced))]
    user.press("Down", user.graph.canvas)
    assert look.selected == user.node("Add")
    user.click_node("Tanh")
    user.press("Up")
    assert look.selected == user.node(FC, 1)
    assert user.space.right.currentWidget() is user.heat
    is_left_of = user.spot(user.node(FC, 0)).x() < user.spot(user.node(FC, 1)).x()
    user.press("Left" if is_left_of else "Right")
    assert look.selected != user.node(FC, 1)


def test_direction(user):
    user.open(nets.mlp())
    user.press("Ctrl+K")
    first, last = user.spot(user.node(FC, 0)), user.spot(user.node(FC, 2))
    assert first.y() == last.y()
    assert first.x() < last.x()


def test_constant_preparation_folds_and_unfolds(user):
    user.open(apply(nets.one_fc("fp16"), "sparse-encode"))
    assert user.titles() == ["x", FC, "y1"]
    assert user.graph.graph.diagram.nodes[1].cards[1].badges == ("sparse", "float16")
    user.press("Ctrl+U")
    assert user.titles() == ["x", "Densify", "Dequantize", FC, "y1"]


@pytest.mark.parametrize(
    ("model", "badge"),
    [
        (nets.one_fc("hybrid"), "hybrid"),
        (apply(nets.one_fc(), "shuffle"), "shuffled"),
        (nets.two_rnns(shared=False), "state"),
        (nets.two_rnns(), "shared state"),
    ],
)
def test_badges(user, model, badge):
    user.open(model)
    assert badge in {badge for node in user.graph.graph.diagram.nodes for badge in node.cards[1].badges}


def test_shared_state_is_a_node_that_feeds_both_ops_and_is_flagged(user):
    user.open(nets.two_rnns())
    rnns = [user.node("RNN", 0), user.node("RNN", 1)]
    assert user.graph.graph.diagram.targets[user.node("state")] == rnns
    assert user.graph.canvas.look.severities == dict.fromkeys(rnns, "error")


def test_each_colouring_has_a_legend_and_tells_ops_apart(user):
    user.open(nets.branching())
    assert [name for name, _ in user.graph.legend.entries] == ["Layer", "Activation", "Math"]
    for metric in METRICS:
        user.choose(user.graph.colour_by, metric)
        shades = user.graph.canvas.look.colouring.shades
        assert shades[user.node(FC)] != shades[user.node("Tanh")]
        assert user.graph.legend.entries[0][0].startswith("≤")


def test_find_by_text_and_by_regex(user):
    user.open(deep())
    finder = user.graph.finder
    user.click_node("x")
    user.press("Ctrl+F")
    assert finder.field.hasFocus()
    user.type(finder.field, "W3", enter=False)
    assert finder.count.text() == "10 found"
    user.press("Return")
    user.press("Return")
    assert (user.selected_name, finder.count.text()) == ("w30", "2 of 10")
    assert user.graph.canvas.rect().contains(user.spot(user.node(FC, 30)))
    user.click(finder.regex)
    for pattern, outcome in (
        (r"^w3\d ", "9 found"),
        ("fully_conn", "39 found"),
        ("(", "bad pattern"),
        ("int8", "no match"),
    ):
        user.type(finder.field, pattern, enter=False)
        assert finder.count.text() == outcome


def test_find_reaches_other_subgraphs(user):
    user.open(nets.loop())
    user.type(user.graph.finder.field, "less", enter=False)
    assert user.graph.finder.count.text() == "1 elsewhere"
    user.press("Return")
    assert user.graph.canvas.look.selected == user.node("Less")


def test_subgraphs_are_entered_and_left(user):
    model = nets.loop()
    user.open(replace(model, signatures=(Signature("run", 0, (), ()),)))
    QTest.mouseDClick(user.graph.canvas, LEFT, PLAIN, user.spot(user.node("While")))
    user.settle()
    assert user.graph.trail == [0, 2]
    assert FC in user.titles()
    user.press("Backspace", user.graph.canvas)
    assert "While" in user.titles()
    user.pop_up(user.graph.breadcrumbs.all, "while_cond")
    assert "Less" in user.titles()
    user.pop_up(user.graph.breadcrumbs.all, "signature run")
    user.click_node("While")
    user.cell(user.space.layers.table, user.row_of("looped"))
    assert user.graph.trail == [2]


def test_properties_of_op_tensor_and_model_can_be_copied(user, qapp):
    user.open(apply(nets.convnet("int8-pc"), "prune:sparsity=0.9", "sparse-encode"))
    user.click_node("Conv2D", 1)
    view = user.tab(user.space.properties).view
    user.press("Ctrl+A", view)
    user.press("Ctrl+C")
    for text in ("RELU", "SAME", "per-channel int8", "SPARSE_CSR", "32×1×1×32"):
        assert text in qapp.clipboard().text()
    assert "1×8×8×3" in user.tab(user.space.model).view.toPlainText()


def test_a_mask_that_feeds_every_layer_becomes_stubs(user):
    net = nets.Net()
    mask, x = net.data((1, 4), "mask"), net.data((1, 4))
    for _ in range(40):
        x = net.add(x, mask)
    user.open(net.model(x))
    assert len(user.graph.graph.diagram.stubs) > 20
    assert user.graph.graph.diagram.nodes[user.node("Add", -1)].cards[1].rows[0].name == "↳ mask"


def test_a_graph_with_a_cycle_and_a_self_loop_is_still_drawn(user):
    net = nets.Net()
    a, b = net.activation((1,)), net.activation((1,))
    net.op("ADD", [b, net.data((1,))], [a])
    user.open(net.model(net.op("MUL", [a, b], [b])))
    assert user.titles() == ["x", "Add", "Mul", "y2"]


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_a_layout_that_hangs_or_crashes_gives_a_plain_one(user, monkeypatch, fault):
    def crash(*_, **__):
        raise ChildError("it crashed with signal 6")

    layering.grid_of.cache_clear()
    monkeypatch.setattr(layering, *(("LAYOUT_SECONDS", 0) if fault == "hang" else ("run_isolated", crash)))
    user.open(nets.branching())
    layering.grid_of.cache_clear()
    assert len(np.unique(user.graph.graph.boxes, axis=0)) == 7


def test_an_unused_input_is_not_where_the_graph_opens(user):
    net = nets.Net()
    net.data((1, 16), "unused")
    x = net.data((1, 16))
    for _ in range(20):
        x = net.unary("RELU", x)
    user.open(net.model(x))
    assert user.spot(user.node("x")).x() == pytest.approx(user.graph.canvas.width() / 2, abs=150)


def test_the_graph_can_have_the_window_to_itself(user):
    user.open(nets.mlp())
    user.press("F11")
    assert user.graph.canvas.width() > 0.95 * user.window.width()
    user.press("F11")
    assert user.heat.isVisible()
