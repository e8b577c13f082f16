"""`sparsescope inspect`"""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from sparsescope.analysis.configs import block_configs
from sparsescope.analysis.describe import overview
from sparsescope.analysis.names import names_of
from sparsescope.analysis.table import text_cells, weight_fields
from sparsescope.analysis.zeros import STANDARD_BLOCKS, WeightSummary, block_stats, for_each, summaries
from sparsescope.cli import DONE
from sparsescope.cli.arena import arena_json, print_arena
from sparsescope.cli.printing import print_json, print_table
from sparsescope.findings import Finding, inspect, pattern_in
from sparsescope.formats import read
from sparsescope.model import Model
from sparsescope.model.kinds import Release
from sparsescope.model.releases import listed, oldest_runtime, release_text
from sparsescope.passes import spec_of
from sparsescope.targets import Target, default_target, target_named
from sparsescope.text import counted, percent, printable

_SHOWN_WEIGHTS, _SHOWN_ADVICE = 40, 10


def run(arguments: Namespace) -> int:
    chosen = target_named(arguments.target) if arguments.target else None
    model = read(arguments.model, arguments.member)
    target = chosen or default_target(model.format)
    weights = list(summaries(model).values())
    findings = inspect(model, target)
    measured = _measured_arena(model) if target.has_arena else None
    if not arguments.json:
        print(printable(arguments.model.name))
        print_table(overview(model) + _runtime_rows(model))
        _print_weights(model, weights)
        if target.has_arena:
            print()
            print_arena(model, measured)
        _print_findings(findings, target)
        return DONE
    for_each(block_stats, [summary.weight for summary in weights if summary.is_layer])
    assert model.origin is not None
    print_json(
        {
            "format": model.format,
            "bytes": model.origin.data.size,
            "target": target.name,
            "subgraphs": len(model.subgraphs),
            "ops": len(model.ops),
            "oldest_runtime": _runtime_json(model),
            "weights": [_weight_json(model, summary, target) for summary in weights],
            **arena_json(model, target, measured),
            "findings": [_finding_json(model, finding) for finding in findings],
        }
    )
    return DONE


def _measured_arena(model: Model) -> int | None:
    # These are slow to import, and only this target needs them.
    from sparsescope.runtime.measurement import measured_arena
    from sparsescope.runtime.subjects import Subject

    return measured_arena(Subject(model))


def _runtime_rows(model: Model) -> list[tuple[str, str]]:
    if model.format != "tflite":
        return []
    found, lines = oldest_runtime(model), []
    if found.loads_from:
        lines.append(f"TensorFlow Lite {release_text(found.loads_from)}, for {listed(found.deciding)}")
    if found.later and found.right_from:
        lines.append(f"may fail or be wrong before {release_text(found.right_from)}, for {listed(found.later)}")
    if found.unknown:
        unknown = f"no release is known for {listed(found.unknown)}"
        lines.append(f"perhaps later: {unknown}" if lines else unknown)
    return [("" if number else "oldest runtime", line) for number, line in enumerate(lines)]


def _runtime_json(model: Model) -> dict[str, Any] | None:
    def text(release: Release | None) -> str | None:
        return release and ".".join(map(str, release))

    if model.format != "tflite":
        return None
    found = oldest_runtime(model)
    needs = [
        {
            "what": need.what,
            "release": text(need.release),
            "stops_loading": need.stops_loading,
            "ops": _places_json(model, [op.id for op in need.ops]),
        }
        for need in found.deciding + found.later + found.unknown
    ]
    return {"loads_from": text(found.loads_from), "right_from": text(found.right_from), "needs": needs}


def _weight_json(model: Model, summary: WeightSummary, target: Target) -> dict[str, Any]:
    fields = weight_fields(model, summary)
    if summary.is_layer:
        fields["pattern"] = pattern_in(model, summary.weight).label
        fields["blocks"] = {
            str(config.stats.block): {
                "empty_share": config.stats.empty_share,
                "ratio": config.stats.ratio,
                "encoded_bytes": config.stats.encoded_bytes,
                "has_kernel": not config.why_no_kernel,
            }
            for config in block_configs(model, summary.weight, target)
        }
    return fields


def _print_weights(model: Model, weights: list[WeightSummary]) -> None:
    # Signatures each have a tensor for the weights that they share, under one name.
    weights = list({names_of(model).weight(summary.weight): summary for summary in weights}.values())
    layers = [summary for summary in weights if len(summary.weight.tensor.shape) > 1] or weights
    shown = sorted(layers, key=lambda summary: -summary.weight.tensor.dense_bytes)[:_SHOWN_WEIGHTS]
    rows = [["layer", "shape", "type", "stored", "zeros", *map(str, STANDARD_BLOCKS[1:]), "pattern"]]
    for summary in shown:
        weight, row = summary.weight, text_cells(model, summary.weight)
        if summary.zeros is None:
            rows.append([*row, *["?"] * len(STANDARD_BLOCKS), "unreadable"])
        else:
            pattern = pattern_in(model, weight).label
            rows.append([*row, *(percent(stats.empty_share) for stats in block_stats(weight)), pattern])
    if shown:
        print("\nWeights, largest first, with the share of empty blocks per block config")
        print_table(rows)
    if len(weights) > len(shown):
        print(f"  and {counted(len(weights) - len(shown), 'smaller constant')}; --json lists all")


def _print_findings(findings: list[Finding], target: Target) -> None:
    print(f"\nFindings for {target.name}")
    shown = sum(finding.severity != "advice" for finding in findings) + _SHOWN_ADVICE
    for finding in findings[:shown]:
        print(f"  {_finding_text(finding)}")
    if len(findings) > shown:
        print(f"  and {len(findings) - shown:,} more with less to gain")
    if not findings:
        print("  none")


def _finding_text(finding: Finding) -> str:
    """It ends with the options that apply its fix."""
    options = []
    if finding.target:
        options.append(f"--target {finding.target.name}")
    if finding.fix:
        options.append(f"--pass {spec_of(finding.fix)}")
    return f"{finding.severity}: {finding.message}" + (f" [{' '.join(options)}]" if options else "")


def _finding_json(model: Model, finding: Finding) -> dict[str, Any]:
    return {
        "severity": finding.severity,
        "message": finding.message,
        "ops": _places_json(model, finding.ops),
        "fix": spec_of(finding.fix) if finding.fix else None,
        "fix_without_data": spec_of(finding.fix_without_data) if finding.fix_without_data else None,
        "fix_target": finding.target.name if finding.target else None,
        "backend": finding.backend or None,
        "gain_bytes": finding.gain,
    }


def _places_json(model: Model, ops: Sequence[int]) -> list[dict[str, int]]:
    return [dict(zip(("subgraph", "index"), model.places[op], strict=True)) for op in ops]
