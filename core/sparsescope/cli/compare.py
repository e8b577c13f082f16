"""`sparsescope compare`"""

from argparse import Namespace

from sparsescope.cli import BAD_INPUT, CHECK_FAILED, DONE, complain, verdicts
from sparsescope.cli.layer_changes import changes_json, print_changes
from sparsescope.cli.loading import samples_from
from sparsescope.cli.printing import print_json
from sparsescope.formats import read
from sparsescope.isolation import warm_children
from sparsescope.profiling.changes import compare_layers
from sparsescope.runtime.comparison import compare


def run(arguments: Namespace) -> int:
    first, second = read(arguments.first, arguments.member), read(arguments.second, arguments.member)
    samples = samples_from(arguments, first, second)
    with warm_children():
        verification = compare(first, second, samples)
        has_moved = any(check.error for check in verification.checks)
        changes = compare_layers(first, second, samples) if has_moved or arguments.json else None
    if arguments.json:
        document = {"same": verification.status == "passed", **verdicts.verification_json(verification)}
        print_json({**document, "layer_errors": changes and changes_json(changes)})
    else:
        verdicts.print_verification(verification)
        if changes:
            print_changes(changes)
    if verification.status in ("not run", "no evidence"):
        complain(f"the models could not be compared; {verification.summary}")
        return BAD_INPUT
    if not arguments.json:
        same = "The outputs are the same." if verification.is_clean else f"No fault found: {verification.summary}."
        print("The outputs differ." if verification.failures else same)
    return CHECK_FAILED if verification.failures else DONE
