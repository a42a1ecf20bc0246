"""A wheel built from a git URL, in an environment that holds only the required packages."""

import itertools
import shutil
import subprocess
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

SOURCES = ("diffcheck", "specs", "implementations", "pyproject.toml", "README.md", ".gitignore")


def committed_copy(checkout, folder):
    folder.mkdir()
    for name in SOURCES:
        copy = shutil.copytree if (checkout / name).is_dir() else shutil.copy
        copy(checkout / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run(["git", *identity, *command], cwd=folder, check=True, capture_output=True)
    return folder


def link_packages(requirements, site):
    """Stands in for downloading them, and whatever they require in turn."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        package = metadata.distribution(requirement.name)
        if package.files is None:
            pytest.skip(f"{requirement.name} was installed without a list of its files")
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).is_symlink():
                (site / top).symlink_to(package.locate_file(top))
        link_packages(package.requires or (), site)


def environment_with(requirements, folder):
    venv.create(folder, symlinks=True)
    link_packages(requirements, Path(sysconfig.get_path("purelib", "venv", {"base": folder})))
    return str(folder / "bin" / "python")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_installed_from_git_without_frameworks(project, checkout, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("installation")
    source = committed_copy(checkout, scratch / "source")
    required = tomllib.loads((source / "pyproject.toml").read_text())["project"]["dependencies"]
    python = environment_with(required, scratch / "venv")
    offline = ["--no-deps", "--no-index", "--quiet"]
    url = f"git+{source.as_uri()}"
    project.run("-m", "pip", "wheel", *offline, "--no-build-isolation", "-w", scratch, url)
    project.run("-m", "pip", "--python", python, "install", *offline, *scratch.glob("*.whl"))

    for name in ("specs/__init__.py", "implementations/__init__.py", "conftest.py"):
        project.write(name, "raise RuntimeError('this belongs to the user')")
    project.write("pytest.ini", "[pytest]\naddopts = --no-such-option\n")
    project.python = python
    options = ["--op", "cumsum", "--dtype", "BF16", "--examples", 20, "-n", 2]
    reports = ["--json", "report.json", "--html", "report.html"]
    printed = project.run(Path(python).with_name("diffcheck"), "run", *options, *reports)

    outcomes = {(result["backend"], result["status"]) for result in project.results().values()}
    assert {("numpy", "passed"), ("torch", "skipped"), ("jax", "skipped")} <= outcomes
    assert "pip install torch" in printed
    assert "pip install jax" in printed
    assert "cumsum" in (project.folder / "report.html").read_text()
    packaged = {path.name for path in (scratch / "venv").glob("lib/*/*/diffcheck/**/*.cu*")}
    assert packaged == {path.name for path in source.glob("**/*.cu*")}


@pytest.mark.slow
def test_reproducer_needs_only_numpy(project, tmp_path_factory):
    project.write_kernels()
    options = ["--examples", 30, "--json", "report.json"]
    project.diffcheck("run", "kernels.py::short", *options, status=1)
    reproducer = project.results()["short"]["failures"][0]["reproducer"]

    project.python = environment_with(["numpy"], tmp_path_factory.mktemp("bare"))
    assert "No module named" in project.run("-c", "import diffcheck", status=1)
    assert "expected" in project.run(reproducer, status=1)
    kernels = project.write_kernels(fixed=True)
    project.run(reproducer, status=0)
    kernels.unlink()
    project.run(reproducer, status=2)


def test_the_oldest_versions_that_are_tested_are_the_lower_bounds(checkout):
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    extras = {name: own for name, own in project["optional-dependencies"].items() if name != "dev"}
    needed = map(Requirement, itertools.chain(project["dependencies"], *extras.values()))
    bounds = {
        (r.name, Version(s.version)) for r in needed for s in r.specifier if s.operator == ">="
    }
    lines = (checkout / "constraints-oldest.txt").read_text().splitlines()[1:]
    pins = (line.removesuffix(".*").split("==") for line in lines)
    assert bounds == {(name, Version(version)) for name, version in pins}
