import json
import re
import zipfile
from html.parser import HTMLParser

import numpy as np
import pytest

from sparsescope.formats import read
from sparsescope.passes import PASSES
from tests import nets
from tests.support import apply, each_shared, saved


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(nets.mlp(), tmp_path / "m.tflite")


def test_inspect(cli, model):
    status, out, _ = cli("inspect", model, "--json")
    report, values = json.loads(out), nets.named(nets.mlp(), "w0").values()
    expected = {"subgraph": 0, "index": 1, "name": "w0", "dtype": "float32", "shape": [64, 64], "elements": 4096}
    assert status == 0
    assert report["weights"][0].items() >= (expected | {"zeros": int((values == 0).sum())}).items()
    assert {finding["severity"] for finding in report["findings"]} == {"advice"}
    assert "unstructured" in cli("inspect", model, "--target", "micro")[1]


def test_optimize_reports_what_it_did_and_what_checked_it(cli, model):
    status, out, _ = cli("optimize", model, "-o", "out.tflite", "--pass", "sparse-encode", "--json")
    report = json.loads(out)
    assert (status, report["verification"]["status"]) == (0, "passed")
    assert report["bytes_after"] == model.with_name("out.tflite").stat().st_size
    assert [record["applied"] for record in report["passes"][0]["records"]] == [True] * 3
    assert report["cost"]["after"]["gzipped_bytes"] < report["bytes_after"]


def test_a_pass_with_nothing_to_do_says_why_and_the_file_is_written(cli, model):
    status, out, _ = cli("optimize", model, "-o", "out.circle", "--pass", "densify")
    assert (status, "no tensor is sparse" in out, read("out.circle").format) == (0, True, "circle")


def test_a_failed_check_exits_1_and_writes_nothing(cli, model):
    broken = apply(nets.one_fc("int8"), "sparse-encode", target="litert-cpu")
    detour, fc = list(broken.ops.values())[1:]
    graph = broken.subgraphs[0]
    ops = (graph.ops[0], fc.with_input(1, detour.inputs[0]))
    saved(nets.replace(broken, subgraphs=(nets.replace(graph, ops=ops),)), model)
    status, _, err = cli("optimize", model, "-o", "out.tflite")
    assert (status, "nothing was written" in err) == (1, True)
    assert not model.with_name("out.tflite").exists()


def test_compare(cli, model):
    for spec, status in (("sparse-encode", 0), ("prune:sparsity=0.9", 1)):
        saved(apply(nets.mlp(), spec), model.with_name("b.tflite"))
        found, out, _ = cli("compare", model, "b.tflite", "--json")
        assert (found, json.loads(out)["same"]) == (status, not status)


@each_shared("cases/sparse/broken/*.tflite")
def test_compare_exits_1_for_each_broken_case(cli, path):
    assert cli("compare", path.parent.parent / path.name, path)[0] == 1


def test_extract_decodes_and_keeps_names_apart(cli, model):
    source = nets.changed(nets.changed(nets.mlp("hybrid"), "w1", name="w0"), "w2", name="/../../evil")
    saved(apply(source, "sparse-encode"), model)
    assert cli("extract", model, "-o", "all.npz")[0] == 0
    arrays = np.load("all.npz")
    assert len(arrays) == 6
    np.testing.assert_array_equal(arrays["w0"], nets.named(source, "w0").values())
    assert not any(".." in name or name.startswith("/") for name in zipfile.ZipFile("all.npz").namelist())
    assert cli("extract", model, "-o", "one.npy", "--tensor", "*evil", "--dequantize")[0] == 0
    np.testing.assert_allclose(np.load("one.npy"), nets.named(nets.mlp(), "w2").values(), atol=0.01)


def test_report_is_one_file_with_names_as_text(cli, model):
    saved(nets.changed(nets.mlp(), "w0", name='<script>alert("x")</script>'), model)
    assert cli("report", model, "-o", "r.html", "--pass", "sparse-encode")[0] == 0
    page, tags = model.with_name("r.html").read_text("utf-8"), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert "script" not in dict(tags)
    assert {attributes["src"][:10] for tag, attributes in tags if tag == "img"} == {"data:image"}
    assert page.count('alt="Zeros"') == 3
    headings = re.findall("<h2>(.*?)</h2>", page)
    assert headings[:3] == ["Verdict", "Bytes, time and memory, after the passes", "What the passes did"]
    assert headings[3:] == [f"{title}, after the passes" for title in ("Findings", "Figures", "Weights")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("inspect absent.tflite", "No such file"),
        ("inspect m.tflite --target gpu", "choose from litert"),
        ("optimise m.tflite -o x.tflite", "no command 'optimise'"),
        ("optimize m.tflite", "-o"),
        ("optimize m.tflite -o x.onnx", ".tflite or .circle"),
        ("optimize m.tflite -o x.tflite --pass sparse", "did you mean sparse-encode"),
        ("optimize m.tflite -o x.tflite --pass shuffle", "only a .circle file"),
        ("optimize m.tflite -o x.tflite --recipe m.tflite", "not valid JSON"),
        ("optimize m.tflite -o x.tflite --inputs m.tflite", ".npy or .npz"),
        ("extract m.tflite -o x.npy", "holds one tensor"),
        ("extract m.tflite -o x.npz --tensor nope", "no constant tensor 'nope'"),
        ("report m.tflite -o m.tflite", ".html"),
    ],
)
def test_bad_usage_exits_2_with_one_line(cli, model, words, cause):
    status, out, err = cli(*words.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert list(model.parent.iterdir()) == [model]


def test_help_lists_every_pass_with_its_options(cli, capsys):
    with pytest.raises(SystemExit):
        cli("optimize", "--help")
    out = capsys.readouterr().out
    assert all(f"  {name}:" in out for name in PASSES)
    assert "strategy=smallest|converter" in out
