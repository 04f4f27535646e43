"""A file is replaced whole or not at all, whatever goes wrong."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from bayesanova import AnovaError
from bayesanova.files import write_whole


@pytest.fixture
def target(tmp_path):
    (tmp_path / "fit[1].nc").write_text("old")
    return tmp_path / "fit[1].nc"


def assert_alone(target, text):
    assert target.read_text() == text and list(target.parent.iterdir()) == [target]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(target, mode, monkeypatch):
    target.chmod(mode)
    os.utime(target, (0, 0))
    meanwhile = []
    monkeypatch.setattr(os, "fsync", lambda file: meanwhile.append(os.fstat(file).st_mode))
    write_whole(target, lambda: b"new")
    assert_alone(target, "new")
    assert list(map(stat.S_IMODE, [*meanwhile, target.stat().st_mode])) == [0o600, mode]
    assert target.stat().st_mtime > 0


def test_content_that_cannot_be_made_leaves_the_old_file_alone(target):
    with pytest.raises(ZeroDivisionError):
        write_whole(target, lambda: bytes(1 // 0))
    assert_alone(target, "old")


def test_a_missing_folder_is_refused_before_the_content_is_made():
    with pytest.raises(AnovaError, match="folder that exists"):
        write_whole("nowhere/fit.nc", pytest.fail)


def test_the_longest_name_can_be_written(tmp_path):
    write_whole(path := tmp_path / ("n" * (255 if os.name == "posix" else 100)), lambda: b"new")
    assert_alone(path, "new")


def test_what_a_kill_leaves_is_in_plain_sight_and_goes_with_the_next_write(target):
    script = """
import os, sys
from bayesanova.files import write_whole
os.fsync = lambda _: os._exit(9)
write_whole(sys.argv[1], lambda: b"half")
"""
    assert subprocess.run([sys.executable, "-c", script, target]).returncode == 9
    (left,) = set(target.parent.iterdir()) - {target}
    assert left.name.startswith(target.name) and left.suffix == ".partial"
    assert target.read_text() == "old"
    write_whole(target, lambda: b"new")
    assert_alone(target, "new")


def test_a_write_survives_another_of_the_same_file(target, monkeypatch):
    def interrupt(*arguments):
        monkeypatch.setattr(Path, "replace", replace)
        write_whole(target, lambda: b"second")
        replace(*arguments)

    replace = Path.replace
    monkeypatch.setattr(Path, "replace", interrupt)
    write_whole(target, lambda: b"first")
    assert_alone(target, "first")


def test_a_file_that_windows_holds_open_is_to_be_closed(target, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    if os.name != "nt":
        monkeypatch.setattr(Path, "replace", refuse)
    with target.open(), pytest.raises(AnovaError, match=r"open in another program.*Close it"):
        write_whole(target, lambda: b"new")
    assert_alone(target, "old")
