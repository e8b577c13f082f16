from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtTest import QTest

from sparsescope.analysis.names import names_of
from sparsescope.isolation import ChildError
from sparsescope.model import Options, Signature
from sparsescope.passes import Prune
from sparsescope.targets import LITERT_CPU
from sparsescope_viewer.graph import layering
from sparsescope_viewer.graph.cards import Card
from sparsescope_viewer.graph.groups import items_of
from sparsescope_viewer.graph.painter import CARD_ZOOM
from sparsescope_viewer.graph.placing import HEADER, header_height
from sparsescope_viewer.graph.typeface import Typeface
from sparsescope_viewer.graph.wrapping import READABLE_ZOOM
from tests import nets
from tests.support import apply
from tests.viewer.user import LEFT, PLAIN

FC = "FullyConnected"


def deep(layers=40):
    return nets.mlp(widths=(16,) * layers)


def blocks(count=12):
    """Blocks as litert-torch names them, each with an attention, an MLP and a cache."""
    net = nets.Net()
    x, mask = net.data((1, 16)), net.data((1, 16), "mask")
    names = {}

    def scoped(tensor, block, scope):
        names[tensor.name] = f"m.Model/m.DecoderLayer_{block}/{scope};"
        return tensor

    for block in range(count):
        cache, start = net.data((1, 16), f"cache_{block}"), x
        x = scoped(net.fc(x, nets.pruned((16, 16), 0)), block, "m.Attention_attn/torch.nn.modules.linear.Linear_q_proj")
        for other in (mask, cache):
            x = scoped(net.add(x, other), block, "m.Attention_attn")
        for name in ("up", "gate", "down"):
            weights = nets.pruned((16, 16), 0.9 if block == 7 else 0, seed=block)
            x = scoped(net.fc(x, weights), block, f"m.MLP_mlp/torch.nn.modules.linear.Linear_{name}_proj")
        x = net.add(x, start)
        names[x.name] = f"m.Model/m.DecoderLayer_{block};"
    model = net.model(x)
    for old, new in names.items():
        model = nets.changed(model, old, name=new)
    return model


def measure(user):
    user.window.figures.set_measuring(True)
    user.await_check()


def names(user):
    return [node.card_on(1).name for node in user.graph.graph.diagram.nodes]


def named(user, name):
    return names(user).index(name)


def opened(user):
    return {"/".join(key) for key in user.graph.graph.diagram.opened}


def is_on_screen(user, node):
    return user.graph.canvas.visible_area().contains(user.graph.graph.rect(node))


def is_whole_and_readable(user):
    bounds = user.graph.graph.bounds.adjusted(1, 1, -1, -1)
    return user.graph.canvas.visible_area().contains(bounds) and user.graph.camera.zoom >= READABLE_ZOOM


def test_a_small_model_opens_flat_and_whole_with_layer_names(user):
    user.open(nets.convnet())
    model = user.document.display.scene.after.model
    assert names(user)[1:-1] == [names_of(model).op(op) for op in model.ops.values()]
    assert is_whole_and_readable(user)
    assert not user.graph.open_all.isVisible()


def test_pans_and_zooms(user):
    user.open(deep())
    canvas, camera = user.graph.canvas, user.graph.camera
    QTest.mouseDClick(canvas, LEFT, PLAIN, user.spot(user.node(FC, 15)))
    assert camera.zoom >= CARD_ZOOM
    before = user.spot(user.node("x"))
    user.drag(canvas, QPoint(20, 200), QPoint(30, -80))
    assert user.spot(user.node("x")) - before == QPoint(30, -80)
    user.scroll(canvas, -1)
    assert user.spot(user.node("x")).y() == before.y() - 200
    anchor = user.spot(user.node(FC, 16))
    user.scroll(canvas, 2, anchor, Qt.KeyboardModifier.ControlModifier)
    assert camera.zoom > 1.3
    assert (user.spot(user.node(FC, 16)) - anchor).manhattanLength() <= 2
    user.press("Shift+Down", canvas)
    assert camera.zoom < 1.3
    area = canvas.minimap_area()
    user.click(canvas, (area.topLeft() + QPointF(2, 2)).toPoint())
    assert canvas.rect().contains(user.spot(user.node("x")))
    user.press("Space")
    assert canvas.minimap_area() is None


