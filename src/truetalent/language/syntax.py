"""Tokenise model text and parse it with Python's `ast`, never running it. Errors underline the place."""

import ast
import re
import warnings
from typing import NamedTuple

from truetalent.errors import ModelError

MAX_CHARACTERS = 200_000
MAX_TOKENS = 5_000  # in one statement
MAX_BRACKETS = 50

_TOKEN = re.compile(
    r"""(?P<skip>[^\S\n]+|\#[^\n]*|\\\r?\n)
      | (?P<end>[\n;])
      | (?P<text>"[^"\n]*"|'[^'\n]*'|“[^”\n]*”|‘[^’\n]*’)
      | (?P<quoted>`[^`\n]+`)
      | (?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w))
      | (?P<name>[^\W\d]\w*+(?!%(?![\w(])))  # BB% is a column that wants backticks, not the start of a remainder
      | (?P<sign>\*\*|//|[<>=!]=|[-−+*/%^<>=~,()\[\]])
      | (?P<other>\w+%?|.)""",
    re.VERBOSE,
)
_WORDS = {"and", "or", "not", "if", "else", "in", "True", "False"}
_DEPTHS = {"(": 1, "[": 1, ")": -1, "]": -1}
_SPELLINGS = {"^": "**", "−": "-"}
_AWKWARD = "This cannot be read. Put an awkward column name in backticks, as in `3P%`, and write * to multiply."
_HINTS = {
    ".": "A dot has no meaning here. Put a column name that holds one in backticks: `a.b`.",
    "&": "Write `and` to join conditions.",
    "|": "Write `or` to join conditions. A group effect is written skill[player], with a ~ line of its own.",
    "!": "Write `not` to reverse a condition.",
    **dict.fromkeys("\"'`", "This quote is never closed."),
}


def quoted(name: str) -> str:
    """A column's name as an expression would have it."""
    return name if name.isidentifier() and name not in _WORDS else f"`{name}`"


def quoted_text(text: str) -> str:
    """Between the first kind of quotes that it does not hold."""
    for opening, closing in ('""', "''", "“”", "‘’"):
        if closing not in text and "\n" not in text:
            return f"{opening}{text}{closing}"
    raise ModelError(f"{text[:60]!r} holds a line break or every kind of quote, so a model cannot name it. Respell it.")


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def _single_quoted(token: Token) -> str:
    return f"'{token.text[1:-1]}'" if token.kind == "text" and "'" not in token.text else token.text


class Statement(NamedTuple):
    """`left sign right`, where the sign is ~, = or param; a lone expression has no sign and no left."""

    sign: str
    left: ast.expr | None
    right: ast.expr


