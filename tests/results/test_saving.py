"""A loaded fit is the fit that was saved, and a bad file is a clear error."""

import io
import json
import os
import zipfile
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from statsmodels.genmod import families

import penreg
from penreg.fitting import mfdr
from penreg.penalties import MCP
from tests.cases import simulate
from tests.tables import FAMILIES, PENALTIES

IRIS = penreg.datasets.load("iris")
KEPT = Path(__file__).with_name("saved")
# These files stand for users' own. They are never written again: a new format adds new ones.
KEPT_NUMBERS = json.loads((KEPT / "numbers.json").read_text())
KEPT_LATER = {
    name: (kept["rows"], readings)
    for kept in (json.loads((KEPT / f"numbers-{version}.json").read_text()) for version in (2, 3))
    for name, readings in kept["files"].items()
}
SAMPLE = KEPT / "negative-binomial-1.penreg"
SHORT = {"n_lambdas": 6, "lambda_min_ratio": 0.05, "cv": 3}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "fit.penreg"


def round_trip(res, file, data, functions=None, offset=None, strata=None):
    res.save(file)
    loaded = penreg.load(file, functions)
    assert_frame_equal(loaded.path, res.path, check_exact=True)
    assert_frame_equal(loaded.coef_path, res.coef_path, check_exact=True)
    rules = ["aic", "bic", "ebic", *res.lambdas[[0, -1]], *["min", "1se"] * (res.lambda_min is not None)]
    assert [loaded.at(rule).lambda_ for rule in rules] == [res.at(rule).lambda_ for rule in rules]
    distinct = {res.at(rule).lambda_: rule for rule in rules}.values()
    for ours, theirs in [(res, loaded), *((res.at(rule), loaded.at(rule)) for rule in distinct)]:
        assert str(theirs.summary()) == str(ours.summary())
        assert theirs.params.equals(ours.params)
        assert theirs.predict(data, offset=offset).equals(ours.predict(data, offset=offset))
        if "Cox" in str(ours.summary()):
            curves = [each.predict_survival(data, offset=offset, strata=strata) for each in (theirs, ours)]
            assert_frame_equal(*curves, rtol=1e-12, atol=1e-14)
    if not mfdr.unavailable(res._view.fit):
        assert_frame_equal(loaded.mfdr(), res.mfdr(), check_exact=True)
    first = file.read_bytes()
    loaded.save(file)
    assert file.read_bytes() == first
    return loaded


