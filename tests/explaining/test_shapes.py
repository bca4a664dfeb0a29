"""Curves, pairs and merged levels, as the summary and the tables show them."""

import re

import numpy as np
import pandas as pd
import pytest

import penreg
from tests.explaining.test_effects import check_parts

rng = np.random.default_rng(0)
DATA = pd.DataFrame(rng.uniform(-1, 1, (800, 5)), columns=["up", "bowl", "wave", "line", "idle"]).assign(
    g=rng.choice(list("abcdef"), 800), flag=rng.random(800) < 0.5, w=rng.uniform(0.5, 2, 800)
)
DATA["y"] = (
    DATA.eval("exp(2 * up) + 3 * bowl**2 + sin(7 * wave) - 2 * line + flag * (1 + 2 * line)")
    + 2 * (DATA.g < "c")
    + rng.normal(0, 0.1, 800)
)
FORMULA = "y ~ s(up) + s(bowl) + s(wave) + line + idle + flag + fuse(g) + pairs(line, flag, g, up)"


@pytest.fixture(scope="module")
def res():
    return penreg.mcp(FORMULA, DATA, weights="w").fit(0.02, n_lambdas=8)


def test_the_summary_lists_shapes_and_no_basis_column(res, tmp_path):
    text = str(res.summary())
    shapes = dict(re.findall(r"^(\S+) +(\S.*?)(?: {3,}\S+){3}$", text, re.MULTILINE))
    assert shapes["up"] == "curved, rises"
    assert shapes["bowl"] == "curved, falls then rises"
    assert shapes["wave"] == "curved, 4 turns"
    assert re.fullmatch(r"straight, -(0.9|1.0)\d+ per unit", shapes["line"])
    assert re.fullmatch(r"\+(0.9|1.0)\d+ for True", shapes["flag"])
    assert (shapes["g"], shapes["line:flag"]) == ("6 levels in 2 groups", "interaction")
    assert "Not selected: idle." in text
    assert "[" not in text
    assert "Not shown: 5 smaller effects" in str(res.summary(max_rows=2))
    res.save(tmp_path / "fit")
    assert str(penreg.load(tmp_path / "fit").summary()) == text


def test_merged_levels_share_a_group_and_idle_pairs_have_no_column(res):
    assert res.term_table("g")["group"].tolist() == [2, 2, 1, 1, 1, 1]
    assert [name for name in res.explain(DATA[:1]) if ":" in name] == ["line:flag"]
    check_parts(res, DATA[:50].assign(up=lambda rows: 3 * rows.up), DATA.w)


def test_the_path_names_terms(res):
    assert {"s(up)", "s(bowl)"} <= {text.get_text() for text in res.plot_path().texts}
