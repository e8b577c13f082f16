import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt

from sparsescope.model import Signature
from sparsescope.sparse import Block
from sparsescope_viewer.state.metrics import TIME
from sparsescope_viewer.widgets.eliding import fitted_name
from tests import nets
from tests.support import apply


def transformer():
    """Three blocks of two layers, with names as Keras gives them. One layer is far wider than the rest."""
    net, rng = nets.Net(), np.random.default_rng(0)
    x, names = net.data((64, 16)), {}
    for block in range(3):
        width = 2048 if block == 1 else 16
        for layer, shape in (("up", (width, 16)), ("down", (16, width))):
            weights = rng.normal(size=shape).astype(np.float32)
            weights[:, : shape[1] // 2] *= block != 2
            x = net.fc(x, weights)
            names[len(names)] = f"net/block_{block}/{layer}"
    model = net.model(x)
    for number, op in enumerate(list(model.ops.values())):
        model = nets.changed(model, model.operand(op, 1).name, name=f"{names[number]}/MatMul")
        model = nets.changed(model, model.result(op).name, name=f"{names[number]}/BiasAdd")
    return model


def shown(user, title="Layer"):
    table = user.space.layers.table
    column = next(column for column in table.source.columns if column.title == title)
    return [column.text(row) for row in table.source.rows]


def test_modules_have_totals_and_open_and_close(user):
    user.open(transformer())
    table = user.space.layers.table
    assert shown(user) == [name for block in range(3) for name in (f"block_{block}", "up", "down")]
    assert shown(user, "Zeros")[::3] == ["0%", "0%", "50%"]
    assert table.source.rows[0].totals.bytes == 2 * 4 * (16 * 16 + 16)
    user.click(table.viewport(), QPoint(8, table.rowViewportPosition(0) + 8))
    assert shown(user)[:2] == ["block_0", "block_1"]
    user.cell(table, 0)
    assert table.currentIndex().data() == "block_0"
    assert user.selected_name == "net/block_0/up/MatMul"
    user.press("Right", table)
    user.press("Down")
    user.press("Down")
    assert user.selected_name == "net/block_0/down/MatMul"
    assert "net/block_0/down/BiasAdd" in table.currentIndex().data(Qt.ItemDataRole.ToolTipRole)


def test_sorting_and_filtering(user):
    user.open(transformer())
    user.sort_layers("Size")
    assert shown(user)[0] == "block_1"
    user.type(user.space.layers.filter, "2/")
    assert shown(user) == ["block_2/up", "block_2/down"]
    user.type(user.space.layers.filter, "block_0/up/matmul")
    assert shown(user) == ["block_0/up"]


def test_the_slowest_layer_is_found(user):
    """It has a hundred times the work of any other, so no noise in the timing can hide it."""
    net = nets.Net()
    x = net.data((256, 2))
    for shape in ((2, 2), (1024, 2), (1024, 1024), (2, 1024)):
        x = net.fc(x, np.ones(shape, np.float32) / shape[1])
    user.open(net.model(x))
    user.await_figures()
    user.press("Alt+3")
    user.sort_layers("Time")
    user.cell(user.space.layers.table, 0)
    assert user.document.display.shown.weight_of(user.document.display.selection).tensor.shape == (1024, 1024)
    assert user.window.outcome.speed_line.text().endswith("s")
    assert "Latency on this machine" in user.tab(user.space.check).view.toPlainText()


def test_errors_and_dead_channels_arrive_as_columns(user):
    user.open(nets.mlp(zeros=0))
    user.load_data(x=np.zeros((4, 64), np.float32))
    user.add_pass("prune")
    user.type(user.space.options.editors["only"], "w1")
    user.click(user.space.options.more)
    user.click(user.space.options.editors["fit"], QPoint(8, 8))
    for title in ("Own error", "Dead channels"):
        user.pop_up(user.space.layers.columns, title)
    user.await_figures()
    user.press("Alt+3")
    user.sort_layers("Own error")
    first = user.space.layers.table.source.rows[0]
    assert first.children[0].weight.weight.tensor.name == "w1"
    assert "64" in shown(user, "Dead channels")


def test_a_click_on_a_share_of_empty_blocks_selects_layer_and_block(user):
    user.open(apply(nets.mlp(zeros=0), "prune:block=1x4"))
    for title in ("Size", "Time", "Zeros", "Empty blocks"):
        user.pop_up(user.space.layers.columns, title)
    table = user.space.layers.table
    assert float(shown(user, "1x4")[0]) == 50 > float(shown(user, "4x1")[0])
    table.scrollTo(table.model().index(user.row_of("w2"), 4))
    user.cell(table, user.row_of("w2"), 4)
    assert (user.selected_name, user.document.display.block) == ("w2", Block(4, 1))


@pytest.mark.parametrize(
    ("titles", "specs"),
    [
        (("Apply a pass", "prune"), ["densify", "prune:only=block_1"]),
        (("Skip a step", "densify"), ["densify:skip=block_1"]),
        (("Copy name",), ["densify"]),
    ],
)
def test_the_context_menu(user, qapp, titles, specs):
    user.open(transformer())
    user.add_pass("densify")
    table = user.space.layers.table
    user.context_menu(table.viewport(), table.visualRect(table.model().index(3, 0)).center(), *titles)
    assert (user.specs, user.document.preview.error) == (specs, "")
    if "prune" in titles:
        assert shown(user, "Zeros")[::3] == ["0%", "50%", "50%"]
    if "Copy name" in titles:
        assert qapp.clipboard().text() == "block_1"


def test_properties_give_the_scales_of_activations(user):
    user.open(model := nets.mlp("int8-pc"))
    user.cell(user.space.layers.table, 0)
    scale, zero_point = nets.named(model, "x").step
    assert f"scale {scale:.6g}, zero point {zero_point}" in user.tab(user.space.properties).view.toPlainText()


def test_each_signature_has_its_own_times_and_names_its_inputs(user):
    net, signatures = nets.Net(), []
    for number, (key, width) in enumerate({"first": 64, "second": 8}.items()):
        x = net.data((1, width))
        y = net.fc(x, nets.pruned((width, width)))
        net.end_subgraph(y)
        signatures.append(Signature(key, number, (("tokens", x.id),), (("logits", y.id),)))
    user.open(net.model(signatures=tuple(signatures)))
    user.await_figures()
    tree, figures = user.window.session.layers.tree, user.window.figures.shown
    assert [node.title for node in tree.root.children] == ["signature first", "signature second"]
    times = [figures.total(TIME, node.ops) for node in tree.root.children]
    assert times == pytest.approx([each.seconds for each in figures.profile.signatures])
    assert user.window.outcome.speed_line.text().startswith("first ")
    assert user.titles() == ["tokens", "FullyConnected", "logits"]


def test_another_model_starts_in_the_order_of_execution(user):
    user.open(transformer())
    user.sort_layers("Size")
    assert shown(user)[0] == "block_1"
    user.open(transformer(), "other.tflite")
    assert shown(user)[0] == "block_0"


def test_a_shortened_name_keeps_its_number(user):
    metrics = user.window.fontMetrics()
    assert (
        fitted_name("Conv2d_13_pointwise", metrics, metrics.horizontalAdvance("Conv2d_13_poi…") + 1) == "Conv2d_13_poi…"
    )
