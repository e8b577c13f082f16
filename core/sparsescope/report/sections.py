"""The sections of a report. `when` ends a heading, and says which model it is about."""

import io
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from matplotlib.image import imsave

from sparsescope.analysis import heatmap
from sparsescope.analysis.describe import overall_sparsity, overview
from sparsescope.analysis.names import names_of
from sparsescope.analysis.table import text_cells
from sparsescope.analysis.zeros import STANDARD_BLOCKS, WeightSummary, block_stats, for_each, summaries
from sparsescope.charts import plots
from sparsescope.charts.treemap import treemap
from sparsescope.errors import TensorError
from sparsescope.export import lost_target_lines
from sparsescope.findings import Finding, pattern_in
from sparsescope.model import Model
from sparsescope.model.weights import Weight
from sparsescope.passes import spec_of
from sparsescope.pipeline import Result
from sparsescope.profiling import tables
from sparsescope.profiling.figures import LayerChanges, Profile
from sparsescope.profiling.layer_tree import layer_tree
from sparsescope.profiling.memory import memory_curve
from sparsescope.progress import checkpoint
from sparsescope.report import markup
from sparsescope.report.markup import chart, headed_table, heading, sentence, table, tile
from sparsescope.runtime.accuracy import confusion_rows
from sparsescope.runtime.checks import Verdict, Verification, error_text
from sparsescope.runtime.measurement import Cost
from sparsescope.text import counted, dims, duration, percent, printable, shorten, size

_MOST_HEATMAPS, _OPEN_HEATMAPS = 48, 10
_SLOWEST_LAYERS, _BARS = 20, 10
_HEATMAP = (192, 192)
_WIDE, _HALF, _HIGH = 1100, 545, 300


class Change(NamedTuple):
    """From the source to a pipeline's result, or to another file."""

    verification: Verification
    cost: Cost
    layers: LayerChanges
    is_of_files: bool = False


def verdict(result: Result, profile: Profile, found: list[Finding], change: Change | None) -> Iterator[str]:
    yield heading("Verdict")
    if change:
        verification, cost = change.verification, change.cost
        yield tile(f"{size(cost.before.file_bytes)} → {size(cost.after.file_bytes)}", cost.size_verdict)
        if (latency := cost.latency) and latency.before:
            yield tile(f"{duration(latency.before.seconds)} → {duration(latency.after.seconds)}", latency.verdict)
        if accuracy := verification.accuracy:
            yield tile(
                f"{accuracy.before.value:.1%} → {accuracy.after.value:.1%}", f"accuracy, {accuracy.change.in_points()}"
            )
        # Two files may well differ, so that is no failure.
        worst = verification.worst if change.is_of_files else None
        is_bad = verification.failures and (
            worst is None or any(c.verdict is Verdict.FAILS for c in verification.failures)
        )
        text = f"outputs {worst.outcome}" if worst and not is_bad else verification.summary
        yield sentence(
            f"on {verification.inputs}: {text}", "bad" if is_bad else "good" if verification.is_clean else "warning"
        )
        yield from (sentence(line, "warning") for line in lost_target_lines(result))
    else:
        yield tile(size(sum(profile.file.values())), "the file")
        yield tile(percent(overall_sparsity(profile.model)), "of its weights are zero")
        if profile.seconds:
            yield tile(duration(profile.seconds), f"in {profile.runtime}, on this machine")
    errors = [finding for finding in found if finding.severity == "error"]
    if errors:
        yield sentence(
            f"{counted(len(errors), 'error')} on {result.target.name}; the first: {errors[0].message}", "bad"
        )
    else:
        yield sentence(f"no errors on {result.target.name}", "good")


def pictures(profile: Profile, when: str) -> Iterator[str]:
    checkpoint("Drawing charts")
    yield heading(f"Bytes, time and memory{when}")
    yield chart(partial(plots.file_parts, profile.file), "The file by part", _WIDE, 90)
    root = layer_tree(profile.model, summaries(profile.model))
    if root.totals.bytes:
        yield chart(partial(treemap, root, lambda node: node.totals.bytes, size), "Bytes by layer", _WIDE, 380)
    if slowest := [(op.layer, op.seconds or 0) for op in profile.slowest()[:_BARS]]:
        yield chart(partial(plots.ranking, "Slowest layers", slowest, duration), "Slowest layers", _HALF, _HIGH)
    if curve := memory_curve(profile):
        yield chart(partial(plots.live_memory, curve), "Live memory", _HALF, _HIGH)


