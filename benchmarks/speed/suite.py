"""How many cases `pytest --diffcheck` judges in a given time, beside another checkout.

python -m benchmarks.speed.suite OTHER_CHECKOUT FOLDER [--seconds 380] -- PYTEST_ARGUMENT ...

Each runs in a copy of FOLDER, with an empty Triton cache. With `--together` both run at once.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parents[2]


def cases_judged(checkout: Path, options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        report, started = Path(folder, "report.json"), time.monotonic()
        path = os.pathsep.join([str(checkout.absolute()), os.environ.get("PYTHONPATH", "")])
        flags = [f"--diffcheck-total-seconds={options.seconds}", f"--diffcheck-json={report}"]
        flags += [f"--diffcheck-out={folder}/failures", "-p", "no:cacheprovider"]
        subprocess.run(
            [sys.executable, "-m", "pytest", "--diffcheck", *flags, *options.arguments],
            cwd=shutil.copytree(options.folder, Path(folder, "suite")),
            env=os.environ | {"PYTHONPATH": path, "TRITON_CACHE_DIR": folder},
            stdout=subprocess.DEVNULL,
            check=False,
        )
        results = json.loads(report.read_bytes())["results"]
    cases = sum(result["examples"] for result in results)
    statuses = dict(Counter(result["status"] for result in results))
    for result in (each for each in results if each["status"] in ("failed", "error")):
        print(f"{checkout}: {result['status']}: {result['test']['id']}")
    print(
        f"{checkout}: {cases} cases in {time.monotonic() - started:.0f} s, {statuses}", flush=True
    )
    return int(cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--seconds", type=float, default=380)
    parser.add_argument("--together", action="store_true")
    options = parser.parse_intermixed_args()
    with ThreadPoolExecutor(2 if options.together else 1) as threads:
        other, own = threads.map(cases_judged, (options.other, HERE), [options] * 2)
    print(f"{own / max(other, 1):.1f} times as many")


if __name__ == "__main__":
    main()
