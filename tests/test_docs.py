"""Runs the code in the docs, page by page and in order.

A python block that starts with "# NAME.py" is saved under that name, and any other is run. In a
console block each "$ " line must exit 0, or as its "# exits N" says, and print the lines below it,
in which "..." stands for anything.
"""

import os
import re
import subprocess
import sysconfig

import pytest

PAGES = [
    "tutorial",
    "adding-an-operator",
    "backends",
    "scale",
    "references",
    "builders",
    "properties",
    "existing-tests",
    "low-bit",
    "selections",
    "search",
    "production",
    "audit",
    "speed",
]


def blocks(page, language):
    return re.findall(rf"^```({language})\n(.*?)^```", page.read_text(), re.M | re.S)


def run_python(project, code):
    if named := re.match(r"# (\w+\.py)\n", code):
        project.write(named[1], code)
    else:
        project.run(project.write("block.py", code))


def run_console(project, transcript):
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
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(pattern, done.stdout), f"{line!r} is not in:\n{done.stdout}"


@pytest.fixture(autouse=True)
def small_budget(project):
    project.write("pyproject.toml", "[tool.diffcheck]\nexamples = 30\n")


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_page(project, checkout, name):
    found = blocks(checkout / "docs" / f"{name}.md", "python|console")
    assert found
    for language, text in found:
        (run_python if language == "python" else run_console)(project, text)


@pytest.mark.slow
def test_readme(project, checkout):
    found = blocks(checkout / "README.md", "python")
    assert found
    for _, code in found:
        project.run(project.write("block.py", code))
