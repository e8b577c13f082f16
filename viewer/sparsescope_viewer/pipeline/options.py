"""The form of a pass's options, made from its fields."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QScrollArea, QSlider, QWidget

from sparsescope.errors import PassError
from sparsescope.passes import Pass
from sparsescope.passes.options import Option, options_of
from sparsescope.passes.registry import join_values, split_values
from sparsescope_viewer.state.document import Document
from sparsescope_viewer.widgets.basics import STRETCH, column, combo, holding, label, row, tip


class OptionsForm(QScrollArea):
    refused = Signal(str)

    def __init__(self, document: Document) -> None:
        super().__init__(widgetResizable=True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self._document = document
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

    def commit(self) -> None:
        """Takes what is typed in a field but not yet entered."""
        for editor in list(self.editors.values()):
            if isinstance(editor, QLineEdit) and editor.isModified():
                editor.editingFinished.emit()

    def _current(self) -> Pass | None:
        step = self._document.pipeline.step
        return None if step is None else self._document.pipeline.recipe.steps[step].transform

    def _refresh(self) -> None:
        transform = self._current()
        if (type(transform) if transform else None) is not self._pass_type:
            self._build(type(transform) if transform else None)
        for name, show in self._showers.items():
            with QSignalBlocker(self.editors[name]):
                show(getattr(transform, name))

    def _build(self, pass_type: type[Pass] | None) -> None:
        self._pass_type, self.editors, self._showers = pass_type, {}, {}
        text = "Add a pass to preview it, or let Optimize choose. Nothing is written until you export."
        self.summary = label(f"{pass_type.summary}. {pass_type.effect.value}" if pass_type else text, wrap=True)
        form = QFormLayout(verticalSpacing=3)
        for option in options_of(pass_type).values() if pass_type else ():
            name, field = label(option.name), self._editor(option)
            for widget in (name, self.editors[option.name]):
                widget.setToolTip(tip(option.help))
            self.editors[option.name].setAccessibleName(option.name)
            form.addRow(name, field)
        if old := self.takeWidget():
            old.blockSignals(True)
            old.deleteLater()  # one of its editors may be the reason for this call
        self.setWidget(holding(column(self.summary, form, STRETCH, margin=4)))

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
        items = "globs" if name in ("only", "skip") else "values"
        field = self.editors[name] = QLineEdit(
            placeholderText=f"{items}, with commas between" if option.kind == "globs" else ""
        )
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
        transform, step = self._current(), self._document.pipeline.step
        if transform is None or step is None or not hasattr(transform, name):
            return
        try:
            self._document.pipeline.change_pass(step, replace(transform, **{name: value()}), merge_key)
        except PassError as error:
            self.refused.emit(str(error))
        self._refresh()