@pytest.mark.parametrize("layers", [30, 300])
def test_fit_wraps_or_bundles_a_long_chain_until_it_can_be_read(user, layers):
    user.open(deep(layers))
    user.press("Space", user.graph.canvas)
    assert is_whole_and_readable(user)
    assert len(set(user.graph.graph.boxes[:, 0])) > 1
    assert not user.overlapping_nodes()
    assert sum(len(items_of(node.member)) for node in user.graph.graph.diagram.nodes if not node.level) == layers + 1


def test_names_are_drawn_at_every_zoom(user, monkeypatch):
    drawn, draw = [], Typeface.draw
    monkeypatch.setattr(Typeface, "draw", lambda *given: drawn.append(given[-1]) or draw(*given))
    user.open(blocks())
    user.click(user.graph.open_all)
    user.scroll(user.graph.canvas, 6, None, Qt.KeyboardModifier.ControlModifier)
    for _ in range(6):
        user.scroll(user.graph.canvas, -3, None, Qt.KeyboardModifier.ControlModifier)
        drawn.clear()
        user.graph.canvas.grab()
        assert set(drawn) & set(names(user))
    assert user.graph.camera.zoom == pytest.approx(READABLE_ZOOM)


def test_a_transformer_opens_as_its_blocks_with_the_selected_layer_on_screen(user):
    user.open(blocks())
    assert [name for name in names(user) if name.startswith("layers.")] == [f"layers.{n}" for n in range(12)]
    assert opened(user) == {"layers.7", "layers.7/mlp"}
    assert is_on_screen(user, user.graph.canvas.look.selected)
    assert "cache_3" not in names(user)
    cards = [user.graph.graph.diagram.nodes[named(user, f"layers.{n}")].card_on(1) for n in (6, 7)]
    assert cards[0].bytes == 4 * 17 * 16 * 4
    assert [card.zeros for card in cards] == pytest.approx([0, 0.9 * 3 / 4], abs=0.03)
    measure(user)
    assert user.graph.canvas.look.colouring.notes[named(user, "layers.6")].endswith("s")


def test_groups_open_and_close_by_click_and_stay_under_the_pointer(user):
    user.open(blocks())
    user.click(user.graph.close_all)
    assert (opened(user), user.graph.canvas.look.selected) == (set(), named(user, "layers.7"))
    user.click(user.graph.canvas, user.spot(named(user, "layers.2")))
    assert opened(user) == {"layers.2"}
    assert is_on_screen(user, named(user, "mlp"))
    spot = user.spot(named(user, "layers.2"))
    user.click(user.graph.canvas, spot)
    assert opened(user) == set()
    assert (user.spot(named(user, "layers.2")) - spot).manhattanLength() <= 2


def test_groups_open_and_close_by_keyboard(user):
    user.open(blocks())
    user.press("/", user.graph.canvas)
    user.press("Down")
    user.press("Return")
    assert opened(user) == {"layers.8"}
    for key in ("Down", "Return", "Down", "Down", "Up"):
        user.press(key)
    assert user.heat.title.text() == "layers.8/attn/q_proj"
    user.press("Backspace")
    assert opened(user) == {"layers.8"}
    user.press("*")
    assert user.titles().count(FC) == 48
    assert not user.overlapping_nodes()
    user.press("Space")
    assert is_whole_and_readable(user)


@pytest.mark.parametrize("is_across", [False, True])
def test_frames_hold_their_nodes_and_no_wire_crosses_a_node(user, is_across):
    user.open(blocks())
    if is_across:
        user.press("Ctrl+K")
    user.click(user.graph.open_all)
    graph = user.graph.graph
    for place, node in enumerate(graph.diagram.nodes):
        assert node.parent is None or graph.rect(node.parent).contains(graph.rect(place))
        middles = (graph.segments.ends[:, :2] + graph.segments.ends[:, 2:]) / 2
        is_inside = (middles > graph.boxes[place, :2]) & (middles < graph.boxes[place, 2:])
        assert node.level or not is_inside.all(1).any()


