"""Seeded random graphs of the ops that move axes, between masked layers. LiteRT must give the same outputs."""

import math

import numpy as np
import pytest

from tests.core.passes.attention_nets import Mover
from tests.core.passes.test_trim_rules import resized, trimmed
from tests.core.passes.trim_nets import dense
from tests.nets import named
from tests.support import error

_GRAPHS = 120
_MOST_ELEMENTS = 600


class Random(Mover):
    """Each step takes a tensor of rank 3 or 4 and gives one. It leaves the first axis alone, which may be free."""

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def some_axis(self, x):
        return int(self.rng.integers(1, len(x.shape)))

    def some_places(self, shape):
        """A mask that is true at a few places along one or two axes."""
        mask = np.zeros(shape, bool)
        for axis in self.rng.integers(len(shape), size=self.pick(1, 1, 2)):
            np.moveaxis(mask, axis, 0)[self.rng.random(shape[axis]) < 0.45] = True
        return mask.ravel()

    def source(self, shape):
        values = dense((math.prod(shape), self.x.shape[-1]), int(self.rng.integers(1000))) * 3
        bias, masked = self.rng.uniform(-0.5, 0.5, len(values)), self.some_places(shape)
        if fate := self.pick(None, "zero", "zero", "constant"):
            values[masked], bias[masked] = 0, 0 if fate == "zero" else self.pick(0.5, bias[masked])
        return self.regroup(self.linear(self.x, "producer", values, bias), shape)

    def regroup(self, x, tail):
        how = self.pick("constant", "packed", "joined")
        return self.reshape(x, (-1, *tail)) if how == "constant" else self.regroup_tail(x, 1, tail, how)

    def step_reshape(self, x):
        left, tail = x.elements, []
        for _ in range(self.pick(1, 2)):
            tail.append(self.pick(*(n for n in range(1, min(left, 12) + 1) if left % n == 0)))
            left //= tail[-1]
        return self.regroup(x, (*tail, left))

    def step_transpose(self, x):
        return self.transpose(x, [0, *(1 + self.rng.permutation(len(x.shape) - 1)).tolist()])

    def step_slice(self, x):
        axis = self.some_axis(x)
        start, stop = sorted(self.rng.choice(x.shape[axis] + 1, 2, replace=False).tolist())
        return self.take(x, axis, start, stop, self.pick("SLICE", "STRIDED_SLICE"), self.pick(False, True))

    def step_split(self, x):
        axis = self.some_axis(x)
        if (extent := x.shape[axis]) < 2:
            return x
        if extent % 2 == 0 and self.pick(False, True):
            return self.binary(self.pick("ADD", "MUL"), *self.split(x, axis, [extent // 2] * 2))
        first = int(self.rng.integers(1, extent))
        return self.concat(self.split(x, axis, [first, extent - first], "SPLIT_V")[::-1], axis)

    def step_concatenate(self, x):
        return self.concat([x, self.source(x.shape[1:])][:: self.pick(1, -1)], self.some_axis(x))

    def step_restack(self, x):
        axis = self.some_axis(x)
        return self.pack(self.unpack(x, axis)[::-1], self.some_axis(x)) if x.shape[axis] < 7 else x

    def step_pad(self, x):
        amounts = [[0, 0], *self.rng.integers(0, 2, (len(x.shape) - 1, 2)).tolist()]
        return self.pick(self.pad, self.pad_with_value)(x, amounts)

    def step_repeat(self, x):
        axis = self.some_axis(x)
        x = self.expand(x, axis) if len(x.shape) == 3 else x
        can_broadcast = x.shape[axis] == 1 and not self.x.shape_signature
        return self.repeat(x, axis, 3, self.pick("TILE", "BROADCAST_TO") if can_broadcast else "TILE")

    def step_gather(self, x):
        axis = self.some_axis(x)
        return self.gather(x, axis, self.rng.integers(x.shape[axis], size=3).tolist())

    def step_reduce(self, x):
        kind = self.pick("MEAN", "SUM", "REDUCE_MAX")
        return self.reduce(x, kind, [self.some_axis(x)], len(x.shape) == 3 or self.pick(False, True))

    def step_activate(self, x):
        return self.apply(self.pick("GELU", "RELU", *(() if x.is_quantized else ("TANH", "LOGISTIC"))), x)

    def step_combine(self, x):
        shape = [self.pick(extent, extent, 1) for extent in x.shape[1:]]
        other = self.source(shape) if self.pick(False, True) else self.operand(*shape)
        return self.binary(self.pick("ADD", "SUB", "MUL", "MAXIMUM"), *[x, other][:: self.pick(1, -1)])

    def step_multiply(self, x):
        adj_x, adj_y = self.pick(False, False, True), self.pick(False, True)
        matrix = [x.shape[-2 if adj_x else -1], self.pick(2, 3, 4)]
        other = self.source([*(self.pick(n, n, 1) for n in x.shape[1:-2]), *matrix[:: -1 if adj_y else 1]])
        return self.matmul(self.pick(self.softmax, lambda same: same)(x), other, adj_x, adj_y)

    def step_layer(self, x):
        rows = self.pick(1, 4, 4)
        values = dense((rows, x.shape[-1]))
        values[self.some_places((rows,))] = 0
        return self.linear(x, "middle", values, self.pick(True, np.zeros(rows)))

    def graph(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        x = self.source(self.pick((4, 6), (3, 2, 4), (2, 4, 3)))
        for _ in range(self.pick(1, 2, 3, 5)):
            x = self.pick(*steps)(x) if x.elements < _MOST_ELEMENTS else x
        values = dense((16, x.elements), 7)
        values[:, self.some_places(x.shape[1:]) & self.pick(False, True, True)] = 0
        return self.model(self.linear(self.regroup(x, (x.elements,)), "reader", values))


def is_cut(kind, is_free, seed):
    model = Random(kind, (1, 32), (0,) * is_free, seed).graph()
    result = trimmed(model)
    if is_free:
        assert error(resized(model, [(3, 32)]), resized(result, [(3, 32)])) <= 1e-5
    return named(result, "producer").shape != named(model, "producer").shape


@pytest.mark.parametrize(("kind", "is_free"), [("float", False), ("float", True), ("int8-pc", False)])
def test_random_graphs_keep_their_outputs(kind, is_free):
    assert sum(is_cut(kind, is_free, seed) for seed in range(_GRAPHS)) > _GRAPHS / 3
