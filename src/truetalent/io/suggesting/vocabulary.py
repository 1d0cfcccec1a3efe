"""What a column's name hints at. A name adds to the evidence of the data, and never overrules a contradiction."""

import re
import unicodedata
from functools import lru_cache


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^| )(?:{'|'.join(words.split())})(?: |$)")


ENTITY = _any_word(
    r"players?\w* batter hitter pitcher goalie skater passer kicker shooter athlete driver jockey trainer horse "
    r"hospital\w* provider facility clinic surgeon doctor physician school teacher study trial authors? experiment "
    r"variant campaign store shop agent seller product airline carrier county district herd subject spieler joueur "
    r"jugador jogador giocatore speler klinik krankenhaus hopital schule ecole escuela"
)
NAME = _any_word(r"\w*name nom nombre nome naam namn navn nazwa title")
GROUP = _any_word(
    r"team tm squad club franchise equipo equipe verein mannschaft squadra state country region city area zone site "
    r"cent(er|re) group company department unit class"
)
CIRCUMSTANCE = _any_word(
    r"opp opponent against vs game match event pos position awards? notes? comments? description url link source "
    r"sex gender type status result lg league conf conference division venue stadium referee address phone "
    r"nation nationality college born birth\w* hand month day weekday"
)
SUCCESSES = _any_word(
    r"success\w* made makes? hits? wins? won w conver\w+ clicks? clicked deaths? died dead events? n?cases? incidence "
    r"pass(ed)? correct cmp completions? completed saves? sv goals? gls scored survived admitted accepted positives? "
    r"defect\w* fail(ed|ures?) readmi\w+ infect\w+ complications? purchase[sd]? churn\w* default\w* outcome response "
    r"y r x k yes treffer tore siege erfolge buts victoires reussis goles aciertos ganados gols vittorie"
)
TRIALS = _any_word(
    r"n ni trials? attempts? att tries total size ab pa bf tbf shots? sh chances opportunities visit(or)?s users "
    r"sessions impressions views sent patients operations procedures admissions discharges births tested tests "
    r"students pupils enrolled applicants inspected denominator sample games played g gp pld versuche schusse spiele "
    r"poss possessions gesamt tirs tentatives intentos tiros partidos tentativi"
)
COUNTS = _any_word(r"counts? \w*claims? accidents? crashes incidents? observed obs pts points faults errors schaden")
EXPOSURE = _any_word(
    r"expos\w+ expo expected minutes mins? mp toi 90s ip innings hours days months years pyears miles km population "
    r"pop holders vehicles policies insured service duration einwohner minuten minutos habitants poblacion"
)
POINTS = _any_word(r"tb bases rbi runs [hav]?pts points")  # of which one trial may give several
POINTS_PER_TRY = _any_word(r"x?slg slugging ops iso x?woba efg ts")  # written like shares, but their luck is wider
AT_BAT = _any_word(r"ab pa bf tbf")  # beside which R is runs, and no count of successes
LOST_MONEY = _any_word(r"loss(es)? paid incurred payouts? costs? schadenaufwand sinistres")
VOLUME = _any_word(r"premiums? payroll pr earned expos\w+ insured pramien? primes?")
GAMES = _any_word(r"g gp games matches apps pld spiele partidos jogos")
PLAYED = _any_word(r"gp")  # beside which G is goals
WEIGHT = _any_word(r"weights? wt count volume votes reviews ratings respondents")
VALUE = _any_word(
    r"y yi te effect estimate est mean avg average value score rating ratio rate lift diff\w* smd md log\w* beta "
    r"coef\w* yield outcome response x?slg slugging ops iso efg ts x?woba ws era epa"
)
SHARE = _any_word(r"% pct percent\w* rate share proportion avg ba quote taux")
ERROR = _any_word(r"se sei sem stderr\w* error err sigma standardfehler")
VARIANCE = _any_word(r"v vi var variance")
DEVIATION = _any_word(r"sd sdi std stdev stddev deviation")
LOW, HIGH = _any_word(r"low lower lo lb lcl lci ll"), _any_word(r"high upper hi ub ucl uci ul")
WINS = _any_word(r"w wins? won success(es)? made n?cases dead yes up(votes)? siege victoires ganados")
LOSSES = _any_word(
    r"l loss(es)? lost failures? miss(ed|es) n?controls alive no down(votes)? niederlagen defaites perdidos"
)
# Numbers that describe a row, and are neither luck nor its size.
ATTRIBUTE = _any_word(
    r"rk rank (bat|p)?age alter edad eta height ht id code zip fips jersey year yr season week round month day "
    r"period quarter stint seed lat\w* lon lng longitude salary gs starts started born birth\w* pick index unnamed"
)
SETTING = _any_word(
    r"is has home away neutral sex gender male female minority race white black urban rural married smok\w* treat\w* "
    r"control arm group playoffs? flag"
)
IDENTIFIER = _any_word(r"id \w+id code key no nr")
AGE = _any_word(r"age alter edad eta idade leeftijd")
SEASON = _any_word(r"season year yr saison jahr temporada stagione annee ano anno seizoen")
PERIOD = _any_word(r"time date week wk round month quarter period day days wave visit matchday spieltag jornada")
BIRTH = _any_word(r"born birth\w* dob debut draft\w* founded from to")
HOME = _any_word(r"home\w* h host heim\w* domicile local casa thuis")
AWAY = _any_word(r"away\w* a visitor visiting road gast\w* auswarts exterieur visitante ospite uit")
WINNER, LOSER = _any_word(r"winner winning w wteam sieger"), _any_word(r"loser losing l lteam verlierer")
SCORE = _any_word(r"\w*scores? \w*goals? pts points runs ft[ha]g [ha]g tore buts goles gols")
NEUTRAL = _any_word(r"neutral")

# The usual denominators of sport's abbreviations, the headline statistics first.
_USUAL = "h:ab sv:sa cmp:att w:g w:gp hr:pa so:pa bb:pa k:pa so:bf bb:bf g:s g:sog gls:sh rec:tgt"
USUAL_PAIRS = [tuple(pair.split(":")) for pair in _USUAL.split()]
_MADE, _ATTEMPTED = re.compile(r"(m|made|makes|won|cmp)$"), re.compile(r"(a|att|attempts?|attempted)$")


@lru_cache(maxsize=1 << 12)
def words_of(name: str) -> str:
    """In lower case and without accents, with a space at each break: homeGoals_2 is 'home goals 2'."""
    plain = "".join(sign for sign in unicodedata.normalize("NFKD", name) if not unicodedata.combining(sign))
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=^n)(?=[A-Z])|(?<=[A-Za-z])(?=[0-9]+$)", " ", plain)
    return " ".join(re.findall(r"[^\W_]+|%", spaced.lower()))


def says(hint: re.Pattern[str], name: str) -> bool:
    return bool(hint.search(words_of(name)))


def made_and_attempted(made: str, attempted: str) -> bool:
    """Whether two names differ as FG and FGA do, or fg3m and fg3a."""
    made, attempted = (words_of(name).replace(" ", "") for name in (made, attempted))
    stem = _ATTEMPTED.sub("", attempted)
    return bool(stem) and stem != attempted and stem in (made, _MADE.sub("", made))


def share_a_word(one: str, other: str) -> bool:
    return bool(set(words_of(one).split()) & set(words_of(other).split()))
