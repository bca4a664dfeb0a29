"""Does smoking raise the rate of coronary death by the same factor at every age?

The groups of doctors were watched for very different numbers of person-years. With the logarithm of
that exposure as an offset, a Poisson model of the counts is a model of the rates.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import penreg

FIGURES = Path("figures")
FORMULA = "deaths ~ smoker * (decades + I(decades**2)) + offset(np.log(person_years))"


def with_decades(table):
    return table.assign(decades=(table["age"] - 60) / 10)


doctors = with_decades(penreg.datasets.load("doctors"))

# Age surely matters, so it goes unpenalized. Ten rows are too few to cross-validate, so BIC chooses.
model = penreg.mcp(FORMULA, data=doctors, family="poisson", penalty_factor={"decades": 0})
res = model.fit(cv=None, select="bic")
print(res.summary())

ages = np.arange(40, 81)
subjects = with_decades(pd.DataFrame({"age": ages, "person_years": 1000}, index=pd.Index(ages, name="age")))
rates = pd.DataFrame({smoker: res.predict(subjects.assign(smoker=smoker)) for smoker in ("no", "yes")})
print("\nDeaths per 1,000 person-years, by whether a doctor smoked:")
print(rates.assign(ratio=rates["yes"] / rates["no"])[::10].round(2))

FIGURES.mkdir(exist_ok=True)
figure, ax = plt.subplots(layout="constrained")
for smoker, seen in doctors.groupby("smoker"):
    ax.plot(rates[smoker], label={"no": "Non-smokers", "yes": "Smokers"}[smoker])
    ax.scatter(seen["age"], 1000 * seen["deaths"] / seen["person_years"])
ax.set(xlabel="Age", ylabel="Deaths per 1,000 person-years", yscale="log", title="Observed and fitted rates")
ax.legend()
figure.savefig(FIGURES / "counts.png", dpi=150)
