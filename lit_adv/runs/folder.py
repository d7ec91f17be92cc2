"""The run folder: its lock, its files, and the records that let a run resume."""

import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lit_adv.core.errors import InputError, RunError
from lit_adv.data.images import RUN_MARKER

FORMAT = 1
RESULTS = "results.json"
_RECORDS, _PROGRESS, _SCRATCH = "records.jsonl", "progress", ".partial"
_OWN_NAMES = ("config.yaml", "images", "baseline", "clean", "samples.csv", "tensorboard", RESULTS, _RECORDS, _PROGRESS)

#: Everything that is known about one image. docs/run-folder.md lists the keys.
Record = dict[str, Any]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock: FileLock | None = None

    def lock(self) -> None:
        """Claim the folder. The system frees the lock when the process ends, however it ends."""
        try:
            if not (self.path / RUN_MARKER).exists():
                for name in _OWN_NAMES:
                    if (self.path / name).exists():
                        raise InputError(f"{self.path} is not a run folder, and its '{name}' would be overwritten.")
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.path / ".lock", timeout=0, thread_local=False)
            self._lock.acquire()
            shutil.rmtree(self.path / _SCRATCH, ignore_errors=True)
            (self.path / _SCRATCH).mkdir(exist_ok=True)
        except Timeout as error:
            raise InputError(f"Another run is using {self.path}. Wait for it, or choose another --out.") from error
        except OSError as error:
            raise InputError(f"Cannot write to the folder {self.path}: {error.strerror}.") from error

    def unlock(self) -> None:
        if self._lock and self._lock.is_locked:
            shutil.rmtree(self.path / _SCRATCH, ignore_errors=True)
            self._lock.release()

    @contextmanager
    def creating(self, name: str) -> Iterator[Path]:
        """A scratch path whose file takes `name` once it is whole."""
        scratch = self.path / _SCRATCH / uuid.uuid4().hex
        try:
            yield scratch
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            scratch.replace(self.path / name)
        except OSError as error:
            raise RunError(
                f"Could not write {self.path / name}: {error.strerror}. The same command resumes the run."
            ) from error

    def write_text(self, name: str, parts: Iterable[str]) -> None:
        with self.creating(name) as path, path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())

    def write_json(self, name: str, value: object) -> None:
        self.write_text(name, json.JSONEncoder(indent=1, allow_nan=False).iterencode(value))

    def read_json(self, name: str) -> dict[str, Any] | None:
        path = self.path / name
        if not path.exists():
            return None
        with _undamaged(path):
            value: dict[str, Any] = json.loads(path.read_bytes())
            if value["format"] > FORMAT:
                raise InputError(f"{path} has format {value['format']}, from a later release. Upgrade lit-adv.")
        return value

    def write_png(self, kind: str, name: str, content: bytes) -> str:
        """Store an image, and return the digest by which `read_png` knows it to be whole."""
        with self.creating(f"{kind}/{name}.png") as path:
            path.write_bytes(content)
        return digest(content)

    def read_png(self, kind: str, record: Record) -> bytes | None:
        """The recorded image, or None if it has gone or changed."""
        path = self.path / kind / f"{record['id']}.png"
        content = path.read_bytes() if path.is_file() else b""
        return content if digest(content) == record["files"][kind] else None

    def commit(self, records: Iterable[Record]) -> None:
        """Mark images as finished. Each rank writes files of its own."""
        self.write_text(f"{_PROGRESS}/{uuid.uuid4().hex}.jsonl", _lines(records))

    def records(self) -> dict[str, Record]:
        return self._read([self.path / _RECORDS, *self._parts()])

    def compact(self) -> dict[str, Record]:
        """Fold the committed parts into one file, and return all records."""
        parts = self._parts()
        records = self._read([self.path / _RECORDS, *parts])
        if parts:
            self.write_text(_RECORDS, _lines(records[name] for name in sorted(records)))
            shutil.rmtree(self.path / _PROGRESS, ignore_errors=True)
        return records

    def _parts(self) -> list[Path]:
        return sorted((self.path / _PROGRESS).glob("*.jsonl"))

    @staticmethod
    def _read(paths: list[Path]) -> dict[str, Record]:
        records = {}
        for path in filter(Path.exists, paths):
            with _undamaged(path), path.open(encoding="utf-8") as file:
                for line in file:
                    record = json.loads(line, object_pairs_hook=_with_shared_keys)
                    records[record["id"]] = record
        return records


def _with_shared_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Every record repeats the same keys, which would otherwise be most of its memory.
    return {sys.intern(key): value for key, value in pairs}


def _lines(records: Iterable[Record]) -> Iterator[str]:
    return (json.dumps(record, separators=(",", ":"), allow_nan=False) + "\n" for record in records)


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by lit-adv.") from error
