"""Attention blocks in the forms that converters give them, and the ops that they are made of."""

import numpy as np

from sparsescope.model import DType, Options
from sparsescope.model.tensor import Quantization, QuantizationDetails
from tests.core.passes.trim_nets import Chain, dense

TOKENS, WIDTH, HEADS, DEPTH = 5, 32, 4, 8
# The head, or group of heads, that is masked.
MASKED = 1


class Mover(Chain):
    """Its input is `self.x`, whose `free` axes may take any extent."""

    def __init__(self, kind="float", shape=(1, TOKENS, WIDTH), free=(), seed=0):
        super().__init__(kind)
        self.rng = np.random.default_rng(seed)
        signature = tuple(-1 if axis in free else extent for axis, extent in enumerate(shape))
        self.x = self.changed(self.x, shape=shape, shape_signature=signature if free else None)

    def transpose(self, x, order):
        return self.apply("TRANSPOSE", x, self.ints(order), shape=[x.shape[axis] for axis in order])

    def take(self, x, axis, start, stop, kind="SLICE", from_end=False):
        rank, extent = len(x.shape), x.shape[axis]
        shape = [stop - start if other == axis else x.shape[other] for other in range(rank)]

        def at_axis(value, elsewhere):
            return self.ints([value if other == axis else elsewhere for other in range(rank)])

        if kind == "SLICE":
            size = -1 if from_end and stop == extent else stop - start
            return self.apply(kind, x, at_axis(start, 0), at_axis(size, -1), shape=shape)
        bounds = [bound - extent if from_end and bound < extent else bound for bound in (start, stop)]
        others = (1 << rank) - 1 - (1 << axis)
        operands = at_axis(bounds[0], 0), at_axis(bounds[1], 0), at_axis(1, 1)
        return self.apply(
            kind, x, *operands, shape=shape, table="StridedSliceOptions", begin_mask=others, end_mask=others
        )

    def split(self, x, axis, sizes, kind="SPLIT"):
        parts = [self.activation([size if a == axis else n for a, n in enumerate(x.shape)]) for size in sizes]
        inputs = [self.ints(axis), x] if kind == "SPLIT" else [x, self.ints(sizes), self.ints(axis)]
        table = "SplitOptions" if kind == "SPLIT" else "SplitVOptions"
        self.op(kind, inputs, parts, Options(table, {"num_splits": len(sizes)}))
        return parts

    def unpack(self, x, axis):
        parts = [self.activation(np.delete(x.shape, axis).tolist()) for _ in range(x.shape[axis])]
        self.op("UNPACK", [x], parts, Options("UnpackOptions", {"num": len(parts), "axis": axis}))
        return parts

    def pack(self, parts, axis):
        shape = np.insert(parts[0].shape, axis, len(parts)).tolist()
        return self.apply("PACK", *parts, shape=shape, table="PackOptions", values_count=len(parts), axis=axis)

    def repeat(self, x, axis, times, kind="BROADCAST_TO"):
        factors = [times if other == axis else 1 for other in range(len(x.shape))]
        shape = np.multiply(x.shape, factors).tolist()
        operand = self.ints(factors if kind == "TILE" else shape)
        return self.op(kind, [x, operand], [self.activation(shape)], version=3)

    def gather(self, x, axis, places):
        shape = np.empty(x.shape).take(places, axis).shape
        return self.apply("GATHER", x, self.ints(places), shape=shape, table="GatherOptions", axis=axis)

    def matmul(self, a, b, adj_x=False, adj_y=False):
        left, right = (np.zeros(t.shape).swapaxes(-1, -2 if flips else -1) for t, flips in ((a, adj_x), (b, adj_y)))
        shape = (left @ right).shape
        return self.apply("BATCH_MATMUL", a, b, shape=shape, table="BatchMatMulOptions", adj_x=adj_x, adj_y=adj_y)

    def softmax(self, x):
        return self.apply("SOFTMAX", x, table="SoftmaxOptions", beta=1.0)

    def linear(self, x, name, values, bias=True):
        return self.fc(x, self.weights(values, name=name), bias, keep_num_dims=True)

    def blockwise(self, name, values, block=32):
        blocks = values.reshape(len(values), -1, block)
        grid = (np.abs(blocks).max(-1) / 7).astype(np.float16)
        stored = np.round(blocks / np.where(grid, grid, 1)[..., None]).astype(np.int8).reshape(values.shape)
        details = QuantizationDetails("BlockwiseQuantization", {"block_size": block}, self.constant("scales", grid).id)
        return self.constant(name, stored, DType.INT4, quantization=Quantization(details=details))

    def regroup_tail(self, x, kept, tail, how):
        """Keeps the first axes, and gives the others a new shape that is constant, or computed from that of `x`."""
        shape = (*x.shape[:kept], *tail)
        if how == "constant":
            return self.reshape(x, shape)
        extents = self.shape_of(x)
        if how == "packed":
            parts = [self.sliced(extents, (axis, axis + 1, 1), (), shrink_axis_mask=1) for axis in range(kept)]
            by = self.integers(
                "PACK", [*parts, *map(self.ints, tail)], (len(shape),), "PackOptions", values_count=len(shape)
            )
        else:
            rest = self.ints(tail)
            if len(tail) == 1:  # as tensordot does
                merged = self.sliced(extents, (kept, len(x.shape), 1), (len(x.shape) - kept,))
                rest = self.integers("REDUCE_PROD", [merged, self.ints([0])], (1,), "ReducerOptions", keep_dims=True)
            parts = [self.sliced(extents, (0, kept, 1), (kept,)), rest]
            by = self.integers("CONCATENATION", parts, (len(shape),), "ConcatenationOptions")
        return self.reshape(x, shape, by=by)


