"""The terms whose shape the fit decides: ``s()``, ``pairs()`` and ``fuse()``.

**Writing the terms**

- Under `s(.)` factors enter as factors, and under `fuse(.)` numbers enter as they are. `s(.) + fuse(.)` gives
  curves for numbers and merges levels of factors.
- A term that names its variable overrides the dot: `s(.) + fuse(zip) + s(age, monotone="decreasing")`.
- `s(.) + pairs(.) - id` leaves `id` out of both. `s(.) - x + x` keeps `x` straight, and `pairs(.) - a:b`
  rules out one pair.
- A variable of `pairs` that has no term of its own gets one, as under `s(.)`.
- The argument may be an expression, such as `s(log(x))`. `s(day)` counts a date's days, and `fuse(k)` gives
  each number a level.
- These terms cannot be part of an interaction. In place of `s(x):g`, write `pairs(x, g)`.
- `penalty_factor` names whole terms. A variable whose penalty factor is infinite enters no pair.
  `groups="terms"` groups the other terms.
- A curve whose penalty factor is 0 is unpenalized, with its line and 16 waves. For a smoother one, write
  `ns(x, df=4)`.

`knots=` takes up to 100 numbers or dates, and holds in pairs too. `max_groups` is 64 by default, and the
`max` of `pairs` 30.

**How it is fitted**

Making the model chooses the columns, and a penalty factor for each. The path is then solved with your
penalty.

1. A pilot lasso is fitted on a line and three waves for each number, and a column for each level.
2. Its scores and information are summed by bin of each variable. For each term, a normal prior on its
   coefficients is fitted to those sums by marginal likelihood. A term, or a part of one, whose evidence is
   too weak gets no columns.
3. Each column's penalty factor is the one under which the lasso shrinks it as that prior would, when lambda
   is the standard error of a column's gradient. So an effect is shrunk by how little evidence it has. Any
   `penalty_factor` that you give multiplies that.
4. A second pilot is fitted on these columns, and steps 2 and 3 are repeated; and once more, if that pilot
   removed a fifth of the deviance.

**Every fold does all of this on its own training rows**, knots included, in cross-validation, `validate` and
`predict_interval`. AIC and BIC do not count the search, so choose lambda by cross-validation. Unless you give
`lambda_min_ratio` or `lambdas`, the path ends at 0.15 of the lambda of step 3.

- With `freq_weights`, or `weights` that are all whole multiples of the least, the evidence is that of the
  repeated rows. But if the residuals shrink as such `weights` grow, as those of means do, they count as
  precisions.
- With other `weights`, the evidence uses the scores' own variance, so their scale does not matter.
- With clusters, the evidence is divided by the design effect of the rows that share a cluster and a bin.

**Curves**

A curve has these kinds of column.

- `s(x)[linear]` is the line. Every curve has it.
- `s(x)[wave 3]` is one of up to 20 cosines, on a scale that is half the rank of `x` and half its value. Their
  prior variances fall as a cubic spline's do, or as a random walk's if the data call for a rougher curve.
- `s(x)[2 to 5]` is a step across one of up to 64 bins. It needs about four standard errors of evidence, and
  five rows on each side.
- `s(x)[from 21]` is a change of slope, under `knots=`.
- `s(x)[rise 2]` is one of a few smooth rises, under `monotone=`. Every column then rises, so the option is a
  bound on their signs.

Read a curve with `term_table` or `plot_terms`, and not from `params`. It is straight between its knots, of
which it has 17 or 33 and those of its steps.

**A curve is constant beyond its fences**, and beyond the training range, even if it is straight. A fence
stands twice as far from the median as the quantile at 2.5% or 97.5%. So a code such as 99 for "unknown" does
no harm, and a long tail is not extrapolated. A tail gets a slope only on evidence: the line goes on if the
rows there follow it, or else a step may reach as far as the fifth row from the end. To extrapolate, write `x`
or `ns(x)`.

**Twins** are numbers whose correlation, on the scale of the waves, is over 0.98. Given a curve each, they
could take large and opposite effects for a tiny gain. So the best of them is kept, and another only if it
adds a fifth of the residual variance, or 2% of the variance explained. Twins form no pair with each other. To
choose which one stays, leave the others out of the formula.

**Pairs**

Each variable is reduced to a few centred functions: up to six waves of a number, or twelve if its own effect
is very large; indicators of a factor's 24 commonest levels, if they have ten rows; and the variable's own
fitted effect. One matrix product screens all pairs by score tests. The best are then weighed as a curve is,
on a grid of cells, for what they add to their two variables. A pair keeps up to ten functions of each.

- Evidence that rests on a few rows is discounted, in pairs and in a factor's own levels. One outlier earns
  its cell nothing.
- A pair needs more evidence the more pairs there are, and much more if one of its variables shows no effect
  of its own.
- One penalty factor of each variable in a pair is lowered, so that it enters the path well before the pair
  does. A selected pair thus comes with both main effects, unless a coefficient happens to pass through zero
  at that lambda.

`pairs` takes at most **500 variables**, and refuses more before any fitting. The search costs time in
proportion to the rows and the square of the variables.

**Merged levels**

The pilot puts the levels in groups. The columns are the steps between groups, such as `fuse(g)[from B]`, and
the penalty may merge them further. Levels in one group have exactly one effect at every lambda; for an effect
for each level, write `g`.

- For an ordered Categorical, `ordered()` or `cut()`, the groups are the best runs of neighbours. Each step
  must pay for the search among all its places. With `missing="impute"`, `(missing)` stays apart.
- If an unordered factor's effects take a few values, the groups are those of a mixture with up to 12 values.
  A level with few rows joins the group nearest to its posterior mean.
- If they look like a normal sample, a group holds levels whose shrunken effects lie within their errors of
  each other.
"""
