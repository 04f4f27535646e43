"""Runs one pickled job for `timing.time_python`."""

import csv
import pickle
import sys
import time
import warnings
from pathlib import Path

import numpy as np


def _peak_bytes() -> float:
    """Linux only. `getrusage` would count the peak of the process that started this one."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((1024 * int(x.split()[1]) for x in lines if x.startswith("VmHWM")), float("nan"))


def work(folder: Path, repeats: int) -> None:
    warnings.simplefilter("ignore")
    setup, arguments = pickle.loads((folder / "job").read_bytes())
    job = setup(*arguments)
    (folder / "started").touch()
    for call in range(repeats + 1):
        start = time.perf_counter()
        result = job.call(call + 1)
        seconds = time.perf_counter() - start
        peak = _peak_bytes()
        if job.sigma:
            sigma = np.asarray(job.sigma(result))
            chain = np.repeat(np.arange(len(sigma)), sigma.shape[1])
            table = np.column_stack([chain, sigma.reshape(len(chain), -1)])
            np.savetxt(folder / f"draws-{call}.csv", table, delimiter=",")
        remark = job.remark(result) if job.remark else ""
        with (folder / "calls.csv").open("a", newline="") as calls:
            csv.writer(calls).writerow([seconds, peak, remark])
        del result


if __name__ == "__main__":
    work(Path(sys.argv[1]), int(sys.argv[2]))
