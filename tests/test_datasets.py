"""The example tables."""

from importlib.resources import files

import numpy as np
import pytest

from penreg import datasets

SHAPES = {
    "breast_cancer": (569, 31),
    "diabetes": (442, 11),
    "doctors": (10, 4),
    "iris": (150, 5),
    "melanoma": (205, 7),
}


@pytest.mark.parametrize("name", SHAPES)
def test_table_is_complete_with_plain_names(name):
    table = datasets.load(name)
    assert table.shape == SHAPES[name]
    assert table.notna().all(axis=None)
    assert table.columns.str.fullmatch("[a-z]+(_[a-z]+)*").all()


def test_every_shipped_table_is_tested_and_credited():
    folder = files("penreg.data")
    shipped = {file.name.removesuffix(".csv") for file in folder.iterdir() if file.name.endswith(".csv")}
    sections = (folder / "README.md").read_text(encoding="utf-8").split("\n## ")[1:]
    credited = {section.split()[0] for section in sections if "Credit:" in section and "Licence:" in section}
    assert shipped == credited == set(SHAPES)


def test_iris_has_fishers_values():
    # A widely copied version has errors in two rows, which move this line.
    iris = datasets.load("iris")
    line = np.polyfit(iris.petal_width, iris.sepal_length, 1)
    np.testing.assert_allclose(line, [0.8885803, 4.7776294], rtol=0, atol=1e-7)


def test_responses_have_their_published_totals():
    assert datasets.load("breast_cancer").diagnosis.eq("malignant").sum() == 212
    assert datasets.load("doctors").deaths.sum() == 731
    assert datasets.load("melanoma").died.sum() == 57


def test_diabetes_is_in_raw_units():
    assert datasets.load("diabetes").loc[0, ["age", "bmi", "progression"]].tolist() == [59, 32.1, 151]


def test_each_load_is_a_fresh_copy():
    edited = datasets.load("iris")
    edited.loc[0, "sepal_length"] = -1.0
    assert datasets.load("iris").loc[0, "sepal_length"] == 5.1


@pytest.mark.parametrize(("name", "error"), [("Iris", ValueError), ("iris.csv", ValueError), (0, TypeError)])
def test_unknown_name_lists_the_tables(name, error):
    with pytest.raises(error, match="name must be one of " + ", ".join(map(repr, SHAPES))):
        datasets.load(name)
