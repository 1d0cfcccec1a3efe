"""Totals as publishers lay them out, and the chance sums that look like them."""

import itertools

import duckdb
import numpy as np
import polars as pl
import pytest

import truetalent as tt
from truetalent.io.readers.source import open_source
from truetalent.io.repair import clues
from truetalent.io.repair.ledger import Ledger, Uses
from truetalent.io.repair.totals import Totals
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.sums import read_sums
from truetalent.io.table import Table

COUNTED = Counted(successes="y", trials="n")


def sums(data, entity, **options):
    return read_sums(open_source(data), Request(counted=COUNTED, entity=[entity], **options))


def leaves(seed=0, **levels):
    """A row for every combination of levels, such as a0 to a2 for a=3."""
    rng = np.random.default_rng(seed)
    keys = list(itertools.product(*([f"{name}{i}" for i in range(count)] for name, count in levels.items())))
    n = rng.integers(50, 900, len(keys))
    return pl.DataFrame(keys, list(levels), orient="row").with_columns(y=rng.binomial(n, 0.2), n=n)


def added(parts, by, **labels):
    totals = parts.group_by(by, maintain_order=True).agg(pl.sum("y", "n")) if by else parts.select(pl.sum("y", "n"))
    return totals.with_columns(**{name: pl.lit(label, pl.String) for name, label in labels.items()})


def stacked(*tables):
    return pl.concat(tables, how="diagonal_relaxed")


def margins(parts, sets, label):
    keys = parts.columns[:-2]
    return stacked(parts, *(added(parts, [*by], **{k: label for k in keys if k not in by}) for by in sets))


def outline(parts, below=False, name="{}"):
    """A compact pivot: one column of names, with a subtotal for each outer level."""
    keys = parts.columns[:-2]
    table = margins(parts, [keys[:depth] for depth in range(1, len(keys))], None).sort(keys, nulls_last=below)
    path = pl.concat_str(keys, separator=" ", ignore_nulls=True)
    return table.select(
        pl.when(pl.col(keys[-1]).is_null()).then(pl.format(name, path)).otherwise(path).alias("a"), "y", "n"
    )


def rounded(table, unit):
    return table.with_columns((pl.col("y", "n") / unit).round().cast(int) * unit)


def shuffled(table):
    return table.sample(fraction=1, shuffle=True, seed=1)


def with_parents(parts):
    inner = parts.select(name=pl.concat_str("a", "b"), parent="a", y="y", n="n")
    return stacked(inner, added(parts, ["a"], parent="top").rename({"a": "name"}), added(parts, [], name="top"))


