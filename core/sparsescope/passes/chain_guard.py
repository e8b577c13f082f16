"""Keeps XNNPACK on Arm from starting a sparse chain that it would get wrong."""

import numpy as np

from sparsescope.model import Model, Op
from sparsescope.model.edit import Edit
from sparsescope.targets.sparse_chains import Chain


def defuse(edit: Edit, chain: Chain) -> None:
    """Pads the rows and the columns of each stem apart. XNNPACK merges only one PAD, and so finds no stem."""
    for pad in chain.pads:
        _split(edit, edit.model, pad)


def _split(edit: Edit, model: Model, pad: Op) -> None:
    amounts, padded = model.operand(pad, 1), model.result(pad)
    assert amounts is not None and padded is not None
    rows, columns = np.zeros((2, 4, 2), amounts.dtype.numpy)
    rows[1] = columns[2] = 1
    batch, height, width, channels = padded.shape
    halfway = padded.reshaped((batch, height, width - 2, channels))
    edit.set_tensor(halfway)
    edit.set_input(pad, 1, edit.add_tensor(pad, amounts.with_values(rows), f"pad_rows_{padded.id}"))
    # XNNPACK merges in the order of tensors, so it would merge both PADs if the stem's input came first.
    result = edit.add_tensor(pad, padded, f"padded_{padded.id}")
    second = edit.add_tensor(pad, amounts.with_values(columns), f"pad_columns_{padded.id}")
    edit.add_op(pad, "PAD", [halfway, second], result, options=pad.options, after=True)
    for stem, slot in model.readers[padded.id]:
        edit.set_input(stem, slot, result)
