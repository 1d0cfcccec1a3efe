"""Rows that are not entities, and the ordinary data that look like them."""

import io

import duckdb
import polars as pl
import pytest
from reading import fetch

import truetalent as tt
from truetalent.io.readers.source import open_source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.request import Request
from truetalent.io.requests.sums import read_sums

HITS = Counted(successes="H", trials="AB")


def table(text):
    return pl.read_csv(io.StringIO(text.replace(" / ", "\n")))


def records(data, entity="Player", **options):
    sums = read_sums(open_source(data), Request(counted=HITS, entity=[entity], **options))
    keys = [key if len(key) > 1 else key[0] for key in sums.keys.rows()]
    return dict(zip(keys, zip(sums.y, sums.n, strict=True), strict=True)), " ".join(sums.notes)


TRADE = "Player,Tm,H,AB / Al,{0},30,100 / Al,BOS,10,40 / Al,NYY,20,60 / Bo,{0},9,50 / Cy,BOS,5,20"
ONCE = {"Al": (30, 100), "Bo": (9, 50), "Cy": (5, 20)}
SEASONS = (
    "Player,{},Tm,H,AB / Al,1,BOS,7,30 / Al,2,TOT,30,100 / Al,2,BOS,10,40 / Al,2,NYY,20,60 / Al,3,TOT,11,70"
    " / Al,3,NYY,5,25 / Al,3,SEA,6,45 / Bo,1,SEA,3,12 / Bo,2,SEA,4,16"
)


@pytest.mark.parametrize("token", ["TOT", "2TM", "2 Teams", "- - -", "Total"])
@pytest.mark.parametrize(
    "form",
    [
        lambda t: t,
        lambda t: t.reverse(),
        lambda t: t.sort("AB"),
        pl.DataFrame.lazy,
        lambda t: duckdb.from_arrow(t.to_arrow()),
    ],
    ids=["plain", "reversed", "sorted", "lazy", "duckdb"],
)
def test_a_traded_player_counts_once(token, form):
    found, notes = records(form(table(TRADE.format(token))))
    assert found == ONCE
    assert "counted once" in notes


@pytest.mark.parametrize("period", ["Season", "Age", "campaign"])
def test_season_by_season(period):
    assert records(table(SEASONS.format(period)))[0] == {"Al": (48, 200), "Bo": (7, 28)}


def test_a_total_that_stands_alone_in_its_season_is_kept():
    assert records(table(SEASONS.format("Season") + " / Bo,3,TOT,20,80"))[0]["Bo"] == (27, 108)
    assert records(table(SEASONS.format("campaign") + " / Bo,3,TOT,20,80"))[0]["Bo"] == (27, 108)


def test_league_subtotals_and_a_second_stint():
    rows = "Al,TOT,MLB,13,105 / Al,TOT,AL,9,89 / Al,TOR,AL,8,76 / Al,PHI,NL,4,16 / Al,TOR,AL,1,13"
    data = table(f"Player,Tm,Lg,H,AB / {rows}")
    assert records(data)[0] == records(data, labels=[], where="Lg != 'x'")[0] == {"Al": (13, 105)}
    assert records(data, where="Lg == 'AL'")[0] == {"Al": (9, 89)}


def test_teams_get_their_own_rows():
    data = table(TRADE.format("TOT"))
    assert records(data, "Tm")[0] == {"BOS": (15, 60), "NYY": (20, 60), "TOT": (9, 50)}
    assert records(data, where="Tm == 'BOS'")[0] == {"Al": (10, 40), "Cy": (5, 20)}
    assert records(data, where="Tm != 'BOS'")[0] == {"Al": (20, 60), "Bo": (9, 50)}
    assert records(data, where="Tm == 'TOT'")[0] == {"Al": (30, 100), "Bo": (9, 50)}


