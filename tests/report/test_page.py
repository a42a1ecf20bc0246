"""The HTML page, in a real browser where there is one."""

import dataclasses
import html
import json
import os
import re
import shutil
import subprocess

import pytest

from diffcheck import Report
from diffcheck.report.html import page
from diffcheck.results import Grade, Status
from tests.kernels import check, wrong_when

LONG = "conv_transposed_3D_asymmetric_input_square_kernel__strided_padded__grouped"
HOSTILE = "</td><script>document.title = 'ran'</script>"
# Each step does as a user would, and notes what is then on the screen.
STEPS = """<script>
const shown = () => [...document.querySelectorAll("tbody")].filter((each) => each.offsetHeight);
const column = (n) => shown().map((each) => each.rows[0].cells[n].textContent);
const click = (name) =>
  [...document.querySelectorAll("th")].find((each) => each.textContent === name).click();
const seen = { first: column(0), heights: shown().map((each) => each.offsetHeight) };
seen.widths = [...shown()[0].rows[0].cells].map((each) => each.offsetWidth);
click("problem"); seen.by_name = column(2);
click("cases"); click("cases"); seen.by_cases = column(6);
search.value = "PROBLEM_49 grouped"; search.dispatchEvent(new Event("input"));
seen.searched = column(1);
search.value = ""; document.querySelector("[value='less precise']").click();
seen.ticked = column(0);
shown()[0].querySelector("button").click(); seen.opened = shown()[0].innerText;
document.body.textContent = JSON.stringify(seen);
</script></body>"""


def campaign(count):
    (failed,) = check("softmax", wrong_when(lambda x: x.shape[-1] > 5), stop_at_first=True).results
    (passed,) = check("softmax", wrong_when(lambda x: False), examples=10).results
    results = []
    for n in range(count):
        grade = list(Grade)[n % 5]
        names = {
            "operator": f"{n}_{LONG}",
            "implementation": f"level_1_problem_{n}_sample_0_kernel",
        }
        own = passed if grade == Grade.HELD else failed
        results.append(dataclasses.replace(own, **names, grade=grade, audit={}, examples=7 * n))
    return Report(results)


def rendered(source, folder):
    browser = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    (file := folder / "page.html").write_text(source)
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += ["--disable-component-update", "--disable-sync", "--window-size=1400,900"]
    flags += [f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *flags, file.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_names_and_messages_stay_text():
    report = campaign(2)
    report.results[0].implementation = HOSTILE
    report.results[1].status, report.results[1].reason = Status.ERROR, HOSTILE
    source = page(report)
    assert source.count("<script>") == 1 and source.count("&lt;script&gt;") == 2


@pytest.mark.slow
def test_its_own_script_runs_under_its_policy(tmp_path):
    assert "8 of 8 shown" in rendered(page(campaign(8)), tmp_path)


@pytest.mark.slow
def test_500_results_with_long_names_are_sorted_filtered_and_opened(tmp_path):
    source = re.sub("<meta http-equiv.*", "", page(campaign(500))).replace("</body>", STEPS)
    body = re.search("<body>(.*)</body>", rendered(source, tmp_path), re.S)[1]
    seen = json.loads(html.unescape(body))
    assert (seen["first"][0], seen["first"][-1]) == ("wrong at its own shape and values", "passed")
    assert min(seen["widths"][1:3]) > 300 and max(seen["heights"]) < 80
    assert [int(name.split("_")[0]) for name in seen["by_name"]] == list(range(500))
    assert seen["by_cases"][:2] == ["3,493", "3,486"]
    assert len(seen["searched"]) == 11 and all("problem_49" in x for x in seen["searched"])
    assert seen["ticked"] == ["less precise"] * 100
    assert "it passes at n=5" in seen["opened"]
