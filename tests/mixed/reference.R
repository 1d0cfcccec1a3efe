# The answers in test_reference.py:  python samples.py table.csv && Rscript reference.R table.csv
suppressMessages({library(lme4); library(glmmTMB)})
d <- read.csv(commandArgs(TRUE)[1])
d$times <- numFactor(d$time); d$steps <- factor(d$step)
show <- function(name, m, shift = 0) {
  slope <- coef(summary(m)); slope <- (if (is.list(slope)) slope$cond else slope)["x", 1:2]
  cat(sprintf('"%s": (%.5f, %.5f, %.5f),\n', name, logLik(m) + shift, slope[1], slope[2]))
}
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-9))
show("three correlated", glmmTMB(y ~ x + (x + x2 | g), d))
show("singular", lmer(y ~ x + (x + size | h), d, REML = FALSE, control = tight))
show("nested", glmmTMB(cbind(made, n - made) ~ x + size + (1 | club / g), d, binomial))
show("slopes, crossed", glmmTMB(cbind(made, n - made) ~ x + (x | g) + (1 | h), d, binomial))
show("probit", glmmTMB(won ~ x + (1 | g) + (1 | h), d, binomial("probit")))
show("quadrature", glmer(won ~ x + (1 | g), d, binomial, nAGQ = 50))
show("negative binomial", glmmTMB(goals ~ x + role + (1 | g) + (1 | h), d, nbinom2))
show("beta", glmmTMB(share ~ x + (1 | g) + (1 | h), d, beta_family()))
show("beta-binomial", glmmTMB(cbind(made, n - made) ~ x + (1 | g), d, betabinomial()))
show("hurdle", glmmTMB(goals ~ x + (1 | g), d, truncated_poisson, ziformula = ~ (1 | club)))
show("in the sd", glmmTMB(wobbly ~ x + (1 | g), d, dispformula = ~ (1 | g)))
show("t", glmmTMB(wobbly ~ x + (1 | g), d, t_family()))
show("drift", glmmTMB(cbind(streaky, n - streaky) ~ x + ou(times + 0 | g), d, binomial))
show("skill and form", glmmTMB(drifting ~ x + (1 | g) + ar1(steps + 0 | g), d))
cat("# lme4", format(packageVersion("lme4")), "glmmTMB", format(packageVersion("glmmTMB")), "\n")
