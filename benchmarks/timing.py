"""Time one contender, in a process of its own and under a time cap.

A worker, in Python or R, makes its call several times. After call i it writes any draws of sigma
to `draws-i.csv`, and then appends the seconds and its peak memory to `calls.csv`. So whatever
finished before the cap is kept, and one estimator, ArviZ's, judges everyone's draws.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

HERE = Path(__file__).parent


class Job(NamedTuple):
    """`call(seed)` is timed. From its result, `sigma` takes draws shaped (chain, draw, row), and
    `remark` a few words for the table; neither is timed."""

    call: Callable[[int], Any]
    sigma: Callable[[Any], Any] | None = None
    remark: Callable[[Any], str] | None = None


@dataclass(frozen=True)
class Timing:
    """What was measured. `seconds` and `ess` are medians over the warm calls.

    absent: why there is no measurement, starting with "skipped" or "failed".
    capped: no call finished, so `seconds` is only a lower bound.
    """

    who: str
    seconds: float = float("nan")
    first: float | None = None
    ess: float | None = None
    peak_bytes: float | None = None
    remark: str = ""
    absent: str = ""
    capped: bool = False


def time_python(
    who: str,
    setup: Callable[..., Job],
    *arguments: Any,
    needs: Sequence[str] = (),
    repeats: int = 3,
    cap: float = 120,
    environment: Mapping[str, str] | None = None,
) -> Timing:
    """Time the job that `setup(*arguments)` returns: a first call, then `repeats` warm ones.

    `setup` is a module-level function. It runs untimed in the worker, and does its own imports.
    """
    if missing := [name for name in needs if find_spec(name) is None]:
        return Timing(who, absent=f"skipped: no {missing[0]}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(pickle.dumps((setup, arguments)))
        command = [sys.executable, "-m", "benchmarks.worker", folder, str(repeats)]
        return _collect(who, command, Path(folder), cap, environment)


def time_r(
    who: str,
    script: str,
    data: pd.DataFrame,
    *arguments: str,
    needs: Sequence[str] = (),
    repeats: int = 3,
    cap: float = 120,
    rscript: str = "Rscript",
) -> Timing:
    """Time `fit(seed)` of an R script in this folder; worker.R says what the script sees."""
    if missing := [name for name in needs if r_version(name, rscript) is None]:
        return Timing(who, absent=f"skipped: no {missing[0]}")
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        command = [rscript, str(HERE / "worker.R"), folder, str(repeats), str(HERE / script)]
        return _collect(who, [*command, *arguments], Path(folder), cap)


def time_command(
    who: str,
    command: Sequence[str],
    *,
    repeats: int = 3,
    cap: float = 120,
    environment: Mapping[str, str] | None = None,
) -> Timing:
    """Time a whole process: once, and then `repeats` more times."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        failure = _run(command, cap, environment)
        if failure is None:
            return Timing(who, cap, capped=True)
        if failure:
            return Timing(who, absent=failure)
        seconds.append(time.perf_counter() - start)
    return Timing(who, median(seconds[1:] or seconds), seconds[0] if repeats else None)


def r_version(package: str, rscript: str = "Rscript") -> str | None:
    """The version of an R package, or None if it or R is not installed."""
    if shutil.which(rscript) is None:
        return None
    command = [rscript, "-e", f"cat(format(packageVersion('{package}')))"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout or None


def smallest_ess(sigma: Any) -> float:
    """ArviZ's bulk ESS of the worst row, for draws shaped (chain, draw, row)."""
    from arviz_stats.base import array_stats

    rows = [row for row in np.moveaxis(np.asarray(sigma), -1, 0) if not np.isnan(row).all()]
    return min(float(array_stats.ess(row, method="bulk")) for row in rows)


def _run(command: Sequence[str], cap: float, environment: Mapping[str, str] | None) -> str | None:
    """None if the cap stopped the command; else why it failed, or "" if it did not."""
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        cwd=HERE.parent,
        env={**os.environ, **(environment or {})},
        start_new_session=True,
    ) as process:
        try:
            _, errors = process.communicate(timeout=cap)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.poll() is None:
                # The whole group, since peers start workers of their own.
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == 0:
        return ""
    print(errors, file=sys.stderr)
    return f"failed with status {process.returncode}"


def _collect(
    who: str,
    command: Sequence[str],
    folder: Path,
    cap: float,
    environment: Mapping[str, str] | None = None,
) -> Timing:
    if failure := _run(command, cap, environment):
        return Timing(who, absent=failure)
    if not (folder / "calls.csv").exists():
        started = folder / "started"
        if not started.exists():
            return Timing(who, absent="failed to start within the cap")
        return Timing(who, time.time() - started.stat().st_mtime, capped=True)
    calls = pd.read_csv(folder / "calls.csv", names=["seconds", "peak", "remark"])
    calls["remark"] = calls["remark"].astype(object).fillna("")
    warm = calls.iloc[1:] if len(calls) > 1 else calls
    files = [folder / f"draws-{call}.csv" for call in warm.index]
    ess = [smallest_ess(_read_draws(file)) for file in files if file.exists()]
    return Timing(
        who,
        float(warm["seconds"].median()),
        first=float(calls["seconds"].iloc[0]) if len(calls) > 1 else None,
        ess=median(ess) if ess else None,
        peak_bytes=float(calls["peak"].max()),
        remark=str(warm["remark"].iloc[-1]),
    )


def _read_draws(file: Path) -> Any:
    """A row for each draw, chain after chain; the first column is the chain."""
    table = np.loadtxt(file, delimiter=",", ndmin=2)
    return table[:, 1:].reshape(len(np.unique(table[:, 0])), -1, table.shape[1] - 1)
