import gc
import json
import weakref
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparsescope import Recipe, extract, read
from sparsescope.analysis import names as names_module
from sparsescope.analysis.names import inherit, names_of
from sparsescope.model import Options
from sparsescope.model.build import GraphBuilder
from sparsescope.model.weights import weights_of
from sparsescope.passes import parse_pass
from tests import nets
from tests.support import apply, each_shared, records, saved

FC, CONV, DEPTHWISE = "FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"


def chain(*steps):
    """Ops in a row, each given as its kind, its result's raw name and, for a layer, its filter's."""
    net = GraphBuilder()
    x = net.input("x", (1, 4))
    for kind, result, *weight in steps:
        constants = [net.constant(name, np.ones((4, 4), np.float32)) for name in weight]
        x = net.op(kind, [x, *constants], [net.tensor(result, (1, 4))])
    return net.model(x)


def torch(*parts):
    return "/".join(["__main__.Net", *(f"some.package.{part}" for part in parts)]) + ";"


def op_names(model):
    return [names_of(model).op(op) for op in model.ops.values()]


def weight_names(model):
    return [names_of(model).weight(weight) for weight in weights_of(model)]


def renamed(model, rename):
    graphs = (replace(g, tensors=tuple(replace(t, name=rename(t)) for t in g.tensors)) for g in model.subgraphs)
    return replace(model, subgraphs=tuple(graphs))


def blocks(count=2):
    """A float MLP with the names that litert-torch gives a transformer."""
    raw = {}
    for n in range(2 * count):
        path = torch("Llama_model", f"DecoderLayer_{n // 2}", "MLP_mlp", f"Linear_{('up', 'down')[n % 2]}")
        raw |= {f"w{n}": f"arith.constant{n}", f"y{n + 1}": path}
    return renamed(nets.mlp(widths=(64,) * (2 * count + 1)), lambda tensor: raw.get(tensor.name, tensor.name))


def pruned_layers(model, options):
    return [record.layer(model) for record in records(model, f"prune:sparsity=0.9,{options}") if record.applied]


BLOCK = ("LlamaModel_model", "LlamaDecoderLayer_7")
BERT = ("BertModel_bert", "BertEncoder_encoder", "BertLayer_0")
NORM = "m/batch_normalization/FusedBatchNormV3"
STYLES = {
    "keras 2, with strangers in fused names": {
        "conv2d": (CONV, f"m/re_lu/Relu;{NORM};m/dw_1/depthwise;m/conv2d/Conv2D1", "m/dw_1/depthwise"),
        "dw": (DEPTHWISE, f"{NORM};m/dw_1/depthwise;m/dw/depthwise", NORM),
        "dw_1": (DEPTHWISE, f"{NORM};m/dw_1/depthwise1", NORM),
        "dw_2": (DEPTHWISE, f"{NORM};m/dw_2/depthwise;m/dw_1/depthwise", NORM),
        "depthwise": (DEPTHWISE, NORM, NORM),
        "dense": (FC, "StatefulPartitionedCall:0", "m/dense/Tensordot/MatMul"),
    },
    "keras 3": {
        "stem_1": (CONV, "functional_1/stem_1/Relu;functional_1/stem_1/convolution", "arith.constant"),
        "head_1": (FC, "functional_1/head_1/MatMul;functional_1/head_1/Add", "tfl.pseudo_qconst3"),
        "softmax": ("SOFTMAX", "StatefulPartitionedCall_1:0"),
    },
    "slim": {
        "Conv2d_0": (CONV, "Net/Net/Conv2d_0/Relu6", "Net/Conv2d_0/weights_quant/FakeQuantWithMinMaxVars"),
        "unit/project": (CONV, "Net/Net/unit/project/BatchNorm/FusedBatchNorm", "w"),
    },
    "litert-torch": {
        "layers.7/attn/q": (FC, torch(*BLOCK, "Attention_attn"), torch(*BLOCK, "Attention_attn", "Linear_q")),
        "layers.7/attn/softmax": ("SOFTMAX", torch(*BLOCK, "Attention_attn") + "12"),
        "layers.7/mlp/up_proj": (
            FC,
            ";".join(torch(*BLOCK, "MLP_mlp", f"Linear_{name}") for name in ("up_proj", "gate_proj")),
            "arith.constant12",
        ),
        "lm_head/reshape": ("RESHAPE", torch("Linear_lm_head")),
        "lm_head": (FC, "serving_default_output_0_output", "arith.constant"),
    },
    "bert": {
        "layers.0/attention/key": (FC, torch(*BERT, "BertAttention_attention", "Linear_key"), ""),
        "layers.0/mlp/intermediate/dense": (FC, torch(*BERT, "BertIntermediate_intermediate", "Linear_dense"), ""),
        "layers.0/mlp/output/dense": (FC, torch(*BERT, "BertOutput_output", "Linear_dense"), ""),
    },
    "torchvision": {
        "conv1": (CONV, ";".join(torch(part) for part in ("ReLU_relu", "BatchNorm2d_bn1", "Conv2d_conv1")), ""),
        "layer1.0/conv2": (CONV, torch("Sequential_layer1", "BasicBlock_0", "Conv2d_conv2"), ""),
    },
    "jax": {
        "attn/q_einsum": (FC, "jit(f)/jit(main)/Toy/attn/q_einsum/BTD,NDH->BTNH/dot_general1", "arith.constant"),
        "Dense_0": (FC, "jax2tf_f/Toy/Dense_0/dot_general", "arith.constant1"),
    },
    "onnx": {
        "convolution_3": (CONV, "model/tf.math.add_2/Add;model/tf.nn.convolution_3/convolution", ""),
        "layer1.0/conv1": (CONV, "/layer1/layer1.0/conv1/Conv", ""),
        "convolution_1": (CONV, "onnx_tf_prefix_Relu_3;transpose_5;convolution_1;unknown_2", ""),
    },
    "one, and no names": {
        "conv": (CONV, "ofm", "ker"),
        "fc": (FC, "", ""),
        "fc_1": (FC, "17", "18"),
        "fc_2": (FC, "tfl.fully_connected", "tfl.pseudo_qconst"),
        "twin": ("TANH", "twin"),
        "twin_1": ("TANH", "twin"),
    },
}