def test_a_total_stands_for_parts_that_are_cut_off():
    assert records(table(TRADE.format("TOT")), where="AB >= 50")[0] == {"Al": (30, 100), "Bo": (9, 50)}
    assert records(table(TRADE.format("2TM")).filter(pl.col("AB") >= 50))[0] == {"Al": (30, 100), "Bo": (9, 50)}
    assert records(table(TRADE.format("TOT") + " / Bo,SEA,8,45"))[0] == ONCE


def test_a_namesake_is_not_part_of_the_total():
    assert records(table(TRADE.format("TOT") + " / Al,SEA,1,7"))[0]["Al"] == (31, 107)


def test_seasons_with_no_column_to_say_so():
    data = table(SEASONS.format("Season").replace("TOT", "2TM")).drop("Season")
    assert records(data)[0] == {"Al": (48, 200), "Bo": (7, 28)}


def test_per_game_averages_are_known_by_their_games():
    data = table("Player,Tm,G,PTS / Al,TOT,60,12.5 / Al,BOS,30,10.0 / Al,NYK,30,15.0 / Bo,BOS,70,8.1")
    assert fetch(open_source(data), {"x": "PTS"}).frame["x"].to_list() == [12.5, 8.1]


def test_a_page_of_one_players_seasons():
    rows = "2021,BOS,7,30 / 2022,2TM,30,100 / 2022,BOS,10,40 / 2022,NYY,20,60 / 2 Yrs,,37,130 / BOS (2 Yrs),,17,70"
    assert records(table(f"Season,Team,H,AB / {rows}"), "Season")[0] == {"2021": (7, 30), "2022": (30, 100)}


@pytest.mark.parametrize(
    "rows",
    [
        "2021*,BOS,7,30 / 2022*+,2TM,30,100 / ,BOS,10,40 / ,NYY,20,60 / Career,,37,130 / 2 yrs,BOS,17,70",
        "*2021,Duke,7,30 / 2022,Yale,30,100 / Career,Overall,37,130 / ,Duke,7,30 / ,Yale,30,100",
        "2021,BOS,7,30 / 2022,BOS,10,40 / 2022,NY,20,60 / 2022,2022 Totals,30,100 / AS Roma (1 Season),,7,30",
    ],
)
@pytest.mark.parametrize("where", [None, "Year > 2000"])
def test_career_lines(rows, where):
    assert fetch(open_source(table(f"Year,Tm,H,AB / {rows}")), {"n": "AB"}, where=where).frame["n"].sum() == 130


@pytest.mark.parametrize("total", ["{} Total,", "{},Total"])
@pytest.mark.parametrize("form", [lambda t: t, pl.DataFrame.lazy])
def test_subtotals(total, form):
    rows = f"East,a,10,40 / East,b,20,60 / {total.format('East')},30,100 / West,c,6,20 / {total.format('West')},6,20"
    data = form(table(f"Region,Shop,H,AB / {rows}"))
    assert records(data, "Region")[0] == {"East": (30, 100), "West": (6, 20)}
    assert records(data, "Shop")[0] == {"a": (10, 40), "b": (20, 60), "c": (6, 20)}


def test_made_attempted_cells_are_evidence():
    data = table("Player,Tm,FG / Al,TOT,30-100 / Al,BOS,10-40 / Al,NYK,20-60 / Cy,BOS,6-20 / TEAM,,36-120")
    assert read_sums(open_source(data), Request(counted=Counted(successes="FG"), entity=["Player"])).n.tolist() == [
        100,
        20,
    ]


def test_every_verb_counts_once_but_a_prediction_keeps_its_rows():
    text = SEASONS.format("Season") + " / League Average,3,,9,40"
    messy, clean = table(text), table(text).filter(~pl.int_range(pl.len()).is_in([2, 3, 5, 6, 9]))
    fit = tt.fit("H ~ Binomial(AB, p)", messy)
    assert (fit.n, fit.params["p"]) == (5, pytest.approx(55 / 228))
    assert len(fit.predict(messy)) == len(messy)
    options = {"entity": "Player", "time": "Season", "successes": "H", "trials": "AB", "method": "marcel"}
    assert tt.project(messy, **options).table.equals(tt.project(clean, **options).table)


