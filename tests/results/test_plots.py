"""Plots show the fit's own numbers, legibly."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import penreg
from penreg.penalties import MCP, Heaviside, Lasso, Ridge
from tests.cases import simulate

IRIS = penreg.datasets.load("iris")
PATIENTS = penreg.datasets.load("melanoma")


def blank(size=(7, 4.5)):
    figure = Figure(size)
    FigureCanvasAgg(figure)
    return figure.subplots()


def drawn(ax):
    ax.figure.draw_without_rendering()
    return ax


def line(ax, label):
    return next(each for each in ax.lines if each.get_label().startswith(label))


def words(texts):
    return [text.get_text() for text in texts]


def assert_names_legible(ax):
    drawn(ax)
    boxes = [Text.get_window_extent(text) for text in ax.texts] + [ax.get_legend().get_window_extent()]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.fixture(scope="module")
def res():
    return penreg.mcp("sepal_length ~ .", IRIS, r=2).fit(n_lambdas=30, cv=5)


def test_the_path_has_a_named_curve_for_each_column(res):
    ax = res.plot_path(blank())
    assert sorted(words(ax.texts)) == sorted(res.params.index[1:])
    for name in res.params.index[1:]:
        assert_allclose(line(ax, name).get_xydata(), res.coef_path[name].reset_index())
    assert line(ax, "Best CV").get_xdata()[0] == res.lambda_min
    assert line(ax, "One SE").get_xdata()[0] == res.lambda_1se
    (shade,) = ax.patches
    edges = ax.transData.inverted().transform(shade.get_window_extent())[:, 0]
    assert_allclose(sorted(edges), res.lambdas[~res.path["convex"]][[-1, 0]])
    assert_names_legible(ax)
    scaled = line(res.plot_path(blank(), standardized=True), "petal_length").get_ydata()
    assert_allclose(scaled, res.coef_path["petal_length"] * IRIS["petal_length"].std(ddof=0))


@pytest.mark.parametrize("penalty", [Lasso(), Ridge()], ids=repr)
def test_names_stay_apart_at_ten_thousand_columns(penalty):
    X = np.random.default_rng(0).normal(size=(40, 10_000))
    res = penreg.Model(X[:, :30].sum(axis=1), X, penalty=penalty).fit(n_lambdas=8, cv=None)
    ax = res.plot_path(blank(), max_labels=1000)
    assert_names_legible(ax)
    assert len(ax.texts) + len(ax.collections[-1].get_segments()) == res.coef_path.iloc[:, 1:].any().sum()
    ax.figure.set_size_inches(7, 4)
    ax.set_ylim(np.multiply(ax.get_ylim(), 10))
    assert_names_legible(ax)
    assert len(res.at(res.lambdas[-1]).plot_coef(blank(), max_bars=12).patches) == 12


def test_a_group_has_one_name_and_one_colour():
    res = penreg.lasso("petal_length ~ species + sepal_width", IRIS, groups="terms").fit(cv=None)
    ax = res.plot_path(blank())
    assert words(ax.texts) == ["species", "sepal_width"]
    assert line(ax, "species[T.ver").get_color() == line(ax, "species[T.vir").get_color()
    assert words(ax.child_axes[0].get_xticklabels())[-1] == "2"
    assert not ax.patches


def test_several_outputs_show_norms_or_one_of_them():
    res = penreg.lasso("species ~ .", IRIS, family="multinomial").fit(0.05, n_lambdas=10)
    widths = res.coef_path.xs("petal_width", axis=1, level="term")
    assert_allclose(line(res.plot_path(blank()), "petal_width").get_ydata(), np.linalg.norm(widths, axis=1))
    one = res.plot_path(blank(), response="virginica")
    assert_allclose(line(one, "petal_width").get_ydata(), widths["virginica"])
    bars = res.plot_coef(blank())
    for each in bars.containers:
        assert_allclose(each.datavalues, res.params.loc[words(bars.get_yticklabels()), each.get_label()])
    assert_allclose(sum(each.get_ydata() for each in res.plot_fit("petal_width", blank()).lines), 1)
    with pytest.raises(ValueError, match="'setosa', 'versicolor', 'virginica'"):
        res.plot_path(blank(), response="rose")


def test_cv_has_error_bars(res):
    points, _, (bars,) = res.plot_cv(blank()).containers[0]
    mean, se = res.path["cv_mean"], res.path["cv_se"]
    assert_allclose(points.get_xydata(), mean.reset_index())
    assert_allclose(np.array(bars.get_segments())[:, :, 1].T, [mean - se, mean + se])


def test_bars_are_the_selected_coefficients(res):
    view = res.at("1se")
    ax = view.plot_coef(blank())
    bars = dict(zip(words(ax.get_yticklabels()), ax.containers[0].datavalues, strict=True))
    assert bars == view.params[view.selected].to_dict()


def test_the_fitted_curve_holds_the_others_at_typical_values():
    data = IRIS[20:]  # versicolor is then the first of the commonest
    res = penreg.lasso("sepal_length ~ species + petal_length + sepal_width", data).fit(0.001)
    ax = res.plot_fit("petal_length", blank())
    x, y = ax.lines[0].get_data()
    rows = pd.DataFrame(
        {"petal_length": x, "species": "versicolor", "sepal_width": data["sepal_width"].median()}
    )
    assert_allclose(y, res.predict(rows))
    assert_allclose(ax.collections[0].get_offsets(), data[["petal_length", "sepal_length"]])
    assert words(res.plot_fit("species", blank()).get_xticklabels()) == ["setosa", "versicolor", "virginica"]
    points = res.plot_fit(ax=blank()).collections[0].get_offsets()
    assert_allclose(points.T, [res.fittedvalues, data["sepal_length"]])


def test_an_offset_given_as_values_is_held_at_its_median():
    case = simulate("poisson", p=1, with_offset=True)
    res = case.fit(0.01)
    x, y = res.plot_fit(ax=blank()).lines[0].get_data()
    assert_allclose(np.log(y), res.params.iloc[0] + res.params.iloc[1] * x + np.median(case.offset))


@pytest.mark.parametrize("family", ["responses", "binomial", "proportions", "multinomial", "late-entry"])
def test_every_row_is_drawn_against_its_fit(family):
    res = simulate(family, weighted=True).fit(0.05)
    points = sum(len(each.get_offsets()) for each in res.plot_fit(ax=blank()).collections)
    assert points == (160 if family == "responses" else 80)
    assert np.isfinite(res.plot_fit("x1", blank()).lines[0].get_ydata()).all()


SMALL = {
    "one predictor": lambda: penreg.mcp("sepal_length ~ petal_width", IRIS).fit(n_lambdas=5, cv=3),
    "three rows": lambda: penreg.mcp("sepal_length ~ petal_width", IRIS[::50]).fit(n_lambdas=5),
    "no predictor": lambda: penreg.mcp("sepal_length ~ 1", IRIS).fit(n_lambdas=5, cv=3),
    "nothing selected": lambda: penreg.lasso("sepal_length ~ .", IRIS).fit(99, cv=3),
    "only zero": lambda: penreg.lasso("sepal_length ~ .", IRIS).fit(lambdas=[0], cv=3),
    "down to zero": lambda: penreg.scad("sepal_length ~ . - 1", IRIS).fit(0, n_lambdas=5, cv=3),
}


@pytest.mark.filterwarnings("ignore:No predictor varies", "error::UserWarning:matplotlib")
@pytest.mark.parametrize("name", SMALL)
def test_small_fits_draw_every_plot(name):
    res = SMALL[name]()
    assert f"{len(res.selected)} of" in str(res.summary())
    for plot in (res.plot_path, res.plot_cv, res.plot_coef, res.plot_fit):
        ax = blank()
        assert drawn(plot(ax=ax)) is ax
        assert np.isfinite(ax.viewLim.bounds).all()
        if plot in (res.plot_path, res.plot_cv):
            assert ("0" in words(ax.get_xticklabels())) == (0 in res.lambdas)


def test_names_are_not_read_as_mathematics():
    names, responses = ["<b>", "$x_$", "_x", "a&b_%"], ["_y", "$y^$"]  # as mathematics, two would not parse
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=names)
    y = pd.DataFrame({name: X.sum(axis=1) for name in responses})
    res = penreg.Model(y, X, penalty=Lasso()).fit(0.1, n_lambdas=5)
    assert set(words(drawn(res.plot_path(blank(), response="$y^$")).texts)) == set(names)
    bars = drawn(res.plot_coef(blank()))
    assert set(words(bars.get_yticklabels())) == set(names)
    assert words(bars.get_legend().get_texts()) == responses
    assert drawn(res.plot_fit("$x_$", blank())).get_xlabel() == "$x_$"


def test_survival_curves_are_the_predicted_ones():
    res = penreg.lasso("Surv(time, died) ~ age + ulcer + strata(sex)", PATIENTS, family="cox").fit(0.01)
    new = PATIENTS.groupby("sex").head(1).set_axis(["_a", "$b_$"])
    ax = drawn(res.plot_survival(new, blank()))
    assert words(ax.get_legend().get_texts()) == ["_a", "$b_$"]
    for name, sex in new["sex"].items():
        times, chances = line(ax, name).get_data()
        assert_allclose(chances, res.predict_survival(new, times).loc[name])
        assert times[-1] == PATIENTS.loc[PATIENTS["sex"] == sex, "time"].max()
    with pytest.raises(ValueError, match="Row _a has a missing value"):
        res.plot_survival(new.assign(age=[np.nan, 50]), blank())


def test_penalties_are_drawn_until_they_flatten():
    ax = penreg.plot_penalty(MCP(r=2), Lasso(), Heaviside(), lambda_=3, ax=blank())
    assert words(ax.get_legend().get_texts()) == ["MCP(r=2)", "Lasso", "Heaviside(theta=0.9, delta=50)"]
    b, lasso = ax.lines[1].get_data()
    assert_allclose(lasso, 3 * np.abs(b))
    assert_allclose(ax.lines[0].get_ydata()[[0, 1, -1]], 9)


def test_a_plot_makes_its_own_figure_and_never_shows_it(res, monkeypatch):
    monkeypatch.setattr(plt, "show", pytest.fail)
    plt.switch_backend("agg")
    before = len(plt.get_fignums())
    axes = [res.plot_path(), res.plot_cv(), res.plot_coef(), res.plot_fit(), penreg.plot_penalty(Lasso())]
    assert len(plt.get_fignums()) == before + 5
    for ax in axes:
        plt.close(ax.figure)


def test_bad_requests_name_the_cure(res):
    with pytest.raises(ValueError, match="cv=10"):
        simulate("gaussian").fit().plot_cv()
    with pytest.raises(ValueError, match="Did you mean 'petal_width'"):
        res.plot_fit("petal_widht")
    with pytest.raises(TypeError, match="ax="):
        res.plot_fit(blank())
    with pytest.raises(TypeError, match="ax must be"):
        res.plot_path(Figure())
    with pytest.raises(ValueError, match='family="cox"'):
        res.plot_survival(IRIS)
    with pytest.raises(TypeError, match="at least one penalty"):
        penreg.plot_penalty()
    with pytest.raises(TypeError, match="penalty must be an object"):
        penreg.plot_penalty("mcp")
