"""Trials and verdicts in an SQLite file, which any number of tuners can share."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import quote

from variform.errors import Error
from variform.files import PathLike, check_path
from variform.transforms.schedule.choices import Choices

# Of a new file. Files of every earlier version are read too.
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"VFMT")
_BUSY_SECONDS = 60
_KEY = "kernel, target, schedule, device"
_SCHEMA = (
    f"""CREATE TABLE trials ({_KEY}, compiler, sizes, choices, outcome, code, ratio, detail,
        PRIMARY KEY ({_KEY}, compiler, sizes, choices)) WITHOUT ROWID""",
    f"""CREATE TABLE verdicts ({_KEY}, compiler, choices, code, ratio, time,
        PRIMARY KEY ({_KEY})) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_ADD_TRIAL = f"INSERT OR IGNORE INTO trials VALUES ({', '.join('?' * 11)})"
_ADD_VERDICT = f"""INSERT INTO verdicts VALUES ({", ".join("?" * 9)}) ON CONFLICT DO UPDATE
    SET (compiler, choices, code, ratio, time) =
        (excluded.compiler, excluded.choices, excluded.code, excluded.ratio, excluded.time)
    WHERE excluded.time >= time"""

# A "repeat" compiled to the same code as an earlier trial, and was not run.
Outcome = Literal["timed", "repeat", "inapplicable", "wrong", "crashed", "timeout"]


class Key(NamedTuple):
    """`kernel` and `schedule` are digests; `device` is the model of the device."""

    kernel: str
    target: str
    schedule: str
    device: str


class Setting(NamedTuple):
    """What trials must share for their times to be compared."""

    key: Key
    compiler: str
    sizes: str


class Trial(NamedTuple):
    """`code` is the binary's digest, and `ratio` its time over that of the default's."""

    choices: Choices
    outcome: Outcome
    code: str | None = None
    ratio: float | None = None
    detail: str = ""


class Verdict(NamedTuple):
    """What a compile should use. No `choices` means that the default stays."""

    key: Key
    compiler: str
    choices: Choices
    code: str | None
    ratio: float
    time: float


def choices_text(choices: Choices) -> str:
    return json.dumps(dict(choices), sort_keys=True)


class Database:
    def __init__(self, path: PathLike, create: bool = False) -> None:
        check_path(path)
        self.path = Path(path)
        self._lock = threading.Lock()
        if not create and not os.path.exists(path):
            raise Error(f"{path}: there is no such tuning database")
        # With its slashes quoted too, since SQLite refuses the URI of a path on a Windows share.
        name = quote(bytes(self.path.absolute()), safe="")
        address = f"file:{name}?mode={'rwc' if create else 'rw'}"
        with self._explained():
            self._connection = sqlite3.connect(
                address, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
        try:
            self._check(create)
        except Error:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._connection.close()

    def trials(self, setting: Setting) -> list[Trial]:
        rows = self._read(
            f"""SELECT choices, outcome, code, ratio, detail FROM trials
                WHERE ({_KEY}, compiler, sizes) = (?, ?, ?, ?, ?, ?)""",
            *setting.key,
            *setting[1:],
        )
        return [Trial(self._choices(choices), *rest) for choices, *rest in rows]

    def add_trial(self, setting: Setting, trial: Trial) -> None:
        row = (*setting.key, *setting[1:], choices_text(trial.choices), *trial[1:])
        with self._writing() as connection:
            connection.execute(_ADD_TRIAL, row)

    def verdicts(self, kernel: str, target: str) -> list[Verdict]:
        """For any schedule and device, the latest first."""
        query = "SELECT * FROM verdicts WHERE (kernel, target) = (?, ?) ORDER BY time DESC"
        return [
            Verdict(Key(*key), compiler, self._choices(choices), code, ratio, time)
            for *key, compiler, choices, code, ratio, time in self._read(query, kernel, target)
        ]

    def add_verdicts(self, verdicts: Iterable[Verdict]) -> None:
        rows = [(*v.key, v.compiler, choices_text(v.choices), *v[3:]) for v in verdicts]
        with self._writing() as connection:
            connection.executemany(_ADD_VERDICT, rows)

    def merge(self, other: "Database") -> None:
        """Adds the other's trials. Of two verdicts with one key, the later stays."""
        trials, verdicts = (other._read(f"SELECT * FROM {t}") for t in ("trials", "verdicts"))
        with self._writing() as connection:
            connection.executemany(_ADD_TRIAL, trials)
            connection.executemany(_ADD_VERDICT, verdicts)

    def _check(self, create: bool) -> None:
        if create:
            with self._writing() as connection:
                if not connection.execute("SELECT * FROM sqlite_master").fetchall():
                    for statement in _SCHEMA:
                        connection.execute(statement)
        if self._read("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise Error(f"{self.path} is not a tuning database")
        ((version,),) = self._read("PRAGMA user_version")
        if not 1 <= version <= FORMAT_VERSION:
            raise Error(
                f"{self.path} is a tuning database of format {version}, and this Variform reads "
                f"up to format {FORMAT_VERSION}; use a later Variform, or tune into a new file"
            )

    def _choices(self, text: Any) -> Choices:
        try:
            return {name: int(value) for name, value in json.loads(text).items()}
        except (AttributeError, TypeError, ValueError):
            raise Error(f"{self.path} is damaged: {text!r} is not a set of choices") from None

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise Error(f"{self.path}: can't use it as a tuning database: {error}") from None
