"""Runs the code in the docs, page by page and in order, and follows their links.

A python block that starts with "# NAME.py" is saved under that name, and any other is run. A text
block right after it has lines that it must print. In a console block each "$ " line must exit 0,
or as its "# exits N" says, and print the lines below it. In those lines "..." stands for anything.
"""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FINDINGS = ROOT / "docs" / "findings.md"
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)


def name_of(page):
    return str(page.relative_to(ROOT))


def assert_prints(printed, shown):
    for line in shown:
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert re.search(pattern, printed), f"{line!r} is not in:\n{printed}"


def run_python(project, code, shown):
    if named := re.match(r"# (\w+\.py)\n", code):
        project.write(named[1], code)
    else:
        assert_prints(project.run(project.write("block.py", code)), shown.splitlines())


def run_console(project, transcript, _):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for step in re.split(r"^\$ ", transcript, flags=re.M)[1:]:
        command, *shown = step.splitlines()
        done = subprocess.run(
            command,
            shell=True,
            cwd=project.folder,
            env=project.environment | {"PATH": path},
            capture_output=True,
            text=True,
        )
        status = int(command.partition("# exits ")[2] or 0)
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        assert_prints(done.stdout, shown)


def run_page(project, page):
    project.write("pyproject.toml", "[tool.diffcheck]\nexamples = 30\n")
    for language, text, shown in BLOCK.findall(page.read_text()):
        (run_python if language == "python" else run_console)(project, text, shown)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if p != FINDINGS and BLOCK.search(p.read_text())], ids=name_of
)
def test_page(project, page):
    run_page(project, page)


@pytest.mark.slow
def test_readme(project):
    run_page(project, ROOT / "README.md")
    assert "2 passed" in project.run("-m", "pytest", "test_swiglu.py")
    assert "PASSED swiglu / fused" in project.diffcheck("run", "test_swiglu.py")


@pytest.mark.slow
def test_the_readmes_first_report_is_that_of_the_example(project):
    pytest.importorskip("triton")
    shutil.copytree(ROOT / "examples" / "existing_tests", project.folder, dirs_exist_ok=True)
    printed = project.run("-m", "pytest", "--diffcheck", "-k", "test_mean", status=1)
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert_prints(printed, shown.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(BLOCK.findall(FINDINGS.read_text()))))
def test_a_findings_snippet_runs(project, number):
    """What it prints depends on the library's version, and on the processor."""
    code = BLOCK.findall(FINDINGS.read_text())[number][1]
    for module in re.findall(r"^(?:import|from) (\w+)", code, re.M):
        pytest.importorskip(module)
    if '"cuda"' in code and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    assert project.run(project.write("block.py", code))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_link_leads_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.M | re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert anchor in slugs, f"{file}#{anchor}"


def test_the_manual_stays_short():
    apart = ("architecture", "benchmarks", "findings")
    manual = [page for page in ROOT.glob("docs/*.md") if page.stem not in apart]
    assert sum(len(page.read_text().split()) for page in manual) < 13_000
