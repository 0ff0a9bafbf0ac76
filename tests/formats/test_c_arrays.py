import shutil
import subprocess
from pathlib import PurePath

import numpy as np
import pytest

from interp import BrokenModelError, Interpreter
from interp.formats.c_arrays import model_as_c
from interp.formats.loading import Source
from tests.support.shared import ROOT, shared

MODEL = (ROOT / "models/digits_bilstm.tflite").read_bytes()
HEX = ", ".join(f"0x{byte:02x}" for byte in MODEL)
WORDS = np.frombuffer(MODEL + bytes(-len(MODEL) % 4), "<u4")
FORMS = {
    "xxd": f"unsigned char m_tflite[] = {{\n  {HEX}\n}};\nunsigned int m_tflite_len = 9;\n",
    "xxd from a pipe": f"  {HEX}\n",
    "vendor": "/* Licence {1, 2} */\r\n#ifndef M_H\r\n#define ALIGN __attribute__((aligned(4)))\r\n"
    'namespace m {\r\nconst char* url = "http://a/{";\r\nconst int8_t sample[] = {1, -2};\r\n'
    f"const uint8_t g[] ALIGN =\r\n{{ // data\r\n{HEX.upper()}, /* end */ }};\r\n}}\r\n#endif",
    "signed decimals": f"const int8_t m[] = {{{str(np.frombuffer(MODEL, 'i1').tolist())[1:-1]}}};",
    "words": f"const uint32_t m[] = {{{','.join(f'{word:#x}UL' for word in WORDS)}}};",
    "strings": 'const char m[] =\n"'
    + "".join(f"\\{byte:03o}" + '"\n"' * (k % 20 == 0) for k, byte in enumerate(MODEL))
    + '";',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_a_model_opens_from_c_source(tmp_path, form, encoding):
    (tmp_path / "model.cc").write_bytes(FORMS[form].encode(encoding))
    assert Source.from_path(tmp_path / "model.cc").content.rstrip(b"\0") == MODEL.rstrip(b"\0")


def test_a_firmware_header_runs():
    model = Interpreter(shared("firmware/models/model_as_c_array.h"))
    (detail,) = model.get_input_details()
    (output,) = model.run(np.zeros(detail["shape"], detail["dtype"])).values()
    assert len(set(output.flat)) == 1  # SOFTMAX of equal values.


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extern const unsigned char m[];", "open the file that defines it"),
        (FORMS["xxd"][:5000], "cut short"),
        (FORMS["xxd"].replace("\n}", ", 0x100\n}"), "'0x100', which is not a byte"),
        (FORMS["xxd"] + FORMS["xxd"].replace("\n}", ", 1\n}"), "holds 2 models"),
    ],
    ids=["declaration", "cut short", "not a byte", "two models"],
)
def test_unusable_source_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "model.h").write_text(text)
    with pytest.raises(BrokenModelError, match=message):
        Source.from_path(tmp_path / "model.h")


@pytest.mark.parametrize("name", ["2 int*/.c", "model.cc", "model.h"])
def test_written_source_compiles_and_reads_back(tmp_path, name):
    path = tmp_path / name.replace("/", "")
    path.write_text(model_as_c(MODEL, PurePath(path.name)))
    assert Source.from_path(path).content == MODEL
    if not shutil.which("gcc"):
        pytest.skip("there is no C compiler")
    subprocess.run(["gcc", "-fsyntax-only", path], check=True)
