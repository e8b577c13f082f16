"""The user's own data, as it was asked for and as it was loaded."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QObject, Signal

from sparsescope.model import Model

if TYPE_CHECKING:
    from sparsescope.data.samples import Samples
    from sparsescope.data.summary import Summary


class DataRequest(NamedTuple):
    path: Path
    input_range: str | None = None
    signature: str | None = None

    @property
    def arguments(self) -> list[str]:
        """For a command line. A range may begin with a minus sign, so it is joined to its flag."""
        given = {"--input-range": self.input_range, "--signature": self.signature}
        return ["--inputs", str(self.path), *(f"{flag}={value}" for flag, value in given.items() if value)]

    def load(self, model: Model) -> "Loaded":
        from sparsescope.data.samples import Samples

        samples = Samples.load_for(model, self.path, input_range=self.input_range, signature=self.signature)
        return Loaded(self, samples, samples.summary(model))


class Loaded(NamedTuple):
    request: DataRequest
    samples: "Samples"
    summary: "Summary"


class Data(QObject):
    changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.loaded: Loaded | None = None

    @property
    def samples(self) -> "Samples | None":
        return self.loaded.samples if self.loaded else None

    @property
    def request(self) -> DataRequest | None:
        return self.loaded.request if self.loaded else None
