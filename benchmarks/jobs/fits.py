"""Fitting a model."""

import ast
import json
from operator import add, mul, neg, sub, truediv

import numpy as np
import polars as pl
from harness import Contest, job, rscript
from scipy.special import expit, gammaln

import truetalent as tt


def same_height(ours, theirs):
    return abs(ours - np.ravel(theirs)[0]) < 0.05


def contest(model, table, scratch, peers):
    table.write_parquet(scratch / "rows.parquet")
    command = ["fit", scratch / "rows.parquet", "--model", model]
    return Contest(lambda: tt.fit(model, table).loglik, peers, same_height, command)


@job({"small": 60, "usual": 362, "ten times": 3_620}, raced=("usual", "ten times"))
def free_knot(size, folder, scratch):
    """A free knot, with errors and rivals"""
    rng = np.random.default_rng(3)
    age = rng.triangular(19, 24, 38, size).round()
    table = pl.DataFrame({"age": age, "ws48": 0.11 - 0.01 * np.maximum(24 - age, 0) + rng.normal(0, 0.056, size)})
    if folder and size == 362:
        table = pl.read_csv(folder / "nba_advanced_2021.csv").filter(pl.col("minutes") >= 500).select("age", "ws48")
    x, y = table.cast(pl.Float64).to_numpy().T

    def piecewise():
        import pwlf

        lines = pwlf.PiecewiseLinFit(x, y, seed=0)
        lines.fit(2)
        return -size / 2 * (np.log(2 * np.pi * lines.ssr / size) + 1)

    return contest("ws48 ~ Normal(a + b1*min(age, k) + b2*max(age - k, 0), s)", table, scratch, {"pwlf": piecewise})


@job({"small": 300, "usual": 1_000, "ten times": 10_000}, target=None)
def dozen_knots(size, folder, scratch):
    """A dozen free knots, with no start"""
    rng = np.random.default_rng(0)
    x, knots = rng.uniform(0, 100, size), np.linspace(0, 100, 14)[1:-1] + rng.uniform(-2, 2, 12)
    bends = np.resize([1, -1], 12) * rng.uniform(0.5, 1.5, 12)
    y = np.maximum(x[:, None] - knots, 0) @ bends + rng.normal(0, 0.5, size)
    hinges = " + ".join(f"c{i}*max(x - k{i}, 0)" for i in range(12))
    return contest(f"y ~ Normal(a + b*x + {hinges}, s)", pl.DataFrame({"x": x, "y": y}), scratch, {})


@job({"small": 100_000, "usual": 1_000_000, "ten times": 10_000_000})
def floor_cap_knot(size, folder, scratch):
    """Floor, cap and knot; we get no start and give errors"""
    rng = np.random.default_rng(12)
    x, n = rng.uniform(-4, 4, size), rng.integers(1, 11, size).astype(float)
    y = rng.binomial(n.astype(int), 0.1 + 0.75 * expit(x - 0.5 + 1.5 * np.maximum(x - 0.7, 0))).astype(float)
    compiled = {}

    def lbfgs():
        import jax
        from scipy.optimize import minimize

        jax.config.update("jax_enable_x64", True)

        def loss(q, x, n, y):
            floor, cap, b0, b1, b2, knot = q
            p = floor + (cap - floor) * jax.nn.sigmoid(b0 + b1 * x + b2 * jax.numpy.maximum(x - knot, 0))
            return -(y @ jax.numpy.log(p) + (n - y) @ jax.numpy.log1p(-p))

        if not compiled:
            compiled.update(slope=jax.jit(jax.value_and_grad(loss)), columns=list(map(jax.numpy.asarray, (x, n, y))))
            compiled["constant"] = (gammaln(n + 1) - gammaln(y + 1) - gammaln(n - y + 1)).sum()
        found = minimize(
            lambda q: tuple(map(np.asarray, compiled["slope"](q, *compiled["columns"]))),
            [0.05, 0.95, 0, 1, 0.5, 0],
            jac=True,
            method="L-BFGS-B",
            bounds=[(1e-6, 0.5), (0.5, 1 - 1e-6), *[(None, None)] * 3, (-4, 4)],
        )
        return compiled["constant"] - found.fun

    model = "y ~ Binomial(n, floor + (cap - floor)*logistic(b0 + b1*x + b2*max(x - knot, 0)))"
    return contest(model, pl.DataFrame({"x": x, "n": n, "y": y}), scratch, {"SciPy L-BFGS + JAX": lbfgs})


