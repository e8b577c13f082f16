"""trim-channels on attention and feed-forward blocks, against LiteRT."""

import json
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from sparsescope.findings.advice import advice
from sparsescope.findings.units import head_boundaries, pattern_in
from sparsescope.formats import parse
from sparsescope.model.graph import Signature
from sparsescope.model.weights import weights_of
from sparsescope.passes.trim.units import units_of
from sparsescope.targets import LITERT
from tests.core.passes.attention_nets import DEPTH, HEADS, TOKENS, WIDTH, Mover, attention, feed_forward
from tests.core.passes.test_trim_rules import resized, trimmed
from tests.core.passes.trim_nets import dense, ignoring
from tests.nets import kinds, named
from tests.support import SHARED, apply, assert_close, error, litert, needs_shared, reasons, to_bytes

FORMS = {
    "plain": {},
    **{kind: {"fused": kind} for kind in ("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V")},
    "rotary": {"rotary": True},
    "grouped": {"groups": 2, "rotary": True},
    "grouped and fused": {"groups": 2, "fused": "SPLIT_V"},
}


def block(kind="float", masked="output", **form):
    net = Mover(kind)
    return net.model(attention(net, masked, **form))


def heads_left(model):
    return named(model, "output").shape[1] / DEPTH


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kind", "masked"),
    [
        *(("float", masked) for masked in ("output", "value", "value weights", "gate")),
        *(("int8-pc", masked) for masked in ("output", "value")),
        ("hybrid-pc", "value"),
        ("fp16", "output"),
    ],
)
def test_a_masked_head_goes_from_all_four_matrices(form, kind, masked):
    model, groups = block(kind, masked, **FORMS[form]), FORMS[form].get("groups", HEADS)
    result = trimmed(model)
    for name in ("qkv", "output") if "fused" in FORMS[form] else ("query", "key", "value", "output"):
        assert named(result, name).elements * groups == named(model, name).elements * (groups - 1)


def test_a_head_without_queries_still_averages_its_values():
    assert heads_left(trimmed(block(masked="query"))) == HEADS


@pytest.mark.parametrize("masked", ["output", "value weights"])
def test_a_hybrid_projection_keeps_a_head_that_is_not_zero(masked):
    assert heads_left(trimmed(block("hybrid-pc", masked))) == HEADS


