"""Changed copies of small constants. Equal copies share their bytes."""

from dataclasses import replace

from sparsescope.model import DType, Op, Tensor
from sparsescope.model.edit import Edit
from sparsescope.model.tensor import Buffer
from sparsescope.sparse.layout import Array

# About what the tables of an op and its two new tensors take in a file.
_NEW_OP_BYTES = 256


class Copies:
    def __init__(self, edit: Edit) -> None:
        self._edit = edit
        self._buffers: dict[bytes, Buffer] = {}
        # An upper bound on what the copies add to the file.
        self.added_bytes = 0

    def holding(self, tensor: Tensor, values: Array) -> Tensor:
        data = tensor.dtype.pack(values).tobytes()
        if data not in self._buffers:
            self._buffers[data] = Buffer.of(data)
        return replace(tensor, buffer=self._buffers[data], sparsity=None)

    def give(self, op: Op, slot: int, tensor: Tensor, values: Array) -> None:
        """Gives one op a changed constant. Any other reader keeps the old one."""
        edit, changed = self._edit, self.holding(tensor, values)
        self.added_bytes += changed.stored_bytes
        if len(edit.model.readers[tensor.id]) == 1 and tensor.id not in edit.model.exposed:
            edit.set_tensor(changed)
        else:
            edit.set_input(op, slot, edit.add_tensor(op, changed, f"trimmed_{tensor.id}"))

    def new(self, beside: Op, dtype: DType, values: Array) -> Tensor:
        """A constant for a new op."""
        constant = self.holding(Tensor(0, "", dtype, values.shape), values.astype(dtype.numpy))
        self.added_bytes += _NEW_OP_BYTES
        return self._edit.add_tensor(beside, constant, "trimmed_places")
