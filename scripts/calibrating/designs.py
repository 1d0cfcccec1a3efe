"""Known-truth designs: a few chosen because they are hard, and many drawn at random."""

from dataclasses import dataclass

import numpy as np

# The league's rate in each kind of luck. An amount is positive and skewed, as a claim's cost is.
RATES = {"binomial": (0.03, 0.25, 0.5, 0.75), "poisson": (0.02, 0.5), "normal": (0.0,), "amount": (50.0,)}
# How many of the random designs go to each verb, in turn.
VERBS = ("regress", "project", "fit", "regress", "fit", "regress", "project", "regress", "fit", "sample")


@dataclass(frozen=True)
class Design:
    """How a league comes about, and the verb that is asked about it."""

    verb: str
    luck: str
    rate: float
    entities: int
    rows: int  # for each entity; in a projection, the number of times
    reliability: float = 0.5  # of a typical whole record, which sets its trials
    spread: float = 0.3  # talent's sd on the link scale
    shape: str = "normal"  # or skewed, heavy, two kinds, none
    imbalance: float = 0.0  # the sd of log trials
    playing_time: str = "chance"  # or merit (the better play more), stopping (play ends at a count of events)
    swing: float = 0.0  # the sd of a whole row's luck, as a multiple of talent's
    structure: str = "plain"  # or toward; crossed, nested, slopes; form, ageing, opponents

    @property
    def name(self):
        luck = f"{self.luck} {self.rate:g}" if len(RATES[self.luck]) > 1 else self.luck
        words = [luck, f"{self.entities} x {self.rows}", f"reliability {self.reliability:g}"]
        if self.shape != "normal":
            words.append("no spread" if self.shape == "none" else self.shape)
        if self.imbalance:
            words.append("very uneven" if self.imbalance > 1 else "uneven")
        if self.playing_time != "chance":
            words.append(self.playing_time)
        if self.swing:
            words.append("swing")
        if self.structure != "plain":
            words.append(self.structure)
        return f"{self.verb}: {', '.join(words)}"


HARD = [
    Design("regress", "binomial", 0.25, 5, 1),
    Design("regress", "binomial", 0.25, 200, 1, shape="none"),
    Design("regress", "binomial", 0.75, 500, 1, reliability=0.3, playing_time="stopping"),
    Design("regress", "poisson", 0.02, 500, 1, playing_time="stopping"),
    Design("regress", "binomial", 0.03, 200, 10, reliability=0.8, imbalance=2.0, swing=0.6),
    Design("regress", "amount", 50.0, 200, 1, reliability=0.85, spread=0.6, imbalance=0.7),
    Design("project", "binomial", 0.03, 100, 30, reliability=0.9, swing=1.0),
    Design(
        "project", "binomial", 0.25, 300, 8, reliability=0.85, playing_time="merit", imbalance=0.7, structure="ageing"
    ),
    Design("fit", "normal", 0.0, 3, 20, reliability=0.9),
    Design("fit", "normal", 0.0, 6, 10, reliability=0.9),
    Design("fit", "poisson", 0.5, 6, 4, reliability=0.9),
    Design("fit", "binomial", 0.03, 1000, 10, reliability=0.2, spread=1.0, structure="crossed"),
    Design("fit", "poisson", 0.02, 600, 3, reliability=0.2, spread=0.8, structure="nested"),
]


def random_design(number, seed):
    """One design, which depends on nothing but its number and the seed."""
    rng = np.random.default_rng([seed, number])

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    verb = VERBS[number % len(VERBS)]
    luck = one_of("binomial", "binomial", "poisson", "poisson", "normal", *(["amount"] if verb == "regress" else []))
    fields = {
        "rate": one_of(*RATES[luck]),
        "reliability": one_of(0.3, 0.5, 0.7, 0.9),
        "spread": one_of(0.15, 0.3, 0.5),
        "imbalance": one_of(0.0, 0.7, 1.5),
    }
    if verb in ("fit", "sample"):
        # Model text states talent's shape and the kind of luck, so the truth here is the model that is written.
        fields["structure"] = one_of("plain", "plain", "crossed", "nested", "slopes")
        fields["entities"] = one_of(4, 8, 15, 40, 150) if fields["structure"] == "plain" else one_of(20, 40, 150)
        return Design(verb, luck, rows=one_of(4, 10), **fields)

    fields["shape"] = one_of("normal", "normal", "skewed", "heavy", "two kinds")
    fields["playing_time"] = one_of("chance", "merit") if fields["imbalance"] else "chance"
    if verb == "project":
        fields["structure"] = one_of("plain", "form", "ageing", "opponents")
        fields["rows"] = 8 if fields["structure"] == "ageing" else one_of(5, 12, 30)
        return Design(verb, luck, entities=one_of(30, 100, 300), swing=one_of(0.0, 0.0, 0.6), **fields)

    fields["entities"] = one_of(8, 15, 30, 100, 300, 1000)
    fields["structure"] = one_of("plain", "plain", "toward")
    fields["rows"] = 1 if luck == "amount" else one_of(1, 1, 5, 15)
    if fields["rows"] > 1:
        fields["swing"] = one_of(0.0, 0.6)
    elif luck in ("binomial", "poisson") and rng.random() < 0.25:
        fields["playing_time"] = "stopping"
    return Design(verb, luck, **fields)


def designs(count, seed):
    """The hard designs, then `count` random ones."""
    return HARD + [random_design(number, seed) for number in range(count)]
