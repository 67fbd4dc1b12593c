"""Reading MLIR text one token at a time."""

import re
from collections.abc import Callable
from typing import NoReturn, TypeVar, cast

from variform.ir.diagnostics import IRError
from variform.ir.locations import FileLocation

_T = TypeVar("_T")

# How deeply regions, types and attributes may nest, all counted together.
NESTING_LIMIT = 64

IDENTIFIER = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_SUFFIX = r"(?:\d+|[A-Za-z_$.-][\w$.-]*)"
_TOKEN = re.compile(
    r"\s*+(?://[^\n\r]*+\s*+)*+("
    rf"%{_SUFFIX}(?:#\d+)?|{IDENTIFIER.pattern}|0x[\da-fA-F]+|\d+(?:\.\d*(?:[eE][+-]?\d+)?)?"
    rf"|{_STRING}|->|::|\{{-#|#-\}}|[#!^]{_SUFFIX}|@(?:{IDENTIFIER.pattern}|{_STRING})|[\s\S]|)",
    re.ASCII,
)
# The pattern matches everywhere: at the end, with an empty token.
_next_token = cast(Callable[[str, int], re.Match[str]], _TOKEN.match)
_ESCAPE = re.compile(rb"\\([\da-fA-F]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_LONGEST_INTEGER = 400
DIGITS = frozenset("0123456789")


class Lexer:
    """`token` is the next token's text, and empty at the end."""

    def __init__(self, text: str, filename: str = "-", first_line: int = 1) -> None:
        self.text = text.removeprefix("\ufeff")
        self.filename = filename
        self.token = ""
        self.end = 0
        self.depth = 0
        self.deepest = 0
        self._line = first_line
        self._counted = 0
        self._line_start = 0
        self.advance()

    @property
    def start(self) -> int:
        return self.end - len(self.token)

    def advance(self) -> str:
        """Moves on, and gives the token that was passed."""
        passed = self.token
        match = _next_token(self.text, self.end)
        self.token = match[1]
        self.end = match.end()
        return passed

    def seek(self, position: int) -> None:
        self.end = position
        self.advance()

    def peek(self) -> str:
        """The token after `token`."""
        return _next_token(self.text, self.end)[1]

    def location(self, position: int | None = None) -> FileLocation:
        position = self.start if position is None else position
        # Positions mostly rise, so only the text since the last one is scanned.
        if position < self._counted:
            lines = -self.text.count("\n", position, self._counted)
        else:
            lines = self.text.count("\n", self._counted, position)
        if lines:
            self._line += lines
            self._line_start = self.text.rfind("\n", 0, position) + 1
        self._counted = position
        return FileLocation.fresh(self.filename, self._line, position - self._line_start + 1)

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise IRError(self.location(position), message)

    def expected(self, what: str) -> NoReturn:
        self.fail_after_last_token(f"expected {what}")

    def fail_after_last_token(self, message: str) -> NoReturn:
        """The next token may be lines away from where something is missing."""
        position = self.start
        while position:
            line_start = self.text.rfind("\n", 0, position) + 1
            line = self.text[line_start:position]
            code = (line if position == self.start else line.partition("//")[0]).rstrip()
            if code:
                self.fail(message, line_start + len(code))
            position = max(line_start - 1, 0)
        self.fail(message)

    def descend(self, levels: int = 1) -> None:
        """Counts a level of nesting. The caller lowers `depth` when it is done."""
        self.depth += levels
        if self.depth > self.deepest:
            self.deepest = self.depth
            if self.depth > NESTING_LIMIT:
                self.fail(f"nesting is deeper than the limit of {NESTING_LIMIT} levels")

    def accept(self, text: str) -> bool:
        if self.token != text:
            return False
        self.advance()
        return True

    def expect(self, text: str) -> None:
        if self.token != text:
            self.expected(f"'{text}'")
        self.advance()

    @property
    def at_keyword(self) -> bool:
        return IDENTIFIER.match(self.token) is not None

    @property
    def at_string(self) -> bool:
        return len(self.token) > 1 and self.token[0] == '"'

    @property
    def at_number(self) -> bool:
        return self.token[:1] in DIGITS or self.token == "-"

    def keyword(self, *allowed: str) -> str:
        """A bare word; one of `allowed`, if any are given."""
        if allowed and self.token not in allowed:
            self.expected(f"one of {', '.join(allowed)}")
        if not self.at_keyword:
            self.expected("a keyword")
        return self.advance()

    def string(self) -> str:
        if self.token == '"':
            self.fail("expected '\"' in string literal")
        if not self.at_string:
            self.expected("a string")
        text = self._unquoted(self.token)
        self.advance()
        return text

    def word(self) -> str:
        """A keyword or a string."""
        return self.string() if self.at_string else self.keyword()

    def symbol(self) -> str:
        """`@name`, without the sign."""
        if len(self.token) < 2 or self.token[0] != "@":
            self.expected("valid '@'-identifier for symbol name")
        name = self._unquoted(self.token[1:]) if self.token[1] == '"' else self.token[1:]
        self.advance()
        return name

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        token = self.token
        if token[:1] not in DIGITS or "." in token:
            self.expected("integer value")
        if len(token) > _LONGEST_INTEGER:
            self.fail("integer value too large")
        self.advance()
        return sign * int(token, 16 if token.startswith("0x") else 10)

    def int64(self) -> int:
        position = self.start
        value = self.integer()
        if not -(2**63) <= value < 2**63:
            self.fail("integer value too large", position)
        return value

    def separated(self, element: Callable[[], _T]) -> list[_T]:
        """One element or more, with commas between."""
        elements = [element()]
        while self.accept(","):
            elements.append(element())
        return elements

    def listed(self, opening: str, element: Callable[[], _T], closing: str) -> list[_T]:
        """Any number of elements between brackets."""
        self.expect(opening)
        elements = [] if self.token == closing else self.separated(element)
        self.expect(closing)
        return elements

    def _unquoted(self, token: str) -> str:
        if "\\" not in token:
            return token[1:-1]

        def unescape(match: re.Match[bytes]) -> bytes:
            if len(match[1]) == 2:
                return bytes([int(match[1], 16)])
            return _ESCAPED.get(match[1]) or self.fail("unknown escape in string literal")

        escaped = token[1:-1].encode(errors="surrogateescape")
        return _ESCAPE.sub(unescape, escaped).decode(errors="surrogateescape")
