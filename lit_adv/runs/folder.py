"""The run folder: its lock, its files, and the records that let a run resume."""

import hashlib
import json
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from lit_adv.core.errors import InputError, RunError
from lit_adv.core.files import RUN_MARKER
from lit_adv.runs.migrations import Stored, manifest_from, results_from
from lit_adv.runs.results import Results
from lit_adv.runs.schema import FEATURES, Entry, Manifest, Record

RESULTS = "results.json"
_RECORDS, _PROGRESS, _SCRATCH, _LOCK = "records.jsonl", "progress", ".lit-adv-partial", ".lock"
_OWN_NAMES: tuple[str, ...] = (
    "config.yaml",
    "images",
    "baseline",
    "clean",
    "samples.csv",
    "tensorboard",
    RESULTS,
    _RECORDS,
    _PROGRESS,
)
_OWN_NAMES += ("audit.json", "report.html", "checks.json", FEATURES)
#: The names that we make up. No other file is ever deleted.
_UUID = "[0-9a-f]" * 32
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)
T = TypeVar("T")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def manifest_digest(manifest: Manifest) -> str:
    return digest(json.dumps(manifest.model_dump(), sort_keys=True).encode())


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock: FileLock | None = None

    def lock(self) -> None:
        """Claim the folder. The system frees the lock when the process ends, however it ends."""
        try:
            if not (self.path / RUN_MARKER).exists():
                self._refuse_to_overwrite()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.path / _LOCK, timeout=0, thread_local=False)
            self._lock.acquire()
            _remove((self.path / _SCRATCH).glob(_UUID), self.path / _SCRATCH)
            (self.path / _SCRATCH).mkdir(exist_ok=True)
        except Timeout as error:
            raise InputError(f"Another run is using {self.path}. Wait for it, or choose another --out.") from error
        except OSError as error:
            raise InputError(f"Cannot write to the folder {self.path}: {error.strerror}.") from error

    def _refuse_to_overwrite(self) -> None:
        # Our lock is empty, and taking one empties the file.
        foreign_lock = (self.path / _LOCK).exists() and (self.path / _LOCK).stat().st_size > 0
        for name in (*_OWN_NAMES, *[_LOCK] * foreign_lock):
            if (self.path / name).exists():
                raise InputError(f"{self.path} is not a run folder, and its '{name}' would be overwritten.")

    def unlock(self) -> None:
        if self._lock and self._lock.is_locked:
            _remove((self.path / _SCRATCH).glob(_UUID), self.path / _SCRATCH)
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

    def manifest(self) -> Manifest | None:
        return self._read_json(RUN_MARKER, manifest_from)

    def results(self) -> Results | None:
        """The summary of the latest command that was completed, if it still holds."""
        return self._read_json(RESULTS, results_from)

    def withdraw_results(self) -> None:
        (self.path / RESULTS).unlink(missing_ok=True)

    def _read_json(self, name: str, migrated: Callable[[Stored, Path], T]) -> T | None:
        path = self.path / name
        if not path.exists():
            return None
        with _undamaged(path):
            return migrated(json.loads(path.read_bytes()), path)

    def write_file(self, kind: str, name: str, content: bytes) -> str:
        """Store an image or its features, and return the digest by which `read_png` knows it to be whole."""
        with self.creating(_file_name(kind, name)) as path:
            path.write_bytes(content)
        return digest(content)

    def read_png(self, kind: str, record: Record) -> bytes | None:
        """The recorded image or features, or None if the file has gone or changed."""
        path = self.path / _file_name(kind, record.id)
        content = path.read_bytes() if path.is_file() else b""
        return content if digest(content) == record.files.get(kind) else None

    def commit(self, entries: Iterable[Entry]) -> None:
        """Mark images as finished. Each rank writes files of its own."""
        self.write_text(f"{_PROGRESS}/{uuid.uuid4().hex}.jsonl", _lines(entries))

    def entries(self) -> dict[str, Entry]:
        entries = {}
        for path in filter(Path.exists, [self.path / _RECORDS, *self._parts()]):
            with _undamaged(path), path.open(encoding="utf-8") as file:
                for line in file:
                    entry = _ENTRY.validate_python(json.loads(line, object_pairs_hook=_with_shared_keys))
                    entries[entry.id] = entry
        return entries

    def records(self) -> dict[str, Record]:
        """Those of the finished images."""
        return {name: entry for name, entry in self.entries().items() if isinstance(entry, Record)}

    def compact(self) -> dict[str, Entry]:
        """Fold the committed parts into one file, and return all entries."""
        entries = self.entries()
        if self._parts():
            self.replace_entries(entries)
        return entries

    def replace_entries(self, entries: dict[str, Entry]) -> None:
        self.write_text(_RECORDS, _lines(entries[name] for name in sorted(entries)))
        _remove(self._parts(), self.path / _PROGRESS)

    def _parts(self) -> list[Path]:
        return sorted((self.path / _PROGRESS).glob(f"{_UUID}.jsonl"))


def _file_name(kind: str, name: str) -> str:
    return f"{kind}/{name}.{'npy' if kind == FEATURES else 'png'}"


def _remove(files: Iterable[Path], folder: Path) -> None:
    """The files, and then their folder if nothing else is in it."""
    for file in list(files):
        file.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _with_shared_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    # Every record repeats the same keys, which would otherwise be most of its memory.
    return {sys.intern(key): value for key, value in pairs}


def _lines(entries: Iterable[Entry]) -> Iterator[str]:
    for entry in entries:
        stored = _ENTRY.dump_python(entry, exclude_defaults=True)
        yield json.dumps(stored, separators=(",", ":"), allow_nan=False) + "\n"


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError, ValidationError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by lit-adv.") from error
