from sparsescope.analysis.describe import describe_op
from sparsescope.formats import read
from sparsescope.formats.schema import SCHEMAS
from sparsescope.model.kinds import KINDS, needed_version
from tests import nets
from tests.support import SHARED, needs_shared


def test_the_records_are_the_builtin_ops_of_both_schemas():
    assert set(KINDS) == {name for schema in SCHEMAS.values() for name in schema.enum("BuiltinOperator").values}


def test_an_ops_description_names_its_operands():
    model = nets.one_fc()
    sections = dict(describe_op(model, model.subgraphs[0].ops[0]))
    assert [name for name, _ in sections["Inputs"]] == ["0: input", "1: weights", "2: bias"]


# Their versions do not follow their types: version 1 on per-channel weights, int8 versions on int16, 3 on a float FC.
MISLABELLED = {"aeq_mnist_weight_only", "armzoo_ds_cnn_int16x8", "mlperf_kws_hybrid_conv"}


@needs_shared
def test_versions_are_those_that_the_converter_wrote():
    """It gives every op of a kind the highest version that any of them needs."""
    paths = [*SHARED.glob("corpus/*.tflite"), *SHARED.glob("cases/heads/*.tflite")]
    models = {path.stem: read(path) for path in paths if path.stem not in MISLABELLED}
    converted = {name: model for name, model in models.items() if model.description == "MLIR Converted."}
    assert len(converted) >= 15
    for name, model in converted.items():
        written, needed = {}, {}
        for op in model.ops.values():
            written[op.kind] = max(written.get(op.kind, 1), op.version)
            needed[op.kind] = max(needed.get(op.kind, 1), needed_version(model, op))
        assert needed == written, name
