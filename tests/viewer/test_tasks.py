import threading

from PySide6.QtCore import QObject

from sparsescope_viewer.state.tasks import Tasks


def test_what_a_result_sets_off_waits_until_it_is_drawn_and_the_users_work_does_not(qtbot):
    owner, may_draw, ended = QObject(), threading.Event(), []
    tasks = Tasks(owner)

    def start(channel, work=lambda: None, **options):
        tasks.start(channel, work, lambda _: ended.append(channel), **options)

    def follow(_):
        start("findings")
        start("layout", may_draw.wait, is_urgent=True)
        ended.append("preview")

    tasks.start("preview", lambda: None, follow, is_urgent=True)
    try:
        qtbot.waitUntil(lambda: "preview" in ended)
        start("export")
        qtbot.waitUntil(lambda: "export" in ended)
        assert not tasks.is_running("findings")
    finally:
        may_draw.set()
    qtbot.waitUntil(lambda: not tasks.is_busy)
    assert ended == ["preview", "export", "layout", "findings"]
