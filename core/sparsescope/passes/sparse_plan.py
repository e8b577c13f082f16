"""Decides how `sparse-encode` stores each tensor, without encoding any."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from sparsescope.analysis.encodable import encoding_obstacle, is_candidate
from sparsescope.analysis.zeros import best_layout, block_stats, count_zeros
from sparsescope.model import Op, ops
from sparsescope.model.weights import Weight
from sparsescope.passes import batch
from sparsescope.passes.base import LEFT_OUT, Job, option
from sparsescope.passes.wiring import ADD_BYTES, Wiring, split_off_bias, wiring_of
from sparsescope.progress import parallel_map
from sparsescope.sparse.layout import UNBLOCKED, Block, Layout
from sparsescope.sparse.sizing import table_bytes
from sparsescope.targets import Fault, gpu
from sparsescope.targets.rules import SparseKernel
from sparsescope.targets.sparse_reading import needs_detour, sparse_faults, unpacking_fault
from sparsescope.targets.xnnpack import has_hybrid_use
from sparsescope.text import percent, size

_FLOAT_RATIO, _QUANTIZED_RATIO = 0.9, 0.8
# No layout gains from fewer bytes of zeros than its own tables take.
_FEWEST_ZERO_BYTES = 96
_ROUNDS_COARSELY = "the hybrid op would leave XNNPACK and round its input more coarsely (hybrid=true allows that)"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `sparse-encode`."""

    strategy: Literal["smallest", "converter"] = option(
        "smallest",
        "Search the layouts by exact bytes, or decide as TensorFlow's converter does",
        label="Choose layouts by",
    )
    block: Block | None = option(None, "Use this block config, not the kernel's or the smallest", label="In blocks of")
    min_sparsity: float = option(
        0.3,
        "The share of zeros needed for a sparse kernel (with strategy=converter, for any encoding)",
        label="Least share of zeros",
        is_rare=True,
        least=0,
        most=1,
    )
    min_block_ratio: float | None = option(
        None,
        "The share of zeros that must lie in empty blocks; auto is 0.9, or 0.8 if quantized",
        label="Least share in blocks",
        is_rare=True,
        least=0,
        most=1,
    )
    direct_only: bool = option(
        False,
        "Encode only what a sparse kernel reads directly, and add no DENSIFY",
        label="Only for sparse kernels",
        is_rare=True,
    )
    hybrid: bool = option(
        False,
        "Also encode where a hybrid op then leaves XNNPACK; it rounds more coarsely, so outputs shift",
        label="Hybrid ops too",
        is_rare=True,
    )
    tables: bool = option(
        True,
        "Also encode embedding tables and constant BATCH_MATMUL operands; they are unpacked into RAM",
        label="Embeddings too",
        is_rare=True,
    )
    keep_speed: bool = option(False, "Take no form that would make an op slower", label="Never slower")
    fix_batch: bool = option(False, batch.HELP, label="Pin the batch size", is_rare=True)


class Form(NamedTuple):
    """A way to store a tensor: dense if `layout` is None. `bytes` is values, segments and indices."""

    layout: Layout | None
    wiring: Wiring
    bytes: int
    # The FCs whose bias must move to an ADD.
    splits: tuple[Op, ...] = ()


class Plan(NamedTuple):
    """For the tensors that share one buffer: their new form, or None to leave them, and why."""

    weights: list[Weight]
    form: Form | None
    reason: str
    gain: int = 0
    is_mend: bool = False


def plan_model(job: Job, settings: Settings) -> list[Plan]:
    groups = [group for group in job.weights.sharers.values() if is_candidate(group)]
    total = sum(group[0].tensor.stored_bytes for group in groups)
    return parallel_map(lambda group: Planner(job, settings, group).plan(), groups, total)