@pytest.mark.parametrize("style", STYLES)
def test_each_converters_names_are_read(style):
    model = chain(*STYLES[style].values())
    assert op_names(model) == list(STYLES[style])
    assert weight_names(model) == [name for name, step in STYLES[style].items() if len(step) == 3]


def test_other_constants_and_the_ops_that_prepare_them_are_named_after_the_layer():
    model = renamed(nets.one_fc("fp16"), lambda tensor: "")
    assert {"fc", "fc/bias"} == set(weight_names(model))
    assert "fc/dequantize" in op_names(model)


def test_the_tree_is_in_execution_order_with_single_children_collapsed():
    model = chain((FC, "z/in/a/MatMul", ""), ("RESHAPE", ""), (FC, "z/in/b/MatMul", ""), (FC, "c/d/MatMul", ""))
    root = names_of(model).root
    assert [(m.name, m.path, len(m.ops)) for m in root.children] == [("z", ("z",), 3), ("c", ("c",), 1)]
    [only] = names_of(blocks()).root.children[:1]
    assert (only.name, only.path, only.children) == ("layers.0/mlp", ("layers.0", "mlp"), ())


def test_a_transformer_without_names_is_still_its_blocks():
    net = GraphBuilder()

    def op(kind, *inputs):
        weights = [net.constant("", np.ones((4, 4), np.float32))] if kind == FC else []
        return net.op(kind, [*inputs, *weights], [net.tensor("", (1, 4))])

    x = op(FC, net.input("", (1, 4)))
    for _ in range(2):
        x = op("ADD", x, op(FC, op("SOFTMAX", op(FC, x))))
        x = op("ADD", x, op(FC, op("GELU", op(FC, x))))
    root = names_of(net.model(x)).root
    assert len(root.ops) == 1
    assert [(block.name, [(m.name, len(m.ops)) for m in block.children]) for block in root.children] == [
        (f"layers.{n}", [("attention", 4), ("mlp", 4)]) for n in range(2)
    ]


def test_signatures_share_the_name_of_a_weight_and_not_those_of_ops():
    net, buffer = GraphBuilder(), None
    for _ in range(2):
        weight = net.constant("arith.constant", np.ones((4, 4), np.float32))
        buffer = buffer or weight.buffer
        inputs = [net.input("x", (1, 4)), net.update(replace(weight, buffer=buffer))]
        net.end_subgraph(net.op(FC, inputs, [net.tensor("m/dense/MatMul", (1, 4))]))
    model = net.model()
    assert (op_names(model), weight_names(model)) == (["dense", "dense@1"], ["dense", "dense"])
    assert "dense" in names_of(model).selectors(model.result(model.subgraphs[1].ops[0]))


def test_a_composites_body_is_below_it():
    net = GraphBuilder()
    options = Options("StableHLOCompositeOptions", {"name": "odml.rms_norm", "decomposition_subgraph_index": 1})
    net.end_subgraph(net.op("STABLEHLO_COMPOSITE", [net.input("x", (4,))], [net.tensor("", (4,))], options))
    model = net.model(net.op("RSQRT", [net.input("x", (4,))], [net.tensor("other/layer/Rsqrt", (4,))]))
    assert op_names(model) == ["rms_norm", "rms_norm/rsqrt"]


