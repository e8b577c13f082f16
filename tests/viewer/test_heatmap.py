import numpy as np
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtGui import QColor
from PySide6.QtTest import QTest

from sparsescope.analysis.heatmap import BLANK, INK, WASTED, Mode
from sparsescope.analysis.names import names_of
from sparsescope.model import Options
from sparsescope.sparse import Block
from sparsescope_viewer.heat.marks import Head
from sparsescope_viewer.heat.rulers import IDLE
from sparsescope_viewer.state.data import DataRequest
from tests import nets
from tests.support import apply


def spot(user, row, column, pane=0):
    canvas = user.heat.canvas
    figure, plot = canvas.plots()[pane]
    rows, columns = figure.sheet.shape
    x = ((column + 0.5) / columns - canvas.view.left()) / canvas.view.width()
    y = ((row + 0.5) / rows - canvas.view.top()) / canvas.view.height()
    return QPoint(int(plot.left() + x * plot.width()), int(plot.top() + y * plot.height()))


def colour(user, row, column):
    return user.heat.canvas.grab().toImage().pixelColor(spot(user, row, column))


def one_weight(kind="float"):
    weights = np.zeros((16, 32), np.float32)
    weights[2, 5] = -0.5
    net = nets.Net(kind)
    return net.model(net.fc(net.data((1, 32)), weights))


def test_modes_colour_the_right_cells(user):
    user.open(one_weight())
    assert (colour(user, 2, 5), colour(user, 2, 6)) == (QColor(*INK), QColor(*BLANK))
    user.click(user.heat.modes.buttons["Blocks"])
    assert (colour(user, 2, 6), colour(user, 2, 8)) == (QColor(*WASTED), QColor(*BLANK))
    user.click(user.heat.modes.buttons["Values"])
    assert colour(user, 2, 5).blue() > 2 * colour(user, 2, 5).red()
    user.click(user.heat.modes.buttons["Magnitude"])
    assert colour(user, 2, 5).lightness() < 80


def test_any_block_can_be_typed_and_a_bad_one_is_refused(user):
    user.open(one_weight())
    user.type(user.heat.block.lineEdit(), "3 x 8")
    assert user.heat.mode is Mode.BLOCKS
    assert (colour(user, 0, 0), colour(user, 3, 0)) == (QColor(*WASTED), QColor(*BLANK))
    assert user.heat.strip.buttons[-1].text() == "3x8"
    user.type(user.heat.block.lineEdit(), "big")
    assert "not a block config" in user.message
    assert user.document.display.block == Block(3, 8)


def test_hover_gives_index_stored_and_real_value(user):
    user.open(one_weight("hybrid"))
    QTest.mouseMove(user.heat.canvas, spot(user, 2, 5))
    assert user.heat.readout.text() == "[2, 5]  stored -127  real -0.5"


def test_zoom_from_pooled_down_to_single_values(user):
    model = nets.one_fc(shape=(2048, 2048))
    user.open(model)
    canvas, target = user.heat.canvas, spot(user, 1500, 300)
    assert colour(user, 1500, 300) not in (QColor(*INK), QColor(*BLANK))
    user.scroll(canvas, 12, target)
    weights = nets.named(model, "w0").values()
    top, left = int(canvas.view.top() * 2048) + 2, int(canvas.view.left() * 2048) + 2
    assert abs(top - 1500) < 50
    image = canvas.grab().toImage()
    for row in range(top, top + 8):
        for column in range(left, left + 8):
            assert image.pixelColor(spot(user, row, column)) == QColor(*(INK if weights[row, column] else BLANK))
    before = canvas.view
    user.drag(canvas, target, QPoint(-40, 0))
    user.press("Down", canvas)
    assert canvas.view.left() > before.left()
    assert canvas.view.top() > before.top()
    user.scroll(canvas, 30, target)
    assert canvas.view.width() * 2048 < 10
    user.press("Space")
    assert canvas.view.width() == 1


def test_dead_channels_are_orange_in_the_margins(user):
    user.open(one_weight())
    image, plot = user.heat.canvas.grab().toImage(), user.heat.canvas.plots()[0][1]
    above = [image.pixelColor(spot(user, 0, column).x(), int(plot.top()) - 6) for column in (4, 5)]
    assert [found == QColor(*WASTED) for found in above] == [True, False]


