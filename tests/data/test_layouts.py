import io
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from lit_adv import FGSM, ImageNetSubset, InputError
from lit_adv.attacks.label_check import check_labels
from lit_adv.attacks.task import bind
from tests.support import Net, pictures, save

CPU = torch.device("cpu")


def lay_out(root, *names, **texts):
    for name, image in zip(names, pictures(len(names), 12), strict=True):
        save(image, root / name)
    for name, text in texts.items():
        (root / ".".join(name.rsplit("_", 1))).write_text(text, encoding="utf-8")
    return root


def labels_of(root, classes=1000, **options):
    data = ImageNetSubset(root, size=12, check_labels=False, **options)
    dataset = bind(FGSM(Net(classes=classes)), data, [], CPU).dataset
    return {sample.id: label for sample, label in zip(dataset.samples, dataset.labels, strict=True)}


def test_wnid_folders_keep_imagenets_indices(tmp_path):
    lay_out(tmp_path, "val/n02102040/a.JPEG", "val/n01440764/b.JPEG")
    assert labels_of(tmp_path) == {"val/n01440764/b": 0, "val/n02102040/a": 217}
    assert labels_of(tmp_path / "val", classes=2) == {"n01440764/b": 0, "n02102040/a": 1}


def test_imagenets_class_names_keep_its_indices_unless_ambiguous(tmp_path):
    lay_out(tmp_path, "Golden_Retriever/a.png", "bagel/b.png")
    assert labels_of(tmp_path) == {"Golden_Retriever/a": 207, "bagel/b": 931}
    assert labels_of(tmp_path, classes=2) == {"Golden_Retriever/a": 0, "bagel/b": 1}
    with pytest.raises(InputError, match="'crane' is ambiguous"):
        labels_of(lay_out(tmp_path, "crane/c.png"))


def test_numeric_folders_are_their_own_index(tmp_path):
    assert labels_of(lay_out(tmp_path, "2/a.png", "10/b.png", "999/c.png")) == {"2/a": 2, "10/b": 10, "999/c": 999}


def test_wnid_in_the_name(tmp_path):
    lay_out(tmp_path, "n02102040_springer.JPEG", "ILSVRC2012_val_00000293_n01440764.JPEG")
    assert sorted(labels_of(tmp_path).values()) == [0, 217]


def test_kaggle(tmp_path):
    text = "ImageId,PredictionString\nILSVRC2012_val_1,n02102040 85 1 499 272 \nILSVRC2012_val_2,n01440764\n"
    lay_out(tmp_path, "ILSVRC2012_val_1.JPEG", "ILSVRC2012_val_2.JPEG", LOC_val_solution_csv=text)
    assert list(labels_of(tmp_path).values()) == [217, 0]


def test_caffe_list_beside_the_folder_keeps_its_first_row(tmp_path):
    lay_out(tmp_path, "val/a 1.JPEG", "val/b.JPEG", val_txt="a 1.JPEG 65\nb.JPEG 970\n")
    assert (
        labels_of(tmp_path / "val") == labels_of(tmp_path / "val", labels=tmp_path / "val.txt") == {"a 1": 65, "b": 970}
    )


def test_nips_2017(tmp_path):
    text = 'ImageId,Author,TrueLabel,TargetClass\n12e4,"Doe, J.",1000,1\n0012,x,1,7\n'
    lay_out(tmp_path, "images/12e4.png", "images/0012.png", images_csv=text)
    assert labels_of(tmp_path) == labels_of(tmp_path / "images") == {"0012": 0, "12e4": 999}
    assert ImageNetSubset(tmp_path).dataset(12).target_classes == [6, 0]


def test_val_rs_is_one_based(tmp_path):
    assert labels_of(lay_out(tmp_path, "a.png", val_rs_csv="filename,label\na.png,66\n")) == {"a": 65}


def test_transferattack_is_zero_based_unless_told(tmp_path):
    lay_out(tmp_path, "images/a.png", labels_csv="filename,label,targeted_label\na.png,66,3\n")
    assert (labels_of(tmp_path), labels_of(tmp_path, label_base=1)) == ({"a": 66}, {"a": 65})
    assert ImageNetSubset(tmp_path).dataset(12).target_classes == [3]


def test_ta_bench(tmp_path):
    lay_out(tmp_path, "a.JPEG", selected_csv="class_index,class,image_name\n217,n02102040,a.JPEG\n")
    assert labels_of(tmp_path) == {"a": 217}


def test_parquet_with_an_unlabelled_row_and_hostile_paths(tmp_path):
    rows = []
    for shade, (path, label) in enumerate([("../../a.JPEG", 5), (None, -1), ("/etc/a.JPEG", 999)]):
        Image.new("RGB", (12, 12), (shade, 0, 0)).save(buffer := io.BytesIO(), "PNG")
        rows.append({"image": {"bytes": buffer.getvalue(), "path": path}, "label": label})
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "val.parquet", row_group_size=2)
    assert labels_of(tmp_path) == {"a.JPEG": 5, "val-000001": -1, "a.JPEG~2": 999}
    batch = next(iter(ImageNetSubset(tmp_path / "val.parquet", size=12).test_dataloader()))
    assert (batch.images[:, 0, 0, 0] * 255).round().tolist() == [0, 1, 2]


