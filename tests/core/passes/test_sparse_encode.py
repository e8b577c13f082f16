import gc
import json
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from sparsescope.analysis.zeros import summaries
from sparsescope.export import optimize
from sparsescope.findings import faults
from sparsescope.formats import parse, read
from sparsescope.model import DType, Options, Signature
from sparsescope.model.tensor import quantization
from sparsescope.passes.sparse_plan import Planner
from sparsescope.passes.wiring import Wiring
from sparsescope.runtime.comparison import compare
from sparsescope.sparse import Layout
from sparsescope.targets import LITERT_CPU
from tests import bindings, nets, support
from tests.nets import Net, kinds, named, one_fc, pruned
from tests.support import (
    SHARED,
    assert_close,
    each_shared,
    error,
    error_in,
    litert,
    needs_onert,
    needs_shared,
    to_bytes,
)

FC = "FULLY_CONNECTED"
STRATEGIES = ["sparse-encode:hybrid=true", "sparse-encode:hybrid=true,strategy=converter"]
# What the GPU adds to these rules is tested in test_gpu_forms.py.
apply = partial(support.apply, target=LITERT_CPU)


def reasons(model, spec, target=None):
    return support.reasons(model, spec, target or LITERT_CPU)


@pytest.mark.parametrize("spec", STRATEGIES)
@pytest.mark.parametrize(
    ("kind", "block", "expected"),
    [
        ("float", (1, 4), [FC]),
        ("float", (1, 1), ["DENSIFY", FC]),
        ("fp16", (1, 4), ["DENSIFY", "DEQUANTIZE", FC]),
        ("weight-only-pc", (1, 16), ["DENSIFY", "DEQUANTIZE", FC]),
        ("hybrid-pc", (1, 16), [FC]),
        ("hybrid", (1, 1), ["DENSIFY", "RESHAPE", FC]),
        ("int8", (1, 16), [FC]),
        ("int8-pc", (1, 1), ["DENSIFY", "RESHAPE", FC]),
        ("int16", (1, 16), ["DENSIFY", FC]),
    ],
)
def test_each_kind_is_wired_safely_and_densify_undoes_it(spec, kind, block, expected):
    model = one_fc(kind, block=block, rows=3)
    result = apply(model, spec)
    assert kinds(result) == expected
    assert (list(result.ops.values())[-1].version == 8) == (expected == [FC])
    assert len(to_bytes(result)) < len(to_bytes(model))
    assert_close(model, result, 0.01 if kind.startswith("int8") else 1e-5)
    assert to_bytes(apply(result, "densify")) == to_bytes(model)


def flattening_hybrid():
    net = Net("hybrid")
    return net.model(net.fc(net.data((1, 4, 16)), pruned((32, 64), block=(1, 16))))


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (one_fc(shape=(32, 70), block=(1, 4)), "do not divide"),
        (one_fc("hybrid", shape=(8, 8192), block=(1, 16)), "block 255"),
        (flattening_hybrid(), "last dimension"),
    ],
)
def test_what_the_kernel_would_get_wrong_goes_behind_densify(model, why):
    result = apply(model, STRATEGIES[0])
    assert kinds(result)[0] == "DENSIFY"
    assert why in reasons(model, STRATEGIES[0])
    assert_close(model, result)


def weights_as_output():
    net = Net()
    w = net.weights(pruned((32, 64)))
    return net.model(net.fc(net.data((1, 64)), w), w)


@pytest.mark.parametrize(
    ("model", "spec", "target", "why"),
    [
        (one_fc(zeros=0), "sparse-encode", None, "no zeros"),
        (one_fc(zeros=0.2), STRATEGIES[1], None, "under the threshold of 30%"),
        (one_fc("int8", zeros=0.35), "sparse-encode", None, "larger"),
        (one_fc("hybrid4"), "sparse-encode", None, "not int4"),
        (nets.changed(one_fc("int8"), "w0", quantization=quantization(1, 5)), "sparse-encode", None, "zero point"),
        (weights_as_output(), "sparse-encode", None, "must stay dense"),
        (one_fc(), "sparse-encode:skip=w*", None, "left out"),
        (one_fc(), "sparse-encode:direct_only=true", None, "direct_only"),
        (one_fc(block=(1, 4)), "sparse-encode", "micro", "cannot read sparse"),
        (one_fc(block=(1, 4)), "sparse-encode", "portable", "cannot read sparse"),
        (one_fc(block=(16, 1), rows=3), "sparse-encode", "onert", "3 rows"),
        (one_fc("hybrid", block=(16, 1)), "sparse-encode", "onert", "no sparse kernel"),
    ],
)
def test_what_is_left_alone_says_why(model, spec, target, why):
    assert apply(model, spec, target=target or LITERT_CPU).subgraphs is model.subgraphs
    assert why in reasons(model, spec, target)


