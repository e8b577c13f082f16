"""A typical use of each of TFLite Micro's builtin ops, as a function of the type of its data."""

from dataclasses import replace
from functools import partial

from tests.core.targets.one_op import STEPS, Case, Graph, Spec, case, ints, options_for, weights

FORMS = (
    *("float32", "float16", "float64", "bfloat16", "bool", "complex64", "string"),
    *("int4", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
UNSCALED_FORMS = ("plain int8", "plain int16", "plain uint8")
UNARY = (
    *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "L2_NORMALIZATION", "LEAKY_RELU", "LOG"),
    *("LOGICAL_NOT", "LOGISTIC", "LOG_SOFTMAX", "NEG", "RELU", "RELU6", "ROUND", "RSQRT", "SIN", "SOFTMAX"),
    *("SQRT", "SQUARE", "TANH", "ZEROS_LIKE"),
)
BINARY = (
    *("ADD", "ADD_N", "DIV", "FLOOR_DIV", "FLOOR_MOD", "LOGICAL_AND", "LOGICAL_OR", "MAXIMUM", "MINIMUM", "MUL"),
    *("PRELU", "SQUARED_DIFFERENCE", "SUB"),
)
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
REDUCTIONS = ("MEAN", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN", "SUM")
POOLS = ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
FILTERS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
SHAPE = (2, 3, 4)
IMAGE = (1, 4, 6, 4)
_WINDOW = {"padding": "SAME", "stride_w": 1, "stride_h": 1}
_SQUASHED = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}
_CENTRED = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (1 / 32768, 0)}
# The scale and zero point that the converter gives to these ops' results.
RESULT_STEPS = {
    "SOFTMAX": _SQUASHED,
    "LOGISTIC": _SQUASHED,
    "TANH": _CENTRED,
    "L2_NORMALIZATION": _CENTRED,
    "LOG_SOFTMAX": {"int8": (1 / 16, 127), "uint8": (1 / 16, 255)},
}


def unary(kind, form, shape=SHAPE, step=None, result=None, **options):
    low = 0.4 if kind in ("LOG", "SQRT", "RSQRT") else -1.5
    result = result or Spec(form, shape, step=RESULT_STEPS.get(kind, {}).get(form))
    defaults = {"SOFTMAX": {"beta": 1.0}, "LEAKY_RELU": {"alpha": 0.2}}.get(kind, {})
    return case(kind, [Spec(form, shape, low=low, step=step)], result, **defaults | options)


def binary(kind, form, left=SHAPE, right=SHAPE, result=None, **options):
    shape = tuple(map(max, left, (1,) * (len(left) - len(right)) + right))
    low = 0.8 if "DIV" in kind or kind == "FLOOR_MOD" else -1.5
    if kind in ("ADD", "SUB"):
        options.setdefault("pot_scale_int16", False)
    return case(kind, [Spec(form, left), Spec(form, right, low=low)], Spec(result or form, shape), **options)


def comparison(kind, form, **shapes):
    return binary(kind, form, result="bool", **shapes)


def moving(kind, shape, arguments, result_shape, form, **options):
    """An op whose data comes first, and is followed by constant integers."""
    return case(kind, [Spec(form, shape), *map(ints, arguments)], Spec(form, result_shape), **options)


def reduction(kind, form):
    return moving(kind, SHAPE, [[1]], (2, 4), form)


def pool(kind, form, result=None, **options):
    window = {"padding": "VALID", "stride_w": 2, "stride_h": 2, "filter_width": 2, "filter_height": 2}
    return case(kind, [Spec(form, IMAGE)], result or Spec(form, (1, 2, 3, 4)), **window | options)


def bias_for(form, data, filters, channels):
    """The bias that goes with these operands, at the product of their scales."""
    if form is None:
        return None
    steps = [spec.step or STEPS.get(spec.form.split()[-1]) for spec in (data, filters)]
    if "float" in form or None in steps or data.form.startswith("plain"):
        return weights(f"plain {form}", (channels,))
    prefix = "per-channel " if filters.form.startswith("per-channel") else ""
    return weights(prefix + form, (channels,), step=(steps[0][0] * steps[1][0], 0))


