"""The user's own inputs."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparsescope import limits
from sparsescope.data.feed import Feed
from sparsescope.errors import InputError
from sparsescope.formats.files import PathLike
from sparsescope.model import DType, Model, Tensor
from sparsescope.model.entries import EntryPoint, entries_of
from sparsescope.sparse.layout import Array
from sparsescope.text import dims, printable, size


@dataclass(frozen=True, eq=False)
class Samples:
    """The user's arrays by name. One array may stack many samples along its first axis."""

    arrays: Mapping[str, Array]
    label: str = "the given inputs"

    @classmethod
    def load(cls, path: PathLike) -> "Samples":
        name = Path(path).name
        try:
            with Path(path).open("rb") as file:
                loaded = np.load(file, allow_pickle=False)
                if isinstance(loaded, np.ndarray):
                    return cls({"arr_0": loaded}, name)
                declared = sum(entry.file_size for entry in loaded.zip.infolist())
                if declared > limits.SAMPLE_BYTES:
                    raise InputError(f"{name} unpacks to {size(declared)}; the limit is {size(limits.SAMPLE_BYTES)}")
                return cls({key: np.asarray(loaded[key]) for key in loaded.files}, name)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror or error}") from error
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot read {name}: it is not a whole .npy or .npz file of plain arrays") from error

    @classmethod
    def load_for(cls, model: Model, path: PathLike) -> "Samples":
        samples = cls.load(path)
        samples.require_fit(model)
        return samples

    def require_fit(self, model: Model) -> int:
        """How many samples there are. Raises InputError, saying what the model expects, if they do not fit."""
        entries = entries_of(model)
        counts = [feed.count for entry in entries if (feed := self.feed(model, entry))]
        if not counts:
            held = ", ".join(map(printable, self.arrays)) or "no array"
            expected = "; or ".join(entry.describe_inputs() for entry in entries)
            raise InputError(f"{self.label} holds {held}, but the model expects {expected}")
        return max(counts)

    def feed(self, model: Model, entry: EntryPoint) -> Feed | None:
        """None if the data is not meant for this entry point. Raises InputError if it is, and does not fit."""
        arrays = [self._named(model, entry, name, tensor) for name, tensor in entry.inputs]
        if not arrays or any(array is None for array in arrays):
            return None
        columns = [
            self._split(self._typed(array, name, tensor), name, tensor)
            for array, (name, tensor) in zip(arrays, entry.inputs, strict=True)
            if array is not None
        ]
        if len({len(column) for column in columns}) > 1:
            counts = ", ".join(f"{len(c)} for {printable(n)}" for c, (n, _) in zip(columns, entry.inputs, strict=True))
            raise InputError(f"{self.label} must hold as many samples for each input, but has {counts}")
        return Feed(entry, len(columns[0]), lambda numbers: [[column[n, ...] for column in columns] for n in numbers])

    def _named(self, model: Model, entry: EntryPoint, name: str, tensor: Tensor) -> Array | None:
        aliases = [alias for s in model.signatures for alias, target in s.inputs if alias and target == tensor.id]
        unnamed = ["arr_0"] if len(entry.inputs) == len(self.arrays) == 1 else []
        return next((self.arrays[key] for key in (name, tensor.name, *aliases, *unnamed) if key in self.arrays), None)

    def _typed(self, array: Array, name: str, tensor: Tensor) -> Array:
        if tensor.dtype is DType.STRING and array.dtype.kind in "SU":
            return np.char.encode(array) if array.dtype.kind == "U" else array
        wanted = tensor.dtype.numpy if tensor.dtype.bits else None
        if wanted is not None and array.dtype.kind == wanted.kind:
            converted = array.astype(wanted, copy=False)
            # numpy's default widths are no mistake, as long as the values survive.
            if wanted.kind == "f" or np.array_equal(converted, array):
                return converted
        hint = "; quantize with scale {:.6g} and zero point {}".format(*tensor.step) if tensor.scale_count == 1 else ""
        raise InputError(f"{self.label} holds {array.dtype}, but {printable(name)} expects {tensor.dtype}{hint}")

    def _split(self, array: Array, name: str, tensor: Tensor) -> Array:
        """The array with one more axis than the tensor, which counts samples."""
        wanted = tensor.dynamic_shape
        # A lone free axis is the length of a signal, not a batch.
        has_batch = tensor.shape[:1] == (1,) and wanted != (-1,)
        readings = [array[:, None]] if has_batch and array.ndim else []
        readings += [array[None], array, *([array[None, None]] if has_batch else [])]
        for stack in readings:
            shape = stack.shape[1:]
            fits = len(shape) == len(wanted) and all(w in (-1, s) for w, s in zip(wanted, shape, strict=True))
            if fits and stack.ndim and stack.size:
                return np.ascontiguousarray(stack)
        raise InputError(
            f"{self.label} has shape {dims(array.shape)}, but {printable(name)} expects {dims(wanted)}, "
            "or a stack of such samples"
        )
