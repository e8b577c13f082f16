"""The methods of TFLite Micro's MicroMutableOpResolver."""

from sparsescope.model import Op
from sparsescope.targets.micro_kernels import DETECTION, MICRO_KERNELS

# Every other method is its op's name in camel case.
_IRREGULAR = {
    "BATCH_MATMUL": "BatchMatMul",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLM_DECODE": "Decode",
    DETECTION: "DetectionPostprocess",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}


def resolver_method(op: Op) -> str | None:
    """The method that registers the op, or None if Micro has no kernel for it."""
    name = (op.custom_code or "") if op.kind == "CUSTOM" else op.kind
    if name == "ethos-u":  # its kernel is only in builds for that NPU
        return "AddEthosU"
    if MICRO_KERNELS.kernel_of(op) is None:
        return None
    regular = name.removeprefix("Signal") if op.kind == "CUSTOM" else name.title().replace("_", "")
    return f"Add{_IRREGULAR.get(name, regular)}"