def assert_sound(model):
    names, ops = names_of(model), op_names(model)
    assert len(set(ops)) == len(ops)
    assert all(0 < len(name) <= 48 and name.isprintable() for name in ops + weight_names(model))
    first = {}
    for weight in weights_of(model):
        other = first.setdefault(names.weight(weight), weight)
        assert other is weight or (other.subgraph != weight.subgraph and other.tensor.buffer is weight.tensor.buffer)
    placed = [(op.id, module.path) for module in names.root.walk() for op in module.ops]
    assert sorted(placed) == sorted((op.id, names.module_of(op)) for op in model.ops.values())


WORDS = ["/", ";", ";;", ".", "_", "0", "@1", "\x1b", "\udcff", "a" * 70, "Conv2D", "MatMul", "a.Sequential_0", "->"]


@given(st.lists(st.lists(st.sampled_from([*WORDS, "a.B_1/" * 40]), max_size=9).map("".join), min_size=1))
def test_any_raw_names_give_sound_names(raw):
    for model in (nets.convnet("fp16"), nets.loop()):
        assert_sound(renamed(model, lambda tensor: raw[tensor.id % len(raw)]))


@each_shared("corpus/*.*[el]", leave_out=(".md",))
def test_real_models_have_sound_names(path):
    model = read(path)
    assert_sound(model)
    assert not [w for w in weights_of(model) if w.is_filter and "batch_norm" in names_of(model).weight(w)]


def test_names_outlast_passes_and_the_loss_of_raw_names():
    source = blocks()
    blank = renamed(source, lambda tensor: "")
    inherit(blank, source)
    result = apply(blank, "sparse-encode")
    assert set(weight_names(result)) == set(weight_names(source))
    new = set(op_names(result)) - set(op_names(source))
    assert {name.rpartition("/")[0] for name in new} == set(op_names(source)) <= set(op_names(result))
    assert "layers.1/mlp/up/densify" in new
    assert {names_of(result).module_of(op) for op in result.ops.values()} == {(f"layers.{n}", "mlp") for n in (0, 1)}


def test_passes_work_out_no_names_and_hold_no_model_in_between(monkeypatch):
    source = blocks()
    with monkeypatch.context() as patch:
        patch.setattr(names_module, "Naming", None)
        middle = parse_pass("sparse-encode").run(source).model
        result = parse_pass("densify").run(middle).model
    gone = weakref.ref(middle)
    del middle
    gc.collect()
    assert gone() is None
    assert op_names(result) == op_names(source)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("only=layers.1/mlp/up", ["layers.1/mlp/up"]),
        ("only=layers.1", ["layers.1/mlp/up", "layers.1/mlp/down"]),
        ("only=*/down,skip=layers.[1-9]", ["layers.0/mlp/down"]),
        ("only=arith.constant0", ["layers.0/mlp/up"]),
    ],
)
def test_passes_select_by_layer_module_glob_and_raw_name(options, expected):
    assert pruned_layers(blocks(), options) == expected


def test_a_shared_bias_does_not_select_another_layer():
    model = blocks()
    [graph] = model.subgraphs
    ops = tuple(op.with_input(2, graph.ops[0].inputs[2]) for op in graph.ops)
    model = replace(model, subgraphs=(replace(graph, ops=ops),))
    assert pruned_layers(model, "only=layers.0/mlp/up*") == ["layers.0/mlp/up"]


@pytest.mark.parametrize(("version", "count"), [(1, 1), (2, 4)])
def test_a_stored_glob_matches_no_more_than_it_did(version, count):
    model = nets.changed(blocks(), "arith.constant0", name="layers")
    steps = [{"name": "prune", "options": {"sparsity": 0.9, "only": ["layers*"]}}]
    recipe = Recipe.from_json(json.dumps({"version": version, "passes": steps}))
    [step] = Recipe.from_json(recipe.to_json()).passes
    assert sum(record.applied for record in step.run(model).records) == count


def test_extract_takes_layers_and_modules(tmp_path):
    assert extract(blocks(), tmp_path / "a.npy", ["layers.1/mlp/up"]) == ["layers.1/mlp/up"]
    keys = extract(blocks(), tmp_path / "a.npz", ["layers.0"])
    assert keys == [f"layers.0/mlp/{name}" for name in ("up", "up/bias", "down", "down/bias")]


def test_inspect_gives_layer_names(cli, tmp_path):
    path = saved(blocks(), tmp_path / "m.tflite")
    assert "  layers.1/mlp/down  " in cli("inspect", path)[1]
    first = json.loads(cli("inspect", path, "--json")[1])["weights"][0]
    assert (first["layer"], first["name"]) == ("layers.0/mlp/up", "arith.constant0")
