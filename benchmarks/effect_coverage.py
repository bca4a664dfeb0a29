"""Simulates the coverage of `effects`, the size of `test_terms`, and false selections.

    python benchmarks/effect_coverage.py [coverage] [confounders] [tests] [stability] [mfdr]
        [--repeats 100] [--only TEXT]

It prints the tables of docs/simulations.md.
Columns are standard normal. Only the marginal FDR depends on lambda, so the other fits solve only one.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd

import penreg

LEVEL, SIZE = 0.9, 0.05
FIVE = np.array([0.6, -0.5, 0.4, -0.3, 0.2])


def autoregressive(rng, n, p, rho):
    x = rng.standard_normal((p, n))
    for j in range(1, p):
        x[j] = rho * x[j - 1] + np.sqrt(1 - rho**2) * x[j]
    return x.T


def all_pairs(rng, n, p, rho):
    return np.sqrt(1 - rho) * rng.standard_normal((n, p)) + np.sqrt(rho) * rng.standard_normal((n, 1))


def response(rng, eta, family):
    if family == "binomial":
        return rng.binomial(1, 1 / (1 + np.exp(-eta)))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    if family == "gamma":
        return rng.gamma(2, np.exp(eta) / 2)
    if family == "ordinal":
        return np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0, 1.5])
    if family == "cox":
        failure, censoring = rng.exponential(np.exp(-eta)), rng.exponential(3, len(eta))
        return np.column_stack([np.minimum(failure, censoring), failure < censoring])
    if family == "negative_binomial":
        return rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta)))
    if family == "huber":
        return eta + rng.standard_t(2, len(eta))
    if family == "quantile":
        return eta + rng.exponential(size=len(eta))
    return eta + rng.standard_normal(len(eta))


def fitted(y, x, family="gaussian", terms="", more=None, penalty=None, **options):
    """`terms` are added to the formula, and are made from the columns in `more`."""
    options |= {"family": family, "penalty": penalty or penreg.penalties.Lasso()}
    if terms:
        data = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])]).assign(**more)
        data = data.assign(time=y[:, 0], y=y[:, 1]) if family == "cox" else data.assign(y=y)
        left = "Surv(time, y)" if family == "cox" else "y"
        model = penreg.Model.from_formula(f"{left} ~ . - {' - '.join(more)} + {terms}", data, **options)
    else:
        model = penreg.Model(y, x, **options)
    return model.fit(n_lambdas=1, cv=None, n_jobs=1, progress=False)


# A design returns a fit, the coefficients of its first columns, and any clusters.


def neighbours(rng, n, p, family="gaussian", columns=autoregressive, rho=0.8, size=1.0, shift=0.0):
    x = columns(rng, n, p, rho)
    return fitted(response(rng, shift + x[:, :5] @ FIVE * size, family), x, family), FIVE * size, None


def uneven(rng):
    x = autoregressive(rng, 200, 400, 0.5)
    return fitted(x[:, :5] @ FIVE + (rng.exponential(size=200) - 1) * np.exp(x[:, 0] / 2), x), FIVE, None


def upper_quantile(rng):
    x = autoregressive(rng, 600, 30, 0.5)
    return fitted(response(rng, x[:, :5] @ FIVE, "gaussian"), x, penreg.families.Quantile(0.9)), FIVE, None


def fanned(rng, family):
    """Symmetric noise with heavy tails, whose spread grows with the first column."""
    x = autoregressive(rng, 300, 30, 0.5)
    return fitted(x[:, :5] @ FIVE + rng.standard_t(3, 300) * np.exp(x[:, 0] / 2), x, family), FIVE, None


def overdispersed(rng):
    x, exposure = autoregressive(rng, 300, 100, 0.5), rng.uniform(1, 5, 300)
    y = rng.poisson(exposure * np.exp(x[:, :5] @ FIVE) * rng.gamma(2, 0.5, 300))
    return fitted(y, x, "poisson", offset=np.log(exposure)), FIVE, None


def survey(rng):
    x = autoregressive(rng, 300, 100, 0.5)
    return fitted(response(rng, x[:, :5] @ FIVE, "gaussian"), x, weights=rng.lognormal(size=300)), FIVE, None


def treatment(rng, confounders=5, on_dose=0.7, on_response=0.12, sites=0, dose_within=1.0):
    x = autoregressive(rng, 400, 200, 0.3)
    site = (
        np.sort(np.append(np.arange(sites), rng.geometric(1 / sites, 400 - sites) % sites)) if sites else None
    )
    shocks = rng.standard_normal((2, sites))[:, site] if sites else np.zeros((2, 400))
    confounding = x[:, 5 : 5 + 2 * confounders : 2].sum(axis=1)
    x[:, 0] = dose_within * (on_dose * confounding + rng.standard_normal(400)) + shocks[0]
    return (
        fitted(response(rng, 0.5 * x[:, 0] + on_response * confounding + shocks[1], "gaussian"), x),
        [0.5],
        site,
    )


def panel(rng, firms, years, family="gaussian"):
    firm, year = np.divmod(np.arange(firms * years), years)
    own = rng.standard_normal(firms)[firm] + np.linspace(-0.5, 0.5, years)[year]
    x = autoregressive(rng, len(firm), 40, 0.5) + own[:, None] / 2
    x[:, 0] = autoregressive(rng, firms, years, 0.7).ravel() + own / 2
    eta = x[:, :5] @ FIVE + own + (family == "gaussian") * 2 * autoregressive(rng, firms, years, 0.7).ravel()
    more = {"firm": firm, "year": year}
    return fitted(response(rng, eta, family), x, family, "absorb(firm) + absorb(year)", more), FIVE, firm


def competing(rng):
    """Fine and Gray's own design, with censoring."""
    x = autoregressive(rng, 400, 60, 0.5)
    risk, draw = np.exp(x[:, :5] @ FIVE), rng.random(400)
    modelled = draw < 1 - 0.5**risk
    own = -np.log(np.maximum(2 * (1 - draw) ** (1 / risk) - 1, 1e-300))
    time, censoring = np.where(modelled, own, rng.exponential(size=400)), rng.exponential(3, 400)
    y = np.column_stack([np.minimum(time, censoring), (2 - modelled) * (time < censoring)])
    return fitted(y, x, penreg.families.FineGray(1)), FIVE, None


