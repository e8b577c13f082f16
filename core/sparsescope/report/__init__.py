"""One self-contained HTML page about a model, and what a pipeline does to it or how another file differs."""

from pathlib import Path

from sparsescope.analysis.matching import with_ids_of
from sparsescope.data.samples import Samples
from sparsescope.errors import WriteError
from sparsescope.findings import inspect
from sparsescope.formats import replacing
from sparsescope.formats.files import PathLike
from sparsescope.isolation import warm_children
from sparsescope.model import Model
from sparsescope.pipeline import Result
from sparsescope.profiling.changes import layer_changes, pipeline_changes
from sparsescope.profiling.whole import timed
from sparsescope.report import markup, sections
from sparsescope.report.sections import Change
from sparsescope.runtime.bench import Bench
from sparsescope.runtime.comparison import compare, comparing_bench
from sparsescope.runtime.measurement import measure, measure_pair
from sparsescope.runtime.subjects import Subject
from sparsescope.runtime.verification import verify


def write_report(
    result: Result, title: str, path: PathLike, samples: Samples | None = None, other: Model | None = None
) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise WriteError(f"a report is a web page: end its name in .html, unlike {Path(path).name}")
    with replacing(path) as draft:
        draft.write_text(report_html(result, title, samples, other), "utf-8")


@warm_children()
def report_html(result: Result, title: str, samples: Samples | None = None, other: Model | None = None) -> str:
    """With `other`, that model takes the place of the pipeline's result."""
    source, change, when = result.source, None, ""
    if other:
        other = with_ids_of(source, other)
        bench, when = comparing_bench(source, other, samples), " of the second model"
        cost = measure_pair(bench, Subject(source), Subject(other), result.target)
        change = Change(compare(source, other, samples), cost, layer_changes(source, other, bench), is_of_files=True)
        result = Result(other, result.target, other.format, ())
    bench = Bench.for_result(result, samples)
    if result.stages:
        when = ", after the passes"
        change = Change(verify(result, bench=bench), measure(result, bench=bench), pipeline_changes(result, bench))
    profile, findings = timed(result, bench), inspect(result.model, result.target)
    parts = [
        *sections.verdict(result, profile, findings, change),
        *sections.pictures(profile, when),
        *(sections.what_changed(change) if change else ()),
        *sections.passes(result),
        *sections.findings(findings, when),
        *sections.figures(profile, when),
        *sections.weights(result.model, when),
    ]
    return markup.page(title, parts)
