"""A model to run, and what stands in for it where a runtime cannot."""

import platform
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sparsescope.errors import SparsescopeError
from sparsescope.findings import faults
from sparsescope.formats import Image, image_of, serialize
from sparsescope.model import Model, ops
from sparsescope.model.weights import weights_of
from sparsescope.passes import Densify, SparseEncode, Unshuffle
from sparsescope.pipeline import Result
from sparsescope.runner.engines import Engine
from sparsescope.targets import LITERT_CPU

_unshuffled: WeakKeyDictionary[Model, Model] = WeakKeyDictionary()
_unpacked: WeakKeyDictionary[Model, Model] = WeakKeyDictionary()
_dense: WeakKeyDictionary[Model, Model | None] = WeakKeyDictionary()


class Subject(NamedTuple):
    model: Model
    # Whether to run the model as the writer gives it, and not the file that it was read from.
    is_rewritten: bool = False
    is_stored_dense: bool = False
    is_unshuffled: bool = False

    @classmethod
    def of_export(cls, result: Result) -> "Subject":
        return cls(result.model, result.model.origin is not None and not result.is_copy)

    @property
    def image(self) -> Image:
        return serialize(self.model) if self.is_rewritten else image_of(self.model)

    def how_run(self, engine: Engine) -> str:
        """What was done to the model so that it could run in this engine."""
        steps = {
            "stored dense": self.is_stored_dense,
            "unshuffled, since only onert on 64-bit Arm runs shuffled weights": self.is_unshuffled,
            "converted to .tflite": self.model.format == "circle" and engine is not Engine.ONERT,
        }
        return "; ".join(step for step, is_taken in steps.items() if is_taken)

    def for_engine(self, engine: Engine) -> "Subject":
        model = self.model
        if engine is not Engine.MICRO and weights_of(model).are_packed:
            if model not in _unpacked and (plain := Densify().run(model).model) is not model:
                _unpacked[model] = plain
            if model in _unpacked:
                return Subject(_unpacked[model], is_stored_dense=True)
        is_shuffled = any(ops.weights_format(op) == ops.SHUFFLED_16X1 for op in model.ops.values())
        if not is_shuffled or (engine is Engine.ONERT and runs_shuffled_weights()):
            return self
        if model not in _unshuffled and (plain := Unshuffle().run(model).model) is not model:
            _unshuffled[model] = plain
        return Subject(_unshuffled.get(model, model), False, self.is_stored_dense, is_unshuffled=True)

    def without_sparse_faults(self) -> "Subject":
        """Stored dense, if LiteRT's kernels on this machine would refuse or misread its sparse weights."""
        if self.model not in _dense:
            _dense[self.model] = _densified_if_faulty(self.model)
        dense = _dense[self.model]
        return self if dense is None else Subject(dense, is_stored_dense=True)


def runs_shuffled_weights() -> bool:
    return platform.machine().lower() in ("aarch64", "arm64")


def _densified_if_faulty(model: Model) -> Model | None:
    if all(tensor.sparsity is None for tensor in model.tensors.values()):
        return None
    errors = (finding for finding in faults(model, LITERT_CPU) if finding.severity == "error")
    if not any(isinstance(finding.fix, Densify | SparseEncode) for finding in errors):
        return None
    try:
        dense = Densify().run(model, LITERT_CPU).model
    except SparsescopeError:
        return None
    return None if dense is model else dense
