"""Every action of the window as a row of data, and the menus and toolbar that are made from them."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QMenu, QMessageBox, QSizePolicy, QToolBar, QWidget

from sparsescope import __version__
from sparsescope.targets import TARGETS
from sparsescope.text import printable, shorten
from sparsescope_resources import EXAMPLES
from sparsescope_viewer.graph.canvas import ZOOM_STEP
from sparsescope_viewer.shell import desktop
from sparsescope_viewer.state.loading import Request
from sparsescope_viewer.state.scene import View
from sparsescope_viewer.widgets import theme
from sparsescope_viewer.widgets.basics import Segments, button, combo, label, mnemonic_free, tip

if TYPE_CHECKING:
    from sparsescope_viewer.shell.window import MainWindow

_Key = QKeySequence.StandardKey
_VIEWS = {
    View.BEFORE.value: "The model as it was opened (Ctrl+1)",
    View.AFTER.value: "The model after the selected step (Ctrl+2)",
    View.DIFF.value: "What was added, removed and changed (Ctrl+3)",
    View.SPLIT.value: "Before and after, with linked pan and zoom (Ctrl+4)",
}
_TARGET_HELP = (
    "Where the model will run. Passes do what is safe there, and findings say what is wrong there\n"
    "litert: phones and desktops\nmicro: TFLite Micro\nonert: Samsung ONE, as .circle\nportable: other converters"
)


class Entry(NamedTuple):
    """`when` says whether it is enabled; by default, while a model is open. `checked` makes it a switch."""

    title: str
    run: Callable[..., object]
    key: str | QKeySequence.StandardKey = ""
    when: Callable[[], object] | None = None
    checked: bool | None = None
    help: str = ""


def _always() -> bool:
    return True


def _entries(window: "MainWindow") -> dict[str, list[Entry | str | None]]:
    """By menu. None is a separator, and a string names a submenu."""
    document, commands, space = window.document, window.commands, window.workspace
    graph, heat = space.graph, space.heat

    def has_steps() -> bool:
        return bool(document.pipeline.recipe.steps)

    def zoom(factor: float) -> None:
        (heat.canvas if heat.canvas.hasFocus() else graph.canvas).zoom_by(factor)

    def go(title: str, number: int, panel: QWidget, focus: QWidget) -> Entry:
        return Entry(title, partial(space.bring_forward, panel, focus), f"Alt+{number}")

    return {
        "&File": [
            Entry("&Open…", commands.browse, _Key.Open, _always),
            "recent",
            "examples",
            Entry("&Reload", document.reload, "F5", help="Read the file again, and keep the pipeline"),
            Entry("Co&mpare with…", commands.compare, "Ctrl+D"),
            Entry("Close comparison", partial(document.compare_with, None), when=lambda: document.other),
            None,
            Entry(
                "&Export…",
                commands.export,
                "Ctrl+E",
                lambda: document.preview and not commands.is_exporting,
                help="Check the result in the real runtime, and write it (Ctrl+E)",
            ),
            Entry("Save re&port…", commands.save_report),
            Entry("Save &graph…", lambda: commands.save_picture("graph", graph.saver()), "Ctrl+Shift+G"),
            Entry(
                "Save &heatmap…",
                lambda: commands.save_picture("heatmap", heat.canvas.saver()),
                "Ctrl+Shift+H",
                lambda: heat.canvas.figures,
            ),
            Entry("Save &tensor…", commands.save_tensor, when=lambda: heat.canvas.figures),
            Entry("Save t&able…", commands.save_table),
            None,
            Entry("&Close", commands.close, "Ctrl+W"),
            Entry("&Quit", window.close, "Ctrl+Q", _always),
        ],
        "&Edit": [
            Entry("&Undo", document.pipeline.history.undo, _Key.Undo, document.pipeline.history.canUndo),
            Entry("&Redo", document.pipeline.history.redo, _Key.Redo, document.pipeline.history.canRedo),
            None,
            Entry("&Find", graph.finder.focus, _Key.Find),
            Entry("Find &next", partial(graph.step_to_match, 1), _Key.FindNext),
            Entry("Find &previous", partial(graph.step_to_match, -1), _Key.FindPrevious),
            None,
            Entry("&Cancel work", document.tasks.cancel_announced, "Ctrl+.", lambda: document.tasks.status),
        ],
        "&View": [
            *(
                Entry(view.value, partial(document.display.set_view, view), f"Ctrl+{n}")
                for n, view in enumerate(View, 1)
            ),
            None,
            Entry("Zoom &in", partial(zoom, ZOOM_STEP), _Key.ZoomIn),
            Entry("Zoom &out", partial(zoom, 1 / ZOOM_STEP), _Key.ZoomOut),
            Entry("&Fit graph", graph.canvas.fit, "Ctrl+0"),
            Entry(
                "Across",
                lambda on: graph.set_vertical(not on),
                "Ctrl+K",
                checked=False,
                help="Lay the graph out from left to right (Ctrl+K)",
            ),
            Entry(
                "Unfold",
                lambda on: graph.set_folded(not on),
                "Ctrl+U",
                checked=False,
                help="Show DENSIFY and DEQUANTIZE of constants as ops of their own (Ctrl+U)",
            ),
            Entry(
                "Trace",
                graph.set_tracing,
                "Ctrl+T",
                checked=False,
                help="Dim all but the selected op's producers and consumers (Ctrl+T)",
            ),
            Entry("Graph &alone", space.show_graph_alone, "F11", checked=False),
            None,
            "theme",
        ],
        "&Go": [
            go("&Weights", 1, space.weights, space.weights.table),
            go("&Findings", 2, space.findings, space.left.tabBar()),
            go("&Layers", 3, space.layers, space.layers.table),
            go("&Graph", 4, graph, graph.canvas),
            go("&Heatmap", 5, heat, heat.canvas),
            go("&Properties", 6, space.properties, space.properties.view),
            go("P&asses", 7, space.steps, space.steps.list),
            go("&Records", 8, space.records, space.records.table),
            go("&Check and cost", 9, space.check, space.check.view),
        ],
        "&Pipeline": [
            Entry("&Add pass…", space.steps.add.showMenu, "Ctrl+P"),
            Entry(
                "Optimize for &size",
                partial(commands.optimize, "size"),
                "Ctrl+Shift+O",
                help="Add the lossless passes that make the smallest file for the target",
            ),
            Entry(
                "Optimize for spee&d",
                partial(commands.optimize, "speed"),
                help="Add only the lossless passes that measure faster on this machine",
            ),
            None,
            Entry("Use real &inputs…", commands.load_inputs, "Ctrl+I"),
            Entry("Use ra&ndom inputs", partial(document.use_data, None), when=lambda: document.data.samples),
            None,
            Entry("&Load recipe…", commands.load_recipe, "Ctrl+L"),
            Entry("Save &recipe…", commands.save_recipe, _Key.Save, has_steps),
            Entry("&Copy command line", commands.copy_command, "Ctrl+Shift+C"),
        ],
        "&Help": [
            Entry(
                "Add to the applications &menu",
                lambda: desktop.install(window.document.tasks, window.banner),
                when=desktop.is_supported,
            ),
            Entry(
                "&About", partial(QMessageBox.about, window, "Sparsescope", f"Sparsescope {__version__}"), when=_always
            ),
        ],
    }


class Menus:
    """`actions` is by title, without mnemonics or dots."""

    def __init__(self, window: "MainWindow") -> None:
        self._window = window
        self.actions: dict[str, QAction] = {}
        self._conditions: list[tuple[QAction, Callable[[], object]]] = []
        self.recent = QMenu("Open rece&nt", window)
        self.recent.aboutToShow.connect(self._list_recent)
        submenus = {"recent": self.recent, "examples": self._examples_menu(), "theme": self._theme_menu()}
        for title, entries in _entries(window).items():
            menu = window.menuBar().addMenu(title)
            for entry in entries:
                if isinstance(entry, Entry):
                    menu.addAction(self._action(entry))
                elif entry is None:
                    menu.addSeparator()
                else:
                    menu.addMenu(submenus[entry])
        self.target = combo(list(TARGETS), _TARGET_HELP)
        self.target.textActivated.connect(lambda name: window.document.set_target(TARGETS[name]))
        self.views = Segments(_VIEWS)
        self.views.chosen.connect(lambda name: window.document.display.set_view(View(name)))
        self.toolbar = self._toolbar()
        for name in ("Across", "Unfold", "Trace"):
            switch = button("", "")
            switch.setDefaultAction(self.actions[name])
            window.workspace.graph.tools.addWidget(switch)

    def refresh(self) -> None:
        document = self._window.document
        for action, condition in self._conditions:
            action.setEnabled(bool(condition()))
        self.toolbar.setVisible(document.preview is not None)
        self.target.setCurrentText(document.target.name)
        self.views.show_choice(document.display.view.value)

    def _action(self, entry: Entry) -> QAction:
        action = QAction(entry.title, self._window, checkable=entry.checked is not None)
        action.setToolTip(tip(entry.help))
        if isinstance(entry.key, str):
            action.setShortcut(QKeySequence(entry.key))
        else:
            taken = [QKeySequence(key) for key in ("Ctrl+E", "Ctrl+Shift+G")]
            action.setShortcuts([key for key in QKeySequence.keyBindings(entry.key) if key not in taken])
        action.triggered.connect(self._window.workspace.options.commit)
        action.triggered.connect(
            lambda is_on=False: entry.run() if entry.checked is None else entry.run(action.isChecked())
        )
        self._conditions.append((action, entry.when or (lambda: self._window.document.preview)))
        self.actions[entry.title.replace("&", "").rstrip("…")] = action
        return action

    def _toolbar(self) -> QToolBar:
        bar = self._window.addToolBar("Main")
        bar.setMovable(False)
        bar.toggleViewAction().setVisible(False)
        groups: list[list[QAction | QWidget]] = [
            [self.actions["Open"], self.actions["Export"]],
            [self.actions["Undo"], self.actions["Redo"]],
            [label(" Target "), self.target],
            [self.actions["Optimize for size"], self.actions["Optimize for speed"]],
            [self.views],
        ]
        for group in groups:
            for item in group:
                if isinstance(item, QAction):
                    bar.addAction(item)
                else:
                    bar.addWidget(item)
            bar.addSeparator()
        spacer = QWidget()
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        bar.addWidget(spacer)
        bar.addWidget(self._window.workspace.graph.finder)
        return bar

    def _examples_menu(self) -> QMenu:
        menu = QMenu("Open e&xample", self._window)
        for example in EXAMPLES.values():
            menu.addAction(example.title, partial(self._window.commands.open, Request.of_example(example)))
        return menu

    def _theme_menu(self) -> QMenu:
        menu = QMenu("The&me", self._window)
        group = QActionGroup(menu)
        for choice in theme.CHOICES:
            action = self.actions[choice] = menu.addAction(choice, partial(self._window.set_theme, choice))
            action.setCheckable(True)
            action.setChecked(choice == self._window.settings.theme)
            group.addAction(action)
        return menu

    def _list_recent(self) -> None:
        self.recent.clear()
        for path in self._window.settings.recent_files():
            title = mnemonic_free(shorten(printable(str(path)), 80))
            self.recent.addAction(title, partial(self._window.commands.open, Request(path)))
        self.recent.addSeparator()
        self.recent.addAction("Clear", self._window.settings.clear_recent_files)
