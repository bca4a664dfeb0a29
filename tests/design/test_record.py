"""The design as a saved fit holds it: data, and never code to run."""

import copy
import json

import numpy as np
import pytest

from penreg.design import design_from_record, from_arrays, from_formula


def record_of(formula, data, **environment):
    design = from_formula(formula, data, environment=environment).design
    return json.loads(json.dumps(design.to_record(), allow_nan=False))


@pytest.mark.parametrize(
    "code",
    [
        "open(PATH, 'w') and Q('x')",
        "__import__('pathlib').Path(PATH).touch() or Q('x')",
        "eval(\"open(PATH, 'w')\") and Q('x')",
        "np.save(PATH, Q('x'))",
        "np.lib.npyio.savetxt(PATH, Q('x'))",
        "np.log.__self__(Q('x'))",
        "Q('x').to_csv(PATH)",
        "Q('x').__class__",
        "I(Q('x')).values.tofile(PATH)",
        "[open][0](PATH, 'w') and Q('x')",
        "[np.log][0](Q('x'))",
        "(lambda: open(PATH, 'w'))() and Q('x')",
        "[open(PATH, 'w') for _ in Q('x')]",
        "f'{Q(\"x\").to_csv(PATH)}'",
        "(a := Q('x'))",
        "np.log(Q('x'), out=Q('x'))",
        "np.log(**{'x': Q('x')})",
        "import os",
        "1 + 1",
        pytest.param("-" * 100_000 + "Q('x')", id="deep"),
    ],
)
def test_record_that_holds_other_code_is_refused(df, tmp_path, code):
    record = record_of("y ~ log(x)", df)
    record["factors"][0]["code"] = code.replace("PATH", json.dumps(str(tmp_path / "ran")).replace('"', "'"))
    with pytest.raises(ValueError, match="damaged, or was not written by penreg"):
        design_from_record(record)
    assert not list(tmp_path.iterdir())


def test_record_cannot_grant_itself_a_function(df):
    record = record_of("y ~ log(x)", df)
    record["factors"][0] |= {"code": "print(Q('x'))", "functions": ["print"]}
    with pytest.raises(ValueError, match="calls print, which a saved file does not hold"):
        design_from_record(record)


def test_formula_text_and_labels_are_only_shown(df):
    record = record_of("y ~ log(x)", df)
    record["formula"] = record["factors"][0]["label"] = "1 / 0"
    np.testing.assert_allclose(design_from_record(record).transform(df).exog[:, 0], np.log(df.x))


def test_own_function_is_passed_by_name(df):
    record = record_of("y ~ cube(x)", df, cube=lambda values: values**3)
    with pytest.raises(ValueError, match=r"functions=\{'cube': cube\}"):
        design_from_record(record)
    with pytest.raises(TypeError, match="must be a function"):
        design_from_record(record, {"cube": 3})
    loaded = design_from_record(record, {"cube": lambda values: values**3})
    np.testing.assert_allclose(loaded.transform(df).exog[:, 0], df.x**3)


def test_term_that_could_not_be_loaded_is_not_saved(df):
    with pytest.raises(ValueError, match=r"cannot be saved, because it uses the method \.upper"):
        record_of("y ~ C(g.str.upper())", df)


def test_newer_record_asks_for_an_upgrade(df):
    with pytest.raises(ValueError, match="Upgrade penreg"):
        design_from_record(record_of("y ~ x", df) | {"version": 4})


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("kind", ["formula", "array"])
def test_wrong_type_anywhere_is_a_clear_error(df, kind):
    record = (
        record_of("Surv(x, y > 4) ~ g * z + C(k, Sum) + poly(z, 2) + offset(z) + strata(k)", df)
        if kind == "formula"
        else from_arrays(df.y, df[["x", "z"]], strata=df.g).design.to_record()
    )
    for *path, last in list(places(record))[1:]:
        damaged = parent = copy.deepcopy(record)
        for key in path:
            parent = parent[key]
        parent[last] = [{"?": None}]
        with pytest.raises(ValueError, match="damaged"):
            design_from_record(damaged)
