import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lit_adv import InputError
from lit_adv.data import label_file
from lit_adv.data.label_file import read_label_file

names = st.text("abZ019 é,;-_'", min_size=1, max_size=8).map(lambda text: f"x{text}.png")
tables = st.dictionaries(names, st.integers(0, 999), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "labels.csv"

    def read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return {row.name: row.label for row in read_label_file(path).rows}

    return read


@given(
    table=tables,
    separator=st.sampled_from(",;\t|"),
    header=st.sampled_from([None, ["filename", "label"], ["File Name", "LABEL"], [" image_id ", "Label "]]),
    title=st.sampled_from(["", "Image labels\n", "Validation set 2024\n\n", "sep=;\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    pandas=st.booleans(),
    gaps=st.booleans(),
)
def test_files_as_people_save_them(read, table, separator, header, title, ending, quoting, encoding, pandas, gaps):
    rows = [header] * bool(header) + [[name, float(label) if pandas else label] for name, label in table.items()]
    if pandas and header:
        rows = [[index - 1 if index else "", *row] for index, row in enumerate(rows)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    for row in rows:
        writer.writerows([row, ["", ""], []] if gaps else [row])
    assert read(title + text.getvalue(), encoding) == table


@given(
    st.dictionaries(st.text("ab01 é", max_size=8).map(lambda text: f"x{text}.JPEG"), st.integers(0, 999), min_size=1)
)
def test_caffe_lists(read, table):
    assert read("".join(f"{name} {label}\n" for name, label in table.items())) == table


@given(
    st.lists(st.sampled_from(["filename", "label", "a.png", "7", ",", ";", " ", '"', "\n", "\0", "-1"]), max_size=20)
)
def test_any_text_gives_rows_or_one_clear_error(read, pieces):
    try:
        rows = read("".join(pieces))
    except InputError as error:
        assert "labels.csv" in str(error)
    else:
        assert rows and all(rows)


def test_whole_numbers_in_other_spellings(read):
    assert read("file;label\na;65,0\nb;6.500000e+01\nc;065\n") == {"a": 65, "b": 65, "c": 65}


@pytest.mark.parametrize("label", ["1,000", "1.000", "1 000"])
def test_a_thousands_separator_is_not_read_as_one(read, label):
    with pytest.raises(InputError, match=r"line 2: .* is ambiguous"):
        read(f"filename;label\na.png;{label}\n")


def test_another_encoding_is_named(read):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read("filename,label\né.png,1\n", "cp1252")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(label_file.MAX_BYTES + 1)
    with pytest.raises(InputError, match="128 MiB"):
        read_label_file(tmp_path / "huge.csv")