def test_find_takes_layer_names_and_opens_what_hides_them(user):
    user.open(blocks())
    user.type(user.graph.finder.field, "layers.3/mlp", enter=False)
    assert (user.graph.finder.count.text(), user.graph.canvas.look.matches) == ("3 found", [named(user, "layers.3")])
    user.press("Return")
    selected = user.graph.canvas.look.selected
    assert (names(user)[selected], user.heat.title.text()) == ("up_proj", "layers.3/mlp/up_proj")
    assert is_on_screen(user, selected)
    assert "m.DecoderLayer_3/m.MLP_mlp" in user.graph.graph.diagram.describe(selected, 1)
    user.type(user.graph.finder.field, "DecoderLayer_5/m.MLP", enter=False)
    assert user.graph.finder.count.text() == "3 found"


def test_a_layer_that_is_selected_elsewhere_is_opened_to(user):
    user.open(blocks())
    model = user.document.display.scene.after.model
    user.document.display.select_op(next(op.id for op in model.ops.values() if "11/attn/q" in names_of(model).op(op)))
    user.settle()
    assert "layers.11/attn" in opened(user)
    assert is_on_screen(user, named(user, "q_proj"))


def test_a_diff_shows_which_blocks_changed(user):
    user.open(blocks())
    user.click(user.graph.close_all)
    user.document.pipeline.add_pass(Prune(only=("layers.4/mlp/*",)))
    user.view("Diff")
    nodes = user.graph.graph.diagram.nodes
    assert [name for name, node in zip(names(user), nodes, strict=True) if node.change] == ["layers.4"]
    assert user.graph.canvas.look.colouring.notes[named(user, "layers.4")] == "3 differ"


def test_many_ops_side_by_side_are_one_group(user):
    net = nets.Net()
    x = net.data((1, 4))
    user.open(net.model(net.concat([net.unary("TANH", x) for _ in range(30)])))
    assert names(user)[1] == "30 × y"
    user.click(user.graph.canvas, user.spot(1))
    assert user.titles().count("Tanh") == 30
    assert not user.overlapping_nodes()


def test_composite_bodies_stay_out_of_the_subgraphs_menu(user):
    model = nets.loop()
    graph = model.subgraphs[0]
    options = Options("StableHLOCompositeOptions", {"name": "norm", "decomposition_subgraph_index": 2})
    ops = tuple(
        replace(op, kind="STABLEHLO_COMPOSITE", options=options) if op.kind == "WHILE" else op for op in graph.ops
    )
    user.open(replace(model, subgraphs=(replace(graph, ops=ops), *model.subgraphs[1:])))
    user.pop_up(user.graph.breadcrumbs.all, "0: ")
    assert [action.text()[0] for action in user.graph.breadcrumbs.menu.actions()] == ["0", "1"]


def test_one_selection_for_graph_table_and_heatmap(user):
    user.open(nets.mlp())
    table = user.space.layers.table
    user.click_node(FC, 1)
    assert (user.selected_name, table.currentIndex().row()) == ("w1", user.row_of("w1"))
    assert user.heat.title.text() == names(user)[user.node(FC, 1)]
    user.click_node(FC, 1, row=1)
    assert user.selected_name == "b1"
    user.cell(table, user.row_of("w2"))
    assert user.graph.canvas.look.selected == user.node(FC, 2)
    assert user.heat.title.text() == names(user)[user.node(FC, 2)]


def test_arrow_keys_walk_the_graph_and_tracing_dims_the_rest(user):
    user.open(nets.branching())
    user.click_node("Tanh")
    assert user.space.properties.isVisible()
    user.press("Ctrl+T")
    look = user.graph.canvas.look
    assert look.traced.tolist() == [number != user.node(FC, 0) for number in range(len(look.traced))]
    user.press("Down", user.graph.canvas)
    assert look.selected == user.node("Add")
    user.click_node("Tanh")
    user.press("Up")
    look = user.graph.canvas.look
    assert look.selected == user.node(FC, 1)
    assert user.space.right.currentWidget() is user.heat
    is_left_of = user.spot(user.node(FC, 0)).x() < user.spot(user.node(FC, 1)).x()
    user.press("Left" if is_left_of else "Right")
    assert look.selected != user.node(FC, 1)


