"""Prints the error of each layer, as text or as JSON."""

from typing import Any

from sparsescope.cli.printing import finite, print_table
from sparsescope.profiling.figures import LayerChange, LayerChanges, OpProfile
from sparsescope.profiling.tables import change_rows

SHOWN_LAYERS = 10


def op_json(op: OpProfile | LayerChange) -> dict[str, Any]:
    return {"subgraph": op.subgraph, "index": op.position, "op": op.op.label, "layer": op.layer}


def changes_json(changes: LayerChanges) -> dict[str, Any]:
    layers = [
        {**op_json(layer), "error": finite(layer.error), "own_error": finite(layer.own_error)}
        for layer in changes.layers
    ]
    return {"inputs": changes.inputs, "problem": changes.problem or None, "layers": layers}


def print_changes(changes: LayerChanges) -> None:
    if changes.problem or not changes.layers:
        print(f"The layers could not be compared: {changes.problem or 'none of them correspond'}")
    elif changes.worst():
        print(f"Layers that add the most error, on {changes.inputs}")
        print_table(change_rows(changes, SHOWN_LAYERS))
    else:
        print(f"No layer adds any error, on {changes.inputs}")