def series(rng, n, rho):
    """Ten columns and the noise each follow their last value."""
    x = autoregressive(rng, 11, n, rho).T
    return fitted(x[:, :5] @ FIVE + x[:, 10], x[:, :10], time=np.arange(n)), FIVE, None


def two_way(rng):
    firm, year = np.divmod(np.arange(30 * 20), 20)
    x = (
        rng.standard_normal((30, 7))[firm]
        + rng.standard_normal((20, 7))[year]
        + rng.standard_normal((600, 7))
    )
    return fitted(x[:, :5] @ FIVE + x[:, 6], x[:, :6]), FIVE, [firm, year]


def incomplete(rng):
    x = autoregressive(rng, 500, 10, 0.8)
    y = response(rng, x[:, :5] @ FIVE, "gaussian")
    x[rng.random(500) < 0.6 * (x[:, 1] > 0), 0] = np.nan
    return fitted(y, x, missing="impute"), FIVE, None


def curved(rng):
    """The treatment and the response both bend with z."""
    x, z = autoregressive(rng, 400, 100, 0.3), rng.uniform(-2, 2, 400)
    x[:, 0] += 1.5 * np.cos(2 * z)
    return (
        fitted(response(rng, 0.5 * x[:, 0] + np.cos(2 * z), "gaussian"), x, terms="s(z)", more={"z": z}),
        [0.5],
        None,
    )


