"""What was loaded, and how the model fares on it."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QGridLayout, QSizePolicy, QWidget

from sparsescope.text import shorten
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import STRETCH, Line, button, clear, column, holding, label, row, tip
from sparsescope_viewer.widgets.chart import ChartView
from sparsescope_viewer.widgets.lazy import LazyPanel
from sparsescope_viewer.widgets.pictures import to_image
from sparsescope_viewer.widgets.table import Column, Table

if TYPE_CHECKING:
    from sparsescope.charts.canvas import Chart
    from sparsescope.data.summary import Preview, Summary
    from sparsescope.runtime.accuracy import Accuracy

_INVITATION = (
    "Checks use made-up inputs until you load your own. With data, passes are fitted and dead channels are found; "
    "with labels, accuracy is measured.\n\nDrop an .npz, .npy or CSV file here, or a folder of images with a "
    "subfolder for each class."
)
_THUMBNAIL, _LISTED_CLASSES, _TEXT_SAMPLES = 56, 12, 3
# A sample's number, its label, and its class before and after.
_Changed = tuple[int, str, str, str]


def _confusion(accuracy: "Accuracy") -> "Chart":
    from sparsescope.charts.plots import confusion

    return partial(confusion, accuracy)


def _description(summary: "Summary") -> str:
    classes = [f"{shorten(each.name, 20)}: {each.samples:,}" for each in summary.classes[:_LISTED_CLASSES]]
    classes += ["…"] * (len(summary.classes) > _LISTED_CLASSES)
    facts = "; ".join(filter(None, (summary.headline, summary.range_basis, summary.class_basis, *summary.notes)))
    return f"{shorten(facts, 400)}." + (f"\nSamples by class – {', '.join(classes)}" if classes else "")


class DataPanel(LazyPanel):
    def __init__(self, session: Session) -> None:
        document = self._document = session.document
        super().__init__(document.data.changed, session.assessment.check_changed)
        self._assessment = session.assessment
        self.title, self.description, self.verdict = Line(bold=True), label(wrap=True), label(wrap=True, bold=True)
        self.remove = button("Remove", "Go back to made-up inputs", partial(document.use_data, None))
        opening = (
            button("File…", "An .npz, .npy, CSV or image file (Ctrl+I)", document.requests.open_data_file.emit),
            button("Folder…", "Images, with a subfolder for each class", document.requests.open_data_folder.emit),
        )
        self.previews = QGridLayout()
        strip = holding(row(self.previews, STRETCH))
        strip.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Maximum)
        self.matrix = ChartView(document, "confusion")
        self.changed: Table[_Changed] = Table(
            [
                Column("Sample", lambda each: str(each[0]), 7, lambda each: each[0], is_number=True),
                *(
                    Column(title, partial(_cell, n), 7, is_number=True)
                    for n, title in enumerate(("Label", "Before", "After"), 1)
                ),
            ],
            "Samples that changed class",
            "No sample changed class",
        )
        self.changed.setFixedWidth(sum(map(self.changed.columnWidth, range(4))) + 18)
        self._changes = holding(column(label("Changed class", bold=True), self.changed))
        self._changes.setSizePolicy(QSizePolicy.Policy.Maximum, QSizePolicy.Policy.Preferred)
        heading = row(self.title, *opening, self.remove)
        box = column(heading, self.description, strip, self.verdict, row(self.matrix, self._changes), margin=6)
        box.setStretch(4, 1)
        self.setLayout(box)

    def refresh(self) -> None:
        loaded, verification = self._document.data.loaded, self._assessment.verification
        accuracy, summary = verification.accuracy if verification else None, loaded.summary if loaded else None
        has_two_sides = self._assessment.has_something_to_check
        self.title.say(summary.label if summary else "No data")
        self.description.setText(_description(summary) if summary else "")
        self.remove.setEnabled(summary is not None)
        self._show_previews(summary.previews if summary else ())
        self._changes.setVisible(accuracy is not None and has_two_sides)
        self.verdict.clear()
        if accuracy is None:
            self.matrix.say(self._why_no_accuracy(summary))
            return
        both = f"Accuracy {accuracy.before} before, and {accuracy.after} after: {accuracy.change.in_points()}."
        self.verdict.setText(both if has_two_sides else f"Accuracy {accuracy.before}.")
        self.verdict.setToolTip(tip(f"On {verification and verification.inputs}. In brackets: 95% intervals"))
        self.matrix.show_chart(partial(_confusion, accuracy))
        name = accuracy.class_name
        self.changed.set_rows([(n, name(right), name(old), name(new)) for n, right, old, new in accuracy.changed])

    def _why_no_accuracy(self, summary: "Summary | None") -> str:
        assessment = self._assessment
        if summary is None or not summary.classes:
            return "The data has no labels, so there is no accuracy to show." if summary else _INVITATION
        if assessment.verification:
            return f"No accuracy could be measured: {assessment.verification.summary}."
        return f"Not measured: {assessment.problem}." if assessment.problem else "Measuring the accuracy…"

    def _show_previews(self, previews: "tuple[Preview, ...]") -> None:
        clear(self.previews)
        for number, preview in enumerate(previews):
            caption = Line("faint")
            if preview.image is not None:
                caption.say(preview.class_name or f"#{preview.number}")
                caption.setFixedWidth(_THUMBNAIL)
                self.previews.addWidget(self._thumbnail(preview), 0, number)
                self.previews.addWidget(caption, 1, number)
            elif number < _TEXT_SAMPLES:
                of_class = f", class {preview.class_name}" if preview.class_name else ""
                caption.say(f"Sample {preview.number}{of_class}: {' '.join(preview.values)} …")
                self.previews.addWidget(caption, number, 0)

    def _thumbnail(self, preview: "Preview") -> QWidget:
        assert preview.image is not None
        side, view = round(_THUMBNAIL * self.devicePixelRatioF()), label()
        picture = QPixmap(to_image(preview.image).scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio))
        picture.setDevicePixelRatio(self.devicePixelRatioF())
        view.setPixmap(picture)
        return view


def _cell(place: int, changed: _Changed) -> str:
    return str(changed[place])