def usual_weights(form):
    return {"int16": "int8", "plain int16": "plain int8"}.get(form, form)


def usual_bias(form):
    return {"int8": "int32", "uint8": "int32", "int16": "int64"}.get(form.split()[-1], form)


def filtering(kind, form, stored=None, bias="usual", *, result=None, steps=(None, None), inner=4, **options):
    """`stored` is the form of the weights, `inner` their last extent and `steps` those of the data and weights."""
    data_shape, filter_shape, result_shape, axis, defaults = {
        "FULLY_CONNECTED": ((3, inner), (4, inner), (3, 4), 0, {}),
        "CONV_2D": (IMAGE, (4, 2, 2, inner), IMAGE, 0, _WINDOW),
        "DEPTHWISE_CONV_2D": (IMAGE, (1, 2, 2, 4), IMAGE, 3, _WINDOW | {"depth_multiplier": 1}),
        "TRANSPOSE_CONV": (IMAGE, (4, 2, 2, 4), IMAGE, 0, _WINDOW),
    }[kind]
    data = Spec(form, data_shape, step=steps[0])
    filters = weights(stored or usual_weights(form), filter_shape, axis=axis, **{"step": steps[1]} if steps[1] else {})
    offsets = bias_for(usual_bias(form) if bias == "usual" else bias, data, filters, 4)
    inputs = [ints(result_shape), filters, data] if kind == "TRANSPOSE_CONV" else [data, filters]
    inputs += [offsets] if offsets else []
    return case(kind, inputs, result or Spec(form, result_shape), **defaults | options)


def matmul(form, right=None, result=None, batch=(2,), **options):
    operands = [Spec(form, (*batch, 3, 3)), right or weights(form, (*batch, 3, 3))]
    return case("BATCH_MATMUL", operands, Spec(result or form, (*batch, 3, 3)), **options)


