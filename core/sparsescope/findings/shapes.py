"""Stored shapes that mislead a runtime which trusts them, and arithmetic on shapes that could go."""

import math

from sparsescope.errors import PassError
from sparsescope.findings.finding import Finding, Severity
from sparsescope.model import Model, Op, Tensor
from sparsescope.model.shapes import infer, stale
from sparsescope.passes import FixShapes
from sparsescope.passes.fix_shapes import entry_inputs, foldable_ops, is_free
from sparsescope.targets import Target
from sparsescope.targets.kernels import KernelTable, kernel_fault
from sparsescope.text import counted, dims


def with_shape_faults(model: Model, target: Target, findings: list[Finding]) -> list[Finding]:
    """Adds the faults of stored shapes, and offers fix-shapes for each of `findings` that it would mend."""
    if (table := target.kernel_table) is None:
        return findings
    return _offering_fix(model, target, table, findings) + _shape_faults(model, target.title, table)


def _offering_fix(model: Model, target: Target, table: KernelTable, findings: list[Finding]) -> list[Finding]:
    """An op is mended if it is folded away, or if it needed an operand to be constant and now that is."""
    unmended = [f for f in findings if f.severity == "error" and f.ops and f.fix is None]
    if not unmended or not (infer(model).values or stale(model)):
        return findings
    try:
        fixed = FixShapes().run(model, target).model
    except PassError:
        return findings

    def is_mended(op_id: int) -> bool:
        before, after = (
            op_id in version.ops and kernel_fault(table, target.title, version, version.ops[op_id])
            for version in (model, fixed)
        )
        return bool(before and not after)

    return [f._replace(fix=FixShapes()) if f in unmended and all(map(is_mended, f.ops)) else f for f in findings]


def _shape_faults(model: Model, title: str, table: KernelTable) -> list[Finding]:
    shapes, never = infer(model), f"{title} never resizes"
    if shapes.misfit and any(map(is_free, entry_inputs(model))):
        problem = (
            f"at the stored input shapes {shapes.misfit.reason}, and {never}; "
            f"give the real ones with {FixShapes.name}:input="
        )
        return [_finding("error", model, [shapes.misfit.op], problem)]
    trusted = [tensor for tensor in stale(model) if _is_trusted(model, tensor, shapes.of(tensor), table)]
    # With the right count of elements, the numbers are right unless a reader minds the axes.
    missized = [tensor for tensor in trusted if tensor.elements != math.prod(shapes.of(tensor))]
    findings = []
    if tensors := missized or trusted:
        first = tensors[0]
        outcome = "fails or gives wrong numbers" if missized else "can give wrong numbers"
        problem = f"{first.label} is stored as {dims(first.shape)} but is {dims(shapes.of(first))}, and {never}"
        writers = list(dict.fromkeys(model.producers[tensor.id] for tensor in tensors))
        finding = _finding("error" if missized else "warning", model, writers, f"{problem}, so it {outcome}")
        findings.append(finding._replace(tensor=first.id, fix=FixShapes()))
    if joins := [op for op in model.ops.values() if _joins_placeholders(model, op, shapes.unknown)]:
        problem = f"CONCATENATION joins shapes that are known only at run time, and {never}"
        findings.append(_finding("error", model, joins, f"{problem}, so it gives wrong numbers and no error"))
    return findings


def folding_advice(model: Model) -> list[Finding]:
    shapes = infer(model)
    if shapes.misfit or not (folded := foldable_ops(model, shapes)):
        return []
    kinds = ", ".join(dict.fromkeys(op.label for op in folded))
    price = ", and pins each free dimension" if any(map(is_free, entry_inputs(model))) else ""
    problem = (
        f"Results that depend only on shapes and constants are computed on every run ({kinds}): "
        f"{FixShapes.name} folds {counted(len(folded), 'op')} away{price}."
    )
    return [_finding("advice", model, folded, problem)._replace(fix=FixShapes())]


def _finding(severity: Severity, model: Model, group: list[Op], problem: str) -> Finding:
    return Finding(severity, "", problem, is_silent=severity == "error").at(model, group)


def _is_trusted(model: Model, tensor: Tensor, true_shape: tuple[int, ...], table: KernelTable) -> bool:
    writer = model.producers.get(tensor.id)
    if writer is None or (tensor.id not in model.readers and tensor.id not in model.exposed):
        return False
    if writer.kind != "CUSTOM" and table.kernel_of(writer) is None:  # no shape makes an unknown op run
        return False
    if min(tensor.shape, default=1) < 1:  # which the table of kernels judges
        return False
    # A kernel writes its extents over the stored ones, so it needs as many. The caller sees only the stored ones.
    return writer.kind not in table.resizing or len(tensor.shape) != len(true_shape) or tensor.id in model.exposed


def _joins_placeholders(model: Model, op: Op, unknown: frozenset[int]) -> bool:
    """Stored shapes that neither add up nor can be worked out, as where a Keras RNN returns sequences."""
    if op.kind != "CONCATENATION" or unknown.isdisjoint(op.inputs) or (joined := model.result(op)) is None:
        return False
    return joined.elements != sum(model.tensors[part].elements for part in op.inputs if part is not None)
