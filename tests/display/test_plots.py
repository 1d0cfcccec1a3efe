import itertools

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import truetalent as tt
from display.examples import THREES, example
from truetalent.display import plots
from truetalent.display.plots.describing import described
from truetalent.display.plots.phone import narrow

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
    texts += [*ax.figure.texts, *(text for legend in ax.figure.legends for text in legend.texts)]
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        texts += [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
    return [(text.get_text(), text.get_window_extent()) for text in texts if text.get_text() and text.get_visible()]


def check_readable(ax):
    texts, page = drawn_texts(ax), ax.figure.bbox
    assert [text for text, box in texts if not all(page.contains(*corner) for corner in box.corners())] == []
    pairs = itertools.combinations(texts, 2)
    assert [(a, b) for (a, one), (b, other) in pairs if one.padded(-1).overlaps(other.padded(-1))] == []


def check_both_widths(result, kind=None, name=None):
    canvas = plots._draw(result, plots._chosen(result, kind, name), name)
    assert canvas.ax.get_title("left") and canvas.ax.has_data()
    check_readable(canvas.ax)
    assert described(canvas).count(". ") >= 2 and any(map(str.isdigit, described(canvas)))
    narrow(canvas)
    check_readable(canvas.ax)
    assert canvas.ax.get_position().width > 0.35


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
    check_both_widths(example(case[0]), *case[1:])


@pytest.mark.parametrize("kind", ["shrinkage", "funnel"])
def test_many_entities_with_long_names(kind):
    league = tt.simulate(entities=20_000, trials_sd=200).table
    names = [f"WOLVERHAMPTON WANDERERS FOOTBALL CLUB, NUMBER {i}" for i in range(len(league))]
    table = {"player": names, "made": league["successes"], "tried": league["trials"]}
    check_both_widths(tt.regress(table, **THREES, method="tango"), kind)


def test_alt_text_gives_the_names_and_the_numbers():
    result = example("awkward")
    name, talent = result.table.select("player", "talent").row(2)
    assert f"{name} {talent:.3f}" in plots.picture(result).alt
    assert "to 10 at 12" in plots.picture(example("knot"), "curve").alt


def test_a_thin_bin_does_not_flatten_the_curve():
    age = np.arange(20, 42)
    tried = np.where(age > 39, 2, 20_000)
    made = np.where(age > 39, (age - 40) * 2, np.round(tried * (0.36 - 0.0003 * (age - 28) ** 2)))
    fit = tt.fit("y ~ Binomial(n, a + b*(age - 28)^2)", {"age": age, "y": made, "n": tried})
    ax = fit.plot("curve")
    assert np.ptp(fit.curve().line["mean"].to_numpy()) > 0.4 * np.ptp(ax.get_ylim())
    assert "Beyond the edge" in ax.get_legend_handles_labels()[1]


def test_a_bin_counts_its_rows_by_their_precision():
    rows = {"x": [1, 1, 2, 2, 3, 3], "y": [1.0, -9, 2.1, -8, 3, 12], "minutes": [999, 1] * 3}
    bins = tt.fit("y ~ Normal(a + b*x, s / sqrt(minutes))", rows).curve("x").bins
    assert bins["y"].to_list() == pytest.approx([0.99, 2.0899, 3.009])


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


def test_a_long_name_is_whole_and_stretches_only_its_own_row():
    long = "The Queen Elizabeth Hospital King's Lynn NHS Foundation Trust"
    heights = []
    for first in ("Short", long):
        table = {"who": [first, *"abcdefghijklmnopqrs"], "made": list(range(20, 60, 2)), "tried": [100] * 20}
        ax = tt.regress(table, entity="who", successes="made", trials="tried").plot("shrinkage")
        heights.append(ax.figure.get_figheight())
    assert long in [label.get_text().replace("\n", " ") for label in ax.get_yticklabels()]
    assert 0.2 < heights[1] - heights[0] < 0.5
