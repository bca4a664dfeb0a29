"""A progress bar that stays out of the way of short fits."""

from __future__ import annotations

import logging
import sys
import threading
import time
import warnings
from contextlib import ExitStack
from functools import cache
from typing import Any, Self

from penreg import checks
from penreg.compiled import watching_compiler

QUIET_SECONDS = 1.0
FORMAT = "penreg: {l_bar}{bar}| {n_fmt}/{total_fmt} {unit} [{elapsed}<{remaining}{postfix}]"
COMPILING = "compiling for this kind of fit, once; later runs load it from disk"


class Progress:
    """Counts solved lambdas, from any thread. tqdm is not even imported until the bar is due."""

    def __init__(self, setting: Any, unit: str = "lambdas") -> None:
        self.unit = unit
        self.automatic = automatic = isinstance(setting, str) and checks.choice("progress", setting, ["auto"])
        self.shown = _is_watched() if automatic else checks.flag("progress", setting)
        self.due = time.monotonic() + (QUIET_SECONDS if automatic else 0.0)
        self.total = self.done = 0
        self.bar: Any = None
        self.lock = threading.Lock()
        self.remark = ""
        self.timer: threading.Timer | None = None
        self.listening = ExitStack()

    def __enter__(self) -> Self:
        if self.shown:
            self.listening.enter_context(
                watching_compiler(lambda: self.remark == COMPILING or self.note(COMPILING))
            )
        elif self.automatic:  # as in a script or a server, where a log is read and a bar is not
            self.listening.enter_context(watching_compiler(_log_compiling))
        return self

    def __exit__(self, *_: object) -> None:
        self.listening.close()
        if self.timer is not None:
            self.timer.cancel()
            self.timer.join()
        if self.bar is not None:
            self.bar.close()

    def note(self, remark: str) -> None:
        """Name a step that may be long. The bar then appears when it is due, even if no lambda is solved."""
        self.remark = remark
        self.advance(0)
        if self.bar is not None:
            self.bar.set_postfix_str(remark)
        elif self.shown and self.timer is None:
            self.timer = threading.Timer(self.due + 0.01 - time.monotonic(), lambda: self.note(self.remark))
            self.timer.start()

    def advance(self, count: int) -> None:
        with self.lock:
            self.done += count
            if count and self.remark == COMPILING:
                self.remark = ""
                if self.bar is not None:
                    self.bar.set_postfix_str("")
                    self.bar.unpause()  # the wait says nothing of the time that remains
            if self.bar is None and self.shown and time.monotonic() >= self.due:
                with warnings.catch_warnings():  # a notebook without widgets gets a text bar, which is fine
                    warnings.filterwarnings("ignore", "IProgress not found")
                    from tqdm.auto import tqdm

                self.bar = tqdm(
                    total=self.total, initial=self.done, unit=self.unit, bar_format=FORMAT, leave=False
                )
            elif self.bar is not None:
                self.bar.total = self.total
                self.bar.update(count)


@cache
def _log_compiling() -> None:
    logging.getLogger("penreg").warning("penreg is %s.", COMPILING)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
