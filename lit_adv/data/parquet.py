"""Hugging Face image datasets in parquet files."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from lit_adv.core.errors import InputError, first_line
from lit_adv.data.images import is_stray, name_key
from lit_adv.data.samples import Sample


def parquet_samples(files: list[Path]) -> Iterator[Sample]:
    for path in files:
        try:
            yield from _samples(path)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {path}: {first_line(error)}") from error


def _samples(path: Path) -> Iterator[Sample]:
    file = pq.ParquetFile(path)
    if not {"image.bytes", "image.path"} <= {column.path for column in file.schema}:
        raise InputError(f"{path} needs an 'image' column of bytes and path; it has {file.schema_arrow.names}.")
    version, number = path.stat().st_mtime_ns, 0
    for group in range(file.num_row_groups):
        for row, entry in enumerate(file.read_row_group(group, ["image.path", "label"]).to_pylist()):
            # The last part alone, because a stored path must not choose where the output goes.
            name = PurePosixPath(name_key(entry["image"]["path"] or "").replace(":", "_")).name
            name = f"{path.stem}-{number:06}.png" if not name or is_stray(name) else name
            label = entry.get("label")
            yield Sample(name, partial(_image, path, version, group, row), None if label == -1 else label)
            number += 1


def _image(path: Path, version: int, group: int, row: int) -> bytes:
    return _row_group(path, version, group)[row]["bytes"].as_py() or b""


@lru_cache(maxsize=1)
def _row_group(path: Path, version: int, group: int) -> pa.ChunkedArray:
    return pq.ParquetFile(path).read_row_group(group, ["image"]).column(0)
