"""One progress bar for several fits."""

from __future__ import annotations

from penreg.progress import Progress


class Meter:
    """Expects each of the fits still to come to be as long as the present one."""

    def __init__(self, bar: Progress, fits: int) -> None:
        self.bar, self.left, self.before = bar, fits + 1, 0

    @classmethod
    def silent(cls) -> Meter:
        return cls(Progress(False), 1)

    def start_fit(self) -> None:
        self.left, self.before = self.left - 1, self.bar.done

    def expect(self, lambdas: int) -> None:
        self.bar.total = self.before + lambdas * self.left