def test_a_weight_that_another_op_reads_is_unpacked_for_both():
    net = Net()
    w = net.weights(pruned((32, 64), block=(1, 4)))
    x = net.data((1, 64))
    model = net.model(net.fc(x, w), net.add(x, w))
    result = apply(model, "sparse-encode")
    assert kinds(result) == ["DENSIFY", FC, "ADD"]
    assert_close(model, result)


def left_to_the_cpu(kind, reader):
    """A model whose pruned weights have a reader that XNNPACK does not take."""
    net = Net(kind)
    x = net.data((1, 6, 6, 16))
    w = net.weights(pruned((16, 3, 3, 16)))
    if reader == "computed shape":
        shape = net.op(
            "SHAPE", [x], [net.tensor("shape", (4,), DType.INT32)], Options("ShapeOptions", {"out_type": "INT32"})
        )
        options = Options("TransposeConvOptions", {**nets.STRIDES, "padding": "SAME"})
        return net.model(net.op("TRANSPOSE_CONV", [shape, w, x], [net.activation(x.shape)], options))
    if reader == "computed bias":
        inputs = [x, w, net.input("bias", (16,))]
        return net.model(net.op("CONV_2D", inputs, [net.activation(x.shape)], Options("Conv2DOptions", nets.STRIDES)))
    rows = net.op(
        "GATHER", [w, net.input("ids", (2,), DType.INT32)], [net.activation((2, 3, 3, 16))], Options("GatherOptions")
    )
    return net.model(net.conv(x, w), rows)


@pytest.mark.parametrize("reader", ["computed shape", "computed bias", "tied embedding"])
@pytest.mark.parametrize("kind", ["fp16", "weight-only"])
def test_dequantized_weights_take_the_detour_where_xnnpack_would_leave_them_unfilled(kind, reader, monkeypatch):
    model = left_to_the_cpu(kind, reader)
    assert kinds(apply(model, "sparse-encode"))[:3] == ["DENSIFY", "RESHAPE", "DEQUANTIZE"]
    assert_close(model, apply(model, "sparse-encode"))
    with monkeypatch.context() as patch:
        patch.setattr(Planner, "_unpacking", lambda self: Wiring.DENSIFY)
        unsafe = apply(model, "sparse-encode")
    assert compare(model, unsafe).status == "failed"
    (finding,) = faults(unsafe, LITERT_CPU)
    assert finding.severity == "error"
    assert_close(model, apply(unsafe, finding.fix))


@pytest.mark.parametrize("reader", ["computed shape", "computed bias"])
def test_decomposing_sparse_weights_keeps_that_detour(reader):
    model = left_to_the_cpu("hybrid", reader)
    assert_close(apply(model, "decompose-hybrid"), apply(model, STRATEGIES[0], "decompose-hybrid"))


def test_blocks_that_densify_cannot_unpack_are_stored_anew():
    model = apply(one_fc(shape=(64, 64)), "sparse-encode")
    odd = named(model, "w0").with_values(
        named(model, "w0").values(), Layout((0, 1, 2), (False, False, True), (1,), (64,))
    )
    model = nets.changed(model, "w0", buffer=odd.buffer, sparsity=odd.sparsity)
    (finding,) = faults(model, LITERT_CPU)
    assert_close(one_fc(shape=(64, 64)), apply(model, finding.fix))


def test_dense_fcs_keep_their_own_op_code():
    net = Net()
    model = net.model(net.fc(net.fc(net.data((1, 64)), pruned((64, 64), block=(1, 4))), pruned((8, 64), 0)))
    assert sorted(c.version for c in bindings.unpack(to_bytes(apply(model, "sparse-encode"))).operatorCodes) == [1, 8]


def test_a_buffer_shared_between_signatures_stays_shared():
    net, signatures = Net(), []
    shared = None
    for number in range(2):
        w = net.weights(pruned((32, 64)))
        shared = shared or w.buffer
        x = net.data((1, 64))
        y = net.fc(x, net.update(replace(w, buffer=shared)))
        net.end_subgraph(y)
        signatures.append(Signature(f"s{number}", number, (("x", x.id),), (("y", y.id),)))
    model = net.model(signatures=tuple(signatures))
    result = parse(to_bytes(apply(model, "sparse-encode")))
    assert len({t.buffer for t in result.tensors.values() if t.is_sparse}) == 1
    assert compare(model, result).summary == "outputs identical; checked in LiteRT"


