"""Whatever is written is read back, and whatever is mangled gives data or an error with a line."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import dump_svmlight_file

import mtgraph as mt

pytestmark = pytest.mark.filterwarnings("ignore:.*blank rows")

ATTRIBUTES = "@relation r\n@attribute x real\n@attribute 'k k' {a,'b, c'}\n@attribute y {0,1}\n"
SAMPLES = {
    "plain.csv": "Title\nid,x,soil,y\n1,0.5,clay,yes\n2,NA,sand,no\n3,7,clay,no\n",
    "quoted.csv": '"";"x";"y"\n"1";0,5;"a|b/c"\n"2";1.000,5;"b/d"\n',
    "bare.txt": "1 2.5 0\n3 4 1\n",
    "dense.arff": ATTRIBUTES + "@data\n1.5,a,0 % note\n?,'b, c',1\n",
    "sparse.arff": ATTRIBUTES + "@data\n{0 1.5,2 1}\n{}\n{1 'b, c'}\n",
    "clus.arff": "@attribute x real\n@attribute c hierarchical root/a,a/b\n@data\n1,a@b\n2,?\n",
    "rows.svm": "0,2 1:0.5 3:1\n 2:1\n",
    "extreme.svm": "2 4 3\n0,2 1:0.5 3:1\n1 0:1\n",
}
PIECES = [*",;\t|\n \"'\\%{}?@/:#-.0159e\0é１[]", "", "NA", "root", "1e999", "9" * 30, "@data"]
EDITS = st.lists(
    st.tuples(st.integers(0, 150), st.integers(0, 4), st.sampled_from(PIECES)),
    min_size=1,
    max_size=4,
)
NUMBERS = st.floats(-1e12, 1e12) | st.just(0.0)
WORDS = st.text("ab ,;'\"%{}\\\t", max_size=5).map(lambda middle: f"w{middle}w")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def read(folder, name, text, targets=None, **options):
    (folder / name).write_bytes(text.encode())
    return mt.read(folder / name, targets, **options)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=100)
@given(edits=EDITS)
def test_mangled_files_give_data_or_name_a_line(folder, name, edits):
    text = SAMPLES[name]
    for position, length, piece in edits:
        start = position % (len(text) + 1)
        text = text[:start] + piece + text[start + length :]
    try:
        data = read(folder, name, text, None if name.endswith(".svm") else -1)
    except ValueError as error:
        message = str(error)
    else:
        assert data.X.shape[1] == len(data.feature_names)
        assert data.Y is None or data.Y.shape == (data.X.shape[0], len(data.target_names))
        return
    assert re.search(r"line \d+|targets are asked for|Leave targets= out", message)


@given(st.lists(st.tuples(NUMBERS, WORDS, st.booleans()), min_size=1), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes(folder, rows, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([("x", "word", "y"), *rows])
    data = read(folder, "written.csv", buffer.getvalue(), "y")
    assert list(data.X.join(data.Y).itertuples(index=False)) == rows


@given(st.lists(st.tuples(NUMBERS, WORDS), min_size=1), st.booleans())
def test_arff_values_come_back(folder, rows, is_sparse):
    row_form = "{{0 {},1 '{}'}}\n" if is_sparse else "{},'{}'\n"
    body = "".join(row_form.format(x, re.sub(r"(['\\])", r"\\\1", word)) for x, word in rows)
    data = read(folder, "written.arff", "@attribute x real\n@attribute w string\n@data\n" + body)
    assert list(data.X.itertuples(index=False)) == rows


@given(arrays(float, (4, 3), elements=NUMBERS), arrays(np.int8, (4, 3), elements=st.integers(0, 1)))
def test_what_scikit_learn_writes(folder, X, Y):
    X[0], Y[0] = 1, 1
    dump_svmlight_file(X, Y, str(folder / "written.svm"), multilabel=True)
    data = mt.read(folder / "written.svm")
    np.testing.assert_allclose(data.X.toarray(), X, rtol=1e-15)
    np.testing.assert_array_equal(data.Y.toarray(), Y)


CELLS = st.sampled_from(
    ["a", "b", "id", "1", "2.5", "", " c ", "NA", '"d,e"', '"f""g"', '""', 'h"', "'=i"]
)


@settings(max_examples=200)
@given(
    st.integers(1, 3).flatmap(
        lambda n: st.lists(st.lists(CELLS, min_size=n, max_size=n), min_size=1, max_size=4)
    )
)
def test_the_quick_split_agrees_with_the_thorough_one(folder, rows):
    path = folder / "split.csv"

    def outcome(ending):
        path.write_text("".join(",".join(row) + "\n" for row in rows) + ending)
        try:
            return mt.read(path, sep=",").X.to_csv()
        except ValueError as error:
            return str(error).partition(" (")[0]

    blank_row = "," * (len(rows[0]) - 1) + "\n"  # only the thorough split takes one
    assert outcome("") == outcome(blank_row)
