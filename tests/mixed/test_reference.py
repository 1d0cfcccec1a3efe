"""Against lme4 2.0.6 and glmmTMB 1.1.14, by reference.R."""

import pytest
from pytest import approx

import truetalent as tt
from mixed.samples import table

U, W = "; u[g] ~ Normal(0, su)", "; w[h] ~ Normal(0, sw)"
MODELS = {
    "three correlated": "y ~ Normal(a + u[g] + (b + v[g])*x + q[g]*x2, s);"
    "u[g], v[g], q[g] ~ Correlated(s1, s2, s3, r12, r13, r23)",
    "singular": "y ~ Normal(a + u[h] + (b + v[h])*x + q[h]*size, s);"
    "u[h], v[h], q[h] ~ Correlated(s1, s2, s3, r12, r13, r23)",
    "nested": "made ~ Binomial(n, logistic(b*x + u[g])); u[g] ~ Normal(v[club] + c*size, su); v[club] ~ Normal(a, sv)",
    "slopes, crossed": "made ~ Binomial(n, logistic(a + u[g] + (b + v[g])*x + w[h]));"
    "u[g], v[g] ~ Correlated(su, sv, r)" + W,
    "probit": "won ~ Bernoulli(normal_cdf(a + b*x + u[g] + w[h]))" + U + W,
    "quadrature": "won ~ Bernoulli(logistic(a + b*x + u[g]))" + U,
    "negative binomial": "goals ~ NegBinomial(mean=exp(a + b*x + bonus[role] + u[g] + w[h]), shape=k)" + U + W,
    "beta": "share ~ Beta(mean=logistic(a + b*x + u[g] + w[h]), ballast=k)" + U + W,
    "beta-binomial": "made ~ BetaBinomial(n, mean=logistic(a + b*x + u[g]), ballast=k)" + U,
    "hurdle": "goals ~ Hurdle(logistic(c + v[club]), Poisson(exp(a + b*x + u[g]))); v[club] ~ Normal(0, sv)" + U,
    "in the sd": "wobbly ~ Normal(a + b*x + u[g], exp(v[g])); v[g] ~ Normal(c, sv)" + U,
    "t": "wobbly ~ StudentT(df=nu, mean=a + b*x + u[g], scale=s)" + U,
    "drift": "streaky ~ Binomial(n, logistic(a + b*x + form[g, time])); form[g, time] ~ Drift(sf, half_life)",
    "skill and form": "drifting ~ Normal(a + b*x + u[g] + form[g, step], s); form[g, step] ~ AR1(sf, rho)" + U,
}
# The log-likelihood, and the slope on x with its standard error
ANSWERS = {
    "three correlated": (-433.18331, 0.56562, 0.08144),
    "singular": (-540.60833, 0.56783, 0.07593),
    "nested": (-662.40198, 0.52446, 0.04367),
    "slopes, crossed": (-629.10645, 0.55128, 0.08710),
    "probit": (-200.64909, 0.50458, 0.08798),
    "quadrature": (-208.27466, 0.82193, 0.14555),
    "negative binomial": (-671.28772, 0.34066, 0.04898),
    "beta": (153.66422, 0.48370, 0.04132),
    "beta-binomial": (-657.83016, 0.52901, 0.04887),
    "hurdle": (-716.76262, 0.38700, 0.04054),
    "in the sd": (-597.31361, 0.05143, 0.05790),
    "t": (-606.66087, 0.02350, 0.06264),
    "drift": (-686.93715, -0.01079, 0.05050),
    "skill and form": (-446.23788, -0.00302, 0.03557),
}


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_r(name):
    fit = tt.fit(MODELS[name], table(), integrate="auto" if name == "quadrature" else "laplace")
    loglik, slope, se = ANSWERS[name]
    assert fit.converged
    assert fit.loglik == approx(loglik, abs=2e-4)
    assert fit.params["b"] == approx(slope, abs=0.01 * se)
    if name != "singular":  # lmer's errors take the variances as known
        assert fit.se["b"] == approx(se, rel=0.005)
    assert bool(fit.doubts.keys() - {"bonus[back]"}) == (name == "singular")
