# Writes what R makes of some terms to terms.json, for test_against_r.py. Run it from this folder.
library(splines)
set.seed(1)
d <- data.frame(a = c(1, 2, 3, 4, 5, 7, 8, 11), b = c(3, 1, 4, 2, 5, 2, 6, 3), x = c(-2.5, 0.25, 1.5, 3, 0.75, 4.5, -1, 2))

# Strings of operands and operators with few brackets, so that precedence decides what they mean.
operand <- function(depth) {
  sign <- sample(c("", "-", "+", "!"), 1, prob = c(12, 3, 1, 1))
  inner <- if (depth > 0 && runif(1) < 0.15) paste0("(", chain(depth - 1), ")") else sample(c("a", "b", "x", "a", "b", "2", "3"), 1)
  paste0(sign, inner)
}
chain <- function(depth) {
  text <- operand(depth)
  for (step in seq_len(sample(1:4, 1))) {
    sign <- sample(c("^", "%%", "%/%", "%in%", "*", "/", "+", "-", "<", ">=", "==", "!=", ">", "<="), 1, prob = c(rep(4, 8), rep(1, 6)))
    right <- if (sign == "%in%") sample(c("c(1, 2, 5)", "2:4", "-1:3", "1:2^2", "4:-2"), 1) else operand(depth)
    text <- paste(text, sign, right)
  }
  text
}
condition <- function() paste0(sample(c("", "!"), 1), chain(0), sample(c(" > ", " <= "), 1), operand(0))
logical <- function() paste(condition(), sample(c("&", "|"), 1), condition(), sample(c("&", "|"), 1), condition())
generated <- list()
while (length(generated) < 300) {
  text <- if (length(generated) %% 5) chain(1) else logical()
  # Every intermediate value must be an ordinary number: R goes on with NA where penreg stops.
  ordinary <- function(e) !is.call(e) || (all(is.finite(v <- eval(e, d))) && all(abs(v) < 1e6) && all(sapply(as.list(e)[-1], ordinary)))
  value <- tryCatch(if (ordinary(str2lang(text))) as.numeric(eval(str2lang(text), d)), error = function(e) NULL, warning = function(w) NULL)
  # A remainder or a comparison must not hang on the last bit of a quotient or a power.
  steady <- function() {
    rounded <- list(`/` = function(p, q) signif(base::`/`(p, q), 13), `^` = function(p, q) signif(base::`^`(p, q), 13))
    isTRUE(all.equal(value, as.numeric(eval(str2lang(text), c(d, rounded)))))
  }
  if (length(unique(value)) > 1 && steady()) generated[[text]] <- value
}

calls <- c(
  "poly(x, 2, raw = T)", "poly(x, degree = 3, raw = F)", "poly(x = a, 2)", "round(x, digits = 1)", "round(a * 7, -1)",
  "signif(x * 123, 2)", "log(a, base = 2)", "log(x = a, 10)", "pmin(x, b, 2)", "pmax(x, a - 6, 0, na.rm = TRUE)", "pmin(x, Inf)",
  "ifelse(test = x > 1, yes = a, no = -b)", "ifelse(a %% 3, a, 0)", "trunc(x)", "as.integer(x)", "atan(x)", "plogis(x)",
  "I(a %in% seq(1, 9, by = 2) + 0)", "I(a %in% seq(from = 2, to = 8, length.out = 3) * 2L)", "I(xor(a > 3, b > 3) + 0)",
  "I(x - mean(x, na.rm = TRUE))", "I(x / sd(x, na.rm = T))", "I(x - quantile(x, 0.3))", "I(x / max(x, a))",
  "scale(x, center = T, scale = F)", "scale(x, center = 1, scale = 4)",
  "ns(a, df = 3)", "splines::ns(a, df = 3, Boundary.knots = c(2, 8))", "ns(a, knots = 3:4)", "ns(a, df = 3, intercept = TRUE)", "ns(a)",
  "ns(a, df = 2, Boundary.knots = range(a) + c(-1, 1))",
  "ns(a, knots = quantile(a, 1:2 / 3))", "bs(a, df = 4)", "bs(a, df = 5, intercept = T)", "bs(a, knots = c(4), degree = 2, Boundary.knots = c(0, 12))",
  "bs(a, df = 4, Boundary.knots = c(2, 8))", "cut(a, c(0, 3, 20), labels = FALSE)"
)
factors <- c(
  "cut(a, c(0, 3, 7, 11))", "cut(a, 3)", "cut(x, breaks = 4, dig.lab = 2)", "cut(a, c(1, 4, 11), include.lowest = TRUE)",
  "cut(a, c(1, 4, 11), right = FALSE, include.lowest = T)", "cut(x, c(-Inf, 0, 2, Inf))", "cut(x, c(Inf, 0, -Inf), right = F)",
  "cut(a, c(0, 2, 5, 20), labels = c('low', 'mid', 'high'), ordered_result = TRUE)", "cut(a, c(0, 2, 5, 20), c('out', 'in', 'out'))",
  "cut(a * 1000, c(0, 3001, 3002, 20000))", "cut(a * 1000, seq(0, 12000, 4000))", "cut(x, quantile(x, 0:4 / 4), include.lowest = TRUE)",
  "factor(b, levels = 6:1)", "factor(b > 2, labels = c('few', 'many'))", "factor(b, levels = 1:6, labels = c('u', 'u', 'v', 'v', 'w', 'w'))"
)
value <- function(text) suppressWarnings(eval(str2lang(text), d))
parts <- list(
  data = d, generated = generated,
  calls = sapply(calls, function(text) matrix(as.numeric(value(text)), nrow(d)), simplify = FALSE),
  factors = sapply(factors, function(text) list(levels = levels(droplevels(value(text))), values = as.character(value(text))), simplify = FALSE)
)
line <- function(part) paste0(sprintf("  %s: %s", sapply(names(part), jsonlite::toJSON, auto_unbox = TRUE), sapply(part, jsonlite::toJSON, digits = I(13))), collapse = ",\n")
writeLines(c("{", paste0(sprintf('"%s": {\n%s\n}', names(parts), sapply(parts, line)), collapse = ",\n"), "}"), "terms.json")
