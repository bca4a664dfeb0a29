"""Several fits in step, so that one pass over the data answers them all."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

_FINISHED, _CANCELLED = object(), object()


class Rendezvous:
    """Each party runs in a thread of its own. When all have asked or finished, `serve` answers the askers."""

    def __init__(self, parties: int, serve: Callable[[dict[int, Any]], dict[int, Any]]) -> None:
        self.serve = serve
        self.questions: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(parties)]
        self.answers: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(parties)]

    def ask(self, party: int, question: Any) -> Any:
        self.questions[party].put(question)
        answer = self.answers[party].get()
        if answer is _CANCELLED:
            raise CancelledError
        return answer

    def run(self, function: Callable[[int], Any]) -> list[Any]:
        """`function` of each party's number. `serve` runs in this thread, where Ctrl-C can reach it."""

        def play(party: int) -> Any:
            try:
                return function(party)
            finally:
                self.questions[party].put(_FINISHED)

        live = list(range(len(self.questions)))
        with ThreadPoolExecutor(len(live), "penreg-fold") as pool:
            try:
                tasks = [pool.submit(play, party) for party in live]
                while live:
                    asked = {party: self.questions[party].get() for party in live}
                    for party in live:
                        if asked[party] is _FINISHED:
                            tasks[party].result()  # one party's error ends them all
                            del asked[party]
                    live = list(asked)
                    for party, answer in self.serve(asked).items() if asked else ():
                        self.answers[party].put(answer)
            finally:
                for answers in self.answers:
                    answers.put(_CANCELLED)
        return [task.result() for task in tasks]
