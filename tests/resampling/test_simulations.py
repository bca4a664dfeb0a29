"""A few draws of the simulations that the manual reports."""

from benchmarks import simulations


def test_groups_remove_the_signal_that_repeated_rows_fake():
    auc = simulations.run(simulations.subjects, 3, seed=0)["mean"]
    assert auc["with cv_groups"] < 0.65 < 0.75 < auc["without cv_groups"]


def test_prediction_intervals_cover_on_average_and_where_the_noise_is_largest():
    held = simulations.run(simulations.coverage, 4, seed=0)["mean"]
    assert held.iloc[:-1].between(0.87, 0.95).all() and held.iloc[-1] > 0.8