@job({"small": 100_000, "usual": 1_000_000}, target=1)
def logistic_regression(size, folder, scratch):
    """Logistic regression, 50 covariates"""
    rng = np.random.default_rng(5)
    columns = rng.normal(size=(50, size))
    y = (rng.random(size) < expit(rng.normal(0, 0.2, 50) @ columns)).astype(float)

    def by_glum():
        from glum import GeneralizedLinearRegressor

        score = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(columns.T, y).linear_predictor(columns.T)
        return -np.logaddexp(0, score * (1 - 2 * y)).sum()

    model = f"y ~ Bernoulli(logistic(a + {' + '.join(f'b{i}*x{i}' for i in range(50))}))"
    table = pl.DataFrame({"y": y} | {f"x{i}": column for i, column in enumerate(columns)})
    return contest(model, table, scratch, {"glum": by_glum})


R_FITS = {
    "lirat_betabinomial": ("glmmTMB", "glmmTMB(cbind(R, N - R) ~ factor(grp), d, betabinomial)"),
    "sp500_student_t": ("glmmTMB", "glmmTMB(ret ~ 1, d, t_family)"),
    "down_knot": ("segmented", "segmented(glm(cbind(cases, births - cases) ~ age, binomial, d), ~age)"),
    "tobin_tobit": ("survival", "survreg(Surv(durable, durable > 0, type='left') ~ age + quant, d, dist='gaussian')"),
}


@job({name: name for name in R_FITS}, raced=tuple(R_FITS))
def reference_fit(name, folder, scratch):
    """Reference fits from R"""
    if not folder:
        return None
    cases = folder.parent / "cases"
    (case,) = (case for case in json.loads((cases / "fixed.json").read_text()) if case["name"] == name)
    package, call = R_FITS[name]
    code = f"library({package}); d <- read.csv(args[1]); fit <- function() {call}; answer <- logLik"
    table = pl.read_csv(cases / case["data"], infer_schema_length=None)
    return contest(case["model"], table, scratch, {package: lambda: rscript(code, cases / case["data"])})


OPERATORS = {ast.Add: add, ast.Sub: sub, ast.Mult: mul, ast.Div: truediv, ast.Pow: pow}
FUNCTIONS = {"exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "atan": np.arctan}


def as_function(node):
    """A NIST formula as a NumPy function of a dict of its names' values, for the peer."""
    match node:
        case ast.Constant(number):
            return lambda values: float(number)
        case ast.Name(name):
            return lambda values: values[name]
        case ast.UnaryOp(ast.USub(), operand):
            function, parts = neg, [operand]
        case ast.BinOp(left, operator, right):
            function, parts = OPERATORS[type(operator)], [left, right]
        case ast.Call(ast.Name(name), parts):
            function = FUNCTIONS[name]
    parts = [as_function(part) for part in parts]
    return lambda values: function(*[part(values) for part in parts])


@job(target=None)
def nist(_, folder, scratch):
    """All 27 NIST problems, with no start"""
    if not folder:
        return None
    cases = json.loads((folder.parent / "cases" / "nist.json").read_text())
    tables = [pl.read_csv(folder.parent / "cases" / case["data"], infer_schema_length=None) for case in cases]

    def ours():
        fits = [tt.fit(case["model"], table) for case, table in zip(cases, tables, strict=True)]
        return [fit.params["sigma"] ** 2 * fit.n for fit in fits]

    def scipy(helped):
        from scipy.optimize import least_squares

        found = []
        for case, table in zip(cases, tables, strict=True):
            outcome, line = (ast.parse(side.strip(), mode="eval").body for side in case["model"].split("~"))
            miss = as_function(ast.BinOp(line.args[0], ast.Sub(), outcome))
            columns = {name: table[name].cast(pl.Float64).to_numpy() for name in table.columns} | {"pi": np.pi}
            names = list(case["starts"][1])

            def misses(q, miss=miss, columns=columns, names=names):
                with np.errstate(all="ignore"):
                    return np.nan_to_num(miss(columns | dict(zip(names, q, strict=True))), nan=1e99).clip(-1e99, 1e99)

            start = list(case["starts"][1].values()) if helped else np.ones(len(names))
            found.append(2 * least_squares(misses, start, method="lm", xtol=1e-14, ftol=1e-14, gtol=1e-14).cost)
        return found

    peers = {"SciPy from NIST's start": lambda: scipy(True), "SciPy from ones": lambda: scipy(False)}
    return Contest(ours, peers, lambda a, b: np.allclose(a, b, rtol=1e-4, atol=1e-18))
