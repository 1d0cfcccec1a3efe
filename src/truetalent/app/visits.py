"""One request for a page: its file and fields as the address gives them, and the addresses that lead on from it."""

from dataclasses import dataclass
from urllib.parse import urlencode

from truetalent.app.curves import Shape, as_tried, attempts
from truetalent.app.questions import FILTERS, OF_MATCHES, ONE, QUESTIONS, READING, TEAM, Question, in_words, question_of
from truetalent.app.tasks import Profile, Task, Values
from truetalent.app.uploads import Upload

_OUTCOME = ("kind", "top", "bottom")
_WHOSE = ("entity", "also", "label")
_CARRIED = (*_WHOSE, *_OUTCOME, "time", "season", "age", "lower_is_better")  # from one page to the next
_TELLING = (*_OUTCOME, "home", "away", "home_score", "away_score", "winner")  # the fields that tell guesses apart


def address(path: str, values: Values) -> str:
    return f"{path}?{urlencode(values)}"


@dataclass(frozen=True)
class Visit:
    page: str
    asked: Values
    upload: Upload | None = None
    profile: Profile | None = None
    failed: bool = False

    @property
    def question(self) -> Question:
        """The one whose form is shown."""
        if self.page == "one":
            return TEAM if self.asked.get("of") == "ratings" else ONE
        return READING if self.page == "data" else question_of(self.page, self.asked)

    @property
    def tab(self) -> str:
        return self.asked.get("of", "") if self.page == "one" else self.page

    @property
    def tabs(self) -> dict[str, Question]:
        """With one of the two backtests: that of records, unless the visitor or the file is on matches."""
        on_records = self.tab in ("talent", "next", "check")
        of_matches = self.asked.get("home") or self.tab == "check-ratings" or self.guesses_for("ratings")
        unsuited = "check" if of_matches and not on_records else "check-ratings"
        return {page: question for page, question in QUESTIONS.items() if page != unsuited}

    def guesses_for(self, page: str) -> list[Values]:
        return self.profile.guesses.get(page, []) if self.profile else []

    @property
    def guesses(self) -> list[Values]:
        return self.guesses_for(self.page)

    @property
    def guessed(self) -> bool:
        return bool(self.guesses) and not self.asked.keys() & {"top", "home"}

    @property
    def values(self) -> Values:
        """With a guess for what the address leaves out. A form leaves nothing out, but its blanks."""
        guess = next(iter(self.guesses), {})
        for together in (_TELLING, _WHOSE):
            if self.asked.keys() & together:
                guess = {name: text for name, text in guess.items() if name not in together}
        return guess | self.asked

    @property
    def pooled(self) -> str:
        """The column of times over which True talent adds up each record, if the visitor has not said otherwise."""
        history, values = next(iter(self.guesses_for("next")), {}), self.values
        if self.page != "talent" or "time" not in history or values.get("entity") != history["entity"]:
            return ""
        chosen = {values.get(name) for name in ("also", "by", *(row[0] for row in FILTERS))}
        narrowed = values.get("where") or (self.profile and chosen & set(self.profile.times))
        return "" if narrowed else history.get("season", history["time"])

    @property
    def lacking(self) -> list[str]:
        """The labels of required fields that nothing has filled. One that was sent blank is a mistake instead."""
        return [field.label for field in self.question.fields if field.required and field.name not in self.values]

    @property
    def ready(self) -> bool:
        return not self.lacking

    @property
    def file(self) -> Values:
        return {name: self.asked[name] for name in ("file", "sheet", "encoding") if self.asked.get(name)}

    @property
    def filters(self) -> list[tuple[str, str, str]]:
        """The names of the rows of the filter that are in use, and of one more."""
        used = [row for row in FILTERS if self.asked.get(row[0]) or self.asked.get(row[2])]
        return used + [row for row in FILTERS if row not in used][:1]

    @property
    def kept(self) -> Values:
        """What the form sends on without showing it."""
        shown = {field.name for field in self.question.every_field}
        if self.page == "one":
            return {name: text for name, text in self.asked.items() if name not in shown}
        kept = {name: text for name, text in self.file.items() if name not in shown}
        return kept | (self._curve(Shape.of(self.asked)) if self.page == "curve" and self.ready else {})

    def task(self, part: str) -> Task:
        if part in ("profile", "sheets"):  # which are of the file alone, and so serve every page
            return Task(part, "", self.upload)
        return Task(part, self.page, self.upload, tuple(sorted(self.values.items())))

    def link(self, path: str = "", **changes: str) -> str:
        return address(path or self.page, self.values | changes)

    def link_to_tab(self, page: str) -> str:
        """What was counted comes along, and so do filters, unless they would cut a history down to one time."""
        question, values = QUESTIONS.get(page), self.values
        if page == self.tab and self.page == "one":
            own = {"of", "row", *(field.name for field in self.question.fields)}
            return address(page, {name: text for name, text in values.items() if name not in own})
        if page == self.page:
            return address(page, self.asked)
        if page in OF_MATCHES and self.page in OF_MATCHES and not self.guessed:
            return address(page, values)
        if not self.profile or self.guessed or page in OF_MATCHES or self.tab in OF_MATCHES:
            return address(page, self.file)
        names = {field.name: field for field in (question or QUESTIONS["talent"]).every_field}
        carried = {name: values[name] for name in _CARRIED if name in names and values.get(name)}
        if "top" not in carried or carried.get("kind") not in names["kind"].choices:
            carried = {name: text for name, text in carried.items() if name not in _OUTCOME}
        for row in FILTERS:
            if values.get(row[0]) and (page in ("data", "talent") or values[row[0]] not in self.profile.times):
                carried |= {name: values.get(name, "") for name in row}
        return address(page, self.file | carried)

    def other_guesses(self) -> dict[str, str]:
        """Their addresses, by their words."""
        rest = {name: text for name, text in self.values.items() if name not in (*_OUTCOME, *_WHOSE)}
        if self.page in OF_MATCHES:
            rest = self.file
        others = [guess for guess in self.guesses if any(self.values.get(k, "") != guess.get(k, "") for k in _TELLING)]
        return {in_words({k: guess.get(k, "") for k in _TELLING}): address(self.page, guess | rest) for guess in others}

    # A curve's attempts

    @property
    def shape(self) -> Shape:
        return Shape.of(self.asked)

    def attempts(self) -> list[tuple[Shape, str]]:
        """Each with its address."""
        return [(shape, address("curve", self.values | self._curve(shape))) for shape in attempts(self.asked)]

    def editing(self) -> Values:
        """What the form for the model's text sends beside it."""
        return {name: text for name, text in (self.values | self._curve(self.shape)).items() if name != "model"}

    def _curve(self, shape: Shape) -> Values:
        """An attempt that gave no curve is not kept."""
        made = [one for one in attempts(self.asked) if not (self.failed and one == self.shape)]
        return shape.values() | {"tried": as_tried(made)}
