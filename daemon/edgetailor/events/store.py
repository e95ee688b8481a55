"""Events, the learner's decisions, and how far each kind of alert has got, in one SQLite file."""

import itertools
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edgetailor_client.errors import Refused
from edgetailor_client.protocol import Message
from edgetailor_models.runtime.files import make_folder

FORMAT = 1
FILE = "events.sqlite"
KEPT_DECISIONS = 5000
PRUNED_AT_ONCE = 500
ROW_BYTES = 128  # about
SCHEMA = f"""
pragma page_size = 1024;
pragma journal_mode = wal;
begin;
create table events (
    id integer primary key, camera text, label text, answered text, start real, "end" real, seen real,
    confidence real, model_version integer, snapshot text, snapshot_bytes integer default 0, change integer
);
create index by_change on events (change);
create index by_start on events (start);
create index by_camera on events (camera, start);
create index by_label on events (label, start);
create index unfinished on events (id) where "end" is null;
create table decisions (frame integer, time real, camera text, kind text, reason text, model_version integer);
create table cursors (alert text primary key, change integer);
pragma user_version = {FORMAT};
commit;
"""
COLUMNS = 'id, camera, label, start, "end", confidence, model_version, snapshot, answered, change'
UPSERT = """
insert into events (id, camera, label, answered, start, "end", seen, confidence, model_version, change)
values (:id, :camera, :label, :label, :start, :end, :seen, :confidence, :model_version, :change)
on conflict (id) do update set "end" = :end, seen = :seen, confidence = :confidence, model_version = :model_version,
    change = case when :end is null then change else :change end
"""


