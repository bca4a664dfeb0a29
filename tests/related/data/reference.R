# Writes made.csv and reference.json in this folder. Run it here, with lme4, survival and jsonlite.
#
# cbpp comes with lme4, and infert with R.
suppressMessages({library(lme4); library(survival); library(jsonlite)})

set.seed(1)
made <- data.frame(subject = sample(40, 500, TRUE), item = sample(12, 500, TRUE), x = round(rnorm(500), 2))
made$z <- round(rnorm(40), 2)[made$subject]
eta <- made$x - made$z / 2 + rnorm(40)[made$subject] + rnorm(12, sd = 0.7)[made$item]
made$y <- rbinom(500, 1, plogis(eta))
made$count <- rnbinom(500, mu = exp(eta / 2 + 1), size = 2)
made$amount <- round(eta + rnorm(500), 2)
write.csv(made, "made.csv", row.names = FALSE, quote = FALSE)

exact <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9))
mixed <- function(fit) {
  variances <- as.data.frame(VarCorr(fit))
  list(
    params = unname(fixef(fit)), se = unname(sqrt(diag(as.matrix(vcov(fit))))), llf = as.numeric(logLik(fit)),
    variances = setNames(as.list(variances$vcov), variances$grp), effects = lapply(ranef(fit), `[[`, 1)
  )
}
conditional <- function(fit) list(params = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), llf = fit$loglik[2])
overdispersed <- glmer.nb(count ~ x + z + (1 | subject), data = made, control = exact, nb.control = exact)
found <- list(
  cbpp = mixed(glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial, exact)),
  logit = mixed(glmer(y ~ x + z + (1 | subject) + (1 | item), made, binomial, exact)),
  poisson = mixed(glmer(count ~ x + z + (1 | subject) + (1 | item), made, poisson, exact)),
  negative_binomial = c(mixed(overdispersed), alpha = 1 / getME(overdispersed, "glmer.nb.theta")),
  crossed = mixed(lmer(amount ~ x + z + (1 | subject) + (1 | item), made, REML = FALSE, lmerControl("bobyqa"))),
  infert = conditional(clogit(case ~ spontaneous + induced + strata(stratum), infert)),
  sets = conditional(clogit(y ~ x + strata(subject), made)),
  large_sets = conditional(clogit(y ~ x + z + strata(item), made)),
  two_way = conditional(clogit(y ~ x + factor(item) + strata(subject), made))
)
write_json(found, "reference.json", digits = 10, auto_unbox = TRUE)
