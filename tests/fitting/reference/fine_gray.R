# Writes fine_gray.json: simulated rows with many tied times, and cmprsk's fit to them.
set.seed(1)
n <- 60
x <- cbind(a = round(rnorm(n), 1), b = rbinom(n, 1, 0.4))
waits <- cbind(rexp(n, 0.5), rexp(n, exp(0.6 * x[, 1] - 0.5 * x[, 2])), rexp(n, 0.4), rexp(n, 0.3))
time <- ceiling(10 * apply(waits, 1, min))
status <- apply(waits, 1, which.min) - 1
fit <- cmprsk::crr(time, status, x, gtol = 1e-12, maxiter = 50)
curves <- predict(fit, x[1:3, ])
found <- list(
  data = list(time = time, status = status, a = x[, 1], b = x[, 2]),
  params = unname(fit$coef), llf = fit$loglik, times = curves[, 1], incidence = t(curves[, -1])
)
writeLines(jsonlite::toJSON(found, digits = 12, auto_unbox = TRUE), "fine_gray.json")
