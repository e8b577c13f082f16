import re
from functools import partial

import numpy as np
import pytest

from sparsescope import run_pipeline
from sparsescope.analysis.op_costs import weight_bytes
from sparsescope.analysis.zeros import summaries
from sparsescope.charts import plots
from sparsescope.charts.canvas import Ink, render
from sparsescope.charts.treemap import Box, squarified
from sparsescope.formats import read
from sparsescope.profiling.counting import count
from sparsescope.profiling.layer_tree import layer_tree
from sparsescope.profiling.memory import memory_curve
from sparsescope.report import report_html
from tests import nets
from tests.support import apply, each_shared, saved


def test_a_comparison_leads_with_its_verdict(cli, tmp_path):
    first = saved(nets.mlp(zeros=0), tmp_path / "a.tflite")
    second = saved(apply(nets.mlp(zeros=0), "prune:only=w1,sparsity=0.9", "sparse-encode"), tmp_path / "b.tflite")
    assert cli("report", first, "--compare", second, "-o", tmp_path / "r.html")[0] == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    verdict = page.partition("<img")[0]
    assert all(words in verdict for words in ("smaller", "outputs different")) and "<table" not in verdict
    assert "How the two differ" in page and "The error that each layer adds" in page
    assert cli("report", first, "--compare", second, "--pass", "densify", "-o", tmp_path / "r.html")[0] == 2


def test_only_long_tables_are_folded():
    page = report_html(run_pipeline(nets.mlp(widths=(8,) * 20)), "deep")
    unfolded = re.sub("<details>.*?</details>", "", page, flags=re.DOTALL)
    assert max(table.count("<tr>") for table in unfolded.split("<table>")) <= 13
    assert "A table of 19 rows" in page


@each_shared("corpus/aeq_*.tflite")
def test_the_tree_has_each_constant_once(path):
    model = read(path)
    root = layer_tree(model, summaries(model))
    assert sorted(root.weights) == sorted(summaries(model))
    assert root.totals.bytes == sum(weight_bytes(model, model.ops.values()).values())


def test_the_tensors_at_the_peak_add_up_to_it():
    curve = memory_curve(count(nets.branching()))
    assert sum(size for _, size in curve.at_peak) == max(moment.bytes for moment in curve.moments)


def test_tiles_fill_their_box_in_proportion():
    values = sorted(np.random.default_rng(0).lognormal(0, 2, 40), reverse=True)
    boxes = list(squarified(values, Box(5, 5, 300, 200)))
    assert [box.width * box.height for box in boxes] == pytest.approx([60_000 * v / sum(values) for v in values])
    assert all(box.x + box.width <= 305.001 and box.y + box.height <= 205.001 for box in boxes)


def test_a_name_is_never_read_as_a_formula():
    chart = partial(plots.ranking, "Layers", [(r"$\nonsense{$ 模型", 1)], str)
    assert render(chart, 300, 200, Ink(), 2).pixels.shape == (400, 600, 3)
