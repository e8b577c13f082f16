"""One self-contained HTML page about a model and what a pipeline does to it."""

import base64
import io
from collections.abc import Iterable, Sequence
from functools import partial
from html import escape
from pathlib import Path

from matplotlib.image import imsave

from sparsescope.analysis import heatmap
from sparsescope.analysis.describe import overview
from sparsescope.analysis.names import names_of
from sparsescope.analysis.table import text_cells
from sparsescope.analysis.zeros import STANDARD_BLOCKS, WeightSummary, block_stats, for_each, summaries
from sparsescope.data.samples import Samples
from sparsescope.errors import TensorError, WriteError
from sparsescope.export import lost_target_lines
from sparsescope.findings import inspect
from sparsescope.findings.units import pattern_in
from sparsescope.formats import replacing
from sparsescope.formats.files import PathLike
from sparsescope.isolation import warm_children
from sparsescope.model import Model
from sparsescope.model.weights import Weight
from sparsescope.passes import spec_of
from sparsescope.pipeline import Result
from sparsescope.profiling import tables
from sparsescope.profiling.whole import timed
from sparsescope.progress import checkpoint
from sparsescope.runtime.accuracy import confusion_rows
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.measurement import measure
from sparsescope.runtime.verification import verify
from sparsescope.text import dims, percent, printable, shorten, size

_MOST_HEATMAPS = 48
_MOST_ROWS = 1000
_SLOWEST_LAYERS = 20
_PICTURE = (192, 192)
_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; max-width: 1150px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d5d9e0 }
table { border-collapse: collapse; margin: .6em 0 }
th, td { text-align: left; padding: 3px 12px 3px 0; border-bottom: 1px solid #eceef2; vertical-align: top }
td { overflow-wrap: break-word; max-width: 44em }
figure { display: inline-block; width: 208px; margin: 0 14px 14px 0; vertical-align: top; font-size: 12px }
figcaption { overflow-wrap: anywhere }
img { width: 206px; height: 160px; image-rendering: pixelated; border: 1px solid #c4c9d2 }
"""
# Even if a name were to escape its quoting, the page could run nothing and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(result: Result, title: str, path: PathLike, samples: Samples | None = None) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise WriteError(f"a report is a web page: end its name in .html, unlike {Path(path).name}")
    with replacing(path) as draft:
        draft.write_text(report_html(result, title, samples), "utf-8")


@warm_children()
def report_html(result: Result, title: str, samples: Samples | None = None) -> str:
    model, heading = result.source, escape(printable(title))
    layers = [s for s in summaries(model).values() if len(s.weight.tensor.shape) > 1 or s.is_damaged]
    layers.sort(key=lambda summary: -summary.weight.tensor.dense_bytes)
    findings, bench = inspect(model, result.target), Bench.for_result(result, samples)
    parts = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{heading}</title><style>{_STYLE}</style><h1>{heading}</h1>",
        "<h2>Summary</h2>",
        _table((), [*overview(model), ("target", result.target.name)]),
        *_passes(result, bench),
        *_profile(result, bench),
        "<h2>Findings</h2>",
        _table(
            ("Severity", "Finding", "Mend with"),
            [(f.severity, f.message, spec_of(f.fix) if f.fix else "") for f in findings],
        ),
        "<h2>Layers</h2><p>Under each block config: the share of empty blocks, and the bytes when encoded so.</p>",
        _table(
            ("Layer", "Shape", "Type", "Stored", "Zeros", "Pattern", *map(str, STANDARD_BLOCKS)),
            [_layer_row(model, summary) for summary in layers[:_MOST_ROWS]],
            len(layers),
        ),
        "<h2>Heatmaps</h2>",
        "<p>The largest tensors. Dark is not zero; a pixel that covers many weights shows their share.</p>",
        *for_each(partial(_figure, model), [summary.weight for summary in layers[:_MOST_HEATMAPS]]),
        "</html>",
    ]
    return "\n".join(parts)


def _profile(result: Result, bench: Bench) -> Iterable[str]:
    found, when = timed(result, bench), ", after the passes" if result.stages else ""
    yield f"<h2>The file by part{when}</h2>"
    yield _headed_table(tables.file_rows(found))
    yield f"<h2>{tables.op_title(found)}{when}</h2>"
    yield _headed_table(tables.op_rows(found, _SLOWEST_LAYERS))
    yield _headed_table(tables.signature_rows(found))
    yield from (f"<p>{escape(note)}.</p>" for note in tables.timing_notes(found))


def _headed_table(rows: tables.Rows) -> str:
    return _table(rows[0], rows[1:])


def _passes(result: Result, bench: Bench) -> Iterable[str]:
    if not result.stages:
        return
    verification, cost = verify(result, bench=bench), measure(result, bench=bench)
    yield "<h2>What the passes did</h2>"
    yield _table(("", "Before", "After", ""), cost.rows())
    yield f"<p>On {escape(verification.inputs)}: {escape(verification.summary)}.</p>"
    yield _table(("Checked by", "What", "Outcome"), [(c.checker, c.subject, c.outcome) for c in verification.checks])
    if verification.accuracy:
        yield _table(("Accuracy", "With its 95% interval"), verification.accuracy.rows())
        yield _table((), confusion_rows(verification.accuracy))
    yield from (f"<p>{escape(line)}.</p>" for line in lost_target_lines(result))
    for stage in result.stages:
        records = sorted(stage.records, key=lambda record: not record.applied)
        yield f"<h3>{escape(printable(spec_of(stage.step)))}</h3><p>{escape(stage.step.summary)}.</p>"
        yield _table(
            ("Subject", "Result", "Why"),
            [(shorten(record.layer(stage.before)), record.change, record.reason) for record in records],
        )


def _layer_row(model: Model, summary: WeightSummary) -> list[str]:
    checkpoint("Writing the report")
    weight, row = summary.weight, text_cells(model, summary.weight)
    if summary.zeros is None:
        return [*row, "", summary.problem]
    configs = [
        percent(stats.empty_share) + ("" if stats.encoded_bytes is None else f" {size(stats.encoded_bytes)}")
        for stats in block_stats(weight)
    ]
    return [*row, percent(summary.sparsity), pattern_in(model, weight).label, *configs]


def _figure(model: Model, weight: Weight) -> str:
    try:
        pixels = heatmap.render(heatmap.sheet_of(weight), heatmap.Mode.ZEROS, _PICTURE).pixels
    except TensorError:
        return ""
    picture = io.BytesIO()
    imsave(picture, pixels, format="png")
    caption = escape(f"{names_of(model).weight(weight)} ({dims(weight.tensor.shape)})")
    source = base64.b64encode(picture.getvalue()).decode()
    return f'<figure><img alt="Zeros" src="data:image/png;base64,{source}"><figcaption>{caption}</figcaption></figure>'


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n" if cells else ""

    if not rows:
        return "<p>None.</p>"
    left_out = max(total, len(rows)) - _MOST_ROWS
    body = "".join(line("td", row) for row in rows[:_MOST_ROWS])
    return f"<table>{line('th', header)}{body}</table>" + (f"<p>And {left_out:,} more.</p>" if left_out > 0 else "")
