"""Custom ops that stock runtimes have. Each record is named by its custom code."""

from sparsescope.model.kinds.kind import Family, OpKind
from sparsescope.model.kinds.shaped import ShapedOp, SomeShapes, Unknown, as_declared

_LARGEST_OPTIONS = 4096


def _integer_option(op: ShapedOp, name: str) -> int:
    from flatbuffers import flexbuffers

    data = op.op.custom_options
    if data is None or data.size > _LARGEST_OPTIONS:
        raise Unknown
    try:
        value = flexbuffers.GetRoot(data.tobytes()).AsMap[name]
        if value.IsInt:
            return int(value.AsInt)
    except Exception:  # any bytes may be custom options, and the decoder checks nothing
        pass
    raise Unknown


def _detection_shapes(op: ShapedOp) -> SomeShapes:
    batch = op.shape(0, rank=3)[0]
    count = _integer_option(op, "max_detections") * _integer_option(op, "max_classes_per_detection")
    return [(batch, count, 4), (batch, count), (batch, count), (1,)]


RECORDS = (
    OpKind("TFLM_DECODE", family=Family.CUSTOM, shape=as_declared),
    OpKind(
        "TFLite_Detection_PostProcess",
        family=Family.CUSTOM,
        operands=("boxes", "scores", "anchors"),
        shape=_detection_shapes,
    ),
)
