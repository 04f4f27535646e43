"""The compiler's cache and its failures, on a small kernel in a process of its own."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import bayesanova
from bayesanova.compiled import kernels
from bayesanova.linalg.batched import transfer

ROOT = str(Path(bayesanova.__file__).parents[1])
ENTRY = """
from bayesanova.compiled import Vector, kernel
from inner import OFFSET, scaled

@kernel
def pick(values: Vector, index: int) -> float:
    return scaled(values[index]) + OFFSET
"""
INNER = "from constants import OFFSET\ndef scaled(x):\n    return 2 * x\n"
SLOWER = "plain Python, which is much slower"
CALL = """
import sys, numpy, entry
print(entry.pick(numpy.arange(3.0), int(sys.argv[1])), "numba" in sys.modules)
"""


@pytest.fixture
def project(tmp_path):
    for name, text in {"entry": ENTRY, "inner": INNER, "constants": "OFFSET = 1\n"}.items():
        (tmp_path / f"{name}.py").write_text(text)
    return tmp_path


def start(script, *arguments, **settings):
    environment = os.environ | {"PYTHONPATH": ROOT, "BAYESANOVA_CACHE_DIR": "cache"} | settings
    command = [sys.executable, "-B", "-c", script, *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True)


def run(script, *arguments, **settings):
    return start(script, *arguments, **settings).communicate()


def test_code_is_compiled_once_and_again_when_a_function_that_it_calls_changes(project):
    output, log = run(CALL, "2")
    assert output == "5.0 False\n"
    assert log.count("\n") == 1 and "compiling" in log
    assert run(CALL, "2") == ("5.0 False\n", "")
    (project / "inner.py").write_text(INNER.replace("2 *", "3 *"))
    # Neither what Python prints as it starts nor the user's settings may reach the compiler.
    (project / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    (project / ".numba_config.yaml").write_text("disable_jit: 1")
    paths = os.pathsep.join([ROOT, str(project)])
    assert run(CALL, "2", PYTHONPATH=paths) == ("Welcome\n7.0 False\n", log)


def test_the_key_follows_a_constant_from_a_file_with_no_compiled_code(project):
    script = "import entry; print(entry.pick.key)"
    before = run(script)[0]
    (project / "constants.py").write_text("OFFSET = 2\n")
    assert before.startswith("pick_") and run(script)[0] not in ("", before)


@pytest.mark.parametrize("broken", ["numba", "llvmlite"])
def test_a_broken_library_leaves_plain_python_and_one_line(project, broken):
    (project / f"{broken}.py").write_text("raise ImportError('Not today.')")
    output, log = run(CALL + "print(entry.pick(numpy.arange(3.0), 0))", "2")
    assert output == "5.0 False\n1.0\n"
    assert log.count(SLOWER) == 1 and log.endswith("Not today.\n") and "Traceback" not in log


def test_forbidden_executable_memory_leaves_plain_python(project):
    forbid = """
import ctypes, sys
PR_SET_MDWE = 65
if sys.platform != "linux" or ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0):
    sys.exit()
"""
    output, log = run(forbid + CALL, "2")
    if not output + log:
        pytest.skip("this system cannot forbid executable memory")
    assert output == "5.0 False\n" and SLOWER in log and "executable memory" in log


def test_a_fit_its_means_and_its_report_need_neither_numba_nor_llvmlite():
    script = """
import sys
sys.modules["numba"] = sys.modules["llvmlite"] = None
import bayesanova as ba
data = {"g": list("aaabbb"), "n": [19, 20, 21, 38, 40, 42]}
for family in ("gaussian", "poisson"):
    fit = ba.anova("n ~ g", data, family=family, draws=50, chains=2, seed=1)
    print(*fit.means("g")["estimate"])
    fit.report(f"{family}.html")
"""
    output, log = run(script, PYTHONWARNINGS="ignore::UserWarning")
    assert log.count("\n") == 1 and SLOWER in log
    np.testing.assert_allclose(np.loadtxt(output.splitlines()), [[20, 40]] * 2, atol=1.5)
    assert all(
        "<img" in page.read_text("utf-8") for page in map(Path, ["gaussian.html", "poisson.html"])
    )


def test_bounds_can_be_checked_with_nowhere_to_keep_the_code(project):
    (project / "file").touch()
    script = CALL + "entry.pick(numpy.arange(3.0), 3)"
    output, log = run(script, "2", NUMBA_BOUNDSCHECK="1", BAYESANOVA_CACHE_DIR="file/cache")
    assert output == "5.0 False\n"
    assert "IndexError: entry.pick went outside an array" in log


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_compiler_that_would_never_finish(project):
    stall = """
