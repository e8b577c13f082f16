"""Embedding tables and constant BATCH_MATMUL operands are weights like any other."""

import numpy as np
import pytest

from benchmarks.tables import table_model, table_models
from sparsescope.analysis.patterns import detect_pattern
from sparsescope.analysis.zeros import summaries
from sparsescope.auto import choose
from sparsescope.data.samples import Samples
from sparsescope.findings.advice import advice
from sparsescope.findings.faults import faults
from sparsescope.model import DType
from sparsescope.model.edit import Edit
from sparsescope.model.tensor import quantization
from sparsescope.passes import SparseEncode
from sparsescope.pipeline import run_pipeline
from sparsescope.recipe import Recipe
from sparsescope.targets import LITERT, LITERT_CPU, MICRO
from tests.nets import Net, named, pruned
from tests.support import apply, assert_close, reasons, to_bytes

MODELS = {name: model for name, model in table_models() if name != "tied EMBEDDING_LOOKUP, int8"}


def summary(model, name="table"):
    return summaries(model)[named(model, name).id]


def with_table(model, values):
    edit = Edit(model)
    edit.set_tensor(named(model, "table").with_values(values))
    return edit.finish()


@pytest.mark.parametrize("target", [LITERT, LITERT_CPU], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_a_table_is_encoded_where_that_is_safe(name, target):
    model = MODELS[name]
    result = apply(model, "sparse-encode", target=target)
    is_wrong_on_cpus = "hybrid" in name and ("BATCH_MATMUL" in name or "tied" in name)
    fails_on_gpu = "EMBEDDING_LOOKUP" in name and name.endswith(("hybrid", "int8"))
    assert named(result, "table").is_sparse is not (is_wrong_on_cpus or (fails_on_gpu and target.has_gpu))
    if result is not model:
        assert len(to_bytes(model)) - len(to_bytes(result)) > named(model, "table").dense_bytes / 2
        assert_close(model, result)
        assert not faults(result, target)


@pytest.mark.parametrize("reader", ["EMBEDDING_LOOKUP", "composite EMBEDDING_LOOKUP", "GATHER", "BATCH_MATMUL"])
def test_its_zeros_are_waste_and_get_advice(reader):
    model = table_model(reader, "float32")
    assert summary(model).wasted_bytes > 0.8 * named(model, "table").dense_bytes
    assert advice(model, LITERT)[0].fix == SparseEncode()


def test_a_table_of_indices_is_no_weight():
    net = Net()
    table, ids = net.constant("table", np.eye(64, dtype=np.int32)), net.input("ids", (4,), DType.INT32)
    model = net.model(net.op("GATHER", [table, ids], [net.tensor("rows", (4, 64), DType.INT32)]))
    assert summary(model).wasted_bytes == 0
    assert apply(model, "prune:sparsity=0.99", "sparse-encode") is model


@pytest.mark.parametrize("reader", ["EMBEDDING_LOOKUP", "BATCH_MATMUL"])
def test_it_is_pruned_unless_told_not_to(reader):
    model = table_model(reader, "float32")
    assert summary(apply(model, "prune:sparsity=0.95")).sparsity == pytest.approx(0.95, abs=0.001)
    first_version = Recipe.from_json(
        '{"version": 1, "passes": [{"name": "prune", "options": {"sparsity": 0.95}}, {"name": "sparse-encode"}]}'
    )
    for spec in (*first_version.passes, "prune:sparsity=0.95,pattern=channels", "sparse-encode:strategy=converter"):
        assert apply(model, spec) is model


@pytest.mark.parametrize("reader", ["GATHER", "GATHER_ND"])
@pytest.mark.parametrize("weights", ["int8", "float16"])
def test_it_is_quantized(reader, weights):
    model = table_model(reader, "float32")
    result = apply(model, f"quantize:weights={weights},activations=float")
    assert str(named(result, "table").dtype) == weights
    assert_close(model, result, 0.01)


@pytest.mark.parametrize("spread", [1.2, 3.5])
def test_the_zeros_of_an_int4_table_come_from_rounding(spread):
    net, steps = Net(), np.random.default_rng(0).normal(0, spread, (512, 64)).round().clip(-7, 7).astype(np.int8)
    table = net.constant("table", steps, DType.INT4, quantization=quantization(0.1))
    ids = net.input("ids", (4,), DType.INT32)
    model = net.model(net.op("EMBEDDING_LOOKUP", [ids, table], [net.tensor("rows", (4, 64))]))
    assert "come from rounding" in detect_pattern(summary(model).weight).label
    assert "zeros" not in " ".join(choose(run_pipeline(model), "size", check=False).notes)


def test_a_mask_is_not_pruned():
    model = with_table(table_model("GATHER", "float32"), np.tri(96, 64, dtype=np.float32))
    assert "it is a mask" in reasons(model, "prune:sparsity=0.9")


def test_with_data_it_is_not_fitted_and_the_whole_share_holds(tmp_path):
    net, rng = Net(), np.random.default_rng(0)
    table, ids = (
        net.constant("table", rng.normal(size=(200, 32)).astype(np.float32)),
        net.input("ids", (1,), DType.INT32),
    )
    rows = net.op("EMBEDDING_LOOKUP", [ids, table], [net.tensor("rows", (1, 32))])
    model = net.model(net.fc(net.fc(rows, pruned((64, 32), 0)), pruned((8, 64), 0)))
    np.save(tmp_path / "ids.npy", rng.integers(200, size=(300, 1), dtype=np.int32))
    result = run_pipeline(model, ["prune:sparsity=0.6"], samples=Samples.load(tmp_path / "ids.npy"))
    said = {record.tensor: record.reason for record in result.stages[0].records}
    assert "are not fitted" in said.pop(table.id)
    assert ["refitted on" in reason for reason in said.values()] == [True, True]
    layers = [found for found in summaries(result.model).values() if found.is_layer]
    assert sum(s.zeros for s in layers) / sum(s.weight.tensor.elements for s in layers) == pytest.approx(0.6, abs=0.005)


def looked_up(dtype, scales):
    net, values = Net(), np.random.default_rng(0).integers(-7, 8, (50, 32)).astype(np.int8)
    table = net.constant("table", values, dtype, quantization=quantization(np.linspace(0.1, 0.2, scales)))
    ids = net.input("ids", (8,), DType.INT32)
    rows = net.op("EMBEDDING_LOOKUP", [ids, table], [net.tensor("rows", (8, 32))], version=4)
    return net.model(net.fc(rows, pruned((16, 32), 0)))


@pytest.mark.parametrize(
    ("target", "dtype", "scales", "mended"),
    [(LITERT, DType.INT8, 1, 50), (LITERT, DType.INT4, 1, 50), (MICRO, DType.INT8, 50, 1)],
)
def test_a_table_whose_scales_the_target_misreads_is_an_error_that_quantize_mends(target, dtype, scales, mended):
    model = looked_up(dtype, scales)
    (finding,) = faults(model, target)
    assert finding.is_silent
    assert faults(model, LITERT_CPU) == []
    result = apply(model, finding.fix, target=target)
    assert faults(result, target) == []
    assert named(result, "table").scale_count == mended
    assert_close(model, result, 0.01)