BASE = "Player,H,AB / Al,10,40 / Bo,20,60 / Cy,6,20"


@pytest.mark.parametrize(
    "row",
    [
        "League Average,12,40",
        "Team Totals,50,200",
        "Total,36,120",
        "TOTAL:,36,120",
        "All,36,120",
        "Average,12,40",
        ",36,120",
        "MLB Averages,13,43",
        "Gesamtergebnis,36,120",
        "All Players,36,120",
        "14 Players,36,120",
        "Total,36,120 / Opponents,30,110",
    ],
)
@pytest.mark.parametrize("form", [lambda t: t, pl.DataFrame.reverse, pl.DataFrame.lazy])
def test_summary_rows(row, form):
    data = form(table(f"{BASE} / {row}"))
    assert records(data)[0] == {"Al": (10, 40), "Bo": (20, 60), "Cy": (6, 20)}
    rows = fetch(open_source(data), {"n": "AB"})
    assert rows.frame["n"].sum() == 120
    assert "totals or averages" in rows.notes[0]


def test_a_total_for_each_season_beside_traded_players():
    data = table(SEASONS.format("Season") + " / Total,1,,10,42 / Total,2,,34,116")
    assert records(data)[0] == {"Al": (48, 200), "Bo": (7, 28)}


def test_a_filter_that_asks_for_the_totals_gets_them():
    data = table("Player,H,AB / Al,10,40 / Bo,20,60 / All,30,100")
    assert records(data, where="Player == 'All'")[0] == {"All": (30, 100)}


@pytest.mark.parametrize(
    ("entity", "text"),
    [
        ("Team", "Team,H,AB / ARS,10,40 / CHE,20,60 / TOT,15,38 / LIV,9,30"),
        ("Team", "Team,H,AB / ARS,10,38 / CHE,20,38 / TOT,30,38"),
        ("Player", "Player,Team,H,AB / Kane,TOT,30,120 / Kane,BAY,20,90 / Son,TOT,10,80 / Saka,ARS,9,70"),
        ("Player", "Player,Team,H,AB / Kane,TOT,30,120 / Kane,BAY,20,90 / Kane,LEI,2,11 / Son,TOT,10,80"),
        ("Player", "Player,Season,Team,H,AB / Kane,1,TOT,30,100 / Kane,2,BAY,20,60 / Kane,3,BAY,10,40"),
        ("shop", "shop,H,AB / Shell,10,40 / BP,20,60 / Total,12,55 / Esso,6,20"),
        (
            "Player",
            "Player,Team,H,AB / Al,TOT,3,9 / Al,A,1,4 / Al,B,2,5 / Bo,TOT,1,7 / Bo,A,9,70 / Cy,TOT,2,3 / Cy,B,2,8",
        ),
        ("shop", "shop,H,AB / Shell,10,40 / Total,10,40"),
        ("shop", "shop,H,AB / Shell,10,40 / BP,20,60 / Total,30,100 / Esso,6,20 / Aral,7,30"),
        ("cause", "cause,H,AB / Theft,10,40 / Glass,20,60 / Total loss,30,100"),
        ("plan", "plan,H,AB / Solo,10,40 / Business,6,20 / Team,9,60"),
        ("plan", "plan,H,AB / Gold (2 yrs),10,40 / Gold (1 yr),20,60 / 5 yrs,6,20 / 4 Seasons,1,9"),
        ("risk", "risk,H,AB / Low,10,40 / Average,20,60 / High,30,80 / Top,21,61"),
        ("risk", "risk,H,AB / Low,100,400 / Fair,200,600 / High,300,800 / Average,203,610"),
        ("side", "side,H,AB / Supporters,10,40 / Opponents,20,60"),
        ("name", "name,H,AB / Gold Plan,10,40 / Gold Plan+,20,60 / Silver Plan,6,20"),
        ("player", "player,H,AB / Roku,10,40 / Disney+,20,60 / Disney,6,20"),
        ("shop", "shop,H,AB / Shell,1,1 / BP,0,1 / Total,1,1 / Shell,1,1 / BP,1,1 / Total,0,1"),
        ("grade", "grade,H,AB / Poor,1,40 / Average,20,300 / Good,30,90 / Great,18,20"),
        ("product", "product,H,AB / C,1,4 / C#,2,6 / C++,3,8 / Visual Basic+,1,9"),
        ("name", "name,H,AB / C,1,4 / C#,2,6 / C++,3,8 / F#,1,9"),
        ("name", "name,H,AB / Apple TV,1,4 / Apple TV+,2,6 / Galaxy S24,3,8 / Galaxy S24+,1,9 / Prime Video,1,2"),
        ("name", r"name,H,AB / CORP\al,1,4 / CORP\bo,2,6"),
        ("name", "id,name,H,AB / 1,Al,1,4 / 2,Bo,2,6 / 3,Cy,1,3 / 4,Al,1,9"),
        ("Player", "id,Player,H,AB / 70,Al,1,4 / 70,Bo,2,6 / 92,Al,1,3 / 92,Bo,1,9"),
    ],
)
def test_nothing_fires_on_ordinary_data(entity, text):
    data = table(text)
    expected = {name: (h, ab) for name, h, ab in data.group_by(entity).agg(pl.col("H", "AB").sum()).rows()}
    assert records(data, entity) == (expected, "")


