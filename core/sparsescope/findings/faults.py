"""Errors and warnings: what a target will refuse or get wrong."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from runpy import run_path

from sparsescope.analysis.names import names_of
from sparsescope.analysis.zeros import summaries
from sparsescope.errors import TensorError
from sparsescope.findings.finding import Finding, Severity
from sparsescope.findings.shapes import with_shape_faults
from sparsescope.formats.schema import SCHEMAS
from sparsescope.model import DType, Model, Op, Tensor, ops
from sparsescope.model.dtypes import SPARSE_TYPES
from sparsescope.model.entries import stray_output
from sparsescope.model.kinds import kind_of
from sparsescope.model.packed import DECODE
from sparsescope.model.weights import Weight, weights_of
from sparsescope.passes import (
    DecomposeHybrid,
    Densify,
    FoldDequantize,
    Pass,
    Quantize,
    SparseEncode,
    SplitState,
    TrimChannels,
    Unshuffle,
)
from sparsescope.passes.base import selector
from sparsescope.progress import checkpoint
from sparsescope.targets import ARM, TARGETS, Fault, Harm, Target, gpu
from sparsescope.targets.kernels import kernel_fault
from sparsescope.targets.rules import form, row_fault
from sparsescope.targets.sparse_chains import wrong_chains
from sparsescope.targets.sparse_reading import sparse_faults
from sparsescope.targets.xnnpack import refuses_scales
from sparsescope.text import printable


def faults(model: Model, target: Target) -> list[Finding]:
    """Errors first. Ops with the same problem share one finding."""
    return _Inspection(model, target).run()


def lost_targets(
    source: Model, result: Model, targets: Iterable[Target] = TARGETS.values()
) -> list[tuple[Target, Finding]]:
    """Each target that has no error for `source` but has one for `result`, with the first such error."""
    lost: list[tuple[Target, Finding]] = []
    allowing: set[Target | None] = set()
    # What runs on all of a runtime's back ends runs on some of them, so the stricter target comes first.
    for target in sorted(targets, key=lambda target: target.relaxed is None) if result is not source else ():
        error = None if target in allowing else _first_error(result, target)
        if error is None:
            allowing.add(target.relaxed)
        elif _first_error(source, target) is None:
            lost.append((target, _placed(error, source, result)))
    return lost


def _placed(error: Finding, source: Model, result: Model) -> Finding:
    """By the source's layer names, which records need anyway. An op that a pass added goes by its number."""
    if error.place or not error.ops:
        return error
    op = result.ops[error.ops[0]]
    is_old = op.id in source.ops and source.ops[op.id].kind == op.kind
    layer = f"{names_of(source).op(op)}, " if is_old else ""
    return error._replace(place=layer + result.op_label(op))


