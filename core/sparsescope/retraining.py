"""What a pipeline decided for each layer, saved for those who will retrain the model that way."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from sparsescope.analysis.names import names_of
from sparsescope.analysis.patterns import detect_pattern
from sparsescope.analysis.zeros import summarize
from sparsescope.errors import WriteError
from sparsescope.formats import replacing
from sparsescope.formats.files import PathLike
from sparsescope.model.weights import weights_of
from sparsescope.passes import Prune, spec_of
from sparsescope.pipeline import Result
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array
from sparsescope.targets.rules import form


def save_plan(result: Result, path: PathLike) -> None:
    """An .npz with `plan`, a JSON text that lists the layers, and a mask for each, true where a weight stays."""
    if Path(path).suffix.lower() != ".npz":
        raise WriteError(f"a plan is a NumPy archive: end its name in .npz, unlike {Path(path).name}")
    # Masks are taken after the last prune, while channels are only zeroed and rounding has made no zeros of its own.
    pruned = next((stage.model for stage in reversed(result.stages) if isinstance(stage.step, Prune)), result.source)
    layers: list[dict[str, Any]] = []
    masks: dict[str, Array] = {}
    for weight in weights_of(pruned):
        checkpoint()
        if weight.is_learned and (summary := summarize(weight)).zeros is not None:
            tensor, key = weight.tensor, f"mask_{len(layers)}"
            exported = result.model.tensors.get(tensor.id, tensor)
            masks[key] = weight.numbers(scaled=False).nonzero()
            layers.append(
                {
                    "layer": names_of(pruned).weight(weight),
                    "tensor": tensor.label,
                    "op": next(use.op.kind for use in weight.uses if use.is_filter or use.is_table),
                    "shape": tensor.shape,
                    "exported_shape": exported.shape,
                    "exported_type": form(exported),
                    "pattern": detect_pattern(weight).label,
                    "sparsity": summary.sparsity,
                    "mask": key,
                }
            )
    plan = {"passes": [spec_of(stage.step) for stage in result.stages], "layers": layers}
    with replacing(path) as draft:
        np.savez_compressed(draft, allow_pickle=False, plan=np.array(json.dumps(plan, indent=2)), **masks)
