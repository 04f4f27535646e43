"""Writing a file so that no reader ever finds half of it."""

import errno
import glob
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path

from bayesanova.errors import AnovaError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_whole(path: str | PathLike[str], make: Callable[[], bytes]) -> None:
    """Write what `make` returns, with the permissions of any file that it replaces.

    The content is made in memory, since HDF5 crashes the process after a write to disk has failed.
    It may take long to make, so a path that cannot be written is refused first.
    """
    if not isinstance(path, str | PathLike):
        raise AnovaError(f"Give the path of the file to write, not {path!r}.")
    with _explained(path):
        target = Path(path).expanduser().resolve()
        if target.exists() and not target.is_file():
            raise AnovaError(f"Cannot write '{path}': it is a folder or a device. Name a file.")
        target.parent.stat()
        if not all(os.access(part, os.W_OK) for part in (target, target.parent) if part.exists()):
            raise PermissionError(errno.EACCES, "it is read-only, or its folder is")
    content = make()
    with _explained(path):
        # A long name leaves no room for an ending.
        stem = target.name[:50]
        for left_by_a_kill in target.parent.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * 8}.partial"):
            with suppress(OSError):
                left_by_a_kill.unlink()
        while not _swap_in(
            content, target.with_name(f"{stem}.{secrets.token_hex(4)}.partial"), target
        ):
            pass


def _swap_in(content: bytes, scratch: Path, target: Path) -> bool:
    """False if another writer of the same file took the scratch file for a leftover."""
    exists = target.exists()
    file = open(scratch, "xb", opener=partial(os.open, mode=0o600 if exists else 0o666))  # noqa: SIM115
    try:
        with file:
            file.write(content)
            file.flush()
            # Some disks admit only now that they are full.
            os.fsync(file.fileno())
        if exists and target.exists():
            _copy_permissions(target, scratch)
        try:
            scratch.replace(target)
        except PermissionError as error:
            raise AnovaError(
                f"Cannot write '{target}': it is open in another program, or is another user's. "
                "Close it, or choose another name."
            ) from error
    except FileNotFoundError:
        return False
    finally:
        scratch.unlink(missing_ok=True)
    return True


@contextmanager
def _explained(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = (
            "Make room for it, or choose another disk."
            if error.errno in _NO_ROOM
            else "Choose a file in a folder that exists and that you may write to."
        )
        raise AnovaError(f"Cannot write '{path}': {error.strerror or error}. {advice}") from error


def _copy_permissions(old: Path, new: Path) -> None:
    before, after = old.stat(), new.stat()
    # On Linux this copies the access list too. It also copies the times, which must be new.
    shutil.copystat(old, new)
    os.utime(new)
    if (before.st_uid, before.st_gid) != (after.st_uid, after.st_gid):
        try:
            os.chown(new, before.st_uid if os.geteuid() == 0 else -1, before.st_gid)
        except OSError:
            # The writer is not in the old group, and their own must not gain its rights.
            new.chmod(before.st_mode & ~stat.S_IRWXG)
