"""Small models with a pruned embedding table or BATCH_MATMUL operand, in every stored form."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from flatbuffers import flexbuffers

from sparsescope.model import DType, Model, Options, Tensor
from sparsescope.model.build import GraphBuilder
from sparsescope.model.tensor import quantization

_ROWS, _WIDTH, _TOKENS = 96, 64, 4
_READERS = (
    *("EMBEDDING_LOOKUP", "GATHER", "tied EMBEDDING_LOOKUP", "tied GATHER"),
    *("GATHER_ND", "composite EMBEDDING_LOOKUP", "enclosed EMBEDDING_LOOKUP"),
    *("BATCH_MATMUL", "transposed BATCH_MATMUL", "left BATCH_MATMUL", "stacked BATCH_MATMUL"),
)
_FORMS = ("float32", "float16", "hybrid", "per-channel hybrid", "dequantized", "int8")
_COMPOSITE = Options(
    "StableHLOCompositeOptions",
    {
        "name": "odml.embedding_lookup",
        "decomposition_subgraph_index": 1,
        "composite_attributes": bytes(flexbuffers.Dumps({})),
    },
)


def table_models() -> Iterator[tuple[str, Model]]:
    for reader, form in product(_READERS, _FORMS):
        if "hybrid" not in form or not ("GATHER" in reader or "left" in reader):
            yield f"{reader}, {form}", table_model(reader, form)


def table_model(reader: str, form: str) -> Model:
    """A tied table is also the weights of an FC. With "int8" the activations are quantized too.

    A composite is handed its table, and an enclosed table lies in the composite's body.
    """
    graph, rng, kind = GraphBuilder(), np.random.default_rng(0), reader.split()[-1]

    def activation(name: str, shape: tuple[int, ...], scale: float) -> Tensor:
        if form != "int8":
            return graph.tensor(name, shape)
        return graph.tensor(name, shape, DType.INT8, quantization=quantization(scale))

    shape = (2, _ROWS, _WIDTH) if reader.startswith("stacked") else (_ROWS, _WIDTH)
    values = rng.uniform(-1, 1, shape) * (rng.random(shape) > 0.85)
    is_transposed = reader.startswith("transposed")
    axis = 0 if kind != "BATCH_MATMUL" or is_transposed else len(shape) - 1
    table = None if reader.startswith("enclosed") else _table(graph, values, form, axis)
    is_composite = reader.startswith(("composite", "enclosed"))
    if kind == "BATCH_MATMUL":
        is_left, stack = reader.startswith("left"), shape[:-2] or (1,)
        inner, outer = (_WIDTH, _ROWS) if is_transposed or is_left else (_ROWS, _WIDTH)
        order = -1 if is_left else 1
        x = source = graph.input("x", (*stack, *(_TOKENS, inner)[::order]))
        if form == "int8":
            x = graph.op("QUANTIZE", [source], [activation("steps", source.shape, 0.03)])
        result = activation("product", (*stack, *(_TOKENS, outer)[::order]), 0.06)
        operands: list[Tensor | None] = [x, table]
        y = graph.op(kind, operands[::order], [result], Options("BatchMatMulOptions", {"adj_y": is_transposed}))
    else:
        ids = graph.input("ids", (_TOKENS, 1) if kind == "GATHER_ND" else (_TOKENS,), DType.INT32)
        rows = activation("rows", (_TOKENS, _WIDTH), 1 / 127)
        if is_composite:
            y = graph.op("STABLEHLO_COMPOSITE", [ids, table] if table else [ids], [rows], _COMPOSITE)
        else:
            y = graph.op(kind, [table, ids] if "GATHER" in kind else [ids, table], [rows])
    if reader.startswith("tied"):
        logits = activation("logits", (_TOKENS, _ROWS), 0.05)
        y = graph.op("FULLY_CONNECTED", [y, table, None], [logits], Options("FullyConnectedOptions", {}))
    if form == "int8":
        y = graph.op("DEQUANTIZE", [y], [graph.tensor("real", y.shape)])
    # An op that every delegate takes, so that each has work before or after the table's reader.
    graph.end_subgraph(graph.op("ADD", [y, y], [graph.tensor("y", y.shape)], Options("AddOptions", {})))
    if is_composite:
        ids = graph.input("inner_ids", (_TOKENS,), DType.INT32)
        if table:
            table = graph.input("inner_table", shape, table.dtype, quantization=table.quantization)
        table = table or _table(graph, values, form, axis)
        graph.end_subgraph(graph.op(kind, [ids, table], [activation("inner_rows", (_TOKENS, _WIDTH), 1 / 127)]))
    return graph.model()


def _table(graph: GraphBuilder, values: np.ndarray, form: str, axis: int) -> Tensor:
    if form.startswith("float"):
        table = graph.constant("table", values.astype(form))
    else:
        scales = np.linspace(1, 2, values.shape[axis] if form.startswith("per-channel") else 1) / 127
        steps = np.round(values * 127).astype(np.int8)
        table = graph.constant("table", steps, quantization=quantization(scales, axis=axis if scales.size > 1 else 0))
    if form in ("float16", "dequantized"):
        return graph.op("DEQUANTIZE", [table], [graph.tensor("real_table", values.shape)])
    return table
