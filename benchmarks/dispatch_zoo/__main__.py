"""Checks each kernel that hides its fault behind dispatch conditions, at default settings.

python -m benchmarks.dispatch_zoo [NAME ...] [--seed N] [--repaired] [--specs]
"""

import argparse
import time

from .scoring import checked, selected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of kernels' names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repaired", action="store_true", help="their twins, which should pass")
    parser.add_argument("--specs", action="store_true", help="only those with a bundled operator")
    options = parser.parse_args()
    right = []
    for entry in selected(options.names, options.specs):
        started = time.monotonic()
        report = checked(entry, options.seed, options.repaired)
        right.append(report.passed if options.repaired else bool(report.failures))
        last = report.results[-1]
        print(
            f"{'right' if right[-1] else 'WRONG'} {entry.name}: {last.status} after "
            f"{last.examples} cases, in {time.monotonic() - started:.1f} s",
            flush=True,
        )
        print(f"{report}\n" * (options.repaired and not right[-1]), end="")
    print(f"{'passed' if options.repaired else 'caught'}: {sum(right)} of {len(right)}")


if __name__ == "__main__":
    main()
