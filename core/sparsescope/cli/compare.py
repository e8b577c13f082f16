"""`sparsescope compare`"""

from argparse import Namespace

from sparsescope.cli import BAD_INPUT, CHECK_FAILED, DONE, common, complain, verdicts
from sparsescope.formats import read
from sparsescope.runtime.comparison import compare


def run(arguments: Namespace) -> int:
    first, second = read(arguments.first, arguments.member), read(arguments.second, arguments.member)
    verification = compare(first, second, common.samples_from(arguments, first, second))
    if arguments.json:
        common.print_json({"same": verification.status == "passed", **verdicts.verification_json(verification)})
    else:
        verdicts.print_verification(verification)
    if verification.status in ("not run", "no evidence"):
        complain(f"the models could not be compared; {verification.summary}")
        return BAD_INPUT
    if not arguments.json:
        same = "The outputs are the same." if verification.is_clean else f"No fault found: {verification.summary}."
        print("The outputs differ." if verification.failures else same)
    return CHECK_FAILED if verification.failures else DONE
