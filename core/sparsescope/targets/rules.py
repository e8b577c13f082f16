"""The shape of a target's rules, and the questions that can be put to them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sparsescope.model import DType, Model, Op, Tensor, ops
from sparsescope.model.graph import FileFormat
from sparsescope.model.weights import weights_of
from sparsescope.sparse.layout import Block, Layout, Shape, Sparsity

if TYPE_CHECKING:
    from sparsescope.targets.kernels import KernelTable

ANY = "*"
# The back ends of LiteRT that have faults of their own.
GPU, ARM = "GPU", "Arm"
_MANY_ROWS = 0.9  # the share of empty blocks from which the float kernel pays at batch 32
_LEDGER_LIMIT = 255  # LiteRT's hybrid kernel keeps block indices and counts in one byte each


class Harm(Enum):
    FAILS = "fails"
    WRONG = "gives wrong numbers and no error"
    RISKY = "can give wrong numbers"


class Fault(NamedTuple):
    harm: Harm
    why: str
    # GPU or ARM, if it shows only there.
    backend: str = ""


class SparseKernel(NamedTuple):
    """An FC kernel that reads sparse weights directly. It beats dense from `pays_from` empty blocks on."""

    arithmetic: str
    block: Block
    pays_from: float | None
    is_preferred: bool = True
    blocks_both_axes: bool = False

    def pays(self, empty_share: float, rows: int) -> bool:
        """Whether it is known to beat XNNPACK, which gains more from several input rows than it does."""
        if self.pays_from is None:
            return False
        return empty_share >= self.pays_from if rows == 1 else self.arithmetic == "float" and empty_share >= _MANY_ROWS

    def layout(self, shape: Shape) -> Layout:
        if self.blocks_both_axes:
            return Layout((0, 1, 2, 3), (False, True, False, False), (0, 1), tuple(self.block))
        return Layout.blocked(shape, self.block)


def form(tensor: Tensor) -> str:
    """How a tensor's numbers are stored, such as "int8" or "per-channel int4"."""
    if tensor.quantization_details is not None:
        return f"blockwise {tensor.dtype}"
    return f"per-channel {tensor.dtype}" if tensor.scale_count > 1 else str(tensor.dtype)


def arithmetic(model: Model, op: Op) -> str:
    """Whether a filter op computes in "float", "hybrid", "int8" or some other way."""
    data, weights = ops.data_input(model, op), model.operand(op, ops.FILTER_SLOT)
    result = model.result(op)
    if data is None or weights is None or result is None:
        return "incomplete"
    if data.dtype is result.dtype and weights.quantization_details is None:
        if data.dtype is weights.dtype is DType.FLOAT32:
            return "float"
        if weights.dtype is DType.INT8 and data.dtype in (DType.FLOAT32, DType.INT8):
            return "hybrid" if data.dtype is DType.FLOAT32 else "int8"
    return f"{data.dtype} × {form(weights)}"


