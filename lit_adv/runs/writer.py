"""Saves images and their records in the background, while the next batch is attacked."""

import io
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from lit_adv.data.images import decode, encode
from lit_adv.runs.folder import RunFolder
from lit_adv.runs.schema import FEATURES, Entry, Record

#: By subfolder, then by the image's id: 8-bit images, or features.
Files = Mapping[str, Mapping[str, Tensor]]


def _png(levels: Tensor) -> bytes:
    # Perturbed images hardly compress, so more effort buys nothing.
    return encode(levels, "PNG", compress_level=1)


def _npy(features: Tensor) -> bytes:
    np.save(file := io.BytesIO(), features.numpy())
    return file.getvalue()


def read_features(content: bytes) -> Tensor:
    return torch.from_numpy(np.load(io.BytesIO(content)))


def read_levels(content: bytes) -> Tensor:
    """A saved image, with the channels that it was saved with."""
    return decode(content, "a saved image", channels=None)


class Writer:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._encoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
        self._committer = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, records: Sequence[Entry], files: Files) -> None:
        """Write the files, and then commit the records."""
        self.wait()
        self._pending = self._committer.submit(self._save, records, files)

    def _save(self, records: Sequence[Entry], files: Files) -> None:
        digests = {record.id: record.files for record in records if isinstance(record, Record)}
        for kind, tensors in files.items():
            contents = self._encoders.map(_npy if kind == FEATURES else _png, tensors.values())
            for name, content in zip(tensors, contents, strict=True):
                digests[name][kind] = self.folder.write_file(kind, name, content)
        self.folder.commit(records)

    def wait(self) -> None:
        """Raise what the last write raised."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        self._committer.shutdown()
        self._encoders.shutdown()
