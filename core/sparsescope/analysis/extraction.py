"""Saves decoded weights as NumPy files."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from sparsescope.analysis.names import names_of
from sparsescope.errors import OpaqueTensorError, SparsescopeError, TensorError, WriteError
from sparsescope.formats import replacing
from sparsescope.formats.files import PathLike
from sparsescope.model import Model
from sparsescope.model.weights import Weight, weights_of
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array

_LONGEST_KEY = 1000


def find_weights(model: Model, name: str) -> dict[Weight, str]:
    """The constants that a name picks, each with its raw or its layer name, whichever matched.

    The first of these that picks any counts: a raw name or `#subgraph:index`, a layer name, a glob over raw names,
    and a module or a glob over layer names.
    """
    weights, names = weights_of(model), names_of(model)
    raw = [(model.tensors[tensor], weight) for tensor, weight in weights.behind.items()]
    # Of the tensors that signatures have for one weight, the first.
    layers: dict[str, Weight] = {}
    for weight in weights:
        layers.setdefault(names.weight(weight), weight)
    if found := {weight: weight.tensor.label for tensor, weight in raw if name in tensor.aliases(weight.subgraph)}:
        return found
    if name in layers:
        return {layers[name]: name}
    if found := {weight: weight.tensor.label for tensor, weight in raw if fnmatchcase(tensor.name, name)}:
        return found
    return {
        weight: layer
        for layer, weight in layers.items()
        if any(fnmatchcase(selector, name) for selector in names.selectors(weight.tensor))
    }


def extract(model: Model, path: PathLike, names: Sequence[str] = (), *, real: bool = False) -> list[str]:
    """Save the named constants, or all that hold numbers, dense and unshuffled. Returns the keys."""
    chosen = {} if names else {w: w.tensor.label for w in weights_of(model) if _has_numbers(w)}
    for name in names:
        found = find_weights(model, name)
        if not found:
            raise SparsescopeError(f"the model has no constant tensor {name!r}; `sparsescope inspect` lists them")
        chosen.update(found)
    return _save(chosen, path, real)


def save_weights(weights: Sequence[Weight], path: PathLike, *, real: bool = False) -> list[str]:
    return _save({weight: weight.tensor.label for weight in weights}, path, real)


def _save(titles: Mapping[Weight, str], path: PathLike, real: bool) -> list[str]:
    weights = list(titles)
    suffix = Path(path).suffix.lower()
    if suffix not in (".npy", ".npz"):
        raise WriteError(f"cannot tell the format of {Path(path).name}: end its name in .npz or .npy")
    if suffix == ".npy" and len(weights) != 1:
        raise WriteError(f"a .npy file holds one tensor, not {len(weights)}; name one with --tensor, or write .npz")
    keys = _keys(titles)
    with replacing(path) as draft:
        if suffix == ".npy":
            np.save(draft, _array(weights[0], real))
            return keys
        with zipfile.ZipFile(draft, "w") as archive:  # np.savez would hold every tensor in memory at once
            for key, weight in zip(keys, weights, strict=True):
                checkpoint()
                with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, _array(weight, real))
    return keys


def _has_numbers(weight: Weight) -> bool:
    try:
        weight.validate()
    except TensorError as error:
        return not isinstance(error, OpaqueTensorError)
    return True


def _array(weight: Weight, real: bool) -> Array:
    try:
        values = weight.numbers().real() if real and weight.tensor.is_quantized else weight.values()
    except TensorError as error:
        raise TensorError(f"tensor {weight.tensor.label} cannot be read: {error}") from error
    is_native = values.dtype.kind in "biufc" and values.dtype.isbuiltin == 1
    return values if is_native else values.astype(np.float32)  # bfloat16 and float8 have no .npy type


def _keys(titles: Mapping[Weight, str]) -> list[str]:
    """Names as they are, but unique, and harmless as paths if someone unzips the file."""
    keys: dict[str, None] = {}
    for weight, title in titles.items():
        key = re.sub(r"^/|\\|(?<![^/])\.\.(?![^/])", "_", title[:_LONGEST_KEY])  # a root, a backslash or ..
        key = re.sub(r"^(\w):(?=/)", r"\1_", key)  # a drive
        while key in keys:
            key = f"{key}#{weight.subgraph}:{weight.tensor.index}"
        keys[key] = None
    return list(keys)
