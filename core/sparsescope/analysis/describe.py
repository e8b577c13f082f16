"""The properties of a model, an op or a tensor, as plain text in titled sections."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from sparsescope.analysis.cost import multiply_adds, stored_weight_bytes, total_multiply_adds
from sparsescope.analysis.names import names_of, op_place
from sparsescope.analysis.zeros import summaries, summarize
from sparsescope.model import DType, Model, Op, Tensor, ops
from sparsescope.model.kinds import called_subgraphs, kind_of, state_uses
from sparsescope.model.weights import weights_of
from sparsescope.sparse.layout import Array
from sparsescope.targets.rules import form
from sparsescope.text import amount, counted, dims, percent, printable, shorten, size

Rows = list[tuple[str, str]]
Sections = list[tuple[str, Rows]]
_SHOWN_NUMBERS = 8
_SHOWN_ROWS = 200
_LARGEST_DECODED_OPTIONS = 4096


def quantization_kind(model: Model) -> str:
    """How the model's filter ops compute, the commonest way first."""
    kinds: Counter[str] = Counter()
    for op in model.ops.values():
        data = ops.data_input(model, op) if op.kind in ops.FILTER_OPS else None
        weight = weights_of(model).of(op, ops.FILTER_SLOT) if data else None
        if data is None or weight is None:
            continue
        stored = form(weight.tensor)
        if ops.is_hybrid(model, op):
            kinds[f"hybrid ({stored} weights)"] += 1
        elif data.is_quantized:
            kinds[f"16x8 ({stored} weights)" if data.dtype is DType.INT16 else stored] += 1
        else:
            kinds[stored if weight.tensor.dtype is data.dtype else f"float with {stored} weights"] += 1
    activations = (str(t.dtype) for t in model.tensors.values() if t.buffer is None)
    return ", ".join(kind for kind, _ in (kinds or Counter(activations)).most_common(3)) or "none"


def overall_sparsity(model: Model) -> float:
    """The share of zeros among constants of two or more dimensions."""
    known = [s for s in summaries(model).values() if s.is_layer]
    return sum(s.zeros or 0 for s in known) / max(1, sum(s.weight.tensor.elements for s in known))


def overview(model: Model) -> Rows:
    return [
        ("format", f".{model.format}" + (f", {model.origin.data.size:,} bytes" if model.origin else "")),
        ("graph", f"{counted(len(model.ops), 'op')} in {counted(len(model.subgraphs), 'subgraph')}"),
        ("quantization", quantization_kind(model)),
        ("weights", f"{size(stored_weight_bytes(model))}, {percent(overall_sparsity(model))} zeros"),
        ("multiply-adds", amount(total_multiply_adds(model))),
    ]


def describe_model(model: Model) -> Sections:
    main = model.subgraphs[0]
    sections = [
        ("Model", overview(model) + _if_set("description", printable(model.description or ""))),
        ("Inputs", [(model.tensors[t].label, _brief(model.tensors[t])) for t in main.inputs]),
        ("Outputs", [(model.tensors[t].label, _brief(model.tensors[t])) for t in main.outputs]),
    ]
    for signature in model.signatures:
        rows = [("subgraph", model.subgraph_label(signature.subgraph))]
        for side, ports in (("in", signature.inputs), ("out", signature.outputs)):
            rows += [(f"{side}: {printable(name or '')}", _named(model.tensors[t])) for name, t in ports]
        sections.append((f"Signature {printable(signature.key or '')}", rows))
    metadata = [(printable(e.name or ""), _bytes(e.buffer.data if e.buffer else b"")) for e in model.metadata]
    attached = [(printable(file.name), _bytes(file.data)) for file in model.attachments or ()]
    kinds = Counter(op.label for op in model.ops.values()).most_common()
    sections += [
        ("Metadata", metadata),
        ("Attached files", attached),
        ("Ops", [(k, f"{n:,}") for k, n in kinds]),
    ]
    return _trimmed(sections)


