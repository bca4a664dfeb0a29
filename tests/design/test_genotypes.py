"""PLINK files and covariates give the fit of the same numbers in an ordinary array."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import penreg
from penreg.fitting.cross_validation import CrossValidation
from penreg.penalties import MCP, Lasso

N, P = 203, 1100
rng = np.random.default_rng(0)
CALLS = rng.binomial(2, rng.uniform(0.1, 0.5, P), (N, P)).astype(float)
CALLS[:, 7] = 0
C = pd.DataFrame({"age": rng.normal(50, 10, N), "female": rng.random(N) < 0.5})
Y = CALLS[:, :3] @ [1, -1, 1] + 0.05 * C.age.to_numpy() + rng.normal(size=N)
CALLS[rng.random((N, P)) < 0.03] = CALLS[:, 8] = np.nan
NAMES, IDS = [f"rs{j}" for j in range(P)], [f"p{i}" for i in range(N)]
PATH = {"n_lambdas": 8, "lambda_min_ratio": 0.3, "cv": 3, "tol": 1e-10}


def write(stem, calls=CALLS, names=NAMES, alleles=None):
    """A bit at a time, as PLINK's description of the format has it."""
    bits = {2: "00", 1: "10", 0: "11"}
    texts = ("".join(bits.get(each, "01") for each in column[::-1]) for column in calls.T)
    body = b"".join(int(text, 2).to_bytes(-(-len(calls) // 4), "little") for text in texts)
    stem.with_suffix(".bed").write_bytes(bytes([108, 27, 1]) + body)
    lines = enumerate(zip(names, alleles or ["A G"] * len(names), strict=True))
    stem.with_suffix(".bim").write_text("".join(f"1\t{name}\t0\t{j}\t{pair}\n" for j, (name, pair) in lines))
    stem.with_suffix(".fam").write_text("".join(f"f {each} 0 0 1 -9\n" for each in IDS[: len(calls)]))
    return stem


def filled(rows=slice(None)):
    means = pd.DataFrame(CALLS[rows]).mean().fillna(0).to_numpy()
    return pd.DataFrame(np.where(np.isnan(CALLS), means, CALLS), columns=NAMES).join(C.astype(float))


def by_hand(y, table, penalty, **options):
    return penreg.Model(y, table, penalty=penalty, penalty_factor={"age": 0, "female": 0}, **options)


@pytest.fixture(scope="module")
def genotypes(tmp_path_factory):
    return penreg.read_bed(write(tmp_path_factory.mktemp("plink") / "all"))


@pytest.fixture(scope="module")
def fits(genotypes):
    """Of the first 150 people: from the file, and from an array."""
    packed = penreg.Model(Y[:150], genotypes[:150], covariates=C[:150], penalty=Lasso())
    return packed.fit(**PATH), by_hand(Y[:150], filled(slice(150))[:150], Lasso()).fit(**PATH)


def test_the_example_in_plinks_description_of_the_format(tmp_path):
    stem = write(tmp_path / "few", CALLS[:6, :3], NAMES[:3])
    stem.with_suffix(".bed").write_bytes(bytes.fromhex("6c 1b 01 dc 0f e7 0f 6b 01"))
    gap = np.nan
    expected = [[2, 0, gap, 0, 0, 0], [0, gap, 1, 0, 0, 0], [0, 1, 1, gap, gap, 2]]
    assert_array_equal(np.asarray(penreg.read_bed(stem.with_suffix(".bed"))).T, expected)


def test_parts_stay_packed(genotypes):
    part = genotypes[Y > 2, ::3][::-1]
    assert_array_equal(np.asarray(part), CALLS[Y > 2, ::3][::-1])
    assert_allclose(part.means(), pd.DataFrame(CALLS[Y > 2, ::3]).mean())
    assert part.variants.index.tolist() == NAMES[::3]


@pytest.mark.parametrize(
    ("y", "penalty", "options"),
    [
        (Y, MCP(), {}),
        (Y > 3, Lasso(), {"family": "binomial"}),
        (Y, Lasso(), {"weights": np.arange(N) % 3}),
        (np.c_[np.exp(-Y), np.arange(N) % 4 > 0], Lasso(), {"family": "cox"}),
        (np.c_[Y, Y**2], Lasso(), {}),
    ],
    ids=["mcp", "binomial", "weights", "cox", "two responses"],
)
def test_a_path_is_that_of_the_unpacked_matrix(genotypes, y, penalty, options):
    found = penreg.Model(y, genotypes, covariates=C, penalty=penalty, **options).fit(**PATH)
    rows = options["weights"] > 0 if "weights" in options else slice(None)
    expected = by_hand(y, filled(rows), penalty, **options).fit(**PATH)
    assert_allclose(found.coef_path, expected.coef_path, atol=1e-6)
    assert_allclose(found.path.cv_mean, expected.path.cv_mean, rtol=1e-6)
    assert found.selected == expected.selected


def test_results_are_those_of_the_unpacked_matrix(genotypes, fits, tmp_path):
    (found, expected), new, table = fits, {"covariates": C[150:]}, filled(slice(150))[150:]
    found.save(tmp_path / "fit")
    for each in found, penreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(found)):
        for method in "predict", "predict_interval", "explain":
            assert_allclose(
                getattr(each, method)(genotypes[150:], **new), getattr(expected, method)(table), atol=1e-6
            )
        assert_allclose(
            each.score(genotypes[150:], Y[150:], **new), expected.score(table, Y[150:]), atol=1e-6
        )
    assert_allclose(found.predict(CALLS[150:], **new), expected.predict(table))
    assert_allclose(found.predict(table), expected.predict(table))
    assert_allclose(found.resid, expected.resid, atol=1e-6)
    assert_allclose(found.effects("rs0"), expected.effects("rs0"), rtol=1e-4)
    refits = found.refit(genotypes[150:], endog=Y[150:], **new), expected.refit(table, endog=Y[150:])
    assert_allclose(refits[0].params, refits[1].params)
    assert_allclose(*(each.plot_fit("rs0").lines[0].get_ydata() for each in fits), atol=1e-6)
    assert "rs0" in found.summary().as_text()


def test_another_file_is_matched_by_name_and_allele(genotypes, fits, tmp_path):
    found = fits[0]
    order = [j for j in range(P - 1, -1, -1) if j % 2 or NAMES[j] in found.selected]
    calls, alleles = CALLS[:, order], ["G A" if j % 3 else "A G" for j in order]
    calls = np.where(np.array(alleles) == "G A", 2 - calls, calls)
    other = penreg.read_bed(write(tmp_path / "other", calls, [NAMES[j] for j in order], alleles))
    assert_allclose(found.predict(other, covariates=C), found.predict(genotypes, covariates=C))

    strand = penreg.read_bed(write(tmp_path / "strand", alleles=["T C"] + ["A G"] * (P - 1)))
    averaged = fits[1].predict(filled(slice(150)).assign(rs0=np.nanmean(CALLS[:150, 0])))
    for data, fault in (genotypes[:, 1:], "lacks it"), (strand, "has the alleles T/C"):
        with pytest.raises(ValueError, match=f"'rs0', with the alleles A/G, and the file {fault}"):
            found.predict(data, covariates=C)
        assert_allclose(found.predict(data, covariates=C, unseen="average"), averaged)
    with pytest.raises(ValueError, match="not fitted on a matrix from read_bed"):
        penreg.Model(Y, filled()[NAMES], penalty=Lasso()).fit(1).predict(genotypes)


def test_people_are_matched_by_id_and_dropped_without_a_copy(genotypes):
    traits = C.assign(y=np.where(np.arange(N) < 5, np.nan, Y)).set_axis(IDS).sample(frac=1, random_state=0)
    found = penreg.Model(
        traits.y, genotypes, covariates=traits[C.columns], penalty=Lasso(), missing="drop"
    ).fit(0.2)
    assert_allclose(
        found.params, by_hand(Y[5:], filled(slice(5, None))[5:], Lasso()).fit(0.2).params, atol=1e-6
    )
    assert found.fittedvalues.index.tolist() == IDS[5:]
    with pytest.raises(ValueError, match="lacks the label 'p0'"):
        penreg.Model(traits.y.rename({"p0": "q"}), genotypes, penalty=Lasso())


def test_only_covariates_gain_indicators(genotypes):
    gaps = C.assign(age=C.age.where(C.index > 9))
    found = penreg.Model(Y, genotypes, covariates=gaps, penalty=Lasso(), missing="impute").fit(5)
    assert found.selected == ["age", "female", "age[missing]"]
    assert_allclose(found.predict(genotypes, covariates=gaps), found.fittedvalues)


@pytest.mark.parametrize("form", [np.int8, np.float64, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize("width", [20, 600])
def test_covariates_go_beside_any_matrix(form, width):
    values = np.nan_to_num(CALLS[:, :width])
    exog = form(values)
    model = penreg.Model(Y, exog, covariates=C, penalty=Lasso(), penalty_factor=np.ones(width))
    table = pd.DataFrame(values).add_prefix("v").join(C.astype(float))
    found, expected = model.fit(**PATH), by_hand(Y, table, Lasso()).fit(**PATH)
    assert_allclose(found.params, expected.params, atol=1e-6)
    assert_allclose(found.predict(exog, covariates=C.iloc[:, ::-1]), expected.fittedvalues, atol=1e-6)
    with pytest.raises(ValueError, match="Pass covariates="):
        found.predict(exog)
    with pytest.raises(ValueError, match="a row for each of the 203 rows"):
        found.predict(exog, covariates=C[1:])
    if isinstance(exog, np.ndarray):
        assert np.shares_memory(model._training.rows().matrix.values, exog)


def without_last_line(content):
    return b"".join(content.splitlines(keepends=True)[:-1])


@pytest.mark.parametrize(
    ("ending", "damage", "message"),
    [
        (".bed", lambda content: content[:-1], "truncated"),
        (".bed", lambda content: b"", "header is empty"),
        (".bed", lambda content: b"\x1f\x8b" + content[2:], "not a PLINK 1 .bed file"),
        (".bed", lambda content: b"\x6c\x1b\x00" + content[3:], "person by person"),
        (".bim", without_last_line, "the 29 variants of its .bim file"),
        (".bim", lambda content: content[:-4], "Line 30 of"),
        (".bim", lambda content: b"", "cannot be read"),
        (".fam", without_last_line, "more than the 202 people"),
        (".fam", lambda content: content * 2, "406 people"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, ending, damage, message):
    file = write(tmp_path / "few", CALLS[:, :30], NAMES[:30]).with_suffix(ending)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=message):
        penreg.read_bed(tmp_path / "few")


def test_variants_without_names_of_their_own_are_named_by_place(tmp_path):
    found = penreg.read_bed(write(tmp_path / "few", CALLS[:, :4], [".", "a", "b", "b"], ["T C"] * 4))
    assert found.variants.index.tolist() == ["1:0:C:T", "a", "1:2:C:T", "1:3:C:T"]


def test_saving_solves_no_fold_again(monkeypatch, tmp_path):
    model = penreg.Model(Y, filled().iloc[:, :300], penalty=MCP())
    found, expected = (model.fit(cv=3, cv_repeats=2, relax=[0, 1]) for _ in range(2))
    object.__setattr__(expected._view.fit.curve, "paths", ())
    limits = expected.predict_interval()
    monkeypatch.delattr(CrossValidation, "over_folds")
    found.save(tmp_path / "fit")
    assert_allclose(found.predict_interval(), limits, atol=1e-4)


def test_traits_of_more_people_are_matched_by_id(genotypes, fits):
    traits = C.assign(y=Y).set_axis(IDS)[::-1]
    model = penreg.Model(traits.y, genotypes[:150], covariates=traits[list(C)], penalty=Lasso())
    assert_allclose(model.fit(**PATH).params, fits[0].params, atol=1e-9)


def test_parts_by_name(genotypes):
    assert_array_equal(np.asarray(genotypes[["p4", "p2"], "rs3"]), CALLS[[4, 2]][:, [3]])
    with pytest.raises(KeyError, match="absent"):
        genotypes[:, ["absent"]]