class EventStore:
    """Every event has a `change`, which grows whenever one begins, ends or is corrected. Followers go by it."""

    def __init__(self, folder: Path) -> None:
        self._file, self.snapshots = folder / FILE, folder.absolute() / "snapshots"
        self.lock, self._latest, self._snapshot_bytes = threading.RLock(), 0, 0
        self._database: sqlite3.Connection | None = None

    def next_change(self) -> int:
        """From the clock, so that it also gives an event's age, and outlasts a file that had to be replaced."""
        with self.lock:
            self._latest = max(self._latest + 1, time.time_ns() // 1000)
            return self._latest

    def write(self, events: Sequence[Message], decisions: Sequence[Message], cursors: dict[str, int]) -> None:
        with self._transaction() as database:
            database.executemany(UPSERT, (event | {"change": self.next_change()} for event in events))
            insert = "insert into decisions values (:frame, :time, :camera, :kind, :reason, :model_version)"
            database.executemany(insert, decisions)
            database.execute("delete from cursors")
            database.executemany("insert into cursors values (?, ?)", cursors.items())
            for event in (event for event in events if "snapshot" in event):
                self._snapshot_bytes += event["snapshot_bytes"] - event["replaced_bytes"]
                update = "update events set snapshot = :snapshot, snapshot_bytes = :snapshot_bytes where id = :id"
                database.execute(update, event)

    def find(
        self,
        camera: str | None = None,
        label: str | None = None,
        since: float | None = None,
        past: Sequence[float] | None = None,
        newest_first: bool = False,
        limit: int = 1000,
    ) -> list[Message]:
        """In order of start. `past` is the start and the id of the last one on the page before."""
        direction, beyond = ("desc", "<") if newest_first else ("asc", ">")
        clauses: dict[str, list[Any]] = {"camera = ?": [camera], "label = ?": [label], "start >= ?": [since]}
        clauses[f"(start, id) {beyond} (?, ?)"] = [*past] if past else [None]
        return self._select(clauses, f"start {direction}, id {direction}", limit)

    def changed(
        self, after: int, camera: str | None = None, label: str | None = None, limit: int = 1000
    ) -> list[Message]:
        return self._select({"change > ?": [after], "+camera = ?": [camera], "+label = ?": [label]}, "change", limit)

    def get(self, event_id: int) -> Message | None:
        return next(iter(self._select({"id = ?": [event_id]}, "id", 1)), None) if abs(event_id) < 2**63 else None

    def relabel(self, event_id: int, label: str | None) -> None:
        """None gives it the model's label again."""
        with self._transaction() as database:
            update = "update events set label = coalesce(?, answered), change = ? where id = ?"
            database.execute(update, (label, self.next_change(), event_id))

    def decisions(self, limit: int = KEPT_DECISIONS) -> list[Message]:
        with self._transaction() as database:
            return [
                dict(row) for row in database.execute("select * from decisions order by rowid desc limit ?", [limit])
            ][::-1]

    def cursors(self) -> dict[str, int]:
        with self._transaction() as database:
            return dict(map(tuple, database.execute("select * from cursors")))

    def size(self) -> int:
        with self._transaction() as database:
            pages, free, each = (
                database.execute(f"pragma {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            return (pages - free) * each + self._snapshot_bytes

    def prune(self, most_bytes: float, most_seconds: float) -> None:
        """The oldest go first. One that is still going on stays."""
        oldest = (
            'select id, snapshot, snapshot_bytes, change from events where "end" is not null order by change limit ?'
        )
        while True:
            with self._transaction() as database:
                excess, gone = self.size() - most_bytes, []
                for row in database.execute(oldest, [PRUNED_AT_ONCE]):
                    if excess <= 0 and row["change"] >= (time.time() - most_seconds) * 1e6:
                        break
                    gone.append(row)
                    excess -= row["snapshot_bytes"] + ROW_BYTES
                if not gone:
                    database.execute(
                        "delete from decisions where rowid <= (select max(rowid) from decisions) - ?", [KEPT_DECISIONS]
                    )
                    return
                for name in filter(None, (row["snapshot"] for row in gone)):
                    (self.snapshots / name).unlink(missing_ok=True)
                database.executemany("delete from events where id = ?", ([row["id"]] for row in gone))
                self._snapshot_bytes -= sum(row["snapshot_bytes"] for row in gone)

    def delete_snapshots(self) -> None:
        with self.lock:
            for file in self.snapshots.glob("*"):
                file.unlink()
            with self._transaction() as database:
                database.execute("update events set snapshot = null, snapshot_bytes = 0 where snapshot is not null")
            self._snapshot_bytes = 0

    def problems(self) -> list[str]:
        return [
            f"the event store was damaged, and a new one is in use; delete {file} to clear this"
            for file in self._file.parent.glob(f"{FILE}.*.damaged")
        ][:1]

    def close(self) -> None:
        with self.lock:
            if self._database:
                self._database.close()
            self._database = None

    def _select(self, clauses: dict[str, list[Any]], order: str, limit: int) -> list[Message]:
        given = {clause: values for clause, values in clauses.items() if values != [None]}
        query = f"select {COLUMNS} from events where {' and '.join(given) or 1} order by {order} limit ?"
        with self._transaction() as database:
            rows = database.execute(query, [*itertools.chain(*given.values()), limit]).fetchall()
        return [dict(row, snapshot=row["snapshot"] and f"{self.snapshots}/{row['snapshot']}") for row in rows]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Raises Refused. A damaged file is set aside first, so that the next try starts a new one."""
        with self.lock:
            try:
                with self._database or self._open() as database:
                    yield database
            except (sqlite3.DatabaseError, OSError) as error:
                if type(error) is sqlite3.DatabaseError:  # its subclasses are troubles that may pass
                    self._set_aside()
                raise Refused(
                    f"the event store cannot be used ({getattr(error, 'strerror', None) or error})"
                ) from error

    def _open(self) -> sqlite3.Connection:
        make_folder(self.snapshots)
        self._file.touch(0o600)
        database = sqlite3.connect(self._file, timeout=2, check_same_thread=False)
        try:
            if (version := database.execute("pragma user_version").fetchone()[0]) > FORMAT:
                raise sqlite3.NotSupportedError(f"{self._file} has format {version}, from a later release")
            database.executescript(f"{'' if version else SCHEMA} pragma synchronous = normal;")
            latest, self._snapshot_bytes = database.execute(
                "select max(change), total(snapshot_bytes) from events"
            ).fetchone()
            self._latest = max(self._latest, latest or 0)
            with database:  # those that were going on when the daemon was killed
                for (event_id,) in database.execute('select id from events where "end" is null').fetchall():
                    database.execute(
                        'update events set "end" = seen, change = ? where id = ?', (self.next_change(), event_id)
                    )
        except BaseException:
            database.close()
            raise
        database.row_factory, self._database = sqlite3.Row, database
        return database

    def _set_aside(self) -> None:
        self.close()
        names = (Path(f"{self._file}.{number}.damaged") for number in itertools.count(1))
        with suppress(OSError):
            self._file.rename(aside := next(name for name in names if not name.exists()))
            for file in self.snapshots.glob("*"):  # nothing would ever prune them
                file.unlink()
            Path(f"{self._file}-wal").rename(f"{aside}-wal")
