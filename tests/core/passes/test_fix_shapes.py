"""fix-shapes, and the findings that offer it, against LiteRT and TFLite Micro."""

from dataclasses import replace

import numpy as np
import pytest

from sparsescope.errors import PassError
from sparsescope.export import optimize
from sparsescope.findings import advice, faults
from sparsescope.formats import parse, read
from sparsescope.model import DType, Op, Options
from sparsescope.passes import FixShapes
from sparsescope.targets import LITERT, MICRO, Harm
from tests import nets
from tests.core.targets.micro_limits import detection
from tests.core.targets.micro_types import TYPICAL
from tests.core.targets.one_op import Case
from tests.core.targets.verdicts import measure
from tests.support import SHARED, apply, error, litert, needs_micro, needs_shared, reasons, to_bytes


def free(net, name, shape):
    """A tensor as converters store one with a free batch."""
    return net.tensor(name, (1, *shape), shape_signature=(-1, *shape))


def dilated():
    net = nets.Net()
    x = net.data((1, 8, 8, 4), shape_signature=(-1, 8, 8, 4))
    block = net.ints([2, 2])
    split = net.op("SPACE_TO_BATCH_ND", [x, block, net.ints([[2, 2], [2, 2]])], [free(net, "split", (6, 6, 4))])
    filtered = net.conv(split, nets.pruned((4, 3, 3, 4), 0), padding="VALID")
    crops = net.ints([[0, 0], [0, 0]])
    return net.model(net.op("BATCH_TO_SPACE_ND", [filtered, block, crops], [free(net, "joined", (8, 8, 4))]))


def flattened(shows_batch=False):
    """Keras's Flatten under a free batch, and an FC."""
    net = nets.Net()
    x = net.data((1, 2, 4), shape_signature=(-1, 2, 4))
    shape = net.op(
        "SHAPE", [x], [net.tensor("shape", (3,), DType.INT32)], Options("ShapeOptions", {"out_type": "INT32"})
    )
    bounds = [net.ints([0]), net.ints([1]), net.ints([1])]
    first = Options("StridedSliceOptions", {"shrink_axis_mask": 1})
    batch = net.op("STRIDED_SLICE", [shape, *bounds], [net.tensor("batch", (), DType.INT32)], first)
    both = Options("PackOptions", {"values_count": 2})
    wanted = net.op("PACK", [batch, net.ints(8)], [net.tensor("wanted", (2,), DType.INT32)], both)
    y = net.fc(net.op("RESHAPE", [x, wanted], [free(net, "flat", (8,))]), nets.pruned((4, 8), 0))
    return net.model(y, *[batch] * shows_batch)


def padded_by_its_shape():
    """Micro has no int32 FLOOR_MOD or TRANSPOSE, and its PAD needs constant paddings."""
    net = nets.Net()
    x = net.data((2, 3))

    def integers(kind, inputs, shape, options=None):
        return net.op(kind, inputs, [net.tensor(kind, shape, DType.INT32)], options)

    shape = integers("SHAPE", [x], (2,), Options("ShapeOptions", {"out_type": "INT32"}))
    odd = integers("FLOOR_MOD", [shape, net.ints([2, 2])], (2,))
    sides = integers("PACK", [net.ints([0, 0]), odd], (2, 2), Options("PackOptions", {"values_count": 2}))
    pads = integers("TRANSPOSE", [sides, net.ints([1, 0])], (2, 2))
    return net.model(net.op("PAD", [x, pads], [net.activation((2, 4))]))


def free_image():
    net = nets.Net()
    x = net.data((1, 1, 1, 4), shape_signature=(1, -1, -1, 4))
    y = net.conv(x, nets.pruned((4, 3, 3, 4), 0), padding="VALID")
    return net.model(net.update(replace(y, shape=(1, 1, 1, 4), shape_signature=(1, -1, -1, 4))))


def kinds(model):
    return [op.kind for op in model.ops.values()]


def errors(model, target=MICRO):
    return [finding for finding in faults(model, target) if finding.severity == "error"]


def harms_in_micro(models):
    def feeds(model):
        rng, inputs = np.random.default_rng(0), model.subgraphs[0].inputs
        return [rng.uniform(0.1, 1, model.tensors[tensor].shape).astype(np.float32) for tensor in inputs]

    verdicts = measure([Case("", "", model, feeds(model)) for model in models], arena_bytes=1 << 20)
    assert all(verdict.harm or verdict.detail == "it is right" for verdict in verdicts)
    return [verdict.harm for verdict in verdicts]


def assert_mended(models):
    fixed = [apply(model, "fix-shapes", target="micro") for model in models]
    harms = harms_in_micro(models + fixed)
    for before, after, old_harm, new_harm in zip(models, fixed, harms, harms[len(models) :], strict=False):
        assert old_harm in (Harm.FAILS, Harm.WRONG)
        assert new_harm is None
        assert {finding.fix for finding in errors(before)} == {FixShapes()}
        assert errors(after) == errors(before, LITERT) == []
        assert error(litert(before, False), litert(after, False)) == 0
        assert FixShapes().run(after).model is after


@needs_micro
def test_it_mends_what_micro_refuses_or_gets_wrong():
    assert_mended([dilated(), padded_by_its_shape(), detection("float32", has_shapes=False).model])


@needs_micro
@needs_shared
def test_it_mends_converted_models():
    assert_mended([read(SHARED / f"cases/faults/findings/{name}.tflite") for name in ("dilconv", "tcn", "s2b")])


