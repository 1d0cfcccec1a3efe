"""Ask each verb about a league as a user would, with no option but those that describe the columns."""

from dataclasses import dataclass, field

import numpy as np

import truetalent as tt

COUNTED = {
    "binomial": {"successes": "y", "trials": "n"},
    "poisson": {"count": "y", "exposure": "n"},
    "normal": {"value": "y", "weight": "n"},
    "amount": {"value": "y"},
}
OUTCOME_LINES = {
    "binomial": "rate = logistic({}); y ~ Binomial(n, rate)",
    "poisson": "rate = exp({}); y ~ Poisson(n*rate)",
    "normal": "rate = {}; y ~ Normal(rate, s/sqrt(n))",
}
# What a structure adds to the linear predictor, and the line that declares it.
EFFECTS = {
    "plain": ("", ""),
    "crossed": (" + v[opponent]", "; v[opponent] ~ Normal(0, sv)"),
    "nested": (" + v[region]", "; v[region] ~ Normal(0, sv)"),
    "slopes": (" + v[entity]*z", "; v[entity] ~ Normal(0, sv)"),
}


@dataclass(frozen=True)
class Answer:
    """For each entity in order: its estimated rate, its 95% interval, and its chance of passing the line."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    over: np.ndarray
    also_covered: dict = field(default_factory=dict)  # whether the verb's other intervals held the truth, by name


def answer(table, column, result, league, **also_covered):
    over = result.odds(league.coming, line="line", expected=False)["over"]
    arrays = (values.to_numpy() for values in (table[column], table["low"], table["high"], over))
    return Answer(*arrays, also_covered)


def regress(design, league):
    keywords = dict(COUNTED[design.luck])
    if design.luck == "normal" and design.rows == 1:
        keywords = {"value": "y", "se": "1/sqrt(n)"}
    if design.structure == "toward":
        keywords["toward"] = ["x"]
    result = tt.regress(league.rows, entity="entity", **keywords)
    return answer(result.table.sort("entity"), "talent", result, league)


def project(design, league):
    keywords = dict(COUNTED[design.luck])
    if design.structure == "ageing":
        keywords["age"] = "age"
    if design.structure == "opponents":
        keywords["adjust"] = ["opponent"]
    result = tt.project(league.rows, entity="entity", time="time", **keywords)
    predicted = result.predict(league.coming)
    # The interval bounds the expected outcome, which for a count is the rate times the trials.
    trials = 1 if design.luck == "normal" else league.coming["n"]
    rates = predicted.with_columns(low=predicted["low"] / trials, high=predicted["high"] / trials)
    return answer(rates, "rate", result, league)


def model(design, league):
    term, declaration = EFFECTS[design.structure]
    text = OUTCOME_LINES[design.luck].format("a + b*x + u[entity]" + term) + "; u[entity] ~ Normal(0, su)" + declaration
    result = getattr(tt, design.verb)(text, league.rows)
    effects = result.effects("u").sort("entity")
    return answer(
        result.predict(league.coming, quantity="rate"),
        "mean",
        result,
        league,
        effects=holds(effects["low"].to_numpy(), effects["high"].to_numpy(), league.effect),
        slope=holds(*result.interval("b"), league.slope),
        spread=holds(*result.interval("su"), design.spread),
    )


def holds(low, high, truth):
    return np.atleast_1d((low <= truth) & (truth <= high))


ASK = {"regress": regress, "project": project, "fit": model, "sample": model}
