"""A progress bar that appears only once the work has proved long."""

import sys
from threading import Lock, Timer
from typing import Any, Self

_PATIENCE = 1.5


class Progress:
    """Shown on standard error: always if `show`, never if False, else in a terminal or notebook."""

    def __init__(self, title: str, show: bool | None) -> None:
        self._title, self._done, self._total = title, 0, 0
        self._lock = Lock()
        self._bar: Any = None
        self._open = True
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._timer = Timer(_PATIENCE, self._start) if show is None and watched else None
        if show:
            self._start()

    def __enter__(self) -> Self:
        if self._timer is not None:
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
        with self._lock:
            self._open = False
            if self._bar is not None:
                self._bar.stop()

    def expect(self, steps: int) -> None:
        """Add to the work that is known of."""
        self._total += steps

    def advance(self, steps: int) -> None:
        with self._lock:
            self._done += steps
            if self._bar is not None:
                self._bar.update(0, completed=self._done, total=self._total)

    def _start(self) -> None:
        import rich.console
        import rich.progress

        with self._lock:
            if self._open:
                console = rich.console.Console(stderr=True)
                self._bar = rich.progress.Progress(console=console, redirect_stdout=False)
                self._bar.add_task(self._title, completed=self._done, total=self._total or None)
                self._bar.start()