def test_devkit_ground_truth_is_refused(tmp_path):
    lay_out(tmp_path, "1.png", "2.png", "3.png", ILSVRC2012_validation_ground_truth_txt="490\n361\n171\n")
    with pytest.raises(InputError, match=r"another order.*LOC_val_solution\.csv"):
        labels_of(tmp_path)


def test_a_folder_of_photos_has_no_labels_and_strays_are_ignored(tmp_path):
    lay_out(
        tmp_path, "été 1.PNG", ".hidden/a.png", "__MACOSX/b.png", "runs/old/images/c.png", README_txt="Shot in 2020\n"
    )
    for stray in ("._été 1.PNG", ".DS_Store", "Thumbs.db", "runs/old/run.json", "~$labels.csv"):
        (tmp_path / stray).write_bytes(b"\0")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert labels_of(tmp_path) == {"été 1": -1}


def test_own_classes_need_a_head_of_their_number(tmp_path):
    lay_out(tmp_path, "dog/a.png", "cat/b.png", "cat/more/c.png")
    assert labels_of(tmp_path, classes=2) == {"cat/b": 0, "cat/more/c": 0, "dog/a": 1}
    with pytest.raises(InputError, match=r"2 classes.*1000 outputs"):
        labels_of(tmp_path)
    assert set(labels_of(tmp_path, labels="predicted").values()) == {-1}


def test_rows_are_joined_by_name(tmp_path):
    accented = unicodedata.normalize("NFD", "é.png")
    text = "filename,label\n10.png,3\nC:\\data\\é.png,4\n1.PNG,1\n2,2\n"
    lay_out(tmp_path, "1.png", "2.png", "10.png", accented, labels_csv=text)
    assert list(labels_of(tmp_path).values()) == [1, 3, 2, 4]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.png,1\n", "no label for b.png"),
        ("a.png,1\nb.png,2\nc.png,3\n", r"missing: 'c.png' \(line 4\)"),
        ("a.png,1\nb.png,2\na.png,1\n", "twice, on lines 2 and 4"),
        ("../a.png,1\nb.png,2\n", "missing: '../a.png'"),
        ("a.png,1\nb.png,\n", "line 3: the label is missing"),
        ("a.png,1\nb.png,1000\n", "--data.label_base 1"),
        ("a.png,1\nb.png,-1\n", "b.png has class -1"),
        ("a.png,1\nb.png,2.5\n", "mix class numbers with 2.5"),
    ],
)
def test_faulty_rows_are_named(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        labels_of(lay_out(tmp_path, "a.png", "b.png", labels_csv="filename,label\n" + rows))


def test_partial_takes_what_is_both_listed_and_present(tmp_path):
    lay_out(tmp_path, "a.png", "b.png", labels_csv="filename,label\nb.png,2\nc.png,3\n")
    assert labels_of(tmp_path, partial=True) == {"b": 2}


def test_a_table_that_cannot_be_read_is_not_taken_for_no_labels(tmp_path):
    with pytest.raises(InputError, match="Found no labels"):
        labels_of(lay_out(tmp_path, "a.png", mine_csv="picture,animal\n"))


def test_two_label_files_are_ambiguous(tmp_path):
    lay_out(tmp_path, "a.png", one_csv="filename,label\na.png,1\n", two_csv="filename,label\na.png,2\n")
    with pytest.raises(InputError, match=r"--data\.labels"):
        labels_of(tmp_path)


def test_two_inputs_never_share_an_output_name(tmp_path):
    ids = labels_of(lay_out(tmp_path, "a.png", "a.jpg", "A.jpg", "a.jpg.png", "b.png"))
    assert len({name.casefold() for name in ids}) == 5 and "b" in ids


def test_limit_is_seeded_balanced_and_nested(tmp_path):
    lay_out(tmp_path, *(f"{label}/{number}.png" for label, count in enumerate([20, 3, 3]) for number in range(count)))
    six = labels_of(tmp_path, limit=6)
    assert sorted(six.values()) == [0, 0, 1, 1, 2, 2]
    assert six == labels_of(tmp_path, limit=6) != labels_of(tmp_path, limit=6, seed=1)
    assert six.keys() < labels_of(tmp_path, limit=10).keys()


def simulated(count, classes, accuracy):
    """A model that is right on some images, and ranks the true class fairly high on the others."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(1, classes - 1, (count,), generator=generator)
    logits = torch.randn(count, classes, generator=generator)
    logits[range(count), labels] += torch.where(torch.arange(count) < accuracy * count, 10, 1.5)
    return logits, labels


@pytest.mark.parametrize("count", [2, 8, 128])
def test_shifted_labels_name_the_option_that_mends_them(count):
    logits, labels = simulated(count, 1000, 0.8)
    with pytest.raises(InputError, match=r"--data\.label_base 1"):
        check_labels(logits, labels + 1, "model", base=0)
    with pytest.raises(InputError, match=r"--data\.label_base 0"):
        check_labels(logits, labels - 1, "model", base=1)


@pytest.mark.parametrize(("count", "classes"), [(8, 1000), (128, 1000), (128, 10)])
def test_unrelated_labels_are_refused_but_a_weak_model_is_not(count, classes):
    logits, labels = simulated(count, classes, 0.1)
    check_labels(logits, labels, "model", base=0)
    with pytest.raises(InputError, match="near chance"):
        check_labels(logits, labels.roll(1), "model", base=0)