def holds_minus_128(tensor: Tensor) -> bool:
    """Converters keep int8 weights within ±127, and some kernels overflow on the one value beyond."""
    is_plain = tensor.dtype is DType.INT8 and not tensor.compression
    return is_plain and bool(tensor.stored_values().min(initial=0) == -128)


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    title: str
    format: FileFormat
    # The runtime that checks an export besides LiteRT.
    runtime: str | None = None
    # The builtin ops that it has, or None for all.
    op_kinds: frozenset[str] | None = None
    # The custom ops whose kernels come with it.
    custom_ops: frozenset[str] = frozenset()
    # Whether a file must be readable by the `tflite` package, on which other converters are built.
    is_read_by_tflite_package: bool = False
    missing_types: frozenset[DType] = frozenset()
    has_xnnpack: bool = False
    has_gpu: bool = False
    # The same runtime on fewer back ends, where more is allowed.
    relaxed: "Target | None" = None
    # Whether it refuses state that holds data, and a sparsity table with no levels.
    has_strict_loader: bool = False
    # Its kernels work on this many channels at once, so widths between its multiples gain little time.
    channel_multiple: int = 8
    has_densify: bool = False
    kernels: tuple[SparseKernel, ...] = ()
    # The input rows that its sparse kernels compute, or None for all.
    sparse_rows: int | None = None
    # Of a sparse tensor's segments and indices.
    widest_index_bytes: int = 4
    # The orders of shuffled weights that it reads.
    shuffles: frozenset[str] = frozenset()
    # Whether it reads buffers that lie after the FlatBuffer, as those of a file over 2 GB must.
    has_offset_buffers: bool = True
    # Whether kernels read stored weights where the file lies, so that they take no RAM.
    keeps_weights_in_flash: bool = False
    # Whether all of its RAM is the one arena of TFLite Micro.
    has_arena: bool = False
    # Whether it minds the habits that `unreadable_habits` lists.
    needs_tidy_file: bool = False
    has_grouped_convolution: bool = True
    has_transpose_conv_bias: bool = True
    # The types and limits of each kernel, where they have been measured.
    kernel_table: "KernelTable | None" = None
    # By op kind and the form of the weights or of the source, with ANY for either.
    hybrid_harms: Mapping[tuple[str, str], Harm] = field(default_factory=dict)
    op_harms: Mapping[tuple[str, str], Harm] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.name

    @property
    def loosest(self) -> "Target":
        return self.relaxed or self

    def explain(self, fault: Fault) -> str:
        """Why a pass avoids a form, and which target would allow it."""
        return f"{fault.why} (the target {self.relaxed} allows it)" if fault.backend == GPU else fault.why

    def unreadable_habits(self, model: Model) -> list[str]:
        """What the target cannot read in the file that a model came from, though any export would do."""
        origin = model.origin
        if origin is None:
            return []
        untidy = {
            "op codes without the deprecated field": origin.lacks_deprecated_codes,
            "a zero-length vector in buffer 0": origin.has_vector_in_buffer_zero,
            "tensors without a name": not all(tensor.has_name for tensor in model.tensors.values()),
        }
        habits = [habit for habit, is_there in untidy.items() if is_there and self.needs_tidy_file]
        return habits + ["buffers outside the FlatBuffer"] * (origin.has_offset_buffers and not self.has_offset_buffers)

    def hybrid_harm(self, op: Op, weights: Tensor) -> Harm | None:
        if op.kind == "DEPTHWISE_CONV_2D" and weights.shape[-1:] == (1,) and weights.dtype is DType.INT8:
            return _look_up(self.hybrid_harms, op.kind, "per-channel int8")
        return _look_up(self.hybrid_harms, op.kind, form(weights))

    def op_harm(self, kind: str, tensor: Tensor) -> Harm | None:
        """What goes wrong when an op of this kind works on a tensor in this form."""
        return Harm.FAILS if tensor.dtype in self.missing_types else _look_up(self.op_harms, kind, form(tensor))

    def preferred_kernel(self, model: Model, op: Op) -> SparseKernel | None:
        if op.kind != ops.FULLY_CONNECTED:
            return None
        wanted = arithmetic(model, op)
        return next((k for k in self.kernels if k.is_preferred and k.arithmetic == wanted), None)

    def kernel_for(self, model: Model, op: Op, block: Block) -> SparseKernel | None:
        wanted = (arithmetic(model, op), block) if op.kind == ops.FULLY_CONNECTED else None
        return next((kernel for kernel in self.kernels if (kernel.arithmetic, kernel.block) == wanted), None)

    def direct_fault(
        self,
        model: Model,
        op: Op,
        layout: Layout,
        sparsity: Callable[[], Sparsity],
        *,
        fix_batch: bool = False,
    ) -> Fault | None:
        """What goes wrong if `op` reads its filter in this layout, with no DENSIFY.

        `sparsity` is only called when the answer depends on where the zeros are.
        """
        if self.relaxed:
            on_gpu = Fault(Harm.WRONG, "LiteRT's GPU accelerator reads sparse weights as if they were dense", GPU)
            return self.relaxed.direct_fault(model, op, layout, sparsity, fix_batch=fix_batch) or on_gpu
        if op.kind != ops.FULLY_CONNECTED or not self.kernels:
            return Fault(Harm.WRONG, f"{op.label} cannot read sparse weights on {self.title}")
        data, weights = model.operand(op, 0), model.operand(op, ops.FILTER_SLOT)
        if data is None or weights is None or len(weights.shape) != 2 or ops.weights_format(op) != "DEFAULT":
            return Fault(Harm.WRONG, "the sparse kernels read only plain matrices")
        kind = arithmetic(model, op)
        usable = [kernel for kernel in self.kernels if kernel.arithmetic == kind]
        kernel = next((kernel for kernel in usable if kernel.layout(weights.shape) == layout), None)
        if kernel is None:
            has = f"reads only {usable[0].block} blocks" if usable else "does not exist"
            harm = Harm.FAILS if kind in ("float", "int8") else Harm.WRONG
            return Fault(harm, f"the sparse kernel for {kind} FULLY_CONNECTED in {self.title} {has}")
        if not kernel.block.divides(weights.shape):
            rows, columns = weights.shape
            return Fault(Harm.WRONG, f"{rows}×{columns} weights do not divide into {kernel.block} blocks")
        if weights.has_zero_point:
            return Fault(Harm.FAILS, "the sparse kernel needs weights with zero point 0")
        if (stored := weights_of(model).of(op, ops.FILTER_SLOT)) and holds_minus_128(stored.tensor):
            return Fault(Harm.WRONG, "the sparse kernel overflows on its weights of -128")
        rows, is_dynamic = ops.input_rows(model, op)
        if self.sparse_rows is not None and (fault := row_fault(self, rows, is_dynamic and not fix_batch)):
            return fault
        if data.shape[-1:] != weights.shape[-1:]:
            why = "the sparse kernel needs an input whose last dimension is the weights' column count"
            if kind == "hybrid":
                return Fault(Harm.WRONG, why)
            if self.sparse_rows is None and (rows != 1 or is_dynamic):
                return Fault(Harm.RISKY, f"{why}, once it splits several rows between threads")
        return self._index_fault(kind, kernel, weights, sparsity)

    def _index_fault(
        self, kind: str, kernel: SparseKernel, weights: Tensor, sparsity: Callable[[], Sparsity]
    ) -> Fault | None:
        may_overflow_ledger = kind == "hybrid" and weights.shape[1] // kernel.block.columns > _LEDGER_LIMIT
        if not may_overflow_ledger and self.widest_index_bytes == 4:
            return None
        level = sparsity().levels[1]
        if level.segments is None or level.indices is None:
            return Fault(Harm.FAILS, "the sparse indices are missing")
        if max(level.segments.itemsize, level.indices.itemsize) > self.widest_index_bytes:
            return Fault(Harm.FAILS, f"{self.title} reads at most 65,535 stored blocks, with 16-bit indices")
        longest = int(np.diff(level.segments).max(initial=0))
        if may_overflow_ledger and max(longest, int(level.indices.max(initial=0))) > _LEDGER_LIMIT:
            return Fault(Harm.WRONG, "the hybrid sparse kernel cannot count past block 255 of a row")
        return None


def row_fault(target: Target, rows: int, is_dynamic: bool) -> Fault | None:
    """For kernels that compute one input row and leave the others as the bias alone."""
    if rows != 1:
        return Fault(Harm.WRONG, f"the input has {rows} rows, and {target.title}'s kernel computes only one")
    if is_dynamic:
        return Fault(
            Harm.RISKY,
            f"the batch is dynamic, and {target.title}'s kernel computes only one row; "
            "fix_batch=true pins the batch at 1",
        )
    return None


def _look_up(harms: Mapping[tuple[str, str], Harm], kind: str, stored: str) -> Harm | None:
    return harms.get((kind, stored)) or harms.get((kind, ANY)) or harms.get((ANY, stored)) or harms.get((ANY, ANY))
