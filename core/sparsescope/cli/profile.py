"""`sparsescope profile`"""

from argparse import Namespace
from typing import Any

from sparsescope.cli import DONE
from sparsescope.cli.arena import arena_json, print_arena
from sparsescope.cli.layer_changes import SHOWN_LAYERS, changes_json, op_json, print_changes
from sparsescope.cli.loading import recipe_from, samples_from
from sparsescope.cli.printing import print_json, print_table
from sparsescope.formats import read
from sparsescope.pipeline import run_pipeline
from sparsescope.profiling import tables
from sparsescope.profiling.figures import Activity, Profile
from sparsescope.profiling.whole import profile
from sparsescope.text import counted, size

_SHOWN_OPS = 15


def run(arguments: Namespace) -> int:
    recipe, model = recipe_from(arguments), read(arguments.model, arguments.member)
    samples = samples_from(arguments, model)
    found = profile(run_pipeline(model, recipe.passes, recipe.target, samples=samples), samples)
    if arguments.json:
        print_json(_as_json(found))
    else:
        _print(found)
    return DONE


def _print(found: Profile) -> None:
    print(f"{tables.op_title(found)}, of {counted(len(found.ops), 'op')}")
    print_table(tables.op_rows(found, _SHOWN_OPS))
    print("The whole model")
    print_table(tables.signature_rows(found))
    for note in tables.timing_notes(found):
        print(f"  {note}")
    print(f"  Weights in RAM on {found.target.title}: {size(found.weight_ram_bytes)}")
    if found.target.has_arena:
        print_arena(found.model, found.arena_bytes)
    print(f"The file, {size(sum(found.file.values()))}")
    print_table(tables.file_rows(found))
    if found.changes:
        print_changes(found.changes)
    if found.activity:
        _print_activity(found, found.activity)


def _print_activity(found: Profile, activity: Activity) -> None:
    if activity.problem:
        print(f"The channels could not be watched: {activity.problem}")
    elif idle := sum(layer.total for layer in activity.layers.values()):
        print(f"{counted(idle, 'channel')} never fired, on {activity.inputs}")
        print_table(tables.idle_rows(found, activity, SHOWN_LAYERS))
    else:
        print(f"Every channel fired, on {activity.inputs}")


def _as_json(found: Profile) -> dict[str, Any]:
    figures = ("macs", "weight_bytes", "live_bytes", "seconds", "delegated")
    return {
        "target": found.target.name,
        "runtime": found.runtime,
        "bytes": sum(found.file.values()),
        "file": found.file,
        "seconds": found.seconds,
        "macs": found.macs,
        "weight_ram_bytes": found.weight_ram_bytes,
        **arena_json(found.model, found.target, found.arena_bytes),
        "signatures": [{**signature._asdict(), "problem": signature.problem or None} for signature in found.signatures],
        "ops": [{**op_json(op), **{name: getattr(op, name) for name in figures}} for op in found.ops.values()],
        "layer_errors": found.changes and changes_json(found.changes),
        "idle_channels": found.activity and _activity_json(found, found.activity),
    }


def _activity_json(found: Profile, activity: Activity) -> dict[str, Any]:
    layers = [{**op_json(found.ops[op]), **idle._asdict()} for op, idle in activity.layers.items()]
    return {"inputs": activity.inputs, "problem": activity.problem or None, "layers": layers}
