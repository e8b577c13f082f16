"""The icon, the desktop entry, the manual and the example models."""

from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
ICON = FOLDER / "icons" / "sparsescope.svg"
DESKTOP_ENTRY = FOLDER / "sparsescope.desktop"


def manual_folder() -> Path:
    """A wheel has the manual in this package. A checkout has it at its root."""
    return FOLDER / "docs" if (FOLDER / "docs").is_dir() else FOLDER.parents[1] / "docs"


class Example(NamedTuple):
    """`suggestion` is the spec of the pass that the example is there to show, or None for the search."""

    file: str
    title: str
    story: str
    suggestion: str | None
    target: str | None = None
    inputs: str | None = "digits_inputs.npz"

    @property
    def path(self) -> Path:
        return FOLDER / "examples" / self.file

    @property
    def inputs_path(self) -> Path | None:
        return FOLDER / "examples" / self.inputs if self.inputs else None


EXAMPLES = {
    "dense": Example(
        "digits_cnn.tflite",
        "Convolutional digit classifier",
        "Never pruned, and it comes with labelled images. Shrink it within one point of accuracy.",
        None,
        inputs="digits_labelled.npz",
    ),
    "digits": Example(
        "digits.tflite",
        "Pruned digit classifier",
        "Trained and pruned three ways, yet its file still stores every zero.",
        "sparse-encode",
    ),
    "hybrid": Example(
        "digits_hybrid.tflite",
        "Hybrid model for a microcontroller",
        "Float data with int8 weights, which TFLite Micro refuses.",
        "decompose-hybrid",
        "micro",
    ),
    "state": Example(
        "shared_state.tflite",
        "Two RNNs with one state",
        "Each overwrites the other's state, and no runtime complains.",
        "split-state",
        inputs=None,
    ),
    "shuffle": Example(
        "digits_onert.circle",
        "Circle model for onert on Arm",
        "Float weights that onert's Arm kernel can read in 16x1 tiles.",
        "shuffle:fix_batch=true",
    ),
}
