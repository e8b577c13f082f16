"""Shape rules and folded values, against what LiteRT computes."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from sparsescope.analysis.cost import multiply_adds, total_multiply_adds
from sparsescope.formats import read
from sparsescope.model import DType, Op, Options
from sparsescope.model.kinds import KINDS
from sparsescope.model.shapes import infer, stale
from sparsescope.progress import Cancelled, watched
from tests import nets
from tests.support import SHARED, each_shared, needs_shared, to_bytes

INT, BOOL = DType.INT32, DType.BOOL


def run(model, input_shapes=None):
    interpreter = Interpreter(
        model_content=model.origin.data.tobytes() if model.origin else to_bytes(model),
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    for tensor, shape in (input_shapes or {}).items():
        interpreter.resize_tensor_input(model.places[tensor][1], shape)
    interpreter.allocate_tensors()
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], np.zeros(details["shape"], details["dtype"]))
    interpreter.invoke()
    return interpreter


def assert_agrees(model, interpreter, input_shapes=None):
    """Whatever is claimed of the main subgraph is true."""
    shapes = infer(model, input_shapes)
    assert shapes.misfit is None
    for details in interpreter.get_tensor_details():
        tensors = model.subgraphs[0].tensors
        if details["index"] >= len(tensors) or (tensor := tensors[details["index"]]).id not in model.producers:
            continue
        where = model.op_label(model.producers[tensor.id])
        if tensor.id not in shapes.unknown:
            assert shapes.of(tensor) == tuple(details["shape"]), where
        if tensor.id in shapes.values and shapes.values[tensor.id].size:
            np.testing.assert_array_equal(shapes.values[tensor.id], interpreter.get_tensor(details["index"]), where)
    return shapes


def ints(*values):
    return np.array(values, np.int32)


def one(value, dtype=np.int32):
    return np.array(value, dtype)


def floats(*values):
    return np.array(values, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def case(kind, *inputs, table=None, results=(DType.FLOAT32,), **options):
    """A model of one op, whose results have no stored shape. A tuple is the shape of a float input."""
    net = nets.Net()
    operands = [
        net.input(f"x{n}", x) if isinstance(x, tuple) else None if x is None else net.constant(f"c{n}", x)
        for n, x in enumerate(inputs)
    ]
    outputs = [net.tensor(f"y{n}", (), dtype) for n, dtype in enumerate(results)]
    table = table or (kind.title().replace("_", "") if options else None)
    version = 2 if kind == "BROADCAST_TO" else 1
    net.op(kind, operands, outputs, Options(f"{table}Options", options) if table else None, version=version)
    return pytest.param(net.model(*outputs), id=kind)


def folding(kind, *inputs, results=(INT,), **options):
    return case(kind, *inputs, results=results, **options)


IMAGE, GRID = (2, 9, 8, 4), np.arange(24, dtype=np.int32).reshape(2, 3, 4)
LEFT, RIGHT, FLAGS = ints(-7, 7, 3, 0), ints(2, -2, 3, 5), np.array([True, False, False, True])
REALS = floats(-2.5, 0.5, 1.5, 7.1)
PAIR = (DType.FLOAT32, DType.FLOAT32)
STRIDED = {"stride_h": 2, "stride_w": 3}
POOL = {"table": "Pool2D", "filter_height": 3, "filter_width": 2, **STRIDED}
SHAPED = [
    case("CONV_2D", IMAGE, ones(5, 3, 2, 4), ones(5), table="Conv2D", padding="SAME", **STRIDED),
    case("CONV_2D", IMAGE, ones(6, 3, 2, 2), ones(6), table="Conv2D", padding="VALID", dilation_h_factor=2, **STRIDED),
    case("DEPTHWISE_CONV_2D", IMAGE, ones(1, 3, 2, 8), ones(8), table="DepthwiseConv2D", padding="VALID", **STRIDED),
    case("CONV_3D", (1, *IMAGE), ones(2, 3, 2, 4, 5), table="Conv3D", padding="VALID", stride_d=1, **STRIDED),
    case("TRANSPOSE_CONV", ints(2, 18, 24, 5), ones(5, 3, 3, 4), IMAGE, padding="SAME", **STRIDED),
    case("FULLY_CONNECTED", IMAGE, ones(3, 8), None, keep_num_dims=False),
    case("FULLY_CONNECTED", IMAGE, ones(3, 4), None, keep_num_dims=True),
    case("BATCH_MATMUL", (3, 1, 4, 2), (5, 6, 4), table="BatchMatMul", adj_x=True, adj_y=True),
    case("MAX_POOL_2D", IMAGE, padding="VALID", **POOL),
    case("AVERAGE_POOL_2D", IMAGE, padding="SAME", **POOL),
    case("ADD", (3, 1, 2), (4, 1), table="Add"),
    case("PRELU", IMAGE, ones(1, 4)),
    case("BITCAST", (3, 2), results=[DType.UINT8]),
    case("MEAN", IMAGE, ints(-1, 1, 1), table="Reducer", keep_dims=True),
    case("ARG_MAX", IMAGE, one(-2), results=[INT], output_type="INT32"),
    case("TOPK_V2", IMAGE, one(2), results=[DType.FLOAT32, INT]),
    case("SEGMENT_SUM", (3, 2), ints(0, 0, 1)),
    case("UNSORTED_SEGMENT_SUM", (3, 2), ints(0, 2, 1), one(5)),
    case("RFFT2D", (3, 4, 8), ints(4, 16), results=[DType.COMPLEX64]),
    case("NON_MAX_SUPPRESSION_V4", (6, 4), (6,), one(3), one(0.5, "f"), one(0, "f"), results=[INT, INT]),
    case("GATHER", IMAGE, ints([0, 1, 2], [2, 1, 0]), axis=2, batch_dims=1),
    case("EMBEDDING_LOOKUP", ints(1, 0, 1), ones(2, 5)),
    case("SCATTER_ND", ints([1], [3]), (2, 3), ints(5, 3)),
    case("SPARSE_TO_DENSE", ints(1, 3), ints(6), (2,), one(0, "f"), validate_indices=False),
    case("ONE_HOT", GRID, one(5), one(1, "f"), one(0, "f"), axis=-1),
    case("MIRROR_PAD", (3, 4), ints([1, 2], [0, 3]), mode="REFLECT"),
    case("DILATE", (3, 4), ints(2, 3), one(0, "f")),
    case("MATRIX_DIAG", (2, 3)),
    case("DYNAMIC_UPDATE_SLICE", (4, 3), (1, 3), ints(2, 0)),
    case("RESHAPE", IMAGE, new_shape=(-1, 16)),
    case("RESHAPE", (0, 6), ints(0, -1, 2)),
    case("RESIZE_BILINEAR", IMAGE, ints(5, 7), align_corners=False),
    case("SPACE_TO_DEPTH", (1, 4, 6, 3), block_size=2),
    case("DEPTH_TO_SPACE", IMAGE, block_size=2),
    case("SPACE_TO_BATCH_ND", IMAGE, ints(2, 3), ints([1, 0], [2, 2])),
    case("BATCH_TO_SPACE_ND", (6, 5, 4), ints(3), ints([1, 2])),
]
FOLDED = [
    *(folding(kind, LEFT, RIGHT, table=kind.title()) for kind in ("ADD", "SUB", "MUL", "DIV")),
    *(folding(kind, LEFT, RIGHT) for kind in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM")),
    *(case(kind, REALS, floats(0.3)) for kind in ("FLOOR_DIV", "FLOOR_MOD")),
    *(case(kind, REALS) for kind in ("ABS", "NEG", "SIGN", "CEIL", "FLOOR", "ROUND", "SQUARE")),
    case("SQRT", abs(REALS)),
    *(
        case(kind, LEFT, RIGHT, results=[BOOL])
        for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    ),
    *(case(kind, FLAGS, np.roll(FLAGS, 1), results=[BOOL]) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    case("LOGICAL_NOT", FLAGS, results=[BOOL]),
    *(folding(k, GRID + 1, ints(-1), table="Reducer") for k in ("SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")),
    case("UNSORTED_SEGMENT_PROD", ints(2, 3, 4, 5), ints(0, 2, 2, -1), one(4), results=[INT]),
    *(case(k, GRID > 5, ints(2), table="Reducer", results=[BOOL]) for k in ("REDUCE_ANY", "REDUCE_ALL")),
    folding("SELECT", FLAGS[:2], GRID, -GRID),
    folding("SELECT_V2", FLAGS, GRID, one(9)),
    folding("CAST", REALS),
    folding("SHAPE", IMAGE, out_type="INT32"),
    folding("RANK", IMAGE),
    folding("ZEROS_LIKE", GRID),
    folding("FILL", ints(2, 3), one(7)),
    folding("RANGE", one(9), one(1), one(-3)),
    case("RANGE", one(0.1, "f"), one(2, "f"), one(0.1, "f")),
    folding("BROADCAST_ARGS", ints(3, 1, 2), ints(4, 1)),
    folding("BROADCAST_TO", LEFT, ints(2, 4)),
    folding("TILE", GRID, ints(1, 2, 2)),
    folding("GATHER", GRID, ints(2, 0), axis=-2),
    folding("GATHER_ND", GRID, ints([1, 2], [0, 1], [1, 0])),
    folding("CONCATENATION", GRID, GRID[:, :1], axis=-2),
    folding("PACK", LEFT, RIGHT, axis=-1, values_count=2),
    folding("PAD", LEFT, ints([1, 2])),
    folding("PADV2", LEFT, ints([1, 2]), one(9)),
    folding("RESHAPE", GRID, ints(3, -1)),
    folding("SQUEEZE", GRID[:1, :1], squeeze_dims=(-2,)),
    folding("EXPAND_DIMS", GRID, one(-1)),
    folding("TRANSPOSE", GRID, ints(2, 0, 1)),
    folding("REVERSE_V2", GRID, ints(1)),
    folding("SLICE", GRID, ints(1, 1, 0), ints(1, -1, 3)),
    folding("STRIDED_SLICE", GRID, ints(-1, 9, 1), ints(0, 0, -1), ints(1, -2, 1), shrink_axis_mask=1, end_mask=2),
    folding(
        "STRIDED_SLICE",
        GRID,
        ints(0, 0, 3),
        ints(0, 0, 3),
        ints(1, 1, 2),
        new_axis_mask=1,
        ellipsis_mask=2,
        begin_mask=4,
    ),
    folding("STRIDED_SLICE", LEFT, ints(1), ints(2), ints(1), offset=True),
    folding("SPLIT", one(-1), GRID, num_splits=2, results=[INT, INT]),
    folding("SPLIT_V", GRID, ints(-1, 1), one(2), num_splits=2, results=[INT, INT]),
    folding("UNPACK", GRID, num=3, axis=-2, results=[INT] * 3),
    case("WHERE", GRID > 20, results=[DType.INT64]),
]


@pytest.mark.parametrize("model", SHAPED)
def test_a_rule_gives_the_runtimes_shape(model):
    assert not assert_agrees(model, run(model)).unknown


@pytest.mark.parametrize("model", FOLDED)
def test_a_rule_folds_to_the_runtimes_values(model):
    assert set(assert_agrees(model, run(model)).values) == set(model.subgraphs[0].outputs)


def test_every_folding_rule_is_tried():
    assert {param.id for param in FOLDED} == {name for name, kind in KINDS.items() if kind.fold}


@pytest.mark.parametrize(
    "model",
    [
        case("CONV_2D", (1, 1, 1, 4), ones(5, 3, 3, 4), ones(5), table="Conv2D", padding="VALID", **nets.STRIDES),
        case("FULLY_CONNECTED", (1, 7), ones(3, 4), None, keep_num_dims=True),
        case("RESHAPE", IMAGE, ints(5, -1)),
        case("ADD", (3, 2), (4,), table="Add"),
        case("CONCATENATION", (3, 2), (4, 3), axis=0),
        case("SLICE", (3,), ints(2), ints(2)),
        case("SPLIT", one(0), (3,), num_splits=2, results=PAIR),
        case("SPACE_TO_BATCH_ND", IMAGE, ints(2, 2), ints([0, 0], [0, 0])),
    ],
)
def test_an_op_that_the_runtime_refuses_is_named_with_a_reason(model):
    with pytest.raises(RuntimeError):
        run(model)
    shapes = infer(model)
    assert shapes.misfit.op is model.subgraphs[0].ops[0]
    assert any(character.isdigit() for character in shapes.misfit.reason)
    assert shapes.unknown == set(model.subgraphs[0].outputs)


@pytest.mark.parametrize(
    "model",
    [
        folding("ADD", LEFT, RIGHT, fused_activation_function="RELU"),
        folding("FLOOR_DIV", RIGHT, LEFT),
        folding("FILL", ints(2**20, 2**20), one(1)),
        folding("CAST", floats(np.nan)),
        folding("GATHER", LEFT, ints(-1)),
    ],
)
def test_what_is_large_or_uncertain_is_not_folded(model):
    assert not infer(model).values
    assert not infer(model).unknown


def flattening():
    """Flattens by shape arithmetic, with the placeholders that a converter writes for the results."""
    net = nets.Net()
    x = net.data((1, 5, 4), shape_signature=(-1, -1, 4))
    shape = net.op("SHAPE", [x], [net.tensor("shape", (3,), INT)], Options("ShapeOptions", {"out_type": "INT32"}))
    leading = net.op("SLICE", [shape, net.ints([0]), net.ints([2])], [net.tensor("leading", (2,), INT)])
    options = Options("ReducerOptions", {"keep_dims": True})
    rows = net.op("REDUCE_PROD", [leading, net.ints([0])], [net.tensor("rows", (1,), INT)], options)
    target = net.op("PADV2", [rows, net.ints([[0, 1]]), net.ints(4)], [net.tensor("target", (2,), INT)])
    flat = net.op("RESHAPE", [x, target], [net.tensor("flat", (1, 4), shape_signature=(-1, 4))])
    return net.model(net.fc(flat, ones(3, 4)))


def test_shapes_and_multiply_adds_follow_the_inputs_through_shape_arithmetic():
    model = flattening()
    assert [tensor.name for tensor in stale(model)] == ["flat", "y1"]
    assert total_multiply_adds(model) == 5 * 12
    resized = {nets.named(model, "x").id: (2, 7, 4)}
    assert total_multiply_adds(model, assert_agrees(model, run(model, resized), resized)) == 14 * 12
    assert not stale(nets.convnet())


def test_what_follows_an_unknown_op_keeps_its_stored_shape():
    net = nets.Net()
    odd = net.op("CUSTOM", [net.data((1, 4))], [net.activation((2, 4))], custom_code="Odd")
    y = net.fc(odd, ones(3, 4))
    model = net.model(y)
    assert infer(model).unknown == {odd.id, y.id}
    assert (infer(model).of(y), infer(model).misfit, total_multiply_adds(model)) == ((2, 3), None, 24)


def test_a_loop_carries_a_resized_input_through_its_body():
    model = nets.loop()
    resized = {model.subgraphs[0].inputs[0]: (5, 32)}
    shapes = assert_agrees(model, run(model, resized), resized)
    assert not shapes.unknown
    assert total_multiply_adds(model, shapes) == 5 * 32 * 32


def test_a_tensor_that_grows_in_a_loop_is_unknown():
    model = nets.loop()
    main, condition, body = model.subgraphs
    x = body.inputs[1]
    grow = Op(999, "CONCATENATION", (x, x), body.outputs[1:], Options("ConcatenationOptions", {"axis": 0}))
    shapes = infer(replace(model, subgraphs=(main, condition, replace(body, ops=(body.ops[0], grow)))))
    assert shapes.unknown == {main.outputs[0], condition.inputs[1], x, body.outputs[1]}


@pytest.mark.parametrize("agree", [True, False])
def test_a_branch_has_a_shape_if_both_sides_agree(agree):
    net = nets.Net()
    options = Options("IfOptions", {"then_subgraph_index": 1, "else_subgraph_index": 2})
    y = net.op("IF", [net.input("c", (1,), BOOL), net.data((3, 4))], [net.activation(())], options)
    net.end_subgraph(y)
    for units in (2, 2 if agree else 5):
        net.end_subgraph(net.fc(net.data((1, 4)), ones(units, 4)))
    shapes = infer(net.model())
    assert (shapes.of(y), y.id in shapes.unknown) == (((3, 2), False) if agree else ((), True))


@pytest.mark.parametrize("last_calls", [0, 150, 199])
def test_deep_and_circular_calls_end(last_calls):
    net = nets.Net()
    for number in range(200):
        callee = number + 1 if number < 199 else last_calls
        options = Options("StableHLOCompositeOptions", {"decomposition_subgraph_index": callee})
        x = net.data((1,))
        for part in (x, net.concat([x, x])):
            y = net.op("STABLEHLO_COMPOSITE", [part], [net.activation((1,))], options)
        net.end_subgraph(y)
    model = net.model()
    assert model.subgraphs[0].outputs[0] in infer(model).unknown


def test_any_op_on_any_operands_gives_an_answer():
    rng = np.random.default_rng(0)
    names = sorted(
        {
            name
            for param in SHAPED + FOLDED
            for op in param.values[0].ops.values()
            if op.options
            for name in op.options.fields
            if name not in ("new_shape", "squeeze_dims")
        }
    )
    numbers = [0, 1, 1, 2, 2, 3, -1, -3, 2**31 - 1]
    for kind in KINDS:
        net = nets.Net()
        pool = [None]
        for _ in range(12):
            pool.append(net.data(tuple(rng.choice(numbers, rng.integers(5)).tolist())))
            values = rng.choice(numbers, rng.integers(0, 4, rng.integers(3)))
            pool.append(net.constant("c", np.asarray(values, rng.choice(["int32", "int32", "float32", "bool"]))))
        for _ in range(25):
            options = Options("Any", dict(zip(names, rng.choice(numbers, len(names)).tolist(), strict=True)))
            del options.fields["fused_activation_function" if "fused_activation_function" in names else "padding"]
            inputs = [pool[n] for n in rng.integers(len(pool), size=rng.integers(5))]
            pool.append(net.op(kind, inputs, [net.tensor("y", (), INT) for _ in range(rng.integers(1, 3))], options))
        model = net.model(pool[-1])
        shapes = infer(model)
        assert all(min(shapes.of(t), default=0) >= 0 for t in model.tensors.keys() - shapes.unknown)
        assert all(multiply_adds(model, op) >= 0 for op in model.ops.values())


def test_the_result_is_remembered_without_keeping_the_model_and_can_be_cancelled():
    def cancel(status):
        raise Cancelled

    model = nets.mlp()
    with watched(cancel), pytest.raises(Cancelled):
        infer(model)
    assert infer(model) is infer(model)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def check_file(path):
    model = read(path)
    try:
        interpreter = run(model)
    except (RuntimeError, ValueError):
        pytest.skip("LiteRT does not run it")
    shapes = assert_agrees(model, interpreter)
    assert not shapes.unknown
    inputs = [model.tensors[tensor] for tensor in model.subgraphs[0].inputs]
    resized = {t.id: tuple(3 if e < 0 else e for e in t.dynamic_shape) for t in inputs if -1 in t.dynamic_shape}
    if resized:
        try:
            interpreter = run(model, resized)
        except RuntimeError:
            assert infer(model, resized).misfit
        else:
            assert_agrees(model, interpreter, resized)


@each_shared("corpus/*.tflite", leave_out=["conv3d_large_input", "nested_while"])  # too large; endless on zeros
def test_the_corpus(path):
    check_file(path)


@each_shared("cases/heads/*.tflite")
def test_transformers(path):
    check_file(path)


@each_shared("cases/state/*.expected.tflite")
def test_recurrent_ops(path):
    check_file(path)


@each_shared("cases/faults/*/*.tflite")
def test_models_that_showed_faults(path):
    check_file(path)


@needs_shared
def test_placeholders_are_found_and_not_counted():
    models = {
        name: read(SHARED / f"cases/faults/findings/{name}.tflite") for name in ("dense3d", "tcn", "dilconv", "s2b")
    }
    assert all(map(stale, models.values()))
    assert total_multiply_adds(models["dense3d"]) == 500 * (4 * 32 + 32 * 16) + 2 * 8000
    assert total_multiply_adds(models["tcn"]) == 64 * (72 + 192) + 24
