"""Keeps the heatmap and its block configs in step with the document."""

from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QWidget

from sparsescope.analysis.axis_names import axis_names
from sparsescope.analysis.heatmap import Mode, sheet_of
from sparsescope.analysis.names import names_of
from sparsescope.analysis.zeros import STANDARD_BLOCKS
from sparsescope.errors import SparsescopeError
from sparsescope.model import Model
from sparsescope.model.weights import Weight, weights_of
from sparsescope.passes.base import selector
from sparsescope.recipe import Recipe, Step
from sparsescope.sparse.layout import Block
from sparsescope.targets import Target
from sparsescope_viewer.heat.axes import AxisPicker
from sparsescope_viewer.heat.canvas import HeatCanvas
from sparsescope_viewer.heat.figure import Figure, Patch
from sparsescope_viewer.heat.marks import Heads, Marks, heads_of, marks_for
from sparsescope_viewer.heat.rulers import IDLE
from sparsescope_viewer.heat.subjects import Subject, facts, idle_facts, pattern_facts
from sparsescope_viewer.heat.thumbnails import ConfigStrip, Thumbnail, make_thumbnails
from sparsescope_viewer.state.scene import View
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.basics import STRETCH, Line, Segments, column, combo, label, row, tip
from sparsescope_viewer.widgets.legend import Legend

if TYPE_CHECKING:
    from sparsescope.analysis.configs import Config

_FEW_ZEROS = 0.05
_MODES = {
    Mode.ZEROS.value: "Where the weights are not zero. A zero is a value equal to the zero point",
    Mode.VALUES.value: "Signed real values, or in a diff their change. A pixel that covers many shows the most extreme",
    Mode.MAGNITUDE.value: "The mean size of the real values",
    Mode.BLOCKS.value: "Empty, partly filled and full blocks. Zeros in a partly filled block are still stored",
}


class HeatPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        document, figures = self._document, self._figures = session.document, session.figures
        self.mode = Mode.ZEROS
        # Until the user chooses a mode, it suits the tensor.
        self._is_mode_chosen = False
        self._shown: Subject | None = None
        self._asked: tuple[object, ...] = ()
        self.title = Line(bold=True, elide=Qt.TextElideMode.ElideMiddle)
        self.pattern, self.readout, self.idle = Line(), Line("faint"), Legend()
        self._facts = ""
        self._heads: dict[Weight, Heads] = {}
        self.modes = Segments(_MODES)
        self.modes.show_choice(self.mode.value)
        self.block = combo([str(block) for block in STANDARD_BLOCKS], "Block config, as rows x columns. Type any other")
        self.block.setEditable(True)
        self.block.setCompleter(None)  # type: ignore[arg-type]
        self.block.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.block.setCurrentText(str(document.display.block))
        self.stored_order = QCheckBox("Stored order")
        self.stored_order.setToolTip(tip("Also show the shuffled order that the file holds"))
        self.stored_order.hide()
        self.axes, self.canvas, self.strip = AxisPicker(), HeatCanvas(document.tasks), ConfigStrip()
        controls = row(self.modes, STRETCH, label("Block"), self.block)
        heading = row(self.title, self.stored_order)
        self.idle.hide()
        box = column(
            heading, self.pattern, self.readout, controls, self.axes, self.canvas, self.idle, self.strip, margin=5
        )
        box.setStretchFactor(self.canvas, 1)
        box.setSpacing(3)
        self.setLayout(box)
        self.modes.chosen.connect(self._set_mode)
        self.block.textActivated.connect(self._type_block)
        if field := self.block.lineEdit():
            field.editingFinished.connect(lambda: self._type_block(self.block.currentText()))
        self.canvas.hovered.connect(lambda text: self.readout.say(text or self._facts))
        self.strip.chosen.connect(self._encode_as)
        self.strip.chosen_elsewhere.connect(lambda config: self._encode_as(config, config.kernel_target))
        self.stored_order.toggled.connect(self._refresh)
        self.axes.changed.connect(self._refresh)
        figures.changed.connect(self._mark)
        document.drawn.connect(self._study)
        self.block.activated.connect(self._show_blocks)
        document.display.block_changed.connect(self._show_blocks)
        for signal in (
            document.display.scene_changed,
            document.display.view_changed,
            document.display.selection_changed,
        ):
            signal.connect(self._refresh)

    @property
    def is_drawn(self) -> bool:
        return not self._document.tasks.is_running("heat", "heat detail", "configs")

    def _show_blocks(self) -> None:
        self.modes.show_choice(Mode.BLOCKS.value)
        self._set_mode(Mode.BLOCKS.value)

    def _set_mode(self, name: str) -> None:
        self.mode, self._is_mode_chosen = Mode(name), True
        self._refresh()

    def _suit_mode(self, before: Weight | None, after: Weight | None) -> None:
        """The zeros of a tensor that has hardly any would be one plain colour."""
        display = self._document.display
        sides = zip(display.scene[:2], (before, after), strict=True) if display.scene else ()
        shares = [side.summaries[weight.id].sparsity for side, weight in sides if weight]
        is_dense = display.view is not View.DIFF and bool(shares) and max(shares) < _FEW_ZEROS
        self.mode = Mode.VALUES if is_dense else Mode.ZEROS
        self.modes.show_choice(self.mode.value)

    def _type_block(self, text: str) -> None:
        try:
            self._document.display.set_block(Block.parse(text))
        except SparsescopeError as error:
            self._document.failed.emit(error)
        self.block.setCurrentText(str(self._document.display.block))

    def _refresh(self) -> None:
        document, scene = self._document, self._document.display.scene
        before, after = scene.counterparts(document.display.selection) if scene else (None, None)
        if not self._is_mode_chosen:
            self._suit_mode(before, after)
        subject = Subject(
            before, after, document.display.view, self.mode, document.display.block, None, self.stored_order.isChecked()
        )
        weight = subject.weight
        self.axes.show_shape(*(weight.tensor.shape, axis_names(weight)) if weight else ((), ()))
        subject = subject._replace(slicing=self.axes.slicing)
        if (subject, document.target) == self._asked:
            return
        self._asked = subject, document.target
        self.block.setCurrentText(str(document.display.block))
        self.stored_order.setVisible(bool(weight and weight.shuffle))
        self.title.say(names_of(self._model_of(weight)).weight(weight) if weight else "")
        self.title.setToolTip(tip(weight.tensor.label if weight else ""))
        self._facts = facts(weight) if weight else ""
        self.readout.say(self._facts)
        document.tasks.cancel("heat", "configs", "heads")
        if weight is None:
            self._show_message(
                "Select a weight in the layers or an op in the graph."
                if scene and scene.after.summaries
                else "This model has no constant tensors."
            )
            return
        if not self._is_same_tensor(subject):
            self.pattern.say("")
            self.strip.show_thumbnails([], document.display.block)
        make_overviews = self.canvas.overview_maker()

        def work() -> tuple[list[Figure], list[Patch]]:
            figures = subject.figures()
            return figures, make_overviews(figures)

        def failed(error: Exception) -> None:
            self._show_message(f"This tensor cannot be shown: {error}.")

        document.tasks.start("heat", work, lambda made: self._show(subject, *made), failed=failed, is_urgent=True)

    def _is_same_tensor(self, subject: Subject) -> bool:
        old, new = self._shown and (self._shown.before or self._shown.after), subject.before or subject.after
        return old is not None and new is not None and old.tensor is new.tensor

    def _show_message(self, message: str) -> None:
        self._shown, self._heads = None, {}
        self.canvas.show_message(message)
        self.pattern.say("")
        self._mark()
        self.strip.show_thumbnails([], self._document.display.block)

    def _show(self, subject: Subject, figures: list[Figure], overviews: list[Patch]) -> None:
        keeps_view = (
            self._is_same_tensor(subject) and self._shown is not None and self._shown.slicing == subject.slicing
        )
        self._shown = subject
        self.canvas.show_figures(figures, overviews, keeps_view=keeps_view)
        self._mark()
        self._study()

    def _study(self) -> None:
        """Finds the pattern, the block configs and the heads. They walk the graph, so they wait for the first paint."""
        document, subject = self._document, self._shown
        if document.is_fresh or subject is None or (weight := subject.weight) is None:
            return
        model, target = self._model_of(weight), document.target

        def work() -> tuple[str, list[Thumbnail]]:
            return pattern_facts(model, weight), make_thumbnails(model, weight, sheet_of(weight), target, subject.block)

        def done(made: tuple[str, list[Thumbnail]]) -> None:
            self.pattern.say(made[0])
            self.strip.show_thumbnails(made[1], subject.block)

        document.tasks.start("configs", work, done, is_urgent=True)
        self._find_heads()

    def _model_of(self, weight: Weight) -> Model:
        scene = self._document.display.scene
        assert scene is not None
        is_after = weights_of(scene.after.model).stored.get(weight.id) is weight
        return scene.after.model if is_after else scene.before.model

    def _find_heads(self) -> None:
        weights = {figure.weight for figure in self.canvas.figures if figure.weight}
        self._heads = {weight: heads for weight, heads in self._heads.items() if weight in weights}
        wanted = {weight: self._model_of(weight) for weight in weights - self._heads.keys()}
        if not wanted:
            return

        def done(found: dict[Weight, Heads]) -> None:
            self._heads |= found
            self._mark()

        self._document.tasks.start(
            "heads", lambda: {each: heads_of(model, each) for each, model in wanted.items()}, done, after=("configs",)
        )

    def _mark(self) -> None:
        marks = [self._marks_of(figure) for figure in self.canvas.figures]
        self.canvas.show_marks(marks)
        idle = idle_facts(marks[-1]) if marks else ""
        self.idle.show_entries([(idle, IDLE)])
        self.idle.setVisible(bool(idle))

    def _marks_of(self, figure: Figure) -> tuple[Marks, Marks]:
        weight = figure.weight
        if weight is None or self._document.display.scene is None:
            return Marks(), Marks()
        activity, readers = self._figures.of(self._model_of(weight)).activity, [use.op.id for use in weight.uses]
        selected = self._document.display.selection.op
        reader = selected if selected in readers else next(iter(readers), None)
        idle = activity.layers.get(reader) if activity and reader is not None else None
        return marks_for(figure.sheet, weight, self._heads.get(weight, {}), idle)

    def _encode_as(self, config: "Config", target: Target | None = None) -> None:
        """`target` is one to switch to, on which the config has no obstacle."""
        from sparsescope.passes import SparseEncode

        obstacle = "" if target else config.obstacle
        document, block = self._document, config.stats.block
        weight = self._shown.weight if self._shown else None
        side = document.display.side_with(weight.id) if weight else None
        document.display.set_block(block)
        self._show_blocks()
        if obstacle or weight is None or side is None or document.other:
            document.refuse(f"not encoded as {block}: {obstacle or 'close the comparison first'}")
            return
        sharers = weights_of(side.model).sharers.get(weight.tensor.buffer, [weight])
        only = tuple(selector(side.model, sharer.tensor) for sharer in sharers)
        steps = [
            step
            for step in document.pipeline.recipe.steps
            if not (isinstance(step.transform, SparseEncode) and step.transform.only == only)
        ]
        encode = SparseEncode(block=block, only=only, hybrid=config.is_lossy)
        recipe = Recipe((*steps, Step(encode)), target or document.pipeline.recipe.target)
        document.pipeline.edit(recipe, f"Encode as {block}", len(steps))
        document.display.show_result()