@pytest.mark.parametrize("column", ["Player", "Name", "Tm"])
@pytest.mark.parametrize("form", [lambda t: t, pl.DataFrame.lazy])
def test_marks_do_not_split_a_player(column, form):
    data = form(table(f"{column},H,AB / Al Li*,1,4 / Al Li,2,6 / Bo Ng Jr.#,1,3 / Cy Young*+,1,9"))
    found, notes = records(data, column)
    assert found == {"Al Li": (3, 10), "Bo Ng Jr.": (1, 3), "Cy Young": (1, 9)}
    assert "Marks were taken off" in notes
    assert records(data, column, where=f"{column} == 'Al Li'")[0] == {"Al Li": (3, 10)}


@pytest.mark.parametrize(
    "text",
    [
        r"Name,H,AB / Al Li*\lial01,1,4 / Al Li\lial01,1,2 / Al Li\lial02,2,6 / Bo Ng\ngbo01,1,3",
        *(
            f"Name,H,AB,{id_} / Al Li*,1,4,lial01 / Al Li,1,2,lial01 / Al Li,2,6,lial02 / Bo Ng,1,3,ngbo01"
            for id_ in ("playerid", "Name-additional", "-9999", "player_id")
        ),
    ],
)
@pytest.mark.parametrize("form", [lambda t: t, pl.DataFrame.lazy])
def test_namesakes_stay_apart(text, form):
    found, notes = records(form(table(text)), "Name")
    assert found == {"Al Li (lial01)": (2, 6), "Al Li (lial02)": (2, 6), "Bo Ng": (1, 3)}
    assert "share a name" in notes
    later = fetch(open_source(table(text)[2]), {}, ["Name"], every_row=True, known={"Name": list(found)})
    assert later.frame["Name"].to_list() == ["Al Li (lial02)"]


def test_namesakes_written_surname_first():
    data = table("last_name,first_name,player_id,H,AB / Li,Al,1,1,4 / Li,Al,2,2,6 / Li,Bo,3,1,3")
    sums = read_sums(open_source(data), Request(counted=HITS, entity=["last_name", "first_name"]))
    assert sums.keys.rows() == [("Li", "Bo"), ("Li (1)", "Al"), ("Li (2)", "Al")]
    name = "last_name, first_name"
    data = data.with_columns(pl.format("{}, {}", "last_name", "first_name").alias(name))
    assert list(records(data, name)[0]) == ["Li, Al (1)", "Li, Al (2)", "Li, Bo"]


