# Writes from_r.json: glmnet's relaxed fits, and the survival package's scores. Run it from this folder.
library(glmnet)
library(survival)
glmnet.control(thresh = 1e-14)
diabetes <- read.csv("../../penreg/data/diabetes.csv")
melanoma <- read.csv("../../penreg/data/melanoma.csv")
x <- scale(diabetes[c("age", "bmi", "bp", "ldl", "hdl", "glu")], scale = FALSE)
y <- diabetes$progression
z <- scale(melanoma[c("age", "year", "thickness")], scale = FALSE)
gammas <- c(0, 0.25, 0.5, 0.75, 1)

relaxed <- function(fit) {
  list(lambdas = fit$lambda, coefs = lapply(gammas, function(g) t(as.matrix(coef(fit, gamma = g)))))
}
fits <- list(
  gaussian = relaxed(glmnet(x, y, lambda = c(40, 20, 8, 2), relax = TRUE)),
  binomial = relaxed(glmnet(x, y > 150, family = "binomial", lambda = c(0.2, 0.1, 0.05, 0.01), relax = TRUE)),
  poisson = relaxed(glmnet(x, y, family = "poisson", lambda = c(40, 20, 8, 2), relax = TRUE)),
  cox = relaxed(glmnet(z, Surv(melanoma$time, melanoma$died), family = "cox", cox.ties = "breslow",
                       lambda = c(0.15, 0.07, 0.03), relax = TRUE))
)
cv <- cv.glmnet(x, y, lambda = c(40, 20, 8, 2), relax = TRUE, foldid = (seq_along(y) - 1) %% 5 + 1)
curves <- lapply(cv$relaxed$statlist, function(each) list(mean = each$cvm, se = each$cvsd))

melanoma$month <- melanoma$time %/% 30 + 1  # so that events and censorings tie
train <- melanoma[c(TRUE, FALSE), ]
test <- melanoma[c(FALSE, TRUE), ]
cox <- coxph(Surv(month, died) ~ age + thickness + ulcer, train)
test$eta <- predict(cox, test)
newdata <- test  # brier() looks for this name among the globals
scores <- list(
  concordance = concordance(cox, newdata = test)$concordance,
  calibration_slope = unname(coef(coxph(Surv(month, died) ~ eta, test))),
  brier = brier(cox, times = c(36, 70), newdata = test, efron = TRUE)$brier
)
jsonlite::write_json(
  list(glmnet = format(packageVersion("glmnet")), survival = format(packageVersion("survival")), gammas = gammas,
       relaxed = fits, curves = unname(curves), gamma_min = cv$relaxed$gamma.min, lambda_min = cv$relaxed$lambda.min,
       scores = scores),
  "from_r.json", digits = I(10), auto_unbox = TRUE
)
