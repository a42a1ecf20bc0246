"""`run -n`: the same checks as pytest items under xdist, apart from the user's pytest set-up."""

import contextlib
import dataclasses
import io
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from ..errors import DiffcheckError
from ..plugin.items import SETTINGS
from ..results import Result
from ..settings import Settings
from .targets import Selection, select

_REQUEST = "DIFFCHECK_REQUEST"
_TEST_FILE = f"from {__name__} import requested\n\n__diffcheck__ = requested()\n"


def run_in_parallel(
    selection: Selection,
    settings: Settings,
    processes: str,
    total: int,
    add: Callable[[Result], None],
) -> None:
    received = 0

    class Listener:
        def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
            nonlocal received
            if parcel := getattr(report, "diffcheck", None):
                received += 1
                add(Result.from_json(json.loads(parcel["result"])))

    request = json.dumps([dataclasses.asdict(selection), dataclasses.asdict(settings)])
    variables = {_REQUEST: request, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables |= {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}
    printed = io.StringIO()
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, variables):
        folder = Path(name)
        (folder / "pytest.ini").write_text("[pytest]\n")
        (folder / "test_diffcheck_run.py").write_text(_TEST_FILE)
        options = [
            name,
            "-c",
            str(folder / "pytest.ini"),
            "--noconftest",
            "--assert=plain",
            "--tb=short",
        ]
        options += ["-n", processes, f"--maxprocesses={total}", "--dist=worksteal", "--capture=no"]
        for plugin in ("xdist.plugin", "diffcheck.plugin", __name__, "no:cacheprovider"):
            options += ["-p", plugin]
        with contextlib.redirect_stdout(printed):
            status = pytest.main(options, plugins=[Listener()])
    if status == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    if received < total:
        raise DiffcheckError(
            f"only {received} of {total} checks reported back:\n{printed.getvalue()[-3000:]}"
        )


def _request(part: int) -> dict[str, Any]:
    fields = json.loads(os.environ[_REQUEST])[part]
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }


def pytest_configure(config: pytest.Config) -> None:
    config.stash[SETTINGS] = Settings(**_request(1))


def requested() -> list[Any]:
    return select(Selection(**_request(0)))[0]
