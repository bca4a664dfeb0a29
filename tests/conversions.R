# Writes glmnet's coefficients to conversions.json, for test_conversions.py. Run it from this folder.
library(glmnet)
diabetes <- read.csv("../penreg/data/diabetes.csv")
x <- as.matrix(diabetes[c("age", "bmi", "bp", "ldl", "hdl")])
y <- diabetes$progression
melanoma <- read.csv("../penreg/data/melanoma.csv")
z <- scale(melanoma[c("age", "year", "thickness")], scale = FALSE)  # glmnet stalls on a column far from zero
glmnet.control(thresh = 1e-14)

fits <- list(
  lasso = glmnet(x, y, lambda = 3),
  ridge = glmnet(x, y, alpha = 0, lambda = 30),
  elastic_net = glmnet(x, y, alpha = 0.4, lambda = 8),
  factors = glmnet(x, y, lambda = 3, penalty.factor = c(0, 1, 4, 1, 2)),
  binomial = glmnet(x, y > 150, family = "binomial", alpha = 0.4, lambda = 0.05),
  poisson = glmnet(x, y, family = "poisson", alpha = 0.4, lambda = 8),
  cox = glmnet(z, survival::Surv(melanoma$time, melanoma$died), family = "cox", cox.ties = "breslow",
               alpha = 0.4, lambda = 0.05)
)
rows <- sapply(fits, function(fit) paste(signif(as.numeric(coef(fit)), 10), collapse = ", "))
lines <- c(sprintf('  "version": "%s"', packageVersion("glmnet")), sprintf('  "%s": [%s]', names(fits), rows))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "conversions.json")