def test_direction(user):
    user.open(nets.mlp(widths=(8, 8, 8)))
    user.press("F11")
    user.press("Ctrl+K")
    first, last = user.spot(user.node(FC, 0)), user.spot(user.node(FC, 1))
    assert first.y() == last.y()
    assert first.x() < last.x()


def test_constant_preparation_folds_and_unfolds(user):
    user.open(apply(nets.one_fc("fp16"), "sparse-encode", target=LITERT_CPU))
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
    assert user.graph.graph.diagram.neighbours(user.node("state"), is_onward=True) == rnns
    assert user.graph.canvas.look.severities == dict.fromkeys(rnns, "error")


def test_each_colouring_has_a_key_or_says_what_it_needs(user):
    user.open(nets.mlp(widths=(64, 256, 16, 16)))
    key = user.graph.key
    assert [name for name, _ in key.swatches.entries] == ["Layer"]
    measure(user)
    for title in ("Size", "Multiply-adds", "Possible saving"):
        user.choose(user.graph.colour_by, title)
        colouring = user.graph.canvas.look.colouring
        shades = [colouring.shades[user.node(FC, number)] for number in range(3)]
        assert shades == sorted(set(shades), reverse=True)
        assert key.bar.isVisible()
        assert key.bar.scale.labels[-1] == colouring.notes[user.node(FC, 0)]
    for title in ("Sparsity", "Time", "XNNPACK", "Live memory"):
        user.choose(user.graph.colour_by, title)
        assert key.bar.isVisible()
        assert user.graph.canvas.look.colouring.notes[user.node(FC)]
    user.choose(user.graph.colour_by, "Dead channels")
    assert (key.bar.isVisible(), key.excuse.text()[:9]) == (False, "Load data")


def test_own_error_points_at_the_layer_that_was_changed(user):
    user.open(nets.mlp(zeros=0))
    user.document.pipeline.add_pass(Prune(only=("w1",)))
    user.choose(user.graph.colour_by, "Own error")
    measure(user)
    shades = user.graph.canvas.look.colouring.shades
    assert [shades[user.node(FC, number)] > 32 for number in range(3)] == [False, True, False]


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
    assert user.graph.navigator.trail == [0, 2]
    assert FC in user.titles()
    user.press("Backspace", user.graph.canvas)
    assert "While" in user.titles()
    user.pop_up(user.graph.breadcrumbs.all, "while_cond")
    assert "Less" in user.titles()
    user.pop_up(user.graph.breadcrumbs.all, "signature run")
    user.click_node("While")
    user.cell(user.space.layers.table, user.row_of("looped"))
    assert user.graph.navigator.trail == [2]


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

    layering.remembered.clear()
    monkeypatch.setattr(layering, *(("LAYOUT_SECONDS", 0) if fault == "hang" else ("run_isolated", crash)))
    user.open(nets.branching())
    layering.remembered.clear()
    assert len(np.unique(user.graph.graph.boxes, axis=0)) == 7


def test_an_unused_input_is_not_where_the_graph_opens(user):
    net = nets.Net()
    net.data((1, 16), "unused")
    x = net.data((1, 16))
    for _ in range(500):
        x = net.unary("RELU", x)
    user.open(net.model(x))
    assert is_on_screen(user, user.node("x"))


def test_the_graph_can_have_the_window_to_itself(user):
    user.open(nets.mlp())
    user.press("F11")
    assert user.graph.canvas.width() > 0.95 * user.window.width()
    user.press("F11")
    assert user.heat.isVisible()


def test_an_op_that_is_named_as_its_type_has_room_for_both_lines():
    assert header_height(Card("edgetpu-custom-op", "Custom", name="edgetpu-custom-op")) == HEADER


def test_find_goes_to_a_layer_name_before_a_fused_raw_name(user):
    model = nets.mlp(widths=(16, 16, 16))
    for op, name in zip(list(model.ops.values()), ("value", "query"), strict=True):
        model = nets.changed(model, model.operand(op, 1).name, name=f"net/{name}_proj/MatMul")
        model = nets.changed(model, model.result(op).name, name=f"net/{name}_proj/BiasAdd;net/query_proj/Reshape")
    user.open(model)
    user.type(user.graph.finder.field, "query")
    assert (user.heat.title.text(), user.graph.finder.count.text()) == ("query_proj", "1 of 3")
