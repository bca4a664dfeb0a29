"""Families that take settings. `family=` accepts these objects, or a family's name.

A response that does not fit its family is an error that suggests another. At lambda 0, the coefficients,
deviance and log-likelihood equal statsmodels', except where a family's notes say otherwise. As in
statsmodels, the deviance and log-likelihood use the weights as given.

**Classes**

Of two labels, the second is modelled, in sorted or Categorical order. The summary says which. A number within
1e-12 of 0 or 1 is that class, and not a proportion.

A multinomial fit has a column of coefficients for each class and no reference class. Its intercepts sum to
zero. It takes no offset, which would add the same to every class.

`"cbind(cases, controls) ~ dose"` fits each row's proportion, weighted by its trials; so does a response array
of two columns. A row with no trials is left out. `weights=` multiplies the trials, and the log-likelihood and
mFDR then count that product as trials.

The ordinal model is `logit P(y <= k) = cut_k - eta`. The cuts, or thresholds, replace the intercept, and are
fitted without a penalty at each lambda. `predict` gives a column for each class. The response is an ordered
Categorical or numbers, with up to 200 values. A held-out row whose class no training row has is scored as the
nearest class.

**Separation**

Where the predictors can split the classes perfectly, coefficients grow without bound as lambda falls. MCP and
SCAD reach that point sooner than the lasso, since they stop shrinking. The path then ends early, keeps what
it has, warns, and gives the reason in the summary. It ends when 99.9% of the deviance is explained, when a
coefficient has no finite value, when a Cox model's relative risks differ too much to be summed, or when the
iterations at the next lambda cycle under rescaling, which `rescale=False` avoids. `l1_ratio` below 1 adds a
ridge part, which keeps every fit finite. If not even the first lambda has a finite fit, on all the rows or on
a fold's, that is an error. That happens only with a penalty that levels off, and mostly on data with more
columns than rows.

Counts and amounts are separated too where a column, or a combination of columns, picks out only zeros. That
matters only if nothing holds those columns back: at lambda 0, with a penalty factor of 0, or once MCP or SCAD
stops shrinking them. The path then ends in the same way, so a default fit gives such a level a small, finite
mean.

One of several classes may be separated while the others overlap, as setosa is in iris, and so may one level
of a factor. An MCP or SCAD path then goes on, since its predictions still improve, and warns if the chosen
fit has a coefficient with no finite value.

**Overdispersion**

A Poisson summary says when the counts are plainly overdispersed: Pearson's dispersion is over 1.5, and a
score test is over 4 standard errors. The check is skipped on Dask data, and for a response that is not whole
numbers.

**statsmodels' families**

All of statsmodels' families and links work. Their own parameters, such as `alpha`, are taken as given and not
estimated. They are slower than the built-in families. statsmodels clips a fitted mean near 0 or 1, and penreg
does not, so the two can differ where a row is fitted very badly.

statsmodels' Tweedie has a log-likelihood only for `var_power` from 1 to 2, and at 1 penreg takes Poisson's.
Elsewhere an information criterion cannot choose lambda, and says so; cross-validation can. The same goes for
a nearly perfect Tweedie fit with SciPy before 1.14, where the log-likelihood overflows.

**Survival**

- A row is at risk on (start, stop]. statsmodels' PHReg also counts it at its entry time.
- Times that differ only by rounding are tied, entry times too: by under 1.5e-8 of both their size and the
  span of all the times. So tiny times stay distinct, and so do whole numbers.
- `ties` is `"efron"` by default, or `"breslow"`. Weighted Efron ties follow R's `coxph`, so only under
  Breslow's rule do integer weights equal repeated rows.
- There is no intercept, but factors are coded as if there were one.
- Unlike R's, the linear predictor is not centred, so only the ratios of hazards between rows have a meaning.
- With arrays, `endog` has the two or three columns of `Surv`, and `Model` takes `strata=`.

**Adaptive rescaling**

The logistic loss has at most a quarter of the gaussian loss's curvature, so the same `r` would be far more
concave. Outside the gaussian family, MCP and SCAD therefore take the penalty's slope at `v_j abs(b_j)`, where
`v_j = sum_i w_i h_i x_ij^2` at the solution (Breheny and Huang, 2011). `h_i` is the row's Fisher weight, and
a block of coefficients takes the mean of its `v_j`. A ridge part is not rescaled.

The rescaled conditions are not those of any one objective, but the certificate checks them all the same.
`rescale=False` minimizes the objective as written.

The Huber and quantile losses have curvature on only some of the rows, so they use a constant v, and do
minimize one objective. It is 1 for Huber. For a quantile, it is the density at that quantile of normal noise
with standard deviation `scale`. For the ordinal family, `h_i` is the row's own curvature in the linear
predictor.

For Cox, `h_i` is the Hessian's diagonal in the linear predictor. It is not linear in a row's weight, so under
rescaling an integer weight differs slightly from repeated rows, even with Breslow ties.
"""

from penreg.families.continuous import Huber, Quantile
from penreg.families.log_linear import NegativeBinomial, Tweedie
from penreg.families.survival import FineGray

__all__ = ["FineGray", "Huber", "NegativeBinomial", "Quantile", "Tweedie"]
