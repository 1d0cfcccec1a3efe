"""Files as people save them, and frames of every kind."""

import datetime as dt
import gzip
from pathlib import Path

import duckdb
import openpyxl
import polars as pl

import truetalent as tt
from pinned.inputs import LUCKS, games, league
from pinned.questions import ask_words
from pinned.recording import case, named
from pinned.values import lines

HITS = {"entity": "player", "successes": "h", "trials": "ab"}
VALUES = {"entity": "player", "value": "v", "se": "1 + 0*v"}
SHOTS = {"entity": "player", **LUCKS["binomial"]}
CLEAN = "Player,H,AB\nJosé Peña,150,500\nBo Lind,120,510\nRenée Müller,171,560\n"
TRADED = """\
Standard batting

Rk,Player,Team,H,AB,Player-additional
1,Ana Ruiz*,2TM,150,500,ruizan01
1,Ana Ruiz*,BOS,60,220,ruizan01
1,Ana Ruiz*,NYY,90,280,ruizan01
2,Will Smith,SEA,120,510,smithwi01
Rk,Player,Team,H,AB,Player-additional
3,Will Smith,TEX,101,400,smithwi05
4,Cy Okafor#,TEX,171,560,okafocy01

,League Average,,147,523,-9999
Provided by a site
"""
PAGE = """<html><body><table id="small"><tr><th>a</th></tr><tr><td>1</td></tr></table><table id="batting"><thead>
<tr><th></th><th colspan="2">Batting</th></tr><tr><th>Player</th><th>H</th><th>AB</th></tr></thead><tbody>
<tr><td><a href="#">Ana &amp; Co</a></td><td>150</td><td>500</td></tr><tr><td>Bo</td><td>120</td><td>510</td></tr>
<tr><td>Cy</td><td>171</td><td>560</td></tr></tbody></table></body></html>"""
NESTED = '{"player": "A", "bat": {"h": 3, "ab": 9}}', '{"player": "B", "bat": {"h": 5, "ab": 11}}'
OVER = ",Short,Short,Total,Total\nPlayer,Cmp,Att,Cmp,Att\nA,5,9,20,30\nB,6,8,25,33\nC,2,7,12,25\n"
TEAMS = "Team,H,AB\nAces,10,40\nBees,12,50\nEast Total,22,90\nCats,9,30\nDogs,20,70\nWest Total,29,100\nTotal,51,190\n"
CAREER = (
    "Season,Team,H,AB\n2021-22,BOS,10,40\n2022-23*,BOS,12,50\n2023-24,NYY,9,30\nBOS (2 Yrs),,22,90\nCareer,,31,120\n"
)


def cells(name, *values):
    return f"player,{name}\n" + "".join(f'P{place},"{value}"\n' for place, value in enumerate(values))


