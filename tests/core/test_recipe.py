import json

import pytest

from sparsescope.errors import PassError
from sparsescope.passes import PASSES, Prune, SparseEncode, parse_pass, spec_of
from sparsescope.passes.base import selector
from sparsescope.recipe import Recipe, Step
from sparsescope.sparse import Block
from sparsescope.targets import LITERT, LITERT_CPU, MICRO
from tests import nets
from tests.support import apply, records

# As format version 1 was released. It must open, whole, for ever.
VERSION_1 = """{"version": 1, "target": "micro", "passes": [
  {"name": "prune", "enabled": false,
   "options": {"sparsity": 0.8, "block": "1x4", "pattern": "", "only": [], "skip": ["a,b"]}},
  {"name": "sparse-encode", "enabled": true, "options": {"strategy": "converter", "block": null, "min_sparsity": 0.3,
    "min_block_ratio": null, "direct_only": false, "fix_batch": false, "only": ["w*"], "skip": []}},
  {"name": "trim-channels", "options": {"hybrid_inputs": true}}, {"name": "shuffle", "options": {"fix_batch": false}},
  {"name": "densify"}, {"name": "decompose-hybrid"}, {"name": "fold-dequantize"}, {"name": "split-state"},
  {"name": "unshuffle"}]}"""


def test_version_1_opens_whole_and_saves_again(tmp_path):
    recipe = Recipe.from_json(VERSION_1)
    assert recipe.target is MICRO
    assert recipe.steps[0] == Step(
        Prune(sparsity=0.8, block=Block(1, 4), skip=("raw:a,b",), fit=False, tables=False), enabled=False
    )
    assert recipe.passes[0] == SparseEncode(strategy="converter", only=("raw:w*",), hybrid=True, tables=False)
    assert len(recipe.steps) == 9
    recipe.save(tmp_path / "r.json")
    assert Recipe.load(tmp_path / "r.json") == recipe


@pytest.mark.parametrize(
    ("version", "target", "expected"),
    [
        (1, {"target": "litert"}, Recipe((Step(SparseEncode(hybrid=True, tables=False), False),), LITERT_CPU)),
        (1, {}, Recipe((Step(SparseEncode(hybrid=True, tables=False), False),))),
        (2, {"target": "litert"}, Recipe((Step(SparseEncode(), False),), LITERT)),
    ],
)
def test_version_1_keeps_its_meaning_and_version_2_is_written(version, target, expected):
    document = {"version": version, **target, "passes": [{"name": "sparse-encode", "enabled": False}]}
    assert Recipe.from_json(json.dumps(document)) == expected
    assert json.loads(expected.to_json())["version"] == 2
    assert Recipe.from_json(expected.to_json()) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_recipes_as_windows_editors_save_them(tmp_path, encoding):
    (tmp_path / "r.json").write_text(VERSION_1, encoding, newline="\r\n")
    assert Recipe.load(tmp_path / "r.json") == Recipe.from_json(VERSION_1)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"passes": []}, "lacks the key 'version'"),
        ({"version": 3, "steps": 1}, "version: 3 is newer"),
        ({"version": 0, "passes": []}, "version: must be from 1"),
        ({"version": 1, "pases": []}, "unknown key 'pases'; did you mean passes"),
        ({"version": 1, "passes": [], "target": "gpu"}, "target: there is no target 'gpu'"),
        ({"version": 1, "passes": [{"name": "prun"}]}, r"passes\[0\].name: .*did you mean prune"),
        ({"version": 1, "passes": [{"name": "prune", "options": {"sparsity": [1]}}]}, r"options: sparsity cannot be"),
        ({"version": 1, "passes": [{"name": "prune", "enabled": 0}]}, r"'enabled' in passes\[0\]"),
    ],
)
def test_errors_name_the_key(document, words):
    with pytest.raises(PassError, match=words):
        Recipe.from_json(json.dumps(document))


@pytest.mark.parametrize(
    "step", [*(kind() for kind in PASSES.values()), Prune(pattern="2:4", skip=("a,b\\", " x=y:0"))]
)
def test_specs_round_trip(step):
    assert parse_pass(spec_of(step)) == step


def test_each_pass_is_listed_under_its_own_name():
    assert [kind.name for kind in PASSES.values()] == list(PASSES)


def test_specs_as_people_type_them():
    assert parse_pass("Prune: sparsity = 80% , block=1X4,") == Prune(sparsity=0.8, block=Block(1, 4))
    assert parse_pass("sparse_encode:direct-only=yes") == SparseEncode(direct_only=True)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("prune:sparsity=0,8", "write '8' as key=value"),
        ("prune:sparse=1", "did you mean sparsity"),
        ("prune:block=1,block=2", "block"),
    ],
)
def test_bad_specs_name_the_cause(spec, words):
    with pytest.raises(PassError, match=words):
        parse_pass(spec)


@pytest.mark.parametrize("name", ["w1", "", "a[0]*", "\udcff"])
def test_a_selector_names_one_tensor_whatever_it_is_called(name):
    model = nets.changed(nets.mlp(), "w0", name=name)
    tensor = model.subgraphs[0].tensors[1]
    found = records(model, parse_pass(spec_of(SparseEncode(skip=(selector(model, tensor),)))))
    assert [record.applied for record in found] == [False, True, True]


@pytest.mark.parametrize("option", ["only", "skip"])
def test_a_glob_that_matches_nothing_is_an_error_that_offers_names(option):
    model = nets.changed(nets.mlp(), "w1", name="dense_2/kernel")
    for glob in ("dense_", "dense2/*"):
        with pytest.raises(
            PassError, match=f"prune: {option}=dense.* matches no tensor; the nearest names are dense_2"
        ):
            apply(model, f"prune:{option}=w0,{option}={glob}")


@pytest.mark.parametrize("name", ["w1", "b1", "y2"])
@pytest.mark.parametrize("earlier", [(), ("sparse-encode",)])
def test_a_layer_goes_by_the_names_of_its_weights_its_bias_and_its_result(name, earlier):
    found = records(apply(nets.mlp(), *earlier), f"prune:sparsity=0.9,skip={name}")
    assert [record.subject for record in found if not record.applied] == ["w1"]


def test_a_glob_may_name_a_tensor_that_an_earlier_pass_removed():
    assert "DEQUANTIZE" not in nets.kinds(apply(nets.mlp("fp16"), "fold-dequantize", "prune:skip=w0_float"))