class Syntax:
    """One text. In the trees that it gives, col_offset and end_col_offset are places in the whole text."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise ModelError(f"The text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. Shorten it.")
        self.text = text
        self.quoted: set[str] = set()  # names written in backticks, which must be columns

    def source(self, tree: ast.expr) -> str:
        return self.text[tree.col_offset : tree.end_col_offset]

    def error(self, tree: ast.expr, message: str) -> ModelError:
        return self.error_at(tree.col_offset, tree.end_col_offset or 0, message)

    def error_at(self, start: int, end: int, message: str) -> ModelError:
        first = max(self.text.rfind("\n", 0, start) + 1, start - 60)
        line = self.text[first : start + 60].split("\n")[0]
        line = "".join(c if c.isprintable() else " " for c in line)
        underline = " " * (start - first) + "^" * max(1, min(end, first + len(line)) - start)
        number = self.text.count("\n", 0, start) + 1
        place = f"Line {number}: " if "\n" in self.text.strip() else ""
        return ModelError(f"{place}{message}\n    {line}\n    {underline}")

    def statements(self) -> list[Statement]:
        return [self._statement(tokens) for tokens in self._split()]

    def expression(self) -> ast.expr:
        lines = self._split()
        if len(lines) != 1:
            raise ModelError(f"Expected one expression, such as wins + losses, but got {self.text[:80]!r}.")
        statement = self._statement(lines[0])
        if statement.sign:
            raise self.error(statement.left or statement.right, "Expected an expression. To compare, write ==.")
        return statement.right

    def one_line(self) -> str:
        """The same statements with ; between them, without comments, and with text in single quotes where it can be."""
        statements = []
        for tokens in self._split():
            ends = [tokens[0].start, *(token.end for token in tokens)]
            pairs = zip(tokens, ends, strict=False)
            statements.append("".join(" " * (token.start > end) + _single_quoted(token) for token, end in pairs))
        return "; ".join(statements)

    def _split(self) -> list[list[Token]]:
        """Each statement's tokens. A line does not end inside brackets."""
        lines: list[list[Token]] = [[]]
        brackets: list[Token] = []
        for match in _TOKEN.finditer(self.text):
            token = Token(match.lastgroup or "", match.group(), *match.span())
            if token.kind == "other":
                hint = _HINTS.get(token.text, _AWKWARD)
                raise self.error_at(token.start, token.end, hint)
            if token.text in ("(", "["):
                brackets.append(token)
                if len(brackets) > MAX_BRACKETS:
                    message = f"Brackets nest more than {MAX_BRACKETS} deep. Give the inner parts names of their own."
                    raise self.error_at(token.start, token.end, message)
            elif token.text in (")", "]") and (not brackets or brackets.pop().text + token.text not in ("()", "[]")):
                raise self.error_at(token.start, token.end, "This bracket closes nothing.")
            if token.kind == "end" and not brackets:
                lines.append([])
            elif token.kind not in ("skip", "end"):
                lines[-1].append(token)
        if brackets:
            raise self.error_at(brackets[-1].start, brackets[-1].end, "This bracket is never closed.")
        return [line for line in lines if line]

    def _statement(self, tokens: list[Token]) -> Statement:
        if len(tokens) > MAX_TOKENS:
            message = f"This statement has more than {MAX_TOKENS:,} parts. Split it into definitions."
            raise self.error_at(tokens[0].start, tokens[-1].end, message)
        if tokens[0].text == "param" and len(tokens) > 1 and tokens[1].kind == "name":
            return Statement("param", None, self._tree(tokens[1:]))
        depth = 0
        for i, token in enumerate(tokens):
            depth += _DEPTHS.get(token.text, 0)
            if depth == 0 and token.text in ("~", "="):
                if i in (0, len(tokens) - 1):
                    raise self.error_at(token.start, token.end, f"{token.text} needs something on each side.")
                return Statement(token.text, self._tree(tokens[:i]), self._tree(tokens[i + 1 :]))
        return Statement("", None, self._tree(tokens))

    def _tree(self, tokens: list[Token]) -> ast.expr:
        """Python parses a stand-in with plain names, so that `lambda` and `3P%` can be names too."""
        words, starts, ends, at = [], {}, {}, 0
        for i, token in enumerate(tokens):
            if token.kind == "sign" or token.text in _WORDS:
                word = _SPELLINGS.get(token.text, token.text)
            else:
                word = f"n{i}" if token.kind in ("name", "quoted") else str(i)
            words.append(word)
            starts[at], ends[at + len(word)] = token, token
            at += len(word) + 1
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(" ".join(words), mode="eval").body
        except SyntaxError as error:
            token = starts.get((error.offset or 0) - 1, tokens[-1])
            message = "This cannot be read. Is an operator, a comma or a pair of backticks missing here?"
            raise self.error_at(token.start, token.end, message) from None
        except (RecursionError, MemoryError):
            message = "This statement nests too deeply. Split it into definitions."
            raise self.error_at(tokens[0].start, tokens[-1].end, message) from None
        for part in ast.walk(tree):
            if isinstance(part, ast.expr | ast.keyword):
                token = starts[part.col_offset]
                part.col_offset, part.end_col_offset = token.start, ends[part.end_col_offset or 0].end
                self._restore(part, token)
        return tree

    def _restore(self, part: ast.expr | ast.keyword, token: Token) -> None:
        if isinstance(part, ast.Name):
            part.id = token.text.strip("`")
            if token.kind == "quoted":
                self.quoted.add(part.id)
        elif isinstance(part, ast.keyword) and part.arg:
            part.arg = token.text
        elif isinstance(part, ast.Constant) and token.kind == "text":
            part.value = token.text[1:-1]
        elif isinstance(part, ast.Constant):
            part.value = float(token.text.replace("_", "") if token.kind == "number" else token.text == "True")
