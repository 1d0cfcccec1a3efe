"""Model text gives a model or one clear error, and is never run."""

from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import truetalent as tt
from truetalent.io.readers.source import open_source
from truetalent.language.statements import parse_model

TABLE = {"y": [1.0, 2, 4, 3], "x": [1.0, 2, 3, 4], "N": [5] * 4, "3P%": [0.1] * 4, "Player": list("abab")}
SOURCE = open_source(TABLE)


@pytest.mark.parametrize(
    "text, parameters",
    [
        ("y ~ Normal(a + b*x, s)", "a b s"),
        ("# a line\ny ~ Normal(m,\n  s)  # two\n\nm = a + b*x^2;", "s a b"),
        ("y ~ Poisson(lambda * `3P%`)", "lambda"),
        ("param x, n; y ~ Normal(x, n)", "x n"),
        ("x = x/10; y ~ Normal(b*x, 1)", "b"),
        ("y ~ Normal(u[player] + pi, σ); u[player] ~ Normal(0, t); t ~ HalfNormal(1); 0 < σ <= 9", "σ t"),
        ("y ~ Normal(a if player in ['a', 'c'] and not x > 2 else b, s)", "a b s"),
        ("y ~ Normal(" + " + ".join(f"b{i}*x" for i in range(900)) + ", 1)", " ".join(f"b{i}" for i in range(900))),
    ],
    ids=range(8),
)
def test_parameters(text, parameters):
    assert parse_model(text, SOURCE).parameters == tuple(parameters.split())


@pytest.mark.parametrize(
    "text, words, underlined",
    [
        ("y ~ Normal(a + b x, s)", "operator", None),
        ("y ~ Normal(a + expp(x), s)", "Did you mean 'exp'", "expp"),
        ("y ~ Normal(a, s", "never closed", "("),
        ("y ~ Normal(3P%, s)", "backticks", "3P%"),
        ("y ~ Normal(x% - 1, s)", "backticks", "x%"),
        ("y ~ Normal(x - 'May', s)", "Expected a date", "'May'"),
        ("y ~ Normal(`3P`, s)", "Did you mean '3P%'", "`3P`"),
        ("y ~ Binomial(n, p)", "param n", "n"),
        ("yy ~ Normal(a + b*x, s)", "Did you mean 'y'", "yy"),
        ("yy ~ Normal(a, s)", "Did you mean 'y'", "yy"),
        ("y ~ Normal(a, s); sigma ~ HalfNormal(1)", "no ~ line depends on it", "sigma"),
        ("y ~ Normal(a, s); a < s", "one parameter with a number", "a < s"),
        ("y ~ Normal(a, s); 3 < a < 2", "No value of a", "3 < a < 2"),
        ("y ~ Normal(m, s); m = q + 1; q = m", "in terms of itself", "m"),
        ("y ~ Normal(m, s); m = a; m = b", "defined twice", "m"),
        ("y ~ Normal(u[player] + u, s)", "same way", "u"),
        ("y ~ Normal(u[team], s)", "no column 'team'", "team"),
        ("y ~ Normal(past(u[player], time=x), s)", "inside past", "u[player]"),
        ("y ~ Normal(b*present(y, time=x), s)", "only inside a past", None),
        ("y ~ Normal(a + 'b', s)", "Text can only", "'b'"),
        ("y ~ Normal(spline(x, 0.5), s)", "whole number", "0.5"),
        ("y ~ x + (1 | player)", "group effect", "|"),
        ("a = 1", "no likelihood", None),
        ("y ~ Normal(__import__('os'), s)", "no function", "__import__"),
        ("y ~ Normal(x.__class__, s)", "dot", "."),
        ("y ~ Normal([a for a in x], s)", "cannot be read", None),
        ("y ~ Normal(9**9**9**9, s)", "too large", None),
        ("y ~ Normal(" + "(" * 10_000 + "a" + ")" * 10_000 + ", s)", "nest", "("),
        ("y ~ Normal(" + "-" * 4_000 + "a, s)", "nest", None),
        ("y ~ Normal(" + "a^" * 2_000 + "a, s)", "nest", None),
        ("y ~ Normal(a, s)" + " " * 300_000, "limit", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_underline_the_place(text, words, underlined):
    with pytest.raises(tt.ModelError, match=words) as caught:
        parse_model(text, SOURCE)
    if underlined:
        line, marks = str(caught.value).splitlines()[-2:]
        assert line[marks.index("^") : len(marks)] == underlined


@pytest.mark.parametrize(
    "where, mean",
    [
        ("x % 2 == 0", 2.5),
        ("x%2", 2.5),
        ("x // 3", 3.5),
        ("day - '2020-01-01' >= 30", 3.5),
        ("'2020-01-02' - day > 0", 1),
    ],
)
def test_remainders_and_dates(where, mean):
    table = TABLE | {"day": [date(2020, 1, 1), date(2020, 1, 2), date(2020, 1, 31), date(2020, 3, 1)]}
    assert tt.fit("y ~ Normal(a, 1)", table, where=where).params["a"] == pytest.approx(mean)
    assert tt.fit(f"y ~ Normal(a if {where} else b, 1)", table).params["a"] == pytest.approx(mean)


def test_caret_is_a_power_and_binds_like_one():
    assert tt.fit("y ~ Normal(a, s); c = -2^2 + 2^3^2 + 0*a", TABLE).params["c"] == 508


WORDS = [
    "y",
    "x",
    "a",
    "b",
    "s",
    "u",
    "player",
    "Normal",
    "Poisson",
    "Mixture",
    "Beta",
    "exp",
    "max",
    "past",
    "spline",
    "mean",
    "fill",
    "param",
    "if",
    "else",
    "in",
    "not",
]
SIGNS = [*"~=()[],+-*/^<;\n`'", "==", "0", "1", "2.5", "1e400", "'a'", "time=", "by=", "y ~ Normal(", ", s)"]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.one_of(st.text(max_size=30), st.lists(st.sampled_from(WORDS + SIGNS), max_size=14).map(" ".join)), st.booleans()
)
def test_any_text_gives_a_model_or_an_error(text, wrapped):
    try:
        model = parse_model(f"y ~ Normal({text}, s)" if wrapped else text, SOURCE)
    except tt.Error as error:
        assert str(error)
    else:
        assert model.likelihoods
