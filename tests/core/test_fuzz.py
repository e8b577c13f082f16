"""Mutated models, recipes and specs give a result or a clear error, and nothing else.

Set HYPOTHESIS_PROFILE=long for a long run.
"""

import contextlib
import struct
from dataclasses import replace
from functools import cache

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsescope.analysis import heatmap
from sparsescope.analysis.configs import block_configs
from sparsescope.analysis.describe import describe_model, describe_op, describe_tensor
from sparsescope.analysis.statistics import statistics
from sparsescope.errors import SparsescopeError
from sparsescope.findings import inspect
from sparsescope.formats import parse
from sparsescope.model import DType
from sparsescope.model.graph import Attachment
from sparsescope.model.weights import weights_of
from sparsescope.passes import PASSES, parse_pass, spec_of
from sparsescope.pipeline import run_pipeline
from sparsescope.recipe import Recipe
from sparsescope.targets import LITERT, TARGETS
from sparsescope_viewer.graph.diagram import Diagram
from sparsescope_viewer.graph.groups import root_of
from sparsescope_viewer.graph.outline import Outline
from sparsescope_viewer.state.scene import Scene, Side
from tests import nets
from tests.core.test_recipe import VERSION_1
from tests.support import apply, to_bytes

EXAMPLES = settings().max_examples * 4
clear_error = contextlib.suppress(SparsescopeError)


@cache
def seeds():
    """Each model's bytes, and the positions in them that are not weights."""
    models = [
        apply(nets.mlp("hybrid-pc", (32, 16, 16), 0.9, (1, 16)), "sparse-encode"),
        apply(nets.one_fc("fp16", (16, 32), 0.95), "sparse-encode"),
        apply(nets.one_fc("int8", (16, 32), 0.97), "sparse-encode"),
        apply(nets.one_fc(shape=(16, 4)), "shuffle"),
        replace(nets.two_rnns(), attachments=(Attachment("labels", b"cat"),)),
        nets.convnet("int8-pc"),
        nets.convnet("weight-only"),
        nets.loop("hybrid4"),
    ]
    found = []
    for content in map(to_bytes, models):
        is_structure = np.ones(len(content), bool)
        for weight in weights_of(parse(content)):
            if (data := weight.tensor.buffer.data.tobytes()) and len(data) > 16:
                is_structure[content.index(data) :][: len(data)] = False
        found.append((content, np.flatnonzero(is_structure)[8:]))
    return found


def mutated(seed):
    rng = np.random.default_rng(seed)
    content, positions = seeds()[rng.integers(len(seeds()))]
    data = bytearray(content)
    for position in rng.choice(positions, rng.choice([1, 1, 2, 4])):
        if rng.random() < 0.5:
            data[position] = rng.choice([0, 1, 2, 3, 9, 127, 255, data[position] ^ 1, rng.integers(256)])
        else:
            value = rng.choice([-1, 0, 1, 2, 3, 4, 5, 16, 1 << 16, (1 << 31) - 1, -(1 << 31)])
            struct.pack_into("<i", data, min(position // 4 * 4, len(data) - 4), value)
    return bytes(data)


def exercise(content):
    """Everything that the window or the command line would do with a model. Returns whether it opened."""
    try:
        model = parse(content)
    except SparsescopeError:
        return False
    side = Side.of(model)
    outline = Outline(Scene.of(side, model), 0, is_folded=True)
    root = root_of(outline)
    Diagram(outline, root, {group.key for group in root.walk()})
    describe_model(model)
    for op in model.ops.values():
        describe_op(model, op)
    for tensor in model.tensors.values():
        describe_tensor(model, tensor)
    for target in TARGETS:
        inspect(model, target)
    for weight in weights_of(model):
        with clear_error:
            sheet = heatmap.sheet_of(weight)
            heatmap.render(sheet, heatmap.Mode.VALUES, (8, 8))
            statistics(sheet.numbers)
            block_configs(model, weight, LITERT)
    for spec in [*PASSES, "prune:pattern=channels", "prune:pattern=2:4"]:
        with clear_error:
            written = run_pipeline(model, [spec]).image().tobytes()
            assert len(parse(written).subgraphs) == len(model.subgraphs)
    return True


@settings(max_examples=EXAMPLES)
@given(st.integers(0, 1 << 32))
def test_mutated_models(seed):
    with np.errstate(all="ignore"):
        exercise(mutated(seed))


def test_most_mutations_get_past_the_reader():
    """Otherwise the run above would try nothing but the reader."""
    with np.errstate(all="ignore"):
        assert sum(exercise(mutated(seed)) for seed in range(60)) > 15


def test_a_dequantized_tensor_that_a_second_op_also_writes():
    model = nets.mlp("weight-only")
    graph = model.subgraphs[0]
    first = replace(graph.ops[1], outputs=graph.ops[2].outputs)
    assert exercise(to_bytes(replace(model, subgraphs=(replace(graph, ops=(graph.ops[0], first, *graph.ops[2:])),))))


def test_a_pointwise_filter_of_a_type_without_numbers():
    assert exercise(to_bytes(nets.changed(nets.convnet("weight-only"), "w2", dtype=DType.STRING)))


def edits_of(text):
    insert = st.sampled_from(
        ["", "null", "[", "{}", '"', "1e999", "-1", "\\", ",", "=", ":", "9" * 5000, "\0", "[]", "²"]
    )
    cut = st.tuples(st.integers(0, len(text)), st.integers(0, 8), insert | st.text(max_size=3))
    return cut.map(lambda edit: text[: edit[0]] + edit[2] + text[edit[0] + edit[1] :])


@settings(max_examples=EXAMPLES)
@given(edits_of(VERSION_1))
def test_mutated_recipes(text):
    with clear_error:
        recipe = Recipe.from_json(text)
        assert Recipe.from_json(recipe.to_json()) == recipe


@settings(max_examples=EXAMPLES)
@given(edits_of("prune:sparsity=0.8,block=1x4,only=w*,skip=[a-z]") | edits_of("prune:pattern=2:4"))
def test_mutated_specs(text):
    with clear_error:
        step = parse_pass(text)
        assert parse_pass(spec_of(step)) == step
        step.run(nets.one_fc())
