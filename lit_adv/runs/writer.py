"""Saves images and their records in the background, while the next batch is attacked."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from torch import Tensor

from lit_adv.data.images import decode, encode
from lit_adv.runs.folder import RunFolder
from lit_adv.runs.schema import Entry, Record


def _png(levels: Tensor) -> bytes:
    # Perturbed images hardly compress, so more effort buys nothing.
    return encode(levels, "PNG", compress_level=1)


def read_levels(content: bytes) -> Tensor:
    """A saved image, with the channels that it was saved with."""
    return decode(content, "a saved image", channels=None)


class Writer:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._encoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
        self._committer = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, records: Sequence[Entry], images: Mapping[str, Tensor]) -> None:
        """Write 8-bit `images` into the subfolders that they are keyed by, and then commit the records."""
        self.wait()
        self._pending = self._committer.submit(self._save, records, images)

    def _save(self, records: Sequence[Entry], images: Mapping[str, Tensor]) -> None:
        for kind, levels in images.items():
            for record, content in zip(records, self._encoders.map(_png, levels), strict=False):
                assert isinstance(record, Record)
                record.files[kind] = self.folder.write_png(kind, record.id, content)
        self.folder.commit(records)

    def wait(self) -> None:
        """Raise what the last write raised."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        self._committer.shutdown()
        self._encoders.shutdown()