def attention(
    net, masked="output", *, groups=HEADS, fused=None, rotary=False, shapes="constant", cache=False, bias=None
):
    """`masked` names what is zero for one group of heads: "output", "value", "value weights", "query" or "gate"."""
    x, per_group = net.x, HEADS // groups
    heads = {"query": HEADS, "key": groups, "value": groups}
    values = {name: dense((count * DEPTH, WIDTH), seed) for seed, (name, count) in enumerate(heads.items())}
    biases = {name: np.linspace(-0.2, 0.3, count * DEPTH) for name, count in heads.items()}
    output = dense((WIDTH, HEADS * DEPTH), 9)
    if masked == "output":
        output.reshape(WIDTH, groups, -1)[:, MASKED] = 0
    elif (name := masked.split()[0]) in values:
        values[name].reshape(groups, -1)[MASKED] = 0
        biases[name].reshape(groups, -1)[MASKED] *= masked.endswith("weights")
    if fused:
        joined = net.linear(x, "qkv", np.concatenate(list(values.values())), np.concatenate(list(biases.values())))
        sizes = [count * DEPTH for count in heads.values()]
        ends = np.cumsum(sizes).tolist()
        if "SPLIT" in fused:
            parts = net.split(joined, 2, sizes, fused)
        else:
            parts = [net.take(joined, 2, end - size, end, fused) for end, size in zip(ends, sizes, strict=True)]
    else:
        parts = [net.linear(x, name, values[name], biases[name]) for name in heads]
    query, key, value = (
        net.transpose(net.regroup_tail(part, 2, (count, DEPTH), shapes), (0, 2, 1, 3))
        for part, count in zip(parts, heads.values(), strict=True)
    )
    if rotary:
        query, key = _rotated(net, query), _rotated(net, key)
    if cache:
        key, value = (net.concat([net.data(t.shape, f"cache{t.id}"), t], 2) for t in (key, value))
    if per_group > 1:
        key, value = (
            net.reshape(net.repeat(net.expand(t, 2), 2, per_group), (1, HEADS, -1, DEPTH)) for t in (key, value)
        )
    scores = net.matmul(query, key, adj_y=True)
    shares = net.softmax(scores if bias is None else net.binary("ADD", scores, bias))
    if masked == "gate":
        gate = np.float32(np.arange(HEADS) // per_group != MASKED).reshape(HEADS, 1, 1)
        shares = net.binary("MUL", shares, net.constant("gate", gate))
    context = net.transpose(net.matmul(shares, value), (0, 2, 1, 3))
    return net.linear(net.regroup_tail(context, 2, (HEADS * DEPTH,), shapes), "output", output)


def _rotated(net, x):
    turned = net.concat([net.take(x, 3, DEPTH // 2, DEPTH), net.take(x, 3, 0, DEPTH // 2)])
    return net.add(*(net.binary("MUL", part, net.operand(1, TOKENS, DEPTH)) for part in (x, turned)))


def feed_forward(net, x, activation, zero_rows, neurons=64):
    """With "gated", SiLU of one projection times another, of which only the first has zero rows."""
    values, bias = dense((neurons, WIDTH), 3), np.linspace(-0.2, 0.3, neurons)
    values[zero_rows], bias[zero_rows] = 0, 0
    hidden = net.linear(x, "first", values, bias)
    if activation == "gated":
        hidden = net.binary("MUL", hidden, net.apply("LOGISTIC", hidden))
        hidden = net.binary("MUL", hidden, net.linear(x, "up", dense((neurons, WIDTH), 4)))
    else:
        hidden = net.apply(activation, hidden)
    return net.linear(hidden, "down", dense((WIDTH, neurons), 5))