TEXTS = {
    "clean": (CLEAN, HITS),
    "tabs": (CLEAN.replace(",", "\t"), HITS),
    "bars": (CLEAN.replace(",", "|").replace("\n", "\r\n"), HITS),
    "utf-16": (CLEAN.encode("utf-16"), HITS),
    "byte order mark": (CLEAN.encode("utf-8-sig"), HITS),
    "windows": (CLEAN.encode("cp1252"), HITS),
    "gzip": (gzip.compress(CLEAN.encode()), HITS),
    "quoted lines": ("".join(f'"{line}"\n' for line in CLEAN.splitlines()), HITS),
    "sort arrow": (CLEAN.replace("AB", "At Bats▼"), HITS | {"trials": "at_bats"}),
    "traded": (TRADED, HITS),
    "traded by team": (TRADED, HITS | {"entity": "team"}),
    "traded and filtered": (TRADED, HITS | {"where": "Team == 'BOS' or Team == 'tex'"}),
    "html": (PAGE, HITS),
    "html by id": (PAGE, HITS | {"sheet": "batting"}),
    "json lines": ("\n".join(NESTED), HITS | {"successes": "bat h", "trials": "bat ab"}),
    "json list": (f"[{', '.join(NESTED)}]", HITS | {"successes": "bat h", "trials": "bat ab"}),
    "over-header": (OVER, HITS | {"successes": "Total Cmp", "trials": "Total Att"}),
    "over-header unchosen": (OVER, HITS | {"successes": "Cmp", "trials": "Att"}),
    "numbered twins": ("Player,H,AB,H\nA,1,9,4\nB,2,8,3\n", HITS | {"successes": "H 2"}),
    "subtotals": (TEAMS, HITS | {"entity": "team"}),
    "nameless total": (CLEAN + ",441,1570\n", HITS),
    "average": (CLEAN + "Average,147,523.3\nOpponents,400,1500\n", HITS),
    "career": (CAREER, HITS | {"entity": "season", "where": "season > 2021"}),
    "name and id": ("Player,H,AB\nAna Ruiz\\ruiz01,3,9\nBo Lind HOF\\lind01,4,9\nCy Day (40-man)\\day01,1,5\n", HITS),
    "labels": ("player,h,ab\n007,3,9\nNA,4,9\nBOS,1,5\nbos,2,6\n=1+1,2,7\n", HITS),
    "blanks": ("player,h,ab\nA,3,9\nB,NA,9\nC,-,5\nD,#DIV/0!,6\nE,Did Not Play,\nF,2,8\nG,0,0\n", HITS),
    "numbers": (cells("v", ".794", "163.0", "4,295", "1 234", "$1,200", "(30)", "18.7 %"), VALUES),
    "decimal commas": ("player;v\nA;0,794\nB;1.234,5\nC;1,234\n", VALUES),
    "doubtful commas": ("player;v\nA;1,234\nB;2,345\n", VALUES),
    "clocks": (cells("v", "34:30", "12:15", "34:30:00"), VALUES),
    "ages": (cells("age", "22-100", "31-005"), {"entity": "player", "value": "age", "se": "1 + 0*age"}),
    "innings": ("player,so,IP\nA,7,6.1\nB,3,5.2\nC,9,7\n", {"entity": "player", "count": "so", "exposure": "IP"}),
    "yes and no": (cells("hit", "TRUE", "no", "Y", "false"), {"entity": "player", "successes": "hit"}),
    "made-attempted": (cells("fg", "6-11", "6/11", "4 of 9", "11-Jun"), {"entity": "player", "successes": "fg"}),
    "wins-losses": (cells("W-L", "6-11", "10-7"), {"entity": "player", "successes": "W-L"}),
    "wins as dates": (cells("W-L", "6-13", "11-Jun"), {"entity": "player", "successes": "W-L"}),
    "per cent": ("player,BB%,PA\nA,18.7 %,600\nB,9.1 %,450\n", {"rate": "BB%", "trials": "PA", "where": "`BB%` > 0.1"}),
    "small per cent": ("player,HR%,PA\nA,0.5,600\nB,0.8,500\nC,0.25,400\n", {"rate": "HR%", "trials": "PA"}),
    "slip in a rate": ("r,n\n" + "0.3,100\n0.4,50\n" * 6 + "35,100\n", {"rate": "r", "trials": "n"}),
    "per game": ("player,G,3P,3PA\nA,70,2.1,5.6\nB,61,0.8,2.5\n", {"successes": "3P", "trials": "3PA"}),
    "per game totalled": ("G,3P,3PA\n70,2.1,5.6\n61,0.8,2.5\n", {"successes": "`3P` * G", "trials": "`3PA` * G"}),
    "slipped row": (CLEAN + "Day, Cy,3,9\n", HITS),
    "bad cell": (CLEAN + "Cy,three,9\n", HITS),
    "empty": ("", HITS),
    "header alone": ("player,h,ab\n", HITS),
    "not a table": (bytes(range(256)), HITS),
}


def read(log, data, **options):
    """Under a fixed prior, the table shows just what was read."""
    result = tt.regress(data, **{"toward": 0.25, "ballast": 50} | options)
    log.read(result, "table")
    log.read(result, "notes", lines)