def test_an_all_zero_tensor_keeps_a_vector_of_length_zero():
    model = one_fc(zeros=1)
    content = to_bytes(apply(model, "sparse-encode"))
    packed = bindings.unpack(content)
    assert len(packed.buffers[packed.subgraphs[0].tensors[1].buffer].data) == 0
    assert_close(model, content)
    assert not named(parse(content), "w0").values().any()


def test_a_named_block_is_used_even_over_a_smaller_layout():
    model = one_fc(shape=(64, 64), block=(4, 4))
    result = apply(model, "sparse-encode", "sparse-encode:block=4x1")
    assert named(result, "w0").layout.block_sides(2) == (4, 1)
    assert_close(model, result)


@needs_onert
def test_onert_form_gives_right_numbers_in_onert(tmp_path):
    model = nets.changed(one_fc(block=(16, 1)), "x", shape_signature=(-1, 64))
    assert "fix_batch=true" in reasons(model, "sparse-encode", "onert")
    done = optimize(model, tmp_path / "m.circle", ["sparse-encode:fix_batch=true"])
    assert named(read(done.path), "w0").sparsity.block_map == (0, 1)
    assert named(read(done.path), "x").dynamic_shape == (1, 64)
    assert error_in("onert", done.path, model) < 1e-5


def sparse_fields(model):
    return sorted((t.stored_values().tobytes(), t.storage_key[2:]) for t in model.tensors.values() if t.is_sparse)


@each_shared("cases/sparse/*.tflite")
@pytest.mark.parametrize("spec", STRATEGIES)
def test_shared_cases_are_right_and_no_larger(path, spec):
    case = next(c for c in json.loads((path.parent / "index.json").read_text()) if c["file"] == path.name)
    result = apply(read(path), spec)
    content = to_bytes(result)
    assert len(content) <= case["bytes"]
    assert not [finding for finding in faults(result, LITERT_CPU) if finding.severity == "error"]
    if case["converter"] == "right":
        assert len(content) <= case["converter_bytes"]
        if "converter" in spec and case["converter_bytes"] < case["bytes"]:
            assert sparse_fields(result) == sparse_fields(read(path.parent / "converter" / path.name))
    if path.stem != "i8_1x16_zp5":  # LiteRT refuses the source, which is left as it is
        is_rounded = any(t.dtype is DType.INT8 and t.buffer is None for t in result.tensors.values())
        tolerance = 0.01 if is_rounded else 1e-5
        assert_close(path.read_bytes(), content, tolerance, 0.02 if "hyb" in path.stem else None)


@each_shared("cases/sparse/broken/*.tflite", leave_out=["K70"])
@pytest.mark.parametrize("spec", ["sparse-encode", "densify"])
def test_files_that_another_tool_broke_are_mended(path, spec, tmp_path):
    done = optimize(path, tmp_path / "m.tflite", [spec])
    assert compare(read(path.parent.parent / path.name), read(done.path)).status == "passed"


@each_shared("corpus/mediapipe_*sparse*.tflite")
def test_densify_leaves_nothing_sparse_in_mediapipe_models(path):
    result = apply(read(path), "densify")
    assert "DENSIFY" not in kinds(result)
    assert not any(tensor.sparsity for tensor in result.tensors.values())
    assert_close(path.read_bytes(), result, 1e-4)


@needs_shared
@pytest.mark.parametrize(("name", "share"), [("pose_detection", 0.90), ("face_detection_full_range", 0.94)])
def test_shipped_sparse_models_get_smaller(name, share):
    source = (SHARED / f"corpus/mediapipe_{name}_sparse.tflite").read_bytes()
    content = to_bytes(apply(parse(source), "sparse-encode"))
    assert len(content) <= share * len(source)
    assert error(litert(source), litert(content)) == 0
    assert np.isfinite(litert(content, xnnpack=False)[0]).all()


def test_an_encoding_is_shared_with_an_earlier_result_and_goes_with_it():
    model = nets.mlp()
    first, second = (nets.named(apply(model, spec), "w0") for spec in ("sparse-encode", "sparse-encode:hybrid=true"))
    assert first is second and first.is_sparse
    assert summaries(apply(model, "sparse-encode"))[first.id].zeros == np.count_nonzero(first.values() == 0)
    held = weakref.ref(first)
    del first, second
    gc.collect()
    assert held() is None
