"""Narrow encodings, file permissions, other processes, and labels in any script."""

import errno
import io
import os
import pickle
import shutil
import stat
import subprocess
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager

import bayesanova as ba
from bayesanova.cli import main
from bayesanova.tables.export import render_table
from bayesanova.tables.fonts import fonts_for

FORMULA = "yield ~ variety + (1 | block / variety)"
LABELS = ["CO₂", "mg L⁻¹", "♀", "対照区", "Контроль", "Þórður", "\U00013000"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def oats():
    return ba.datasets.load("oats")


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_results_print_in_a_narrow_encoding(oats, encoding):
    oats = oats.rename(columns={"block": "区"})
    formula = FORMULA.replace("block", "区")
    results = [
        analysis(formula, oats) for analysis in (ba.classical_anova, ba.mixed_model, ba.anova)
    ]
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    with redirect_stdout(stream):
        print(*results, results[0].design, results[0].table, results[2].summary(), sep="\n")
        table = render_table(pd.DataFrame({"σ²": [1, 22]}, index=["区", "β"]))
    stream.seek(0)
    assert "sigma" in stream.read()
    assert [line.split()[0] for line in table.splitlines()[2:]] == ["\\u533a", "beta"]
    assert len(set(map(len, table.splitlines()))) == 1


@posix
def test_a_saved_fit_has_the_mode_of_a_new_file_or_of_the_old_one(oats):
    fit, path, other = ba.anova(FORMULA, oats, draws=10), Path("fit.nc"), Path("other")
    other.touch()
    fit.save(path)
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(0o600)
    fit.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("code", [errno.EPIPE, errno.EINVAL], ids=["POSIX", "Windows"])
def test_files_are_written_after_the_reader_of_a_pipe_has_gone(oats, code):
    class Closed(io.FileIO):
        def write(self, _):
            raise OSError(code, os.strerror(code))

    oats.to_csv("oats.csv")
    with Closed("pipe", "w") as pipe, redirect_stdout(pipe):
        assert main(["fit", "oats.csv", FORMULA, "--draws", "10", "--save", "fit.nc"]) == 0
    assert Path("fit.nc").exists()


def test_a_fit_can_be_pickled_after_its_pymc_model_is_built(oats):
    fit = ba.anova(FORMULA, oats, seed=1, draws=50)
    names, means = list(fit.pymc_model.named_vars), fit.means("variety")
    again = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(again.means("variety"), means)
    assert list(again.pymc_model.named_vars) == names


def test_first_fits_may_run_on_threads():
    # One thread stalls in importing scipy.linalg, while the other comes to one of its modules.
    script = """
import threading, time
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader
import bayesanova as ba

def stall(_, spec):
    if spec.name == "scipy.linalg":
        stalled.set()
        time.sleep(0.5)

SourceFileLoader.create_module, stalled = stall, threading.Event()
model = "y ~ (1 | g)", {"g": list("aabbcc"), "y": [1, 2, 4, 6, 8, 9]}
with ThreadPoolExecutor() as pool:
    first = pool.submit(lambda: ba.anova(*model, draws=10))
    stalled.wait(60)
    ba.mixed_model(*model), first.result()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_multiprocessing_backend_gives_the_serial_numbers(oats):
    def studies():
        data = oats.assign(root=oats["yield"] ** 0.5)
        plan = ba.layout(a=2, b=3, replicate=3).iloc[1:]
        sds = {"a": 1, "b": 1, "Residual": 1}
        return (
            ba.anova_many("~ variety + (1 | block)", data, ["yield", "root"], seed=1, draws=50),
            ba.power("~ a + (1 | b)", plan, sds, simulations=20, widths=False, seed=1),
        )

    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        found = studies()
    for one, other in zip(found, studies(), strict=True):
        pd.testing.assert_frame_equal(one, other)


@posix
def test_pytensor_gets_a_private_folder_where_there_is_no_home(tmp_path):
    code = "import bayesanova.engines.pymc, pytensor; print(pytensor.config.base_compiledir)"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTENSOR")}
    environment |= {"HOME": str(tmp_path / "none"), "TMPDIR": str(tmp_path)}
    folder = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert Path(folder.strip()).parent == tmp_path
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_pdftex_compiles_labels_in_any_script():
    table = render_table(pd.DataFrame({"x": 1.5}, index=LABELS), "latex")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("t.tex").write_text(f"{preamble}\n{table}\n\\end{{document}}", encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-draftmode", "t.tex"], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-800:]


def test_latex_sets_scripts_as_mathematics_and_draws_what_it_lacks():
    table = render_table(pd.DataFrame({"x": 1.5}, index=LABELS[:3]), "latex")
    definition, *lines = table.splitlines()
    assert "{♀}" in definition and r"\pdfliteral" in definition
    assert [line.split(" & ")[0].strip() for line in lines[4:7]] == [
        "CO${}_2$",
        r"mg L${}^{\mathrm{-1}}$",
        "♀",
    ]


# The first is missing from matplotlib's default font, but is in another that comes with it.
@pytest.mark.parametrize("label", ["ⓐ", "対照区"])
def test_pictures_find_an_installed_font(label, monkeypatch):
    if not fonts_for(frozenset(label)):
        pytest.skip("no font for it is installed")
    # As if the system's fonts had been installed after matplotlib listed its own.
    own = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    fonts_for.cache_clear()
    data = {label: np.repeat([label, "CO₂", "♀"], 2), "y": [1, 2, 4, 7, 3, 5]}
    figure = ba.classical_anova(f"y ~ `{label}`", data).plot_means(label)
    with warnings.catch_warnings(action="error", category=UserWarning):
        figure.savefig("means.png")
    fonts_for.cache_clear()
