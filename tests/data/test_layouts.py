import io
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lit_adv import ImageNetSubset, InputError
from tests.data.layouts import labels_of, lay_out, task_of
from tests.support import Net


def test_wnid_folders_keep_imagenets_indices(tmp_path):
    lay_out(tmp_path, "val/n02102040/a.JPEG", "val/n01440764/b.JPEG")
    assert labels_of(tmp_path) == {"val/n01440764/b": 0, "val/n02102040/a": 217}
    assert labels_of(tmp_path / "val", outputs=2) == {"n01440764/b": 0, "n02102040/a": 1}


def test_imagenets_class_names_keep_its_indices_unless_ambiguous(tmp_path):
    lay_out(tmp_path, "Golden_Retriever/a.png", "bagel/b.png")
    assert labels_of(tmp_path) == {"Golden_Retriever/a": 207, "bagel/b": 931}
    assert labels_of(tmp_path, outputs=2) == {"Golden_Retriever/a": 0, "bagel/b": 1}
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
    assert ImageNetSubset(tmp_path).dataset((3, 12, 12), 1000).target_classes == [6, 0]


def test_val_rs_is_one_based(tmp_path):
    assert labels_of(lay_out(tmp_path, "a.png", val_rs_csv="filename,label\na.png,66\n")) == {"a": 65}


def test_transferattack_is_zero_based_unless_told(tmp_path):
    lay_out(tmp_path, "images/a.png", labels_csv="filename,label,targeted_label\na.png,66,3\n")
    assert (labels_of(tmp_path), labels_of(tmp_path, label_base=1)) == ({"a": 66}, {"a": 65})
    assert ImageNetSubset(tmp_path).dataset((3, 12, 12), 1000).target_classes == [3]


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


def test_own_classes_are_numbered_in_sorted_order(tmp_path):
    lay_out(tmp_path, "dog/a.png", "cat/b.png", "cat/more/c.png")
    assert labels_of(tmp_path, outputs=2) == {"cat/b": 0, "cat/more/c": 0, "dog/a": 1}
    with pytest.raises(InputError, match=r"2 classes.*Net has 3 outputs.*--data\.classes"):
        task_of(ImageNetSubset(tmp_path), Net(classes=3))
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


@pytest.mark.parametrize("rows", ["a.png,3,7,8,50,60\nb.png,4,1,2,30,40\n", "a.png 3 7 8 50 60\nb.png 4 1 2 30 40\n"])
def test_unnamed_columns_after_the_label_are_no_target(tmp_path, rows):
    lay_out(tmp_path, "a.png", "b.png", labels_txt=rows)
    task = task_of(ImageNetSubset(tmp_path, check_labels=False), Net(), targeted=True)
    assert [(each.label, each.target) for each in task.inputs] == [(3, -1), (4, -1)]
    assert any("columns after the label are ignored" in note for note in task.notes)


def test_class_names_without_a_header(tmp_path):
    lay_out(tmp_path, "a.png", "b.png", labels_csv="a.png,sea lion\nb.png,ant\n")
    assert labels_of(tmp_path, 2) == {"a": 1, "b": 0}


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        ("train", "val", ("cat", "dog")),
        ("Training", "test_set", ("cat", "dog")),
        ("holdout", "train", ("cat", "dog")),
        ("pets/train", "pets/valid", ("cat", "dog")),
        ("train", "val", ("n01440764", "n02102040")),
    ],
)
def test_splits_are_named_and_never_taken_for_classes(tmp_path, first, second, classes):
    lay_out(tmp_path, *(f"{split}/{name}/{len(split)}.png" for split in (first, second) for name in classes))
    names = [split.split("/")[-1] for split in (first, second)]
    with pytest.raises(InputError, match=f"splits {names[0]}, {names[1]}. .*--data.split"):
        labels_of(tmp_path, 2)
    for split, name in zip((first, second), names, strict=True):
        assert labels_of(tmp_path, 2, split=name) == labels_of(tmp_path / split, 2)
    with pytest.raises(InputError, match="no split named 'other'"):
        labels_of(tmp_path, split="other")


def test_a_train_is_also_a_class(tmp_path):
    lay_out(tmp_path, "car/a.png", "train/b.png", "bullet_train/c.png")
    assert labels_of(tmp_path, 3) == {"bullet_train/c": 0, "car/a": 1, "train/b": 2}


@pytest.mark.parametrize("marks", [[".lit-adv-report"], ["table.md", "table.tex", "table.csv"]])
def test_a_reports_pictures_are_never_inputs(tmp_path, marks):
    lay_out(tmp_path, "cat/a.png", "dog/b.png", "out/report/examples.png")
    for mark in marks:
        (tmp_path / "out" / "report" / mark).touch()
    assert labels_of(tmp_path, 2) == {"cat/a": 0, "dog/b": 1}


@pytest.mark.parametrize("folders", [("val/n02102040/", "val/n01440764/"), ("val/", "val/")])
def test_a_list_of_wnid_paths_selects_a_subset(tmp_path, folders):
    names = [f"{folders[0]}a.JPEG", f"{folders[0]}b.JPEG", f"{folders[1]}c.JPEG"]
    lay_out(
        tmp_path, *names, ids_txt="n01440764/c.JPEG\nn02102040/a.JPEG\n", more_txt="n02102040/z.JPEG\nn01440764/c\n"
    )
    found = labels_of(tmp_path / "val", labels=tmp_path / "ids.txt")
    assert {name[-1]: label for name, label in found.items()} == {"a": 217, "c": 0}
    with pytest.raises(InputError, match=r"missing: 'n02102040/z\.JPEG'"):
        labels_of(tmp_path / "val", labels=tmp_path / "more.txt")


def test_a_subset_that_lacks_a_class_keeps_the_numbers_of_the_whole(tmp_path):
    lay_out(tmp_path, "ant/a.png", "bee/b.png", "cat/c.png", some_txt="cat/c.png\nant/a.png\n")
    assert labels_of(tmp_path, 3, labels="some.txt") == {"ant/a": 0, "cat/c": 2}
    assert len(labels_of(tmp_path, 3)) == 3
