"""Prints a verification and its accuracy, as text or as JSON."""

from typing import TYPE_CHECKING, Any

from sparsescope.cli.printing import finite, print_table

if TYPE_CHECKING:
    from sparsescope.runtime.accuracy import Accuracy
    from sparsescope.runtime.checks import Verification

_SHOWN_SAMPLES = 12
# The matrix has this many cells squared.
_MOST_CLASSES_IN_MATRIX = 1100


def verification_json(verification: "Verification") -> dict[str, Any]:
    checks = [
        {
            "question": check.question.value,
            "checker": check.checker,
            "subject": check.subject,
            "verdict": check.verdict.value,
            "detail": check.detail,
            "error": finite(check.error),
            "top1_agreement": check.top1_agreement,
            "signature": check.signature or None,
            "top1_signature": check.top1_signature or None,
        }
        for check in verification.checks
    ]
    return {
        "status": verification.status,
        "summary": verification.summary,
        "inputs": verification.inputs,
        "checks": checks,
        "accuracy": verification.accuracy and _accuracy_json(verification.accuracy),
    }


def _accuracy_json(accuracy: "Accuracy") -> dict[str, Any]:
    estimates = {"before": accuracy.before, "after": accuracy.after, "change": accuracy.change}
    answers = {"before": accuracy.old, "after": accuracy.new}
    confusion = None
    if len(accuracy.classes) <= _MOST_CLASSES_IN_MATRIX:
        confusion = {name: accuracy.confusion(found).tolist() for name, found in answers.items()}
    return {
        **{name: estimate.value for name, estimate in estimates.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates.items()},
        "samples": accuracy.labels.size,
        "classes": [accuracy.class_name(number) for number in accuracy.classes],
        "confusion": confusion,
        "changed": [sample._asdict() for sample in accuracy.changed],
    }


def print_verification(verification: "Verification") -> None:
    print(f"Checks, on {verification.inputs}" if verification.status != "not run" else "Checks")
    for check in verification.checks:
        print(f"  {check}")
    if verification.accuracy:
        _print_accuracy(verification.accuracy)


def _print_accuracy(accuracy: "Accuracy") -> None:
    from sparsescope.runtime.accuracy import confusion_rows

    print("Accuracy, with 95% intervals")
    print_table(accuracy.rows())
    if accuracy.changed:
        shown = ", ".join(
            f"{sample.number} ({accuracy.class_name(sample.before)} → {accuracy.class_name(sample.after)})"
            for sample in accuracy.changed[:_SHOWN_SAMPLES]
        )
        print(f"  Samples {shown}" + "; --json lists all" * (len(accuracy.changed) > _SHOWN_SAMPLES))
    print("Confusion, after")
    print_table(confusion_rows(accuracy))
