"""An arena as rows of text for people, and as values for programs."""

from typing import Any

from sparsescope.analysis.arena import Arena, Block
from sparsescope.model import Model
from sparsescope.text import shorten

_SHOWN_BLOCKS = 4


def block_label(block: Block) -> str:
    return block.tensor.label if block.tensor else "scratch"


def arena_rows(model: Model, arena: Arena, measured: int | None) -> list[tuple[str, str]]:
    rows = [("Predicted", f"{arena.total:,} bytes: {arena.head:,} of activations, {arena.tail:,} of records and state")]
    if measured is not None:
        rows.append(("Measured", f"{measured:,} bytes, in TFLite Micro on this machine"))
    if arena.needed > arena.total:
        rows.append(("To load", f"{arena.needed:,} bytes, since the planner needs more than the activations"))
    rows.append(("32-bit device", f"about {arena.needed_on_device:,} bytes, and more with optimized kernels"))
    if peak := arena.peak:
        rows.append(("Peak", f"{peak.live_bytes:,} bytes live at {model.op_label(peak.op)}"))
        rows += [("", f"{b.size:,}  {shorten(block_label(b))}") for b in arena.live_at(peak.op)[:_SHOWN_BLOCKS]]
    if arena.uncounted:
        rows.append(("Not counted", f"what {shorten(', '.join(arena.uncounted))} would take"))
    return rows


def arena_fields(model: Model, arena: Arena, measured: int | None) -> dict[str, Any]:
    peak = arena.peak
    return {
        "predicted_bytes": arena.total,
        "measured_bytes": measured,
        "head_bytes": arena.head,
        "tail_bytes": arena.tail,
        "needed_bytes": arena.needed,
        "needed_bytes_32_bit": arena.needed_on_device,
        "uncounted_ops": list(arena.uncounted),
        "live_bytes": [moment.live_bytes for moment in arena.curve],
        "peak": peak
        and {
            "index": model.places[peak.op.id][1],
            "op": peak.op.label,
            "live_bytes": peak.live_bytes,
            "tensors": [{"name": block_label(block), "bytes": block.size} for block in arena.live_at(peak.op)],
        },
    }
