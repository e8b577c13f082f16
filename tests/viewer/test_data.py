import numpy as np
from PIL import Image
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QComboBox

from tests import nets
from tests.support import saved
from tests.viewer.user import wait_until


def answer_with_second(dialog):
    QTest.keyClick(dialog.findChild(QComboBox), Qt.Key.Key_Down)
    QTest.keyClick(dialog, Qt.Key.Key_Return)


def test_a_dropped_folder_asks_for_the_pixel_range_and_passes_it_on(user, qapp):
    user.open(nets.convnet())
    for number, name in enumerate(("cat", "cat", "dog")):
        (user.folder / "pets" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number * 100, 0, 0)).save(user.folder / "pets" / name / f"{number}.png")
    user.expect(answer_with_second)
    user.drop(user.folder / "pets")
    wait_until(lambda: user.document.data.loaded)
    assert user.window.menus.toolbar.data.text().strip() == "pets, 3 labelled"
    assert user.space.data.isVisible()
    assert all(text in user.space.data.description.text() for text in ("-1 to 1", "cat: 2", "dog: 1"))
    assert user.space.data.previews.count() == 6
    user.press("Ctrl+Shift+C")
    assert "--input-range=-1:1" in qapp.clipboard().text()


def test_a_reload_reads_the_data_again_and_outlives_data_that_no_longer_fits(user):
    path = user.open(nets.mlp())
    data = user.load_data(x=np.ones((3, 64), np.float32))
    np.savez(data, x=np.ones((5, 64), np.float32))
    user.press("F5")
    assert user.document.data.loaded.summary.count == 5
    saved(nets.mlp(widths=(32, 8)), path)
    user.press("F5")
    assert (user.document.data.loaded, len(user.document.display.shown.model.ops)) == (None, 1)
    assert "expects 1×32" in user.message


def test_labels_give_accuracy_before_and_after(user):
    net, x = nets.Net(), np.random.default_rng(0).normal(size=(200, 10)).astype(np.float32)
    weights = np.random.default_rng(1).normal(size=(10, 10)).astype(np.float32)
    user.open(net.model(net.fc(net.data((1, 10)), weights, bias=None)))
    user.load_data(x=x, y=(x @ weights.T).argmax(1))
    user.await_check()
    panel = user.space.data
    assert panel.verdict.text() == "Accuracy 100.0% (98.1% to 100.0%)."
    user.add_pass("prune")
    user.await_check()
    accuracy = user.assessment.verification.accuracy
    assert accuracy.change.in_points() in panel.verdict.text()
    assert len(panel.changed.source.rows) == round((1 - accuracy.after.value) * accuracy.labels.size) > 0
    assert len(panel.matrix.spots) == 100
