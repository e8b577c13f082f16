"""Models in C source: arrays of numbers and string literals. Nothing is compiled, and no macro is expanded."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from sparsescope import limits
from sparsescope.errors import ModelError
from sparsescope.formats.reader import schema_of
from sparsescope.progress import checkpoint
from sparsescope.sparse.layout import Array
from sparsescope.text import printable, shorten

SOURCE_SUFFIXES = (".cc", ".cpp", ".cxx", ".c")
HEADER_SUFFIXES = (".h", ".hpp", ".hh")
SUFFIXES = (*SOURCE_SUFFIXES, *HEADER_SUFFIXES, ".inc", ".ino")

# No pattern here backtracks, so that each takes time in proportion to the text.
_STRING = rb'"(?:[^"\\\n]++|\\.)*+"?'
_CHARACTER = rb"'(?:[^'\\\n]|\\.[0-9a-fA-F]{0,2})'"
_COMMENT_OR_LITERAL = re.compile(rb"//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?|%b|%b" % (_STRING, _CHARACTER))
_STRINGS_OR_BRACE = re.compile(rb"%b(?:\s*+%b)*+|\{" % (_STRING, _STRING))
_FIRST_ELEMENTS = re.compile(rb'(?:[^,{};"]*+,){8}')
_NUMBER = re.compile(rb"\s*+(?:\([\w\s:]++\)\s*+)?([-+]?)\s*+(0x[0-9a-f]{1,16}|0b[01]{1,64}|[0-9]{1,22})[ul]*+\s*+")
_ODD_HEX_ESCAPE = re.compile(rb"\\x(?![0-9a-fA-F]{2}(?![0-9a-fA-F]))([0-9a-fA-F]++)")
_BAD_ESCAPE = re.compile(rb"""\\(?!x[0-9a-fA-F]{2}(?![0-9a-fA-F])|[0-3]|[4-7](?![0-7]{2})|[abfnrtv'"\n])""")
_ATTRIBUTE = re.compile(rb"\[\[[^\]]*\]\]")
_ARRAY_NAME, _ANY_NAME = re.compile(rb"\b([A-Za-z_]\w*+)\s*+\["), re.compile(rb"\b[A-Za-z_]\w*+")
_LONGEST_DECLARATION = 400
_ELEMENT_BYTES = (1, 2, 4, 8)
_STEP_BYTES = 1 << 20
_BYTES_PER_LINE = 16

Reader = Callable[[], bytes]


def models(source: Array) -> list[tuple[str, Reader]]:
    """The name of each array that starts like a model, with a function that gives its bytes."""
    # Without its NULs, the UTF-16 that PowerShell's `>` writes is the same text.
    text = source.tobytes().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\\\n", b"")
    text = _COMMENT_OR_LITERAL.sub(_simplified, text)
    found = []
    for model in _models(text):
        found.append(model)
        limits.require_at_most(len(found), limits.BUNDLE_SECTIONS, "models")
    if not found:
        raise ModelError(f"no array in it starts like a model; {_advice(text)}")
    return found


def elements(data: bytes) -> bytes:
    """What goes between the braces of an array that holds these bytes."""
    spellings = np.array([b" 0x%02x," % value for value in range(256)])
    text = spellings[np.frombuffer(data, np.uint8)].view(np.uint8)
    text[:: _BYTES_PER_LINE * spellings.itemsize] = ord("\n")
    return text.tobytes()


def _simplified(match: re.Match[bytes]) -> bytes:
    """A comment becomes a space and a character its number, since either may hold a comma or a brace."""
    checkpoint()
    token = match[0]
    if token.startswith(b"'"):
        with suppress(ModelError):
            return b"%d" % _unescaped(token[1:-1])[0]
    return b" " if token.startswith(b"/") else token


def _models(text: bytes) -> Iterator[tuple[str, Reader]]:
    if width := _element_bytes(text, 0):  # a bare list, made to be included between braces
        yield "array", partial(_numbers, "the array", text, 0, len(text), width)
    position = 0
    while match := _STRINGS_OR_BRACE.search(text, position):
        checkpoint()
        start, position = match.span()
        if text[start] == ord("{"):
            if width := _element_bytes(text, position):
                name, end = _name_before(text, start), text.find(b"}", start)
                yield name, partial(_numbers, name, text, position, end, width)
                position = max(position, end)
        elif _spells_a_model(text[start : min(position, start + _LONGEST_DECLARATION)]):
            yield _name_before(text, start), partial(_strings, match[0])


def _advice(text: bytes) -> str:
    if b"INCBIN" in text:
        return "it takes the model from a file with INCBIN, so open that file"
    if b"tensor_data0" in text:
        return "Edge Impulse's EON compiler leaves none, so export with that turned off"
    if b"extern" in text:
        return "if it only declares the array, open the source file that defines it"
    return "bytes 4 to 7 would spell TFL3 or CIR0"


def _name_before(text: bytes, start: int) -> str:
    before = text[max(0, start - _LONGEST_DECLARATION) : start]
    declaration = _ATTRIBUTE.sub(b" ", before.rpartition(b";")[2])
    names: list[bytes] = _ARRAY_NAME.findall(declaration) or _ANY_NAME.findall(declaration) or [b"array"]
    return names[-1].decode()


class _Spellings(dict[bytes, bytes]):
    """The bytes of each element, worked out once for each way that one is written. KeyError for any other text."""

    def __init__(self, width: int) -> None:
        self._width, self._values = width, 1 << 8 * width

    def __missing__(self, spelling: bytes) -> bytes:
        value = _number(spelling)
        if value is None or not -self._values // 2 <= value < self._values:
            raise KeyError(spelling)
        return self.setdefault(spelling, (value % self._values).to_bytes(self._width, "little"))


def _number(spelling: bytes) -> int | None:
    if match := _NUMBER.fullmatch(spelling.lower()):
        sign, digits = match.groups()
        with suppress(ValueError):
            return int(sign + digits, 8 if digits.isdigit() and digits.startswith(b"0") else 0)
    return None


def _element_bytes(text: bytes, start: int) -> int | None:
    """The size of an element at which the list that begins here starts like a model."""
    if match := _FIRST_ELEMENTS.match(text, start):
        first = match[0].split(b",")
        for width in _ELEMENT_BYTES:
            with suppress(KeyError):
                if schema_of(b"".join(map(_Spellings(width).__getitem__, first[: 8 // width]))):
                    return width
    return None


def _numbers(name: str, text: bytes, start: int, end: int, width: int) -> bytes:
    if end < 0:
        raise ModelError(f"it is cut short: {name} has no closing brace")
    parts: list[bytes] = []
    while start < end:
        checkpoint()
        comma = text.find(b",", start + _STEP_BYTES, end)
        spellings = text[start : end if comma < 0 else comma].split(b",")
        if comma < 0 and not spellings[-1].strip():
            spellings.pop()
        try:
            parts.append(b"".join(map(_Spellings(width).__getitem__, spellings)))
        except KeyError as error:
            place = sum(map(len, parts)) // width + spellings.index(error.args[0])
            problem = f"is {_quoted(error.args[0])}, which is no number of {8 * width} bits"
            raise ModelError(f"element {place:,} of {name} {problem}") from None
        start = end if comma < 0 else comma + 1
    return b"".join(parts)


def _spells_a_model(beginning: bytes) -> bool:
    whole_escapes = (
        beginning.rpartition(b"\\")[0].rstrip(b"\\") if len(beginning) == _LONGEST_DECLARATION else beginning
    )
    with suppress(ModelError):
        return schema_of(_strings(whole_escapes)) is not None
    return False


def _strings(literals: bytes) -> bytes:
    """Adjacent literals. A continued line parts them, since it is nothing, yet ends an escape."""
    plain = literals.replace(b"\\\\", b"\\134").replace(b'\\"', b"\\042")
    return _unescaped(b"\\\n".join(plain.split(b'"')[1::2]))


def _unescaped(text: bytes) -> bytes:
    """Python's escapes are C's, but that it lacks one for ? and takes exactly two hex digits."""
    text = text.replace(b"\\\\", b"\\134").replace(b"\\?", b"?")
    text = _ODD_HEX_ESCAPE.sub(lambda match: b"\\x" + match[1].lstrip(b"0").zfill(2), text)
    if bad := _BAD_ESCAPE.search(text):
        raise ModelError(f"a string in it has an escape that is no byte: {_quoted(text[bad.start() :][:6])}")
    return text.decode("unicode_escape").encode("latin-1")


def _quoted(text: bytes) -> str:
    return f'"{printable(shorten(text.strip().decode(errors="replace"), 40))}"'
