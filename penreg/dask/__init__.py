"""Fitting and predicting on Dask collections, whose rows stay in their partitions.

Every worker needs the same version of penreg. Dask does the scheduling, spilling and retrying. Sums are added
in a fixed order, so losing a worker does not change the answer.

**Passes**

A pass reads every partition once. `res.n_passes` counts those that making the model and fitting it took, and
the summary shows it. It is None for data in memory. The progress bar names the pass under way.

- Making the model takes no pass if all columns are plain numbers. One pass learns all levels and terms such
  as `np.log(x)` or `center(x)`. A transform or a factor of another transform's result, such as
  `scale(center(x) ** 2)` or `cut(x, 4)`, takes one more for each depth.
- Finding the classes of a numeric binomial or multinomial response takes one.
- A gaussian fit with under 4,096 coefficients takes one for the whole path and its CV, and one more for
  `scoring="mae"`.
- Any other fit takes some tens for a path of 100 lambdas, and more for MCP or SCAD where the problem is not
  convex. Its CV takes about as many again, however many folds there are.

In those other fits a pass serves up to 50 lambdas, and in CV it serves all the folds. They also go
back to the data, the first time they are asked, for `path`, `summary()`, the information criteria, `mfdr()`
and a lambda off the grid. `mfdr()` and `save` do so for every fit that has a marginal FDR. `n_passes` leaves
these out. With a ridge part, `df` takes at least a pass for each distinct set of selected columns.

The first use of `explain`, `importance`, `term_table` or `plot_terms` takes a few passes, and each other
lambda takes one.

**What differs from data in memory**

- **Weights, offsets and fold labels** of a DataFrame are column names, or Dask Series from the same frame.
  Beside a Dask array in `Model`, these and the response may be Dask arrays or NumPy arrays.
- **Random folds** are drawn within each partition. They depend on `random_state` and on the partitioning, so
  they differ from those of the same rows in memory. For folds that survive repartitioning, give `cv` a
  column. `res.folds` is None.
- **`predict`** returns a Dask Series, DataFrame or array, as does `fittedvalues`. A row with a missing
  predictor gives NaN. Predicted classes of a DataFrame are categorical. A fit made in memory can predict on
  Dask data, and the reverse.
- **Categoricals** keep their declared order if every partition declares the same one. Otherwise the levels
  are sorted.
- **Errors in the rows** come up when a pass meets them, and name the partition. An array's rows are numbered
  within it. Empty columns and a last row of totals are noticed at the end of the first pass.
- **Every pass must see the same rows in the same order.** After a shuffle, a merge or `set_index`, call
  `persist()` or write the result to Parquet. Until then, a response, weights or offset given as a collection
  of its own is refused, since its rows could come out in another order. A change in the number of rows
  between passes is an error too.

To check a term with a transform, up to 32 rows of that term's columns reach the client. No other row does.

**Limits**

Each of these is refused, with the reason. The manual's "What works with what" lists the families and the
methods that need the rows in memory.

- `scoring="auc"` and scikit-learn's splitters. Give `cv` a count or a column.
- Over 100 folds; fewer for gaussian data of over 1,600 columns, since each fold has its own sums. Ten always
  work.
- `bs`, `ns`, `cr` or `cc` with `df=`, and orthogonal `poly`, which need all the values at once. Give
  `knots=`, or `raw=True`.
- Terms that look at other rows, such as `x.rank()` or `lag(x)`. Use `center(x)`, or compute a column
  beforehand.
- Fitting with `missing="impute"`. Use `fillna()`. A fit made in memory does impute when it predicts on Dask
  data.
- `factor(g, labels=...)` without `levels=`, and a factor of over 100,000 levels.
- `resid`, `plot_fit()` and `model.exog`. For residuals, write `data["y"] - res.predict(data)`.
- Over 16,384 coefficients in the working set. End the path with `max_df` or `lambda_min_ratio`.

**At a large scale**

The client's work does not grow with the rows. With thousands of partitions the scheduler is the largest cost,
so make them as large as the workers' memory allows. At 4,000 columns, ten folds' cross-products are 1.3 GB
for each partition, so then use few threads a worker.
"""
