"""Data that is not a folder of images."""

import gc
import gzip
import os
import pickle
import struct
import tempfile

import datasets
import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import LightningDataModule, Trainer
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, SubsetRandomSampler, TensorDataset

from lit_adv import FGSM, Evaluation, ImageNetSubset, InputError
from lit_adv.data import items
from lit_adv.data.given import as_data_module
from tests.data.layouts import everything, lay_out
from tests.support import NIPS, Net, contents, pictures, results

IMAGES, LABELS = pictures(6, 32), [0, 2, 1, 2, 0, 1]
LEVELS = (IMAGES * 255).round().byte().numpy()
PHOTOS = [Image.fromarray(image.transpose(1, 2, 0)) for image in LEVELS]
NAMES = ["dog", "cat", "ant"]


def assert_whole(data, images=IMAGES, labels=LABELS):
    found = everything(data)
    assert torch.equal(found[0], images) and found[1] == labels


def write_mnist(folder, split="t10k", suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    pack = gzip.compress if suffix else bytes
    header = struct.pack(">4I", 0x803, 6, 32, 32)
    (folder / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(struct.pack(">2I", 0x801, 6) + bytes(LABELS)))
    (path := folder / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(header + LEVELS[:, 0].tobytes()))
    return path


def write_cifar(folder, name="test_batch", meta="batches.meta", key="label", protocol=2):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / meta).write_bytes(pickle.dumps({f"{key}_names": NAMES}, protocol))
    batch = {"data": LEVELS.reshape(6, -1), f"{key}s": LABELS, "coarse_labels": [0] * 6, "batch_label": "testing"}
    (folder / name).write_bytes(pickle.dumps(batch, protocol))
    return folder / name


def write_npz(folder):
    np.savez_compressed(folder / "data.npz", images=LEVELS, labels=LABELS)
    return folder / "data.npz"


def write_parquet(folder, name="test-00000-of-00001", columns=None, **features):
    table = datasets.Dataset.from_dict(columns or {"img": PHOTOS, "labels": LABELS})
    for column, feature in features.items():
        table = table.cast_column(column, feature)
    table.to_parquet(folder / f"{name}.parquet", batch_size=4)
    return folder / f"{name}.parquet"


def test_mnist_as_torchvision_stores_it(tmp_path):
    for split, suffix in (("t10k", ""), ("t10k", ".gz"), ("train", "")):
        write_mnist(tmp_path / "FashionMNIST" / "raw", split, suffix)
    theirs = torchvision.datasets.FashionMNIST(tmp_path, train=False)
    assert_whole(data := ImageNetSubset(tmp_path), theirs.data[:, None] / 255, theirs.targets.tolist())
    assert data.catalog.names == theirs.classes
    assert_whole(as_data_module(theirs), IMAGES[:, :1])
    write_cifar(tmp_path / "cifar-10-batches-py")
    with pytest.raises(InputError, match=r"several data sets.*FashionMNIST.*cifar-10"):
        everything(ImageNetSubset(tmp_path))


@pytest.mark.skipif(not NIPS.exists(), reason="needs MNIST")
def test_the_real_mnist():
    images, labels = everything(ImageNetSubset(NIPS.parent / "robust", limit=20))
    assert images.shape == (20, 1, 28, 28) and sorted(labels) == sorted([*range(10)] * 2)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("files", [("test_batch", "batches.meta", "label"), ("test", "meta", "fine_label")])
def test_cifar_as_torchvision_stores_it(tmp_path, files, protocol):
    write_cifar(tmp_path / "cifar", *files, protocol)
    assert_whole(data := ImageNetSubset(tmp_path))
    assert data.catalog.names == NAMES


def test_cifar_as_python_2_pickled_it(tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x06M\x00\x0c\x86"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
    ) + struct.pack("<I", LEVELS.size)
    labels = b"U\x06labels](" + b"".join(b"K" + bytes([label]) for label in LABELS) + b"e"
    (tmp_path / "test_batch").write_bytes(b"\x80\x02}(U\x04data" + array + LEVELS.tobytes() + b"tb" + labels + b"u.")
    assert_whole(ImageNetSubset(tmp_path))


class Marker:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_in_a_pickle_runs(tmp_path):
    marker = Marker(tmp_path / "ran")
    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": marker}))
    np.savez(tmp_path / "a.npz", images=LEVELS, labels=np.array([marker] * 6))
    for name in ("test_batch", "a.npz"):
        with pytest.raises(InputError, match="never"):
            everything(ImageNetSubset(tmp_path / name))
    assert not (tmp_path / "ran").exists()


