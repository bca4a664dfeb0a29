"""Finds the solvers, and runs each in a process of its own with a time limit."""

import os
import queue
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import scipy.sparse as sp

HERE = Path(__file__).parent
SETUP_LIMIT = 180  # seconds for importing, loading and compiling


class NoAnswer(Exception):
    pass


def find(solver):
    """Return the command that starts a solver, or None if it is not installed."""
    if solver == "glmnet":
        program, script = os.environ.get("RSCRIPT", "Rscript"), [HERE / "glmnet.R"]
        probe, programs = ["-e", "find.package('glmnet')"], [program]
    else:
        module, script = (
            {"skein": "skein_glm", "adelie_tight": "adelie"}.get(solver, solver),
            [HERE / "solvers.py", solver],
        )
        probe = ["-c", f"import importlib.util as u; assert u.find_spec({module!r})"]
        names = [] if solver == "penreg" else [f"{solver.split('_')[0].upper()}_PYTHON", "PEER_PYTHON"]
        programs = [*(os.environ[name] for name in names if name in os.environ), sys.executable]
    for program in filter(shutil.which, programs):
        if subprocess.run([program, *probe], capture_output=True).returncode == 0:
            return [program, *script]
    return None


def write_problem(problem, folder):
    """Write column-major doubles, which R and Python both read without a library."""
    X = problem.X
    parts = {"values": X.data, "rows": X.indices, "starts": X.indptr} if sp.issparse(X) else {"values": X}
    for name, values in (parts | {"y": problem.y, "within": problem.within}).items():
        np.asarray(values, dtype=float).ravel(order="F").tofile(folder / name)


def write_task(problem, penalty, folds, lambdas, folder):
    lambdas.tofile(folder / "lambdas")
    words = [problem.family, penalty, *problem.X.shape, problem.group_size, folds]
    (folder / "task").write_text(" ".join(map(str, words)) + "\n")


class Worker:
    """One solver's process. It is kept between tasks, so that it imports and compiles once."""

    def __init__(self, command):
        self.command = command
        self.process = None

    def solve(self, folder, limit):
        """Return the seconds and the flattened path for the task in a folder."""
        if self.process is None:
            self.start()
        print(folder, file=self.process.stdin, flush=True)
        self.wait(SETUP_LIMIT)
        self.wait(limit)
        values = np.fromfile(folder / "answer")
        return values[0], values[1:]

    def start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(self.command, text=True, errors="replace", **pipes)
        self.replies = queue.SimpleQueue()
        threading.Thread(target=listen, args=(self.process.stdout, self.replies), daemon=True).start()

    def wait(self, limit):
        try:
            reply = self.replies.get(timeout=limit)
        except queue.Empty:
            reply = f"over {limit:g} s"
        if reply not in ("ready", "done"):
            self.close()
            raise NoAnswer(reply)

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None


def listen(output, replies):
    line = ""
    for line in output:
        if line.startswith("@"):
            replies.put(line[1:].strip())
    replies.put(f"failed and exited: {line.strip()}")
