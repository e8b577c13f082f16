"""What findings make of TFLite Micro's table."""

import pytest

from sparsescope.findings import faults
from sparsescope.targets import MICRO
from sparsescope.targets.kernels import kernel_fault
from tests.core.targets.micro_types import SHAPE, filtering, joining, unary
from tests.core.targets.one_op import Spec, case, weights


def custom(code):
    return case(code, [Spec("float32", SHAPE)], Spec("float32", SHAPE))


@pytest.mark.parametrize(
    ("probe", "severity", "words"),
    [
        (filtering("CONV_2D", "uint8"), "error", "op 0 (CONV_2D): CONV_2D (uint8, int32 → uint8) is not supported"),
        (filtering("FULLY_CONNECTED", "int8", "per-channel int4"), "error", "with a scale per channel"),
        (joining("CONCATENATION", "float32", 11), "error", "more than 10 inputs"),
        (unary("RELU6", "int8", step=(1 / 64, -17)), "warning", "can give wrong numbers"),
        (custom("FlexErf"), "error", "FlexErf needs TensorFlow"),
        (custom("Mine"), "warning", "Mine is a custom op"),
    ],
    ids=["types", "per-channel", "count", "slight", "flex", "custom"],
)
def test_a_fault_is_one_finding(probe, severity, words):
    (finding,) = faults(probe.model, MICRO)
    assert finding.severity == severity
    assert words in finding.message


@pytest.mark.parametrize("code", ["TFLM_DECODE", "CIRCULAR_BUFFER", "SignalRfft"])
def test_micros_own_custom_ops_get_no_warning(code):
    assert faults(custom(code).model, MICRO) == []


@pytest.mark.parametrize("prefix", ["", "per-channel "])
@pytest.mark.parametrize("dtype", ["int4", "int8", "int16", "uint8"])
def test_passes_avoid_each_dequantize_that_the_table_faults(prefix, dtype):
    model = case("DEQUANTIZE", [weights(prefix + dtype, SHAPE)], Spec("float32", SHAPE)).model
    (op,) = model.ops.values()
    fault = kernel_fault(MICRO.kernel_table, MICRO.title, model, op)
    assert bool(MICRO.op_harm(op.kind, model.operand(op, 0))) == bool(fault)
