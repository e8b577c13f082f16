"""The real window: frames, first paints, previews and the longest stall of the GUI thread."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from PySide6.QtCore import QEventLoop, QPointF, QSettings, Qt, QTimer

from benchmarks.models import Models
from benchmarks.timing import print_table, seconds_of
from sparsescope.passes import SparseEncode
from sparsescope_viewer.graph.wrapping import READABLE_ZOOM
from sparsescope_viewer.shell.application import start_qt
from sparsescope_viewer.shell.window import MainWindow
from sparsescope_viewer.state.loading import Request
from sparsescope_viewer.state.scene import Selection, View


class Session:
    def __init__(self, folder: Path) -> None:
        self.window = MainWindow(QSettings(str(folder / "settings.ini"), QSettings.Format.IniFormat))
        self.document, self.space = self.window.document, self.window.workspace
        self.longest_stall = 0.0
        self.window.show()
        self.space.results.show()

    def time(self, action: Callable[[], object], until: Callable[[], bool]) -> float:
        """Seconds from an action until a state, while a heartbeat notes how long the GUI thread is away."""
        loop, heartbeat = QEventLoop(), QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
        start = last = time.perf_counter()

        def beat() -> None:
            nonlocal last
            self.longest_stall, last = max(self.longest_stall, time.perf_counter() - last), time.perf_counter()
            if until():
                loop.quit()

        action()
        heartbeat.timeout.connect(beat)
        heartbeat.start()
        loop.exec()
        heartbeat.stop()
        self.window.repaint()
        return time.perf_counter() - start

    def until_drawn(self, action: Callable[[], object]) -> float:
        return self.time(action, lambda: self.window.is_drawn)

    def until_settled(self, action: Callable[[], object] = lambda: None) -> float:
        return self.time(action, lambda: self.window.is_settled)

    def open(self, path: Path) -> float:
        self.until_settled(self.document.close)
        return self.until_drawn(partial(self.document.open, Request(path)))

    def graph_frames(self) -> list[float]:
        """With every group open, from full detail out to the farthest zoom, panning through the graph's middle."""
        canvas, camera = self.space.graph.canvas, self.space.graph.camera
        self.until_drawn(self.space.graph.open_all.click)
        assert canvas.graph is not None
        centre, frames = canvas.graph.rect(len(canvas.graph.boxes) // 2).center(), []
        zoom = 2.0
        while zoom >= READABLE_ZOOM:
            for step in range(4):
                camera.look_at(centre + QPointF(step, step) * 30 / zoom, zoom)
                frames.append(seconds_of(canvas.repaint))
            zoom /= 1.25
        return frames

    def tour(self, path: Path) -> list[object]:
        document, space = self.document, self.space
        self.longest_stall = 0
        figures = [self.open(path), self.until_settled()]
        figures.append(self.until_settled(partial(space.graph.finder.field.setText, "kernel_1")))
        figures.append(self.until_drawn(partial(document.pipeline.add_pass, SparseEncode())))
        figures.append(self.until_settled())
        figures.append(self.until_drawn(partial(document.pipeline.change_pass, 0, SparseEncode(strategy="converter"))))
        self.until_settled()
        figures.append(self.until_drawn(partial(document.display.set_view, View.DIFF)))
        for tabs in (space.centre, space.left, space.right, space.results):
            for number in (*range(1, tabs.count()), 0):
                self.until_settled(partial(tabs.setCurrentIndex, number))
        return [*figures, _milliseconds(self.longest_stall)]


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds > 0.02 else f"{seconds * 1000:.1f} ms"


def window(models: Models) -> None:
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    application = start_qt()
    session = Session(models.folder)
    document, heat = session.document, session.space.heat

    def frames() -> Iterator[list[object]]:
        for name, path in models.paths("visqol_lattice_6092_ops", "10,000 ops").items():
            session.open(path)
            session.until_settled()
            found = session.graph_frames()
            yield [name, len(found), _milliseconds(statistics.median(found)), _milliseconds(max(found))]

    def heatmaps() -> Iterator[list[object]]:
        for name, path in models.paths("4096x4096", "16384x16384", "16384x16384 int8").items():
            session.open(path)
            session.until_settled()
            selection, times = document.display.selection, []
            for mode in heat.modes.buttons.values():
                session.until_settled(partial(document.display.select, Selection()))
                mode.click()
                times.append(
                    session.time(partial(document.display.select, selection), lambda: bool(heat.canvas.figures))
                )
            heat.modes.buttons["Zeros"].click()
            session.until_settled()
            heat.canvas.zoom_by(3)
            yield [name, *map(_milliseconds, [*times, seconds_of(heat.canvas.repaint)])]

    print_table("Graph frames while panning and zooming", ("Model", "Frames", "Median", "Slowest"), frames())
    print_table("First paint of a heatmap", ("Tensor", *heat.modes.buttons, "A zoom frame"), heatmaps())
    names = (
        "mediapipe_pose_detection_sparse",
        "visqol_lattice_6092_ops",
        "1,000 ops",
        "10,000 ops",
        "100 MB",
        "100 MB unstructured conv",
        "500 MB",
    )
    header = (
        "Model",
        "Open",
        "Findings",
        "Find",
        "Add a pass",
        "Check and cost",
        "Change an option",
        "Diff",
        "Longest stall",
    )
    print_table(
        "The window, seconds", header, ([name, *session.tour(path)] for name, path in models.paths(*names).items())
    )
    document.tasks.shut_down()
    application.quit()
