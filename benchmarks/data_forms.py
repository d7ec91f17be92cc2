"""Peak memory of a whole run on 1,000 and on 10,000 images, for each form of data, or for those named."""

import gzip
import logging
import os
import pickle
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from lightning.pytorch import Trainer
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from lit_adv import Evaluation, ImageNetSubset, RandomNoise
from lit_adv.data.images import encode

SIDE = 64


def noise(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def labels(count: int) -> np.ndarray:
    return (np.arange(count) % 10).astype(np.uint8)


def folder(root: Path, count: int) -> None:
    for index, image in enumerate(noise(count, SIDE, SIDE, 3)):
        (root / str(index % 10)).mkdir(exist_ok=True)
        Image.fromarray(image).save(root / str(index % 10) / f"{index}.bmp")


def mnist(root: Path, count: int) -> None:
    images = struct.pack(">4I", 0x803, count, 28, 28) + noise(count, 28, 28).tobytes()
    (root / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images, 1))
    (root / "t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels(count).tobytes())


def cifar(root: Path, count: int) -> None:
    (root / "test_batch").write_bytes(pickle.dumps({"data": noise(count, 3072), "labels": labels(count).tolist()}))


def npz(root: Path, count: int) -> None:
    np.savez(root / "data.npz", images=noise(count, SIDE, SIDE, 3), labels=labels(count))


def parquet(root: Path, count: int) -> None:
    """In one row group, which is the hardest case."""
    files = [{"bytes": encode(torch.from_numpy(image), "BMP"), "path": ""} for image in noise(count, 3, SIDE, SIDE)]
    pq.write_table(pa.table({"img": files, "label": labels(count)}), root / "data.parquet")


class Drawn(Dataset[tuple[Tensor, int]]):
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return torch.from_numpy(noise(3, SIDE, SIDE, seed=index)) / 255, index % 10


class Streamed(IterableDataset[tuple[Tensor, int]]):
    def __init__(self, count: int) -> None:
        self.items = Drawn(count)

    def __iter__(self) -> Iterator[tuple[Tensor, int]]:
        return (self.items[index] for index in range(len(self.items)))


def attack(root: Path, dataset: object, out: Path) -> None:
    data = ImageNetSubset.from_dataset(dataset) if dataset is not None else ImageNetSubset(root)
    data.check_labels, data.batch_size = False, 64
    model = nn.Sequential(nn.Conv2d(3, 10, 4, stride=4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    trainer = Trainer(accelerator="cpu", callbacks=[Evaluation(out)], logger=False, enable_progress_bar=False)
    trainer.test(RandomNoise(model), datamodule=data, verbose=False)


def peak_mib(work: Callable[[], None]) -> float:
    """Of a process of its own."""
    if not (child := os.fork()):
        work()
        os._exit(0)
    _, status, usage = os.wait4(child, 0)
    if status:
        raise SystemExit("The run failed.")
    return usage.ru_maxrss / 1024


def measure(write: Callable[[Path, int], None] | None, make: Callable[[int], object] | None, count: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch, "data")).mkdir()
        # The child ends without cleaning up, so its own temporary files go here too.
        tempfile.tempdir = scratch
        if write:
            peak_mib(partial(write, root, count))
        peak = peak_mib(partial(attack, root, make and make(count), Path(scratch, "run")))
    tempfile.tempdir = None
    return peak


def main() -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    files = {write.__name__: (write, None) for write in (folder, mnist, cifar, npz, parquet)}
    objects = {"Dataset": (None, Drawn), "DataLoader of a stream": (None, lambda n: DataLoader(Streamed(n), 64))}
    forms = {**files, **objects}
    for name in sys.argv[1:] or forms:
        write, make = forms[name]
        few, many = (measure(write, make, count) for count in (1_000, 10_000))
        print(f"{name}: {few:.0f} MiB for 1,000 images, {many:.0f} MiB for 10,000", flush=True)


if __name__ == "__main__":
    main()
