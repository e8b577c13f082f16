import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

from sparsescope.text import size
from sparsescope_viewer.widgets.chart import area_of
from tests import nets
from tests.support import saved


def test_the_treemap_is_in_proportion_and_a_click_selects(user):
    user.open(nets.mlp(widths=(64, 128, 32, 8)))
    chart, nodes = user.tab(user.space.overview).chart, user.window.session.layers.tree.nodes
    per_byte = [area_of(s).width() * area_of(s).height() / nodes[s.key].totals.bytes for s in chart.spots]
    assert per_byte == pytest.approx([per_byte[0]] * 3)
    user.click_spot(chart, chart.spots[1].key)
    assert (user.selected_name, chart.marked) == ("w1", chart.spots[1].key)


def test_an_action_gains_what_it_says(user):
    path = user.open(nets.mlp())
    overview = user.tab(user.space.overview)
    promised = [line.text() for line in overview.findChildren(type(overview.advice))]
    user.click(overview.buttons["sparse-encode"])
    saved_bytes = path.stat().st_size - user.document.preview.size
    assert any(text.startswith(f"−{size(saved_bytes)} ") for text in promised)
    assert (user.specs, "sparse-encode" in overview.buttons) == (["sparse-encode"], False)


@pytest.mark.parametrize("target", ["litert", "micro"])
def test_a_click_on_live_memory_selects_the_op(user, target):
    user.open(nets.convnet())
    user.choose(user.window.menus.toolbar.target, target)
    overview = user.tab(user.space.overview)
    user.click(overview.measure.buttons["Live memory"])
    op = overview.chart.spots[1].key
    user.click_spot(overview.chart, op)
    assert user.document.display.selection.op == op == list(user.document.display.shown.model.ops)[1]


def test_a_chart_is_saved(user):
    user.open(nets.mlp())
    chart = user.tab(user.space.overview).parts
    path = user.will_name(user.folder / "parts.svg")
    user.context_menu(chart, chart.rect().center(), "Save chart")
    assert ET.parse(path).getroot().tag.endswith("svg")
    assert "The file, " in path.read_text()


def test_the_first_paint_does_without_charts_and_other_panels(tmp_path):
    command = [sys.executable, "-v", "-m", "sparsescope_viewer", saved(nets.mlp(), tmp_path / "m.tflite")]
    done = subprocess.run([*command, "--first-paint", "--screenshot", tmp_path / "out.png"], capture_output=True)
    assert (done.returncode, b"import 'PySide6'" in done.stderr) == (0, True)
    late = (b"matplotlib", b"sparsescope.findings", b"sparsescope.export", b"sparsescope_viewer.widgets.table")
    late += (b"sparsescope.passes.trim", b"sparsescope.passes.prune", b"sparsescope.passes.sparse_encode")
    assert not [name for name in late if b"import '" + name in done.stderr]


def test_a_pass_gets_no_credit_for_what_any_rewrite_saves(user):
    path = saved(nets.mlp(zeros=0), user.folder / "padded.tflite")
    path.write_bytes(path.read_bytes() + bytes(20_000))
    user.open(path)
    assert list(user.tab(user.space.overview).buttons) == ["quantize"]
