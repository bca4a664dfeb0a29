"""From the text of a formula to its terms, and the functions that a term may call.

These are the finer rules of the formula language. The manual has its syntax and its functions.

**Operators between factors**

Where a term takes factors, an operator between two columns is that of a formula. Put arithmetic inside `I()`.

- In `absorb()`, `a + b` is both factors. `a:b`, `a^b`, `a*b` and `a/b` are each combination.
- In `(1 | ...)`, `a + b` is both factors, and `a:b` and `a^b` are each combination. `a*b` is `a + b + a:b`,
  and `a/b` is `a + a:b`.
- In `strata()` and a lag's `by=`, any of them is each combination.
- In `C()`, `factor()` and `fuse()`, `a:b` is each combination, and the others are errors.

Slopes by unit (`firm[year]`), random slopes, `frailty()`, instruments and a bare `|` are refused by name.

**Operators inside a term**

Their precedence is R's. From the highest to the lowest, with Python's spellings in brackets: `^` (`**`);
unary `-` and `+` (`~`); a range such as `1:12`; `%%`, `%/%` and `%in%`; `*` and `/` (`%`, `//`); `+` and `-`;
comparisons (`in`, `not in`, and chains such as `1 < x < 3`); `!` (`not`); `&` (`and`); `|` (`or`).

So `10 * k %/% 10` rounds `k` down to tens, and `10 * k // 10` is `k`. Directly inside square brackets that
index, a colon is Python's slice. `TRUE`, `FALSE`, `T`, `F`, `Inf` and `NULL` are R's; a column or a variable
of yours named `T` or `F` takes precedence.

A float32 column is compared in its own precision, as in pandas, so `dose == 0.1` finds the rows typed as 0.1.
The same holds for `%in%`, `cut` and the levels of a factor. Outside comparisons, arithmetic is in float64.

**Column names**

The dot takes any name. You can type most names as they are, such as `Sepal.Length`, `blood pressure` or
`class`. Backticks or `Q("...")` settle a name that could mean something else, as in `Q("a-b")` or `Q("1")`.
A column's name is never run as code and does not hide a function: `C(C)` works. A plain column keeps its
name as its label, except that one named `Intercept` is labelled `Q("Intercept")`.

**Functions**

Scalings, bases and summaries are learned from the training rows and reused on new ones. They are learned
once, before cross-validation. A knot that would fall on the end of the range, as in a column of mostly zeros,
moves inside it. Rows of zero weight count in a summary and in a column's range, but not in the centre of a
scaling or in the inner knots of a spline. `scale` is Patsy's, so it divides by n where R's divides by n - 1.
An ordered Categorical gets indicators like any other; write `C(g, Poly)` for R's coding. A comparison such as
`I(size >= "mid")` needs an ordered Categorical, and keeps its training order on new rows.

**Intervals**

`cut(x, breaks)` is R's, with `labels`, `right`, `include.lowest`, `dig.lab` and `ordered_result`. A number of
intervals takes its breaks from the training range. Where R gives NA for a value outside the breaks, a fit
stops with an error, and `predict` treats the value as an unseen level. Use `-Inf` and `Inf` for open ends.

**Dates and durations**

`as.numeric` counts days: since 1970-01-01 for a date, and with a fraction for a time of day. So do the
scalings, bases and summaries. The column's unit and library make no difference, and may differ between
fitting and predicting. A date with a time zone counts from 1970 in UTC.

`as.numeric(stay, units="hours")` and `difftime(exit, entry, units="weeks")` take `secs`, `mins`, `hours`,
`days` or `weeks`. A date compares with a date, as in `I(day >= "2024-01-31")`, and a duration with days. Text
is read as a date only if it is spelled like `2024-01-31`.

**Lags**

In `lag(x, k)`, `k` is 1 by default, and cannot be negative: for a lead, shift the column. Order 0 is `x`
itself. Any term can be lagged, and so can a response. `by=c(firm, region)` takes each combination.

Lags are taken before incomplete rows are dropped. Rows that have no earlier row are dropped whatever
`missing` says. Where a row's group is missing, its lag is a missing value. A lag that would reach from one
absorbed unit into the next is refused; `by=NULL` says that the rows are one series. In `penalty_factor`,
`effects` and the like, `"lag(y, 1:12)"` names all twelve terms.

One period is the longest interval that divides every gap between the rows of a group, and is saved with the
fit. Its unit depends on the time column.

- Numbers, such as years or fractions of a year, count multiples of their spacing.
- Dates a month or more apart, at about the same day of the month or at its end, count months, and so quarters
  and years too.
- Other dates count days, and so weeks too. Days of the week that never have a row are skipped; a holiday is
  an absent period.
- Durations, and dates with several times in a day, count elapsed time.
- An ordered Categorical counts its levels.

Two rows of a group in one period, a missing time, and dates spelled in digits (`202403`) are errors.

**Size**

A design of 4 million cells or more is built sparse if indicators leave under a tenth of them nonzero. A
formula past one of these limits is refused before its design is allocated. The columns of `te` and of
products of bases count too.

- Terms: 1,000,000.
- Columns: 2,000,000.
- Stored numbers: 2,000,000,000.
- Categorical factors in one interaction: 8.
- Levels, under a contrast other than `Treatment`: 2,000.
- `df` or knots of a spline; lags in one term: 1,000.
- Variables under `pairs`: 500.
- Levels of a factor in Dask data: 100,000.
- Values in a range or `seq`: 1,000,000.
"""
