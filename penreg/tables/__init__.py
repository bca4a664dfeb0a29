"""Tables, matrices and per-row arguments as users give them, read and checked.

Text, booleans and Categoricals are factors. Their first level, in sorted or Categorical order, is the
reference, and levels that no complete row holds get no column. A column that the formula does not use is
never converted. An Arrow dictionary and a Polars Enum keep their order, as a Categorical does.

An argument with a value for each row, such as `weights`, `offset`, `cluster` or `cv`, is a column's name, an
array in the order of the rows, or a Series. A Series is matched by its index, and refused if its labels are
not those of the data.

**Missing values**

A row is dropped if it lacks a value that the model uses, and losing more than half of the rows gives a
warning. Under `missing="impute"`:

- A number or a date takes the training median, and gains an indicator, `x[missing]`.
- A factor, or a column in `C()` or `interaction()`, gains the level `(missing)`.
- Text or a boolean in another function, as in `I(g == "a")`, takes its commonest value and gains an
  indicator.

Functions and interactions are computed from the imputed values. These are learned once, before
cross-validation, from the fitted rows of positive weight, and are saved with the fit. `predict` imputes too.
If a column was complete in training, a number takes its median and a factor takes the average of its levels.

An indicator is a term of its own, so name it too in `penalty_factor` or `bounds`. For a matrix, the
indicators follow its last column, and a list with an entry for each of the matrix's columns gives each
indicator that of its column.

**Signs of a misread file**

The message names the likely cause and what to do. These are errors:

- Text that is mostly numbers (`1,5`, `12%`, a stray `n/a`), dates, or a text ID under the dot. `C(name)`
  makes such a column a factor anyway.
- A wrong separator, padded headers, a title line, a repeated header or a row of totals. The message gives the
  option for `read_csv`.
- A saved index (`Unnamed: 0`) under the dot.
- Infinity, the log of a negative number, empty columns, or two columns of one name.
- A code such as -127 among one-byte genotypes, in a matrix too. The code -1 gives only a warning.

These give a warning:

- Levels that differ only in case, spaces, a stray mark (`white.`) or Unicode form.
- A Categorical of ten or more numbers and a few labels (`75 or over`); or text with 20 or more levels, in
  which 40% of the rows are alone in their level. `C(name)` silences both.
- A space after every separator.
- Distinct integers named like an ID, under the dot.

Some misreads leave no trace in the table. If `1.234` means a thousand and more, pass `thousands="."` to
`read_csv`.

**Imputed tables**

- From scikit-learn, pass a list of DataFrames as `data`, or a list of arrays as the `exog` of `Model`.
- From statsmodels' `MICEData`, pass `(imputer.next_sample() for _ in range(20))`. It fills one table in
  place, so a list needs `.copy()`.
- From mice, pass the table of `complete(imp, "long")`, with its `.imp` and `.id` columns. Table 0 is left
  out.

The tables must have the same rows and columns, and an error names the first difference. Arguments such as
`weights` and `cluster` have a value for each row of one table.

With several tables:

- `fit` minimizes the mean loss of the stacked tables (Wood, White and Royston, 2008). A row's copies share a
  fold. `nobs` and the criteria count one table.
- `effects` and `contrast` estimate in each table, and pool by Rubin's rules with Barnard and Rubin's degrees
  of freedom. `missing_information` is the share of an effect's information that the gaps took.
- `test_terms` gives the pooled Wald test of Li, Raghunathan and Rubin (1991).
- `mfdr` adds the variance between the tables to that of each column's score.
- `test_ph` tests the mean of the tables' scores.
- `stability` keeps a row's copies in one half.
- `fittedvalues`, `resid`, `explain()` and a validation's `predictions` give the mean of each row's copies.
- `validate()` scores every copy of the held-out rows. The imputer saw their responses, so for a final figure
  use `validate(data=)` on other rows.
- `predict`, `to_sql` and `save` work as for any fit. New rows must be complete.

`freq_weights`, `lag` and the conditional logit are refused, as is a cluster or period that differs between
the tables.

A row that is the same in every table is fitted once, so the cost grows with the share of incomplete rows.
"""
