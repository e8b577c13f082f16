"""The table of weights, as rows of text for people and of values for programs."""

import csv
from pathlib import Path
from typing import Any

from sparsescope.analysis.names import names_of
from sparsescope.analysis.zeros import WeightSummary, summaries
from sparsescope.model import Model
from sparsescope.model.weights import Weight
from sparsescope.text import dims, size

_FORMULA_STARTS = ("=", "+", "-", "@")


def storage(weight: Weight) -> str:
    tensor = weight.tensor
    if tensor.is_sparse:
        return "sparse"
    if weight.packed:
        return "packed"
    return "shuffled" if weight.shuffle else "dense"


def stored_text(weight: Weight) -> str:
    return f"{size(weight.tensor.stored_bytes)} {storage(weight)}"


def text_cells(model: Model, weight: Weight) -> list[str]:
    """Layer name, shape, type and how it is stored."""
    tensor = weight.tensor
    return [names_of(model).weight(weight), dims(tensor.shape), str(tensor.dtype), stored_text(weight)]


def weight_fields(model: Model, summary: WeightSummary) -> dict[str, Any]:
    weight, tensor = summary.weight, summary.weight.tensor
    return {
        "subgraph": weight.subgraph,
        "index": tensor.index,
        "name": tensor.name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace"),
        "dtype": str(tensor.dtype),
        "shape": list(tensor.shape),
        "elements": tensor.elements,
        "zeros": summary.zeros,
        "bytes": tensor.stored_bytes,
        "storage": storage(weight),
        "problem": summary.problem or None,
        "layer": names_of(model).weight(weight),
    }


def write_csv(model: Model, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        for number, summary in enumerate(summaries(model).values()):
            fields = weight_fields(model, summary)
            for key, label in (("name", summary.weight.tensor.label), ("layer", fields["layer"])):
                # A spreadsheet would run a name that looks like a formula.
                fields[key] = f"'{label}" if label.lstrip().startswith(_FORMULA_STARTS) else label
            fields["shape"] = "x".join(map(str, fields["shape"]))
            writer.writerows([fields, fields.values()] if number == 0 else [fields.values()])
