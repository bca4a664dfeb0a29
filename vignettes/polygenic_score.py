"""How well do someone's genotypes predict a disease, beyond their age and sex?

The two PLINK file sets here are small and simulated, so that the true variants are known. The calls are the
same for a biobank's: the genotypes stay on disk, at two bits each.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import penreg

FIGURES = Path("figures")
VARIANTS = pd.Index([f"rs{j}" for j in range(4000)])
rng = np.random.default_rng(0)
FREQUENCIES = rng.uniform(0.1, 0.5, len(VARIANTS))
EFFECTS = pd.Series(rng.choice([-0.5, 0.5], 15), rng.choice(VARIANTS, 15, replace=False))


def simulate(stem, people, reverse=False):
    """Write a cohort's files, and return its traits. One call in 50 is missing."""
    ids = [f"{stem.name}{i}" for i in range(people)]
    copies = pd.DataFrame(rng.binomial(2, FREQUENCIES, (people, len(VARIANTS))), ids, VARIANTS)
    traits = pd.DataFrame({"age": rng.normal(55, 8, people), "female": rng.random(people) < 0.5}, ids)
    log_odds = copies[EFFECTS.index] @ EFFECTS + 0.05 * traits["age"] - 0.3 * traits["female"]
    traits["ill"] = rng.logistic(log_odds - log_odds.mean() - 1) > 0

    alleles = "A G"
    if reverse:  # another laboratory lists the variants in another order, and counts the other allele
        copies, alleles = 2 - copies.iloc[:, ::-1], "G A"
    codes = np.where(rng.random(copies.T.shape) < 0.02, 1, np.array([3, 2, 0])[copies.T])
    packed = codes.reshape(len(VARIANTS), -1, 4) @ [1, 4, 16, 64]
    stem.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.astype(np.uint8).tobytes())
    stem.with_suffix(".bim").write_text("".join(f"1 {name} 0 {name[2:]} {alleles}\n" for name in copies))
    stem.with_suffix(".fam").write_text("".join(f"{each} {each} 0 0 0 -9\n" for each in ids))
    return traits.sample(frac=1, random_state=0)  # as in practice, not in the order of the .fam file


with tempfile.TemporaryDirectory() as name:
    folder, covariates = Path(name), ["age", "female"]
    traits, later = simulate(folder / "study", 2400), simulate(folder / "clinic", 1200, reverse=True)

    # The traits are indexed by the ids of the .fam file, so their rows are matched by those.
    genotypes = penreg.read_bed(folder / "study.bed")
    frequency = genotypes.means() / 2
    common = genotypes[:, frequency.between(0.01, 0.99)]
    print(common)

    model = penreg.Model(
        traits["ill"],
        common,
        covariates=traits[covariates],
        penalty=penreg.penalties.MCP(),
        family="binomial",
    )
    res = model.fit(cv=5, max_df=100)
    weights = res.params[res.selected].drop(covariates)
    print(f"{len(weights)} variants are selected, with {weights.index.isin(EFFECTS.index).sum()} of the 15.")
    print(common.variants.loc[weights.index, ["allele_1"]].assign(weight=weights, truth=EFFECTS).head(10))

    # The saved score needs none of the study's files. It finds each variant by its name and alleles.
    res.save(folder / "score.penreg")
    score, clinic = penreg.load(folder / "score.penreg"), penreg.read_bed(folder / "clinic.bed")
    auc = score.score(clinic, later["ill"], covariates=later[covariates])["auc"]
    plain = penreg.lasso("ill ~ age + female", traits, family="binomial").fit(lambda_=0).score(later)["auc"]
    print(f"AUC in the clinic: {auc:.2f} with the genotypes, and {plain:.2f} from age and sex alone.")

    risk = score.predict(clinic, covariates=later[covariates])
    tenths = later.assign(risk=risk).groupby(pd.qcut(risk, 10, labels=range(1, 11)), observed=True)
    ax = tenths[["risk", "ill"]].mean().set_axis(["predicted", "observed"], axis=1).plot.bar(rot=0)
    ax.set(xlabel="Tenth of predicted risk", ylabel="Share who are ill")
    FIGURES.mkdir(exist_ok=True)
    plt.savefig(FIGURES / "polygenic_score.png", bbox_inches="tight")