DESIGNS = {
    "gaussian, 200 x 50": partial(neighbours, n=200, p=50),
    "gaussian, 200 x 400": partial(neighbours, n=200, p=400),
    "binomial, 500 x 100": partial(neighbours, n=500, p=100, family="binomial"),
    "Poisson, 300 x 100": partial(neighbours, n=300, p=100, family="poisson"),
    "Cox, 300 x 100": partial(neighbours, n=300, p=100, family="cox"),
    "gamma, 300 x 100": partial(neighbours, n=300, p=100, family="gamma"),
    "ordinal, 400 x 60": partial(neighbours, n=400, p=60, family="ordinal"),
    "Huber, 300 x 100, t noise": partial(neighbours, n=300, p=100, family="huber"),
    "Huber, 300 x 30, uneven noise": partial(fanned, family="huber"),
    "quantile, 300 x 100, skewed noise": partial(neighbours, n=300, p=100, family="quantile"),
    "quantile, 300 x 30, uneven noise": partial(fanned, family="quantile"),
    "quantile 0.9, 600 x 30": upper_quantile,
    "Fine-Gray, 400 x 60": competing,
    "gaussian, 40 x 12": partial(neighbours, n=40, p=12),
    "gaussian, 200 x 400, all pairs 0.5": partial(neighbours, n=200, p=400, columns=all_pairs, rho=0.5),
    "binomial, 500 x 100, effects tripled": partial(neighbours, n=500, p=100, family="binomial", size=3),
    "Cox, 300 x 100, effects tripled": partial(neighbours, n=300, p=100, family="cox", size=3),
    "binomial, 1,000 x 100, about 50 events": partial(neighbours, n=1000, p=100, family="binomial", shift=-3),
    "gaussian, 200 x 400, skewed and uneven noise": uneven,
    "Poisson, 300 x 100, overdispersed, with exposure": overdispersed,
    "gaussian, 300 x 100, lognormal weights": survey,
    "treatment, 5 confounders": treatment,
    "treatment, 40 unequal clusters": partial(treatment, sites=40),
    "treatment given by cluster, 10 unequal clusters": partial(treatment, sites=10, dose_within=0),
    "treatment, confounded through s(z)": curved,
    "gaussian panel, 100 x 4, serial noise": partial(panel, firms=100, years=4),
    "Poisson panel, 100 x 4": partial(panel, firms=100, years=4, family="poisson"),
    "binomial panel, 60 x 12": partial(panel, firms=60, years=12, family="binomial"),
    "two-way clusters, 30 x 20": two_way,
    "one series of 100, autocorrelation 0.5": partial(series, n=100, rho=0.5),
    "one series of 1,000, autocorrelation 0.9": partial(series, n=1000, rho=0.9),
    "30% of the first column imputed": incomplete,
}


def weakly_confounded(rng, n, p, count, size=0.1, family="gaussian", rho=0.3, signs=(1,)):
    """The estimate of an effect of 0.5, its error in units of 1 / sqrt(n), and whether it is covered."""
    x = autoregressive(rng, n, p, rho)
    confounding = x[:, 5 : 5 + 2 * count : 2] @ rng.choice(signs, count) * size
    x[:, 0] = confounding + rng.standard_normal(n)
    y = response(rng, 0.5 * x[:, 0] + confounding, family)
    found = fitted(y, x, family).effects("x1", level=LEVEL).iloc[0]
    return found["estimate"], found["se"] * np.sqrt(n), found["lower"] <= 0.5 <= found["upper"]


TALL, WIDE = partial(weakly_confounded, n=400, p=200), partial(weakly_confounded, n=200, p=400)
CONFOUNDERS = {
    "400 x 200, 5 of 0.5": partial(TALL, count=5, size=0.5),
    "400 x 200, 90 of 0.1": partial(TALL, count=90),
    "400 x 200, 90 of 0.03": partial(TALL, count=90, size=0.03),
    "400 x 200, 90 of 0.1, binomial": partial(TALL, count=90, family="binomial"),
    "400 x 200, 90 of 0.1, Cox": partial(TALL, count=90, family="cox"),
    "200 x 400, 5 of 0.5": partial(WIDE, count=5, size=0.5),
    "200 x 400, 20 of 0.2": partial(WIDE, count=20, size=0.2),
    "200 x 400, 90 of 0.1": partial(WIDE, count=90),
    "200 x 400, 90 of 0.1, independent and of either sign": partial(WIDE, count=90, rho=0, signs=(-1, 1)),
    "200 x 400, 90 of 0.1, Cox": partial(WIDE, count=90, family="cox"),
    "200 x 400, 90 of 0.1, binomial": partial(WIDE, count=90, family="binomial"),
    "100 x 1,000, 90 of 0.1": partial(weakly_confounded, n=100, p=1000, count=90),
}


