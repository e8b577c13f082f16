"""A result as C source for a firmware build: an aligned array, and a header with what it takes to run it."""

import json
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from sparsescope import limits
from sparsescope.analysis.arena import arena_of
from sparsescope.errors import WriteError
from sparsescope.formats import Image, c_arrays
from sparsescope.formats.flat_builder import BUFFER_ALIGNMENT, Chunk
from sparsescope.model import Model
from sparsescope.model.entries import subgraph_entry
from sparsescope.model.graph import Bundle
from sparsescope.pipeline import Result
from sparsescope.targets.micro_memory import aligned
from sparsescope.targets.micro_resolver import resolver_method
from sparsescope.text import size

# Only a header that starts with this line is replaced without being named.
_HEADER_MARK = "// Written by Sparsescope beside the model's array, and replaced at each export."
_ARRAY_MARK = "// A TensorFlow Lite model, written by Sparsescope."
_ALIGNAS = ("#ifndef __cplusplus", "#include <stdalign.h>", "#endif")
_CHARACTERS_PER_BYTE = 6
_ROOM_FOR_OTHER_TEXT = 1 << 20


def is_c_file(path: Path) -> bool:
    return path.suffix.lower() in c_arrays.SOURCE_SUFFIXES + c_arrays.HEADER_SUFFIXES


def c_files(result: Result, path: Path) -> dict[Path, Image]:
    """A source file with its header, or a header that holds the array too. Raises WriteError."""
    require_nothing_lost(result.source, path)
    image, prefix = result.image(), _identifier(path.stem)
    if image.size * _CHARACTERS_PER_BYTE + _ROOM_FOR_OTHER_TEXT > limits.C_SOURCE_BYTES:
        raise WriteError(f"a model of {size(image.size)} is too large for a C array; end the name in .tflite")
    array = _array_name(result.source, path) or f"{prefix}_data"
    elements = c_arrays.elements(image.tobytes())
    guard = f"SPARSESCOPE_{prefix.upper()}_H"
    opening = [f"#ifndef {guard}", f"#define {guard}", ""]
    closing = [*_description(result.model, image.size, prefix), "", f"#endif  // {guard}"]
    if path.suffix.lower() in c_arrays.HEADER_SUFFIXES:
        definition = _definition("static const", array, elements, image.size)
        return {path: _joined(_ARRAY_MARK, *opening, *_ALIGNAS, "", *definition, "", *closing)}
    # The source does not include the header, since not every file name can stand in an #include.
    declaration = list(_declaration(array))
    definition = _definition("const", array, elements, image.size)
    return {
        path.with_suffix(".h"): _joined(_HEADER_MARK, *opening, *declaration, "", *closing),
        path: _joined(_ARRAY_MARK, *_ALIGNAS, "", *declaration, "", *definition),
    }


def require_nothing_lost(source: Model, path: Path) -> None:
    """Raises WriteError if writing C to `path` would replace other models, or a header that is someone else's."""
    bundle = _bundle_at(source, path)
    if bundle and len(bundle.members) > 1:
        raise WriteError(f"{path.name} holds other models too, which would be lost; choose another name")
    if path.suffix.lower() in c_arrays.SOURCE_SUFFIXES:
        _require_ours(path.with_suffix(".h"))


def _bundle_at(source: Model, path: Path) -> Bundle | None:
    """The file that the source was picked from, if that is `path`."""
    bundle = source.origin.bundle if source.origin else None
    return bundle if bundle and bundle.path == path.resolve() else None


def _identifier(stem: str) -> str:
    """It only ever starts a name, so it may be a keyword."""
    words = re.findall(r"[A-Za-z0-9]+", stem)
    if not stem.isascii():  # names in other scripts must still differ
        words.append(f"{zlib.crc32(ascii(stem).encode()):08x}")
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def _array_name(source: Model, path: Path) -> str | None:
    """An array that is written over keeps its name, which the firmware already uses."""
    bundle = _bundle_at(source, path)
    return bundle.member if bundle and bundle.kind == "c" else None


