"""Image data sets in parquet files, as the `datasets` library writes them."""

import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lit_adv.core.errors import InputError, first_line
from lit_adv.data.arrays import as_label, packed
from lit_adv.data.catalog import Catalog, Request
from lit_adv.data.columns import TARGET_CLASSES, image_column, label_column, titled
from lit_adv.data.images import is_stray, name_key
from lit_adv.data.samples import Sample
from lit_adv.data.splits import choose_split, split_in, split_of

_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}.*")
_ROWS_AT_ONCE = 16


def read_parquet(files: Sequence[Path], request: Request) -> Catalog:
    by_split: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        shard = _SHARD.fullmatch(path.stem)
        in_folder = path.parent != request.root and path != request.root and split_of(path.parent.name)
        by_split[path.parent.name if in_folder else shard[1] if shard else split_in(path.stem) or ""].append(path)
    first, *others = (_catalog(path, request) for path in choose_split(by_split, request.split, request.root))
    for other in others:
        if other.names != first.names:
            raise InputError(f"The parquet files in {request.root} have different classes. Name one as --data.root.")
        first.samples += other.samples
    return first


def holds_images(path: Path) -> bool:
    with suppress(InputError), _reading(path):
        return any(_is_file(field.type) for field in pq.read_schema(path))
    return False


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error


def _is_file(kind: pa.DataType) -> bool:
    """The `Image` feature, or a file's bare bytes."""
    if pa.types.is_struct(kind):
        return {"bytes", "path"} <= {field.name for field in kind}
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _nesting(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return 1 + _nesting(kind.value_type) if hasattr(kind, "value_field") else 0


def _catalog(path: Path, request: Request) -> Catalog:
    with _reading(path):
        file = pq.ParquetFile(path)
        kinds = {field.name: field.type for field in file.schema_arrow}
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        classes = {name: each["names"] for name, each in features.items() if name in kinds and "names" in each}
        files = [name for name in kinds if _is_file(kinds[name])]
        images = image_column(files or [name for name in kinds if _nesting(kinds[name]) in (2, 3)], kinds, path)
        aims = titled(kinds, TARGET_CLASSES)
        others = [name for name in kinds if name not in (images, aims)]
        whole = [name for name in others if pa.types.is_integer(kinds[name]) and not _is_index(name)]
        labels = label_column(others, [name for name in classes if name != aims], whole, request.labels, path)
        wanted = [f"{images}.path"] * pa.types.is_struct(kinds[images]) + [name for name in (labels, aims) if name]

        column, samples = _Column(path, path.stat().st_mtime_ns, images), list[Sample]()
        for group in range(file.num_row_groups):
            count = file.metadata.row_group(group).num_rows
            entries: list[Any] = file.read_row_group(group, wanted).to_pylist() if wanted else [{}] * count
            for row, entry in enumerate(entries):
                # The last part alone, because a stored path must not choose where the output goes.
                name = PurePosixPath(name_key((entry.get(images) or {}).get("path") or "").replace(":", "_")).name
                name = f"{path.stem}-{len(samples):06}.png" if not name or is_stray(name) else name
                label, aim = (as_label(entry.get(each), path) for each in (labels, aims))
                samples.append(Sample(name, partial(_image, column, group, row), label, aim))
    return Catalog(samples, request.labels, names=list(classes.get(labels, [])), is_arrays=not files)


def _is_index(name: str) -> bool:
    return bool(re.fullmatch(r"(image_?|img_?)?(id|idx|index)|__index.*|width|height", name.lower()))


@dataclass(frozen=True)
class _Column:
    path: Path
    version: int
    name: str


class _Cursor:
    """Reads on from the last row, because one row group may hold a whole data set."""

    def __init__(self, column: _Column, group: int) -> None:
        self.column, self.group = column, group
        self._start()

    def _start(self) -> None:
        file = pq.ParquetFile(self.column.path, buffer_size=2**20, pre_buffer=False)
        self.batches = file.iter_batches(_ROWS_AT_ONCE, [self.group], [self.column.name], use_threads=False)
        self.first, self.rows = 0, pa.array([])

    def read(self, row: int) -> object:
        if row < self.first:
            self._start()
        while row >= self.first + len(self.rows):
            if (batch := next(self.batches, None)) is None:
                self._start()
                raise OSError("some of its rows are missing.")
            self.first, self.rows = self.first + len(self.rows), batch.column(0)
        return self.rows[row - self.first].as_py()


@lru_cache(maxsize=1)
def _cursor(column: _Column, group: int, _process: int, _thread: int) -> _Cursor:
    return _Cursor(column, group)


def _image(column: _Column, group: int, row: int) -> bytes:
    with _reading(column.path):
        value = _cursor(column, group, os.getpid(), threading.get_ident()).read(row)
    if isinstance(value, list):
        try:
            pixels = np.array(value)
        except ValueError as error:
            raise InputError(f"{column.path} has an image whose rows differ in length.") from error
        return packed(pixels, column.path)
    if isinstance(value, dict) and not value["bytes"] and value["path"]:
        if not (linked := column.path.parent / value["path"]).is_file():
            raise InputError(f"{column.path} holds only the path of the image {value['path']}, which is missing.")
        return linked.read_bytes()
    content = value["bytes"] if isinstance(value, dict) else value
    return content if isinstance(content, bytes) else b""