def coverage(design, rng):
    fit, truth, cluster = design(rng)
    truth = np.append(truth, 0.0)
    found = fit.effects([f"x{j + 1}" for j in range(len(truth))], level=LEVEL, cluster=cluster)
    return np.where(found["se"].isna(), np.nan, (found["lower"] <= truth) & (truth <= found["upper"]))


def coverage_cells(trials):
    shares = [f"{share:.0%}" for share in np.nanmean(trials, axis=0)]
    return [", ".join(shares[:-1]), shares[-1]]


def idle_factor(rng, n, levels, family="gaussian", sites=0, uneven=False):
    """It follows the first column, which has an effect."""
    x, site = autoregressive(rng, n, 100, 0.5), np.arange(n) % sites if sites else None
    shocks = rng.standard_normal((2, sites))[:, site] if sites else np.zeros((2, n))
    ranks = np.argsort(np.argsort(x[:, 0] + rng.standard_normal(n) + shocks[0])) / n
    g = (levels * ranks ** (1 + uneven)).astype(int)
    y = response(rng, x[:, :5] @ FIVE + shocks[1], family)
    y = y + uneven * rng.standard_normal(n) * g / levels * 2 if uneven else y
    return fitted(y, x, family, "C(g)", {"g": g}).test_terms("g", cluster=site)["pvalue"].iloc[0]


def idle_spline(rng, shape=np.positive, term="bs(z, df=5)"):
    x = autoregressive(rng, 300, 100, 0.5)
    fit = fitted(
        response(rng, x[:, :5] @ FIVE, "gaussian"),
        x,
        terms=term,
        more={"z": shape(x[:, 0] + rng.standard_normal(300))},
    )
    return fit.test_terms("z")["pvalue"].iloc[0]


TERMS = {
    "4 levels, gaussian, 300 rows": partial(idle_factor, n=300, levels=4),
    "25 levels, gaussian, 300 rows": partial(idle_factor, n=300, levels=25),
    "10 unequal levels and variances, 300 rows": partial(idle_factor, n=300, levels=10, uneven=True),
    "5 levels, 30 clusters of 10": partial(idle_factor, n=300, levels=5, sites=30),
    "6 levels, binomial, 500 rows": partial(idle_factor, n=500, levels=6, family="binomial"),
    "6 levels, Poisson, 300 rows": partial(idle_factor, n=300, levels=6, family="poisson"),
    "6 levels, Cox, 300 rows": partial(idle_factor, n=300, levels=6, family="cox"),
    "spline of 5 columns, 300 rows": idle_spline,
    "the same, of a lognormal variable": partial(idle_spline, shape=np.exp),
    "s(z), 300 rows": partial(idle_spline, term="s(z)"),
}


def stable_set(rng, family="gaussian", columns=autoregressive, rho=0.0, real=5, penalty=None):
    x, chosen = columns(rng, 200, 200, rho), 10 + 20 * np.arange(real)
    found = fitted(
        response(rng, x[:, chosen].sum(axis=1) * 0.5, family), x, family, penalty=penalty
    ).stability()
    true = found["stable"][[f"x{j + 1}" for j in chosen]].sum()
    return found.attrs["bound"], found["stable"].sum() - true, true


SELECTIONS = {
    "no effects": partial(stable_set, real=0),
    "independent": stable_set,
    "neighbours 0.9": partial(stable_set, rho=0.9),
    "all pairs 0.5": partial(stable_set, columns=all_pairs, rho=0.5),
    "neighbours 0.5, MCP": partial(stable_set, rho=0.5, penalty=penreg.penalties.MCP()),
    "neighbours 0.5, binomial": partial(stable_set, rho=0.5, family="binomial"),
}