def what_changed(change: Change) -> Iterator[str]:
    verification, accuracy = change.verification, change.verification.accuracy
    yield heading("How the two differ" if change.is_of_files else "What the passes did")
    if accuracy:
        yield chart(partial(plots.confusion, accuracy), "Confusion matrix", _HALF, 380)
    if worst := [(layer.layer, min(layer.own_error, 10)) for layer in change.layers.worst()[:_BARS]]:
        title = "The error that each layer adds"
        yield chart(partial(plots.ranking, title, worst, error_text), title, _HALF, _HIGH)
    yield table(("Measure", "Before", "After", "Change"), change.cost.rows())
    yield table(("Checked by", "What", "Outcome"), [(c.checker, c.subject, c.outcome) for c in verification.checks])
    if accuracy:
        yield table(("Accuracy", "With its 95% interval"), accuracy.rows())
        yield markup.folded("The confusion matrix in figures", headed_table(confusion_rows(accuracy)))
        yield heading("Samples that changed class", 3)
        rows = [(str(number), *map(accuracy.class_name, classes)) for number, *classes in accuracy.changed]
        yield table(("Sample", "Label", "Before", "After"), rows)


def passes(result: Result) -> Iterator[str]:
    for stage in result.stages:
        records = sorted(stage.records, key=lambda record: not record.applied)
        yield heading(printable(spec_of(stage.step)), 3) + sentence(stage.step.summary)
        rows = [(shorten(record.layer(stage.before)), record.change, record.reason) for record in records]
        yield table(("Layer", "Result", "Why"), rows)


def findings(found: list[Finding], when: str) -> Iterator[str]:
    yield heading(f"Findings{when}")
    rows = [(finding.severity, finding.message, spec_of(finding.fix) if finding.fix else "") for finding in found]
    yield table(("Severity", "Finding", "Mend with"), rows)


def figures(profile: Profile, when: str) -> Iterator[str]:
    yield heading(f"Figures{when}")
    yield table(("", "The model"), [*overview(profile.model), ("target", profile.target.name)])
    yield headed_table(tables.file_rows(profile))
    yield headed_table(tables.signature_rows(profile))
    yield heading(tables.op_title(profile), 3)
    yield headed_table(tables.op_rows(profile, _SLOWEST_LAYERS))
    yield from map(sentence, tables.timing_notes(profile))


def weights(model: Model, when: str) -> Iterator[str]:
    layers = [s for s in summaries(model).values() if len(s.weight.tensor.shape) > 1 or s.is_damaged]
    layers.sort(key=lambda summary: -summary.weight.tensor.dense_bytes)
    yield heading(f"Weights{when}")
    yield sentence("the largest tensors. Dark is not zero; a pixel that covers many weights shows their share")
    heatmaps = for_each(partial(_heatmap, model), [summary.weight for summary in layers[:_MOST_HEATMAPS]])
    yield from heatmaps[:_OPEN_HEATMAPS]
    if rest := heatmaps[_OPEN_HEATMAPS:]:
        yield markup.folded(f"{len(rest)} more", "".join(rest))
    yield sentence("under each block config: the share of empty blocks, and the bytes when encoded so")
    header = ("Layer", "Shape", "Type", "Stored", "Zeros", "Pattern", *map(str, STANDARD_BLOCKS))
    yield table(header, [_layer_row(model, summary) for summary in layers[: markup.MOST_ROWS]], len(layers))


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


def _heatmap(model: Model, weight: Weight) -> str:
    try:
        pixels = heatmap.render(heatmap.sheet_of(weight), heatmap.Mode.ZEROS, _HEATMAP).pixels
    except TensorError:
        return ""
    picture = io.BytesIO()
    imsave(picture, pixels, format="png")
    caption = f"{names_of(model).weight(weight)} ({dims(weight.tensor.shape)})"
    return markup.figure(markup.image(picture.getvalue(), "Zeros", _HEATMAP[0]), caption)
