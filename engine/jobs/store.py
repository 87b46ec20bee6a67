"""The queue and the history, in SQLite."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from latentloom.engine.atomic import create_file
from latentloom.engine.errors import LatentloomError
from latentloom.engine.events import Saved, SavedFile
from latentloom.engine.jobs.job import Failure, Job, Order, Refused, Report, State, Sweep, SweepCell

# Entry n takes a database from version n to n + 1. Add entries; never edit one that has been released.
MIGRATIONS = [
    """
    CREATE TABLE jobs (
        serial INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, client TEXT, idempotency_key TEXT,
        number NUMERIC NOT NULL, state TEXT NOT NULL, created REAL NOT NULL, started REAL, finished REAL,
        crashes INTEGER NOT NULL, is_cancelling INTEGER NOT NULL, report TEXT NOT NULL
    );
    CREATE UNIQUE INDEX jobs_by_key ON jobs (idempotency_key) WHERE idempotency_key IS NOT NULL;
    CREATE INDEX jobs_by_state ON jobs (state);
    CREATE INDEX jobs_in_queue ON jobs (number, serial) WHERE state = 'queued';
    CREATE TABLE orders (
        serial INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
        workflow TEXT NOT NULL, prompt TEXT NOT NULL, outputs TEXT NOT NULL, extra TEXT NOT NULL
    );
    CREATE TABLE flags (name TEXT PRIMARY KEY);
    """,
    """
    ALTER TABLE jobs ADD COLUMN sweep TEXT;
    CREATE INDEX jobs_by_sweep ON jobs (sweep) WHERE sweep IS NOT NULL;
    CREATE TABLE sweeps (id TEXT PRIMARY KEY, axes TEXT NOT NULL, cells TEXT NOT NULL);
    """,
    """
    ALTER TABLE orders ADD COLUMN needs TEXT NOT NULL DEFAULT '{}';
    CREATE INDEX jobs_in_history ON jobs (serial) WHERE state IN ('done', 'failed', 'cancelled');
    """,
    """
    CREATE INDEX orders_reading_temp ON orders (serial) WHERE instr(needs, '"temp/');
    """,
]
COLUMNS = [field.name for field in fields(Job)]
CHANGING = ("state", "started", "finished", "crashes", "is_cancelling", "report")
QUEUE = "FROM jobs INDEXED BY jobs_in_queue WHERE state = 'queued'"
FINAL = "state IN ('done', 'failed', 'cancelled')"
HISTORY = f"FROM jobs INDEXED BY jobs_in_history WHERE {FINAL}"
# Given up when the disk fills, so that the job which filled it can still be recorded as failed.
RESERVE_BYTES = 4 << 20
PRAGMAS = (
    "locking_mode = EXCLUSIVE",  # this is what keeps a second server from running the same jobs
    "auto_vacuum = FULL",  # clearing the history gives its disk back
    "journal_mode = WAL",
    f"journal_size_limit = {8 << 20}",  # else the log stays as large as the largest sweep
    "synchronous = NORMAL",
    "foreign_keys = ON",
)


class Store:
    """Every method that writes has committed when it returns, which outlasts a killed process."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._reserve, self._has_reserve = path.with_suffix(".reserve"), False
        self._database = sqlite3.connect(path, timeout=2)
        self._database.row_factory = sqlite3.Row
        try:
            self._open(path)
        except sqlite3.DatabaseError as error:
            self.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise LatentloomError(f"another server is using {path.parent}; give this one its own --data") from None
            raise LatentloomError(f"cannot open the job database {path}: {error}") from None

    def _open(self, path: Path) -> None:
        for pragma in PRAGMAS:
            self._database.execute(f"PRAGMA {pragma}")
        if (version := self._value("PRAGMA user_version")) > len(MIGRATIONS):
            self.close()
            raise LatentloomError(f"{path} is from a newer Latentloom (version {version}); upgrade to open it")
        for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
            self._database.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")

    def close(self) -> None:
        self._database.close()

    def add(self, job: Job, order: Order, number: float | None = None, front: bool = False) -> None:
        self._keep_reserve()
        with self._writing():
            self._insert(job, order, number, front)

    def add_sweep(self, sweep: Sweep, jobs: Sequence[tuple[Job, Order]]) -> None:
        self._keep_reserve()
        with self._writing() as database:
            texts = json.dumps(sweep.axes), json.dumps(sweep.cells, default=vars)
            database.execute("INSERT INTO sweeps VALUES (?, ?, ?)", (sweep.id, *texts))
            for job, order in jobs:
                self._insert(job, order)

    def sweep(self, sweep_id: str) -> Sweep | None:
        if not (row := self._database.execute("SELECT axes, cells FROM sweeps WHERE id = ?", (sweep_id,)).fetchone()):
            return None
        return Sweep(sweep_id, json.loads(row["axes"]), [SweepCell(**cell) for cell in json.loads(row["cells"])])

    def _insert(self, job: Job, order: Order, number: float | None = None, front: bool = False) -> None:
        job.serial = (self._value("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'") or 0) + 1
        if number is None:
            number = min(-job.serial, (self._value(f"SELECT min(number) {QUEUE}") or 0) - 1) if front else job.serial
        job.number = number
        marks = ", ".join("?" * len(COLUMNS))
        self._database.execute(f"INSERT INTO jobs ({', '.join(COLUMNS)}) VALUES ({marks})", _row(job, COLUMNS))
        self._database.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?)", (job.serial, *vars(order).values()))

    def save(self, *jobs: Job) -> None:
        with self._writing() as database:
            statement = f"UPDATE jobs SET {', '.join(f'{name} = ?' for name in CHANGING)} WHERE serial = ?"
            database.executemany(statement, (_row(job, [*CHANGING, "serial"]) for job in jobs))

    def move(self, job: Job, position: int) -> None:
        """Put a queued job after `position` others."""
        others = self._database.execute(
            f"SELECT number, serial {QUEUE} AND serial != ? ORDER BY number, serial", (job.serial,)
        ).fetchall()
        with self._writing() as database:
            ahead = others[:position]
            database.executemany("UPDATE jobs SET number = ? - 1 WHERE serial = ?", map(tuple, ahead))
            job.number = ahead[-1][0] - 0.5 if ahead else others[0][0] - 1 if others else job.number
            database.execute("UPDATE jobs SET number = ? WHERE serial = ?", (job.number, job.serial))

    def forget(self, ids: Iterable[str]) -> None:
        """Remove those that have finished from the history, and each sweep with its last job."""
        with self._writing() as database:
            sweeps = set()
            for job_id in ids:
                sweeps.add(self._value("SELECT sweep FROM jobs WHERE id = ?", job_id))
                database.execute(f"DELETE FROM jobs WHERE id = ? AND {FINAL}", (job_id,))
            is_empty = "NOT EXISTS (SELECT 1 FROM jobs WHERE sweep = sweeps.id)"
            database.executemany(f"DELETE FROM sweeps WHERE id = ? AND {is_empty}", zip(sweeps))

    def set_flag(self, name: str, is_set: bool) -> None:
        with self._writing() as database:
            database.execute("REPLACE INTO flags VALUES (?)" if is_set else "DELETE FROM flags WHERE name = ?", (name,))

    def flag(self, name: str) -> bool:
        return bool(self._value("SELECT count(*) FROM flags WHERE name = ?", name))

    def job(self, job_id: str) -> Job | None:
        return next(self._jobs("FROM jobs WHERE id = ?", job_id), None)

    def with_key(self, key: str) -> Job | None:
        return next(self._jobs("FROM jobs WHERE idempotency_key = ?", key), None)

    def order(self, job: Job) -> Order | None:
        """None if the job has been forgotten since it was read."""
        statement = "SELECT workflow, prompt, outputs, extra, needs FROM orders WHERE serial = ?"
        return Order(*row) if (row := self._database.execute(statement, (job.serial,)).fetchone()) else None

    def queued_needs(self) -> list[tuple[str, float, int, str]]:
        """Each waiting job's id, number, serial and needs."""
        needs = "(SELECT needs FROM orders WHERE orders.serial = jobs.serial)"
        return self._database.execute(f"SELECT id, number, serial, {needs} {QUEUE} ORDER BY number, serial").fetchall()

    def needs_in_temp(self) -> list[str]:
        """Of the jobs, in any state, that read a file in the temporary folder."""
        statement = """SELECT needs FROM orders INDEXED BY orders_reading_temp WHERE instr(needs, '"temp/')"""
        return [row[0] for row in self._database.execute(statement)]

    def queued_numbers(self) -> dict[str, float]:
        return dict(self._database.execute(f"SELECT id, number {QUEUE}"))

    def queued_ids(self) -> list[str]:
        return [row[0] for row in self._database.execute(f"SELECT id {QUEUE} ORDER BY number, serial")]

    def newest(self, state: State | None = None, before: int = 2**63 - 1) -> Iterator[Job]:
        """Each is read when it is asked for, so write nothing meanwhile."""
        condition, values = ("state = ? AND", [state]) if state else ("", [])
        return self._jobs(f"FROM jobs WHERE {condition} serial < ? ORDER BY serial DESC", *values, before)

    def finished_ids(self, limit: int, offset: int | None) -> list[str]:
        """Oldest first: the last `limit` of them, or those from `offset` on."""
        direction = "DESC" if offset is None else "ASC"
        statement = f"SELECT id {HISTORY} ORDER BY serial {direction} LIMIT ? OFFSET ?"
        ids = [row[0] for row in self._database.execute(statement, (limit, offset or 0))]
        return ids[::-1] if offset is None else ids

    def count(self, state: State) -> int:
        return self._value("SELECT count(*) FROM jobs WHERE state = ?", state)

    def _value(self, statement: str, *values: object) -> Any:
        return row[0] if (row := self._database.execute(statement, values).fetchone()) else None

    def _jobs(self, clause: str, *values: object) -> Iterator[Job]:
        return map(_job, self._database.execute(f"SELECT * {clause}", values))

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            with suppress(OSError):
                self._reserve.unlink()
            self._has_reserve = False
            raise Refused("storage_full", f"cannot write to the job database: {error}") from error

    def _keep_reserve(self) -> None:
        try:
            if not self._has_reserve:
                create_file(self._reserve, bytes(RESERVE_BYTES))
                self._has_reserve = True
        except OSError as error:
            raise Refused("storage_full", f"cannot write to {self._reserve.parent}: {error.strerror}") from error


def _row(job: Job, columns: Sequence[str]) -> list[object]:
    return [json.dumps(job.report, default=vars) if name == "report" else getattr(job, name) for name in columns]


def _job(row: sqlite3.Row) -> Job:
    report = json.loads(row["report"])
    report["failure"] = report["failure"] and Failure(**report["failure"])
    report["saved"] = {
        node: Saved(saved["kind"], tuple(SavedFile(**file) for file in saved["files"]), saved.get("name"))
        for node, saved in report["saved"].items()
    }
    return Job(**{**dict(row), "state": State(row["state"]), "report": Report(**report)})
