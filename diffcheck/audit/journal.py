"""Keeps each result of a campaign as it comes, so that the next run can go on from there."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..errors import UsageError
from ..results import Result, Status
from ..run.files import installed, stamp
from ..run.gpus import has_gpu
from ..store.atomic import write_atomically
from .dependencies import dependencies, file_uses, variable_stamp
from .pairing import Pair

# Those that bear on any build or run. One that a solution's own code reads is kept with its result.
_VARIABLES: tuple[str, ...] = ("TORCH_", "TRITON_", "NVIDIA_TF32", "CUDA_HOME", "CUBLAS_", "NVCC_")
_VARIABLES += ("CUTLASS_DIR", "FLASHINFER_", "PYTHONPATH", "CXX", "CPATH")


class Journal:
    """A result is used again only while all that it loaded, `helpers` and `options` are unchanged.

    `outputs` are the files and folders that the campaign itself writes.
    """

    def __init__(
        self, folder: Path, helpers: Iterable[Path], options: object, outputs: Sequence[Path] = ()
    ) -> None:
        self._folder, self._outputs, self._started = folder, [folder, *outputs], time.time_ns()
        written = [path.absolute() for path in self._outputs]
        read = [f for f in helpers if not any(map(f.absolute().is_relative_to, written))]
        stamps = [(str(file), stamp(file)) for file in read]
        self._common = hashlib.sha256(ascii((stamps, options, _installation())).encode()).digest()

    def recalled(self, pair: Pair, dtype: str | None) -> Result | None:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            entry = json.loads(self._place(pair, dtype).read_bytes())
            result = Result.from_json(entry["result"])
            if (
                all(stamp(file) == then for file, then in entry["files"].items())
                and all(variable_stamp(name) == then for name, then in entry["variables"].items())
                and all(Path(f.reproducer).is_file() for f in result.failures if f.reproducer)
            ):
                return result
        return None

    def recorded(self, pair: Pair, dtype: str | None, audit: Callable[[], Result]) -> Result:
        with file_uses() as uses:
            result = audit()
        if result.interrupted or result.status == Status.SKIPPED:
            return result
        own = [file for file in (pair.solution, pair.problem, pair.workloads) if file]
        try:
            files, variables = dependencies(uses, own, self._outputs)
        except OSError:  # what it loaded is not known, so it is judged again next time
            return result
        stamps = {file: stamp(file) for file in sorted(files)}
        # Of a file that has changed meanwhile, it is not known which version was judged.
        if any(each and each[-1] > self._started for each in stamps.values()):
            return result
        entry = {"result": result.to_json(), "files": stamps}
        entry["variables"] = {name: variable_stamp(name) for name in sorted(variables)}
        try:
            write_atomically(self._place(pair, dtype), json.dumps(entry).encode())
            write_atomically(self._folder / ".gitignore", b"*\n")
        except UsageError as error:
            cause = str(error).rpartition(": ")[2]
            result.notes.append(f"results were not kept for a later run: {self._folder}: {cause}")
        return result

    def forget_errors(self, jobs: Iterable[tuple[Pair, str | None]]) -> None:
        """Once a campaign is complete: the next may not meet the cause, with no file changed."""
        for job in jobs:
            with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
                place = self._place(*job)
                if json.loads(place.read_bytes())["result"]["status"] == Status.ERROR:
                    place.unlink()

    def _place(self, pair: Pair, dtype: str | None) -> Path:
        key = hashlib.sha256(self._common + ascii((Path.cwd(), pair, dtype)).encode())
        return self._folder / f"{key.hexdigest()[:32]}.json"


def _installation() -> object:
    """Workers start with diffcheck and torch loaded, so no log shows those."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    return installed(), variables, has_gpu()
