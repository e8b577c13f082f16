"""Each rule of trim-channels against LiteRT: the outputs stay the same, and just so many channels are left.

The tests see only the model that comes out, so they hold for any way of finding the cuts.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from sparsescope.model import DType, Options
from sparsescope.model.tensor import quantization
from tests.core.passes.trim_nets import BORDER, CHANNELS, CHOSEN, Chain, dense, ignoring
from tests.nets import FLOAT_KINDS, HYBRID_KINDS, INTEGER_KINDS, Net, named, pruned
from tests.support import apply, error, litert, to_bytes

FLOAT, INT8 = "float", "int8-pc"
both_kinds = pytest.mark.parametrize("kind", [FLOAT, INT8])

# How many channels a producer has left. ANY is for a cut that would be right, but that the pass need not find.
CUT, ALL, ANY = CHANNELS - len(CHOSEN), CHANNELS, None
# No such case, as where the op has no finite result.
UNDEFINED = "undefined"


class Left(NamedTuple):
    """The channels left for each fate of the chosen ones."""

    ignored: object
    zero: object
    positive: object
    negative: object


FOLDS = Left(CUT, CUT, CUT, CUT)
KEEPS_ZERO = Left(CUT, CUT, ANY, ANY)
ONLY_ZERO = Left(CUT, CUT, ALL, ALL)
FOLLOWS = Left(CUT, ANY, ANY, ANY)
VARIES = Left(CUT, ALL, ALL, ALL)
MIXES = Left(ALL, ANY, ANY, ANY)
UNPINNED = Left(ANY, ANY, ANY, ANY)
ABOVE_ZERO = Left(CUT, UNDEFINED, ANY, UNDEFINED)


class Rule(NamedTuple):
    """How to build the ops, and what is left in float and in int8. None leaves that kind out."""

    build: Callable
    float32: Left | None
    int8: Left | None = None
    width: int = 4
    # Off where XNNPACK cannot run even the untrimmed model.
    xnnpack: bool = True


def trimmed(model, xnnpack=True):
    """The trimmed model, once LiteRT has shown that it gives the same outputs and has the shapes that it declares."""
    result = apply(model, "trim-channels")
    before, after = to_bytes(model), to_bytes(result)
    # A float sum rounds differently when it loses terms. An integer sum does not.
    tolerance = 1e-5 if model.tensors[model.subgraphs[0].outputs[0]].dtype.is_float else 0
    assert error(litert(before, False), litert(after, False)) <= tolerance
    if xnnpack:
        assert error(litert(before), litert(after)) <= tolerance
    if result is not model:
        # LiteRT works shapes out again, but TFLite Micro trusts the file.
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=after, experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        interpreter.invoke()
        declared = [tensor.shape for tensor in result.subgraphs[0].tensors]
        assert [tuple(details["shape"]) for details in interpreter.get_tensor_details()[: len(declared)]] == declared
    return result


def widths(model, name):
    """The output channels of each filter of this name. Only a depthwise filter starts with 1."""
    shapes = [tensor.shape for tensor in model.tensors.values() if tensor.name == name]
    return [shape[-1] if shape[0] == 1 else shape[0] for shape in shapes]


def check(model, left, xnnpack=True):
    result = trimmed(model, xnnpack)
    if left is not ANY:
        assert set(widths(result, "producer")) == {left}
    return result


def each_case(rules):
    """Parametrizes over every rule, kind and fate."""
    cases = [
        pytest.param(rule, kind, fate, left, id=f"{name}-{kind}-{fate}")
        for name, rule in rules.items()
        for kind, lefts in ((FLOAT, rule.float32), (INT8, rule.int8))
        for fate, left in (lefts._asdict().items() if lefts else ())
        if left is not UNDEFINED
    ]
    return pytest.mark.parametrize(("rule", "kind", "fate", "left"), cases)


# One op between a producer and a reader


def then(method, *arguments, **options):
    """The producer, then this method of the net."""
    return lambda net: getattr(net, method)(net.producer(), *arguments, **options)


def unary(*kinds, above_zero=False, **options):
    def build(net):
        x = net.producer(above_zero=above_zero)
        for kind in kinds:
            x = net.apply(kind, x, **options)
        return x

    return build


def fused(build, activation):
    return lambda net: net.fused(build(net), activation)


def stepped(build, scale, zero_point):
    return lambda net: net.stepped(build(net), scale, zero_point)


def with_twin(kind):
    """Both operands' channels meet the same fate."""
    return lambda net: net.binary(kind, net.producer(), net.producer())


def with_other(kind, channels=CHANNELS):
    return lambda net: net.binary(kind, net.producer(), net.other(channels))


def with_constant(kind, *shape):
    return lambda net: net.binary(kind, net.producer(), net.operand(*shape))


def quantized_and_back(net):
    return net.convert("DEQUANTIZE", net.convert("QUANTIZE", net.producer(), DType.INT8, (0.1, 5)), DType.FLOAT32)


def dequantized_and_back(net):
    return net.convert("QUANTIZE", net.convert("DEQUANTIZE", net.producer(), DType.FLOAT32), DType.INT8, (0.1, 5))


def cast_and_back(net):
    return net.convert("CAST", net.convert("CAST", net.producer(), DType.INT32), DType.FLOAT32)


def depthwise(padding):
    return lambda net: net.depthwise(net.producer(), dense((1, 3, 3, CHANNELS)), padding=padding)


def keras_flatten(net):
    x = net.producer()
    return net.reshape(x, (1, -1), by=net.batch_and(x, x.elements))