class Planner:
    def __init__(self, job: Job, settings: Settings, weights: list[Weight]) -> None:
        self._job, self._settings, self._weights = job, settings, weights
        self._weight, self._tensor = weights[0], weights[0].tensor
        self._uses = [use for weight in weights for use in weight.uses]
        self._target = job.target

    def plan(self) -> Plan:
        if obstacle := self._obstacle():
            return self._leave(obstacle)
        settings, tensor = self._settings, self._tensor
        is_forced = settings.block is not None and settings.strategy == "smallest"
        if settings.keep_speed and self._is_faulty():
            # Mending it for the GPU would slow it down on CPUs, so a model that the GPU cannot run stays one.
            self._target = self._target.loosest
        is_faulty = self._is_faulty()
        if tensor.is_sparse and not is_faulty and settings.strategy == "converter":
            return self._leave("it is already sparse")
        dense = Form(None, Wiring.DIRECT, tensor.dense_bytes)
        now = self._file_bytes(Form(tensor.layout, wiring_of(self._weight) or Wiring.DENSIFY, tensor.stored_bytes))
        bar = self._file_bytes(dense) if is_forced or is_faulty else min(now, self._file_bytes(dense))
        form, reason = self._choose(bar)
        if form and self._is_current(form):
            return self._leave(f"it is already stored as {self._describe(form)}")
        if form and self._file_bytes(form) < bar:
            return Plan(self._weights, form, reason, now - self._file_bytes(form), is_faulty)
        if is_faulty or (tensor.is_sparse and not is_forced and self._file_bytes(dense) < now):
            why = "its sparse form is not safe here" if is_faulty else "that is smaller than any sparse form"
            return Plan(self._weights, dense, f"stored dense, since {why}", now - tensor.dense_bytes, is_faulty)
        if form:
            growth = self._file_bytes(form) - bar
            change = f"{size(growth)} larger" if growth else "no smaller"
            reason = f"{self._zeros_phrase()}: as {self._describe(form)} it would be {change}, tables included"
        return self._leave(reason)

    def _leave(self, reason: str) -> Plan:
        return Plan(self._weights, None, reason)

    def _file_bytes(self, form: Form) -> int:
        tables = form.wiring.value + (table_bytes(form.layout) if form.layout else 0)
        adds = len(form.splits)
        if form.wiring is not Wiring.DIRECT:
            adds += sum(split_off_bias(self._job.model, use) is not None for use in self._uses)
        return form.bytes + len(self._weights) * tables + adds * ADD_BYTES

    def _describe(self, form: Form) -> str:
        return form.layout.describe(self._tensor.shape) if form.layout else "dense"

    def _zeros_phrase(self) -> str:
        return f"{percent(count_zeros(self._weight) / self._tensor.elements)} zeros"

    def _is_current(self, form: Form) -> bool:
        return form.layout == self._tensor.layout and self._is_wired(form.wiring) and not form.splits

    def _is_wired(self, wiring: Wiring) -> bool:
        return self._tensor.is_sparse and all(wiring_of(weight) is wiring for weight in self._weights)

    def _would_round_coarsely(self) -> bool:
        """Whether leaving XNNPACK would be a loss that the user has not asked for."""
        if self._settings.hybrid or self._tensor.is_sparse:
            return False
        return any(has_hybrid_use(self._job.model, weight) for weight in self._weights)

    def _obstacle(self) -> str | None:
        target = self._job.target
        if not all(map(self._job.selects_weight, self._weights)):
            shared = any(map(self._job.selects_weight, self._weights))
            return "it shares its bytes with a tensor that is left out" if shared else LEFT_OUT
        if not target.kernels and not target.has_densify:
            return f"{target.title} cannot read sparse weights; trim-channels helps every runtime"
        if not self._tensor.is_sparse and not any(weight.is_filter for weight in self._weights):
            if self._settings.strategy == "converter":
                return "TensorFlow's converter encodes only the filters of FULLY_CONNECTED and convolutions"
            if not self._settings.tables:
                return "it is no filter, and tables is off"
        return encoding_obstacle(self._job.model, self._weight)

    def _is_faulty(self) -> bool:
        """Whether the tensor is sparse, and would fail or be wrong as it is wired."""
        model, target = self._job.model, self._target
        if not self._tensor.is_sparse:
            return False
        lacks_densify = not target.has_densify and any(use.goes_through("DENSIFY") for use in self._uses)
        return lacks_densify or any(sparse_faults(model, target, self._tensor, use) for use in self._uses)

    def _choose(self, bar: int) -> tuple[Form | None, str]:
        """The form to take if it is under `bar` bytes, or None, with the reason."""
        settings, tensor = self._settings, self._tensor
        direct, why_not_direct = self._direct_form()
        if direct and (self._file_bytes(direct) < bar or self._is_current(direct)):
            reason = f"{self._zeros_phrase()}: {self._describe(direct)}, which the sparse kernel reads directly"
            return direct, reason
        zeros = count_zeros(self._weight)
        if settings.strategy == "converter" and zeros < settings.min_sparsity * tensor.elements:
            return None, f"{self._zeros_phrase()} is under the threshold of {percent(settings.min_sparsity)}"
        if tensor.dtype.bytes_for(zeros) < _FEWEST_ZERO_BYTES:
            return (
                None,
                f"{self._zeros_phrase()} is too few to pay for indices" if zeros else "it has no zeros",
            )
        if not self._job.target.has_densify or settings.direct_only:
            has_not = "direct_only is set" if settings.direct_only else f"{self._job.target.title} has no DENSIFY"
            why_not_direct = why_not_direct or "only FULLY_CONNECTED has a sparse kernel"
            return direct, f"{why_not_direct}, and {has_not}"
        wiring = self._unpacking()
        if obstacle := self._unpacking_obstacle(wiring):
            return None, obstacle
        packed = self._packed_layout()
        if packed is None:
            return None, f"its shape does not divide into {settings.block} blocks"
        form = Form(packed[0], wiring, packed[1], self._splits())
        because = f". It is not read directly: {why_not_direct}" if why_not_direct else ""
        return form, f"{self._zeros_phrase()}: {self._describe(form)}, {self._unpacking_cost(form)}{because}"

    def _direct_form(self) -> tuple[Form | None, str]:
        """The form that a sparse kernel can read, or why there is none for an FC."""
        job, settings, uses = self._job, self._settings, self._uses
        if not any(use.op.kind == ops.FULLY_CONNECTED and use.is_filter for use in uses):
            return None, ""
        if any(use.goes_through("DEQUANTIZE") for use in uses):
            return None, "DEQUANTIZE cannot read sparse weights"
        if other := next((u.op for u in uses if u.op.kind != ops.FULLY_CONNECTED or not u.is_filter), None):
            return None, f"{job.model.op_label(other)} also reads it"
        kernel = self._kernel(uses[0].op)
        if kernel is None:
            return None, f"{job.target.title} has no {settings.block or 'sparse'} kernel for these types"
        (stats,) = block_stats(self._weight, [kernel.block])
        layout = kernel.layout(self._tensor.shape)
        has_choice = job.target.has_densify and (settings.strategy == "converter" or settings.block is None)
        if stats.encoded_bytes is not None and (has_choice or settings.strategy == "converter"):
            if stats.zeros < settings.min_sparsity * stats.elements:
                return None, f"it has under {percent(settings.min_sparsity)} zeros"
            if stats.ratio <= self._ratio_threshold():
                return None, f"only {percent(stats.ratio)} of its zeros lie in empty {kernel.block} blocks"
        for use in uses:
            if fault := self._direct_fault(use.op, layout):
                return None, self._target.explain(fault)
        if self._would_round_coarsely():
            return None, _ROUNDS_COARSELY
        if settings.keep_speed and self._target.has_xnnpack and not self._is_wired(Wiring.DIRECT):
            rows = max(ops.input_rows(job.model, use.op)[0] for use in uses)
            if not kernel.pays(stats.empty_share, rows):
                return None, f"at {percent(stats.empty_share)} empty blocks the sparse kernel is slower than XNNPACK"
        assert stats.encoded_bytes is not None
        return Form(layout, Wiring.DIRECT, stats.encoded_bytes), ""

    def _kernel(self, op: Op) -> SparseKernel | None:
        model, target, block = self._job.model, self._target.loosest, self._settings.block
        if block is None:
            return target.preferred_kernel(model, op)
        kernel = target.kernel_for(model, op, block)
        return kernel if kernel and (kernel.is_preferred or self._settings.direct_only) else None

    def _direct_fault(self, op: Op, layout: Layout) -> Fault | None:
        model = self._job.model
        pinned = self._settings.fix_batch and batch.can_pin(model, op)
        return self._target.direct_fault(model, op, layout, partial(self._weight.sparsity_in, layout), fix_batch=pinned)

    def _ratio_threshold(self) -> float:
        if self._settings.min_block_ratio is not None:
            return self._settings.min_block_ratio
        return _FLOAT_RATIO if self._tensor.dtype.is_float else _QUANTIZED_RATIO

    def _packed_layout(self) -> tuple[Layout, int] | None:
        """The layout to use behind DENSIFY, with its bytes."""
        settings = self._settings
        if settings.strategy == "smallest" and settings.block is None:
            return best_layout(self._weight)
        (stats,) = block_stats(self._weight, [settings.block or UNBLOCKED])
        is_poor = stats.encoded_bytes is None or stats.ratio <= self._ratio_threshold()
        if settings.strategy == "converter" and is_poor:
            (stats,) = block_stats(self._weight, [UNBLOCKED])
        if stats.encoded_bytes is None:
            return None
        return Layout.blocked(self._tensor.shape, stats.block), stats.encoded_bytes

    def _unpacking(self) -> Wiring:
        detour = needs_detour(self._job.model, self._target, self._tensor, self._uses)
        return Wiring.DETOUR if detour else Wiring.DENSIFY

    def _unpacking_obstacle(self, wiring: Wiring) -> str | None:
        model, target = self._job.model, self._target
        if fault := unpacking_fault(model, target, self._tensor, self._uses):
            return f"it cannot go behind DENSIFY: {target.explain(fault)}"
        if wiring is not Wiring.DETOUR:
            return None
        if self._would_round_coarsely():
            return _ROUNDS_COARSELY
        if self._settings.keep_speed and not self._is_wired(wiring):
            is_for_gpu = not needs_detour(model, target.loosest, self._tensor, self._uses)
            elsewhere = f" (the target {target.loosest} needs none)" if is_for_gpu else ""
            return f"it would need a RESHAPE after DENSIFY{elsewhere}, which takes the op out of XNNPACK and is slower"
        return None

    def _splits(self) -> tuple[Op, ...]:
        return tuple(use.op for use in self._uses if self._target.has_gpu and gpu.loses_bias(self._job.model, use))

    def _unpacking_cost(self, form: Form) -> str:
        model, target = self._job.model, self._target
        if form.wiring is Wiring.DETOUR:
            cost = "behind DENSIFY and a RESHAPE, which keeps the op out of XNNPACK: smaller, but slower on CPUs"
            if not needs_detour(model, target.loosest, self._tensor, self._uses):
                cost += f". Only the GPU needs the RESHAPE, and the target {target.loosest} leaves it out"
        elif any(use.goes_through("DEQUANTIZE") for use in self._uses):
            cost = "behind DENSIFY: a smaller file, but much slower where XNNPACK is off"
        elif all(use.is_lookup for use in self._uses):
            cost = "behind DENSIFY: a smaller file, but the whole table is unpacked into RAM"
        else:
            cost = "behind DENSIFY: a smaller file, but no less RAM"
        if form.splits:
            cost += ". Its bias moves to an ADD, since the GPU would drop it"
        if target.has_gpu and any(gpu.leaves_gpu(model, self._tensor, use) for use in self._uses):
            cost += ". The op leaves the GPU for the CPU"
        return cost
