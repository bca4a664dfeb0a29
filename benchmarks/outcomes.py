"""Time the paths of the robust, overdispersed, ordinal and competing-risks families.

Each is set beside its nearest relatives on the same X, and quantile and Tweedie beside scikit-learn and glum,
where those are installed. Times are CPU seconds on one thread, the best of up to three warm runs.
"""

import argparse
import time
from functools import partial
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

import penreg
from penreg.families import FineGray, Quantile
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
        if sum(times) > 2:
            break
    return min(times)


def against_relatives(penalty):
    print(f"A path of 100 lambdas, {penalty}: milliseconds, and times as long as each relative")
    X, responses = simulate(60, 500)
    for name in responses:  # compile
        path(X, responses, name, penalty, n_lambdas=10)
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
            family=TweedieDistribution(1.5),
            link="log",
            l1_ratio=1,
            alpha_search=True,
            alpha=list(own.lambdas),
        )
        ratio = seconds(partial(peer.fit, X, responses["tweedie"]), 2) / seconds(
            partial(path, X, responses, "tweedie")
        )
        gap = np.abs(peer.coef_path_ - own.coef_path.to_numpy()[:, 1:]).max()
        print(
            f"Tweedie, {n} x {p}, 100 lambdas: {ratio:.1f} x glum; coefficients differ by at most {gap:.0e}"
        )


def outliers(draws=20):
    print("MCP on 300 x 50 with 10 effects: mean effects found, false selections, and coefficient error")
    truth = np.append(np.tile([0.35, -0.35], 5), np.zeros(40))
    for family, share, rule in product(["gaussian", "huber"], [0, 0.1], ["min", "1se"]):
        found = []
        for seed in range(draws):
            X, rng = simulate(300, 50, seed)[0], np.random.default_rng([seed, 1])
            y = X @ truth + rng.normal(size=300) + rng.uniform(20, 60, 300) * (rng.random(300) < share)
            res = penreg.Model(y, X, penalty=MCP(), family=family).fit(
                cv=5, select=rule, n_lambdas=40, lambda_min_ratio=0.05, n_jobs=1
            )
            slopes = res.params.to_numpy()[1:]
            found.append(
                [np.count_nonzero(slopes[:10]), np.count_nonzero(slopes[10:]), np.linalg.norm(slopes - truth)]
            )
        print(f"  {family:<9} {share:>4.0%} outliers, {rule}: {np.mean(found, axis=0).round(2)}")


def levels(draws=8):
    print("Share of new responses under a lasso's fitted quantile; skewed noise whose spread varies")
    for (n, p), tau in product([(2000, 20), (200, 20), (200, 100)], [0.1, 0.5, 0.9]):
        shares = []
        for seed in range(draws):
            rng = np.random.default_rng(seed)
            X = rng.uniform(size=(n + 5000, p))
            y = 2 * X[:, 0] - 2 * X[:, 1] + (0.5 + X[:, 2]) * rng.exponential(size=len(X))
            res = penreg.Model(y[:n], X[:n], penalty=Lasso(), family=Quantile(tau)).fit(
                cv=5, n_lambdas=20, lambda_min_ratio=0.1, n_jobs=1
            )
            shares.append((y[n:] <= res.predict(X[n:])).mean())
        print(f"  {n:>5} x {p:<4} tau {tau}: {np.mean(shares):.3f}")


if __name__ == "__main__":
    parts = {
        "lasso": partial(against_relatives, Lasso()),
        "mcp": partial(against_relatives, MCP()),
        "growth": growth,
        "scikit-learn": against_scikit_learn,
        "glum": against_glum,
        "outliers": outliers,
        "levels": levels,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=parts,
        default=[name for name in parts if name not in ("mcp", "outliers", "levels")],
    )
    with threadpool_limits(1):
        for name in parser.parse_args().parts:
            try:
                parts[name]()
            except ModuleNotFoundError as error:
                print(f"{name}: skipped, since {error.name} is not installed")