def read_text(log, text, **options):
    Path("table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    read(log, "table.csv", **options)


for label, (text, options) in TEXTS.items():
    case(f"files.{label}", read_text, text, **options)


def dates(log, *written):
    Path("log.csv").write_text("player,date,h,ab\n" + "".join(f'A,"{day}",3,9\nB,"{day}",2,8\n' for day in written))
    log.under("filtered").ask("read", read, log, "log.csv", **HITS, where="date <= '2018-01-11'")
    log.read(tt.project("log.csv", **HITS, time="date", ballast=50, half_life=30, toward=0.3), "history")


DATES = {
    "iso": ("2018-01-11", "2018-01-25"),
    "words": ("Jan 11, 2018", "Jan 25, 2018"),
    "short": ("11-Jan-18", "25-Jan-18"),
    "dots": ("11.01.2018", "25.01.2018"),
    "clock": ("1/11/2018 7:30 PM", "1/25/2018 7:30 PM"),
    "zones": ("2018-01-11T19:30:00-05:00", "2018-01-25T19:30:00Z"),
    "months": ("2018-01", "2018-02"),
    "digits": ("20180111", "20180125"),
    "serial": ("43111", "43125"),
    "ambiguous": ("01/02/2018", "03/02/2018"),
}
for label, written in DATES.items():
    case(f"files.dates.{label}", dates, *written)


@named("files.workbook")
def workbook(log):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Batting")
    for row in [["Batting, 2018"], [], ["Player", "Date", "H", "AB"], ["Ana", dt.date(2018, 1, 11), 150, 500]]:
        sheet.append(row)
    for row in [["Bo", dt.date(2018, 2, 1), "120", 510], [7, dt.date(2018, 2, 2), 9, 30], ["Total", None, 279, 1040]]:
        sheet.append(row)
    book.save("book.xlsx")
    for options in ({}, {"sheet": "Batting", "where": "date > '2018-01-20'"}, {"sheet": 2}, {"sheet": "Pitching"}):
        with log.watching(str(options)):
            read(log.under(str(options)), "book.xlsx", **HITS, **options)


def written(name, write):
    write(name)
    return name


def stacked(table, suffix):
    for place, part in enumerate(table.iter_slices(len(table) // 2 + 1)):
        part = part.select(reversed(part.columns)) if place else part
        getattr(part, f"write_{suffix}")(f"part{place}.{suffix}")
    return f"part*.{suffix}"


FRAMES = {
    "dict": lambda table: table.to_dict(as_series=False),
    "dicts": lambda table: table.to_dicts(),
    "pandas": lambda table: table.to_pandas().set_index("player"),
    "pyarrow": lambda table: table.to_arrow(),
    "lazy polars": lambda table: table.lazy(),
    "duckdb": lambda table: duckdb.read_parquet(written("table.parquet", table.write_parquet)),
    "parquet": lambda table: written("table.parquet", table.write_parquet),
    "csv pattern": lambda table: stacked(table, "csv"),
    "parquet pattern": lambda table: stacked(table, "parquet"),
}
REQUESTS = {
    **{luck: {"entity": "player", **counted} for luck, counted in LUCKS.items()},
    "filtered": SHOTS | {"where": "date > '2021-01-01' and role in ['R0', 'R1'] and log(minutes) > 3", "min_trials": 9},
    "terms": SHOTS | {"toward": ["role", "minutes"], "by": "season"},
    "rate and prior": {"entity": "player", "rate": "share", "trials": "tried", "prior": "0.3 + age/1000"},
    "chosen": SHOTS | {"where": "not (home == 1 or role not in ['R1']) and (1 if missing(made) else fill(age, 0)) > 0"},
    "failures": {
        "entity": ["role", "player"],
        "successes": "made",
        "failures": "missed",
        "where": "date - '2020-11-01' > 9",
    },
    "attempts": {"entity": "player", "successes": "home"},
    "not for an engine": SHOTS | {"where": "minutes > mean(minutes)"},
    "impossible": SHOTS | {"successes": "tried", "trials": "made"},
}


def frames(log, convert):
    table = games(12, 10).with_columns(made=pl.when(pl.col("minutes") < 35).then("made"))
    data = convert(table)
    for label, options in REQUESTS.items():
        with log.watching(label):
            result = tt.regress(data, method="ml", **options)
            log.under(label).read(result, "table")
            ask_words(log.under(label), result)
    result = tt.fit("made ~ Binomial(tried, logistic(a + b*home + c[role]))", data, where="season > 2021")
    log.read(result, "table")
    log.call(result, "predict", data)
    log.read(tt.project(data, **SHOTS, time="date", method="marcel", season="season"), "table")


for label, convert in FRAMES.items():
    case(f"frames.{label}", frames, convert)


@named("frames.lazy with summary rows")
def lazy_summaries(log):
    table = league(10, 1).select("player", "made", "tried", team="zone")
    total = table.select(pl.lit("League Average").alias("player"), pl.col("made", "tried").sum(), team=pl.lit(""))
    read(log, pl.concat([table, total]).lazy(), **SHOTS)
    read(log.under("marks"), table.with_columns(player="Ana " + pl.col("player") + "*").lazy(), **SHOTS)
    read(log.under("text"), table.with_columns(pl.col("made", "tried").cast(pl.String)).lazy(), **SHOTS)


def large_file(log, edit, name="log.csv", **options):
    """Past a few hundred kilobytes, a file is scanned rather than read cell by cell."""
    table = games(220, 50).select("player", "date", "made", "tried", team="opponent")
    Path(name).write_text(edit(table))
    read(log, name, **SHOTS, **options)
    log.read(tt.fit("made ~ Binomial(tried, p)", name, **options), "params n notes")


LARGE = {
    "clean": lambda table: table.write_csv(),
    "titled": lambda table: "Game logs\n\n" + table.write_csv(separator=";"),
    "with a total": lambda table: table.write_csv() + f"Total,,{table['made'].sum()},{table['tried'].sum()},\n",
    "with a team called TOT": lambda table: table.write_csv().replace("T3", "TOT"),
    "with blanks": lambda table: table.write_csv().replace(",0,", ",NA,"),
    "with a slipped row": lambda table: table.write_csv().replace("P100,", "P,100,"),
    "with a bad cell": lambda table: table.write_csv().replace(",17,", ",lots,"),
}
for label, edit in LARGE.items():
    case(f"files.large.{label}", large_file, edit)
case("files.large.filtered", large_file, LARGE["clean"], where="date >= '2022-01-01' and team != 'T1'")
case("files.large.json lines", large_file, lambda table: table.write_ndjson(), "log.jsonl")
