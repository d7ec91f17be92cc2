import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_adv import Classifier, ImageNetSubset, InputError
from lit_adv.data.class_file import read_class_file
from tests.data.layouts import labels_of, lay_out, task_of
from tests.support import Net

FORMS = {
    "lines.txt": lambda names: "\r\n".join(names) + "\r\n\r\n",
    "one-line.txt": ", ".join,
    "numbered.txt": lambda names: "".join(f"{number}: {name}\n" for number, name in enumerate(names)),
    "from-one.txt": lambda names: "".join(f"{number} {name}\n" for number, name in enumerate(names, 1)),
    "pandas.csv": lambda names: ",name\n" + "".join(f"{number},{name}\n" for number, name in enumerate(names)),
    "floats.csv": lambda names: "id,name,Remarks\n" + "".join(f"{at}.0,{name},seen\n" for at, name in enumerate(names)),
    "titled.csv": lambda names: (
        "My classes;\nClass name;ID\n" + "".join(f"{name};{number}\n" for number, name in [*enumerate(names)][::-1])
    ),
    "list.json": json.dumps,
    "config.json": lambda names: json.dumps({"id2label": dict(enumerate(names))}),
    "class_to_idx.json": lambda names: json.dumps({name: names.index(name) for name in sorted(names)}),
}


@given(
    names=st.lists(st.text("abZé_ 1'", max_size=6).map(lambda text: f"x{text}y"), min_size=2, max_size=12, unique=True),
    form=st.sampled_from(list(FORMS)),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_class_files_as_people_write_them(tmp_path_factory, names, form, encoding):
    path = tmp_path_factory.getbasetemp() / form
    path.write_bytes(FORMS[form](names).encode(encoding))
    assert read_class_file(path) == names


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "cat\n", "two or more"),
        ("a.txt", "0 cat\n2 dog\n", "from 0 or 1, each once"),
        ("a.json", '["cat", ', "Cannot read the class file"),
        ("a.json", '{"cat": "dog"}', "list of names"),
    ],
)
def test_a_faulty_class_file_is_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_class_file(tmp_path / name)


def test_names_that_begin_with_a_number_stay_whole(tmp_path):
    (tmp_path / "a.txt").write_text("20 mph\n30 mph\n")
    assert read_class_file(tmp_path / "a.txt") == ["20 mph", "30 mph"]


def test_a_test_set_that_lacks_a_class(tmp_path):
    lay_out(tmp_path, "Sea_Lion/a.png", "ant/b.png", labels_txt="sea lion\nbee\nant\n")
    task = task_of(ImageNetSubset(tmp_path, classes=tmp_path / "labels.txt"), Net(classes=3))
    assert [each.label for each in task.inputs] == [0, 2] and task.class_names == ["sea lion", "bee", "ant"]
    assert task_of(ImageNetSubset(**task.settings), Net(classes=3)).inputs == task.inputs


def test_a_test_set_of_one_class(tmp_path):
    assert labels_of(lay_out(tmp_path, "dog/a.png", "dog/b.png"), 2, classes=["cat", "dog"]) == {"dog/a": 1, "dog/b": 1}


def test_numbers_are_names_where_the_list_has_them_and_else_places(tmp_path):
    lay_out(tmp_path, "1/a.png", "2/b.png")
    assert labels_of(tmp_path, 3, classes=["1", "10", "2"]) == {"1/a": 0, "2/b": 2}
    assert labels_of(tmp_path, 3, classes=["ant", "bee", "cat"]) == {"1/a": 1, "2/b": 2}


def test_wnids_are_found_in_a_synset_mapping(tmp_path):
    lay_out(tmp_path, "n01440764/a.png", map_txt="n02102040 English springer, spaniel\nn01440764 tench, Tinca tinca\n")
    assert labels_of(tmp_path, 2, classes=tmp_path / "map.txt") == {"n01440764/a": 1}


@pytest.mark.parametrize(
    ("classes", "cause"),
    [(["cat", "dogs"], "'dog', which is not among.*Did you mean dogs"), (["dog", "cat", "dog"], "twice")],
)
def test_a_label_that_the_list_cannot_place_is_named(tmp_path, classes, cause):
    with pytest.raises(InputError, match=cause):
        labels_of(lay_out(tmp_path, "cat/a.png", "dog/b.png"), classes=classes)


class ByName(Classifier):
    def with_class_names(self, names):
        model = Classifier(Net(classes=len(names)), self.name)
        model.names = list(names)
        return model


def test_zero_shot_models_get_the_datas_names(tmp_path):
    def names(*files, **options):
        data = ImageNetSubset(lay_out(tmp_path / files[0][0], *files), check_labels=False)
        return task_of(data, options.get("surrogate", ByName(print)), ByName(print)).targets[0].names

    assert names("cat/a.png", "dog/b.png") == ["cat", "dog"]
    assert names("0/a.png", "1/b.png")[:2] == ["n01440764", "n01443537"]
    with pytest.raises(InputError, match=r"--data\.classes"):
        names("0/a.png", "1/b.png", surrogate=Net())
