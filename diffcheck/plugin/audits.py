"""One pytest item for each solution of a campaign."""

import time
from pathlib import Path
from typing import Any

import pytest

from ..audit.auditors import Auditors
from ..audit.campaign import Campaign
from ..audit.job import Job
from ..engine.status import decide
from ..errors import DiffcheckError, UsageError
from ..results import Result
from ..run.runner import Unavailable
from .gathering import outbox_of
from .options import settings_for_call
from .verdicts import conclude

_AUDITORS = pytest.StashKey[Auditors]()


def _auditors_of(config: pytest.Config) -> Auditors:
    if _AUDITORS not in config.stash:
        # xdist numbers one machine's workers in a row, so they take its GPUs in turn.
        number = getattr(config, "workerinput", {}).get("workerid", "").removeprefix("gw")
        config.stash[_AUDITORS] = Auditors(int(number) if number.isdecimal() else 0)
        config.add_cleanup(config.stash[_AUDITORS].close)
    return config.stash[_AUDITORS]


def audit_items(collector: pytest.Collector, name: str, campaign: Campaign) -> list[pytest.Item]:
    outbox_of(collector.config)  # it has to see their set-up
    campaign = campaign.in_folder(collector.path.parent)
    try:
        jobs = campaign.jobs()
    except UsageError as error:
        raise collector.CollectError(f"{name}: {error}") from None
    make: Any = Audit.from_parent
    return [
        make(collector, name=f"{name}[{campaign.name_of(job)}]", job=job, campaign=campaign)
        for job in jobs
    ]


class Audit(pytest.Item):
    def __init__(self, *, job: Job, campaign: Campaign, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._job, self._campaign = job, campaign
        self.add_marker("diffcheck")

    def before_running(self, setup: pytest.TestReport) -> Result:
        result = self._job.unstarted()
        if setup.skipped:
            said = setup.longrepr[-1] if isinstance(setup.longrepr, tuple) else "not run"
            return decide(result, (), Unavailable(said.removeprefix("Skipped: ")))
        return decide(result, (), DiffcheckError("its set-up failed")) if setup.failed else result

    def runtest(self) -> None:
        campaign, started = self._campaign, time.monotonic()
        settings = settings_for_call(self.config, self, str(self.path), campaign.settings)
        job = campaign.timed(self._job._replace(settings=settings), started)
        conclude(self, _auditors_of(self.config).audit(job))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