@given(
    keys=st.sampled_from(
        [("images", "labels"), ("X", "y"), ("arr_0", "arr_1"), ("x_test", "y_test"), ("scans", "label")]
    ),
    pixels=st.sampled_from([LEVELS, LEVELS.astype(int), LEVELS.astype(">f4"), IMAGES.numpy(), IMAGES.half().numpy()]),
    layout=st.sampled_from([np.asarray, np.asfortranarray, lambda images: images.transpose(0, 2, 3, 1)]),
    labels=st.sampled_from([np.uint8(LABELS), np.float32(LABELS)[:, None], np.eye(3)[LABELS], np.array([*"acbcab"])]),
    save=st.sampled_from([np.savez, np.savez_compressed]),
)
def test_arrays_as_people_save_them(tmp_path_factory, keys, pixels, layout, labels, save):
    training = {"x_train": pixels[:2], "y_train": labels[:2]} if "x_test" in keys else {}
    save(path := tmp_path_factory.getbasetemp() / "a.npz", **training, **{keys[0]: layout(pixels), keys[1]: labels})
    assert_whole(ImageNetSubset(path))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES.numpy() * 4 - 2}, "Leave out any normalisation"),
        ({"x": IMAGES.numpy() * 4}, "Leave out any normalisation"),
        ({"x": IMAGES.numpy() * np.nan}, "spans"),
        ({"x": LEVELS.reshape(6, -1)}, r"no images; it has x \(6, 3072\)"),
        ({"x": LEVELS, "y": LABELS[:5]}, "6 images and 5 labels"),
        ({"x": LEVELS, "y": np.ones((6, 3))}, "one class"),
        ({"x": LEVELS, "digit": LABELS}, r"digit.*--data\.labels"),
        ({"clean": LEVELS, "noisy": LEVELS}, "images in clean, noisy"),
    ],
)
def test_unclear_arrays_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        everything(ImageNetSubset(tmp_path))


def test_a_spool_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    data = ImageNetSubset(write_npz(tmp_path))
    assert_whole(pickle.loads(pickle.dumps(data)) if data.catalog else data)
    assert len(list(tmp_path.iterdir())) == 2
    del data
    gc.collect()
    assert len(list(tmp_path.iterdir())) == 1


CLASSES = datasets.ClassLabel(names=NAMES)


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        ({"img": PHOTOS, "labels": LABELS}, {}),
        ({"id": [*range(6)], "scan": PHOTOS, "animal": LABELS, "age": [3] * 6}, {"animal": CLASSES}),
        (
            {"img": PHOTOS, "coarse_label": [0] * 6, "fine_label": LABELS},
            dict.fromkeys(("coarse_label", "fine_label"), CLASSES),
        ),
        ({"mask": PHOTOS[::-1], "image": PHOTOS, "class": [*"acbcab"]}, {}),
        ({"pixels": LEVELS.tolist(), "y": LABELS}, {"pixels": datasets.Array3D((3, 32, 32), "uint8")}),
        ({"pixels": IMAGES.tolist(), "y": np.eye(3)[LABELS].tolist()}, {}),
    ],
)
def test_parquet_by_its_own_schema(tmp_path, columns, features):
    data = ImageNetSubset(write_parquet(tmp_path, columns=columns, **features), size=32)
    assert_whole(data)
    assert data.catalog.names == (NAMES if CLASSES in features.values() else [])
    dataset = data.dataset((3, 32, 32))
    assert all(torch.equal(dataset[row][1] / 255, IMAGES[row]) for row in (5, 1, 0, 3, 3))


def test_parquet_that_holds_only_paths(tmp_path):
    paths = [str(tmp_path / f"{index}.png") for index in range(6)]
    for photo, path in zip(PHOTOS, paths, strict=True):
        photo.save(path)
    table = write_parquet(tmp_path, columns={"image": paths, "label": LABELS}, image=datasets.Image())
    assert_whole(ImageNetSubset(table, size=32))
    with pytest.raises(InputError, match=r"both .*parquet and loose images"):
        everything(ImageNetSubset(tmp_path))


def test_parquets_columns_splits_and_classes_can_be_chosen(tmp_path):
    columns = {"image": PHOTOS, "kind": LABELS, "colour": [1] * 6}
    for name in ("train-00000-of-00001", "validation-00000-of-00002", "validation-00001-of-00002"):
        write_parquet(tmp_path, name, columns, kind=CLASSES, colour=CLASSES)
    for options, cause in (({}, "splits train, validation"), ({"split": "val"}, "which of kind, colour")):
        with pytest.raises(InputError, match=cause):
            everything(ImageNetSubset(tmp_path, **options))
    data = ImageNetSubset(tmp_path, "kind", size=32, split="val", classes=sorted(NAMES))
    assert_whole(data, IMAGES.repeat(2, 1, 1, 1), [2 - label for label in LABELS] * 2)


def gzipped_mnist(folder):
    return write_mnist(folder, suffix=".gz")