def computed_reshape(net):
    return net.reshape(net.producer(), (1, -1), by=net.computed([1, 16 * CHANNELS]))


def computed_pad(net):
    return net.apply("PAD", net.producer(), net.computed(BORDER), shape=(1, 6, 6, CHANNELS))


def mirrored(net):
    shape, options = (1, 6, 6, CHANNELS), {"table": "MirrorPadOptions", "mode": "REFLECT"}
    return net.apply("MIRROR_PAD", net.producer(), net.ints(BORDER), shape=shape, **options)


def to_batch(net):
    x = net.producer()
    return net.apply("SPACE_TO_BATCH_ND", x, net.ints([2, 2]), net.ints([[1, 1], [2, 0]]), shape=(4, 3, 3, CHANNELS))


def to_batch_and_back(net):
    x = to_batch(net)
    return net.apply("BATCH_TO_SPACE_ND", x, net.ints([2, 2]), net.ints([[1, 0], [0, 1]]), shape=(1, 5, 5, CHANNELS))


def computed_reduction(net):
    return net.apply("SUM", net.producer(), net.computed([3]), shape=(1, 4, CHANNELS), table="ReducerOptions")


LEAKY_RELU = unary("LEAKY_RELU", table="LeakyReluOptions", alpha=0.25)
ACTIVATIONS = {
    "RELU": Rule(unary("RELU"), FOLDS, KEEPS_ZERO),
    "RELU6": Rule(unary("RELU6"), FOLDS, KEEPS_ZERO),
    "RELU_N1_TO_1": Rule(unary("RELU_N1_TO_1"), KEEPS_ZERO, KEEPS_ZERO),
    "LEAKY_RELU": Rule(LEAKY_RELU, KEEPS_ZERO, KEEPS_ZERO),
    "RELU to other steps": Rule(stepped(unary("RELU"), 0.11, -100), None, KEEPS_ZERO),
    "QUANTIZE": Rule(stepped(unary("QUANTIZE"), 0.11, 9), None, KEEPS_ZERO),
    "QUANTIZE DEQUANTIZE": Rule(quantized_and_back, KEEPS_ZERO),
    "DEQUANTIZE QUANTIZE": Rule(dequantized_and_back, None, KEEPS_ZERO),
    "CAST": Rule(cast_and_back, FOLLOWS),
    **{
        kind: Rule(unary(kind), FOLLOWS, FOLLOWS)
        for kind in ("ABS", "ELU", "EXP", "GELU", "HARD_SWISH", "LOGISTIC", "NEG", "RELU_0_TO_1", "TANH")
    },
    **{kind: Rule(unary(kind), FOLLOWS) for kind in ("COS", "SIN", "SQUARE")},
    "SQRT": Rule(unary("SQRT", above_zero=True), ABOVE_ZERO._replace(zero=ANY), ABOVE_ZERO),
    "LOG": Rule(unary("LOG", above_zero=True), ABOVE_ZERO, ABOVE_ZERO),
    "RSQRT": Rule(unary("RSQRT", above_zero=True), ABOVE_ZERO, ABOVE_ZERO),
    # The clamp makes the infinite result for zero finite.
    "LOG clamped": Rule(unary("LOG", "RELU_N1_TO_1", above_zero=True), ABOVE_ZERO._replace(zero=ANY)),
    "RSQRT clamped": Rule(
        unary("RSQRT", "RELU_N1_TO_1", above_zero=True), ABOVE_ZERO._replace(zero=ANY), xnnpack=False
    ),
    "SOFTMAX": Rule(unary("SOFTMAX", table="SoftmaxOptions", beta=1.0), MIXES, MIXES),
    "L2_NORMALIZATION": Rule(unary("L2_NORMALIZATION", table="L2NormOptions"), MIXES),
}
WINDOWS = {
    "MAX_POOL_2D": Rule(then("pool"), FOLDS, FOLDS),
    "AVERAGE_POOL_2D": Rule(then("pool", "AVERAGE_POOL_2D"), FOLDS, FOLDS),
    "L2_POOL_2D": Rule(then("pool", "L2_POOL_2D"), FOLLOWS),
    "MAX_POOL_2D padded": Rule(then("padded_pool", "MAX_POOL_2D"), FOLDS, FOLDS),
    "AVERAGE_POOL_2D padded": Rule(then("padded_pool", "AVERAGE_POOL_2D"), FOLDS, FOLDS),
    "MAX_POOL_2D fused": Rule(fused(then("pool"), "RELU_N1_TO_1"), KEEPS_ZERO, KEEPS_ZERO),
    "RESIZE_NEAREST_NEIGHBOR": Rule(then("resize", "RESIZE_NEAREST_NEIGHBOR"), FOLDS, FOLDS),
    "RESIZE_BILINEAR": Rule(then("resize", "RESIZE_BILINEAR"), FOLLOWS, FOLLOWS),
    "DEPTHWISE_CONV_2D": Rule(depthwise("VALID"), FOLDS, KEEPS_ZERO),
    "DEPTHWISE_CONV_2D padded": Rule(depthwise("SAME"), ONLY_ZERO, ONLY_ZERO),
}
BINARY = {
    **{kind: Rule(with_twin(kind), KEEPS_ZERO, KEEPS_ZERO) for kind in ("ADD", "SUB", "MUL")},
    **{f"{kind} varying": Rule(with_other(kind), VARIES, VARIES) for kind in ("ADD", "SUB", "SQUARED_DIFFERENCE")},
    **{f"{kind} varying": Rule(with_other(kind), FOLLOWS, FOLLOWS) for kind in ("MAXIMUM", "MINIMUM")},
    "MUL varying": Rule(with_other("MUL"), ONLY_ZERO, ONLY_ZERO),
    "ADD vector": Rule(with_constant("ADD", CHANNELS), FOLLOWS, FOLLOWS),
    "MUL vector": Rule(with_constant("MUL", CHANNELS), KEEPS_ZERO, KEEPS_ZERO),
    "DIV vector": Rule(with_constant("DIV", CHANNELS), FOLLOWS, FOLLOWS),
    "PRELU": Rule(with_constant("PRELU", 1, 1, CHANNELS), FOLLOWS, FOLLOWS),
    "SUB from vector": Rule(lambda net: net.binary("SUB", net.operand(CHANNELS), net.producer()), FOLLOWS),
    "ADD scalar": Rule(with_constant("ADD"), FOLLOWS, FOLLOWS),
    "MUL column": Rule(with_constant("MUL", 4, 1), FOLLOWS),
    "ADD one channel": Rule(with_other("ADD", 1), VARIES, VARIES),
}
REDUCTIONS = {
    "MEAN": Rule(then("reduce", "MEAN", [1, 2]), FOLDS, FOLLOWS),
    "SUM": Rule(then("reduce", "SUM", [1]), KEEPS_ZERO, FOLLOWS),
    "REDUCE_MAX": Rule(then("reduce", "REDUCE_MAX", [-2], keep_dims=True), FOLDS, FOLLOWS),
    "REDUCE_MIN": Rule(then("reduce", "REDUCE_MIN", [2, 1]), FOLDS, FOLLOWS),
    # The image is as wide as it has channels, so the last extent does not give these away.
    "MEAN of channels": Rule(then("reduce", "MEAN", [3]), MIXES, MIXES, width=CHANNELS),
    "REDUCE_MAX of channels": Rule(then("reduce", "REDUCE_MAX", [1, -1]), MIXES, width=CHANNELS),
    "SUM of computed axes": Rule(computed_reduction, MIXES, width=CHANNELS),
}
SHAPES = {
    "SQUEEZE": Rule(then("squeeze"), FOLDS, FOLDS),
    "EXPAND_DIMS": Rule(then("expand", 1), FOLDS, FOLDS),
    "EXPAND_DIMS last": Rule(then("expand", -1), UNPINNED),
    "RESHAPE": Rule(then("reshape", (1, 2, 8, CHANNELS)), FOLDS, FOLDS),
    "RESHAPE flat": Rule(then("flatten"), FOLDS, FOLDS),
    "RESHAPE to -1": Rule(then("reshape", (4, -1)), FOLDS),
    "RESHAPE by options": Rule(then("reshape", (8, 2 * CHANNELS), by="options"), FOLDS),
    "RESHAPE by options to -1": Rule(then("reshape", (8, -1), by="options"), FOLDS),
    "RESHAPE as in Keras": Rule(keras_flatten, FOLDS, FOLDS),
    "RESHAPE splitting": Rule(then("reshape", (1, 4, 8, CHANNELS // 2)), FOLLOWS, FOLLOWS),
    "RESHAPE regrouping": Rule(then("reshape", (8, 24)), UNPINNED, width=3),
    "RESHAPE by a computed shape": Rule(computed_reshape, UNPINNED),
    "PAD": Rule(then("pad", BORDER), ONLY_ZERO, ONLY_ZERO),
    "MIRROR_PAD": Rule(mirrored, FOLDS, FOLDS),
    "SPACE_TO_BATCH_ND": Rule(to_batch, ONLY_ZERO, ONLY_ZERO),
    "BATCH_TO_SPACE_ND": Rule(to_batch_and_back, ONLY_ZERO, ONLY_ZERO),
    "PADV2": Rule(then("pad_with_value", BORDER), VARIES, VARIES),
    "PAD by computed amounts": Rule(computed_pad, UNPINNED),
    "CONCATENATION": Rule(lambda net: net.concat([net.producer(), net.producer()]), FOLDS, KEEPS_ZERO),
    "CONCATENATION varying": Rule(lambda net: net.concat([net.other(), net.producer()], 3), FOLDS, KEEPS_ZERO),
    "CONCATENATION of rows": Rule(lambda net: net.concat([net.producer(), net.other()], 1), VARIES, VARIES),
    "CONCATENATION with a constant": Rule(
        lambda net: net.concat([net.producer(), net.operand(1, 4, 4, CHANNELS)]), UNPINNED
    ),
}
# These kernels copy the stored integers, so under another scale only a zero keeps its value,
# and under another zero point not even that.
COPYING = ("MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_NEAREST_NEIGHBOR", "SQUEEZE", "RESHAPE", "PAD")
OTHER_STEPS = {
    f"{name} to another {what}": Rule(
        stepped((WINDOWS | SHAPES)[name].build, *steps), None, left, xnnpack=name not in ("MAX_POOL_2D", "PAD")
    )
    for name in COPYING
    for what, steps, left in [("scale", (1 / 32, -3), KEEPS_ZERO), ("zero point", (1 / 64, 20), FOLLOWS)]
}
WITHOUT_BIAS = Left(CUT, CUT, UNDEFINED, UNDEFINED)
PRODUCERS = {
    "CONV_2D producer": Rule(Chain.producer, FOLDS, FOLDS),
    "FULLY_CONNECTED producer": Rule(lambda net: net.producer("fc"), FOLDS, FOLDS),
    "DEPTHWISE_CONV_2D producer": Rule(lambda net: net.producer("depthwise"), FOLDS, FOLDS),
    "TRANSPOSE_CONV producer": Rule(lambda net: net.producer("transpose_conv"), FOLDS),
    "producer without bias": Rule(lambda net: net.producer("fc", bias=None), WITHOUT_BIAS, WITHOUT_BIAS),
    "producer with RELU": Rule(fused(Chain.producer, "RELU"), FOLDS, FOLDS),
    "producer with RELU6": Rule(stepped(fused(Chain.producer, "RELU6"), 1 / 16, -3), FOLDS, FOLDS),
    "producer with RELU_N1_TO_1": Rule(fused(Chain.producer, "RELU_N1_TO_1"), FOLDS, FOLDS),
    "producer with TANH": Rule(fused(Chain.producer, "TANH"), FOLLOWS),
}
RULES = ACTIVATIONS | WINDOWS | BINARY | REDUCTIONS | SHAPES | OTHER_STEPS | PRODUCERS


@each_case(RULES)
def test_op(rule, kind, fate, left):
    net = Chain(kind, fate, rule.width)
    check(net.model(net.reader(rule.build(net))), left, rule.xnnpack)


@pytest.mark.parametrize(
    ("name", "fate", "left"),
    [
        *((name, "zero", CUT) for name in ("RELU", "MAX_POOL_2D", "RESHAPE", "CONCATENATION", "ADD", "PAD")),
        *((name, "positive", ALL) for name in ("RELU", "MAX_POOL_2D", "RESHAPE", "CONCATENATION", "ADD")),
        *((name, "zero", ALL) for name in ("LOGISTIC", "EXP", "COS", "ADD vector", "ADD scalar")),
        *((name, "negative", CUT) for name in ("RELU", "RELU6", "producer with RELU")),
        ("LEAKY_RELU", "negative", ALL),
    ],
)
def test_a_reader_that_pads_loses_only_what_reaches_it_as_zero(name, fate, left):
    net = Chain(FLOAT, fate)
    check(net.model(net.padding_reader(RULES[name].build(net))), left)


# Readers


def grouped(net, x):
    return net.conv(x, net.reader_weights(4, 1, 1, CHANNELS // 2))


def behind_a_layer(net, x):
    """The chosen rows of the middle layer read only the chosen channels, and so are constant if those are."""
    values = dense((CHANNELS, 2, 2, CHANNELS))
    is_chosen = np.isin(np.arange(CHANNELS), CHOSEN)
    values *= (is_chosen[:, None] == is_chosen)[:, None, None]
    return net.conv(x, net.weights(values, name="producer"), padding="VALID")


def dequantized_bias(net, x):
    stored = net.constant("bias", np.full(4, 0.25, np.float16))
    bias = net.op("DEQUANTIZE", [stored], [net.tensor("float_bias", (4,))], version=3)
    return net.conv(x, net.reader_weights(4, 1, 1, CHANNELS), bias)


def computed_filter(net, x):
    return net.conv(x, net.apply("TANH", net.reader_weights(4, 1, 1, CHANNELS)), net.operand(4))


def computed_bias(net, x):
    return net.conv(x, net.reader_weights(4, 1, 1, CHANNELS), net.apply("TANH", net.operand(4)))


def layer(method, *shape, **options):
    return lambda net, x: getattr(net, method)(x, net.reader_weights(*shape), **options)


READERS = {
    "1x1 SAME": Rule(layer("conv", 4, 1, 1, CHANNELS), FOLDS, FOLDS),
    "3x3 SAME": Rule(layer("conv", 4, 3, 3, CHANNELS), ONLY_ZERO, ONLY_ZERO),
    "1x3 SAME": Rule(layer("conv", 4, 1, 3, CHANNELS), ONLY_ZERO),
    "3x1 SAME": Rule(layer("conv", 4, 3, 1, CHANNELS), ONLY_ZERO),
    "fused": Rule(layer("conv", 4, 1, 1, CHANNELS, activation="RELU"), FOLDS, FOLDS),
    "transposed": Rule(layer("transpose_conv", 4, 3, 3, CHANNELS), ONLY_ZERO, ONLY_ZERO),
    "transposed with gaps": Rule(lambda net, x: net.upsample(x, net.reader_weights(4, 1, 1, CHANNELS)), ONLY_ZERO),
    "grouped": Rule(grouped, UNPINNED, UNPINNED),
    "FC of pixels": Rule(layer("fc", 4, CHANNELS), FOLDS, FOLDS),
    "FC of one row": Rule(layer("fc", 1, CHANNELS), FOLDS, FOLDS),
    "FC that flattens": Rule(layer("fc", 4, 16 * CHANNELS), FOLDS, FOLDS),
    "FC of half pixels": Rule(layer("fc", 4, CHANNELS // 2), UNPINNED),
    "FC of odd rows": Rule(layer("fc", 4, 24), UNPINNED, width=3),
    "FC without bias": Rule(layer("fc", 4, CHANNELS, bias=None), KEEPS_ZERO, KEEPS_ZERO),
    "dequantized bias": Rule(dequantized_bias, KEEPS_ZERO),
    "computed bias": Rule(computed_bias, UNPINNED),
    "computed filter": Rule(computed_filter, UNPINNED),
    "behind a layer": Rule(lambda net, x: net.reader(behind_a_layer(net, x)), FOLDS, FOLDS),
    "padding, behind a layer": Rule(lambda net, x: net.padding_reader(behind_a_layer(net, x)), FOLLOWS, FOLLOWS),
}


@each_case(READERS)
def test_reader(rule, kind, fate, left):
    net = Chain(kind, fate, rule.width)
    check(net.model(rule.build(net, net.producer())), left)


STORAGE = {
    **dict.fromkeys([*FLOAT_KINDS, *INTEGER_KINDS, "uint8"], FOLDS),
    # A hybrid op rounds its input by the input's range, which any channel but a zero may set.
    **dict.fromkeys(HYBRID_KINDS, Left(ALL, CUT, ALL, ALL)),
    "int16-pc": KEEPS_ZERO,
    "hybrid4": UNPINNED,
}


@pytest.mark.parametrize("fate", Left._fields)
@pytest.mark.parametrize("kind", STORAGE)
def test_kind_of_weights(kind, fate):
    net = Chain(kind, fate)
    check(net.model(net.reader(net.producer("fc"))), getattr(STORAGE[kind], fate))


@pytest.mark.parametrize(("fate", "left"), Left(ALL, CUT, ALL, ALL)._asdict().items())
@pytest.mark.parametrize("name", ["CONV_2D producer", "DEPTHWISE_CONV_2D"])
def test_hybrid_convolutions_lose_only_zeros(name, fate, left):
    net = Chain("hybrid-pc", fate)
    x = net.producer()
    if name == "DEPTHWISE_CONV_2D":
        x = net.depthwise(x, dense((1, 3, 3, CHANNELS)), np.zeros(CHANNELS), padding="VALID")
    check(net.model(net.reader(x)), left)


def test_a_hybrid_layer_does_not_turn_constants_into_constants():
    net = Chain("hybrid-pc", "positive")
    x = behind_a_layer(net, net.producer())
    net.kind = FLOAT
    check(net.model(net.reader(x)), ALL)


@pytest.mark.parametrize(("fate", "left"), KEEPS_ZERO._asdict().items())
def test_a_uint8_concatenation_rounds_to_its_own_steps(fate, left):
    net = Chain("uint8", fate)
    check(net.model(net.reader(net.stepped(net.concat([net.producer(), net.other()]), 0.11, 100))), left)


@both_kinds
def test_a_channel_stays_if_one_tap_of_one_row_reads_it(kind):
    net, values = Chain(kind), ignoring((4, 3, 3, CHANNELS), CHOSEN)
    values[3, 2, 1, CHOSEN[0]] = 0.25
    check(net.model(net.conv(net.producer(), values)), CUT + 1)


def test_a_channel_stays_if_one_pixel_of_it_is_read_after_flattening():
    net, values = Chain(), ignoring((4, 16, CHANNELS), CHOSEN)
    values[3, 7, CHOSEN[0]] = 0.25
    check(net.model(net.fc(net.flatten(net.producer()), values.reshape(4, -1))), CUT + 1)


@both_kinds
def test_a_channel_stays_if_either_reader_needs_it(kind):
    net = Chain(kind)
    x = net.producer()
    check(net.model(net.reader(x), net.conv(x, ignoring((4, 1, 1, CHANNELS), [0, *CHOSEN[:2]]))), ALL - 2)


@both_kinds
def test_a_constant_that_one_reader_keeps_is_not_folded_into_another(kind):
    net = Chain(kind, "positive")
    x = net.producer()
    check(net.model(net.reader(x), net.conv(x, ignoring((4, 3, 3, CHANNELS), CHOSEN[:2]))), ALL - 2)


@both_kinds
def test_two_channels_stay_when_none_is_read(kind):
    net = Chain(kind)
    check(net.model(net.fc(net.squeeze(net.producer()), np.zeros((4, CHANNELS), np.float32))), 2)


def test_channels_that_stay_only_to_make_two_keep_their_inputs():
    net = Chain()
    x = net.conv(net.producer(), ignoring((8, 1, 1, CHANNELS), CHOSEN))
    check(net.model(net.conv(x, np.zeros((4, 1, 1, 8), np.float32))), ANY)


def test_an_output_of_the_graph_keeps_its_channels():
    net = Chain(fate="zero")
    x = net.apply("RELU", net.producer())
    check(net.model(net.reader(x), x), ALL)


def test_an_input_of_the_graph_keeps_its_channels():
    net = Chain()
    check(net.model(net.reader(net.add(net.producer(), net.data((1, 4, 4, CHANNELS), "y")))), ALL)


def test_an_op_with_two_results_gets_its_channels():
    net = Chain()
    x, halves = net.producer(), [net.activation((1, 4, 4, CHANNELS // 2)) for _ in range(2)]
    net.op("SPLIT", [net.ints(3), x], halves, Options("SplitOptions", {"num_splits": 2}))
    check(net.model(net.reader(x), *halves), ALL)


# Channels that move


@both_kinds
@pytest.mark.parametrize("multiplier", [1, 2])
@pytest.mark.parametrize(("columns", "lost"), [([2, 3, 8, 9], {1: 4, 2: 2}), ([2, 3, 4, 9], {1: 4, 2: 1})])
def test_a_depthwise_input_goes_with_the_last_of_its_outputs(kind, multiplier, columns, lost):
    net, channels = Chain(kind), CHANNELS * multiplier
    x = net.depthwise(net.producer(), dense((1, 3, 3, channels)))
    check(net.model(net.conv(x, ignoring((4, 1, 1, channels), columns))), ALL - lost[multiplier])


@both_kinds
def test_constants_fold_through_a_depth_multiplier(kind):
    net = Chain(kind, "positive")
    x = net.depthwise(net.producer(), dense((1, 2, 2, 2 * CHANNELS)), padding="VALID")
    check(net.model(net.reader(x)), CUT if kind == FLOAT else ANY)


@both_kinds
def test_the_depth_multiplier_of_one_input_channel_follows_the_cut(kind):
    net = Chain(kind)
    result = check(net.model(net.reader(net.producer("depthwise"))), CUT)
    # LiteRT works the multiplier out from the shapes, but TFLite Micro reads it.
    assert [op.option("depth_multiplier") for op in result.ops.values() if op.kind == "DEPTHWISE_CONV_2D"] == [CUT]


@both_kinds
def test_each_part_of_a_concatenation_loses_its_own_channels(kind):
    net = Chain(kind)
    x = net.concat([net.other(5, "first"), net.producer(), net.other(7, "last")])
    result = check(net.model(net.conv(x, ignoring((4, 1, 1, 28), [4, 5, 6, 20, 21, 22, 27]))), ALL - 3)
    assert widths(result, "first") + widths(result, "last") == [4, 4]


def test_a_part_that_is_joined_twice_keeps_what_either_place_needs():
    net = Chain()
    x = net.producer()
    check(net.model(net.conv(net.concat([x, x]), ignoring((4, 1, 1, 32), [0, 1, 2, 17, 18, 19]))), ALL - 2)


@both_kinds
@pytest.mark.parametrize(("method", "columns"), [("pad", ALL - 2), ("pad_with_value", ALL - 2 + 5)])
def test_padding_of_channels_goes_if_it_is_zero_or_ignored(kind, method, columns):
    net = Chain(kind)
    x = getattr(net, method)(net.producer(), [[0, 0], [0, 0], [0, 0], [3, 5]])
    values = net.weights(ignoring((4, 3, 3, 24), [1, 3, 18, 19, 22]), name="reader")
    assert named(check(net.model(net.conv(x, values)), ALL - 2), "reader").shape[-1] == columns


@both_kinds
def test_zeros_keep_their_place_among_padded_channels(kind):
    net = Chain(kind, "zero")
    check(net.model(net.reader(net.pad(net.producer(), [[0, 0], [0, 0], [0, 0], [3, 0]]))), CUT)


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_a_sum_is_zero_where_both_sides_are_and_a_product_where_either_is(kind):
    net, values = Chain(fate="zero"), dense((CHANNELS, 1, 1, 3))
    values[:3] = 0
    x = net.binary(kind, net.producer(), net.conv(net.x, values, np.zeros(CHANNELS)))
    check(net.model(net.reader(x)), CUT - 1 if kind == "MUL" else ALL - 2)


@pytest.mark.parametrize("kind", ["ADD", "MUL"])
def test_a_broadcast_zero_does_not_count_as_the_other_operand(kind):
    net = Chain(fate="zero")
    zero = net.conv(net.x, np.zeros((1, 1, 1, 3), np.float32), np.zeros(1))
    check(net.model(net.reader(net.binary(kind, net.producer(), zero))), ANY)


def test_the_inputs_of_a_broadcast_operand_stay():
    net = Chain()
    gate = net.conv(net.other(), dense((1, 1, 1, CHANNELS)))
    result = check(net.model(net.reader(net.binary("MUL", net.producer(), gate))), CUT)
    assert widths(result, "other") == [ALL]


# Integer rounding


@pytest.mark.parametrize("fate", Left._fields)
def test_int8_transposed_producer(fate):
    # Its kernel rounds channels beyond the last multiple of 8 in another way, so here 8 stay.
    net, values, bias = Chain(INT8, fate), dense((CHANNELS, 3, 3, 3)), np.zeros(CHANNELS)
    if fate != "ignored":
        values[::2], bias[::2] = 0, {"zero": 0, "positive": 0.5, "negative": -0.5}[fate]
    x = net.transpose_conv(net.x, net.weights(values, name="producer"), bias)
    check(net.model(net.conv(x, ignoring((4, 1, 1, CHANNELS), slice(0, None if fate == "ignored" else 0, 2)))), 8)


def constant_integers(net, layer, biases, weight_scale, bias_scale=None):
    """A model whose producer makes these stored biases, with a reader that shows a change of one step."""
    x, count = net.other(1), len(biases) + 2
    shape, axis = ((1, 1, 1, count), 3) if layer == "depthwise" else ((count, 1, 1, 1), 0)
    values = np.r_[np.zeros(len(biases)), 1, 1].astype(np.int8).reshape(shape)
    scales = np.full(count, weight_scale)
    weights = net.constant("producer", values, quantization=quantization(scales, axis=axis))
    bias = net.constant(
        "bias",
        np.array([*biases, 0, 0], np.int64 if net.kind == "int16" else np.int32),
        quantization=quantization(scales * (bias_scale or x.step[0])),
    )
    hidden = getattr(net, layer)(x, weights, bias)
    return net.model(net.conv(hidden, np.eye(count, dtype=np.float32)[:, None, None], np.zeros(count)))


@pytest.mark.parametrize("layer", ["conv", "depthwise"])
@pytest.mark.parametrize(
    ("kind", "biases", "weight_scale"),
    [
        pytest.param(INT8, np.arange(-8, 8) * 1024 + 512, 1 / 1024, id="halfway"),
        pytest.param(INT8, np.arange(-40, 40) * 100_000 + 49_997, 1e-5, id="nearly halfway"),
        pytest.param(INT8, np.arange(-20, 20), 0.3, id="coarse products"),
        pytest.param("int16-pc", np.arange(-40, 40) * 777_777, 0.00098, id="int16"),
    ],
)
def test_a_constant_that_kernels_may_round_either_way(layer, kind, biases, weight_scale):
    check(constant_integers(Chain(kind), layer, biases, weight_scale), ANY)


@pytest.mark.parametrize("kind", [INT8, "int16-pc"])
def test_a_zero_needs_no_rounding(kind):
    check(constant_integers(Chain(kind), "conv", np.zeros(8), 0.6), 2)


def test_an_integer_bias_counts_in_steps_of_the_products_whatever_its_label():
    check(constant_integers(Chain(INT8), "conv", np.arange(8) * 10_000, 1 / 1000, bias_scale=1 / 32), 2)


def test_an_infinite_constant_is_not_folded():
    net, values = Chain(fate="positive"), ignoring((4, 1, 1, CHANNELS), CHOSEN[:1])
    x = net.producer(levels=[np.inf, 1, 1, 1, 1, 1])
    check(net.model(net.conv(net.apply("RELU6", x), values)), ANY)


# Shared constants


def two_heads(net, first, second):
    """Readers that have two ignored channels in common."""
    return net.model(net.reader(first), net.conv(second, ignoring((4, 1, 1, CHANNELS), [0, *CHOSEN[:2]])))


@both_kinds
@pytest.mark.parametrize("sharing", ["tensor", "buffer"])
def test_a_shared_filter_keeps_what_either_use_needs(kind, sharing):
    net = Chain(kind)
    first = net.weights(dense((CHANNELS, 3, 3, 3)), name="producer")
    second = first if sharing == "tensor" else net.alias(first)
    check(two_heads(net, net.conv(net.x, first), net.conv(net.x, second)), ALL - 2)


@pytest.mark.parametrize("use", ["output", "another op", "another shape", "another op's alias"])
def test_a_filter_with_another_use(use):
    net = Chain()
    weights = net.weights(dense((CHANNELS, 3, 3, 3)), name="producer")
    extra = {
        "output": lambda: weights,
        "another op": lambda: net.apply("ABS", weights),
        "another shape": lambda: net.fc(net.data((1, 27), "y"), net.alias(weights, shape=(CHANNELS, 27))),
        "another op's alias": lambda: net.apply("ABS", net.alias(weights)),
    }[use]()
    check(net.model(net.reader(net.conv(net.x, weights)), extra), ANY)


def test_a_shared_bias_is_cut_for_each_layer():
    net = Chain()
    bias = net.operand(CHANNELS)
    filters = [net.weights(dense((CHANNELS, 3, 3, 3), seed), name="producer") for seed in range(2)]
    result = trimmed(two_heads(net, *(net.conv(net.x, weights, bias) for weights in filters)))
    assert widths(result, "producer") == [CUT, ALL - 3]


@pytest.mark.parametrize("use", ["output", "another layer"])
def test_folding_leaves_the_bias_as_it_was_for_another_use(use):
    net = Chain(fate="positive")
    bias = net.operand(4)
    y = net.conv(net.producer(), net.reader_weights(4, 1, 1, CHANNELS), bias)
    check(net.model(y, bias if use == "output" else net.conv(net.x, net.operand(4, 1, 1, 3), bias)), CUT)


@both_kinds
def test_layers_that_share_a_filter_each_fold_their_own_constants(kind):
    net = Chain(kind, "positive")
    weights = net.reader_weights(4, 1, 1, CHANNELS)
    check(net.model(*(net.conv(net.producer(levels=level), weights) for level in (0.5, -1))), CUT)


@pytest.mark.parametrize(("shape", "left"), [((CHANNELS,), CUT), ((4, 8, CHANNELS), ANY)])
def test_an_operand_stays_whole_for_another_op(shape, left):
    net = Chain(width=8)
    operand = net.operand(*shape)
    model = net.model(net.reader(net.add(net.producer(), operand)), net.apply("ABS", operand))
    assert len(to_bytes(check(model, left))) <= len(to_bytes(model))


def test_a_large_operand_is_cut():
    net = Chain(width=8)
    check(net.model(net.reader(net.add(net.producer(), net.operand(4, 8, CHANNELS)))), CUT)


@pytest.mark.parametrize("kind", ["fp16", "weight-only", "weight-only-pc"])
def test_a_dequantized_operand_is_cut(kind):
    net = Chain(kind)
    operand = net.weights(dense((4, CHANNELS)), axis=1, name="operand")
    check(net.model(net.reader(net.add(net.producer(), operand))), CUT)


def test_a_shared_shape_stays_as_it_was_for_another_op():
    net = Chain()
    shape = net.ints([16, CHANNELS])
    first, second = (net.reshape(x, (16, CHANNELS), by=shape) for x in (net.producer(), net.other()))
    check(net.model(net.reader(first), second), CUT)


def test_a_layer_whose_input_is_a_constant():
    net = Chain()
    check(net.model(net.reader(net.producer()), net.reader(net.operand(1, 4, 4, CHANNELS))), CUT)


@pytest.mark.parametrize(
    ("kind", "block", "left"), [(FLOAT, (1, 1), 32), (INT8, (1, 1), 32), ("fp16", (1, 1), 32), (FLOAT, (1, 4), ANY)]
)
def test_sparse_weights(kind, block, left):
    net = Net(kind)
    x = net.fc(net.data((1, 64)), net.weights(pruned((64, 64), 0.8, block), name="producer"))
    model = net.model(net.fc(x, ignoring((4, 64), slice(0, None, 2))))
    model = apply(model, "sparse-encode:only=producer", target="litert-cpu")
    assert named(model, "producer").is_sparse
    result = check(model, left)
    assert named(result, "producer").is_sparse


def test_shuffled_weights():
    net = Chain()
    model = net.model(net.reader(net.producer("fc")))
    shuffled = apply(model, "shuffle")
    assert shuffled is not model
    # LiteRT cannot run them as they are.
    restored = apply(apply(shuffled, "trim-channels"), "unshuffle", target="litert")
    assert error(litert(model), litert(restored)) <= 1e-5


# Shapes that are computed or dynamic


@pytest.mark.parametrize("use", ["output", "another reshape"])
def test_a_packed_shape_with_another_use(use):
    net = Chain()
    x = net.producer()
    shape = net.batch_and(x, x.elements)
    extra = shape if use == "output" else net.reshape(net.other(), (1, -1), by=shape)
    check(net.model(net.reader(net.reshape(x, (1, -1), by=shape)), extra), ANY)


@pytest.mark.parametrize(("shape", "left"), [("packed", CUT), ("computed", ANY)])
def test_the_shape_of_a_transposed_convolution(shape, left):
    net = Chain()
    by = net.batch_and(net.x, 8, 8, CHANNELS) if shape == "packed" else net.computed([1, 8, 8, CHANNELS])
    check(
        net.model(net.reader(net.upsample(net.x, net.weights(dense((CHANNELS, 3, 3, 3)), name="producer"), by))), left
    )


SHAPE_READERS = {
    "batch": (lambda net, shape: net.sliced(shape, (0, 1, 1), (1,)), CUT),
    "channels": (lambda net, shape: net.sliced(shape, (3, 4, 1), (1,)), ALL),
    "up to the channels": (lambda net, shape: net.sliced(shape, (0, 4, 1), (4,)), ALL),
    "end_mask": (lambda net, shape: net.sliced(shape, (0, 1, 1), (4,), end_mask=1), ALL),
    "ellipsis_mask": (lambda net, shape: net.sliced(shape, (0, 1, 1), (4,), ellipsis_mask=1), ALL),
    "new_axis_mask": (lambda net, shape: net.sliced(shape, (0, 1, 1), (1, 4), new_axis_mask=1), ALL),
    "backwards": (lambda net, shape: net.sliced(shape, (0, 1, -1), (2,), begin_mask=1), ALL),
    "another op": (lambda net, shape: net.integers("NEG", [shape], (4,)), ALL),
    "output": (lambda net, shape: shape, ALL),
}


@pytest.mark.parametrize("name", SHAPE_READERS)
def test_channels_stay_if_their_number_is_read(name):
    net, (read, left) = Chain(), SHAPE_READERS[name]
    x = net.producer()
    check(net.model(net.reader(x), read(net, net.shape_of(x))), left)


def test_the_first_extent_of_a_vector_is_its_channels():
    net = Chain()
    x = net.squeeze(net.producer("fc"))
    check(net.model(net.fc(x, net.reader_weights(4, CHANNELS)), net.sliced(net.shape_of(x), (0, 1, 1), (1,))), ALL)


def resized(model, shapes):
    """The output for inputs of these shapes."""
    interpreter = Interpreter(model_content=to_bytes(model))
    for details, shape in zip(interpreter.get_input_details(), shapes, strict=True):
        interpreter.resize_tensor_input(details["index"], shape, strict=True)
    interpreter.allocate_tensors()
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], dense(tuple(details["shape"])))
    interpreter.invoke()
    return [interpreter.get_tensor(interpreter.get_output_details()[0]["index"])]


def test_a_dynamic_batch_stays_dynamic():
    net = Chain()
    net.x = net.changed(net.x, shape_signature=(-1, 4, 4, 3))
    x = net.changed(net.producer(), name="hidden", shape_signature=(-1, 4, 4, CHANNELS))
    model = net.model(net.reader(net.reshape(x, (1, -1), by=net.batch_and(x, x.elements))))
    result = check(model, CUT)
    assert named(result, "hidden").shape_signature == (-1, 4, 4, CUT)
    assert error(resized(model, [(3, 4, 4, 3)]), resized(result, [(3, 4, 4, 3)])) <= 1e-5


# An empty shape may stand for an unknown rank.
@pytest.mark.parametrize(("shape", "signature"), [((1,), (-1,)), ((), None)])
def test_an_operand_that_may_grow_channels_is_not_a_broadcast(shape, signature):
    net = Chain()
    model = net.model(net.reader(net.add(net.producer(), net.data(shape, "y", shape_signature=signature))))
    check(model, ALL)


def test_dynamic_channels_stay():
    net = Chain()
    y = net.data((1, 4, 4, 1), "y", shape_signature=(1, 4, 4, -1))
    rest = net.data((1, 4, 4, 3), "z", shape_signature=(1, 4, 4, -1))
    x = net.changed(net.concat([y, net.producer(), rest]), shape_signature=(1, 4, 4, -1))
    model, shapes = net.model(net.reader(x)), [(1, 4, 4, 3), (1, 4, 4, 3), (1, 4, 4, 1)]
    assert error(resized(model, shapes), resized(trimmed(model), shapes)) <= 1e-5
