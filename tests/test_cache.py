"""The cache of compiled code: what it reuses, what it compiles again, and what it deletes."""

import os
import subprocess
import sys
import time

import numba
import numpy as np
import pytest

import penreg
from penreg.compiled import ahead, cache, inner, kernel, watching_compiler
from penreg.compiled.structs import Floats, Routine, Struct, is_compiled, struct
from penreg.progress import Progress, _log_compiling
from penreg.solver.loop import copy_fit, walk


@pytest.fixture
def entries(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path / "penreg"


def double(values):
    values[0] *= 2


def run(function):
    """What a fresh process would make of 1 with this kernel, and whether it would have to compile."""
    values, compiled = np.ones(1), []
    with watching_compiler(lambda: compiled.append(True)):
        kernel(function)(values)
    return values[0], bool(compiled)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-50], lambda b: b[:500] + b"\0" * 8 + b[508:]]
)
def test_a_damaged_entry_is_compiled_again_and_mended(entries, damage):
    assert (run(double), run(double)) == ((2, True), (2, False))
    (file,) = entries.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert (run(double), run(double)) == ((2, True), (2, False))


def test_an_entry_follows_the_code_and_its_callees_but_not_its_place(entries):
    def made(factor, file):
        scope = {"inner": inner, "FACTOR": factor, "__name__": __name__}
        source = "@inner\ndef scaled(x): return FACTOR * x\ndef scale(values): values[0] = scaled(values[0])"
        exec(compile("\n" * len(file) + source, file, "exec"), scope)
        return scope["scale"]

    assert run(made(3.0, "here.py")) == (3, True)
    assert run(made(3.0, "elsewhere.py")) == (3, False)
    assert run(made(4.0, "here.py")) == (4, True)


def test_an_entry_follows_a_structs_layout(entries):
    def read(*fields):
        kind = struct(type("Pair", (Struct,), {"__annotations__": dict.fromkeys(fields, float)}))

        def first(pair: Floats) -> float:
            return pair.a

        return Routine(first, kind)(kind(a=1.0, b=2.0))

    assert read("a", "b") == read("b", "a") == 1


def test_only_long_unused_entries_are_deleted(entries):
    def triple(values):
        values[0] *= 3

    run(double)
    (used,), old, recent, foreign = (
        entries.iterdir(),
        *map(entries.joinpath, ["a.compiled", "b.compiled", "c"]),
    )
    for file, days in (used, 90), (old, 90), (recent, 20), (foreign, 90):
        file.touch()
        os.utime(file, (time.time() - days * 86400,) * 2)
    cache._delete_unused.cache_clear()
    run(double)
    run(triple)
    assert [file.exists() for file in (used, old, recent, foreign)] == [True, False, True, True]


def test_a_kernel_compiles_where_no_cache_can_be_written(entries):
    entries.write_text("a file in the folder's place")
    assert run(double) == run(double) == (2, True)


def test_the_cache_is_outside_the_package(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert not cache.folder().is_relative_to(penreg.__path__[0])


def test_another_process_compiles_ahead_only_if_this_one_must_compile(entries, monkeypatch):
    started, start = [], ahead._start
    monkeypatch.setattr(ahead, "FUNCTIONS_EACH", 1)
    monkeypatch.setattr(ahead, "_start", lambda names: started.append(start(names)) or started[-1])
    with ahead.compiling_ahead([copy_fit], cores=2):
        assert not started and not is_compiled(copy_fit)
        run(double)
        assert started[0].wait(120) == 0
    assert len(started) == 1 and is_compiled(copy_fit)
    with ahead.compiling_ahead([walk], cores=1):
        run(lambda values: None)
    assert len(started) == 1


def test_without_a_bar_the_log_says_once_that_it_is_compiling(entries, caplog):
    _log_compiling.cache_clear()
    with Progress("auto"):
        run(double)
    assert caplog.text.count("compiling") == 1


@pytest.mark.examples
def test_after_the_compile_command_a_new_process_compiles_nothing():
    subprocess.run([sys.executable, "-m", "penreg.compile"], check=True)
    fit = (
        "penreg.scad('Surv(time, died) ~ age + ulcer', penreg.datasets.load('melanoma'), family='cox').fit()"
    )
    done = subprocess.run([sys.executable, "-c", f"import penreg; {fit}"], capture_output=True, check=True)
    assert b"compiling" not in done.stderr