def describe_op(model: Model, op: Op) -> Sections:
    general = [("layer", names_of(model).op(op)), ("type", op.label), ("place", model.op_label(op))]
    general.append(("version", str(op.version)))
    general += _if_set("multiply-adds", amount(count) if (count := multiply_adds(model, op)) else "")
    general += [(f"{role} subgraph", model.subgraph_label(number)) for role, number in called_subgraphs(op)]
    options: Rows = []
    for name, value in op.options.fields.items() if op.options else ():
        if isinstance(value, bytes):
            options += _flex_rows(name, value)
        elif value is not None:
            options.append((name, _value(value)))
    custom = [] if op.custom_options is None else _flex_rows("data", op.custom_options)

    def operands(ids: Iterable[int | None], names: tuple[str, ...] = ()) -> Rows:
        titles = {slot: f"{slot}: {name}" for slot, name in enumerate(names)}
        return [(titles.get(slot, str(slot)), _named(model.tensors[t])) for slot, t in enumerate(ids) if t is not None]

    sections = [("Op", general), ("Options", options), ("Custom options", custom)]
    inputs = operands(op.inputs, kind_of(op).operands)
    return _trimmed(
        [*sections, ("Inputs", inputs), ("Outputs", operands(op.outputs)), ("Activations", _steps(model, op))]
    )


def _steps(model: Model, op: Op) -> Rows:
    """The scale and zero point of each quantized activation that an op reads or writes."""
    rows = []
    for role, tensors in (("input", op.inputs), ("output", op.outputs)):
        for slot, number in enumerate(tensors):
            tensor = None if number is None or number in weights_of(model).behind else model.tensors[number]
            if tensor and tensor.is_quantized and tensor.scale_count == 1:
                rows.append((f"{role} {slot}", "scale {:.6g}, zero point {}".format(*tensor.step)))
    return rows


def describe_tensor(model: Model, tensor: Tensor) -> Sections:
    subgraph, index = model.places[tensor.id]
    general = [
        *_if_set("layer", layer if (layer := names_of(model).tensor(tensor)) != tensor.label else ""),
        ("name", tensor.label),
        ("place", f"tensor {index} of {model.subgraph_label(subgraph)}"),
        ("type", str(tensor.dtype)),
        ("shape", dims(tensor.dynamic_shape)),
    ]
    if weight := weights_of(model).stored.get(tensor.id):
        summary = summarize(weight)
        general.append(("stored", f"{tensor.stored_bytes:,} bytes"))
        if summary.zeros is None:
            general.append(("unreadable", summary.problem))
        else:
            general.append(("zeros", f"{summary.zeros:,} of {tensor.elements:,} ({percent(summary.sparsity)})"))
            general += _if_set(
                "values", _numbers(weight.values().reshape(-1)) if tensor.elements <= _SHOWN_NUMBERS else ""
            )
        general += _if_set("order", weight.shuffle or "")
    if producer := model.producers.get(tensor.id):
        general.append(("made by", op_place(model, producer)))
    state = [model.op_label(op) for op, slot in model.readers.get(tensor.id, ()) if (slot, tensor.id) in state_uses(op)]
    general += _if_set("state of", ", ".join(state))
    general += [("read by", op_place(model, op)) for op, _ in model.readers.get(tensor.id, ())[:_SHOWN_ROWS]]
    return _trimmed(
        [
            ("Tensor", general),
            ("Quantization", _quantization(model, tensor)),
            ("Sparse layout", _sparsity(tensor)),
        ]
    )


def _quantization(model: Model, tensor: Tensor) -> Rows:
    quantization = tensor.quantization
    if quantization is None:
        return []
    rows = _if_set("kind", form(tensor) if tensor.is_quantized else "")
    rows += _if_set("axis", str(quantization.axis) if tensor.scale_count > 1 else "")
    for name in ("scale", "zero_point", "min", "max"):
        vector = getattr(quantization, name)
        rows += _if_set(name.replace("_", " "), "" if vector is None else _numbers(vector))
    if details := quantization.details:
        rows += [(name, _value(value)) for name, value in details.fields.items() if value is not None]
        sources = (("scales", details.scales), ("zero points", details.zero_points))
        rows += [(name, _named(model.tensors[source])) for name, source in sources if source is not None]
    return rows