def with_placeholder(kind, is_output):
    """An op whose result is stored with extents of 1."""
    probe = TYPICAL[kind]("float32")
    (graph,) = probe.model.subgraphs
    result = probe.model.tensors[graph.outputs[0]]
    tensors = tuple(replace(t, shape=(1,) * len(t.shape)) if t is result else t for t in graph.tensors)
    graph = replace(graph, tensors=tensors)
    if not is_output:
        last, reader = replace(result, id=900, index=None), Op(901, "COS", (result.id,), (900,))
        graph = replace(graph, tensors=(*tensors, last), ops=(*graph.ops, reader), outputs=(last.id,))
    return probe._replace(model=replace(probe.model, subgraphs=(graph,)))


@needs_micro
@pytest.mark.parametrize("is_output", [False, True])
def test_a_placeholder_is_an_error_unless_the_kernel_resizes(is_output):
    resizing = ["DEPTH_TO_SPACE", "GATHER", "GATHER_ND", "L2_POOL_2D", "SPACE_TO_DEPTH"]
    trusting = ["ADD", "BATCH_MATMUL", "CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "MAX_POOL_2D", "RESHAPE"]
    probes = [with_placeholder(kind, is_output) for kind in resizing + trusting]
    harmed = [probe.kind for probe, verdict in zip(probes, measure(probes), strict=True) if verdict.harm]
    assert [probe.kind for probe in probes if errors(probe.model)] == harmed == resizing * is_output + trusting


def test_the_right_count_in_another_shape_is_only_a_warning():
    net = nets.Net()
    model = net.model(net.op("RELU", [net.data((2, 3))], [net.activation((6,))]))
    assert [(finding.severity, finding.fix) for finding in faults(model, MICRO)] == [("warning", FixShapes())]


def test_sizes_from_the_data_are_an_error_that_it_cannot_mend():
    net = nets.Net()
    x, size = net.data((1, 8)), net.input("size", (2,), DType.INT32)
    head = net.op("SLICE", [x, net.ints([0, 2]), size], [net.tensor("head", (1, 1), shape_signature=(1, -1))])
    columns = Options("ConcatenationOptions", {"axis": 1})
    model = net.model(net.op("CONCATENATION", [head, x], [net.activation((1, 12))], columns))
    assert [("never resizes" in finding.message, finding.fix) for finding in errors(model)] == [(True, None)]
    assert apply(model, "fix-shapes") is model
    assert "left free" in reasons(model, "fix-shapes")


def test_shape_arithmetic_is_folded_as_advised():
    model = flattened()
    (offer,) = [finding for finding in advice(model, LITERT) if finding.fix == FixShapes()]
    assert "SHAPE, STRIDED_SLICE, PACK" in offer.message
    fixed = parse(to_bytes(apply(model, offer.fix)))
    assert kinds(fixed) == ["RESHAPE", "FULLY_CONNECTED"]
    assert len(fixed.tensors) == 6
    assert not any(tensor.shape_signature for tensor in fixed.tensors.values())
    assert error(litert(model), litert(fixed)) == 0
    assert not any(finding.fix == FixShapes() for finding in advice(fixed, LITERT))


def test_ops_that_give_an_output_or_are_skipped_stay():
    shown = flattened(shows_batch=True)
    assert kinds(apply(shown, "fix-shapes")) == ["STRIDED_SLICE", "RESHAPE", "FULLY_CONNECTED"]
    assert error(litert(shown), litert(apply(shown, "fix-shapes"))) == 0
    assert kinds(apply(flattened(), "fix-shapes:skip=wanted")) == ["PACK", "RESHAPE", "FULLY_CONNECTED"]


@needs_micro
@pytest.mark.parametrize(
    ("model", "given", "shape"), [(flattened(), "3x2x4", (3, 2, 4)), (free_image(), "x:1x5x6x4", (1, 5, 6, 4))]
)
def test_inputs_are_pinned_at_the_given_shapes(model, given, shape):
    fixed = apply(model, FixShapes(input=given))
    assert error(litert(nets.changed(model, "x", shape=shape)), litert(fixed)) == 0
    assert harms_in_micro([fixed]) == [None]
    assert errors(fixed) == []


@needs_micro
def test_an_export_is_checked_at_the_pinned_shapes(tmp_path):
    done = optimize(flattened(), tmp_path / "m.tflite", ["fix-shapes:input=3x2x4"], target="micro")
    written = read(done.path)
    assert written.tensors[written.subgraphs[0].outputs[0]].shape == (3, 4)


def test_stored_shapes_that_the_model_cannot_take_are_not_pinned():
    model = free_image()
    assert apply(model, "fix-shapes") is model
    assert "give others with input=" in reasons(model, "fix-shapes")
    assert "fix-shapes:input=" in errors(model)[0].message


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("1x0x4x4", "write input as"),
        ("y:1x4x4x4", "there is no input 'y'"),
        ("1x4x4x3", "x is 1×?×?×4, so it cannot be 1×4×4×3"),
        ("4x4", "cannot be 4×4"),
        ("1x2x2x4", "op 0 (CONV_2D) cannot take these input shapes"),
    ],
)
def test_a_bad_shape_is_refused(given, words):
    with pytest.raises(PassError) as raised:
        apply(free_image(), f"fix-shapes:input={given}")
    assert words in str(raised.value)
