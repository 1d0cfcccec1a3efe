import itertools

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import truetalent as tt
from display.examples import THREES, example

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def drawn_texts(ax):
    """Each piece of text that is on the page, with its box."""
    ax.figure.draw_without_rendering()
    texts = [*ax.texts, ax.xaxis.label, ax.yaxis.label, *(ax.get_legend().texts if ax.get_legend() else [])]
    texts += [child for child in ax.get_children() if isinstance(child, Text) and child not in texts]
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        texts += [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
    return [(text.get_text(), text.get_window_extent()) for text in texts if text.get_text() and text.get_visible()]


def check_readable(ax):
    texts, page = drawn_texts(ax), ax.figure.bbox
    assert ax.get_title("left") and ax.has_data()
    assert [text for text, box in texts if not all(page.contains(*corner) for corner in box.corners())] == []
    pairs = itertools.combinations(texts, 2)
    assert [(a, b) for (a, one), (b, other) in pairs if one.padded(-1).overlaps(other.padded(-1))] == []


@pytest.mark.parametrize(
    "case",
    [
        *(("auto", kind) for kind in ("shrinkage", "funnel", "entity", "shape")),
        ("awkward", "shrinkage"),
        ("awkward", "entity", "$x$ and $\\y$"),
        ("by season", "funnel", 2021),
        ("twice named", "shrinkage"),
        ("no spread", "shape"),
        ("league",),
        *(("knot", kind) for kind in ("curve", "profile", "residuals", "parameters")),
        ("crossed", "curve", "opponent"),
        ("crossed", "effects", "skill"),
        ("drift", "effects", ("form", "Player 2")),
        ("posterior", "posterior", "b"),
        ("posterior",),
        ("comparison",),
        *(("projection", kind) for kind in ("ranking", "career", "age")),
        *(("backtest", kind) for kind in ("errors", "calibration", "ranking")),
        ("stability",),
        ("simulation",),
        ("simulation", "fallback"),
    ],
    ids=str,
)
def test_no_text_is_clipped_or_overlaps(case):
    check_readable(example(case[0]).plot(*case[1:]))


@pytest.mark.parametrize("kind", ["shrinkage", "funnel"])
def test_many_entities_with_long_names(kind):
    league = tt.simulate(entities=20_000, trials_sd=200).table
    names = [f"WOLVERHAMPTON WANDERERS FOOTBALL CLUB, NUMBER {i}" for i in range(len(league))]
    table = {"player": names, "made": league["successes"], "tried": league["trials"]}
    check_readable(tt.regress(table, **THREES, method="tango").plot(kind))


def test_the_marks_are_the_table():
    result = example("awkward")
    lines = {line.get_label(): line.get_xdata() for line in result.plot().lines}
    assert np.array_equal(lines["Observed"], result.table["observed"])
    assert np.array_equal(lines["Talent, 95%"], result.table["talent"])


def test_given_axes_are_drawn_on_and_nothing_else_changes():
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3))
    settings = dict(matplotlib.rcParams)
    assert example("auto").plot(ax=right) is right
    assert right.has_data() and not left.has_data()
    assert tuple(figure.get_size_inches()) == (9, 3)
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("auto", "funel"), "Did you mean 'funnel'"),
        (("auto", "entity", "Player 0"), "no player 'Player 0'"),
        (("auto", "shrinkage", "Player 1"), "takes no name"),
        (("by season", "shape", 1999), "no population '1999'"),
        (("knot", "effects"), "no effects"),
        (("knot", "profile", "z"), "no parameter 'z'"),
        (("posterior", "posterior", "z"), "no parameter 'z'"),
        (("backtest", "calibration", "ml"), "no scored method 'ml'"),
    ],
)
def test_a_wrong_name_is_one_message_and_leaves_no_figure(case, message):
    with pytest.raises(tt.Error, match=message):
        example(case[0]).plot(*case[1:])
    assert pyplot.get_fignums() == []


def test_the_levels_of_one_parameter_share_a_scale():
    arms = {"arm": ["a", "b"], "y": [100, 300], "n": [1000, 1000]}
    first, second = tt.sample("y ~ Binomial(n, p[arm])", arms, draws=400).plot().lines
    assert max(first.get_xdata()) < min(second.get_xdata())
