"""Run the named workloads, or all of them, and print a Markdown table."""

import argparse
import importlib
import pkgutil
import sys

import benchmarks
from benchmarks.table import HEADER, Workload, machine


def workloads() -> dict[str, Workload]:
    """Every entry in the `WORKLOADS` of this package's modules."""
    found: dict[str, Workload] = {}
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name != "__main__":
            found |= getattr(importlib.import_module(f"benchmarks.{module.name}"), "WORKLOADS", {})
    return found


def main() -> int:
    """The exit status is 1 if a target was missed or bayesanova failed."""
    known = workloads()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no workload '{unknown[0]}'; choose from {', '.join(known)}")

    print(machine(), "", *HEADER, sep="\n", flush=True)
    verdicts = set()
    for name in options.names or known:
        for row in known[name](options.quick):
            print(row, flush=True)
            verdicts.add(row.verdict)
    return int(bool(verdicts & {"MISSED", "FAILED"}))


if __name__ == "__main__":
    sys.exit(main())
