"""Writing a file so that no reader ever finds half of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from bayesanova.errors import AnovaError


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """A scratch path with the same name as `path`, which takes its place if all goes well."""
    if not isinstance(path, str | PathLike):
        raise AnovaError(f"Give the path of the file to write, not {path!r}.")
    try:
        target = Path(path).expanduser().resolve()
        if target.exists() and not target.is_file():
            raise AnovaError(f"Cannot write '{path}': it is a folder or a device. Name a file.")
        with TemporaryDirectory(prefix=".", dir=target.parent) as folder:
            scratch = Path(folder, target.name)
            yield scratch
            scratch.replace(target)
    except OSError as error:
        raise AnovaError(
            f"Cannot write '{path}': {error.strerror or error}. Choose a file in a folder that "
            "exists and that you may write to."
        ) from error
