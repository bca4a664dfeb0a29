# Times glmnet for compare.py and default_calls.py. The exchange is described in solvers.py.
suppressPackageStartupMessages(library(glmnet))

reply <- function(...) {
  cat("\n@", ..., "\n", sep = "")
  flush(stdout())
}

answer <- function(folder) {
  doubles <- function(name) readBin(file.path(folder, name), "double", file.size(file.path(folder, name)) / 8)
  task <- scan(file.path(folder, "task"), list(family = "", penalty = "", n = 0, p = 0, group = 0, folds = 0), quiet = TRUE)
  x <- if (file.exists(file.path(folder, "starts"))) {
    Matrix::sparseMatrix(doubles("rows") + 1, p = doubles("starts"), x = doubles("values"), dims = c(task$n, task$p))
  } else {
    matrix(doubles("values"), task$n)
  }
  y <- drop(matrix(doubles("y"), task$n))
  if (task$family == "cox") y <- survival::Surv(y[, 1], y[, 2])
  own_grid <- task$folds < 0
  lambdas <- if (!own_grid) doubles("lambdas")
  run <- function(fitter, ...) {
    fitter(x, y, family = task$family, lambda = lambdas, alpha = as.numeric(task$penalty != "ridge"),
           type.multinomial = "grouped", ...)
  }
  reply("ready")
  times <- numeric()
  while (sum(times) < 1 && length(times) < 10) {
    start <- Sys.time()
    fit <- if (own_grid) {
      run(cv.glmnet)
    } else if (task$folds) {
      run(cv.glmnet, foldid = rep_len(seq_len(task$folds), task$n))$glmnet.fit
    } else {
      run(glmnet)
    }
    times <- c(times, as.numeric(difftime(Sys.time(), start, units = "secs")))
  }
  path <- if (own_grid) coef(fit, s = "lambda.min") else coef(fit)
  if (task$family == "multinomial") path <- do.call(rbind, path)
  if (task$family == "cox") path <- rbind(0, path)
  writeBin(c(min(times), as.matrix(path)), file.path(folder, "answer"))
  reply("done")
}

input <- file("stdin", "r")
while (length(folder <- readLines(input, 1))) {
  tryCatch(suppressWarnings(answer(folder)), error = function(e) reply("failed ", conditionMessage(e)))
}