@pytest.mark.parametrize("other", ["al o'neal", "Al O’Neal", "Al O'Neal."])
def test_near_spellings_are_doubted(other):
    found, notes = records(table(f"Player,H,AB / Al O'Neal,1,4 / {other},1,3"))
    assert len(found) == 2 and "spell them alike" in notes


def test_namesakes_with_no_id_are_doubted():
    data = pl.DataFrame({"Player": [*map(str, range(30)), "Al", "Al"], "Age": [25] * 31 + [33], "H": 1, "AB": 4})
    assert "two ages" in records(data)[1]


SITES = {
    "a league line per 600": "Rk,Name,Age,Tm,H,AB\n1,Al Li*\\lial01,30,BOS,10,40\n2,Bo Ng\\ngbo01,24,NYY,20,60\n"
    ",LgAvg per 600 PA,,,130,540\n",
    "a team page": "Pos,Name,H,AB\nC,Al Li*,10,40\nPos,Name,H,AB\n1B,Bo Ng#,20,60\n,Team Totals,30,100\n"
    ",Rank in 15 AL teams,3,7\n,Non-Pitcher Totals,30,100\n,Pitcher Totals,0,0\n",
    "credits": "--- When using our data, please cite us.\n\n\nPlayer,Tm,H,AB\nAl Li,BOS,10,40\nBo Ng,NYY,20,60\n\n"
    'Provided by <a href="x">a site</a>: Generated 1/2/2024.\n',
    "a box score": "Starters,MP,H,AB\nAl Li,30:10,10,40\nReserves,MP,H,AB\nBo Ng,8:00,20,60\n"
    "Cy Oh,Did Not Play,Did Not Play,DNP-COACH'S DECISION\nTeam Totals,240,30,100\n",
    "two team columns": "PLAYER_NAME,TEAM_ID,TEAM_ABBREVIATION,GP,H,AB\nAl Li,11,BOS,3,4,10\nAl Li,12,NYY,5,6,30\n"
    "Al Li,0,TOT,8,10,40\nBo Ng,12,NYY,9,20,60\n",
    "sorted on the site": "Player▲,Tm,H▼,AB\nAl Li,2TM,10,40\nAl Li,BOS,4,10\nAl Li,NYY,6,30\nBo Ng,NYY,20,60\n",
    "divisions": "Name,H,AB\nEast,East,East\nAl Li*,10,40\nWest,West,West\nBo Ng+,20,60\n",
    "marks in words": "Name,H,AB\nAl Li* (10-day IL),4,10\nAl Li,6,30\nBo Ng HOF,20,60\n",
    "an injury": "Player,H,AB\nAl Li,10,40\nAl Li,Injured Reserve,Injured Reserve\nBo Ng,20,60\n",
    "saved by pandas": ",Unnamed: 0_level_0,Unnamed: 1_level_0,Bat,Bat\n,Player,Pos,H,AB\n0,Al Li,C,10,40\n"
    "1,Bo Ng,C,20,60\n",
}


@pytest.mark.parametrize("text", SITES.values(), ids=SITES)
def test_as_sites_lay_them_out(tmp_path, text):
    (path := tmp_path / "t.csv").write_text(text)
    entity = next(name for name in ("Name", "Player", "Starters", "PLAYER_NAME") if open_source(path).find(name))
    assert records(path, entity)[0] == {"Al Li": (10, 40), "Bo Ng": (20, 60)}


def test_a_page_keeps_ids_in_attributes(tmp_path):
    rows = [("Al Li", "lial01"), ("Al Li", "lial02"), ("Bo Ng", "ngbo01")]
    body = "".join(f'<tr><td data-append-csv="{code}"><a>{name}</a>*<td>1<td>4' for name, code in rows)
    (path := tmp_path / "t.xls").write_text(f"<table><tr><th>Player<th>H<th>AB{body}</table>")
    assert list(records(path)[0]) == ["Al Li (lial01)", "Al Li (lial02)", "Bo Ng"]


