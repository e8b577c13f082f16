"""The class of each sample, from numbers, one-hot rows or names."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsescope import limits
from sparsescope.data.names import label_names, stem_of
from sparsescope.data.storage import Values, in_memory
from sparsescope.errors import InputError
from sparsescope.sparse.layout import Array
from sparsescope.text import dims, printable

_CLASS_LISTS = ("class_names", "label_names", "target_names", "classes", "categories")


class Labels(NamedTuple):
    """`basis` says how the classes were decided, or why what looked like labels is not used."""

    numbers: Array | None = None
    names: tuple[str, ...] = ()
    basis: str = ""


def labels_among(spare: Mapping[str, Values], samples: int, classes: int | None, known: tuple[str, ...]) -> Labels:
    """From the arrays that no input takes. `classes` is a classifier's count, and `known` its label file."""
    lists = [name for name, values in spare.items() if stem_of(name) in _CLASS_LISTS and values.shape[:1] != (samples,)]
    candidates = [name for name in label_names(spare) if name not in lists]
    # np.savez(file, x, y)
    if not candidates and list(spare) == ["arr_1"] and spare["arr_1"].shape[:1] == (samples,):
        candidates = ["arr_1"]
    if not candidates:
        return Labels()
    listed = [
        spare[name] for name in lists if spare[name].dtype.kind in "SU" and 0 < spare[name].size <= limits.CLASSES
    ]
    known = known or (tuple(map(_text, listed[0].read(0, listed[0].size).tolist())) if listed else ())
    values = spare[candidates[0]]
    if values.dtype.kind not in "biufSU":
        raise InputError(f"{values.origin} holds {values.dtype} values; save labels as plain numbers or strings")
    is_per_sample = values.shape[:1] == (samples,) or samples in (1, values.size)
    if not is_per_sample or not values.size or (samples == 1 and values.size not in (1, classes) and classes):
        count = values.shape[0] if values.shape else 1
        raise InputError(f"{values.origin} holds {count:,} labels, but there are {samples:,} samples")
    if values.dtype.kind in "SU" and values.size == samples:
        names, codes = np.unique(values.read(0, samples), return_inverse=True)
        values = replace(in_memory(values.origin, codes), categories=tuple(map(_text, names.tolist())))
    if values.categories:
        return _by_name(values, classes, known)
    if values.is_real and not np.isfinite(values.span[:2]).all():
        raise values.refuse(lambda piece: ~np.isfinite(piece), samples, "")
    if values.is_real and values.size == samples and values.span.is_whole:
        return _by_number(values, classes, known)
    if values.is_real and values.size > samples and (numbers := _from_one_hot(values, samples)) is not None:
        if classes and values.size != samples * classes:
            raise InputError(f"{values.origin} has shape {dims(values.shape)}, but the model has {classes:,} classes")
        return Labels(numbers, known)
    return Labels(basis=f"{values.origin} is not one class for each sample, so there is no accuracy")


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="replace")


def _by_number(values: Values, classes: int | None, known: tuple[str, ...]) -> Labels:
    low, high, _ = values.span
    if classes is None and (low < -1 or high >= limits.CLASSES):
        return Labels(basis=f"{values.origin} holds amounts rather than classes, so there is no accuracy")
    if low < 0:
        raise values.refuse(lambda piece: piece < 0, values.size, ", but classes are counted from 0")
    if classes and high >= classes:
        why = f", but the model's classes are 0 to {classes - 1}"
        raise values.refuse(lambda piece: piece >= classes, values.size, why)
    return Labels(values.read(0, values.size).astype(np.int64), known)


def _from_one_hot(values: Values, samples: int) -> Array | None:
    """Smoothed rows count too."""
    width, numbers = values.size // samples, []
    if values.span.low < 0 or values.shape[-1] != width:
        return None
    for piece in values.pieces(width):
        rows = piece.reshape(-1, width)
        if not np.allclose(rows.sum(1), 1, atol=0.01):
            return None
        numbers.append(rows.argmax(1))
    return np.concatenate(numbers)


def _by_name(values: Values, classes: int | None, known: tuple[str, ...]) -> Labels:
    codes, every = values.read(0, values.size), values.categories
    used = [every[code] for code in np.unique(codes).tolist()]
    places = {_key(name): number for number, name in reversed(list(enumerate(known)))}
    unknown = [name for name in used if _key(name) not in places]
    if not unknown:
        numbers, basis = {name: places[_key(name)] for name in used}, "classes are matched to the model's label file"
    elif all(re.fullmatch(r"[0-9]{1,9}", name) for name in used):
        numbers, basis = {name: int(name) for name in used}, "the names are the class numbers"
    elif len(unknown) < len(used):
        raise InputError(f"{values.origin} has the class {printable(unknown[0])}, which the model's label file lacks")
    elif len(used) == 1 and len(every) != classes:
        return Labels(basis=f"{printable(used[0])} is the only class and has no number, so there is no accuracy")
    else:
        # An empty folder keeps its place if the model has a class for it. The order is that of Keras and torchvision.
        known = tuple(sorted(every if len(every) == classes else used))
        numbers, basis = {name: number for number, name in enumerate(known)}, "classes are in alphabetical order"
        if classes and len(known) > classes:
            raise InputError(f"{values.origin} has {len(known):,} classes, but the model has {classes:,}")
        if classes and len(known) < classes:
            basis += f", which may be wrong since the model has {classes:,}; name them by number to be sure"
    numbered = np.array([numbers.get(name, 0) for name in every])[codes]
    labels = _by_number(replace(in_memory(values.origin, numbered), place=values.place), classes, known)
    return labels if labels.numbers is None else labels._replace(basis=basis)


def _key(name: str) -> str:
    """A folder may have another case, underscores for spaces, and on macOS decomposed accents."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").replace("-", " ").split())
