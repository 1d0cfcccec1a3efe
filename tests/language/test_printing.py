"""Printed nodes parse back to themselves."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from truetalent.errors import ModelError
from truetalent.language.printing import Printer
from truetalent.language.statements import ModelReader, NamedColumns
from truetalent.language.syntax import Syntax


def read(text):
    syntax = Syntax(text)
    return ModelReader(syntax, NamedColumns(["x", "g", "t"])).read(syntax.expression())


@pytest.mark.parametrize(
    "text",
    [
        "a - (b - x) - b*(a / x) + (a + b)*x",
        "exp(-(a*x)) + (-0.5 + x)^2",
        "logit(a) - logit(x / b) + clip(x, 0, 1e+100)",
        '(g == "C")*a + (0 <= x - a)',
        "past(x, by=g, time=t, half_life=a / 12) + past(1, by=[g, x], time=t) + present(x, time=t)",
        "u[g] + v[g, t]",
    ],
)
def test_plain_text_is_printed_as_it_was_written(text):
    assert Printer().expression(read(text)) == text


def combined(parts):
    forms = ["({}) + ({})", "({}) - ({})", "({})*({})", "({}) / ({})", "({}) < ({})", "min({}, {})", "max({}, {})"]
    forms += ["-({})", "({})^2", "({})^a", "exp({})", "log({})", "logit({})", "past({}, time=t, half_life=2)"]
    return st.builds(str.format, st.sampled_from(forms), parts, parts)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.recursive(st.sampled_from(["x", "a", "b", "0.3", "-2"]), combined, max_leaves=8))
def test_any_arithmetic_comes_back_the_same(text):
    try:
        node = read(text)
    except ModelError:
        assume(False)
    assert read(Printer().expression(node)) is node


def test_a_long_sum_has_a_line_for_each_term_and_other_names():
    node = read(" + ".join(f"b{i}*x" for i in range(1200)))
    lines = Printer({"x": "`3P%`", "total": "total_"}).definition("total", node).splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("total_ = (b0*`3P%`", "    + b1199*`3P%`)", 1200)
