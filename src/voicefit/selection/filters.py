"""Filters on a corpus's columns, such as `age <= 15 and gender in (f, m)`. They are parsed, never run."""

import operator
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from voicefit.corpus import Utterance
from voicefit.corpus.columns import fold, in_milliseconds, usual_role
from voicefit.corpus.values import is_blank, parse_tag
from voicefit.errors import VoicefitError, some

Test = Callable[[Utterance], bool]

_LONGEST, _DEEPEST = 100_000, 50
_TOKEN = re.compile(r"""\s*(?:(<=|>=|!=|==|[<>=(),])|"([^"]*)"|'([^']*)'|([^\s<>=!(),"']+))""")
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FIELDS = {"id": "id", "speaker": "speaker", "language": "language", "text": "text", "duration": "duration_s"}
_EXAMPLE = 'Write it like: age <= 15 and (accent in (irish, "south african") or gender != m).'


def matching(rows: Sequence[Utterance], expression: str) -> list[Utterance]:
    """The rows that pass, of which there must be some. An empty cell passes no comparison."""
    parser = _Parser(expression, rows)
    test = parser.parse()
    if found := [row for row in rows if test(row)]:
        return found
    held = (f"{name} holds {_values(rows, cell)}." for name, cell in parser.used.items())
    raise VoicefitError(f"No clip of the pool passes the filter {expression!r}. {' '.join(held)} Widen it.")


def _cell_reader(rows: Sequence[Utterance], name: str) -> Callable[[Utterance], Any]:
    tags = sorted({tag for row in rows for tag in row.tags})
    if same := [tag for tag in tags if tag == name] + [tag for tag in tags if fold(tag) == fold(name) != ""]:
        return lambda row: next((row.tags[tag] for tag in same if tag in row.tags), None)
    columns = [role for role, field in _FIELDS.items() if any(getattr(row, field) for row in rows)]
    if (role := usual_role(name)) in columns:
        if role == "duration" and in_milliseconds(name):
            return lambda row: row.duration_s and round(1000 * row.duration_s, 6)
        return operator.attrgetter(_FIELDS[role or ""])
    raise VoicefitError(f"The pool has no column {name!r}. Its columns are: {some(columns + tags, 40)}.")


def _values(rows: Sequence[Utterance], cell: Callable[[Utterance], Any]) -> str:
    values = {_plain(value) for value in map(cell, rows) if not is_blank(value)}
    if values and all(isinstance(value, float) for value in values):
        return f"{min(values):g} to {max(values):g}"
    return some(sorted(map(repr, values)), 10) or "nothing"


def _plain(value: object) -> float | str:
    """A number where it plainly is one ("007" is not), or else text without case."""
    text = str(value).strip()
    number = value if type(value) in (int, float) else parse_tag(text)
    return float(number) if isinstance(number, int | float) else unicodedata.normalize("NFC", text.casefold())


def _number(value: float | str) -> float | None:
    """For < and >, where 07 is seven."""
    return float(value) if isinstance(value, float) or re.fullmatch(r"[-+]?\d*\.?\d+", value) else None


@dataclass(frozen=True)
class _Token:
    text: str
    is_sign: bool
    is_quoted: bool


class _Parser:
    """either = both {or both};  both = term {and term};  term = (either) | column comparison."""

    def __init__(self, expression: str, rows: Sequence[Utterance]) -> None:
        if len(expression) > _LONGEST:
            raise VoicefitError(f"The filter is over {_LONGEST:,} characters. Mark the rows in a column.")
        self._expression, self._rows = expression, rows
        self.used: dict[str, Callable[[Utterance], Any]] = {}
        self._tokens: list[_Token] = []
        end = 0
        while match := _TOKEN.match(expression, end):
            group = match.lastindex or 0
            self._tokens.append(_Token(match[group], group == 1, group in (2, 3)))
            end = match.end()
        if rest := expression[end:].strip():
            raise self._refusal(f"{rest[:20]!r} is not understood")
        self._tokens.reverse()

    def parse(self) -> Test:
        test = self._either(0)
        if self._tokens:
            raise self._expected("and, or, or the end")
        return test

    def _either(self, depth: int) -> Test:
        tests = [self._both(depth)]
        while self._accept("or"):
            tests.append(self._both(depth))
        return lambda row: any(test(row) for test in tests)

    def _both(self, depth: int) -> Test:
        tests = [self._term(depth)]
        while self._accept("and"):
            tests.append(self._term(depth))
        return lambda row: all(test(row) for test in tests)

    def _term(self, depth: int) -> Test:
        if depth > _DEEPEST:
            raise self._refusal(f"its brackets are over {_DEEPEST} deep")
        if self._accept("("):
            test = self._either(depth + 1)
            self._require(")")
            return test
        name = self._word("a column")
        passes = self._comparison(name)
        if name not in self.used:
            self.used[name] = _cell_reader(self._rows, name)
        cell = self.used[name]
        return lambda row: not is_blank(value := cell(row)) and passes(row, _plain(value))

    def _comparison(self, name: str) -> Callable[[Utterance, float | str], bool]:
        if sign := self._accept(*_ORDER):
            compare, word = _ORDER[sign], self._word("a number")
            if (limit := _number(_plain(word))) is None:
                raise self._refusal(f"{sign} needs a number, and {word!r} is not one")

            def ordered(row: Utterance, value: float | str) -> bool:
                if (number := _number(value)) is None:
                    raise VoicefitError(
                        f"{row.origin or row.id}: the {name} {value!r} is not a number, so the filter cannot "
                        f"compare it. Name the values instead, as in: {name} in (a, b)."
                    )
                return bool(compare(number, limit))

            return ordered
        sign = self._accept("=", "==", "!=", "in", "not")
        if sign is None:
            raise self._expected("=, !=, <, <=, >, >=, in or not in")
        if sign == "not":
            self._require("in")
        values = self._list() if sign in ("in", "not") else {_plain(self._word("a value"))}
        return lambda _, value: (value in values) != (sign in ("!=", "not"))

    def _list(self) -> set[float | str]:
        self._require("(")
        values = {_plain(self._word("a value"))}
        while self._accept(","):
            values.add(_plain(self._word("a value")))
        self._require(")")
        return values

    def _accept(self, *words: str) -> str | None:
        if self._tokens and not self._tokens[-1].is_quoted and self._tokens[-1].text.lower() in words:
            return self._tokens.pop().text.lower()
        return None

    def _require(self, word: str) -> None:
        if not self._accept(word):
            raise self._expected(repr(word))

    def _word(self, what: str) -> str:
        if not self._tokens or self._tokens[-1].is_sign:
            raise self._expected(what)
        return self._tokens.pop().text

    def _expected(self, what: str) -> VoicefitError:
        place = f"at {self._tokens[-1].text!r}" if self._tokens else "at the end"
        return self._refusal(f"{what} is expected {place}")

    def _refusal(self, reason: str) -> VoicefitError:
        return VoicefitError(f"Cannot read the filter {self._expression[:200]!r}: {reason}. {_EXAMPLE}")
