"""How names and figures are worded, in the window, on the command line and in reports."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """Spell out control characters and undecodable bytes, which a terminal or a label would act on."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return ascii(char)[1:-1]


def shorten(text: str, width: int = 60) -> str:
    if len(text) <= width:
        return text
    head = width // 2
    return f"{text[:head]}…{text[head + 1 - width :]}"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units:
        if abs(value) < 999.5 or unit == units[-1]:
            break
        value /= 1000
    return f"{value:.3g} {unit}".rstrip()


def size(count: float) -> str:
    return _scaled(count, ("B", "KB", "MB", "GB", "TB"))


def amount(count: float) -> str:
    return _scaled(count, ("", "K", "M", "G", "T"))


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("µs", "ms", "s"))


def percent(share: float) -> str:
    """Whole percent, except that nothing rounds to exactly 0% or 100%."""
    if 0 < share < 0.005:
        return "<1%"
    if 0.995 <= share < 1:
        return ">99%"
    return f"{share:.0%}"


def dims(shape: Iterable[int]) -> str:
    return "×".join("?" if extent < 0 else str(extent) for extent in shape) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


def size_verdict(before: int, after: int, words: tuple[str, str] = ("smaller", "larger")) -> str:
    if before == after:
        return "same"
    if not before:
        return words[1]
    return f"{percent(abs(after - before) / before)} {words[after > before]}"
