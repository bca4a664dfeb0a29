"""Time the paths of the robust, overdispersed, ordinal and competing-risks families.

Each is set beside its nearest relatives on the same X, and quantile and Tweedie beside scikit-learn and glum,
where those are installed. Times are CPU seconds on one thread, the best of three warm runs.
"""

import argparse
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import penreg
from penreg.families import FineGray
from penreg.penalties import MCP, Lasso

SHAPES = [(1000, 20), (10_000, 100), (50_000, 20), (300, 3000)]
RELATIVES = {
    "huber": ["gaussian", "binomial"],
    "quantile": ["gaussian", "binomial"],
    "negative_binomial": ["poisson"],
    "tweedie": ["gamma", "poisson"],
    "ordinal": ["multinomial", "binomial"],
    "fine_gray": ["cox"],
}


def simulate(n, p, seed=0):
    """Correlated columns of which ten matter, and a response for each family."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    eta = X[:, :10] @ np.tile([0.35, -0.35], 5)
    measured, latent = eta + rng.standard_t(3, n), eta + rng.logistic(size=n)
    counts, classes = rng.poisson(rng.gamma(2, np.exp(eta))), np.digitize(latent, [-1.5, -0.5, 0.5, 1.5])
    times = rng.exponential(np.column_stack([np.full(n, 2.0), np.exp(-eta), np.full(n, 1.5)]))
    status = np.column_stack([times.min(axis=1), times.argmin(axis=1)])
    return X, {
        **dict.fromkeys(["gaussian", "huber", "quantile"], measured),
        **dict.fromkeys(["poisson", "negative_binomial"], counts),
        **dict.fromkeys(["multinomial", "ordinal"], classes),
        "binomial": latent > 0,
        "gamma": rng.gamma(2, np.exp(eta)),
        "tweedie": rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
        "cox": np.column_stack([status[:, 0], status[:, 1] == 1]),
        "fine_gray": status,
    }


def path(X, responses, name, penalty=Lasso(), **arguments):  # noqa: B008
    family = FineGray(1) if name == "fine_gray" else name
    return penreg.Model(responses[name], X, penalty=penalty, family=family).fit(
        cv=None, n_jobs=1, **arguments
    )


def seconds(job, runs=3):
    times = []
    for _ in range(runs):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def against_relatives(penalty):
    print(f"A path of 100 lambdas, {penalty}: milliseconds, and times as long as each relative")
    for n, p in SHAPES:
        X, responses = simulate(n, p)
        took = {name: seconds(partial(path, X, responses, name, penalty)) for name in responses}
        for name, relatives in RELATIVES.items():
            ratios = ", ".join(f"{took[name] / took[other]:.1f} x {other}" for other in relatives)
            print(f"  {n:>6} x {p:<5} {name:<18} {1000 * took[name]:7.1f}   {ratios}")


def growth():
    print("Fine-Gray on 10 columns: nanoseconds for each n log2 n")
    for n in 4000, 32_000, 256_000:
        took = seconds(partial(path, *simulate(n, 10), "fine_gray"), runs=2)
        print(f"  n = {n:>6}  {1e9 * took / (n * np.log2(n)):.0f}")


def against_scikit_learn():
    from sklearn.linear_model import QuantileRegressor

    X, responses = simulate(1000, 20)
    lambdas, y = path(X, responses, "quantile", n_lambdas=20).lambdas, responses["quantile"]
    own, exact = partial(path, X, responses, "quantile", lambdas=lambdas), []

    def programs():
        exact[:] = [QuantileRegressor(alpha=each).fit(X, y) for each in lambdas]

    def objectives(coefs):
        losses = np.abs(y[:, None] - coefs[:, 0] - X @ coefs[:, 1:].T).mean(axis=0) / 2
        return losses + lambdas * np.abs(coefs[:, 1:]).sum(axis=1)

    ratio = seconds(programs, runs=1) / seconds(own)
    best = objectives(np.array([[each.intercept_, *each.coef_] for each in exact]))
    excess = (objectives(own().coef_path.to_numpy()) / best).max() - 1
    print(f"Quantile, 1000 x 20, 20 lambdas: {ratio:.0f} x QuantileRegressor, objective +{excess:.2%}")


def against_glum():
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    for n, p in SHAPES[:3]:
        X, responses = simulate(n, p)
        own = path(X, responses, "tweedie")
        peer = GeneralizedLinearRegressor(
            family=TweedieDistribution(1.5), link="log", l1_ratio=1, alpha_search=True, alpha=own.lambdas
        )
        ratio = seconds(partial(peer.fit, X, responses["tweedie"]), 2) / seconds(
            partial(path, X, responses, "tweedie")
        )
        gap = np.abs(peer.coef_path_ - own.coef_path.to_numpy()[:, 1:]).max()
        print(
            f"Tweedie, {n} x {p}, 100 lambdas: {ratio:.1f} x glum; coefficients differ by at most {gap:.0e}"
        )


if __name__ == "__main__":
    parts = {
        "lasso": partial(against_relatives, Lasso()),
        "mcp": partial(against_relatives, MCP()),
        "growth": growth,
        "scikit-learn": against_scikit_learn,
        "glum": against_glum,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=[name for name in parts if name != "mcp"]
    )
    with threadpool_limits(1):
        for name in parser.parse_args().parts:
            try:
                parts[name]()
            except ModuleNotFoundError as error:
                print(f"{name}: skipped, since {error.name} is not installed")