def test_a_namesake_outside_the_filter_changes_no_name():
    data = table("Player,id,H,AB / Al,1,1,4 / Al,2,2,60 / Bo,3,1,3 / Cy,4,1,3")
    assert list(records(data)[0]) == ["Al (1)", "Al (2)", "Bo", "Cy"]
    assert list(records(data, where="AB < 9")[0]) == ["Al", "Bo", "Cy"]


def careers(column, ids, entity="runner"):
    """Twelve runners of two rows each. The first has two spellings, and the next two share a name."""
    names = ["José Mena", "Jose Mena Jr", *["Al Li"] * 4, *(f"Bo {letter}" for letter in "ABCDEFGHI" for _ in "12")]
    return pl.DataFrame({entity: names, column: [code for code in ids for _ in "12"], "H": 1, "AB": 4})


@pytest.mark.parametrize(
    ("column", "ids"),
    [
        ("runnerId", range(1, 13)),
        ("athlete_id", range(1, 13)),
        ("key_wa", range(1, 13)),
        ("Licence No.", range(1, 13)),
        ("id", range(1, 13)),
        ("ccn", range(450_001, 450_013)),
        ("handle", [f"run{i:02}" for i in range(12)]),
    ],
)
@pytest.mark.parametrize("form", [lambda t: t, pl.DataFrame.lazy])
def test_whatever_behaves_as_an_id(column, ids, form):
    found, notes = records(form(careers(column, ids)), "runner")
    assert len(found) == 12 and set(found.values()) == {(2, 8)}
    assert f"Al Li ({ids[2]})" in found and "José Mena is Jose Mena Jr" in notes


@pytest.mark.parametrize(
    ("column", "ids"),
    [
        ("team_id", range(1, 13)),
        ("game_id", range(1, 13)),
        ("jersey number", range(1, 13)),
        ("height", range(70, 82)),
        ("salary", range(500_000, 620_000, 10_000)),
        ("coach", [f"Mr {letter}" for letter in "ABCDEFGHIJKL"]),
    ],
)
def test_what_only_happens_to_go_with_a_name(column, ids):
    found, notes = records(careers(column, ids), "runner")
    assert found["Al Li"] == (4, 16) and notes == ""


def test_only_his_own_id_joins_names_that_are_unlike():
    for column, count in (("runner_id", 12), ("code", 13)):
        data = careers(column, range(1, 13)).with_columns(pl.col("runner").replace("José Mena", "Pepe Ruiz"))
        assert len(records(data, "runner")[0]) == count


def test_an_id_that_stands_for_unknown_joins_nobody():
    data = table("Player,player_id,H,AB / Al,1,1,4 / Bo,0,2,6 / Cy,0,1,3 / Di,4,1,3")
    assert list(records(data)[0]) == ["Al", "Bo", "Cy", "Di"]


def test_a_place_needs_no_id_beside_its_state():
    data = table("state,county,fips,H,AB / AL,Lee,1081,1,4 / FL,Lee,12071,2,6 / FL,Bay,12005,1,3")
    assert list(records(data, "county")[0]) == ["Bay", "Lee (1081)", "Lee (12071)"]
    sums = read_sums(open_source(data), Request(counted=HITS, entity=["state", "county"]))
    assert sums.keys["county"].to_list() == ["Lee", "Bay", "Lee"]


def test_new_rows_take_the_spelling_that_was_fitted():
    data = careers("runner_id", range(1, 13))[:2]
    later = fetch(open_source(data), {}, ["runner"], every_row=True, known={"runner": ["José Mena"]})
    assert later.frame["runner"].to_list() == ["José Mena"] * 2
