"""What the File and Pipeline menus do: the dialogs, and the work that follows them."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QFileDialog, QInputDialog, QMessageBox, QWidget

from sparsescope.analysis.extraction import save_weights
from sparsescope.formats import format_for, replacing
from sparsescope.formats.bundles import AmbiguousBundleError
from sparsescope.recipe import Recipe, command_line
from sparsescope.text import printable
from sparsescope_viewer.state.data import DataRequest
from sparsescope_viewer.state.loading import Request, stamp_of
from sparsescope_viewer.state.session import Session
from sparsescope_viewer.widgets.banner import Banner
from sparsescope_viewer.widgets.basics import tip

if TYPE_CHECKING:
    from sparsescope_viewer.tradeoff.goal import GoalDialog

_MODELS = "Models (*.tflite *.circle *.task *.litertlm *.lite *.cc *.cpp *.c *.h);;All files (*)"
_FORMATS = {"tflite": "TensorFlow Lite (*.tflite)", "circle": "Circle (*.circle)", "cc": "C array (*.cc)"}
_BUNDLES = {"task": "MediaPipe bundle (*.task)", "litertlm": "LiteRT-LM bundle (*.litertlm)"}
_PICTURES = {"png": "PNG picture (*.png)", "svg": "SVG drawing (*.svg)"}


class Commands:
    def __init__(self, window: QWidget, session: Session, banner: Banner) -> None:
        self._window, self._session, self._document, self._banner = window, session, session.document, banner
        self.goal_dialog: GoalDialog | None = None
        self._saves = 0

    @property
    def is_exporting(self) -> bool:
        return self._document.tasks.is_running("export")

    # Dialogs

    def _folder(self) -> Path:
        request = self._document.request
        return request.path.parent if request and not request.example else Path.cwd()

    def _stem(self) -> str:
        request = self._document.request
        return request.path.stem if request else "model"

    def _ask_to_open(self, title: str, filters: str) -> Path | None:
        name, _ = QFileDialog.getOpenFileName(self._window, title, str(self._folder()), filters)
        return Path(name) if name else None

    def _ask_to_save(self, title: str, stem: str, filters: dict[str, str]) -> Path | None:
        """`filters` is by suffix, with the default first. Names from a model never go into a file name."""
        suffixes = {text: suffix for suffix, text in filters.items()}
        dialog = QFileDialog(self._window, title, str(self._folder()), ";;".join(suffixes))
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(next(iter(filters)))
        dialog.selectFile(f"{stem}.{dialog.defaultSuffix()}")
        dialog.filterSelected.connect(lambda text: dialog.setDefaultSuffix(suffixes[text]))
        path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
        dialog.deleteLater()
        return path

    def may_drop_work(self) -> bool:
        is_exporting = self.is_exporting
        if not self._document.pipeline.has_unsaved_work and not is_exporting:
            return True
        buttons = QMessageBox.StandardButton
        text = (
            "An export is still running."
            if is_exporting
            else "The pipeline has not been exported or saved as a recipe."
        )
        box = QMessageBox(
            QMessageBox.Icon.Question, "Unexported work", text, buttons.Discard | buttons.Cancel, self._window
        )
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.button(buttons.Discard).setText("&Discard")
        box.setDefaultButton(buttons.Cancel)
        answer = box.exec()
        box.deleteLater()
        return answer == buttons.Discard

    def choose_member(self, proceed: Callable[[str], None], error: AmbiguousBundleError) -> None:
        names = [printable(member) for member in error.members]
        name, is_chosen = QInputDialog.getItem(self._window, "Open bundle", "Model:", names, editable=False)
        if is_chosen:
            proceed(error.members[names.index(name)])

    # Opening

    def open(self, request: Request) -> None:
        if self.may_drop_work():
            self._document.open(request)

    def browse(self) -> None:
        if path := self._ask_to_open("Open model", _MODELS):
            self.open(Request(path))

    def close(self) -> None:
        if self.may_drop_work():
            self._document.close()

    def compare(self) -> None:
        if path := self._ask_to_open("Compare with", _MODELS):
            self._document.compare_with(Request(path))

    def load_data_file(self) -> None:
        from sparsescope.data.samples import FILE_SUFFIXES

        if path := self._ask_to_open("Data", f"Data (*{' *'.join(FILE_SUFFIXES)});;All files (*)"):
            self._document.use_data(DataRequest(path))

    def load_data_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self._window, "A folder of images", str(self._folder())):
            self._document.use_data(DataRequest(Path(name)))

    def settle_data(self, request: DataRequest, error: Exception) -> None:
        """Asks for what the data and the model leave open. Any other fault is reported."""
        from sparsescope.data.pixel_range import PixelRangeError
        from sparsescope.data.reading import SignatureError

        if isinstance(error, PixelRangeError):
            question = "Which values stand for black and white? Choose, or type LOW:HIGH."
            if answer := self._ask("Pixel range", error.reason, question, error.choices, is_open=True):
                self._document.use_data(request._replace(input_range=answer))
        elif isinstance(error, SignatureError) and error.choices:
            if answer := self._ask("Signature", error.reason, "Which signature is the data for?", error.choices):
                self._document.use_data(request._replace(signature=answer))
        else:
            self._document.failed.emit(error)

    def _ask(self, title: str, reason: str, question: str, choices: Sequence[str], *, is_open: bool = False) -> str:
        text = tip(textwrap.fill(f"{reason[:1].upper()}{reason[1:]}.", 70) + f"\n{question}")
        shown = {printable(choice): choice for choice in choices}
        answer, is_given = QInputDialog.getItem(self._window, title, text, list(shown), editable=is_open)
        return shown.get(answer, answer) if is_given else ""

    def open_dropped(self, path: Path) -> None:
        from sparsescope.data.samples import FILE_SUFFIXES

        is_data = path.is_dir() or path.suffix.lower() in FILE_SUFFIXES
        if self._document.preview is None and is_data:
            self._banner.say("Open a model first, and then drop its data.", "warning")
        elif is_data:
            self._document.use_data(DataRequest(path))
        elif self._document.preview and path.suffix.lower() == ".json":
            self.load_recipe(path)
        else:
            self.open(Request(path))

    def show_manual(self) -> None:
        from sparsescope_viewer.shell.manual import Manual

        Manual(self._window).show()

    def load_recipe(self, path: Path | None = None) -> None:
        def done(recipe: Recipe) -> None:
            self._document.pipeline.replace_recipe(recipe, "Load recipe")
            self._document.pipeline.saved_recipe = recipe

        if chosen := path or self._ask_to_open("Load recipe", "Recipes (*.json)"):
            self._document.tasks.start("recipe", lambda: Recipe.load(chosen), done)

    # Saving

    def _save(
        self,
        title: str,
        stem: str,
        filters: dict[str, str],
        save: Callable[[Path], object] | None,
        then: Callable[[], object] = lambda: None,
    ) -> None:
        if save is None or (path := self._ask_to_save(title, stem, filters)) is None:
            return

        def done(_: object) -> None:
            then()
            self._banner.say(f"Saved {path}", "good")

        self._saves += 1  # a channel of its own, so that no later save cancels it
        self._document.tasks.start(
            f"save {self._saves}", partial(save, path), done, status=f"Saving {path.name}", cannot_be_undone=True
        )

    def save_picture(self, what: str, save: Callable[[Path], None] | None) -> None:
        self._save(f"Save {what}", f"{self._stem()}-{what}", _PICTURES, save)

    def save_tensor(self) -> None:
        side = self._document.display.shown
        if weight := side.weight_of(self._document.display.selection) if side else None:
            stem = f"{self._stem()}-tensor-{weight.tensor.index}"
            self._save("Save tensor", stem, {"npy": "NumPy array (*.npy)"}, partial(save_weights, [weight]))

    def save_table(self) -> None:
        side = self._document.display.shown
        if side is None:
            return

        def save(path: Path) -> None:
            from sparsescope.analysis.table import write_csv

            with replacing(path) as draft:
                write_csv(side.model, draft)

        self._save("Save table", f"{self._stem()}-weights", {"csv": "CSV table (*.csv)"}, save)

    def save_recipe(self) -> None:
        document, recipe = self._document, self._document.pipeline.recipe
        keep = partial(setattr, document.pipeline, "saved_recipe", recipe)
        self._save("Save recipe", f"{self._stem()}-recipe", {"json": "Recipe (*.json)"}, recipe.save, keep)

    def save_plan(self) -> None:
        pipeline = self._document.runner()

        def save(path: Path) -> None:
            from sparsescope.retraining import save_plan

            save_plan(pipeline(), path)

        self._save("Save plan for retraining", f"{self._stem()}-plan", {"npz": "NumPy archive (*.npz)"}, save)

    def save_report(self) -> None:
        pipeline, samples, request = self._document.runner(), self._document.data.samples, self._document.request
        other = self._document.other
        title = " → ".join(each.name for each in (request, other and other[0]) if each)

        def save(path: Path) -> None:
            from sparsescope.report import write_report

            write_report(pipeline(), title, path, samples, other[1] if other else None)

        self._save("Save report", f"{self._stem()}-report", {"html": "Web page (*.html)"}, save)

    def _export_filters(self) -> dict[str, str]:
        """A model from a bundle goes back into one, unless its pipeline needs another format."""
        preview, file_format = self._document.preview, self._document.destination[1]
        origin = preview.result.source.origin if preview else None
        kind = origin.bundle.kind if origin and origin.bundle and file_format == "tflite" else ""
        first: dict[str, str] = {kind: _BUNDLES[kind]} if kind in _BUNDLES else {}
        return {**first, file_format: _FORMATS[file_format], **_FORMATS}

    def export(self) -> None:
        from sparsescope.export import Export, export, implied_target, lost_target_lines

        document = self._document
        path = self._ask_to_save("Export model", f"{self._stem()}-optimized", self._export_filters())
        if path is None or document.preview is None:
            return
        recipe, samples, request = document.pipeline.recipe, document.data.samples, document.request
        pipeline = document.runner(replace(recipe, target=recipe.target or implied_target(path)))

        def done(outcome: tuple[Export, list[str]]) -> None:
            written, lost = outcome
            if request and document.request and document.request.path == request.path:
                document.pipeline.saved_recipe = recipe
                if path.resolve() == request.path.resolve():  # our own change needs no offer to reload
                    document.stamp = stamp_of(path)
            assert written.verification is not None
            header = f" and {written.header.name}" if written.header else ""
            text = f"Exported {path} ({written.size:,} bytes){header}: {written.verification.summary}"
            self._banner.say(f"{'. '.join([text, *lost])}.", "good" if written.verification.is_clean else "warning")

        def work() -> tuple[Export, list[str]]:
            result = pipeline(format_for(path))
            lost = lost_target_lines(result)
            return export(result, path, samples=samples), lost

        document.tasks.start("export", work, done, status=f"Exporting {path.name}", cannot_be_undone=True)

    # The pipeline

    def copy_command(self) -> None:
        document, request = self._document, self._document.request
        if request is None:
            return
        extra = ["--member", request.member] if request.member else []
        extra += document.data.request.arguments if document.data.request else []
        output = self._folder() / f"{self._stem()}-optimized.{self._document.destination[1]}"
        text = command_line(request.path, output, document.pipeline.recipe.passes, document.target, *extra)
        QApplication.clipboard().setText(text)
        self._banner.say(f"Copied: {text}")

    def ask_for_goal(self) -> None:
        """The dialog is kept, so that it opens with the last answers."""
        from sparsescope_viewer.tradeoff.goal import GoalDialog

        self.goal_dialog = self.goal_dialog or GoalDialog(self._window, self._session)
        self.goal_dialog.open()