import os, pathlib, sys, time
if "numba" in sys.modules:
    starting = pathlib.Path(__file__).with_name("starting")
    starting.write_text(str(os.getpid()))
    starting.rename(starting.with_name("child"))
    time.sleep(3600)
"""
    (project / "constants.py").write_text("OFFSET = 1" + stall)
    # A shell starts its background jobs with Ctrl-C ignored.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    parent = start(listen + CALL, "2")
    while not (project / "child").exists():
        assert parent.poll() is None
        time.sleep(0.02)
    parent.send_signal(signal.SIGINT)
    assert parent.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    with pytest.raises(ProcessLookupError):
        os.kill(int((project / "child").read_text()), 0)


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Records each call of a mock compiler, with an empty cache and nothing built."""
    calls = []

    def compile_apart(wanted):
        calls.append(wanted)
        return {each.key: b"object code" for each in wanted}

    monkeypatch.setattr(kernels, "compile_apart", compile_apart)
    monkeypatch.setattr(kernels, "BUILT", tmp_path / "built")
    monkeypatch.setenv("BAYESANOVA_CACHE_DIR", str(tmp_path / "cache"))
    return calls


def finds_code():
    return kernels.object_code([transfer]) == {transfer.key: b"object code"}


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_file_is_replaced(compiles, tmp_path, damage):
    assert finds_code()
    (stored,) = (tmp_path / "cache").glob("*.bin")
    stored.write_bytes(damage(stored.read_bytes()))
    assert finds_code() and finds_code()
    assert len(compiles) == 2


def test_a_full_disk_leaves_the_code_in_memory(compiles, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert finds_code()


def test_nothing_is_written_without_a_home_folder(compiles, tmp_path, monkeypatch):
    pwd = pytest.importorskip("pwd")
    for name in ("BAYESANOVA_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert finds_code()
    assert not list(tmp_path.iterdir())


def test_built_code_needs_neither_compiler_nor_cache(compiles, tmp_path):
    kernels.BUILT.mkdir()
    kernels.write(kernels.BUILT, transfer.key, b"object code")
    assert finds_code()
    assert not compiles and not (tmp_path / "cache").exists()


def test_code_for_another_processor_is_not_used(monkeypatch):
    here = transfer.key
    monkeypatch.setattr(kernels, "target", lambda: ("riscv64-unknown-linux-gnu", "generic", ""))
    assert kernels.Kernel(transfer.function).key != here


def test_an_update_of_macos_keeps_the_code(monkeypatch):
    def target(triple):
        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        return kernels.target.__wrapped__()

    assert target("arm64-apple-darwin24.6.0") == target("arm64-apple-darwin25.1.0")
    assert target("arm64-apple-darwin24.6.0") != target("x86_64-apple-darwin24.6.0")


def test_a_read_only_array_may_be_read_but_is_never_written():
    fixed, free, places = np.ones((2, 2)), np.zeros((2, 2)), np.arange(2)
    fixed.flags.writeable = False
    transfer(free, places, fixed, places, np.ones(2))
    with pytest.raises(ValueError, match="read-only"):
        transfer(fixed, places, free, places, np.ones(2))
    assert (free == 1).all() and (fixed == 1).all()


@pytest.mark.parametrize("target", [np.zeros((2, 2), np.float32), np.zeros(4), np.zeros((2, 2)).T])
def test_an_array_of_another_layout_is_refused(target):
    with pytest.raises(TypeError, match="C-contiguous 2-D array of float64"):
        transfer(target, np.arange(2), np.ones((2, 2)), np.arange(2), np.ones(2))


def test_the_build_finds_every_kernel_and_imports_only_what_it_installs():
    script = """
import pathlib, sys
from bayesanova.compiled import kernels
kernels.compile_apart = lambda wanted: {each.key: b"" for each in wanted}
kernels.build(pathlib.Path("built"))
print(*{"pandas", "scipy", "narwhals", "pyarrow", "threadpoolctl", "rich"} & set(sys.modules))
import bayesanova.engines.gibbs.run, bayesanova.engines.gibbs.sweep.chains
print(*(each for each in kernels.KERNELS if not pathlib.Path(f"built/{each.key}.bin").exists()))
"""
    assert run(script) == ("\n\n", "")
