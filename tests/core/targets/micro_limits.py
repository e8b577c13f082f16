"""Uses of TFLite Micro's ops on both sides of each limit, and with mixed types."""

from dataclasses import replace
from itertools import product

import numpy as np
from flatbuffers import flexbuffers

from sparsescope.model import DType
from sparsescope.model.tensor import quantization
from tests.core.targets.micro_types import (
    BINARY,
    COMPARISONS,
    FILTERS,
    IMAGE,
    POOLS,
    REDUCTIONS,
    RESULT_STEPS,
    SHAPE,
    TYPICAL,
    UNARY,
    arg,
    binary,
    comparison,
    filtering,
    joining,
    lstm,
    matmul,
    moving,
    pool,
    select,
    svdf,
    unary,
)
from tests.core.targets.one_op import STEPS, Case, Spec, case, ints, weights

FLOAT = "float32"
USUAL = (FLOAT, "int8", "int16")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1", "TANH", "SIGN_BIT")
RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
RESCALED = (
    *("ADD", "ADD_N", "DIV", "MAXIMUM", "MINIMUM", "MUL", "PRELU", "SQUARED_DIFFERENCE", "SUB", *COMPARISONS, *RESIZES),
    *("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "AVERAGE_POOL_2D", "MAX_POOL_2D", "BATCH_MATMUL", "CONCATENATION"),
    *("CUMSUM", "PACK", "PAD", "PADV2", "MIRROR_PAD", "SELECT_V2", "SPACE_TO_BATCH_ND", "FILL", "UNPACK"),
)
RANKS = range(8)
NEVER_QUANTIZED = ("CEIL", "COS", "EXP", "FLOOR", "LOG", "LOGICAL_NOT", "NEG", "ROUND", "SIN", "SQRT", "SQUARE")


def _shape(rank):
    return (2,) * rank if rank != 1 else (12,)


def conversions():
    forms = (
        FLOAT,
        "float16",
        "float64",
        "bool",
        "int4",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
    )
    for source, result in product(forms, forms):
        yield case("CAST", [Spec(f"plain {source}", SHAPE, low=0, high=3)], Spec(f"plain {result}", SHAPE))
    steps = {
        FLOAT: None,
        "int4": (1 / 3, 0),
        "int8": (1 / 50, 4),
        "uint8": (1 / 50, 120),
        "int16": (1e-4, 0),
        "int32": (1e-5, 0),
    }
    for source, result in product(steps, steps):
        data = Spec(source, SHAPE, step=steps[source] if source == "int32" else None)
        yield case("QUANTIZE", [data], Spec(result, SHAPE, step=steps[result]))
    for form in ("int4", "int8", "int16", "uint8", "int32"):
        step = steps[form]
        yield case("QUANTIZE", [Spec(FLOAT, SHAPE)], Spec(f"per-channel {form}", SHAPE, step=step))
        yield case("QUANTIZE", [Spec(FLOAT, SHAPE)], Spec(f"plain {form}", SHAPE))
        yield case("DEQUANTIZE", [weights(f"per-channel {form}", SHAPE, step=step)], Spec(FLOAT, SHAPE))
    yield case("DEQUANTIZE", [Spec("int8", SHAPE)], Spec("float16", SHAPE))
    for form in ("int4", "int8"):
        yield case("DEQUANTIZE", [weights(f"blockwise {form}", (2, 64))], Spec(FLOAT, (2, 64)))


def filter_types():
    stored_forms = ("int4", "int8", "per-channel int4", "per-channel int8", "int16", "uint8")
    for kind, form in product(FILTERS, ("int8", "int16")):
        for stored, bias in product(stored_forms, (None, "int16", "int32", "int64")):
            yield filtering(kind, form, stored, bias)._replace(is_judged_in_float=bias == "int64")
        yield filtering(
            kind, form, result=Spec("int16" if form == "int8" else "int8", (3, 4) if kind == FILTERS[0] else IMAGE)
        )
        yield filtering(kind, form, steps=(None, (1 / 64, 30)))
        yield filtering(kind, form, "per-channel int8", steps=(None, (1 / 64, 30)))
    for kind in FILTERS:
        yield filtering(kind, FLOAT, bias=None)
        yield filtering(kind, FLOAT, "float16")
        yield filtering(kind, FLOAT, "int8")
        yield filtering(kind, FLOAT, bias="float16")
        yield filtering(kind, "int16", steps=((1 / 8192, 8000), None))
        yield filtering(
            kind, "int16", result=Spec("int16", (3, 4) if kind == FILTERS[0] else IMAGE, step=(1 / 8192, 8000))
        )
    for form, stored in product(("int8", "int16"), ("int4", "int8")):
        yield filtering("FULLY_CONNECTED", form, f"blockwise {stored}", None, inner=64)


def filter_options():
    for kind, form in product(FILTERS, USUAL):
        for activation in ACTIVATIONS:
            yield filtering(kind, form, fused_activation_function=activation)
    for form in USUAL:
        yield filtering("CONV_2D", form, inner=2)
        for kind in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            yield filtering(kind, form, dilation_w_factor=2, dilation_h_factor=2)
        for multiplier in (0, 1, 2, 3):
            yield filtering("DEPTHWISE_CONV_2D", form, depth_multiplier=multiplier)
        yield filtering("FULLY_CONNECTED", form, keep_num_dims=True)
    for form, scale in product(("int8", "per-channel int8"), (1, 1.001, 8)):
        for kind in ("FULLY_CONNECTED", "CONV_2D"):
            shapes = ((3, 4), (4, 4), (3, 4)) if kind == FILTERS[0] else (IMAGE, (4, 1, 1, 4), IMAGE)
            bias = weights("int32", (4,), step=(scale / 64 / 64, 0))
            window = {} if kind == FILTERS[0] else {"stride_w": 1, "stride_h": 1}
            yield case(
                kind, [Spec("int8", shapes[0]), weights(form, shapes[1]), bias], Spec("int8", shapes[2]), **window
            )
    for kind, form in product(FILTERS[:3], USUAL):
        whole = filtering(kind, form, bias=None)
        yield _with_inputs(whole, lambda inputs: (*inputs, None), "and an absent bias")
    for form in USUAL:
        yield _with_inputs(
            filtering("TRANSPOSE_CONV", form, bias=None), lambda inputs: (*inputs, None), "and an absent bias"
        )


def _with_inputs(whole, change, note):
    graph = whole.model.subgraphs[0]
    op = replace(graph.ops[0], inputs=change(graph.ops[0].inputs))
    return whole._replace(
        name=f"{whole.name} {note}", model=replace(whole.model, subgraphs=(replace(graph, ops=(op,)),))
    )


def activations():
    for activation in ACTIVATIONS:
        fused = {"fused_activation_function": activation}
        for kind, form in product(("ADD", "SUB", "MUL", "DIV"), (*USUAL, "int32")):
            yield binary(kind, form, **fused)
        for kind, form in product(POOLS, USUAL):
            yield pool(kind, form, **fused)
        yield joining("CONCATENATION", FLOAT, **fused)
        yield unary("L2_NORMALIZATION", FLOAT, **fused)
        for form in (FLOAT, "int8"):
            yield svdf(form, activation=activation)
        for form in USUAL:
            yield lstm(form, **fused)


def ranks():
    for rank, form in product(RANKS, (FLOAT, "int8")):
        shape, zeros = _shape(rank), [0] * rank
        for kind in (kind for kind in UNARY if rank or kind != "LOG_SOFTMAX"):
            yield unary(kind, "bool" if kind == "LOGICAL_NOT" else form, shape)
        for kind, other in product((*BINARY, *COMPARISONS), dict.fromkeys([shape, shape[-1:]])):
            build = comparison if kind in COMPARISONS else binary
            if kind != "ADD_N" or other == shape:
                yield build(kind, "bool" if "LOGICAL" in kind else form, left=shape, right=other)
        yield select(form, shape, shape)
        yield select(form, shape[-1:], shape)
        yield joining("PACK", form, shape=shape)
        yield moving("EXPAND_DIMS", shape, [0], (1, *shape), form)
        yield moving("RESHAPE", shape, [[-1]], (int(np.prod(shape)),), form)
        yield unary("CAST", form, shape, result=Spec(FLOAT, shape))
        yield unary("DEQUANTIZE", "int8", shape, result=Spec(FLOAT, shape))
        yield unary("QUANTIZE", form, shape, result=Spec("int8", shape, step=(1 / 50, 4)))
        yield case("SHAPE", [Spec(form, shape)], Spec("int32", (rank,)), out_type="INT32")
        if not rank:
            continue
        half, pads = (shape[0] // 2, *shape[1:]), [[1, 0]] + [[0, 0]] * (rank - 1)
        padded = (shape[0] + 1, *shape[1:])
        for kind in REDUCTIONS:
            yield moving(kind, shape, [[0]], shape[1:], "bool" if kind == "REDUCE_ALL" else form)
            yield moving(kind, shape, [list(range(rank))], (), "bool" if kind == "REDUCE_ALL" else form)
        for kind in ("ARG_MAX", "ARG_MIN"):
            yield case(kind, [Spec(form, shape), ints(0)], Spec("int32", shape[1:]), output_type="INT32")
        yield joining("CONCATENATION", form, shape=shape)
        yield moving("BROADCAST_TO", shape[-1:], [shape], shape, form)
        yield moving("CUMSUM", shape, [0], shape, form)
        yield moving("GATHER", shape, [[1, 0]], (2, *shape[1:]), form)
        yield moving("GATHER_ND", shape, [[[1], [0]]], (2, *shape[1:]), form)
        yield moving("GATHER_ND", shape, [[[1] * rank, zeros]], (2,), form)
        yield moving("MIRROR_PAD", shape, [pads], padded, form)
        yield moving("PAD", shape, [pads], padded, form)
        yield case("PADV2", [Spec(form, shape), ints(pads), Spec(form, (1,))], Spec(form, padded))
        yield moving("REVERSE_V2", shape, [[0]], shape, form)
        yield moving("SLICE", shape, [zeros, half], half, form)
        yield moving("SQUEEZE", (1, *shape[1:]), [], shape[1:], form)
        yield moving("STRIDED_SLICE", shape, [zeros, half, [1] * rank], half, form)
        yield moving("TRANSPOSE", shape, [list(range(rank))[::-1]], shape, form)
        yield case("DYNAMIC_UPDATE_SLICE", [Spec(form, shape), Spec(form, half), ints(zeros)], Spec(form, shape))
        yield case("FILL", [ints(shape), Spec(form, ())], Spec(form, shape))
        yield case("SPLIT", [ints(0), Spec(form, shape)], [Spec(form, half)] * 2, num_splits=2)
        yield case("SPLIT_V", [Spec(form, shape), ints([half[0]] * 2), ints(0)], [Spec(form, half)] * 2, num_splits=2)
        yield case("UNPACK", [Spec(form, shape)], [Spec(form, shape[1:])] * shape[0], num=shape[0])
        yield case("RESHAPE", [Spec(form, (int(np.prod(shape)),)), ints(shape)], Spec(form, shape), new_shape=shape)
        if rank > 1:
            yield matmul(form, batch=shape[2:])
            yield case("EMBEDDING_LOOKUP", [ints([1, 0]), weights(form, shape)], weights(form, shape))
            yield case(
                "FULLY_CONNECTED", [Spec(form, shape), weights(form, (2, 2))], Spec(form, shape), keep_num_dims=True
            )


def scales():
    """Each op that has quantized kernels, with a result or an operand that is scaled or shifted."""
    for kind, form in product((kind for kind in UNARY if kind not in NEVER_QUANTIZED), ("int8", "int16")):
        scale, zero_point = RESULT_STEPS.get(kind, {}).get(form, STEPS[form])
        shift = 30 if form == "int8" else 8000
        for step in (
            (scale * 2, zero_point),
            (scale * 1.0001, zero_point),
            (scale * 1.3, zero_point),
            (scale, shift),
            (scale, 0),
        ):
            yield unary(kind, form, result=Spec(form, SHAPE, step=step))
        for step in ((STEPS[form][0] * 1.3, STEPS[form][1]), (STEPS[form][0], shift)):
            yield unary(kind, form, step=step)
    for step in ((1 / 65536, -32768), (1 / 32768, 0), (1 / 32768, -32768)):
        yield unary("SOFTMAX", "int8", result=Spec("int16", SHAPE, step=step))
    for scale in (1 / 4096, 1 / 8000, 1 / 8192, 1 / 16384):
        yield unary("HARD_SWISH", "int8", result=Spec("int8", SHAPE, step=(scale, 0)))
    for kind, form in product(RESCALED, ("int8", "int16")):
        whole, (scale, zero_point) = TYPICAL[kind](form), STEPS[form]
        shift = 30 if form == "int8" else 8000
        op = whole.model.subgraphs[0].ops[0]
        quantized = [tensor for tensor in (*op.inputs, op.output) if whole.model.tensors[tensor].scale_count]
        for tensor, step in product(quantized, ((scale * 1.5, zero_point), (scale, shift))):
            yield _requantized(whole, [tensor], step)
        for step in ((scale, 0), (scale, 2), (scale, shift)):
            yield _requantized(whole, quantized, step)


def _requantized(whole, tensors, step):
    graph = whole.model.subgraphs[0]
    changed = tuple(replace(t, quantization=quantization(*step)) if t.id in tensors else t for t in graph.tensors)
    model = replace(whole.model, subgraphs=(replace(graph, tensors=changed),))
    return whole._replace(name=f"{whole.name} with tensors {tensors} at {step}", model=model)


def integer_operands():
    """Each operand that holds indices, axes or extents: as another type, and as an input of the model."""
    for kind, build in TYPICAL.items():
        whole = build("bool" if kind == "REDUCE_ALL" else FLOAT)
        model, graph = whole.model, whole.model.subgraphs[0]
        integers = [t for t in graph.tensors if t.dtype is DType.INT32 and t.buffer]
        for tensor in integers:
            tensors = tuple(replace(t, buffer=None) if t is tensor else t for t in graph.tensors)
            fed = replace(graph, tensors=tensors, inputs=(*graph.inputs, tensor.id))
            name = f"{whole.name} with tensor {tensor.id} fed"
            yield Case(kind, name, replace(model, subgraphs=(fed,)), [*whole.feeds, tensor.values()])
        for dtype in (DType.INT64, DType.INT16) if integers else ():
            tensors = tuple(
                replace(t, dtype=dtype).with_values(t.values()) if t in integers else t for t in graph.tensors
            )
            retyped = replace(model, subgraphs=(replace(graph, tensors=tensors),))
            yield whole._replace(name=f"{whole.name} with {dtype} integers", model=retyped)


def recurrent():
    vector, matrix = weights(FLOAT, (4,)), weights(FLOAT, (4, 4))
    yield lstm(FLOAT, changes={1: None, 5: None, 12: None})
    yield lstm(FLOAT, changes={9: vector, 10: vector, 11: vector})
    yield lstm(FLOAT, changes={16: matrix})
    yield lstm(FLOAT, changes={16: matrix, 17: vector})
    yield lstm(FLOAT, changes=dict.fromkeys(range(20, 24), vector))
    yield lstm(FLOAT, changes={18: Spec(FLOAT, (2, 4))})
    yield lstm(FLOAT, changes={19: Spec(FLOAT, (2, 4))})
    yield lstm(FLOAT, operand_count=20)
    yield lstm(FLOAT, changes=dict.fromkeys(range(5, 9), vector), diagonal_recurrent_tensors=True)
    yield lstm(FLOAT, changes=dict.fromkeys(range(5, 9), weights("int8", (4, 4))))
    for shape in ((0,), (), (2,)):
        yield lstm(FLOAT, intermediates=[Spec(FLOAT, shape)] * 5)
    for form in USUAL:
        yield lstm(form, cell_clip=0.1)
    for stored in ("int8", "uint8", "int4", "float16", "per-channel int8"):
        yield lstm(FLOAT, stored)
    for form in ("int8", "int16"):
        for stored in ("int4", "int16", "per-channel int8"):
            yield lstm(form, stored)
        yield lstm(form, bias="int64" if form == "int8" else "int32")
        yield lstm(form, cell="int8")
        yield lstm(form, cell=FLOAT)
    yield svdf(FLOAT, "int8", "int8")
    yield svdf(FLOAT, "uint8", "uint8")
    yield svdf(FLOAT, bias=None)
    yield svdf(FLOAT, state_size=9)
    yield svdf("int8", bias=None)
    yield svdf("int8", bias="int64")
    for time, state in product(("int8", "int16"), repeat=2):
        yield svdf("int8", time=time, state=state, activation="RELU" if time == "int16" else "NONE")


def others():
    for count in (1, 10, 11):
        for kind in ("CONCATENATION", "PACK"):
            yield joining(kind, FLOAT, count)
        yield case("ADD_N", [Spec(FLOAT, SHAPE)] * count, Spec(FLOAT, SHAPE))
    for kind, result in product(("ARG_MAX", "ARG_MIN"), ("int32", "int64")):
        yield arg(kind, FLOAT, result=result)
        yield arg(kind, FLOAT, ints(-2), result=result)
    yield case("SHAPE", [Spec(FLOAT, SHAPE)], Spec("int64", (3,)), out_type="INT64")
    for form, right, result in product(USUAL, USUAL, (None, "int32")):
        yield matmul(form, weights(right, (2, 3, 3)), result and f"plain {result}")
    for form in USUAL:
        yield matmul(form, Spec(form, (3, 3)), adj_x=True, adj_y=True)
        yield matmul(form, weights(f"per-channel {'int8' if form == FLOAT else form}", (2, 3, 3), axis=2))
    for stored in ("int8", "per-channel int8", "int4", "uint8", "blockwise int8", "float16"):
        yield case("EMBEDDING_LOOKUP", [ints([2, 0]), weights(stored, (3, 32))], Spec(FLOAT, (2, 32)))
    yield case("EMBEDDING_LOOKUP", [ints([2, 0]), weights("int8", (3, 4), step=(1 / 64, 30))], Spec(FLOAT, (2, 4)))
    yield case("EMBEDDING_LOOKUP", [ints([2, 0]), Spec("int8", (3, 4))], Spec("int8", (2, 4)))
    yield case("EMBEDDING_LOOKUP", [ints([2, 0]), weights(FLOAT, (3, 4))], Spec("int8", (2, 4)))
    yield moving("GATHER", SHAPE, [[[2, 0], [1, 1]]], (2, 2, 4), FLOAT, axis=1, batch_dims=1)
    yield moving("GATHER", SHAPE, [1], (2, 3), FLOAT, axis=-1)
    for form, alpha in product(USUAL, (*USUAL, "per-channel int8")):
        mixed = case("PRELU", [Spec(form, SHAPE), weights(alpha, (4,))], Spec(form, SHAPE))
        yield mixed._replace(is_judged_in_float=True)
    yield case("MUL", [Spec("int16", SHAPE)] * 2, Spec("int8", SHAPE))
    for kind in ("ADD", "SUB"):
        yield binary(kind, "int16", pot_scale_int16=True)
    for kind in ("ADD", "SUB", "MUL", "DIV"):
        yield case(kind, [Spec("int32", SHAPE, step=(1e-3, 0), low=0.5)] * 2, Spec("int32", SHAPE, step=(1e-3, 0)))
    for kind, form in product((*BINARY, *COMPARISONS), ("int16", "int32", "int64")):
        if kind != "ADD_N" and "LOGICAL" not in kind:
            yield (comparison if kind in COMPARISONS else binary)(kind, form, right=(3, 1))
    for axes in ([0, 1], [1, 2], [0, 2], [2, 0], [2, 1], [-1], [-1, -2], [0, -1], [-1, 1], [0, 1, 2]):
        yield moving("REVERSE_V2", SHAPE, [axes], SHAPE, FLOAT)
    for kind, form, corners, centres in product(RESIZES, (FLOAT, "int8"), (False, True), (False, True)):
        yield moving(kind, IMAGE, [[6, 9]], (1, 6, 9, 4), form, align_corners=corners, half_pixel_centers=centres)
    for mode in ("REFLECT", "SYMMETRIC"):
        yield moving("MIRROR_PAD", SHAPE, [[[1, 1], [1, 2], [2, 1]]], (4, 6, 7), FLOAT, mode=mode)
    for form in (FLOAT, "int8"):
        yield moving("CUMSUM", SHAPE, [-1], SHAPE, form, exclusive=True, reverse=True)
        yield moving("SPACE_TO_BATCH_ND", IMAGE, [[2, 2], [[0, 0], [0, 0]]], (4, 2, 3, 4), form)
        yield moving("SPACE_TO_BATCH_ND", (1, 6, 4), [[2], [[0, 0]]], (2, 3, 4), form)
        yield moving("SPACE_TO_BATCH_ND", (1, 6, 4), [[2], [[0, 2]]], (2, 4, 4), form)
        yield moving("SPACE_TO_BATCH_ND", (1, 2, 2, 2, 3), [[2] * 3, [[0, 0]] * 3], (8, 1, 1, 1, 3), form)
        yield moving("BATCH_TO_SPACE_ND", (2, 3, 4), [[2], [[1, 0]]], (1, 5, 4), form)
        yield moving("BATCH_TO_SPACE_ND", (8, 1, 1, 1, 3), [[2] * 3, [[0, 0]] * 3], (1, 2, 2, 2, 3), form)
    for kind, form in product(("MEAN", "SUM", "REDUCE_MAX"), USUAL):
        for axes, shape in (
            ([1, 2], (1, 1, 1, 4)),
            ([3], (1, 4, 6, 1)),
            ([-1, 1], (1, 1, 6, 1)),
            ([2, 1, 1], (1, 1, 1, 4)),
        ):
            yield moving(kind, IMAGE, [axes], shape, form, keep_dims=True)
    yield case("CONCATENATION", [Spec(FLOAT, SHAPE)] * 2, Spec(FLOAT, (2, 3, 8)), axis=-1)
    yield case("PACK", [Spec(FLOAT, SHAPE)] * 2, Spec(FLOAT, (*SHAPE, 2)), axis=-1, values_count=2)
    yield case("UNPACK", [Spec(FLOAT, SHAPE)], [Spec(FLOAT, (2, 3))] * 4, axis=-1, num=4)
    yield case(
        "SPLIT_V", [Spec(FLOAT, SHAPE), ints([1, -1]), ints(-1)], [Spec(FLOAT, (2, 3, n)) for n in (1, 3)], num_splits=2
    )
    yield moving("SLICE", SHAPE, [[0, 1, 1], [-1, -1, 2]], (2, 2, 2), FLOAT)
    yield moving("TRANSPOSE", SHAPE, [[-1, 0, 1]], (4, 2, 3), FLOAT)
    yield moving("EXPAND_DIMS", SHAPE, [-1], (*SHAPE, 1), FLOAT)
    yield moving("SQUEEZE", (3, 4, 1), [], (3, 4), FLOAT, squeeze_dims=(-1,))
    yield case("SELECT_V2", [Spec("bool", (1,)), Spec(FLOAT, (1, 1)), Spec(FLOAT, ())], Spec(FLOAT, (1, 1)))
    yield case("PADV2", [Spec(FLOAT, SHAPE), ints([[1, 1]] * 3), Spec(FLOAT, ())], Spec(FLOAT, (4, 5, 6)))
    yield case("FILL", [ints(SHAPE), Spec(FLOAT, (1,))], Spec(FLOAT, SHAPE))
    yield moving("SLICE", SHAPE, [[0, 0, 0], [2, 0, 4]], (2, 0, 4), FLOAT)
    yield case("CONCATENATION", [Spec(FLOAT, SHAPE), Spec(FLOAT, (0, 3, 4), is_constant=True)], Spec(FLOAT, SHAPE))
    yield unary("RELU", FLOAT, result=Spec(FLOAT, (-1, 3, 4)))


def strided_slices():
    def sliced(begin, end, strides, shape, source=SHAPE, **masks):
        return moving("STRIDED_SLICE", source, [begin, end, strides], shape, FLOAT, **masks)

    yield sliced([1, 0, 3], [2, 0, 0], [1, 1, -1], (3, 4), shrink_axis_mask=1, begin_mask=2, end_mask=6)
    yield sliced([0, 0, 1], [0, 0, 3], [1, 1, 1], (2, 3, 2), begin_mask=2, end_mask=2, ellipsis_mask=1)
    yield sliced([0, 0, 1], [0, 0, 3], [1, 1, 1], (2, 3, 2), begin_mask=3, end_mask=3, ellipsis_mask=1)
    yield sliced([0, 1], [0, 3], [1, 1], (2, 3, 2), ellipsis_mask=1)
    yield sliced([0, 0, 0], [0, 2, 3], [1, 1, 1], (1, 2, 3, 4), new_axis_mask=1)
    yield sliced([0, 0, 0, 0], [2, 3, 4, 0], [1, 1, 1, 1], (2, 3, 4, 1), new_axis_mask=8)
    yield sliced([0, 0, 0], [1, 2, 3], [1, 1, 1], (1, 1, 2, 3), source=(1, 2, 3), new_axis_mask=1)
    yield sliced([1], [2], [1], (1, 3, 4))
    yield sliced([1, 1, 1], [1, 2, 2], [1, 1, 1], (1, 2, 2), offset=True)
    yield sliced([0, 0, 0], [1, 2, 2], [1, 1, 1], (1, 2, 2), offset=True)


def custom_ops():
    yield case("FlexErf", [Spec(FLOAT, SHAPE)], Spec(FLOAT, SHAPE))
    for form in (FLOAT, "uint8", "int8"):
        yield detection(form)
        yield detection(FLOAT, anchors=form)
        yield detection(FLOAT, scores=form)


def detection(form, scores=None, anchors=None, has_shapes=True, count=3):
    options = {"max_detections": count, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.9}
    options |= dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 5.0)
    inputs = [
        Spec(form, (1, 6, 4)),
        Spec(scores or form, (1, 6, 3), low=0.1),
        weights(anchors or form, (6, 4), low=0.2),
    ]
    shapes = ((1, count, 4), (1, count), (1, count), (1,)) if has_shapes else ((),) * 4
    results = [Spec(FLOAT, shape) for shape in shapes]
    return case("TFLite_Detection_PostProcess", inputs, results, custom_options=bytes(flexbuffers.Dumps(options)))


def limit_cases():
    groups = (
        conversions,
        filter_types,
        filter_options,
        activations,
        ranks,
        scales,
        integer_operands,
        recurrent,
        others,
        strided_slices,
        custom_ops,
    )
    return [found for group in groups for found in group()]
