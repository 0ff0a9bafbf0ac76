import os
import re
import shutil
import subprocess

import pytest

from interp.analysis import trace
from interp.formats.tflite.writer import write_tflite
from tests.analysis.support import HOSTILE, dense_chain, interp, saved, with_shifted_bias

SORT_BY_OWN = '<script>document.querySelectorAll("th button")[3].click()</script>'


@pytest.fixture(params=["dump", "float.tflite"])
def page(request, tmp_path):
    model = dense_chain(names=[HOSTILE, '"><img src=x>', "c", "d", "e"], spans=[3, 3, 0.4, 3, 3])
    trace(write_tflite(with_shifted_bias(model, 2))).save(tmp_path / "dump")
    saved(dense_chain(quantized=False), tmp_path / "float.tflite")
    name = "&b.tflite" if os.name == "nt" else "<b>.tflite"  # Windows forbids < in a name.
    path, html = saved(model, tmp_path / name), tmp_path / "report.html"
    result = interp(
        "compare", path, "--against", tmp_path / request.param, "--html", html, status=1
    )
    assert "\x1b" not in result.output
    return html


def test_the_page_is_self_contained_and_names_stay_text(page):
    text = page.read_text()
    assert (text.count("<script"), text.count("<img"), text.count("<b>")) == (1, 0, 0)
    assert not re.search(r'https?:|<link|@import|href="[^#]', text)
    assert "&lt;script&gt;alert(1)" in text
    assert text.count('<circle class="total"') - text.count('id="node-input"') == 5
    assert text.count('<svg class="bars"') == 5
    assert re.findall(r'id="node-(\d)" class="marked"', text) == ["2"]


@pytest.mark.parametrize("page", ["dump"], indirect=True)
def test_the_table_sorts_in_a_browser(page, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    page.write_text(page.read_text().replace("</body>", f"{SORT_BY_OWN}</body>"))
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert re.findall(r'<tr id="node-(\d)"', document) == list("20134")
