"""What a view asks of the shell, which alone has dialogs and knows where panels are."""

from PySide6.QtCore import QObject, Signal


class Requests(QObject):
    # What it is a picture of, and a function that writes it to a path on any thread.
    save_picture = Signal(str, object)
    save_tensor = Signal()
    open_data_file = Signal()
    open_data_folder = Signal()
    optimize = Signal()
    show_pipeline = Signal()
    show_check = Signal()
