"""What the name of an array, a column or a folder says."""

import re
from collections.abc import Iterable

# Parts of a data set, the most fitting first: accuracy means little on what a model was trained on.
_PARTS = ("test", "testing", "val", "valid", "validation", "dev", "eval", "train", "training")
# Names for labels, the plainest first.
_LABELS = (
    *("label", "labels", "y", "ys", "target", "targets", "class", "classes", "category", "categories"),
    *("ground_truth", "truth", "gt", "lbl", "lbls"),
)
_LABEL_TRIMMINGS = {"true", "id", "ids", "idx", "index", "indices", "int", "data", "onehot", "one", "hot", "name"}


def words_of(name: str) -> list[str]:
    """Without case, punctuation or TensorFlow's output number: "serving_default_inputIds:0" ends in input, ids."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r":\d+$", "", name))
    return re.findall(r"[^\W_]+", re.sub(r"^([xy])(?=test|train|val)", r"\1 ", spaced.casefold()))


def part_of(name: str) -> str | None:
    return next((word for word in words_of(name) if word in _PARTS), None)


def stem_of(name: str) -> str:
    """The same for x, X_test and train_x."""
    return "_".join(word for word in words_of(name) if word not in _PARTS)


def chosen_part(names: Iterable[str]) -> tuple[str, set[str]]:
    """The part of a data set to use, and the names that belong to its other parts."""
    parts = {name: part for name in names if (part := part_of(name))}
    best = min(parts.values(), key=_PARTS.index, default="")
    return best, {name for name, part in parts.items() if part != best}


def label_names(names: Iterable[str]) -> list[str]:
    """Those that stand for labels, the plainest first."""
    stems = {name: "_".join(w for w in stem_of(name).split("_") if w not in _LABEL_TRIMMINGS) for name in names}
    return sorted((name for name in stems if stems[name] in _LABELS), key=lambda name: _LABELS.index(stems[name]))