def test_the_title_and_axes_are_in_plain_words_and_the_cells_fill_the_panel(user):
    model = nets.convnet()
    user.open(model)
    expected = {
        ("Conv2D", 0, None): ["output channels", "kernel height × width × input channels"],
        ("Conv2D", 1, None): ["output channels", "input channels"],
        ("DepthwiseConv2D", 0, None): ["kernel height × width", "channels"],
        ("FullyConnected", 0, 1): ["", "output channels"],
    }
    for node, titles in expected.items():
        user.click_node(*node)
        [(figure, plot)] = user.heat.canvas.plots()
        assert figure.axis_titles() == titles
        assert plot.height() > user.heat.canvas.height() - 80
    assert user.heat.title.text() == f"{names_of(model).op(list(model.ops.values())[-1])}/bias"
    assert f">{user.selected_name}<" in user.heat.title.toolTip()


def test_integers_are_given_whole(user):
    net = nets.Net()
    table = net.constant("table", np.full((4, 4), 123_456_789, np.int32))
    user.open(net.model(net.add(net.data((4, 4)), table)))
    QTest.mouseMove(user.heat.canvas, spot(user, 1, 2))
    assert user.heat.readout.text() == "[1, 2]  stored 123456789"


def attention(zero_heads, heads=4, width=8, tokens=3):
    net, size = nets.Net(), heads * width
    x = net.data((tokens, size))

    def moved(kind, tensor, operand, shape):
        return net.op(kind, [tensor, net.ints(operand)], [net.activation(shape)])

    def projected(seed):
        weights = nets.pruned((size, size), 0, seed=seed)
        weights.reshape(heads, -1)[list(zero_heads)] = 0
        split = moved("RESHAPE", net.fc(x, weights), (tokens, heads, width), (tokens, heads, width))
        return moved("TRANSPOSE", split, (1, 0, 2), (heads, tokens, width))

    def product(left, right, shape, *, is_turned):
        options = Options("BatchMatMulOptions", {"adj_y": is_turned})
        return net.op("BATCH_MATMUL", [left, right], [net.activation(shape)], options=options)

    query, key, value = map(projected, range(3))
    scores = net.unary("SOFTMAX", product(query, key, (heads, tokens, tokens), is_turned=True))
    mixed = product(scores, value, (heads, tokens, width), is_turned=False)
    joined = moved("TRANSPOSE", mixed, (1, 0, 2), (tokens, heads, width))
    return net.model(net.fc(moved("RESHAPE", joined, (tokens, size), (tokens, size)), nets.pruned((size, size), 0)))


def test_heads_are_marked_and_the_zero_ones_counted(user):
    user.open(attention(zero_heads=(1, 2)))
    user.click_node("FullyConnected")
    rows, columns = user.heat.canvas.figures[0].marks
    assert rows.heads == tuple(Head(f"head {n}", 8 * n, 8 * n + 8) for n in range(4))
    assert (columns.heads, user.heat.pattern.text()) == ((), "50% zeros, pruned: 2 of 4 heads are zero")
    user.click_node("FullyConnected", 3)
    assert [len(side.heads) for side in user.heat.canvas.figures[0].marks] == [0, 4]


def test_heads_that_go_into_a_cache_are_marked_too(user):
    net = nets.Net()
    keys = net.fc(net.data((1, 3, 16)), nets.pruned((24, 16), 0))
    split = net.op("RESHAPE", [keys, net.ints((1, 3, 2, 12))], [net.activation((1, 3, 2, 12))])
    user.open(net.model(net.op("TRANSPOSE", [split, net.ints((0, 2, 1, 3))], [net.activation((1, 2, 3, 12))])))
    assert user.heat.canvas.figures[0].marks[0].heads == (Head("head 0", 0, 12), Head("head 1", 12, 24))


def test_channels_that_never_fire_are_marked_once_there_is_data(user):
    weights = np.abs(nets.pruned((16, 32), 0))
    weights[[3, 11]] *= -1
    net = nets.Net()
    user.open(net.model(net.fc(net.data((1, 32)), weights, bias=None, activation="RELU")))
    assert not user.heat.idle.isVisible()
    np.save(user.folder / "data.npy", np.random.default_rng(0).random((20, 32), np.float32))
    user.document.use_data(DataRequest(user.folder / "data.npy"))
    user.window.figures.set_measuring(True)
    user.await_check()
    assert user.heat.idle.entries[0][0] == "2 channels never fire on your data"
    image, plot = user.heat.canvas.grab().toImage(), user.heat.canvas.plots()[0][1]
    beside = [image.pixelColor(int(plot.right()) + 17, spot(user, row, 0).y()) for row in range(16)]
    assert [row for row, found in enumerate(beside) if found == IDLE] == [3, 11]


def test_axis_pickers_slice_a_filter(user):
    model = nets.convnet()
    user.open(model)
    user.click_node("Conv2D")
    assert user.heat.canvas.figures[0].sheet.shape == (32, 27)
    user.choose(user.heat.axes.axes, "Height × width")
    user.press("Up", user.heat.axes.indices[0])
    shown = user.heat.canvas.figures[0].sheet.numbers.stored
    np.testing.assert_array_equal(shown, nets.named(model, "w0").values()[1, :, :, 0])


