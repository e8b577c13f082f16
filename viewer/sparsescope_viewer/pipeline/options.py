"""The form of a pass's options, made from its fields."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QScrollArea, QSlider, QWidget

from sparsescope.analysis.zeros import STANDARD_BLOCKS
from sparsescope.errors import PassError
from sparsescope.passes import Pass
from sparsescope.passes.options import Option, options_of
from sparsescope.passes.registry import join_values, split_values
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import STRETCH, button, column, combo, holding, label, row, tip

_NONE = "none"


class OptionsForm(QScrollArea):
    def __init__(self, session: Session) -> None:
        super().__init__(widgetResizable=True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        document = self._document = session.document
        self._pass_type: type[Pass] | None = None
        self.editors: dict[str, QWidget] = {}
        self._showers: dict[str, Callable[[Any], object]] = {}
        # Counts drags of a slider, so that each undoes as one edit.
        self._drags = 0
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._build(None)
        document.pipeline.changed.connect(self._refresh)
        document.pipeline.step_changed.connect(self._refresh)
        self._refresh()

    def commit(self) -> None:
        """Takes what is typed in a field but not yet entered."""
        for field in self.findChildren(QLineEdit):
            if field.isModified():
                field.editingFinished.emit()

    def _refresh(self) -> None:
        transform = self._document.pipeline.selected
        if (type(transform) if transform else None) is not self._pass_type:
            self._build(type(transform) if transform else None)
        for name, show in self._showers.items():
            with QSignalBlocker(self.editors[name]):
                show(getattr(transform, name))
        options = options_of(type(transform)).values() if transform else ()
        if any(option.is_rare and getattr(transform, option.name) != option.default for option in options):
            self.more.setChecked(True)

    def _build(self, pass_type: type[Pass] | None) -> None:
        self._pass_type, self.editors, self._showers = pass_type, {}, {}
        text = "Add a pass to preview it, or let Optimize choose. Nothing is written until you export."
        self.summary = label(f"{pass_type.summary}. {pass_type.effect.value}" if pass_type else text, wrap=True)
        options = sorted(options_of(pass_type).values() if pass_type else (), key=lambda option: option.is_rare)
        form, usual = QFormLayout(verticalSpacing=3), sum(not option.is_rare for option in options)
        for option in options:
            name, field = label(option.label), self._editor(option)
            for widget in (name, self.editors[option.name]):
                widget.setToolTip(tip(f"{option.help}\nOn the command line: {option.name}"))
            self.editors[option.name].setAccessibleName(option.label)
            form.addRow(name, field)

        def unfold(is_open: bool) -> None:
            for number in range(usual, len(options)):
                form.setRowVisible(number, is_open)

        self.more = button("More options", "Those that are seldom needed", checkable=True)
        self.more.toggled.connect(unfold)
        if old := self.takeWidget():
            old.blockSignals(True)
            old.deleteLater()  # one of its editors may be the reason for this call
        self.setWidget(holding(column(self.summary, form, row(self.more, STRETCH), STRETCH, margin=4)))
        self.more.setVisible(usual < len(options))
        unfold(False)

    def _editor(self, option: Option) -> QWidget:
        name = option.name
        if option.kind == "flag":
            box = self.editors[name] = QCheckBox()
            box.toggled.connect(lambda is_on: self._change(name, lambda: is_on))
            self._showers[name] = box.setChecked
            return box
        if option.kind == "choice":
            choices = self.editors[name] = combo(option.choices, option.help)
            choices.textActivated.connect(lambda text: self._change(name, lambda: text))
            self._showers[name] = choices.setCurrentText
            return choices
        if option.kind == "number" and option.default is not None and (option.least, option.most) == (0, 1):
            return self._slider(name)
        if option.kind == "block" or option.examples:
            return self._open_choice(option)
        hint = "such as conv_1, layers.3/*" if name in ("only", "skip") else "with commas between"
        field = self.editors[name] = QLineEdit(placeholderText=hint if option.kind == "globs" else "")
        field.setMaxLength(1 << 24)

        def typed() -> Any:
            return (
                tuple(map(str.strip, split_values(field.text())))
                if option.kind == "globs"
                else option.from_text(field.text())
            )

        def finish() -> None:
            if field.isModified():
                field.setModified(False)
                self._change(name, typed)

        field.editingFinished.connect(finish)
        self._showers[name] = lambda value: field.setText(
            join_values(value) if option.kind == "globs" else option.to_text(value)
        )
        return field

    def _open_choice(self, option: Option) -> QWidget:
        """The usual values to choose from, where any other may be typed."""
        usual = option.examples or tuple(map(str, STANDARD_BLOCKS))
        texts = dict.fromkeys([option.to_text(option.default) or _NONE, *usual])
        choices = self.editors[option.name] = combo(list(texts), option.help)
        choices.setEditable(True)
        choices.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        field = choices.lineEdit()
        assert field is not None

        def take() -> None:
            field.setModified(False)
            self._change(option.name, lambda: option.from_text("" if field.text() == _NONE else field.text()))

        def show(value: Any) -> None:
            text = option.to_text(value) or _NONE
            choices.setCurrentIndex(choices.findText(text))
            choices.setEditText(text)

        choices.activated.connect(take)
        field.editingFinished.connect(lambda: take() if field.isModified() else None)
        self._showers[option.name] = show
        return choices

    def _slider(self, name: str) -> QWidget:
        slider = self.editors[name] = QSlider(Qt.Orientation.Horizontal)
        slider.setMaximum(100)
        figure = label()
        figure.setMinimumWidth(self.fontMetrics().horizontalAdvance("100%"))

        def show(share: float) -> None:
            slider.setValue(round(share * 100))
            figure.setText(f"{share:.0%}")

        def begin_drag() -> None:
            self._drags += 1

        slider.sliderPressed.connect(begin_drag)
        slider.valueChanged.connect(
            lambda value: self._change(name, lambda: value / 100, (name, self._document.pipeline.step, self._drags))
        )
        self._showers[name] = show
        return holding(row(slider, figure))

    def _change(self, name: str, value: Callable[[], Any], merge_key: object = None) -> None:
        transform, step = self._document.pipeline.selected, self._document.pipeline.step
        if transform is None or step is None or not hasattr(transform, name):
            return
        try:
            self._document.pipeline.change_pass(step, replace(transform, **{name: value()}), merge_key)
        except PassError as error:
            self._document.failed.emit(error)
        self._refresh()
