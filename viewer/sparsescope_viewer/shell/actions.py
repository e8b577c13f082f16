"""Every action of the window, as a row of data."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QMessageBox, QWidget

from sparsescope import __version__
from sparsescope_viewer.graph.canvas import ZOOM_STEP
from sparsescope_viewer.shell import desktop
from sparsescope_viewer.state.optimizer import Goal
from sparsescope_viewer.state.scene import View

if TYPE_CHECKING:
    from sparsescope_viewer.shell.window import MainWindow

_Key = QKeySequence.StandardKey


class Action(NamedTuple):
    """`when` says whether it is enabled; by default, while a model is open. `checked` makes it a switch."""

    title: str
    run: Callable[..., object]
    key: str | QKeySequence.StandardKey = ""
    when: Callable[[], object] | None = None
    checked: bool | None = None
    help: str = ""


def _always() -> bool:
    return True


def entries_by_menu(window: "MainWindow") -> dict[str, list[Action | str | None]]:
    """None is a separator, and a string names a submenu."""
    document, commands, space = window.document, window.commands, window.workspace
    graph, heat = space.graph, space.heat

    def has_steps() -> bool:
        return bool(document.pipeline.recipe.steps)

    def zoom(factor: float) -> None:
        (heat.canvas if heat.canvas.hasFocus() else graph.canvas).zoom_by(factor)

    def focus(part: QWidget) -> None:
        space.bring_forward(part)
        part.setFocus()

    def go_to_findings() -> None:
        space.bring_forward(space.findings)
        space.left.tabBar().setFocus()

    def list_layers() -> None:
        focus(space.layers.table)
        space.layers.flat.setChecked(True)

    def in_graph(act: Callable[[], object]) -> None:
        space.bring_forward(graph)
        act()

    def save_chart() -> None:
        """The one with the keyboard, or else the largest in sight."""
        from sparsescope_viewer.widgets.chart import ChartView

        charts = [chart for chart in space.findChildren(ChartView) if chart.isVisible() and chart.has_chart]
        if charts:
            max(charts, key=lambda chart: (chart.hasFocus(), chart.width() * chart.height())).ask_to_save()
        else:
            window.banner.say("No chart is on show. Overview has some.", "warning")

    return {
        "&File": [
            Action("&Open…", commands.browse, _Key.Open, _always),
            "recent",
            "examples",
            Action("&Reload", document.reload, "F5", help="Read the file again, and keep the pipeline"),
            Action("Co&mpare with…", commands.compare, "Ctrl+D"),
            Action("Close comparison", partial(document.compare_with, None), when=lambda: document.other),
            None,
            Action(
                "&Export…",
                commands.export,
                "Ctrl+E",
                lambda: document.preview and not commands.is_exporting,
                help="Check the result in the real runtime, and write it (Ctrl+E)",
            ),
            Action("Save re&port…", commands.save_report),
            Action("Save &graph…", lambda: commands.save_picture("graph", graph.saver()), "Ctrl+Shift+G"),
            Action(
                "Save &heatmap…",
                lambda: commands.save_picture("heatmap", heat.canvas.saver()),
                "Ctrl+Shift+H",
                lambda: heat.canvas.figures,
            ),
            Action("Save chart…", save_chart),
            Action("Save &tensor…", commands.save_tensor, when=lambda: heat.canvas.figures),
            Action("Save t&able…", commands.save_table),
            Action("Save plan for retraining…", commands.save_plan, when=has_steps),
            None,
            Action("&Close", commands.close, "Ctrl+W"),
            Action("&Quit", window.close, "Ctrl+Q", _always),
        ],
        "&Edit": [
            Action("&Undo", document.pipeline.history.undo, _Key.Undo, document.pipeline.history.canUndo),
            Action("&Redo", document.pipeline.history.redo, _Key.Redo, document.pipeline.history.canRedo),
            None,
            Action("&Find", partial(in_graph, graph.finder.focus), _Key.Find),
            Action("Find &next", partial(graph.step_to_match, 1), _Key.FindNext),
            Action("Find &previous", partial(graph.step_to_match, -1), _Key.FindPrevious),
            None,
            Action("&Cancel work", document.tasks.cancel_announced, "Ctrl+.", lambda: document.tasks.status),
        ],
        "&View": [
            *(
                Action(view.value, partial(document.display.set_view, view), f"Ctrl+{n}")
                for n, view in enumerate(View, 1)
            ),
            None,
            Action("Zoom &in", partial(zoom, ZOOM_STEP), _Key.ZoomIn),
            Action("Zoom &out", partial(zoom, 1 / ZOOM_STEP), _Key.ZoomOut),
            Action("&Fit graph", graph.canvas.fit, "Ctrl+0"),
            Action(
                "Across",
                lambda on: graph.set_vertical(not on),
                "Ctrl+K",
                checked=False,
                help="Lay the graph out from left to right (Ctrl+K)",
            ),
            Action(
                "Unfold",
                lambda on: graph.set_folded(not on),
                "Ctrl+U",
                checked=False,
                help="Show DENSIFY and DEQUANTIZE of constants as ops of their own (Ctrl+U)",
            ),
            Action(
                "Trace",
                graph.set_tracing,
                "Ctrl+T",
                checked=False,
                help="Dim all but the selected op's producers and consumers (Ctrl+T)",
            ),
            Action("Graph &alone", space.show_graph_alone, "F11", checked=False),
            None,
            "docks",
            Action("&Reset layout", space.reset_layout),
            Action(
                "Measure in the &background",
                window.set_measuring,
                checked=window.settings.is_measuring,
                help="Run the model to time each layer, and to find its errors and dead channels",
            ),
            "theme",
        ],
        "&Go": [
            Action("&Layers", lambda: focus(space.layers.table), "Alt+1"),
            Action("&Findings", go_to_findings, "Alt+2"),
            Action("L&ist of layers", list_layers, "Alt+3"),
            Action("&Graph", lambda: focus(graph.canvas), "Alt+4"),
            Action("&Heatmap", lambda: focus(heat.canvas), "Alt+5"),
            Action("&Properties", lambda: focus(space.properties.view), "Alt+6"),
            Action("P&asses", lambda: focus(space.steps.list), "Alt+7"),
            Action("&Records", lambda: focus(space.records.table), "Alt+8"),
            Action("&Check and cost", lambda: focus(space.check.view), "Alt+9"),
            None,
            Action("&Overview", lambda: space.bring_forward(space.overview), "Ctrl+5"),
            Action("&Trade-off", lambda: space.bring_forward(space.trade_off), "Ctrl+6"),
            Action("&Data", lambda: space.bring_forward(space.data), "Ctrl+7"),
        ],
        "&Pipeline": [
            Action("&Add pass…", window.bar.add.showMenu, "Ctrl+P"),
            Action(
                "&Optimize…",
                commands.ask_for_goal,
                "Ctrl+Shift+P",
                help="Find the passes that make it smallest or fastest, within what it may lose (Ctrl+Shift+P)",
            ),
            Action(
                "Optimize for &size",
                partial(window.session.optimizer.start, Goal("size")),
                "Ctrl+Shift+O",
                help="Add the lossless passes that make the smallest file for the target",
            ),
            Action(
                "Optimize for spee&d",
                partial(window.session.optimizer.start, Goal("speed")),
                help="Add only the lossless passes that measure faster on this machine",
            ),
            None,
            Action("Data from a f&ile…", commands.load_data_file, "Ctrl+I"),
            Action("Data from a &folder…", commands.load_data_folder, "Ctrl+Shift+I"),
            Action("Re&move data", partial(document.use_data, None), when=lambda: document.data.samples),
            None,
            Action("&Load recipe…", commands.load_recipe, "Ctrl+L"),
            Action("Save &recipe…", commands.save_recipe, _Key.Save, has_steps),
            Action("&Copy command line", commands.copy_command, "Ctrl+Shift+C"),
        ],
        "&Help": [
            Action("&Manual", commands.show_manual, "F1", _always),
            Action(
                "Add to the applications &menu",
                lambda: desktop.install(window.document.tasks, window.banner),
                when=desktop.is_supported,
            ),
            Action(
                "&About", partial(QMessageBox.about, window, "Sparsescope", f"Sparsescope {__version__}"), when=_always
            ),
        ],
    }