def test_thumbnails_mark_the_best_and_a_click_encodes_that_way(user):
    user.open(nets.mlp(block=(4, 4)))
    buttons = {button.text(): button for button in user.heat.strip.buttons if button.isVisible()}
    assert "4x4 blocks" in user.heat.pattern.text()
    assert [name for name, button in buttons.items() if button.thumbnail.config.is_best] == ["4x4"]
    assert [name for name, button in buttons.items() if button.thumbnail.config.kernel_target] == ["1x4"]
    for name in ("4x4", "1x4"):
        promised = buttons[name].thumbnail.config.stats.encoded_bytes
        user.click(buttons[name])
        assert user.specs == [f"sparse-encode:block={name},only=raw:w0"]
        assert nets.named(user.document.display.scene.after.model, "w0").stored_bytes == promised


@pytest.mark.parametrize(("kind", "options"), [("float", "block=1x4"), ("hybrid-pc", "block=1x16,hybrid=true")])
def test_the_kernel_of_the_cpu_target_is_one_click_away(user, kind, options):
    user.open(nets.one_fc(kind, block=(1, 16)))
    assert ("lossy" in user.heat.strip.switch.text()) == (kind != "float")
    user.click(user.heat.strip.switch)
    assert (user.document.target.name, user.specs) == ("litert-cpu", [f"sparse-encode:{options},only=raw:w0"])
    assert nets.kinds(user.document.display.scene.after.model) == ["FULLY_CONNECTED"]
    assert not user.heat.strip.switch.isVisible()
    user.press("Ctrl+Z")
    assert (user.document.target.name, user.specs) == ("litert", [])


def test_blocks_are_only_offered_for_what_the_target_gains_by_them(user):
    user.open(nets.mlp(block=(1, 4)))
    strip = user.heat.strip
    assert "no more speed" in strip.caption.text()
    user.choose(user.window.menus.toolbar.target, "litert-cpu")
    assert "can be faster" in strip.caption.text()
    user.choose(user.window.menus.toolbar.target, "micro")
    assert not any(button.isVisible() for button in strip.buttons)
    assert "cannot read sparse" in strip.caption.text()
    user.type(user.heat.block.lineEdit(), "2x8")
    user.click(strip.buttons[-1], settle=False)
    assert "cannot read sparse" in user.message
    user.settle()
    assert user.specs == []


def test_stored_order_beside_logical_order(user):
    user.open(apply(nets.one_fc(), "shuffle"), "m.circle")
    user.click(user.heat.stored_order)
    logical, stored = (figure.sheet.numbers.stored for figure in user.heat.canvas.figures)
    np.testing.assert_array_equal(logical, nets.named(nets.one_fc(), "w0").values())
    np.testing.assert_array_equal(stored[0, :16], logical[:16, 0])


def test_statistics_and_histogram(user):
    user.open(one_weight())
    panel = user.tab(user.space.statistics)
    assert sum(spot.tip.startswith("1 value ") for spot in panel.chart.spots) == 1
    assert "dead rows\n15" in panel.view.toPlainText()


def test_an_unreadable_tensor_says_so_and_the_rest_is_shown(user):
    user.open(nets.changed(nets.mlp(), "w0", shape=(64, 99)))
    assert user.heat.canvas.figures
    user.click_node("FullyConnected")
    assert "needs 25,344 bytes" in user.heat.canvas.message


def test_values_in_a_diff_show_the_size_of_each_change(user):
    weights = np.ones((16, 32), np.float32)
    weights[2, 4:8] = 0.1, -0.1, 0.02, 0.1
    net = nets.Net()
    user.open(net.model(net.fc(net.data((1, 32)), weights)))
    user.add_pass("prune")
    user.view("Diff")
    user.click(user.heat.modes.buttons["Values"])
    assert user.heat.canvas.figures[0].mode is Mode.CHANGE
    fell, rose, hardly_fell = (colour(user, 2, column) for column in (4, 5, 6))
    assert fell.blue() > fell.red() and rose.red() > rose.blue() and hardly_fell.red() > fell.red()


def test_a_dense_tensor_is_shown_by_its_values_until_a_mode_is_chosen(user):
    user.open(nets.one_fc(zeros=0))
    assert user.heat.canvas.figures[0].mode is Mode.VALUES
    user.open(nets.one_fc(), "pruned.tflite")
    assert user.heat.canvas.figures[0].mode is Mode.ZEROS
    user.click(user.heat.modes.buttons["Zeros"])
    user.open(nets.one_fc(zeros=0))
    assert user.heat.canvas.figures[0].mode is Mode.ZEROS
