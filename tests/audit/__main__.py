"""`python -m tests.audit`: the long tier, or some of its parts. The status is 1 after a fault."""

import argparse
import importlib
import os
import sys
import time

# Workers share the cores, and NUTS needs no C compiler. Both must be set before the imports.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")

from tests.audit.running import Audit
from tests.audit.sabotage import SABOTAGES

# Each is a module here, with a function `run` from an `Audit` to an `Outcome`.
PARTS = ("truth", "agreement", "survival", "samplers", "remedies")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", choices=PARTS, help="all of them by default")
parser.add_argument("--studies", type=int, default=300, help="how many to generate")
parser.add_argument("--first", type=int, default=0, help="the number of the first study")
parser.add_argument("--effort", type=float, default=1, help="multiplies the replicates or draws")
parser.add_argument("--jobs", type=int, default=2)
parser.add_argument("--sabotage", choices=list(SABOTAGES), help="put a fault in on purpose")
parser.add_argument("--analysis", action="append", default=[], help="for truth: only this one")
parser.add_argument("--question", action="append", default=[], help="for truth: only this one")
options = parser.parse_args()
names = tuple(range(options.first, options.first + options.studies))
chosen = tuple(options.analysis), tuple(options.question)
audit, faults = Audit(names, options.effort, options.jobs, options.sabotage, *chosen), []
for part in options.parts or PARTS:
    start = time.monotonic()
    outcome = importlib.import_module(f"tests.audit.{part}").run(audit)
    seconds = time.monotonic() - start
    print(f"## {part.capitalize()}, in {seconds:.0f} s\n\n{outcome.measured}\n", flush=True)
    faults += [f"{part}: {fault}" for fault in outcome.faults]
print(f"Faults: {len(faults)}", *faults, sep="\n")
sys.exit(bool(faults))
