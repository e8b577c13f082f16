"""Models that only declare an input, and what data gives them."""

import flatbuffers
import numpy as np

from sparsescope.model import DType
from sparsescope.model.entries import entries_of
from sparsescope.model.graph import Metadata
from sparsescope.model.tensor import Buffer, quantization
from tests import nets


def quantized(scale, zero_point, dtype=DType.INT8):
    return {"dtype": dtype, "quantization": quantization(scale, zero_point)}


def picture_net(shape=(1, 6, 8, 3), classes=12, extras=None, **fields):
    net = nets.Net()
    x = net.input("x", shape, **fields)
    return net.model(net.op("SOFTMAX", [x], [net.tensor("scores", (1, classes))]), **(extras or {}))


def fed(samples, model):
    """The first input of every sample, and the feed."""
    feed = samples.feed(model, entries_of(model)[0])
    return np.stack([sample[0] for batch in feed.batches() for sample in batch]), feed


def normalizing(mean, std):
    """TFLite metadata with NormalizationOptions for the first input."""
    builder = flatbuffers.Builder()

    def table(offsets, union_type=0):
        builder.StartObject(7)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        builder.PrependUint8Slot(0, union_type, 0)
        return builder.EndObject()

    mean, std = (builder.CreateNumpyVector(np.array(values, np.float32)) for values in (mean, std))
    inner = table({1: table({0: mean, 1: std})}, union_type=1)
    for field in (4, 2, 3):  # process units, input tensors, subgraphs
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(inner)
        inner = table({field: builder.EndVector()})
    builder.Finish(inner)
    return {"metadata": (Metadata("TFLITE_METADATA", Buffer.of(bytes(builder.Output()))),)}