def _sparsity(tensor: Tensor) -> Rows:
    sparsity = tensor.sparsity
    if sparsity is None or not sparsity.levels:
        return []
    rows = [("traversal order", _value(sparsity.traversal_order))]
    rows += _if_set("block map", _value(sparsity.block_map) if sparsity.block_map else "")
    for number, level in enumerate(sparsity.levels):
        vectors = (("segments", level.segments), ("indices", level.indices))
        counts = ", ".join(f"{v.size:,} {v.dtype} {name}" for name, v in vectors if v is not None)
        rows.append((f"level {number}", f"SPARSE_CSR, {counts}" if level.compressed else f"DENSE, {level.size}"))
    return rows


def _flex_rows(name: str, data: Array | bytes) -> Rows:
    """Options in FlexBuffers by key, or just their size if they are anything else."""
    from flatbuffers import flexbuffers

    if 2 < len(data) <= _LARGEST_DECODED_OPTIONS:
        try:
            root = flexbuffers.GetRoot(bytes(data))
            if root.IsMap and len(root.AsMap) <= _SHOWN_ROWS:
                return [(printable(key.AsKey), _flex_value(root.AsMap[key.AsKey])) for key in root.AsMap.Keys]
            if root.IsVector:
                return [(name, _flex_value(root))]
        except Exception:  # any bytes may be custom options, and the decoder checks nothing
            pass
    return [(name, _bytes(data))] if len(data) else []


def _flex_value(value: Any, depth: int = 2) -> str:
    """Shallow on purpose: FlexBuffers can nest in circles."""
    if (items := _flex_items(value)) is not None:
        shown = [_flex_value(items[n], depth - 1) for n in range(min(len(items), _SHOWN_NUMBERS if depth else 0))]
        return f"[{', '.join(shown)}{', …' if len(items) > len(shown) else ''}]"
    if value.IsString or value.IsBlob:
        return _bytes(value.AsStringBytes if value.IsString else value.AsBlob)
    return _value(value.Value)


def _flex_items(value: Any) -> Any:
    """What a map or any kind of vector holds, or None for a single value."""
    if value.IsMap:
        return value.AsMap.Values
    if value.IsVector:
        return value.AsVector
    if value.IsTypedVector:
        return value.AsTypedVector
    return value.AsFixedTypedVector if value.IsFixedTypedVector else None


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, tuple):
        return shorten(f"[{', '.join(map(_value, value[:_SHOWN_ROWS]))}]", 200)
    return _bytes(value) if isinstance(value, bytes) else shorten(printable(str(value)), 200)


def _bytes(data: Array | bytes) -> str:
    text = bytes(data if len(data) <= 200 else b"").rstrip(b"\0").decode("utf-8", "surrogateescape")
    return text if text and text.isprintable() else size(len(data))


def _numbers(vector: Array) -> str:
    more = f", … ({vector.size:,} in all)" if vector.size > _SHOWN_NUMBERS else ""
    return ", ".join(map(_value, vector[:_SHOWN_NUMBERS].tolist())) + more


def _brief(tensor: Tensor) -> str:
    return f"{tensor.dtype} {dims(tensor.dynamic_shape)}"


def _named(tensor: Tensor) -> str:
    return f"{_brief(tensor)}  {tensor.label}"


def _if_set(name: str, value: str) -> Rows:
    return [(name, value)] if value else []


def _trimmed(sections: Sections) -> Sections:
    return [(title, _first_rows(rows)) for title, rows in sections[:_SHOWN_ROWS] if rows]


def _first_rows(rows: Rows) -> Rows:
    return rows if len(rows) <= _SHOWN_ROWS else [*rows[:_SHOWN_ROWS], ("…", f"{len(rows) - _SHOWN_ROWS:,} more")]
