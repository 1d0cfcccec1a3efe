"""Random expressions: the graph's derivatives against mpmath's, of a function built apart from the graph."""

import mpmath as mp
import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx

from truetalent.language.expression import Reader
from truetalent.language.functions import FUNCTIONS
from truetalent.language.graph import PARAMETER, derivative, leaf
from truetalent.language.program import evaluate
from truetalent.language.syntax import Syntax


def squashed(x):
    return 1 / (1 + mp.exp(-x))


# Each form keeps its argument legal, whatever is put in it.
FORMS = {
    "({} + {})": lambda x, y: x + y,
    "({} - {})": lambda x, y: x - y,
    "({} * {})": lambda x, y: x * y,
    "({} / (1 + ({})^2))": lambda x, y: x / (1 + y**2),
    "(1.5 + sin({}))^atan({})": lambda x, y: (1.5 + mp.sin(x)) ** mp.atan(y),
    "min({}, {} + 0.0137)": lambda x, y: min(x, y + 0.0137),
    "max({}, {} + 0.0291)": lambda x, y: max(x, y + 0.0291),
    "({} if a < b else {})": None,
    "floor({} + 0.0311)": lambda x: mp.floor(x + 0.0311),
    "(-{})": lambda x: -x,
    "({})^3": lambda x: x**3,
    "(2 + cos({}))^-2": lambda x: (2 + mp.cos(x)) ** -2,
    "exp(tanh({}))": lambda x: mp.exp(mp.tanh(x)),
    "expm1(sin({}))": lambda x: mp.expm1(mp.sin(x)),
    "log(logistic({}))": lambda x: mp.log(squashed(x)),
    "log(1 - logistic({}))": lambda x: mp.log(squashed(-x)),
    "log(normal_cdf({}))": lambda x: mp.log(mp.ncdf(x)),
    "log10(2 + cos({}))": lambda x: mp.log10(2 + mp.cos(x)),
    "log1p(softplus({}))": lambda x: mp.log1p(mp.log1p(mp.exp(x))),
    "sqrt(1 + ({})^2)": lambda x: mp.sqrt(1 + x**2),
    "abs({} + 0.0173)": lambda x: abs(x + 0.0173),
    "clip({}, -0.513, 0.779)": lambda x: min(max(x, -0.513), 0.779),
    "logit(0.5 + 0.4*sin({}))": lambda x: mp.log((0.5 + 0.4 * mp.sin(x)) / (0.5 - 0.4 * mp.sin(x))),
    "probit(0.5 + 0.4*sin({}))": lambda x: mp.sqrt(2) * mp.erfinv(0.8 * mp.sin(x)),
    "lgamma(0.5 + ({})^2)": lambda x: mp.loggamma(0.5 + x**2),
}
LEAVES = [("a", lambda a, b: a), ("b", lambda a, b: b), *[(str(c), lambda a, b, c=c: mp.mpf(c)) for c in (0, 1, 2.5)]]


def joined(form, one, two):
    (texts, parts), exact = zip(*[one, two][: form.count("{}")], strict=True), FORMS[form]
    if exact is None:
        return form.format(*texts), lambda a, b: parts[0 if a < b else 1](a, b)
    return f"({form.format(*texts)})", lambda a, b: exact(*[part(a, b) for part in parts])


class Loose(Reader):
    def name(self, tree):
        return leaf(PARAMETER, tree.id)


def test_the_forms_cover_every_function():
    assert {name for name in FUNCTIONS if f"{name}(" not in "".join(FORMS)} == {"missing", "fill"}


@settings(max_examples=250, derandomize=True, deadline=None)
@given(
    st.recursive(
        st.sampled_from(LEAVES), lambda s: st.builds(joined, st.sampled_from(list(FORMS)), s, s), max_leaves=8
    ),
    st.sampled_from([(0.731, -1.219), (-0.357, 0.443), (1.871, 1.093)]),
    st.lists(st.sampled_from("ab"), min_size=3, max_size=3),
)
def test_derivatives_of_orders_one_to_three(expression, point, names):
    (text, exact), syntax = expression, Syntax(expression[0])
    node = Loose(syntax, None).read(syntax.expression())
    assume(node.unknowns)
    values = {leaf(PARAMETER, name): np.float64(x) for name, x in zip("ab", point, strict=True)}
    for order in range(4):
        with mp.workdps(30):
            expected = mp.diff(exact, point, [names[:order].count(name) for name in "ab"])
        assert evaluate(node, values) == approx(float(expected), rel=1e-8, abs=1e-9), (text, order)
        node = derivative(node, leaf(PARAMETER, names[order % 3]))
