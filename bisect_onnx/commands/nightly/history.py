"""What earlier nights saw, in SQLite. Every change is committed at once, so a killed night loses none."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ...errors import BadInput, Stopped
from ...failures.signature import Signature
from ...output.folder.ownership import ANOTHER_FOLDER, locked

FORMAT = 2  # format 1 has the same tables, and no evidence in its signatures
NAME = "history.sqlite"
KEPT_SECONDS = 2 * 365 * 86400  # of nights, and of models that are no longer given
SCHEMA = f"""
    BEGIN;
    CREATE TABLE failures (id TEXT PRIMARY KEY, track TEXT NOT NULL, record TEXT NOT NULL);
    CREATE TABLE turns (track TEXT, model TEXT, time REAL NOT NULL, PRIMARY KEY (track, model));
    CREATE TABLE nights (time REAL NOT NULL, judged INTEGER NOT NULL, failing INTEGER NOT NULL, fresh INTEGER NOT NULL);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
Status = Literal["new", "known", "fixed", "back"]


@dataclass
class Record:
    """One distinct failure."""

    id: str
    track: str
    signature: Signature  # as the converter last gave it
    line: str
    first_seen: float
    last_seen: float
    status: Status = "new"
    announced: bool = False  # a night has ended with this status in its summary
    models: dict[str, str] = field(default_factory=dict)  # the name of each, by its full path
    reduced: bool = False
    source: str = ""  # the digest of the model that its folder is a reduction of
    attempted: float = 0.0
    note: str = ""


class History:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def records(self, track: str) -> list[Record]:
        rows = self._database.execute("SELECT record FROM failures WHERE track = ? ORDER BY rowid", [_text(track)])
        found = [json.loads(record) for (record,) in rows]
        return [Record(**data | {"signature": Signature.from_stored(data["signature"])}) for data in found]

    def has(self, failure_id: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM failures WHERE id = ?", [failure_id]).fetchone())

    def save(self, records: Iterable[Record]) -> None:
        rows = [(record.id, _text(record.track), json.dumps(_stored(record))) for record in records]
        with self._database:
            upsert = "INSERT INTO failures VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record"
            self._database.executemany(upsert, rows)

    def turns(self, track: str) -> dict[str, float]:
        """When each model last had its turn."""
        rows = self._database.execute("SELECT model, time FROM turns WHERE track = ?", [_text(track)])
        return {json.loads(model): when for model, when in rows}

    def note_turns(self, track: str, models: Iterable[str]) -> None:
        rows = [(_text(track), _text(model), time.time()) for model in models]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO turns VALUES (?, ?, ?)", rows)

    def nights(self) -> list[tuple[float, int, int, int]]:
        return self._database.execute("SELECT time, judged, failing, fresh FROM nights ORDER BY rowid").fetchall()

    def add_night(self, judged: int, failing: int, fresh: int) -> None:
        with self._database:
            self._database.execute("INSERT INTO nights VALUES (?, ?, ?, ?)", [time.time(), judged, failing, fresh])
            for table in ("nights", "turns"):
                self._database.execute(f"DELETE FROM {table} WHERE time < ?", [time.time() - KEPT_SECONDS])


def _text(value: str) -> str:
    """SQLite refuses the bytes of a path that is not UTF-8."""
    return json.dumps(value)


def _stored(record: Record) -> dict[str, object]:
    return vars(record) | {"signature": record.signature.to_stored()}


@contextmanager
def opened(folder: Path) -> Iterator[History]:
    """Locks the folder."""
    with locked(folder), _database(folder) as database:
        yield History(database)


@contextmanager
def _database(folder: Path) -> Iterator[sqlite3.Connection]:
    try:
        if not (folder / NAME).exists() and any(entry.name != "lost+found" for entry in folder.iterdir()):
            raise BadInput(f"{folder} is not empty, and holds no nightly history.", ANOTHER_FOLDER)
        with closing(sqlite3.connect(folder / NAME)) as database:
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise BadInput(f"{folder} was written by a newer onnx-bisect.", f"Upgrade. Or: {ANOTHER_FOLDER}")
            if not found:
                database.executescript(SCHEMA)
            elif found < FORMAT:
                database.execute(f"PRAGMA user_version = {FORMAT}")
            yield database
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise Stopped(
                f"The disk is full at {folder}.", "Free some space, and run the same command again."
            ) from None
        raise BadInput(
            f"{folder / NAME} cannot be used: {error}.", f"Restore it from a copy. Or: {ANOTHER_FOLDER}"
        ) from None