def _require_ours(header: Path) -> None:
    try:
        is_foreign = header.is_file() and _HEADER_MARK.encode() not in _first_line(header)
    except OSError as error:
        raise WriteError(f"cannot write {header}: {error.strerror or error}") from error
    if is_foreign:
        raise WriteError(
            f"the array's header would replace {header}, which is not the header of an earlier export; "
            "remove it or choose another name"
        )


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(2 * len(_HEADER_MARK))


def _joined(*lines: str | bytes) -> Image:
    chunks: list[Chunk] = [part for line in lines for part in (line.encode() if isinstance(line, str) else line, b"\n")]
    return Image(chunks, sum(map(len, chunks)))


def _declaration(array: str) -> Iterator[str]:
    yield from ("#ifdef __cplusplus", 'extern "C" {', "#endif")
    yield f"extern const unsigned char {array}[];"
    yield f"extern const unsigned int {array}_len;"
    yield from ("#ifdef __cplusplus", "}", "#endif")


def _definition(storage: str, array: str, elements: bytes, length: int) -> list[str | bytes]:
    return [
        f"alignas({BUFFER_ALIGNMENT}) {storage} unsigned char {array}[] = {{",
        elements.removeprefix(b"\n"),
        "};",
        f"{storage} unsigned int {array}_len = {length};",
    ]


def _description(model: Model, length: int, prefix: str) -> Iterator[str]:
    macro, arena = prefix.upper(), arena_of(model)
    yield from (f"#define {macro}_DATA_SIZE {length}", "")
    yield "// For TFLite Micro's reference kernels, in an array aligned to 16 bytes. Optimized kernels may need more."
    if arena.uncounted:
        yield f"// Not counted: {', '.join(map(_quoted, arena.uncounted))}"
    # Rounded up, since Micro leaves the unaligned end of an arena unused.
    yield f"#define {macro}_ARENA_SIZE {aligned(arena.needed)}"
    yield "// An estimate for 32-bit pointers."
    yield f"#define {macro}_ARENA_SIZE_32_BIT {aligned(arena.needed_on_device)}"
    yield from _ports(model, macro)
    yield from _registration(model, prefix)


def _ports(model: Model, macro: str) -> Iterator[str]:
    entry = subgraph_entry(model)
    for side, ports in (("INPUT", entry.inputs), ("OUTPUT", entry.outputs)):
        for number, (name, tensor) in enumerate(ports):
            port = f"{macro}_{side}{number}"
            yield from ("", f"// {_quoted(name)}: {tensor.dtype} {list(tensor.shape)}")
            yield f"#define {port}_ELEMENTS {tensor.elements}"
            if tensor.is_quantized and tensor.scale_count == 1 and math.isfinite(tensor.step[0]):
                scale, zero_point = tensor.step
                yield f"#define {port}_SCALE {scale:.8e}f"
                yield f"#define {port}_ZERO_POINT ({zero_point})"


def _registration(model: Model, prefix: str) -> Iterator[str]:
    """A template, so that the header needs none of Micro's, whose paths differ from one SDK to the next."""
    kinds = {(op.kind, op.label): resolver_method(op) for op in model.ops.values()}
    methods = sorted(filter(None, kinds.values()))
    count = f"{prefix.upper()}_OP_COUNT"
    yield from ("", f"#define {count} {len(kinds)}")
    for (_, label), method in kinds.items():
        if method is None:
            yield f"// TFLite Micro has no kernel for {_quoted(label)}. It is counted, but you must register it."
    yield from ("", "#ifdef __cplusplus", 'extern "C++" {')
    yield f"// Takes a tflite::MicroMutableOpResolver<{count}>, and returns a TfLiteStatus."
    yield "template <typename Resolver>"
    yield f"auto {prefix}_register_ops(Resolver& resolver) -> decltype(resolver.{(methods or ['AddAbs'])[0]}()) {{"
    yield from (f"  if (auto failure = resolver.{method}()) return failure;" for method in methods)
    yield from ("  return {};", "}", "}", "#endif")


def _quoted(text: str) -> str:
    """Printable ASCII between quotes, which can neither end a comment's line nor continue it."""
    return json.dumps(text)