class _ErrorFound(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def _first_error(model: Model, target: Target) -> Finding | None:
    """It may lack its place, since naming the layers of a large model takes longer than finding an error."""
    try:
        findings = _Inspection(model, target, stops_at_error=True).run()
    except _ErrorFound as found:
        return found.finding
    return next((finding for finding in findings if finding.severity == "error"), None)


@cache
def _portable_ops() -> frozenset[str]:
    """Read from one file of the `tflite` package, since importing it loads two hundred."""
    package = find_spec("tflite")
    assert package is not None and package.origin is not None
    return frozenset(vars(run_path(str(Path(package.origin).with_name("BuiltinOperator.py")))["BuiltinOperator"]))


def _has_misplaced_scales(tensor: Tensor) -> bool:
    axis = tensor.quantization.axis if tensor.quantization else 0
    return tensor.scale_count > 1 and 0 <= axis < len(tensor.shape) and tensor.shape[axis] != tensor.scale_count


def _is_no_detour(op: Op) -> bool:
    return op.kind != "RESHAPE"


class _Inspection:
    def __init__(self, model: Model, target: Target, *, stops_at_error: bool = False) -> None:
        self._model, self._target, self._weights = model, target, weights_of(model)
        self._stops_at_error = stops_at_error
        known = _portable_ops() if target.is_read_by_tflite_package else target.op_kinds
        self._known_ops = known or SCHEMAS["tflite"].enum("BuiltinOperator").values
        self._found: dict[tuple[str, str], tuple[Finding, dict[int, Op]]] = {}

    def run(self) -> list[Finding]:
        self._check_file()
        checks = self._check_weights, self._check_ops
        # An op that the target lacks is the likeliest error, and the quickest to find.
        for check in reversed(checks) if self._stops_at_error else checks:
            check()
        self._check_state()
        self._check_chains()
        findings = [finding.at(self._model, list(group.values())) for finding, group in self._found.values()]
        findings = with_shape_faults(self._model, self._target, findings)
        return sorted(findings, key=lambda finding: finding.severity != "error")

    def _check_weights(self) -> None:
        for summary in summaries(self._model).values():
            tensor = summary.weight.tensor
            if summary.is_damaged:
                self._add("error", f"tensor {tensor.label} is damaged: {summary.problem}", tensor=tensor)
                continue
            self._check_weight(summary.weight)
            self._check_gpu_readers(summary.weight)
            if tensor.is_sparse:
                self._check_sparse(summary.weight)

    def _check_ops(self) -> None:
        for op in self._model.ops.values():
            checkpoint()
            if not self._check_kernel(op) and self._check_support(op):
                self._check_types(op)
                self._check_shuffle(op)

    def _add(
        self,
        severity: Severity,
        problem: str,
        op: Op | None = None,
        tensor: Tensor | None = None,
        fix: Pass | None = None,
        is_silent: bool = False,
        backend: str = "",
    ) -> None:
        finding = Finding(
            severity, "", problem, (), tensor.id if tensor else None, fix, is_silent=is_silent, backend=backend
        )
        self._keep(finding, op)

    def _keep(self, finding: Finding, op: Op | None) -> None:
        if self._stops_at_error:
            if finding.severity == "error":
                raise _ErrorFound(finding._replace(ops=(op.id,) if op else ()))
            return
        key = finding.severity, finding.problem
        first, group = self._found.setdefault(key, (finding, {}))
        if isinstance(first.fix, Quantize) and isinstance(finding.fix, Quantize) and first is not finding:
            only = tuple(dict.fromkeys(first.fix.only + finding.fix.only))
            self._found[key] = first._replace(fix=replace(first.fix, only=only)), group
        if op:
            group[op.id] = op

    def _harm(self, fault: Fault, op: Op | None, tensor: Tensor | None = None, fix: Pass | None = None) -> None:
        severity: Severity = "warning" if fault.harm is Harm.RISKY else "error"
        problem = f"{fault.why}, so it {fault.harm.value}{' there' if fault.backend else ''}"
        self._add(severity, problem, op, tensor, fix, fault.harm is Harm.WRONG, fault.backend)

    def _check_file(self) -> None:
        model, target = self._model, self._target
        for what in model.unwritable:
            self._add("warning", f"the model can be viewed but not exported, since it holds {what}")
        if model.format == "circle" and target.format != "circle":
            self._add("warning", f"this is a Circle model; export it as .tflite for {target.title}")
        for signature in model.signatures:
            if stray := stray_output(model, signature):
                problem = f"the signature {printable(signature.key or '')} gives {stray.label}, which is no output"
                self._add(
                    "warning", f"{problem} of the graph; an app that calls it fails or reads garbage", None, stray
                )
        for habit in target.unreadable_habits(model):
            self._add("error", f"the file has {habit}, which {target.title} cannot read; exporting it mends that")
        for dtype in sorted({t.dtype for t in model.tensors.values()} & target.missing_types, key=str):
            self._add("error", f"the model has {dtype} tensors, a type unknown to {target.title}")
        if target.is_read_by_tflite_package and any(tensor.quantization_details for tensor in model.tensors.values()):
            problem = "the model has blockwise or custom quantization, which other converters cannot read"
            self._add("error", problem, fix=DecomposeHybrid())

    def _check_kernel(self, op: Op) -> bool:
        """Whether the target's table of kernels finds a fault, which then stands for the op's other faults."""
        model, target = self._model, self._target
        if target.kernel_table is None or (op.kind != "CUSTOM" and target.kernel_table.kernel_of(op) is None):
            return False
        fault = kernel_fault(target.kernel_table, target.title, model, op)
        if fault is None:
            return False
        if op.kind == "DEQUANTIZE" and (weight := self._weights.of(op, 0)):
            self._harm(fault, op, weight.tensor, FoldDequantize())
        elif op.kind == "EMBEDDING_LOOKUP" and (table := self._weights.of(op, 1)) and table.tensor.scale_count > 1:
            self._harm(fault, op, table.tensor, self._requantizing(table))
        elif ops.is_hybrid(model, op):
            self._check_hybrid(fault, op)
        else:
            self._harm(fault, op)
        return True

    def _check_hybrid(self, fault: Fault, op: Op) -> None:
        """For a target with int8 kernels and no hybrid ones."""
        weight, data = self._weights.of(op, ops.FILTER_SLOT), ops.data_input(self._model, op)
        if weight is None or data is None or not data.dtype.is_float or kind_of(op).int8 is None:
            self._harm(fault, op, weight.tensor if weight else None, DecomposeHybrid())
            return
        problem = (
            f"{fault.why}, so it {fault.harm.value}. quantize makes it int8, and needs data to do so; "
            "without data, decompose-hybrid runs it in float, which is slower and takes more memory"
        )
        finding = Finding("error", "", problem, (), weight.id, Quantize(), fix_without_data=DecomposeHybrid())
        self._keep(finding._replace(is_silent=fault.harm is Harm.WRONG), op)

    def _check_support(self, op: Op) -> bool:
        """Whether the target knows the op."""
        target = self._target
        if op.kind == "CUSTOM":
            if op.custom_code == DECODE and DECODE not in target.custom_ops:
                self._add("error", f"{DECODE} is unknown to {target.title}", op, fix=Densify())
            elif op.custom_code not in target.custom_ops:
                self._add("warning", f"{op.label} is a custom op: it runs only where its kernel is registered", op)
            return False
        if op.kind == "DENSIFY":
            if not target.has_densify:
                self._add(
                    "error",
                    f"DENSIFY is unknown to {target.title}",
                    op,
                    self._model.operand(op, 0),
                    Densify(),
                )
            return True
        if op.kind in self._known_ops:
            return True
        # A newer runtime than our bindings may well have an op that they lack.
        self._add("warning" if op.kind.startswith("OP_") else "error", f"{op.kind} is unknown to {target.title}", op)
        return False

    def _check_types(self, op: Op) -> None:
        model, target = self._model, self._target
        subject = model.result(op) if op.kind == "QUANTIZE" else model.operand(op, 0)
        if subject and subject.dtype not in target.missing_types and (harm := target.op_harm(op.kind, subject)):
            weight = self._weights.of(op, 0) if op.kind == "DEQUANTIZE" else None
            why = f"{op.kind} of {form(subject)} is not supported by {target.title}"
            self._harm(Fault(harm, why), op, weight.tensor if weight else None, FoldDequantize() if weight else None)
        if target.has_gpu and subject and subject.dtype is DType.INT8 and gpu.mixes_ranks(model, op):
            self._harm(gpu.MIXED_RANKS, op)
        if not target.has_grouped_convolution and ops.is_grouped(model, op):
            self._harm(Fault(Harm.WRONG, f"grouped convolution is not supported by {target.title}"), op)
        if not target.has_transpose_conv_bias and op.kind == "TRANSPOSE_CONV" and op.input(3) is not None:
            self._harm(Fault(Harm.FAILS, f"TRANSPOSE_CONV with a bias is not supported by {target.title}"), op)
        weights = model.operand(op, ops.FILTER_SLOT)
        if weights is None or not ops.is_hybrid(model, op):
            return
        data, weight = ops.data_input(model, op), self._weights.of(op, ops.FILTER_SLOT)
        harm = target.hybrid_harm(op, weights)
        if data and (not weights.is_quantized or (data.dtype.is_float and (r := model.result(op)) and r.is_quantized)):
            harm = Harm.FAILS
        if harm:
            why = f"hybrid {op.kind} with {form(weights)} weights is not supported by {target.title}"
            self._harm(Fault(harm, why), op, weight.tensor if weight else None, DecomposeHybrid())

    def _check_shuffle(self, op: Op) -> None:
        order, weights = ops.weights_format(op), self._model.operand(op, ops.FILTER_SLOT)
        if order == "DEFAULT":
            return
        if order not in self._target.shuffles:
            self._add(
                "error",
                f"weights in {order} order are unknown to {self._target.title}",
                op,
                weights,
                Unshuffle(),
            )
        elif order == ops.SHUFFLED_16X1:
            if fault := row_fault(self._target, *ops.input_rows(self._model, op)):
                self._harm(fault._replace(why=fault.why.partition(";")[0]), op, weights, Unshuffle())
            self._add(
                "warning",
                "shuffled weights run only in onert on 64-bit Arm; x86-64 refuses them",
                op,
                weights,
            )

    def _check_weight(self, weight: Weight) -> None:
        target, tensor = self._target, weight.tensor
        reader = weight.uses[0].op if weight.uses else None
        if target.has_strict_loader and tensor.sparsity is not None and not tensor.is_sparse:
            self._harm(Fault(Harm.FAILS, "LiteRT refuses a sparsity table with no levels"), reader, tensor, Densify())
        if target.has_strict_loader and _has_misplaced_scales(tensor):
            why = "LiteRT refuses a tensor with more or fewer scales than its quantized axis has places"
            self._harm(Fault(Harm.FAILS, why), reader, tensor)
        if target.has_xnnpack and weight.scales:
            with suppress(TensorError):  # damaged scales have a finding of their own
                if refuses_scales(weight):
                    why = "XNNPACK before LiteRT 2.5 refuses blockwise weights with a scale of zero"
                    self._harm(Fault(Harm.FAILS, why), reader, tensor, TrimChannels())
        for use in weight.uses if target.has_gpu and weight.chain else ():
            is_dequantized_as_constant = use.goes_through("DEQUANTIZE") and not use.goes_through("RESHAPE")
            if is_dequantized_as_constant and (fault := gpu.dequantized_fault(self._model, tensor, use)):
                self._harm(fault, use.op, tensor, FoldDequantize())

    def _check_gpu_readers(self, weight: Weight) -> None:
        model, tensor = self._model, weight.tensor
        for use in weight.uses if self._target.has_gpu else ():
            if use.is_filter:
                fault = gpu.flattening_fault(model, use.op)
            else:
                fault = None if weight.chain else gpu.lookup_fault(model, tensor, use)
            if fault:
                self._harm(fault, use.op, tensor, self._requantizing(weight) if tensor.is_quantized else None)

    def _requantizing(self, weight: Weight) -> Pass:
        """It names the weight only where others would change too, since such a list makes a long spec."""
        only = (selector(self._model, weight.tensor),) if self._has_float_weights else ()
        return Quantize(activations="float", only=only)

    @cached_property
    def _has_float_weights(self) -> bool:
        return any(weight.is_learned and weight.tensor.dtype.is_float for weight in self._weights)

    def _check_chains(self) -> None:
        for chain in wrong_chains(self._model) if self._target.has_xnnpack else ():
            why = "XNNPACK on Arm runs a chain of sparse convolutions up to here, and leaves its data reordered"
            self._harm(Fault(Harm.WRONG, why, ARM), chain.breaker, fix=SparseEncode())

    def _check_sparse(self, weight: Weight) -> None:
        tensor = weight.tensor
        outputs = self._model.subgraphs[weight.subgraph].outputs
        if any(held in outputs for held in (tensor.id, *(op.output for op in takewhile(_is_no_detour, weight.chain)))):
            fault = Fault(Harm.WRONG, f"the sparse tensor {tensor.label} is an output of the graph")
            self._harm(fault, None, tensor, Densify())
        can_recode = self._target.has_densify and weight.is_learned and tensor.dtype in SPARSE_TYPES
        for use in weight.uses:
            culprit = use.op if use.reader.kind == "DENSIFY" else use.reader
            found = sparse_faults(self._model, self._target, tensor, use)
            for fault in found:
                # The sparse form that mends NO_DETOUR is several times slower on CPUs, and the dense one is not.
                fix = SparseEncode() if can_recode and fault is not gpu.NO_DETOUR else Densify()
                self._harm(fault, culprit, tensor, fix)
            if all(fault.backend for fault in found):
                self._check_old_releases(use.reader, tensor)

    def _check_old_releases(self, reader: Op, tensor: Tensor) -> None:
        if reader.kind != ops.FULLY_CONNECTED or not self._target.has_xnnpack:
            return
        if reader.version != ops.SPARSE_FC_VERSION:
            problem = "a sparse FULLY_CONNECTED whose version is not 8 is wrong under XNNPACK in LiteRT 1.2"
            self._add("warning", problem, reader, tensor, Densify())
        if ops.reads_sparse_scales(self._model, reader):
            problem = "a sparse FULLY_CONNECTED with per-channel weights is wrong before TensorFlow Lite 2.16"
            self._add("warning", problem, reader, tensor, Densify())

    def _check_state(self) -> None:
        for tensor_id, users in ops.state_users(self._model).items():
            state = self._model.tensors[tensor_id]
            if len(users) > 1:
                fault = Fault(Harm.WRONG, f"the state {state.label} is updated in place by {len(users)} inputs of ops")
                for op, _ in users:
                    self._harm(fault, op, state, SplitState())
            if state.is_variable and state.buffer is not None and self._target.has_strict_loader:
                self._add("error", f"the state {state.label} holds data, which LiteRT refuses", users[0][0], state)