def held_to_a_tenth(rng, family="gaussian", noise=None, sites=0, penalty=None):
    """The false share and the real columns found, at the smallest lambda whose mFDR is at most 10%."""
    x, site = rng.standard_normal((200, 50)), np.arange(200) % sites if sites else None
    eta = (family == "poisson") + np.zeros(200)
    if sites:
        x, eta = (x + x[site]) / np.sqrt(2), rng.standard_normal(sites)[site]
    if noise == "uneven":
        scale = np.where(np.arange(200) < 20, 3, 0.5)
        x[:, 5:] *= scale[:, None]
        eta += scale * rng.standard_normal(200)
    elif noise == "gamma":
        eta += np.log(rng.gamma(2, 0.5, 200))
    y, penalty = response(rng, eta + x[:, :5] @ FIVE, family), penalty or penreg.penalties.Lasso()
    model = penreg.Model(y, x, family=family, penalty=penalty, cluster=site)
    fit = model.fit(cv=None, select="mfdr", n_lambdas=30, lambda_min_ratio=0.05, n_jobs=1, progress=False)
    true = len({f"x{j + 1}" for j in range(5)}.intersection(fit.selected))
    return (len(fit.selected) - true) / max(len(fit.selected), 1), true


RATES = {
    "gaussian": held_to_a_tenth,
    "gaussian, MCP": partial(held_to_a_tenth, penalty=penreg.penalties.MCP()),
    "gaussian, noisiest where the idle columns vary most": partial(held_to_a_tenth, noise="uneven"),
    "gaussian, 25 clusters": partial(held_to_a_tenth, sites=25),
    "binomial": partial(held_to_a_tenth, family="binomial"),
    "Poisson": partial(held_to_a_tenth, family="poisson"),
    "Poisson, overdispersed": partial(held_to_a_tenth, family="poisson", noise="gamma"),
    "Cox": partial(held_to_a_tenth, family="cox"),
} | {
    family.replace("_", " "): partial(held_to_a_tenth, family=family)
    for family in ("gamma", "negative_binomial", "huber", "quantile", "ordinal")
}

# Each study's heading, designs, trial, summary of the trials, and share of the repeats.
STUDIES = {
    "coverage": (
        ["Design", "Each real effect", "The next column"],
        DESIGNS,
        coverage,
        coverage_cells,
        1,
    ),
    "confounders": (
        ["Design and confounders", "Mean estimate", "Error", "Coverage"],
        CONFOUNDERS,
        lambda design, rng: design(rng),
        lambda trials: "{:.2f} {:.1f} {:.0%}".format(*np.nanmean(trials, axis=0)).split(),
        1,
    ),
    "mfdr": (
        ["Design", "False share", "Real columns found"],
        RATES,
        lambda design, rng: design(rng),
        lambda trials: "{:.1%} {:.1f}".format(*trials.mean(axis=0)).split(),
        1,
    ),
    "tests": (
        ["Idle term", "Rejected at 5%"],
        TERMS,
        lambda design, rng: design(rng),
        lambda trials: [f"{np.mean(trials[~np.isnan(trials)] < SIZE):.1%}"],
        1,
    ),
    "stability": (
        ["Design", "Bound", "False", "True"],
        SELECTIONS,
        lambda design, rng: design(rng),
        lambda trials: [f"{value:.2f}" for value in trials.mean(axis=0)],
        0.1,
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--only", default="", help="run the designs whose names hold this")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for study in options.studies:
        heading, designs, trial, cells, share = STUDIES[study]
        print("\n|", " | ".join(heading), "|\n" + "|---" * len(heading) + "|")
        missing = 0.0
        for name, design in designs.items():
            if options.only in name:
                seeds = range(max(int(options.repeats * share), 1))
                trials = np.array([trial(design, np.random.default_rng(seed)) for seed in seeds], dtype=float)
                print("|", " | ".join([name, *cells(trials)]), "|", flush=True)
                missing = max(missing, np.isnan(trials).mean())
        print(f"\nAt most {missing:.1%} of a row's answers were NaN.")
