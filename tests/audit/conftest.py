import json

import pytest

from diffcheck.audit.grading import audit
from diffcheck.audit.job import Job
from diffcheck.audit.pairing import Pair
from diffcheck.settings import Settings
from tests.conftest import Project

from .files import LAYER


@pytest.fixture
def project(tmp_path):
    own = Project(tmp_path)
    own.environment["XDG_CACHE_HOME"] = str(tmp_path / ".cache")
    return own


@pytest.fixture
def audited(project, monkeypatch):
    """One audit in this process. Python code is given as text, and JSON as a dict."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", project.environment["XDG_CACHE_HOME"])

    def written(name, content):
        if isinstance(content, str):
            return project.write(f"{name}.py", content)
        return project.write(f"{name}.json", json.dumps(content))

    def run(solution, problem=LAYER, workloads=(), device="cpu", examples=20, folders=("", "")):
        lines = "\n".join(map(json.dumps, workloads))
        pair = Pair(
            "mine",
            written(f"{folders[0]}mine", solution),
            written(f"{folders[1]}task", problem),
            project.write("task.jsonl", lines) if lines else None,
        )
        settings = Settings(
            examples=examples, shrink_seconds=0.3, stop_at_first=True, state_dir=None
        )
        return audit(Job(pair, settings, None, device, 2**30))

    return run
