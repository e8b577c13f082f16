import numpy as np
import pytest

from sparsescope.errors import WriteError
from sparsescope.export import optimize
from sparsescope.formats import parse, read
from sparsescope.model import ops
from sparsescope.model.weights import weights_of
from sparsescope.pipeline import run_pipeline
from tests import nets
from tests.nets import Net, named, one_fc, pruned
from tests.support import SHARED, apply, assert_close, error_in, needs_onert, needs_shared, reasons, to_bytes


def test_each_group_of_16_rows_is_stored_column_by_column():
    model = one_fc(zeros=0)
    result = parse(to_bytes(apply(model, "shuffle")))
    logical, stored = named(model, "w0").values(), named(result, "w0").values().ravel()
    assert result.format == "circle"
    np.testing.assert_array_equal(stored[16:32], logical[:16, 1])
    np.testing.assert_array_equal(stored[16 * 64 :][:16], logical[16:, 0])
    np.testing.assert_array_equal(weights_of(result).stored[named(result, "w0").id].values(), logical)
    assert_close(model, run_pipeline(result, ["unshuffle"], file_format="tflite").model, 0)


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (one_fc(rows=3), "3 rows"),
        (one_fc(shape=(24, 64)), "multiple of 16"),
        (one_fc("hybrid"), "not all float32"),
        (one_fc("fp16"), "not a plain constant"),
        (apply(one_fc(block=(1, 4)), "sparse-encode", target="litert-cpu"), "sparse"),
        (nets.changed(one_fc(), "x", shape_signature=(-1, 64)), "fix_batch=true"),
    ],
)
def test_what_onert_would_get_wrong_is_left_alone(model, why):
    assert why in reasons(model, "shuffle")
    assert all(ops.weights_format(op) == "DEFAULT" for op in apply(model, "shuffle").ops.values())


def test_fix_batch_pins_only_a_batch():
    result = apply(nets.changed(one_fc(), "x", shape_signature=(-1, 64)), "shuffle:fix_batch=true")
    assert named(result, "x").dynamic_shape == (1, 64)
    assert ops.weights_format(*result.ops.values()) == ops.SHUFFLED_16X1
    sequence = nets.changed(one_fc(), "x", shape=(1, 1, 64), shape_signature=(-1, -1, 64))
    assert "besides the batch" in reasons(sequence, "shuffle:fix_batch=true")


def test_fcs_share_the_copy_and_other_readers_keep_the_original():
    net = Net()
    w, x = net.weights(pruned((32, 32), 0)), net.data((1, 32))
    first, second, add = apply(net.model(net.fc(net.fc(x, w), w), net.add(x, w)), "shuffle").ops.values()
    assert first.inputs[1] == second.inputs[1] != add.inputs[1] == w.id


def test_a_tflite_export_is_refused(tmp_path):
    with pytest.raises(WriteError, match=r"only a \.circle file"):
        optimize(one_fc(), tmp_path / "m.tflite", ["shuffle"])
    assert not list(tmp_path.iterdir())


@needs_onert
def test_check_says_that_it_unshuffled_and_plain_circle_runs_in_onert(tmp_path):
    done = optimize(nets.mlp(), tmp_path / "shuffled.circle", ["shuffle"])
    assert all("unshuffled" in check.subject for check in done.verification.compared if "LiteRT" in check.checker)
    assert "after unshuffling" in done.verification.summary
    plain = optimize(done.path, tmp_path / "plain.circle", ["unshuffle"])
    assert error_in("onert", plain.path, nets.mlp()) < 1e-5


@needs_shared
def test_equals_the_file_that_ran_on_arm():
    def filters(model):
        return [(ops.weights_format(op), model.operand(op, 1).values().tolist()) for op in model.ops.values()]

    cases = SHARED / "cases/shuffle"
    assert filters(apply(read(cases / "mlp.tflite"), "shuffle")) == filters(read(cases / "mlp.expected.circle"))
    assert "3 rows" in reasons(read(cases / "fc_three_rows.circle"), "shuffle")


@needs_shared
def test_legacy_4x16_is_undone(tmp_path):
    plain = read(SHARED / "cases/shuffle/uint8_4x16.plain.tflite")
    result = optimize(SHARED / "cases/shuffle/uint8_4x16.shuffled.tflite", tmp_path / "m.tflite", ["unshuffle"]).result
    np.testing.assert_array_equal(named(result.model, "t1").values(), named(plain, "t1").values())
    assert len(result.model.tensors) == len(plain.tensors)
    assert_close(plain, result.model, 0)