@pytest.mark.parametrize("write", [write_mnist, gzipped_mnist, write_cifar, write_npz, write_parquet])
def test_a_broken_file_gets_one_error_and_loses_nothing(tmp_path, write):
    def run():
        evaluation = Evaluation(tmp_path / "out")
        trainer = Trainer(accelerator="cpu", callbacks=[evaluation], logger=False, enable_progress_bar=False)
        trainer.test(
            FGSM(Net(classes=10 if "mnist" in write.__name__ else 3)),
            ImageNetSubset(path.parent, check_labels=False),
            verbose=False,
        )

    (tmp_path / "data").mkdir()
    whole = (path := write(tmp_path / "data")).read_bytes()
    run()
    finished = contents(tmp_path / "out")
    for broken in (b"", whole[:10], whole[: len(whole) // 2], whole[:-9], b"<html>Not found</html>"):
        path.write_bytes(broken)
        with pytest.raises(InputError, match=f"^Cannot read {path}: [^\n]+$"):
            run()
        assert contents(tmp_path / "out") == finished


@pytest.mark.parametrize("write", [write_mnist, gzipped_mnist, write_cifar, write_npz, write_parquet])
def test_any_damage_gives_images_or_an_input_error(tmp_path, write):
    whole, generator, refused = (path := write(tmp_path)).read_bytes(), np.random.default_rng(0), 0
    for place in (*generator.integers(0, 160, 25), *generator.integers(-900, 0, 25)):
        damaged = bytearray(whole)
        damaged[place] ^= int(generator.integers(1, 256))
        path.write_bytes(damaged)
        try:
            list(ImageNetSubset(tmp_path, size=12).test_dataloader())
        except InputError:
            refused += 1
    assert refused


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Module(LightningDataModule):
    def test_dataloader(self):
        return [DataLoader(PAIRS, 4)]


def as_tensors(rows):
    images = [torchvision.transforms.functional.to_tensor(photo) for photo, _ in rows]
    return {"pixel_values": torch.stack(images), "labels": torch.tensor([label for _, label in rows])}


PAIRS = TensorDataset(IMAGES, torch.tensor(LABELS))
DICTS = [{"path": "a.png", "image": image, "label": label} for image, label in PAIRS]
GIVEN = {
    "dataset": PAIRS,
    "photos with paths": [*zip(PHOTOS, LABELS, "abcdef", strict=True)],
    "levels, one-hot": [*zip(LEVELS.transpose(0, 2, 3, 1), np.eye(3)[LABELS], strict=True)],
    "shuffled, dropping": DataLoader(PAIRS, 4, shuffle=True, drop_last=True),
    "dicts": DataLoader(DICTS, 4),
    "own collate": DataLoader([*zip(PHOTOS, LABELS, strict=True)], 4, shuffle=True, collate_fn=as_tensors),
    "stream": Stream(DICTS),
    "stream loader": DataLoader(Stream(PAIRS), 4),
    "ready batches": DataLoader([PAIRS[:4], PAIRS[4:]], None),
    "generator": (pair for pair in PAIRS),
    "datasets": datasets.Dataset.from_dict({"img": PHOTOS, "label": LABELS}),
    "data module": Module(),
}


@pytest.mark.parametrize("name", GIVEN)
def test_whatever_python_holds(name):
    assert_whole(as_data_module(GIVEN[name]))


def test_a_samplers_subset_keeps_its_indices_as_names():
    data = as_data_module(DataLoader(PAIRS, 2, sampler=SubsetRandomSampler([4, 1, 3])))
    assert_whole(data, IMAGES[[1, 3, 4]], [2, 2, 0])
    assert [sample.id for sample in data.samples] == ["00001", "00003", "00004"]


def test_an_image_folder_of_wnids_keeps_imagenets_indices(tmp_path):
    folder = torchvision.datasets.ImageFolder(lay_out(tmp_path, "n01440764/a.png", "n02102040/b.png"))
    data = as_data_module(Subset(folder, [1]))
    assert [data.dataset((3, 12, 12), outputs).labels for outputs in (1000, 2)] == [[217], [1]]


class Faulty(torch.utils.data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.item(index)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (Faulty(lambda index: (IMAGES[index], 1 // (2 - index))), "Cannot read item 2 of the dataset: .*zero"),
        (Faulty(lambda index: torch.rand(3, 12, 12)), "random transform"),
        (TensorDataset(IMAGES * 2 - 1), "Leave out any normalisation"),
        ([{"image": IMAGES[0], "digit": 3}], "digit"),
        (Stream(iter(lambda: IMAGES[0], None)), "over the limit of 9 images"),
        ([DataLoader(PAIRS)] * 2, "one DataLoader"),
        ([], "no images"),
    ],
)
def test_a_faulty_dataset_is_named(given, cause, monkeypatch):
    monkeypatch.setattr(items, "MAX_STREAM", 9)
    with pytest.raises(InputError, match=cause):
        assert as_data_module(given).digests


def test_a_trainer_takes_them_with_and_without_evaluation(tmp_path):
    def run(name, *callbacks):
        trainer = Trainer(accelerator="cpu", callbacks=list(callbacks), logger=False, enable_progress_bar=False)
        (metrics,) = trainer.test(FGSM(Net(classes=3), eps=0.3), GIVEN[name], verbose=False)
        return metrics["clean_accuracy"], metrics["accuracy"]

    assert run("dicts") == run("dataset") == run("shuffled, dropping", Evaluation(tmp_path))
    images = contents(tmp_path / "images")
    assert run("stream loader", Evaluation(tmp_path)) == run("data module", Evaluation(tmp_path)) == run("dicts")
    assert contents(tmp_path / "images") == images and results(tmp_path)["images"] == len(images) == 6
