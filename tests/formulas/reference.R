# python table.py /tmp/table.csv; Rscript reference.R /tmp/table.csv > reference.json
suppressMessages({library(glmmTMB); library(splines); library(jsonlite)})
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
cases <- list()
keep <- function(formula, fit, estimates, ...) {
  cases[[length(cases) + 1]] <<- list(
    formula = formula, options = list(...), loglik = as.numeric(logLik(fit)), estimates = as.list(na.omit(estimates))
  )
}
tmb <- function(formula, r_family, ..., dispformula = ~1, ziformula = ~0) {
  fit <- glmmTMB(as.formula(formula), d, r_family, dispformula = dispformula, ziformula = ziformula)
  keep(formula, fit, fixef(fit)$cond, ...)
}
for (formula in c(
  "y ~ a*b + x", "y ~ 0 + a*b", "y ~ x:a - 1", "y ~ a:b", "y ~ a/x", "y ~ a + b %in% a", "y ~ (a+b+x)^2 - a:b",
  "y ~ x + twice.x + z", "y ~ poly(x,3)*b", "y ~ poly(x, 2, raw=TRUE)", "y ~ ns(x,df=4) + scale(z)",
  "y ~ factor(k):z + I(x>3) + log(x+1)", "y ~ -1 + x + a + b", "log(cost) ~ I(x^2/2) + pmin(z, 0) + offset(z)",
  "y ~ ifelse(a %in% c('p', 'q') & !(x > 2), z, 0)", "y ~ bs(x, df = 6) + bs(z, knots = c(0, 1), degree = 1)",
  "y ~ bs(x) + ns(z, knots = 0.5)", "y ~ cut(x, c(0, 2, 3.5, Inf), right = FALSE) + relevel(a, ref = 'r')"
)) {
  fit <- lm(as.formula(formula), d)
  keep(formula, fit, coef(fit), family = "gaussian")
}
fit <- lm(y ~ x, d, weights = w); keep("y ~ x", fit, coef(fit), family = "gaussian", weights = "w")
fit <- glm(share ~ x, binomial, d, weights = n); keep("share ~ x", fit, coef(fit), family = "binomial", weights = "n")
fit <- glm(count ~ x, poisson, d, weights = w); keep("count ~ x", fit, coef(fit), family = "poisson", weights = "w")
for (link in c("probit", "cloglog", "cauchit")) {
  fit <- glm(won ~ x + a, binomial(link), d); keep("won ~ x + a", fit, coef(fit), family = "binomial", link = link)
}
fit <- MASS::polr(factor(grade) ~ x + a, d); keep("grade ~ x + a", fit, c(coef(fit), fit$zeta), family = "ordered")
tmb("y ~ x + (z || g) + (1 | g:k)", gaussian, family = "gaussian")
tmb("y ~ x", gaussian, family = "gaussian", dispersion = "~ z", dispformula = ~z)
tmb("y ~ x", t_family, family = "student")
tmb("cbind(hits, n - hits) ~ x + (0 + b | g)", binomial, family = "binomial")
tmb("cbind(hits, n - hits) ~ x", betabinomial, family = "betabinomial")
tmb("count ~ x + (1 | g)", nbinom1, family = "nbinom1")
tmb("count ~ x", nbinom2, family = "nbinom2", dispersion = "~ b", dispformula = ~b)
tmb("sparse ~ x", poisson, family = "poisson", zero = "~ z", ziformula = ~z)
tmb("sparse ~ x", truncated_nbinom2, family = "truncated_nbinom2", zero = "~ z", ziformula = ~z)
tmb("I(count + 1) ~ x", truncated_poisson, family = "truncated_poisson")
tmb("cost ~ x", Gamma("log"), family = "gamma")
tmb("claims ~ x", tweedie, family = "tweedie")
tmb("part ~ x", beta_family, family = "beta")
cat("[\n", paste(sapply(cases, toJSON, auto_unbox = TRUE, digits = I(8)), collapse = ",\n"), "\n]\n", sep = "")