def lstm(form, stored=None, bias=None, cell=None, changes=(), intermediates=None, **options):
    """`changes` replaces operands, by slot."""
    is_quantized = form in STEPS
    data, matrix = Spec(form, (2, 3, 4)), weights(stored or usual_weights(form), (4, 4))
    hidden = Spec(form, (2, 4), is_state=True, step=_CENTRED.get(form))
    state = Spec(
        cell or ("int16" if is_quantized else form), (2, 4), is_state=True, step=(2**-11, 0) if is_quantized else None
    )
    biases = [bias_for(bias or usual_bias(form), data, matrix, 4)] * 4
    inputs = [data, *[matrix] * 8, None, None, None, *biases, None, None, hidden, state, None, None, None, None]
    inputs = [dict(changes).get(slot, spec) for slot, spec in enumerate(inputs)]
    if intermediates is None:
        intermediates = [Spec(form, (0,), step=hidden.step)] * 5 if is_quantized else []
    count = options.pop("operand_count", 24)
    options.setdefault("fused_activation_function", "TANH")
    result = Spec(form, (2, 3, 4), step=hidden.step)
    return case("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs[:count], result, intermediates=intermediates, **options)


def svdf(form, feature=None, time=None, state=None, bias="usual", activation="RELU", state_size=24):
    wide = "int16" if form == "int8" else form
    timing = weights(time or wide, (8, 3), **{"step": (1 / 256, 0)} if form == "int8" else {})
    step = ((1 / 1024 if (state or wide) == "int16" else 1 / 64), 0) if form == "int8" else None
    memory = Spec(state or wide, (8, state_size), is_state=True, step=step)
    offsets = bias_for(usual_bias(form) if bias == "usual" else bias, memory, timing, 4)
    offsets = offsets and replace(offsets, low=-1.7, high=1.7)  # so that every activation has something to clip
    inputs = [Spec(form, (8, 4)), weights(feature or form, (8, 4)), timing, offsets, memory]
    return case("SVDF", inputs, Spec(form, (8, 4)), rank=2, fused_activation_function=activation)


def variables(kind, form):
    """Stores a value in a subgraph that runs once, and reads it back."""
    graph, spec = Graph(form), Spec(form, SHAPE)

    def handle():
        options = options_for("VAR_HANDLE", {"container": "", "shared_name": "v"})
        return graph.op("VAR_HANDLE", [], [graph.declared(Spec("resource", ()))], options)

    graph.op_without_result("CALL_ONCE", [], options_for("CALL_ONCE", {"init_subgraph_index": 1}))
    graph.end_subgraph(graph.op("READ_VARIABLE", [handle()], [graph.declared(spec)]))
    graph.op_without_result("ASSIGN_VARIABLE", [handle(), graph.source(weights(form, SHAPE, step=None))])
    graph.end_subgraph()
    return Case(kind, f"{kind} of {form}", graph.model(), [])


def control(kind, form):
    """An IF or a WHILE that hands its data on unchanged."""
    graph, spec, flag = Graph(form), Spec(form, SHAPE), Spec("bool", (1,), is_constant=True, values=[False])
    roles = ("then", "else") if kind == "IF" else ("cond", "body")
    options = options_for(kind, {f"{role}_subgraph_index": number for number, role in enumerate(roles, 1)})
    inputs = [graph.source(flag), graph.source(spec)] if kind == "IF" else [graph.source(spec)]
    graph.end_subgraph(graph.op(kind, inputs, [graph.declared(spec)], options))
    for role in roles:
        data = graph.declared_input(spec)
        graph.end_subgraph(graph.source(flag) if role == "cond" else data)
    return Case(kind, f"{kind} of {form}", graph.model(), graph.feeds)


def joining(kind, form, count=2, shape=SHAPE, **options):
    joined = (count, *shape) if kind == "PACK" else (count * shape[0], *shape[1:])
    counted = {"values_count": count} if kind == "PACK" else {}
    return case(kind, [Spec(form, shape)] * count, Spec(form, joined), **counted | options)


def arg(kind, form, axis=None, result="int32"):
    return case(kind, [Spec(form, SHAPE), axis or ints(1)], Spec(result, (2, 4)), output_type=result.upper())


def select(form, condition=SHAPE, shape=SHAPE):
    return case("SELECT_V2", [Spec("bool", condition), Spec(form, shape), Spec(form, shape)], Spec(form, shape))


def _kinds(build, names):
    return {kind: partial(build, kind) for kind in names}


def _moving(kind, shape, arguments, result_shape, **options):
    return {kind: partial(moving, kind, shape, arguments, result_shape, **options)}


_PADS = [[0, 0], [1, 2], [2, 1]]
TYPICAL = {
    **_kinds(unary, UNARY),
    **_kinds(binary, BINARY),
    **_kinds(comparison, COMPARISONS),
    **_kinds(reduction, REDUCTIONS),
    **_kinds(pool, POOLS),
    **_kinds(filtering, FILTERS),
    **_kinds(variables, ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")),
    **_kinds(control, ("IF", "WHILE")),
    **_kinds(joining, ("CONCATENATION", "PACK")),
    **_kinds(arg, ("ARG_MAX", "ARG_MIN")),
    **_moving("BATCH_TO_SPACE_ND", (4, 2, 3, 2), [[2, 2], [[0, 0], [0, 0]]], (1, 4, 6, 2)),
    **_moving("BROADCAST_TO", (3, 4), [SHAPE], SHAPE),
    **_moving("CUMSUM", SHAPE, [0], SHAPE),
    **_moving("DEPTH_TO_SPACE", IMAGE, [], (1, 8, 12, 1), block_size=2),
    **_moving("EXPAND_DIMS", SHAPE, [1], (2, 1, 3, 4)),
    **_moving("GATHER", SHAPE, [[2, 0]], (2, 2, 4), axis=1),
    **_moving("GATHER_ND", SHAPE, [[[1, 2], [0, 1]]], (2, 4)),
    **_moving("MIRROR_PAD", SHAPE, [_PADS], (2, 6, 7)),
    **_moving("PAD", SHAPE, [_PADS], (2, 6, 7)),
    **_moving("RESHAPE", SHAPE, [[6, 4]], (6, 4)),
    **_moving("RESIZE_BILINEAR", IMAGE, [[6, 9]], (1, 6, 9, 4)),
    **_moving("RESIZE_NEAREST_NEIGHBOR", IMAGE, [[6, 9]], (1, 6, 9, 4)),
    **_moving("REVERSE_V2", SHAPE, [[1]], SHAPE),
    **_moving("SLICE", SHAPE, [[0, 1, 1], [2, 2, 3]], (2, 2, 3)),
    **_moving("SPACE_TO_BATCH_ND", IMAGE, [[2, 2], [[1, 1], [0, 0]]], (4, 3, 3, 4)),
    **_moving("SPACE_TO_DEPTH", IMAGE, [], (1, 2, 3, 16), block_size=2),
    **_moving("SQUEEZE", (3, 1, 4), [], (3, 4), squeeze_dims=(1,)),
    **_moving("STRIDED_SLICE", SHAPE, [[0, 1, 0], [2, 3, 4], [1, 1, 2]], (2, 2, 2)),
    **_moving("TRANSPOSE", SHAPE, [[2, 0, 1]], (4, 2, 3)),
    "BATCH_MATMUL": matmul,
    "BROADCAST_ARGS": lambda form: case(
        "BROADCAST_ARGS", [Spec(form, (2,), values=[3, 1]), Spec(form, (2,), values=[1, 2])], Spec(form, (2,))
    ),
    "CAST": lambda form: unary("CAST", form, result=Spec("float32", SHAPE)),
    "DEQUANTIZE": lambda form: unary("DEQUANTIZE", form, result=Spec("float32", SHAPE)),
    "DYNAMIC_UPDATE_SLICE": lambda form: case(
        "DYNAMIC_UPDATE_SLICE", [Spec(form, SHAPE), Spec(form, (1, 2, 2)), ints([1, 0, 1])], Spec(form, SHAPE)
    ),
    "EMBEDDING_LOOKUP": lambda form: case(
        "EMBEDDING_LOOKUP", [ints([2, 0], is_constant=False), weights(form, (3, 4))], weights(form, (2, 4))
    ),
    "FILL": lambda form: case("FILL", [ints(SHAPE), Spec(form, ())], Spec(form, SHAPE)),
    "PADV2": lambda form: case("PADV2", [Spec(form, SHAPE), ints(_PADS), Spec(form, (1,))], Spec(form, (2, 6, 7))),
    "QUANTIZE": lambda form: unary("QUANTIZE", form, result=Spec("int8", SHAPE, step=(1 / 50, 4))),
    "SELECT_V2": select,
    "SHAPE": lambda form: case("SHAPE", [Spec(form, SHAPE)], Spec("int32", (3,)), out_type="INT32"),
    "SPLIT": lambda form: case("SPLIT", [ints(2), Spec(form, SHAPE)], [Spec(form, (2, 3, 2))] * 2, num_splits=2),
    "SPLIT_V": lambda form: case(
        "SPLIT_V", [Spec(form, SHAPE), ints([1, 3]), ints(2)], [Spec(form, (2, 3, n)) for n in (1, 3)], num_splits=2
    ),
    "SVDF": svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm,
    "UNPACK": lambda form: case("UNPACK", [Spec(form, SHAPE)], [Spec(form, (3, 4))] * 2, num=2),
}


def type_cases(forms=FORMS):
    return [build(form) for build in TYPICAL.values() for form in forms]