@pytest.mark.parametrize("source", ["constant", "input"])
def test_a_bias_per_head_that_layers_share_does_not_tie_their_heads(source):
    net, shape = Mover(shape=(1, 12, WIDTH)), (1, HEADS, 12, 12)
    bias = net.operand(*shape) if source == "constant" else net.data(shape, "bias")
    net.x = attention(net, bias=bias)
    result = trimmed(net.model(attention(net, "nothing", bias=bias)))
    assert [t.shape[1] // DEPTH for t in result.tensors.values() if t.name == "output"] == [HEADS - 1, HEADS]


def test_heads_that_are_merged_with_a_batch_are_still_units():
    net = Mover(shape=(2, TOKENS, WIDTH))
    x = net.transpose(net.reshape(net.linear(net.x, "value", dense((32, WIDTH))), (2, TOKENS, 4, 8)), (0, 2, 1, 3))
    x = net.reshape(net.reshape(net.reshape(x, (8, TOKENS, 8)), (2, 4, TOKENS, 8)), (8, TOKENS, 8))
    x = net.transpose(net.reshape(net.matmul(x, x, adj_x=True), (2, 4, 8, 8)), (0, 2, 1, 3))
    (tied,) = units_of(net.model(net.linear(net.reshape(x, (2, 8, 32)), "output", dense((WIDTH, 32)))))
    assert (tied.noun, tied.units) == ("head", 4)


def test_extents_that_are_merged_by_a_product_of_segments():
    net = Mover(shape=(1, 1, WIDTH), free=(0, 1))
    x = net.regroup_tail(net.linear(net.x, "first", dense((32, WIDTH))), 2, (4, 8), "packed")
    shape = net.integers("UNSORTED_SEGMENT_PROD", [net.shape_of(x), net.ints([0, 1, 2, 2]), net.ints(3)], (3,))
    model = net.model(net.linear(net.reshape(x, (1, 1, 32), by=shape), "output", ignoring((8, 32), slice(16))))
    result = trimmed(model)
    assert named(result, "first").shape == (16, WIDTH)
    assert error(resized(model, [(3, 7, WIDTH)]), resized(result, [(3, 7, WIDTH)])) <= 1e-5


def test_a_cache_that_is_an_input_keeps_its_heads():
    assert heads_left(trimmed(block(cache=True))) == HEADS


@pytest.mark.parametrize("shapes", ["packed", "joined"])
def test_shapes_that_are_computed_hold_at_any_batch_and_length(shapes):
    net = Mover(shape=(1, 1, WIDTH), free=(0, 1))
    model = net.model(attention(net, shapes=shapes))
    result = trimmed(model)
    assert heads_left(result) == HEADS - 1
    assert ("ADD" in kinds(result)) == (shapes == "joined")
    assert error(resized(model, [(3, 7, WIDTH)]), resized(result, [(3, 7, WIDTH)])) <= 1e-5


def test_a_stored_shape_that_is_only_a_placeholder_does_not_stop_it():
    model = block()
    (graph,) = model.subgraphs
    made = set(model.producers) - model.exposed
    tensors = [
        replace(t, shape=(1,) * 4, shape_signature=(-1,) * 4) if t.id in made and len(t.shape) == 4 else t
        for t in graph.tensors
    ]
    result = apply(replace(model, subgraphs=(replace(graph, tensors=tuple(tensors)),)), "trim-channels")
    assert heads_left(result) == HEADS - 1
    assert error(litert(model, False), litert(result, False)) <= 1e-5


def test_signatures_that_share_weights_are_cut_alike():
    net = Mover()
    first = net.end_subgraph(attention(net))
    net.x = net.data((1, 1, WIDTH))
    y = attention(net)
    shared = {
        tensor.name: tensor.buffer for tensor in first.tensors if tensor.name in ("query", "key", "value", "output")
    }
    second = net.end_subgraph(y)
    second = replace(second, tensors=tuple(replace(t, buffer=shared.get(t.name, t.buffer)) for t in second.tensors))
    graphs = {"prefill": first, "decode": second}
    signatures = [
        Signature(key, n, (("x", g.inputs[0]),), (("y", g.outputs[0]),)) for n, (key, g) in enumerate(graphs.items())
    ]
    model = net.model(subgraphs=(first, second), signatures=tuple(signatures))
    result = apply(model, "trim-channels")
    queries = [tensor for tensor in result.tensors.values() if tensor.name == "query"]
    assert [tensor.shape for tensor in queries] == [((HEADS - 1) * DEPTH, WIDTH)] * 2
    assert queries[0].buffer is queries[1].buffer
    for key, tokens in (("prefill", TOKENS), ("decode", 1)):
        runs = [Interpreter(model_content=to_bytes(m)).get_signature_runner(key) for m in (model, result)]
        assert error(*([run(x=dense((1, tokens, WIDTH)))["y"]] for run in runs)) <= 1e-5


@pytest.mark.parametrize("activation", ["GELU", "gated", "HARD_SWISH", "TANH"])
@pytest.mark.parametrize("kind", ["hybrid-pc", "hybrid4-pc"])
def test_neurons_that_are_zero_leave_a_hybrid_layer(kind, activation):
    net = Mover(kind)
    assert named(trimmed(net.model(feed_forward(net, net.x, activation, slice(0, 48, 3)))), "down").shape == (WIDTH, 48)


@pytest.mark.parametrize(("zero", "left"), [(7, 58), (60, 32)])
def test_packed_weights_keep_whole_bytes_and_their_kernel(zero, left):
    net = Mover("hybrid4-pc")
    assert named(trimmed(net.model(feed_forward(net, net.x, "GELU", slice(zero)))), "down").shape == (WIDTH, left)


def test_blockwise_weights_lose_whole_blocks_and_their_zero_scales():
    net, first = Mover(), dense((128, WIDTH))
    first[20:70] = 0
    hidden = net.apply("GELU", net.linear(net.x, "", net.blockwise("first", first), np.zeros(128)))
    model = net.model(net.linear(hidden, "", net.blockwise("down", dense((WIDTH, 128)))))
    result = apply(model, "trim-channels")
    assert (named(result, "first").shape, named(result, "down").shape) == ((96, WIDTH), (WIDTH, 96))
    # XNNPACK refuses the source, so it is compared with one that is only mended.
    mended = apply(model, "trim-channels:skip=down")
    assert named(mended, "first").shape == (128, WIDTH)
    assert error(litert(mended), litert(result)) <= 1e-5


@pytest.mark.parametrize("spec", ["trim-channels", "trim-channels:hybrid_inputs=true"])
def test_blocks_that_prevent_a_cut_are_named(spec):
    net, first = Mover(), dense((128, WIDTH))
    first[::2] = 0
    hidden = net.apply("GELU", net.linear(net.x, "", net.blockwise("first", first), np.zeros(128)))
    said = reasons(net.model(net.linear(hidden, "", net.blockwise("down", dense((WIDTH, 128))))), spec)
    assert "ignores 64 columns, but none of its int4 blocks of 32 is unused as a whole" in said
    assert "the layer that reads it ignores some channels, but none of its int4 blocks" in said
    assert "hybrid_inputs" not in said


def test_a_constant_side_of_a_matrix_product_is_cut():
    net, right = Mover(), dense((64, 16))
    right[::2] = 0
    model = net.model(net.matmul(net.linear(net.x, "first", dense((64, WIDTH))), net.constant("right", right)))
    assert named(trimmed(model), "right").shape == (32, 16)


@pytest.mark.parametrize(("is_zero", "left"), [(True, 32), (False, 64)])
def test_a_hybrid_matrix_product_loses_only_inputs_that_are_zero(is_zero, left):
    net, first, right = Mover("hybrid"), dense((64, WIDTH)), dense((64, 16))
    first[::2] *= 0 if is_zero else 30
    right[::2] = 0
    model = net.model(net.matmul(net.linear(net.x, "first", first, None), net.weights(right, name="right")))
    assert named(trimmed(model), "right").shape == (left, 16)


@pytest.mark.parametrize(("is_average", "left"), [(True, 16), (False, 32)])
def test_only_an_average_of_constants_is_constant(is_average, left):
    net, values = Mover(), dense((32, WIDTH))
    values[::2] = 0
    scores = net.matmul(net.x, net.x, adj_y=True)
    mixed = net.matmul(net.softmax(scores) if is_average else scores, net.linear(net.x, "value", values))
    assert named(trimmed(net.model(net.linear(mixed, "output", dense((8, 32))))), "value").shape == (left, WIDTH)


def test_the_parts_of_an_even_split_stay_equal():
    net = Mover()
    halves = net.split(net.linear(net.x, "first", dense((32, WIDTH))), 2, [16, 16])
    readers = [net.fc(half, ignoring((4, 16), slice(lost))) for half, lost in zip(halves, (8, 4), strict=True)]
    assert named(trimmed(net.model(*readers)), "first").shape == (24, WIDTH)


def test_a_squeeze_of_every_single_place_keeps_two_heads():
    net = Mover()
    x = net.squeeze(net.reshape(net.linear(net.x, "first", dense((32, WIDTH))), (1, TOKENS, 4, 8)))
    model = net.model(net.fc(net.reshape(x, (TOKENS, 32)), ignoring((8, 32), slice(8, None))))
    assert named(trimmed(model), "first").shape == (16, WIDTH)


@pytest.mark.parametrize("form", FORMS)
def test_zeroing_a_unit_on_all_of_its_axes_cuts_it(form):
    net = Mover()
    model = net.model(feed_forward(net, net.add(net.x, attention(net, "nothing", **FORMS[form])), "gated", []))
    heads, neurons = units_of(model)
    groups = FORMS[form].get("groups", HEADS)
    assert [(tied.noun, tied.units) for tied in (heads, neurons)] == [("head", groups), ("neuron", 64)]
    assert {(axis.weight.tensor.name, axis.axis) for axis in neurons.axes} == {("first", 0), ("up", 0), ("down", 1)}
    assert len(heads.axes) == (2 if "fused" in FORMS[form] else 4)
    zeroed = {}
    for weight, axis, units in heads.axes:
        values = weight.values().copy()
        np.moveaxis(values, axis, 0)[units == 0] = 0
        zeroed[weight.id] = weight.tensor.with_values(values)
    (graph,) = model.subgraphs
    result = trimmed(
        replace(model, subgraphs=(replace(graph, tensors=tuple(zeroed.get(t.id, t) for t in graph.tensors)),))
    )
    for weight, axis, units in heads.axes:
        assert result.tensors[weight.id].shape[axis] == np.count_nonzero(units)


def weight_named(model, name):
    return weights_of(model).stored[named(model, name).id]


@pytest.mark.parametrize(("groups", "label"), [(HEADS, "1 of 4 heads is zero"), (2, "1 of 2 groups of heads is zero")])
def test_the_pattern_counts_heads(groups, label):
    model = block(groups=groups)
    assert pattern_in(model, weight_named(model, "output")).label == label
    assert pattern_in(model, weight_named(model, "query")).label == "not pruned"


def test_the_advice_speaks_of_heads_and_neurons():
    net = Mover()
    model = net.model(feed_forward(net, net.add(net.x, attention(net)), "GELU", slice(256), neurons=512))
    said = " ".join(finding.message for finding in advice(model, LITERT))
    assert "(256 of 512 neurons are zero). Some neurons are never used" in said
    assert "Some heads are never used" in said


def test_head_boundaries():
    model = block(fused="SLICE")
    assert head_boundaries(model, weight_named(model, "output")) == {1: [8, 16, 24]}
    assert head_boundaries(model, weight_named(model, "qkv")) == {0: list(range(8, 96, 8))}


@needs_shared
def test_converted_transformers_lose_all_that_is_masked():
    folder = SHARED / "cases/heads"
    for name, case in json.loads((folder / "index.json").read_text()).items():
        model = parse((folder / name).read_bytes())
        result = apply(model, "trim-channels")
        before, after = (sum(w.tensor.elements for w in weights_of(m) if w.is_filter) for m in (model, result))
        assert before - after == case["removable"]
        assert_close(model, result)
