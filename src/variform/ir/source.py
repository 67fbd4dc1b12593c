"""Showing diagnostics in the text that they point at, and checking them against its comments."""

import re
from dataclasses import dataclass
from pathlib import Path

from variform.errors import CompileError
from variform.files import check_path, decode_text
from variform.ir.diagnostics import Diagnostic, IRError
from variform.ir.locations import (
    UNKNOWN,
    CallSiteLocation,
    FileLocation,
    FusedLocation,
    Location,
    NameLocation,
)

_EXPECTATION = re.compile(
    r"expected-(error|warning|remark|note)(-re)? *(?:@ *([+-]\d{1,9}|above|below|unknown))?"
    r" *\{\{(.*)\}\}"
)
# How much of a long line is shown, on each side of the caret.
_MARGIN = 100


def file_location(location: Location) -> FileLocation | None:
    """The first place in a file that a location names."""
    parts: tuple[Location, ...] = ()
    match location:
        case FileLocation():
            return location
        case NameLocation(_, child):
            parts = (child,)
        case CallSiteLocation(callee, caller):
            parts = (callee, caller)
        case FusedLocation():
            parts = location.parts
    return next(filter(None, map(file_location, parts)), None)


@dataclass(frozen=True)
class Source:
    """A file's text, or a part of it that starts at `first_line`."""

    name: str
    text: str
    first_line: int = 1

    @staticmethod
    def of_bytes(name: str, data: bytes) -> "Source":
        if data.startswith(b"ML\xefR"):
            raise CompileError(f"{name}: is MLIR bytecode; print it as text with mlir-opt first")
        try:
            return Source(name, decode_text(data))
        except CompileError as error:
            raise CompileError(f"{name}: {error}") from None

    @staticmethod
    def read(path: Path, kind: str = "file") -> "Source":
        check_path(path, CompileError)
        try:
            return Source.of_bytes(str(path), path.read_bytes())
        except OSError as error:
            raise CompileError(f"{path}: can't read the {kind}: {error.strerror}") from None

    def split(self, marker: str) -> list["Source"]:
        """The parts between the lines that hold only `marker`."""
        parts, line = [], self.first_line
        for text in re.split(rf"(?m)^[ \t]*{re.escape(marker)}[ \t]*$", self.text):
            parts.append(Source(self.name, text, line))
            line += text.count("\n")
        return parts

    def render(self, diagnostic: Diagnostic) -> str:
        """`file:line:column: error: message`, the line, and a caret; then the notes likewise."""
        notes, location = list(diagnostic.notes), diagnostic.location
        while isinstance(location, CallSiteLocation):
            location = location.caller
            notes.append((location, "called from"))
        shown = [self._render(diagnostic.location, f"{diagnostic.severity}: {diagnostic.message}")]
        return "\n".join(shown + [self._render(place, f"note: {text}") for place, text in notes])

    def explain(self, error: IRError) -> CompileError:
        """The error with its lines and carets, for a caller that adds the word "error" itself."""
        return CompileError(self.render(error.diagnostic).replace(" error: ", " ", 1))

    def _render(self, location: Location, message: str) -> str:
        place = file_location(location)
        if place is None:
            return f"{self.name if location is UNKNOWN else location}: {message}"
        lines, number = self.text.split("\n"), place.line - self.first_line
        if place.file != self.name or not 0 <= number < len(lines):
            return f"{place}: {message}"
        column = max(place.column - 1, 0)
        start = max(column - _MARGIN, 0)
        line = lines[number][start : column + _MARGIN]
        line = "".join(c if c.isprintable() or c == "\t" else "?" for c in line)
        indent = re.sub(r"[^\t]", " ", line[: column - start])
        return f"{place}: {message}\n{line}\n{indent}^"


@dataclass(frozen=True)
class _Expectation:
    severity: str
    line: int | None
    text: str
    pattern: re.Pattern[str]
    written_at: FileLocation


class ExpectedDiagnostics:
    """Compares diagnostics with a source's `// expected-error {{...}}` comments."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.waiting: list[_Expectation] = []
        self.problems: list[Diagnostic] = []
        matches = [_EXPECTATION.search(line) for line in source.text.split("\n")]
        for index, match in enumerate(matches):
            if match is None:
                continue
            severity, is_regex, offset, text = match.groups()
            target = index + (int(offset) if offset and offset[0] in "+-" else 0)
            while offset in ("above", "below") and 0 <= target < len(matches) and matches[target]:
                target += 1 if offset == "below" else -1
            line = None if offset == "unknown" else target + source.first_line
            place = FileLocation(source.name, index + source.first_line, match.start() + 1)
            parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
            pattern = "".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts))
            try:
                self.waiting.append(_Expectation(severity, line, text, re.compile(pattern), place))
            except re.error as error:
                self.problems.append(Diagnostic("error", place, f"invalid regex: {error}"))
        self._expected = list(self.waiting)

    def see(self, diagnostic: Diagnostic) -> None:
        self._see(diagnostic.severity, diagnostic.location, diagnostic.message)
        for location, message in diagnostic.notes:
            self._see("note", location, message)

    def _see(self, severity: str, location: Location, message: str) -> None:
        place = file_location(location)
        for expected in (*self.waiting, *self._expected):
            is_there = expected.line == (place and place.line) and expected.severity == severity
            if is_there and expected.pattern.search(message):
                self.waiting = [other for other in self.waiting if other is not expected]
                return
        self.problems.append(Diagnostic("error", location, f"unexpected {severity}: {message}"))

    def mismatches(self) -> list[Diagnostic]:
        return self.problems + [
            Diagnostic("error", e.written_at, f'expected {e.severity} "{e.text}" was not produced')
            for e in self.waiting
        ]