TWO, THREE = leaves(a=5, b=3), leaves(a=3, b=2, c=3)
RAGGED = THREE.filter(~pl.int_range(pl.len()).is_in([1, 2, 9, 10, 11]))
LAYOUTS = {
    "all beside its parts": (TWO, margins(TWO, ["a"], "all")),
    "a word of its own": (TWO, shuffled(margins(TWO, ["a"], "Persons"))),
    "a numeric code": (TWO, margins(TWO, ["a"], "b9").with_columns(pl.col("b").str.slice(1).cast(int))),
    "rollup": (THREE, shuffled(margins(THREE, ["ab", "a", ""], None))),
    "cube": (THREE, margins(THREE, ["ab", "ac", "bc", "a", "b", "c", ""], None)),
    "several splits": (THREE, shuffled(margins(THREE, ["ab", "ac", "a"], "_Z"))),
    "a code beside each label": (TWO, margins(TWO, ["a"], "Both").with_columns(code=pl.col("b") + "!")),
    "a column of notes": (
        TWO,
        margins(TWO, ["a", ""], None).select(
            pl.when(pl.col("b").is_null()).then(pl.lit("Total")).alias("notes"), pl.all()
        ),
    ),
    "a country in each year": (TWO, shuffled(margins(TWO, ["b"], "Erewhon"))),
    "a country above its regions": (TWO[::3], stacked(added(TWO[::3], [], a="Erewhon"), TWO[::3])),
    "subtotals above": (TWO, outline(TWO)),
    "subtotals below": (TWO, outline(TWO, below=True)),
    "nested above": (THREE, stacked(added(THREE, [], a="Erewhon"), outline(THREE))),
    "nested below": (THREE, stacked(outline(THREE, below=True), added(THREE, [], a="Erewhon"))),
    "nested and labelled": (THREE, outline(THREE, below=True, name="{} Total")),
    "blocks of one row": (RAGGED, outline(RAGGED)),
    "nameless subtotals": (
        TWO,
        outline(TWO, below=True).with_columns(a=pl.when(pl.col("a").str.contains(" ")).then("a")),
    ),
    "parents": (TWO, shuffled(with_parents(TWO)).rename({"name": "a"})),
    "rounded margins": (rounded(THREE, 5), rounded(margins(THREE, ["ab", "ac", "a"], "_Z"), 5)),
    "rounded subtotals": (rounded(THREE, 5), rounded(outline(THREE), 5)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_everything_counts_once(layout):
    parts, table = LAYOUTS[layout]
    found = sums(table, "a")
    assert (found.y.sum(), found.n.sum()) == (parts["y"].sum(), parts["n"].sum())
    assert "totals" in found.notes[0]
    assert sums(table.lazy(), "a").notes == found.notes
    assert len(read(open_source(table), Request(numbers=["y", "n"])).rows) == len(parts)


EXPORTS = {
    "a total that nearly adds up": ("a,y,n / Total,66,10700 / A,25,4000 / B,18,3000 / C,12,2000 / D,6,1000", 10_000),
    "with a part withheld": ("a,y,n / A,25,4000 / B,18,3000 / C,12,2000 / D,, / Total,61,10000", 9000),
    "totals of more than was exported": (
        "status,a,kind,y,n / On,A,Web,200,4000 / On,B,Web,90,3000 / Off,C,App,30,2000 / On,D,App,20,1000"
        " / Total: Shown,--,--,340,10000 / Total: Account,--,--,900,25000 / Total: Web,--,Web,700,17000",
        10_000,
    ),
    "small round subtotals": (
        "a,y,n / East,6,60 / A,1,10 / B,2,20 / C,3,30 / West,9,45 / D,2,10 / E,3,15 / F,4,20 / Grand Total,15,105",
        105,
    ),
    "equal parts": ("a,b,y,n / A,T,30,400 / A,M,10,200 / A,F,20,200 / B,T,50,600 / B,M,21,300 / B,F,29,300", 1000),
    "subgroups that overlap": (
        "a,b,y,n / A,All Pupils,55,200 / A,Boys,25,110 / A,Girls,30,90 / A,Bused,35,120 / A,Gifted,3,20"
        " / B,All Pupils,90,400 / B,Boys,41,190 / B,Girls,49,210 / B,Bused,70,300 / B,Gifted,9,50",
        600,
    ),
    "splits that leave some out": (
        "a,b,y,n / A,all,19,160 / A,x,12,110 / A,z,5,30 / B,all,10,125 / B,x,7,90 / B,z,2,25 / C,all,30,200"
        " / C,x,20,150 / C,z,9,40",
        485,
    ),
    "10, 20, 30": ("a,y,n / A,10,100 / B,20,200 / C,30,300", 600),
    "a staircase": ("a,y,n / F,60,600 / E,50,500 / D,40,400 / C,30,300 / B,20,200 / A,10,100", 2100),
}


@pytest.mark.parametrize(("text", "trials"), EXPORTS.values(), ids=EXPORTS)
def test_small_exports(text, trials):
    assert sums(pl.read_csv(text.replace(" / ", "\n").encode()), "a").n.sum() == trials


@pytest.mark.parametrize("name", ["Total", "Erewhon"])
def test_a_rate_is_averaged_where_its_trials_are_added(name):
    table = stacked(added(TWO[::3], [], a=name), TWO[::3]).select("a", "n", rate=(pl.col("y") / pl.col("n")).round(3))
    assert tt.regress(table, entity="a", rate="rate", trials="n").table["trials"].sum() == TWO[::3]["n"].sum()


def test_a_total_that_the_filter_cannot_judge_does_not_stand_for_its_parts():
    table = margins(TWO.with_columns(c=pl.lit("x")).select("a", "b", "c", "y", "n"), ["a"], None)[1:]
    assert sums(table, "a", where="c == 'x'").n.sum() == TWO[1:]["n"].sum()


def test_a_filter_chooses_the_level():
    table = margins(THREE, ["ab", "ac", "a"], "all")
    assert sums(table, "a", where="b == 'all'").n.sum() == THREE["n"].sum()
    assert sums(table, "a", where="b == 'all' and c == 'all'").n.sum() == THREE["n"].sum()
    assert sums(table, "a", where="b != 'b0'").n.sum() == THREE.filter(b="b1")["n"].sum()


def withheld(table, row):
    return table.with_columns(pl.when(pl.int_range(pl.len()) != row).then(pl.col("y", "n")))


@pytest.mark.parametrize("label", ["Total", "Persons"])
def test_a_total_stands_for_parts_that_are_withheld(label):
    for table in (withheld(margins(TWO, ["a"], label), 4), margins(TWO, ["a"], label)[1:]):
        assert sums(table, "a").n.sum() == TWO["n"].sum()
        assert sums(table, "b").keys["b"].to_list() == ["b0", "b1", "b2"]


def test_two_levels_of_totals_that_all_lack_a_part():
    parts = leaves(a=4, b=12)
    table = margins(parts, ["a", ""], "Total").filter(pl.col("b") != "b0")
    assert len(read(open_source(table), Request(numbers=["y", "n"])).rows) == 44
    assert sums(table, "a").n.sum() == parts["n"].sum()


def test_a_subtotal_of_a_withheld_row():
    table = outline(TWO)
    assert sums(withheld(table, 6), "a").n.sum() == TWO["n"].sum() - table["n"][6]


def test_splits_that_each_make_up_the_total():
    sides = [added(THREE, ["a", key]).rename({key: "split"}) for key in "bc"]
    table = stacked(added(THREE, ["a"], split="Total"), *sides).sort("a", maintain_order=True)
    assert sums(table, "a").n.sum() == sums(table, "split", where="split in ['b0', 'b1']").n.sum() == THREE["n"].sum()
    with pytest.raises(tt.DataError, match="come to far more"):
        sums(table, "split")


@pytest.mark.parametrize(
    "table",
    [
        stacked(TWO[::3], added(TWO[::3], [], a="Total").with_columns(pl.col("y", "n") * 3)),
        outline(TWO).filter(pl.int_range(pl.len()) != 6),
        outline(leaves(a=4, b=3, c=4)).filter(pl.col("a") != "a2 b2 c1"),
    ],
    ids=["a total of more than is shown", "a subtotal with a row missing", "the last subtotal of a block"],
)
def test_mixed_evidence_is_refused_with_both_remedies(table):
    with pytest.raises(tt.DataError, match="may add up other rows") as refusal:
        sums(table, "a")
    leave, keep = str(refusal.value).split('"')[1::2]
    assert len(sums(table, "a", where=leave).n) + 1 == len(sums(table, "a", where=keep).n)


def test_a_last_part_that_has_parts_of_its_own():
    parts = leaves(a=3, b=3, c=4)
    table = outline(parts).filter(~pl.col("a").str.contains("b[01] c"))
    found = sums(stacked(added(parts, [], a="Erewhon"), table), "a")
    assert (len(found.n), found.n.sum()) == (18, parts["n"].sum())


def test_a_last_section_that_adds_up_the_others():
    parts = leaves(section=4, a=5).drop("section")
    assert sums(stacked(parts, added(parts, ["a"])), "a").n.sum() == parts["n"].sum()


def test_a_total_that_is_broken_down_twice_is_refused():
    parts = leaves(a=4, b=5).with_columns(pl.col("y", "n") * 97 + pl.int_range(20))
    table = stacked(added(parts, [], a="Erewhon"), added(parts, ["a"]), parts.with_columns(a=pl.col("a") + pl.col("b")))
    with pytest.raises(tt.DataError, match=r"Row 1 \(Erewhon\).*overlap"):
        sums(table.drop("b"), "a")


@pytest.mark.parametrize("levels", [np.arange(8), 10 * np.arange(1, 4), 2 ** np.arange(8)], ids=str)
@pytest.mark.parametrize("groups", [2, 5, 40])
@pytest.mark.parametrize("measured", [["y"], ["y", "dose"]], ids=str)
def test_a_design_has_no_totals(levels, groups, measured):
    y = np.random.default_rng(groups).normal(1, 1, groups * len(levels)).round(1)
    table = pl.DataFrame({"g": np.arange(groups).repeat(len(levels)), "dose": np.tile(levels, groups), "y": y})
    assert not Totals(Ledger(Table.of(table), Uses(measured, [], measured, [], [])))


LONG = leaves(a=400, b=3)


@pytest.mark.parametrize(
    "table",
    [margins(LONG, ["a"], "Persons"), outline(LONG, below=True), margins(LONG, [""], "Erewhon")],
    ids=["totals at the end", "subtotals", "a grand total"],
)
@pytest.mark.parametrize("searched", [1000, 20_000])
def test_a_long_table_in_any_engine(table, searched, monkeypatch):
    monkeypatch.setattr(clues, "SEARCHED_ROWS", searched)
    for data in (table, table.lazy(), duckdb.from_arrow(table.to_arrow())):
        assert sums(data, "a").n.sum() == LONG["n"].sum()
        assert read(open_source(data), Request(counted=COUNTED, entity=["a"])).n.sum() == LONG["n"].sum()


DAILY = leaves(a=40, b=30)


@pytest.mark.parametrize(
    ("table", "entity", "where"),
    [
        (margins(LONG, ["a"], "Persons"), ["a", "b"], None),
        (margins(LONG, ["a"], "Persons"), ["a"], "n > 300"),
        (margins(DAILY, ["b"], "Erewhon"), ["a"], None),
    ],
    ids=["an entity of two columns", "a filter that hides the clue", "a grand total each day"],
)
def test_engines_and_memory_see_the_same_clues(table, entity, where, monkeypatch):
    monkeypatch.setattr(clues, "SEARCHED_ROWS", 1000)
    parts = table.head(1200).filter(pl.col("n") > (300 if where else 0))
    request = Request(counted=COUNTED, entity=entity, where=where)
    for data in (table, table.lazy(), duckdb.from_arrow(table.to_arrow())):
        assert read_sums(open_source(data), request).n.sum() == parts["n"].sum()
        assert read(open_source(data), request).n.sum() == parts["n"].sum()


def random_table(rng):
    """Clean, but with what makes sums meet by chance: few rows, small or round numbers, sorting and fixed designs."""
    height, splits = int(rng.choice([3, 4, 5, 6, 8, 12, 30, 200])), int(rng.choice([1, 1, 3, 4]))
    scale, size = rng.choice([2, 5, 20, 100, 5000]), height * splits
    n = [
        rng.poisson(scale, size),
        rng.integers(1, 2 * scale, size),
        np.ceil(scale * rng.lognormal(0, 1.5, size)),
        rng.integers(1, 10, size) * 10 ** rng.integers(1, 4),
        np.outer(rng.integers(1, 2 * scale, height), [2, 1, 1, 1][:splits]).ravel(),
    ][rng.integers(5)].astype(int)
    y = rng.binomial(n, rng.choice([0.02, 0.3, 0.8]))
    table = pl.DataFrame({"a": [f"a{i // splits}" for i in range(size)], "b": [f"b{i % splits}" for i in range(size)]})
    table = table.with_columns(y=y, n=n, **{f"x{i}": rng.binomial(n, 0.5) for i in range(rng.choice([0, 0, 3]))})
    return table.sort("n", descending=True) if rng.random() < 0.3 else table


def false_alarms(count, seed):
    """In how many clean tables rows would be left out, and how many others would be refused."""
    rng, uses = np.random.default_rng(seed), Uses(["a", "y", "n"], ["a"], ["n", "y"], [], ["a"])
    found = [totals for _ in range(count) if (totals := Totals(Ledger(Table.of(random_table(rng)), uses)))]
    dropped = sum(bool(totals.found.any() and not totals.overlaps) for totals in found)
    return dropped, len(found) - dropped


def test_chance_sums_are_left_alone():
    assert false_alarms(200, seed=0) == (0, 0)


if __name__ == "__main__":
    print(false_alarms(5000, seed=200))


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Summe {}"])
def test_the_labels_of_subtotals_leave_a_column_of_numbers_as_numbers(tmp_path, label):
    parts = leaves(a=4, b=5).with_columns(a=2019 + pl.col("a").str.slice(1).cast(pl.Int64))
    blocks = [
        block
        for (year,), rows in parts.cast({"a": pl.String}).group_by("a", maintain_order=True)
        for block in (rows, added(rows, [], a=label.format(year), b=None).select(parts.columns))
    ]
    pl.concat(blocks).write_csv(path := tmp_path / "subtotals.csv")
    trend = [tt.fit("cbind(y, n - y) ~ a", data, family="binomial").coefficients for data in (path, parts)]
    assert trend[0] == pytest.approx(trend[1])
    assert sums(path, "a").keys.equals(sums(parts, "a").keys)
    terms = [sums(data, "b", terms=["a"], where="a > 2019").means["a"] for data in (path, parts)]
    assert terms[0] == pytest.approx(terms[1])


def test_one_chance_match_does_not_take_a_whole_level():
    """The other wards' severities add up to about 0, and so to some one severity of the dearest ward."""
    rng = np.random.default_rng(0)
    ward, x = rng.integers(3, size=3000), rng.normal(size=3000)
    x[ward == 0] += (x[np.argmax(ward == 1)] - x[ward != 1].sum()) / (ward == 0).sum()
    rows = {"h": np.arange(3000) // 50, "x": x, "ward": ward, "cost": rng.exponential(1 + 2 * (ward == 1))}
    assert tt.regress(rows, entity="h", value="cost").trials == 3000


@pytest.mark.parametrize("others", [[], [40], [40, 55], [100, 95, 104]])
def test_a_row_that_outweighs_a_sparse_column_is_no_total(others):
    rng = np.random.default_rng(0)
    bonus = [*others, *[None] * (299 - len(others)), 300]
    rows = {"bonus": bonus, "team": [*rng.choice(list("abcdef"), 299), None], "y": rng.normal(5, 1, 300).round(2)}
    assert not Totals(Ledger(Table.of(pl.DataFrame(rows)), Uses(["bonus", "y"], [], ["bonus", "y"], [], [])))


def towns(seed=0, regions=3):
    """Regions of two to four towns, each with a name of its own."""
    heights = np.random.default_rng(seed).integers(2, 5, regions)
    parts = leaves(seed, a=regions, b=4).filter(pl.int_range(pl.len()) % 4 < pl.Series(heights.repeat(4)))
    return parts.with_columns(b=pl.concat_str("b", "a"))


def echoed(parts, by="a"):
    """Each region's total, with the region's name as its town."""
    totals = added(parts, [*by]).with_columns(b="a")
    return stacked(totals, parts).select(parts.columns).sort("a", maintain_order=True)


def assert_only_parts_are_read(parts, table):
    for rows in (table, table.sort("n", descending=True), shuffled(table)):
        kept = read(open_source(rows), Request(numbers=["y", "n"])).rows
        assert sorted(rows["n"].gather(kept - 1)) == sorted(parts["n"])
    assert sums(rows, "b").n.sum() == parts["n"].sum()


@pytest.mark.parametrize("label", ["{} Total", "Total {}", "Subtotal ({})", "Total for {}", "{} Ergebnis", "Summe {}"])
def test_a_subtotal_names_its_parts_wherever_they_stand(label):
    parts = towns()
    totals = added(parts, ["a"]).with_columns(a=pl.format(label, pl.col("a").str.to_uppercase()))
    assert_only_parts_are_read(parts, stacked(parts, totals, added(parts, [], a="Grand Total")))


def test_a_subtotal_names_its_parts_in_another_column():
    parts = towns()
    assert_only_parts_are_read(
        parts, stacked(parts, added(parts, ["a"]).select("y", "n", b=pl.format("{} Total", "a")))
    )


def test_named_subtotals_of_two_levels_and_within_a_split():
    inner = THREE.with_columns(b=pl.concat_str("a", "b"))
    totals = [added(inner, by).with_columns(pl.col(by[-1]) + " Total") for by in (["a"], ["a", "b"])]
    assert_only_parts_are_read(inner, stacked(inner, *totals))
    assert_only_parts_are_read(inner, stacked(inner, added(inner, ["a", "c"]).with_columns(pl.col("a") + " Total")))


@pytest.mark.parametrize(("seed", "regions"), [(0, 2), (0, 3), (1, 3), (2, 3), (3, 3), (0, 8)])
def test_a_subtotal_that_repeats_the_name_of_its_region(seed, regions):
    parts = towns(seed, regions).with_columns(pl.col("y", "n") * 7 + 1)
    assert_only_parts_are_read(parts, echoed(parts))


def test_repeated_names_within_a_split_and_under_a_grand_total():
    assert_only_parts_are_read(THREE, echoed(THREE, by="ac").with_columns(pl.col("c").str.slice(1).cast(int)))
    assert_only_parts_are_read(towns(), stacked(echoed(towns()), added(towns(), [], a="Erewhon", b="Erewhon")))


def test_a_town_and_a_subtotal_with_one_name():
    parts = towns().with_columns(pl.col("b").replace("b0a1", "a1"))
    assert_only_parts_are_read(parts, echoed(parts))


def test_a_repeated_name_that_lacks_a_part_is_refused():
    with pytest.raises(tt.DataError, match=r"\(a2\) may add up other rows"):
        sums(shuffled(echoed(THREE, by="ac").filter((pl.col("a") != "a2") | (pl.col("b") != "b0"))), "b")


@pytest.mark.parametrize(
    "names",
    [{"b0a0": "a0"}, {"b0a0": "a0", "b0a1": "a1", "b0a2": "a2"}, {"b0a0": "Total Wine", "b1a0": "Wine"}],
    ids=["New York", "every capital", "Total Wine"],
)
def test_a_large_record_that_is_named_like_a_subtotal_stays(names):
    large = pl.when(pl.col("b").is_in(names) & pl.col("b").str.starts_with("b0")).then(3).otherwise(1)
    parts = towns().with_columns(pl.col("b").replace(names), pl.col("y", "n") * large)
    assert_only_parts_are_read(parts, parts)


def test_a_parent_written_as_text_names_an_id_that_is_a_whole_number():
    parts = leaves(a=4, b=5).with_columns(parent=pl.col("a").str.slice(1), id=pl.int_range(100, 120))
    regions = added(parts, ["parent"]).select("y", "n", id=pl.col("parent").cast(pl.Int64), parent=pl.lit("top"))
    table = pl.concat([parts.select(regions.columns), regions]).sample(fraction=1, shuffle=True, seed=0)
    assert sums(table, "id").keys["id"].to_list() == list(range(100, 120))
