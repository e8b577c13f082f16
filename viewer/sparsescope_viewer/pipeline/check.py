"""The full check and cost of the result, or with no result, what the model costs as it is."""

from typing import TYPE_CHECKING

from sparsescope.text import amount, duration, size
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import column
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.sections import Section, SectionsView

if TYPE_CHECKING:
    from sparsescope.profiling.figures import Profile


def _cost_alone(profile: "Profile") -> Section:
    figures = {
        "File": (sum(profile.file.values()), size),
        "Weights in RAM": (profile.weight_ram_bytes, size),
        "Activations at their peak": (max(found.peak_live_bytes or 0 for found in profile.signatures) or None, size),
        "Arena": (profile.arena_bytes, size),
        "Multiply-adds": (profile.macs, amount),
        f"Latency on this machine ({profile.runtime})": (profile.seconds, duration),
    }
    rows = [(title, wording(value)) for title, (value, wording) in figures.items() if value is not None]
    return Section("Cost", rows, ("Measure", f"On {profile.target.name}"))


class CheckPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        super().__init__(session.assessment.check_changed, session.figures.changed)
        self._session = session
        self.view = SectionsView("Check and cost")
        self.setLayout(column(self.view))

    def refresh(self) -> None:
        assessment, profile = self._session.assessment, self._session.figures.shown.profile
        verification, has_result = assessment.verification, assessment.has_something_to_check
        sections = []
        if fit := assessment.fit:
            sections.append(Section(f"It {fit.verdict}", [(need.memory, str(need)) for need in fit]))
        if assessment.cost:
            sections.append(Section("Cost", assessment.cost.rows(), ("Measure", "Before", "After", "Change")))
        elif profile and not has_result:
            sections.append(_cost_alone(profile))
        if verification and has_result:
            if verification.accuracy:
                sections.append(Section("Accuracy, with 95% intervals", verification.accuracy.rows()))
            rows = [(check.checker, check.subject, check.outcome) for check in verification.checks]
            sections.append(Section(f"Checks, on {verification.inputs}", rows, ("Checked by", "What", "Outcome")))
        self.view.show_sections(sections or [Section(assessment.problem or "Measuring…", [])])
