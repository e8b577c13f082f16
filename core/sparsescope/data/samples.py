"""The user's own data."""

import threading
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from sparsescope.data import images
from sparsescope.data.csv_files import Table
from sparsescope.data.feed import Feed
from sparsescope.data.image_folders import read_folder, read_image
from sparsescope.data.numpy_files import NPY_MAGIC, NPZ_MAGIC, read_npy, read_npz
from sparsescope.data.pixel_range import GivenRange, parse_range
from sparsescope.data.reading import Reading, Request, Told, readings_of
from sparsescope.data.source import NamedArrays, Source
from sparsescope.data.storage import in_memory
from sparsescope.data.summary import Summary, summary_of
from sparsescope.errors import InputError
from sparsescope.formats.files import PathLike
from sparsescope.model import Model
from sparsescope.model.entries import EntryPoint
from sparsescope.sparse.layout import Array
from sparsescope.text import printable

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
FILE_SUFFIXES = (".npz", ".npy", *_TABLE_SUFFIXES, *sorted(images.SUFFIXES))


class Samples:
    """Arrays by name, a table or images. How a model reads them is worked out once for each model."""

    def __init__(
        self,
        arrays: Mapping[str, Array] | Source,
        label: str = "the given inputs",
        *,
        input_range: GivenRange | None = None,
        signature: str | None = None,
    ) -> None:
        if isinstance(arrays, Mapping):
            named = {name: in_memory(f"{printable(name)} in {label}", np.asarray(a)) for name, a in arrays.items()}
            arrays = NamedArrays(named)
        self.label = label
        self._request = Request(arrays, label, None if input_range is None else parse_range(input_range), signature)
        self._lock = threading.Lock()
        self._readings: WeakKeyDictionary[Model, list[Reading]] = WeakKeyDictionary()
        self._bound: WeakKeyDictionary[Model, Samples] = WeakKeyDictionary()

    @classmethod
    def load(cls, path: PathLike, *, input_range: GivenRange | None = None, signature: str | None = None) -> "Samples":
        """An .npz, .npy, CSV or image file, or a folder of images."""
        label = printable(Path(path).absolute().name)
        try:
            return cls(_source(Path(path), label), label, input_range=input_range, signature=signature)
        except OSError as error:
            raise InputError(
                f"cannot read {printable(str(error.filename or path))}: {error.strerror or error}"
            ) from error

    @classmethod
    def load_for(
        cls, model: Model, path: PathLike, *, input_range: GivenRange | None = None, signature: str | None = None
    ) -> "Samples":
        samples = cls.load(path, input_range=input_range, signature=signature).meant_for(model)
        samples.require_fit(model)
        return samples

    def meant_for(self, model: Model, *peers: Model) -> "Samples":
        """The same data, meaning to any model what it means to this one, though a pass changes types or metadata.

        What the model does not tell, its peers may. Without peers, the result is the same object each time.
        """
        request = self._request
        if request.meant_for and not peers:
            return self
        with self._lock:
            if model in self._bound and not peers:
                return self._bound[model]
            bound = Samples(request.source, self.label)
            told = (*(request.meant_for or [Told.by(model)]), *map(Told.by, peers))
            bound._request = request._replace(meant_for=told)
            if not peers:
                self._bound[model] = bound
            return bound

    def require_fit(self, model: Model) -> int:
        """How many samples there are. Raises InputError, saying what the model expects, if they do not fit."""
        return max(reading.count for reading in self._readings_of(model))

    def summary(self, model: Model) -> Summary:
        """Raises InputError."""
        return summary_of(self._readings_of(model)[0], self.label)

    def feed(self, model: Model, entry: EntryPoint, receiver: EntryPoint | None = None) -> Feed | None:
        """None if the data is for another entry point. Raises InputError if it fits none.

        `receiver` is another model's entry point with its inputs in the same order, which then gets the same values.
        """
        reading = next((reading for reading in self._readings_of(model) if reading.serves(entry)), None)
        return reading.feed(entry, receiver or entry) if reading else None

    def _readings_of(self, model: Model) -> list[Reading]:
        with self._lock:
            if model not in self._readings:
                self._readings[model] = readings_of(self._request, model)
            return self._readings[model]


def _source(path: Path, label: str) -> Source:
    if path.is_dir():
        return read_folder(path, label)
    if path.exists() and not path.is_file():
        raise InputError(f"cannot read {label}: it is not a file or a folder")
    with path.open("rb") as file:
        start = file.read(len(NPY_MAGIC))
    suffix = path.suffix.lower()
    if start == NPY_MAGIC:
        return read_npy(path, label)
    if suffix in _TABLE_SUFFIXES:
        return Table(path, label)
    if suffix in images.SUFFIXES:
        return read_image(path, label)
    if suffix in (".npy", ".npz") or (start.startswith(NPZ_MAGIC) and suffix not in (".zip", ".xlsx")):
        return read_npz(path, label)
    raise InputError(f"cannot read {label}: data is an .npy or .npz file, a CSV file, an image or a folder of images")
