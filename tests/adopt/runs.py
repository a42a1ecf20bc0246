"""Runs pytest on copies of the sample suites, as a user would."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.conftest import Project

SAMPLES = Path(__file__).parent / "samples"
EXAMPLE = Path(__file__).parents[2] / "examples" / "existing_tests"
_OUTCOME = re.compile(r"^(PASSED|FAILED|ERROR|XFAIL|XPASS) \S+?::(\S+)", re.MULTILINE)


@dataclass
class Run:
    """Tests are named as in their ids, without the file."""

    folder: Path
    printed: str
    outcomes: dict[str, str]
    results: dict[str, dict]

    def failure(self, test):
        assert self.outcomes[test] == "FAILED", self.printed
        return self.results[test]["failures"][0]

    def holds(self, test):
        """Whether it was searched, in more than its own rows, and passed."""
        result = self.results[test]
        assert (self.outcomes.get(test), result["status"]) == ("PASSED", "passed"), self.printed
        return result["coverage"]["judged"] > result["adopted"]["rows"]

    def listed_under(self, heading):
        """The indented lines after one of the summary."""
        found = re.search(f"^{re.escape(heading)}\n((?:  .*\n)+)", self.printed, re.MULTILINE)
        assert found, self.printed
        return [line.strip() for line in found[1].splitlines()]

    def source_at(self, place):
        return (self.folder / place["file"]).read_text().splitlines()[place["line"] - 1].strip()


def project_with(folder, *samples):
    project = Project(folder)
    project.write("pyproject.toml", '[tool.pytest.ini_options]\npythonpath = ["."]\n')
    shutil.copy(SAMPLES / "library.py", folder)
    for name in samples:
        shutil.copy(SAMPLES / f"{name}.py", folder / f"test_{name}.py")
    return project


def add_settings(project, *lines):
    with (project.folder / "pyproject.toml").open("a") as file:
        print(*lines, sep="\n", file=file)


def keep_small(project, **largest):
    """Triton's interpreter takes long over a large grid."""
    rules = (f"{name} = {{ max = {size} }}" for name, size in largest.items())
    add_settings(project, '[tool.diffcheck.tests."*"]', *rules)


def run_pytest(project, *words, status):
    report = project.folder / "report.json"
    report.unlink(missing_ok=True)
    # Annotations and colours would get between the lines that are read here.
    project.environment.pop("GITHUB_ACTIONS", None)
    usual = ["-m", "pytest", "-rpfEx", "--color=no"]
    if any(str(word).startswith("--diffcheck") for word in words):
        usual.append(f"--diffcheck-json={report}")
    printed = project.run(*usual, *words, status=status)
    short = printed.partition("short test summary info")[2]
    results = project.results() if report.exists() else {}
    return Run(
        project.folder,
        printed,
        {test: outcome for outcome, test in _OUTCOME.findall(short)},
        {test.partition("::")[2]: result for test, result in results.items()},
    )


def search(project, *words, examples=40, status=1):
    options = ["--diffcheck", f"--diffcheck-examples={examples}", "--diffcheck-seed=0"]
    return run_pytest(project, *options, *words, status=status)


def example_project(folder):
    ignored = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=ignored)
    project = Project(folder)
    project.environment.pop("TRITON_INTERPRET", None)  # the project chooses
    return project


def assert_the_examples_faults_are_found(folder, device):
    project = example_project(folder)
    if device == "cpu":
        project.environment["CUDA_VISIBLE_DEVICES"] = ""
        keep_small(project, rows=4, width=512)
    run = search(project, examples=50)
    assert "2 failed, 2 passed" in run.printed
    assert int(run.failure("test_mean")["parameters"]["width"]) > 64
    assert "values" in run.failure("test_softmax")["trigger"]
    assert run.holds("test_rms_norm")
    assert run.results["test_rms_norm"]["device"].startswith(device)
    (weak,) = run.listed_under("assertions that would accept all zeros from the kernel:")
    assert "x.softmax(-1), atol=0.5" in weak