def altered(source, target, document=None, arrays=None):
    """A copy with other entries in its JSON, or other arrays. An array of None is left out."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        members["fit.json"] = json.dumps(json.loads(members["fit.json"]) | (document or {}))
        for name, values in (arrays or {}).items():
            np.save(buffer := io.BytesIO(), values)
            members[f"{name}.npy"] = None if values is None else buffer.getvalue()
        for name, content in members.items():
            if content is not None:
                new.writestr(name, content)
    return target


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_family(family, file):
    case = simulate(family, penalty=MCP(), weighted=True, with_offset=True)
    round_trip(case.fit(**SHORT), file, case.X, offset=case.offset, strata=case.strata)


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_every_penalty(penalty, file):
    case = simulate("gaussian", penalty=penalty)
    round_trip(case.fit(**SHORT), file, case.X)


@pytest.mark.parametrize(
    "options",
    [
        {"groups": [7, 7, 3, 3, 3, 1]},
        {"penalty_factor": [0, 1, np.inf, 2, 1, 1], "bounds": (-0.2, None)},
        {"wants_intercept": False, "standardize": False, "rescale": False},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_on_sparse_data(options, file):
    case = simulate("poisson", density=0.5, penalty=MCP(), **options)
    round_trip(case.fit(exog=sp.csc_array(case.X), max_df=5), file, sp.csr_array(case.X))


@pytest.mark.parametrize("family", ["gaussian", "late-entry"])
def test_a_view_off_the_grid(family, file):
    case = simulate(family)
    assert round_trip(case.fit(**SHORT).at(0.0321), file, case.X, strata=case.strata).lambda_ == 0.0321


@pytest.mark.filterwarnings("ignore:No predictor varies")
@pytest.mark.parametrize(
    "formula", ["sepal_length ~ 1", "sepal_length ~ bs(sepal_width, df=4) + species * scale(petal_width)"]
)
def test_formulas_with_incomplete_rows(formula, file):
    data = IRIS.assign(sepal_width=IRIS["sepal_width"].mask(IRIS.index < 3))
    round_trip(penreg.mcp(formula, data, groups="terms").fit(**SHORT), file, data)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [1, 2], [0.5, 1.5]])
def test_classes_keep_their_type(labels, file):
    data = IRIS.assign(y=np.array(labels)[(IRIS["sepal_length"] > 6).astype(int)])
    res = penreg.lasso("y ~ petal_length", data, family="binomial").fit(0.05)
    assert round_trip(res, file, data).predict(data, "class").equals(res.predict(data, "class"))


def test_a_fit_on_dask_data(file):
    res = penreg.mcp("sepal_length ~ petal_length + sepal_width", dd.from_pandas(IRIS, 2)).fit(**SHORT)
    round_trip(res, file, IRIS)


def test_own_functions_are_passed_by_name(file):
    def root(x):
        return x**0.5

    res = penreg.lasso("sepal_length ~ root(petal_length)", IRIS).fit(0.1)
    round_trip(res, file, IRIS, {"root": root})
    with pytest.raises(ValueError, match=r"functions=\{'root': root\}"):
        penreg.load(file)
    with pytest.raises(TypeError, match="functions must be a dict"):
        penreg.load(file, [root])


def test_a_loaded_fit_plots_and_says_what_needs_the_data(file):
    (res := penreg.mcp("sepal_length ~ .", IRIS).fit(**SHORT)).save(file)
    loaded = penreg.load(file)
    for plot in ("plot_path", "plot_cv", "plot_coef"):
        pictures = []
        for each in (res, loaded):
            getattr(each, plot)(Figure(dpi=40).subplots()).figure.savefig(
                pixels := io.BytesIO(), format="raw"
            )
            pictures.append(pixels.getvalue())
        assert pictures[0] == pictures[1]
    for name in ("fittedvalues", "resid", "model", "folds", "predict", "effects", "refit", "plot_fit"):
        with pytest.raises(ValueError, match="needs the training data"):
            getattr(loaded, name)()
    with pytest.raises(ValueError, match="not on the grid"):
        loaded.at(0.123)


def test_the_file_holds_no_rows(file):
    sizes = []
    for n in (50, 5000):
        X = pd.DataFrame(
            np.random.default_rng(0).normal(size=(n, 2)), [f"secret{i}" for i in range(n)], ["x", "y"]
        )
        penreg.ridge("y ~ x", X).fit(**SHORT).save(file)
        assert b"secret" not in file.read_bytes()
        sizes.append(file.stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 20


def test_the_documented_layout_gives_the_coefficients(file):
    res = simulate("responses").fit()
    res.save(file)
    with np.load(file) as parts:
        arrays = tuple(parts[f"path/coef_{name}"] for name in ("values", "places", "starts"))
        position = json.loads(parts["fit.json"])["view"]["position"]
    assert_array_equal(sp.csr_array(arrays, (12, 7 * 2)).toarray()[position].reshape(7, 2), res.params)


def test_a_failed_save_leaves_the_old_file(file, monkeypatch):
    class Own(families.Poisson):
        pass

    def full_disk(_):
        raise OSError("No space left on device")

    file.write_text("old")
    case = simulate("poisson")
    with pytest.raises(ValueError, match="Own of your own cannot be saved"):
        penreg.Model(case.y, case.X, penalty=MCP(), family=Own()).fit(0.1).save(file)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        case.fit().save(file)
    assert [(each, each.read_text()) for each in file.parent.iterdir()] == [(file, "old")]


def test_saving_keeps_a_link_and_a_file_private(file):
    file.touch(0o600)
    (link := file.with_name("latest")).symlink_to(file)
    simulate("gaussian").fit().save(str(link))
    assert link.is_symlink()
    assert file.stat().st_mode & 0o777 == 0o600
    assert penreg.load(file).nobs == 80


def test_bad_paths(file):
    res = simulate("gaussian").fit()
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        res.save(file / "inner")
    with pytest.raises(ValueError, match="not a plain file"):
        res.save(file.parent)
    with pytest.raises(TypeError, match="path must be"):
        res.save(io.BytesIO())
    with pytest.raises(FileNotFoundError):
        penreg.load(file)


def test_foreign_and_newer_files(file):
    np.savez(other := file.with_name("other.npz"), x=[1])
    IRIS.to_pickle(file)
    for each in (file, other, altered(SAMPLE, file.with_name("x"), {"format": "other"})):
        with pytest.raises(ValueError, match="is not a fit saved by penreg"):
            penreg.load(each)
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade penreg"):
        penreg.load(altered(SAMPLE, file, {"version": 99}))


@pytest.mark.parametrize(
    ("document", "arrays"),
    [
        ({"view": {"rule": None, "position": 99}}, {}),
        ({"view": {"rule": "best", "position": 0}}, {}),
        ({"rows": None}, {}),
        ({"family": {"name": "other"}}, {}),
        ({"penalty": {"name": "mcp", "r": -1}}, {}),
        ({"design": {"version": 1}}, {}),
        ({}, {"path/df": None}),
        ({}, {"path/df": np.ones(2)}),
        ({}, {"path/df": np.array([{}] * 6)}),
        ({}, {"path/lambdas": np.ones(6)}),
        ({}, {"path/coef_starts": np.arange(7)}),
        (
            {
                "design": {
                    "version": 1,
                    "kind": "array",
                    "columns": 9,
                    "intercept": True,
                    "needs_offset": False,
                }
            },
            {},
        ),
    ],
)
def test_parts_that_do_not_fit_together(document, arrays, file):
    with pytest.raises(ValueError, match="is damaged"):
        penreg.load(altered(SAMPLE, file, document, arrays))


@cache
def undamaged():
    original = penreg.load(SAMPLE)
    return str(original.summary()), original.coef_path


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_a_cut_or_a_flipped_bit_is_an_error_or_harmless(tmp_path_factory, data):
    source, file = SAMPLE, tmp_path_factory.getbasetemp() / "damaged"
    content = bytearray(source.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    file.write_bytes(content[:place])
    with pytest.raises(ValueError, match="cut short"):
        penreg.load(file)
    content[place] ^= 1 << data.draw(st.integers(0, 7))
    file.write_bytes(content)
    try:
        loaded = penreg.load(file)
    except ValueError as error:
        assert "is damaged" in str(error) or "not a fit" in str(error)
    else:
        summary, coefs = undamaged()
        assert str(loaded.summary()) == summary
        assert loaded.coef_path.equals(coefs)


@pytest.mark.parametrize("name", KEPT_NUMBERS)
def test_files_of_version_1_still_open(name):
    expected = KEPT_NUMBERS[name]
    res, rows = penreg.load(KEPT / name, {"root": np.sqrt}), pd.DataFrame(expected["rows"])
    assert res.lambda_ == expected["lambda"]
    assert res.params.index.tolist() == expected["labels"]
    assert_array_equal(res.params, expected["params"])
    assert_array_equal(res.path[list(expected["path"])].astype(float), pd.DataFrame(expected["path"]))
    assert_allclose(res.predict(rows), expected["mean"], rtol=1e-12)
    assert_allclose(res.at("aic").predict(rows, "linear"), expected["linear at aic"], rtol=1e-12)
    assert f"Observations: {expected['nobs']} " in " ".join(str(res.summary()).split())
    if "survival" in expected:
        assert_allclose(res.predict_survival(rows, expected["times"]), expected["survival"], rtol=1e-12)


READINGS = {
    "params": lambda res, rows: res.params,
    "path": lambda res, rows: res.path,
    "family_params": lambda res, rows: res.family_params,
    "mean": lambda res, rows: res.predict(rows, unseen="average"),
    "linear at aic": lambda res, rows: res.at("aic").predict(rows, "linear", unseen="missing"),
    "limits": lambda res, rows: res.predict_interval(rows, unseen="missing"),
    "incidence": lambda res, rows: res.predict_incidence(rows, [0.3, 1], unseen="missing"),
    "candidates": lambda res, rows: res.candidates.drop(columns="penalty"),
    "mfdr": lambda res, rows: res.mfdr(),
    "explain": lambda res, rows: res.explain(rows, unseen="average"),
    "importance at bic": lambda res, rows: res.at("bic").importance,
    "first table": lambda res, rows: res.term_table(res.importance.index[0]),
    "last table": lambda res, rows: res.term_table(res.importance.index[-1]),
    "score": lambda res, rows: res.score(rows.dropna(), unseen="average"),
    "variances": lambda res, rows: res.variances,
    "random effects": lambda res, rows: res.random_effects("g"),
    "groups": lambda res, rows: [len(res.selected_groups)],
    "variants": lambda res, rows: res.predict(penreg.read_bed(KEPT / "other")[:8], covariates=rows[["z"]]),
}


@pytest.mark.filterwarnings("ignore:The scores leave out")
@pytest.mark.parametrize("name", KEPT_LATER)
def test_files_of_later_versions_give_what_their_fits_gave(name, file):
    res, (rows, readings) = penreg.load(KEPT / name), KEPT_LATER[name]
    rows = pd.DataFrame(rows).astype({"day": "datetime64[ns]"})
    for reading, expected in readings.items():
        found = np.array(READINGS[reading](res, rows), dtype=float)
        assert_allclose(found, np.array(expected, dtype=float), rtol=1e-10, atol=1e-12, err_msg=reading)
    res.save(file)
    assert str(penreg.load(file).summary()) == str(res.summary())


def test_a_file_of_version_1_keeps_its_exact_times_when_it_is_saved_again(file):
    old, rows = penreg.load(KEPT / "cox-1.penreg"), pd.DataFrame(KEPT_NUMBERS["cox-1.penreg"]["rows"])
    old.save(file)
    curves = old.predict_survival(rows)
    for res in (old, penreg.load(file)):
        assert_array_equal(res.predict_survival(rows, curves.columns[1:] - 1e-10), curves.iloc[:, :-1])
    with pytest.raises(ValueError, match=r"saved by penreg 1\.0"):
        penreg.load(KEPT / "gaussian-1.penreg", {"root": np.sqrt}).predict_interval(IRIS)
