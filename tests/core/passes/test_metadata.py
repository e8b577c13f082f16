from dataclasses import replace

import numpy as np
import pytest

from sparsescope.errors import PassError
from sparsescope.formats import parse
from sparsescope.model import Buffer, Metadata, Signature
from sparsescope.runtime.comparison import compare
from tests import nets
from tests.support import apply, reasons, to_bytes


def with_entry(model, name, data):
    return replace(model, metadata=(Metadata(name, Buffer.of(data)),))


def with_plan(model):
    count = len(model.tensors)
    return with_entry(model, "OfflineMemoryAllocation", np.array([1, 0, count, *range(count)], np.int32).tobytes())


def test_a_new_tensor_gets_no_place_in_the_arena_plan():
    model = with_plan(nets.two_rnns())
    plan = np.frombuffer(apply(model, "split-state").metadata[0].data, np.int32)
    assert plan.tolist() == [1, 0, len(model.tensors) + 1, *range(len(model.tensors)), -1]


@pytest.mark.parametrize(
    ("model", "spec"), [(nets.convnet("hybrid"), "decompose-hybrid"), (nets.convnet(), "trim-channels")]
)
def test_an_arena_plan_that_no_longer_holds_is_dropped_and_said_so(model, spec):
    assert apply(with_plan(model), spec).metadata == ()
    assert "no longer holds" in reasons(with_plan(model), spec)


def test_control_dependencies_and_origins_follow_their_ops():
    edges = with_entry(nets.mlp("hybrid"), "model_control_dependencies", bytes([1, 1, 1, 0, 4]))
    assert apply(edges, "decompose-hybrid", target="litert-cpu").metadata[0].data == bytes([1, 1, 1, 2, 10])
    origins = with_entry(nets.mlp("hybrid"), "ONE_op_table", np.array([1, 1, 2, 7, 8], np.uint32).tobytes())
    assert np.frombuffer(
        apply(origins, "decompose-hybrid", target="litert-cpu").metadata[0].data, np.uint32
    ).tolist() == [1, 3, 2, 7, 8]
    with pytest.raises(PassError, match="damaged"):
        apply(
            with_entry(nets.mlp("hybrid"), "model_control_dependencies", b"\1"), "decompose-hybrid", target="litert-cpu"
        )


def test_a_model_compressed_for_micro_is_left_alone():
    model = with_entry(nets.mlp(), "COMPRESSION_METADATA", b"opaque")
    assert apply(model, "sparse-encode") is model


def test_signatures_survive_the_removal_of_tensors():
    model = nets.mlp("fp16")
    graph = model.subgraphs[0]
    model = replace(model, signatures=(Signature("go", 0, (("a", graph.inputs[0]),), (("b", graph.outputs[0]),)),))
    result = parse(to_bytes(apply(model, "fold-dequantize")))
    assert len(result.tensors) < len(model.tensors)
    assert compare(model, result).status == "passed"


def release(model):
    return model.metadata[0].data.rstrip(b"\0").decode()


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [("float", "1.5.0", "2.3.0"), ("float", "2.14.0", "2.3.0"), ("hybrid-pc", "2.3.0", "2.16.0")],
)
def test_a_direct_sparse_fc_has_version_8_and_names_the_first_release_that_gets_it_right(kind, old, new):
    model = with_entry(nets.one_fc(kind, block=(1, 16)), "min_runtime_version", old.encode())
    result = apply(model, "sparse-encode:hybrid=true", target="litert-cpu")
    assert ([op.version for op in result.ops.values()], release(result)) == ([8], new)


def test_versions_fall_also_for_an_op_that_only_shared_the_high_one():
    net = nets.Net("hybrid-pc")
    x = net.fc(net.data((1, 32)), nets.pruned((32, 32)))
    model = net.model(net.fc(x, net.constant("plain", nets.pruned((8, 32)))))
    assert [op.version for op in model.ops.values()] == [12, 12]
    result = apply(with_entry(model, "min_runtime_version", b"2.17.0"), "decompose-hybrid", "fold-dequantize")
    assert ([op.version for op in result.ops.values()], release(result)) == ([1, 1], "1.5.0")


def test_the_release_does_not_fall_past_an_op_whose_first_release_is_unknown():
    net = nets.Net("fp16")
    model = net.model(net.unary("OP_999", net.fc(net.data((1, 32)), nets.pruned((32, 32)))))
    assert release(apply(with_entry(model, "min_runtime_version", b"2.30.0"), "fold-dequantize")) == "2.30.0"
