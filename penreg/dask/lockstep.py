"""The folds' fits in step, so that one pass over the data serves them all."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

_FINISHED, _CANCELLED = object(), object()


class Lockstep:
    """Each fold runs in its own thread. Once all wait or have finished, `one_pass` answers their requests."""

    def __init__(self, n_folds: int, one_pass: Callable[[dict[int, Any]], dict[int, Any]]) -> None:
        self.one_pass = one_pass
        self.requests: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(n_folds)]
        self.answers: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(n_folds)]

    def request(self, fold: int, request: Any) -> Any:
        self.requests[fold].put(request)
        answer = self.answers[fold].get()
        if answer is _CANCELLED:
            raise CancelledError
        return answer

    def run(self, function: Callable[[int], Any]) -> list[Any]:
        """`function` of each fold's number. `one_pass` runs in this thread, where Ctrl-C can reach it."""

        def fit(fold: int) -> Any:
            try:
                return function(fold)
            finally:
                self.requests[fold].put(_FINISHED)

        live = list(range(len(self.requests)))
        with ThreadPoolExecutor(len(live), "penreg-fold") as pool:
            try:
                tasks = [pool.submit(fit, fold) for fold in live]
                while live:
                    pending = {fold: self.requests[fold].get() for fold in live}
                    for fold in live:
                        if pending[fold] is _FINISHED:
                            tasks[fold].result()  # one fold's error ends them all
                            del pending[fold]
                    live = list(pending)
                    for fold, answer in self.one_pass(pending).items() if pending else ():
                        self.answers[fold].put(answer)
            finally:
                for answers in self.answers:
                    answers.put(_CANCELLED)
        return [task.result() for task in tasks]
