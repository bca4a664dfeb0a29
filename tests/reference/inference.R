# Writes inference.json: Rscript tests/reference/inference.R
library(survival)

zph <- function(formula, data, ...) {
  found <- cox.zph(coxph(formula, data, x = TRUE, control = coxph.control(eps = 1e-11), ...))$table
  list(statistic = unname(found[, "chisq"]), df = unname(found[, "df"]), pvalue = unname(found[, "p"]))
}

ended <- transform(mgus2, time = ifelse(pstat == 1, ptime, futime), id = seq_along(age))
ended$status <- factor(ifelse(ended$pstat == 1, 1, 2 * ended$death))
expanded <- finegray(Surv(time, status) ~ age + sex + id, ended, etype = "1")
fine_gray <- coxph(Surv(fgstart, fgstop, fgstatus) ~ age + sex, expanded, weights = fgwt, cluster = id)

jsonlite::write_json(
  list(
    source = paste("survival", packageVersion("survival")),
    efron = zph(Surv(time, status) ~ celltype + trt + karno + age, veteran),
    strata = zph(Surv(time, status) ~ karno + age + strata(celltype), veteran, ties = "breslow"),
    late_entry = zph(Surv(start, stop, event) ~ age + year + surgery, heart),
    fine_gray = list(estimate = coef(fine_gray), se = sqrt(diag(vcov(fine_gray))))
  ),
  "tests/reference/inference.json", digits = I(10), auto_unbox = TRUE
)
