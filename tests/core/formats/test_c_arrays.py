import struct

import numpy as np
import pytest

from sparsescope import limits
from sparsescope.errors import ModelError
from sparsescope.formats import c_arrays, image_of, read
from sparsescope.formats.bundles import AmbiguousBundleError
from tests import nets
from tests.support import to_bytes

EVERY_BYTE = bytes(range(256)) + b'\\\\x1\\"?/*//\0001\x01a'
net = nets.Net()
MODEL = to_bytes(net.model(net.constant("all", np.frombuffer(EVERY_BYTE, np.uint8))))
OTHER = to_bytes(nets.one_fc(shape=(2, 2)))


def listed(spell="0x{:02x}".format, data=MODEL, ending="\n"):
    return ending.join("  " + "".join(f"{spell(x)}, " for x in data[n : n + 12]) for n in range(0, len(data), 12))


def array(body, declaration="unsigned char g_model[]"):
    return f"{declaration} = {{\n{body}\n}};\nunsigned int g_model_len = {len(MODEL)};\n"


def plain_or(escape, value):
    return "\\" + chr(value) if value in b"\\\"'?" else chr(value) if 32 <= value < 127 else escape.format(value)


def literals(spell, step):
    lines = ('"' + "".join(map(spell, MODEL[n : n + step])) + '"' for n in range(0, len(MODEL), step))
    return "const char g_model[] =\n" + " // more\n".join(lines) + ";"


XXD = array(listed().rstrip(", "))
FORMS = {
    "xxd": XXD,
    "upper case": array(listed("0X{:02X}U".format)),
    "micro's generator": '#include "m.h"\nalignas(16) ' + array(",".join(map(hex, MODEL))),
    "decimal": array(listed("{:3}".format)),
    "octal": array(listed("0{:o}".format)),
    "signed": array(listed(lambda x: x - 256 * (x > 127))),
    "casts": array(listed("(char) {:#x}".format)),
    "characters": array(listed(lambda x: "'" + plain_or("\\x{:x}", x) + "'")),
    "words": array(listed(hex, struct.unpack(f"<{len(MODEL) // 4}I", MODEL)), "const uint32_t g_model[]"),
    "attributes": array(listed(), 'A(16) char g_model[N] [[gnu::used]] __attribute__((section(".a,{"))) PROGMEM'),
    "comments": f"/* {array(listed(data=OTHER))} */ // it's {{\n" + array(listed(ending=' // "}, \n/* a, * */')),
    "other arrays": 'const char *labels[] = {"a", "//"}; int x[] = {1,2,3,4,5,6,7,8,9};\n' + XXD,
    "std::array": f"constexpr std::array<uint8_t, 9> g_model{{{{{listed()}}}}};",
    "macro": "#define g_model { \\\n" + listed(ending="\\\n") + "}\n",
    "hex strings": literals("\\x{:x}".format, 20),
    "octal strings": literals(lambda x: plain_or("\\{:03o}", x), 500),
    "short strings": literals(lambda x: plain_or("\\x{:x}", x), 1),
}


def opened(tmp_path, text, member=None, name="m.cc"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return read(tmp_path / name, member)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_spelling_gives_the_same_bytes(tmp_path, monkeypatch, form, encoding, newline):
    monkeypatch.setattr(c_arrays, "_STEP_BYTES", 100)
    model = opened(tmp_path, FORMS[form].replace("\n", newline).encode(encoding), "g_model")
    assert image_of(model).tobytes() == MODEL


def test_a_bare_list(tmp_path):
    assert image_of(opened(tmp_path, listed().encode("utf-8-sig"), name="m.INC")).tobytes() == MODEL


def test_one_of_several_models_must_be_named(tmp_path):
    text = XXD + array(listed(data=OTHER)) + array(listed(), "char last[]")
    with pytest.raises(AmbiguousBundleError, match="g_model, g_model#2, last"):
        opened(tmp_path, text)
    assert image_of(opened(tmp_path, text, "g_model#2")).tobytes() == OTHER


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no array in it starts like a model"),
        ("extern const unsigned char g_model[];", "open the source file that defines it"),
        ('INCBIN(model, "model.tflite");', "with INCBIN"),
        (XXD[:500], "g_model has no closing brace"),
        (array(listed(data=MODEL[:100])), "cut short or damaged"),
        (array(listed(data=MODEL[:20]) + "256"), 'element 20 of g_model is "256"'),
        (array(listed(data=MODEL[:20]) + "1 2, 3"), 'element 20 of g_model is "1 2"'),
        (array(listed(data=MODEL[:20]) + ", 3"), 'element 20 of g_model is ""'),
        (array(listed(data=MODEL[:20]) + "\n#if A\n1,"), "#if A"),
        (FORMS["hex strings"][:-1] + '"\\x100"', "an escape that is no byte"),
        (FORMS["hex strings"][:-1] + '"\\400"', "an escape that is no byte"),
    ],
    ids=range(11),
)
def test_bad_source_names_its_cause(tmp_path, text, cause):
    with pytest.raises(ModelError, match=cause):
        opened(tmp_path, text)


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BUNDLE_SECTIONS", 2)
    with pytest.raises(ModelError, match="3 models; the limit is 2"):
        opened(tmp_path, XXD * 3)
    monkeypatch.setattr(limits, "C_SOURCE_BYTES", 100)
    with pytest.raises(ModelError, match="the limit is 100"):
        opened(tmp_path, XXD)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["xxd", "characters", "comments", "octal strings", "hex strings"])
def test_mutated_source_opens_or_is_refused(tmp_path, form):
    rng, refused = np.random.default_rng(0), 0
    pieces = [b"", b"/*", b"*/", b"//", b"\\x", b"\\u", b"9" * 5000, *(bytes([x]) for x in b"\\\"'{},;-8\n\xff")]
    for _ in range(100):
        text = bytearray(FORMS[form].encode())
        for place in rng.integers(rng.choice([100, len(text)]), size=rng.integers(1, 4)):
            text[place : place + rng.integers(3)] = pieces[rng.integers(len(pieces))]
        try:
            opened(tmp_path, text)
        except ModelError:
            refused += 1
    assert 0 < refused < 100
